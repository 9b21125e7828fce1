"""The tool tasks' real scene on simulated devices, without real time, for what seldom comes by chance."""

import itertools
import math
import tomllib
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pybullet
import pytest
from scipy.spatial import Delaunay

from twincell.agents import load_policy, shards, train
from twincell.agents.rollout import rollout
from twincell.agents.run import read_config
from twincell.agents.tools.trials import _explorer
from twincell.envs.geometry import invert, make_pose, moved
from twincell.envs.robot import Robot
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.robot import SimRobot
from twincell.envs.sim.world import Box
from twincell.envs.task import SimulatedCell
from twincell.envs.tools import spec
from twincell.envs.tools.motions import held_at
from twincell.envs.tools.shapes import Part, Tool
from twincell.envs.tools.simulation import BASE_FROM_MAP
from twincell.real_robot import Cell
from twincell.real_robot.tools.scene import RealToolScene
from twincell.real_robot.virtual.cell_file import describe
from twincell.real_robot.virtual.options import VirtualCellOptions
from twincell.real_robot.virtual.world import open_world

HAMMER = "ToolHammer-v0"
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
PARTS = [
    Part.around(CORNERS * (0.04, 0.12, 0.04) + (0.15, 0, 0), head=True),
    Part.around(CORNERS * (0.3, 0.03, 0.04), head=False),
]


@pytest.fixture
def rig(monkeypatch):
    """A cell whose devices are simulated and whose tool is a mallet; its world; and the requests that it asks for."""
    monkeypatch.setattr(
        "twincell.envs.tools.layout.random_tool", lambda *_, **__: Tool(parts=PARTS, mass=0.5, friction=0.8, layout="T")
    )
    world, requests = open_world(VirtualCellOptions(env=HAMMER, lock_step=True)), []
    cell = Cell.model_validate(tomllib.loads(describe(world, "127.0.9.1", 80)))
    clock, limits = SimpleNamespace(wait=world.step), cell.control_limits()
    robot = SimRobot(
        clock, world.arm, limits, gripper=world.gripper, noise=world.noise, flange_from_tool=world.flange_from_tool
    )
    robot.cameras["main"] = SimpleNamespace(intrinsics=D435, capture=world.capture)
    robot.halt, robot.send_in, robot.close = robot.controller.halt, requests.append, lambda: None
    robot.recover, robot.log = partial(Robot.recover, robot), None
    monkeypatch.setattr(Cell, "connect", lambda cell: robot)
    return cell, world, requests


def grasp(env, scene, reach):
    """Grasps the handle `reach` metres from the middle of the head."""
    lying = invert(BASE_FROM_MAP) @ scene.shape_pose()
    x, y, *_ = lying @ (0.15 - reach, 0, 0, 1)
    assert env.step(spec.GRASPS.action((x, y, 0.008, spec.xyz_yaw_of(lying)[3] - math.pi / 2)))[4]["grasp_success"]


@pytest.fixture
def env(rig):
    with gym.make(f"twincell.envs:{HAMMER}", cell=rig[0]) as env:
        env.reset()
        yield env


@pytest.fixture
def holding(rig, env):
    """An env whose gripper holds the mallet; its true scene; and the places (target frame) that it goes on to pass."""
    world, scene = rig[1], rig[1].scene
    grasp(env, scene, 0.15)
    target_from_base, path = invert(BASE_FROM_MAP @ spec.frame_at(scene.target.xyz_yaw)), []
    scene.world.observers.append(lambda: path.append(spec.xyz_yaw_of(target_from_base @ world.arm.state().pose)))
    return env, scene, path


@pytest.mark.parametrize(
    ("reach", "start", "failure"),
    [(0.15, (-0.07, -0.15, -0.012, 0.3), None), (0.24, (-0.04, -0.125, -0.012, 0.1), "handle_strike")],
)
def test_only_the_head_may_drive_the_peg(rig, env, reach, start, failure):
    world = rig[1]
    grasp(env, world.scene, reach)
    assert (env.step(spec.SWINGS.action(start))[4]["failure"] or None) == world.truth()["failure"] == failure
    assert world.scene.target.travel() > spec.PEG_DRIVEN + 0.004


def test_the_virtual_cells_file_has_no_other_tasks_table(rig):
    assert list(rig[0].model_extra) == ["tools"]


def test_a_peg_that_went_in_without_a_blow_is_no_success(holding):
    env, scene, _ = holding
    pybullet.resetJointState(scene.target.bodies[0], 0, 0.04, physicsClientId=scene.world.client)
    assert env.step(spec.SWINGS.action((-0.15, -0.15, -0.012, 1.0)))[4]["failure"] == "peg_proud"


def test_a_light_touch_on_the_way_down_ends_the_episode(rig, holding):
    env, scene, path = holding
    scene.world.observers.append(
        lambda: path[-1][0] > -0.08 and path[-1][2] < 0.02 and rig[1].push(np.array([1.5, 0, 0]), 0.1)
    )
    assert env.step(spec.SWINGS.action((-0.07, -0.15, -0.012, 0.3)))[4]["failure"] == "early_touch"
    assert scene.target.travel() < 0.001


