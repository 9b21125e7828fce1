"""The arm crosses to its parked pose only once the tool has truly stayed behind."""

import gymnasium as gym
import numpy as np
import pybullet
import pytest

from twincell.envs.errors import MotionFault
from twincell.envs.geometry import invert, make_pose, moved
from twincell.envs.sim.world import pose_to_bullet
from twincell.envs.skills import moves
from twincell.envs.tools import spec
from twincell.envs.tools.shapes import Part, Tool
from twincell.envs.tools.simulation import BASE_FROM_MAP, PARKED

CORNERS = np.indices((2, 2, 2)).reshape(3, -1).T - 0.5
BAR = Tool(parts=[Part.around(CORNERS * (0.25, 0.03, 0.03), head=True)], mass=0.3, friction=0.8, layout="T")


@pytest.fixture
def holding(monkeypatch):
    """The scene and the motions of an episode whose gripper has lifted a light bar."""
    monkeypatch.setattr("twincell.envs.tools.layout.random_tool", lambda *_, **__: BAR)
    with gym.make("twincell.envs:ToolSweep-v0", randomize=False) as env:
        env.reset(seed=0)
        scene = env.unwrapped.scene
        x, y, _, yaw = spec.xyz_yaw_of(invert(BASE_FROM_MAP) @ scene.shape_pose())
        assert env.step(spec.GRASPS.action((x, y, 0.008, yaw + np.pi / 2)))[4]["grasp_success"]
        yield scene, env.unwrapped.motions


def lowest_point(scene):
    return moved(BAR.vertices, scene.shape_pose())[:, 2].min()


def test_a_tool_that_is_let_go_stays_and_the_arm_parks(holding):
    scene, motions = holding
    motions.put_away()
    assert lowest_point(scene) < 0.002 and np.allclose(scene.robot.state().pose, PARKED, atol=0.003)


def test_the_pads_collide_again_with_a_tool_that_they_let_go(holding):
    scene, _ = holding
    moves.descend(scene.robot, make_pose((0, 0, 0.005 - spec.LIFT)) @ scene.robot.state().pose)
    assert moves.grip(scene.robot, 0.085, spec.GRIP_FORCE).width == pytest.approx(0.085, abs=0.001)
    assert moves.grip(scene.robot, 0.0, spec.GRIP_FORCE).width == pytest.approx(0.03, abs=0.003)


def test_fingers_that_do_not_open_stop_the_arm_where_it_is(holding, monkeypatch):
    scene, motions = holding
    monkeypatch.setattr(scene.gripper, "command", lambda width, force: None)
    with pytest.raises(MotionFault, match="did not open"):
        motions.put_away()
    assert lowest_point(scene) < 0.01


def test_a_tool_that_hangs_on_the_open_fingers_is_not_carried_off(holding, monkeypatch):
    scene, motions = holding
    # The simulator takes open fingers that touch nothing to be free, and would spare their physics.
    monkeypatch.setattr(scene.robot.controller, "_room", lambda: 0.0)
    world, hand = scene.world, scene.gripper.body
    position, orientation = pose_to_bullet(invert(world.pose_of(hand)) @ world.pose_of(scene._body))
    pybullet.createConstraint(
        hand, -1, scene._body, -1, pybullet.JOINT_FIXED, (0, 0, 0), position, (0, 0, 0), orientation,
        physicsClientId=world.client,
    )  # fmt: skip
    with pytest.raises(MotionFault, match="hangs on the open fingers"):
        motions.put_away()
    assert 0.02 < lowest_point(scene) < 0.07
