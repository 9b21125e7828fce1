"""The compiled physics against PyBullet's, and the compiled ticks against the loop that a robot runs."""

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from twincell.envs.connector.dynamics import PlugLoop
from twincell.envs.control import Setpoint
from twincell.envs.controller import ControlLoop
from twincell.envs.errors import ForceFault, InputError
from twincell.envs.geometry import make_pose
from twincell.envs.task import SimulatedCell
from twincell.envs.tests.boxes import pybullets_own_contact


def make(**keywords):
    return gym.make("twincell.envs:ConnectorSearch-v0", **keywords)


def wander(env, seed, steps=12):
    """Every number of an episode that heads for the hole unsteadily, and its last info."""
    rng, full_step = np.random.default_rng(seed), env.unwrapped.full_step
    observation, info = env.reset(seed=seed)
    numbers = []
    for _ in range(steps):
        action = (-info["offset"] / full_step).clip(-1, 1) + rng.uniform(-0.5, 0.5, len(full_step))
        observation, _, terminated, _, info = env.step(action)
        numbers.append([*observation["wrench"].ravel(), *observation["velocity"].ravel(), *info["offset"]])
        if terminated:
            break
    return np.array(numbers), info


@pytest.mark.parametrize("yaw", [False, True])
def test_ticks_in_one_call_are_those_of_the_plain_loop_bit_for_bit(monkeypatch, yaw):
    def played():
        with make(connector="rj45" if yaw else "power", yaw=yaw) as env:
            numbers = [wander(env, seed, 30)[0].ravel() for seed in range(10)]
            for guard in ({"force_limit": 12.0}, {"torque_limit": 0.1}, {}):
                env.reset(seed=0, options={"offset": 1.4 * env.unwrapped.start_range * [1, 0, 0][: 2 + yaw]})
                loop = env.unwrapped.scene.robot.controller
                crush = Setpoint(pose=loop.read().pose @ make_pose((0, 0, 0.01), (0.1, 0, 0)), speed=0.005, **guard)
                if guard:
                    reading = loop.run(crush, 200)
                    assert reading.overloaded and reading.twisted == ("torque_limit" in guard)
                    numbers.append(reading.wrench.ravel())
                else:
                    with pytest.raises(ForceFault):
                        loop.run(crush, 200)
                numbers.append(env.unwrapped.scene.robot.arm.load)
        return np.concatenate(numbers)

    together = played()
    monkeypatch.setattr(PlugLoop, "_advance", ControlLoop._advance)
    assert np.array_equal(together, played())


@pytest.mark.parametrize("substeps", [1, 4])
def test_in_free_space_the_tool_rings_as_in_pybullet(substeps):
    wrenches = []
    for physics in ("compiled", "pybullet"):
        with make(physics=physics, cell=SimulatedCell(substeps=substeps)) as env:
            env.reset(seed=0)
            scene = env.unwrapped.scene
            goal = scene.lay_out(np.random.default_rng(0), np.zeros(2), 0.05) @ make_pose(
                (0.05, 0, -0.1), (0.3, 0.2, 1)
            )
            # PyBullet's first step still uses the inertia that it guessed from the body's shape.
            scene.robot.controller.tick()
            moving = [scene.robot.controller.run(Setpoint(pose=goal, speed=0.2), 12).wrench for _ in range(3)]
            scene.robot.controller.wait(12)  # It brakes hard.
            wrenches.append([*moving, scene.robot.controller.read().wrench])
    assert np.abs(wrenches).max() > 1
    assert_allclose(*wrenches, atol=0.003)


def test_an_outline_moves_alike_whichever_carries_it():
    with make(connector="hdmi") as ours, make(connector="hdmi", physics="pybullet") as theirs:
        for seed in range(5):
            assert_allclose(wander(ours, seed)[0], wander(theirs, seed)[0], atol=0.01)


def test_contact_agrees_with_pybullets_boxes():
    goals = np.random.default_rng(0).uniform(-0.0005, 0.0005, (30, 2))

    def played(physics):
        successes, wrenches = [], []
        with make(physics=physics) as env:
            for seed, goal in enumerate(goals):
                env.reset(seed=seed, options={"offset": (0.002, 0.0)})
                actions = [(0.0, 0.0), (0.0, 0.0), (0.2, 0.9), (0.2, 0.9)]  # at rest, then sliding
                wrenches.append([env.step(np.array(action))[0]["wrench"].mean(0) for action in actions][1::2])
                info = env.reset(seed=seed, options={"offset": goal * 4})[1]
                for _ in range(4):
                    if not info.get("is_success"):
                        info = env.step((goal - info["offset"]) / 0.001)[-1]
                successes.append(info["is_success"])
        return np.array(successes), np.array(wrenches)

    with pybullets_own_contact():
        boxes = played("pybullet")
    outlines = played("compiled")
    assert 0.25 < boxes[0].mean() < 0.75 and (boxes[0] == outlines[0]).mean() >= 0.9
    resting, sliding = np.abs(boxes[1] - outlines[1]).mean(0)
    # PyBullet's torque strays from statics while the plug slides. Ours has a test of its own.
    assert (resting < np.repeat([0.1, 0.008], 3)).all() and (sliding[:3] < 0.1).all()


def test_a_sliding_plugs_torque_is_the_same_under_either_physics():
    def torques(physics):
        with make(physics=physics) as env:
            for seed in range(5):
                env.reset(seed=seed, options={"offset": (0.002, 0.0)})
                yield [env.step(np.array((0.2, 0.9)))[0]["wrench"][:, 3:].mean(0) for _ in range(2)][-1]

    expected = np.array([*torques("compiled")])
    assert np.abs([*torques("pybullet")] - expected).max() < 0.004
    with pybullets_own_contact():
        assert np.abs([*torques("pybullet")] - expected).max() > 0.01


@pytest.mark.parametrize("cell", [None, SimulatedCell()])
def test_unknown_physics_is_named(cell):
    with pytest.raises(InputError, match=r"physics.*'pybullet'.*'mujoco'"):
        make(physics="mujoco", cell=cell)
