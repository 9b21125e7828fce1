"""The simulated arm's stiffness and latency, and the force loop over their whole range."""

import itertools

import gymnasium as gym
import numpy as np
import pytest

from twincell.envs import InputError
from twincell.envs.control import BEST_PLANT, PERIOD, RATE, WORST_PLANT, Plant, Setpoint
from twincell.envs.geometry import make_pose
from twincell.envs.task import SimulatedCell
from twincell.envs.tests.boxes import pybullets_own_contact

GRID = [Plant(*each) for each in itertools.product((10e3, 20e3, 45e3, 150e3), (0.02, 0.036, 0.06))]


def above_the_face(plant, hover, substeps=None, physics="compiled"):
    cell = SimulatedCell(substeps=substeps, **plant._asdict())
    scene = cell.open(gym.make("ConnectorSearch-v0", randomize=False, physics=physics).unwrapped)
    scene.lay_out(np.random.default_rng(0), np.array([0.003, 0.0]), hover)
    return scene.robot


def pushes(robot, setpoint, ticks):
    robot.controller.follow(setpoint)
    return np.array([robot.controller.tick() or -robot.arm.load[2] for _ in range(ticks)])


def press(robot):
    setpoint = Setpoint(pose=robot.state().pose @ make_pose((0, 0, 0.01)), speed=0.0, press=5.0)
    return pushes(robot, setpoint, round(RATE * robot.limits.plant.slowdown))


@pytest.mark.parametrize("plant", GRID, ids=str)
def test_the_arm_trails_by_its_latency_and_bends_by_its_stiffness(plant):
    robot = above_the_face(plant, 0.05)
    start = robot.state().pose
    pushes(robot, Setpoint(pose=start @ make_pose((0, 0, 0.04)), speed=0.02), 40)
    # A force is read in the period after the move that causes it.
    trailing = robot.state().pose[2, 3] - robot.controller.command[2, 3]
    assert trailing / 0.02 + PERIOD == pytest.approx(plant.latency, rel=1e-3)

    robot = above_the_face(plant, 0.0)
    depth = 10.0 / plant.stiffness
    assert pushes(robot, Setpoint(pose=robot.state().pose @ make_pose((0, 0, depth)), speed=0.002), RATE)[
        -1
    ] == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("plant", GRID, ids=str)
def test_a_press_never_leaves_the_surface_and_finer_physics_agrees(plant):
    usual, finer = (press(above_the_face(plant, 0.001, substeps)) for substeps in (1, 4))
    touching = usual[np.argmax(usual > 2.5) :]
    assert touching.min() > 1 and touching.max() < 12 and touching[-1] == pytest.approx(5, abs=0.2)
    assert usual.max() == pytest.approx(finer.max(), rel=0.1)


@pybullets_own_contact()
def test_pybullet_agrees_at_the_worst():
    ours, theirs = (press(above_the_face(WORST_PLANT, 0.0003, physics=each)) for each in ("compiled", "pybullet"))
    assert ours.max() == pytest.approx(theirs.max(), rel=0.15) and ours[-1] == pytest.approx(theirs[-1], abs=0.3)


@pytest.mark.parametrize("env_id", ["ConnectorSearch-v0", "ToolSweep-v0", "FruitGrasp-v0"])
def test_wide_draws_a_plant_for_each_episode_and_the_controller_knows_it(env_id):
    with gym.make(env_id, randomize="wide") as env:
        robots = [env.reset(seed=seed) and env.unwrapped.scene.robot for seed in (0, 1, 0)]
    plants = np.array([robot.arm.plant for robot in robots])
    assert (plants[0] == plants[2]).all() and (plants[0] != plants[1]).all()
    assert ((plants >= BEST_PLANT) & (plants <= WORST_PLANT)).all()
    assert all(robot.limits.plant == robot.arm.plant for robot in robots)


@pytest.mark.parametrize(("keywords", "unit"), [({"stiffness": 20}, "N/m"), ({"latency": 36}, "0.06 s")])
def test_the_wrong_unit_is_refused(keywords, unit):
    with pytest.raises(InputError, match=unit):
        SimulatedCell(**keywords)
