"""The fruit task's real scene: what the camera makes of an attempt, and what the cell file must hold."""

import tomllib

import gymnasium as gym
import numpy as np
import pytest

from twincell.envs import InputError
from twincell.envs.fruit.simulation import AREA, BIN, MIDDLE
from twincell.envs.fruit.spec import Grasp
from twincell.envs.geometry import D435, invert, make_pose
from twincell.real_robot import Cell
from twincell.real_robot.cell import edited
from twincell.real_robot.fruit_survey import Survey, Unusable
from twincell.real_robot.virtual.layout import Layout


def survey(world, change=lambda depth: depth, area=AREA):
    frame = world.scene.capture()
    return Survey(frame._replace(depth=change(frame.depth)), D435, world.camera_pose, area)


def at(world, body):
    point = invert(world.camera_pose) @ world.scene.spread.pose(body)[:, 3]
    return Grasp(*D435.project(point[:3]), 0.0, 0.0)


@pytest.mark.parametrize("seed", range(3))
def test_the_camera_tells_none_from_one_from_two(seed):
    world = Layout(env="FruitGrasp-v0", seed=seed).world()
    world.supply(9)
    spread, before = world.scene.spread, survey(world)
    first, second, third, *others = spread.present
    grasp = at(world, first)
    assert before.count == 9 and before.failure(grasp, survey(world)) == "missed"
    # Dropped elsewhere in the area.
    pose = spread.pose(first)
    spread.put(first, make_pose((0.27 - pose[0, 3], MIDDLE[1] - pose[1, 3], 0.0)) @ pose)
    assert before.failure(grasp, survey(world)) == "missed"
    spread.remove(first)
    assert before.failure(grasp, survey(world)) is None
    spread.remove(second)
    assert before.failure(grasp, survey(world)) == "several"
    for body in third, *others:
        assert survey(world).count
        spread.remove(body)
    assert not survey(world).count


@pytest.mark.parametrize("seed", range(6))
def test_a_fruit_on_the_border_counts_only_if_its_middle_is_inside(seed):
    world = Layout(env="FruitGrasp-v0", seed=seed).world()
    world.supply(1)
    spread = world.scene.spread
    (body,) = spread.present
    pose = spread.pose(body)
    for beyond, count in (-0.06, 1), (0.015, 0):
        spread.put(body, make_pose((AREA.high[0] + beyond - pose[0, 3], MIDDLE[1] - pose[1, 3], 0.0)) @ pose)
        assert survey(world).count == count


def test_a_frame_that_could_mislead_the_arm_is_refused():
    world = Layout(env="FruitGrasp-v0").world()
    table = np.median(world.scene.capture().depth)
    hand = np.zeros((480, 640), bool)
    hand[200:240, 300:340] = True
    for change, area, message in [
        (lambda depth: 0 * depth, AREA, "no table"),
        (lambda depth: np.where(depth < table - 0.03, 0, depth), AREA, "no depth for part"),
        (lambda depth: np.where(hand, 0.55, depth).astype(np.float32), AREA, "over 15 cm tall"),
        (lambda depth: depth, AREA._replace(table=-0.01), "table 1. mm from"),
    ]:
        with pytest.raises(Unusable, match=message):
            survey(world, change, area)


def test_the_policy_is_shown_no_depth_outside_the_area():
    depth = survey(Layout(env="FruitGrasp-v0").world()).frame.depth
    assert not depth[:, :20].any() and not depth[:, -20:].any() and (depth[150:330, 150:490] > 0).mean() > 0.9


READY = {
    "camera": {"mount": "fixed"},
    "gripper": {"kind": "pneumatic", "close_output": 0},
    "limits": {"force": 120.0, "acceleration": 2.0},
    "workspace": {"table": 0.0, "low": [-0.45, -0.8, 0.002], "high": [0.7, 0.5, 0.4]},
    "fruit": {"low": list(AREA.low), "high": list(AREA.high), "bin": list(BIN)},
}


@pytest.mark.parametrize(
    ("table", "changes", "message"),
    [
        ("fruit", None, r"no \[fruit\]"),
        ("camera", {"mount": "wrist"}, "camera.mount"),
        ("camera", {"pose": None}, "camera.pose"),
        ("gripper", {"kind": "robotiq"}, "gripper.kind"),
        ("limits", {"force": 60.0}, "limits.force, 60, must be at least 80"),
        ("limits", {"acceleration": 3.0}, "limits.acceleration, 3"),
        ("workspace", {"low": [-0.45, -0.8, 0.02]}, "from 5 mm above the table"),
        ("workspace", {"high": [0.7, -0.1, 0.2]}, "0.22 m above"),
        ("fruit", {"bin": [0.68, -0.3, 0.06]}, r"inside the \[workspace\]"),
        ("fruit", {"bin": [0.4, -0.3, 0.06]}, "outside the fruit area"),
        ("fruit", {"high": [0.33, -0.12]}, "from the arm's base"),
        ("fruit", {"bin": [0.58, 0.3, 0.06]}, "from the arm's base"),
    ],
)
def test_a_cell_that_cannot_do_the_task_is_refused_before_connecting(filled_in, table, changes, message):
    tables = {name: values for name, values in READY.items() if name != table}
    text = edited(filled_in, tables | ({table: READY[table] | changes} if changes else {}))
    with pytest.raises(InputError, match=message):
        gym.make("FruitGrasp-v0", cell=Cell.model_validate(tomllib.loads(text))).reset()


def test_a_virtual_cell_gets_the_gripper_that_its_task_needs():
    assert (Layout(env="FruitGrasp-v0").gripper, Layout().gripper) == ("pneumatic", "robotiq")
    with pytest.raises(InputError, match="--gripper pneumatic"):
        Layout(env="FruitGrasp-v0", gripper="robotiq")
