"""The tool tasks' real scene on simulated devices, without real time, for what seldom comes by chance."""

import itertools
import math
import tomllib
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest

from twincell.agents import load_policy, shards, train
from twincell.agents.run import read_config
from twincell.envs.controller import ControlLoop
from twincell.envs.geometry import D435, invert, make_pose
from twincell.envs.sim.world import Box
from twincell.envs.tools import spec
from twincell.envs.tools.shapes import Part, Tool
from twincell.envs.tools.simulation import BASE_FROM_MAP
from twincell.real_robot import Cell
from twincell.real_robot.virtual.cell_file import describe
from twincell.real_robot.virtual.layout import Layout

HAMMER = "ToolHammer-v0"
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
PARTS = [
    Part.around(CORNERS * (0.04, 0.12, 0.04) + (0.15, 0, 0), head=True),
    Part.around(CORNERS * (0.3, 0.03, 0.04), head=False),
]


@pytest.fixture
def rig(monkeypatch):
    """A cell whose devices are simulated and whose tool is a mallet; its world; and the chores that it asks for."""
    monkeypatch.setattr(
        "twincell.envs.tools.simulation.random_tool", lambda rng: Tool(parts=PARTS, mass=0.5, friction=0.8, layout="T")
    )
    world = (layout := Layout(env=HAMMER)).world()
    cell, scene, chores = Cell.model_validate(tomllib.loads(describe(layout, world, "127.0.9.1", 80))), world.scene, []
    loop = ControlLoop(world.arm, scene.sensor, SimpleNamespace(wait=world.step), cell.control_limits())
    camera = SimpleNamespace(intrinsics=D435, capture=world.capture)
    station = SimpleNamespace(controller=loop, gripper=scene.gripper, camera=camera, halt=loop.halt)
    station.send_in, station.close = chores.append, lambda: None
    monkeypatch.setattr("twincell.real_robot.scene.Station", lambda settings: station)
    return cell, world, chores


@pytest.fixture
def holding(rig):
    """An env whose gripper holds the mallet; its true scene; and the places (target frame) that it goes on to pass."""
    cell, world, _ = rig
    scene = world.scene
    with gym.make(f"twincell.envs:{HAMMER}", cell=cell) as env:
        env.reset()
        lying = invert(BASE_FROM_MAP) @ scene.shape_pose()
        assert env.step(spec.GRASPS.action((*lying[:2, 3], 0.008, spec.place_of(lying)[3] - math.pi / 2)))[4][
            "grasp_success"
        ]
        target_from_base, path = invert(BASE_FROM_MAP @ spec.frame_at(scene.target.place)), []
        scene.world.observers.append(lambda: path.append(spec.place_of(target_from_base @ world.arm.state().pose)))
        yield env, scene, path


def test_a_swing_that_meets_nothing_is_undone_before_the_tool_rises(holding):
    env, _, path = holding
    assert env.step(spec.SWINGS.action((-0.15, -0.15, -0.012, 1.0)))[4]["failure"] == "peg_proud"
    low = np.array([place for place in path if place[0] > -0.16 and place[2] < 0])
    assert low[:, 3].min() == pytest.approx(low[0, 3] + spec.SWING, abs=0.02)
    assert low[-1, 3] == pytest.approx(low[0, 3], abs=0.02)


def test_something_in_the_way_down_stops_the_tool_and_no_stroke_is_made(holding):
    env, scene, path = holding
    under = BASE_FROM_MAP @ spec.frame_at(scene.target.place) @ make_pose((-0.15, -0.15, 0.0))
    scene.world.add_body([Box((0.1, 0.1, 0.04), (0.0, 0.0, 0.0))], under, friction=1.0)
    assert env.step(spec.SWINGS.action((-0.15, -0.15, -0.012, 1.0)))[4]["failure"] == "early_touch"
    # The block's top, and the 8 mm by which the tool hangs below the fingertips.
    assert min(z for x, _, z, _ in path if x > -0.16) == pytest.approx(0.02 + 0.008, abs=0.002)
    assert not scene.gripper.state().holding


def test_training_on_a_cell_adjusts_the_shipped_weights_and_plays_each_trial_once(rig, tmp_path):
    cell, world, chores = rig
    for _ in range(2):
        train(HAMMER, tmp_path, cell=cell, settings={"rounds": 1, "trials": 1, "epochs": 1}, progress=False)
    assert [chore.name for chore in chores] == ["lay_out"] and read_config(tmp_path)["on_a_robot"]
    trial = shards.read([tmp_path / "round-01"])
    assert trial["held"].all() and trial["success"].tolist() == [world.scene.target.travel() > spec.PEG_DRIVEN]
    assert not world.gripper.state().holding
    shipped, trained = (load_policy(gym.make(HAMMER), source).network.state_dict() for source in (None, tmp_path))
    assert 0 < max((shipped[name] - trained[name]).abs().max() for name in shipped) < 1e-3