def test_a_tool_that_droops_to_the_table_is_not_carried(rig, env):
    world = rig[1]
    pybullet.changeDynamics(
        world.scene._body, -1, mass=1.2, lateralFriction=0.15, physicsClientId=world.scene.world.client
    )
    grasp(env, world.scene, 0.19)
    assert env.step(spec.SWINGS.action((-0.07, -0.28, -0.012, 0.3)))[4]["failure"] == "dropped"
    assert world.truth()["failure"] == "dropped" and not world.gripper.state().holding


def test_a_tool_that_passes_under_the_peg_and_meets_the_post_does_not_hook_the_peg(rig, holding):
    env, scene, _ = holding
    # As low as a drooped head would be.
    env.unwrapped.motions.base_from_target[2, 3] -= 0.03
    loads = []
    scene.world.observers.append(lambda: loads.append(rig[1].arm.load))
    assert env.step(spec.SWINGS.action((-0.07, -0.15, -0.025, 0.0)))[4]["failure"] in ("peg_proud", "handle_strike")
    assert np.abs(loads)[:, :2].max() > 40 and np.array(loads)[:, 2].max() < 30


def test_a_head_that_has_slid_past_the_peg_draws_straight_back_without_catching_it(rig, holding):
    env, scene, path = holding
    loads = []

    def watch():
        loads.append(np.linalg.norm(rig[1].arm.load[:3]))
        # Once the head is past it, the peg stands right out, across the way that the head came.
        if path[-1][2] < 0 and path[-1][0] > -0.08 and path[-1][3] < 0.35 + spec.SWING:
            pybullet.resetJointState(scene.target.bodies[0], 0, 0.0, physicsClientId=scene.world.client)

    scene.world.observers.append(watch)
    assert env.step(spec.SWINGS.action((-0.07, -0.177, -0.012, 0.3)))[4]["failure"] in ("peg_proud", "handle_strike")
    low = np.array([pose for pose in path if pose[2] < 0 and pose[0] > -0.2])
    end = low[:, 3].argmin()
    assert low[end, 0] - low[-1, 0] > spec.PEG_PROUD and low[-1, 3] == pytest.approx(low[end, 3], abs=0.01)
    assert max(loads) < 45 and not scene.gripper.state().holding


def test_something_in_the_way_down_stops_the_tool_and_no_stroke_is_made(holding):
    env, scene, path = holding
    under = BASE_FROM_MAP @ spec.frame_at(scene.target.xyz_yaw) @ make_pose((-0.15, -0.15, 0.0))
    block = scene.world.add_body([Box((0.1, 0.1, 0.04), (0.0, 0.0, 0.0))], under, friction=1.0)
    heights = []

    def watch():
        # The block overhangs the tool area, so it is taken away once the tool has come down on it and risen.
        heights.extend(z for x, _, z, _ in path[-1:] if x > -0.16)
        if heights and heights[-1] > min(heights) + 0.02:
            scene.world.set_pose(block, make_pose((0.0, 0.0, -1.0)))

    scene.world.observers.append(watch)
    assert env.step(spec.SWINGS.action((-0.15, -0.15, -0.012, 1.0)))[4]["failure"] == "early_touch"
    # The block's top, and the 8 mm by which the tool hangs below the fingertips.
    assert min(heights) == pytest.approx(0.02 + 0.008, abs=0.002)
    assert not scene.gripper.state().holding


def test_training_on_a_cell_adjusts_the_shipped_weights_and_plays_each_trial_once(rig, tmp_path):
    cell, world, requests = rig
    for _ in range(2):
        train(HAMMER, tmp_path, cell=cell, settings={"rounds": 1, "trials": 1, "epochs": 1}, progress=False)
    assert [request.name for request in requests] == ["lay_out"] and read_config(tmp_path)["on_a_robot"]
    trial = shards.read([tmp_path / "round-01"])
    assert trial["held"].all() and trial["success"].tolist() == [world.scene.target.travel() > spec.PEG_DRIVEN]
    assert not world.gripper.state().holding
    shipped, trained = (load_policy(gym.make(HAMMER), source).network.state_dict() for source in (None, tmp_path))
    assert 0 < max((shipped[name] - trained[name]).abs().max() for name in shipped) < 1e-3


def test_a_cells_bounds_hold_a_tool_that_twists_in_the_fingers():
    env, rng = gym.make(HAMMER, cell=SimulatedCell(shortcuts=True)).unwrapped, np.random.default_rng(0)
    inside = {0.0: [], RealToolScene.twist: []}
    for seed in range(24):
        list(rollout(env, _explorer(env, None, rng), seed))
        if (scene := env.scene).robot.gripper.state().holding:
            tool = moved(scene.tool.vertices, invert(scene.robot.controller.read().pose) @ scene.shape_pose())
            for twist, found in inside.items():
                found.append(
                    (Delaunay(held_at(env.seen, scene.grasp, twist)[:, :2]).find_simplex(tool[:, :2]) >= 0).all()
                )
    assert all(inside[RealToolScene.twist]) and not all(inside[0.0])
