import math
from dataclasses import replace

import numpy as np
import pytest

from twincell.envs.control import BEST_PLANT, WORST_PLANT, Limits, Plant
from twincell.envs.errors import MotionFault
from twincell.envs.geometry import make_pose, pointing_down
from twincell.envs.sim.arm import SimArm
from twincell.envs.sim.hand import SimHand
from twincell.envs.sim.robot import SimRobot
from twincell.envs.sim.world import Box, World
from twincell.envs.skills import grasping, moves
from twincell.envs.skills.routes import Router

LIMITS = Limits(low=(-0.4, -0.8, 0.003), high=(0.4, -0.2, 0.4), force=200.0, torque=19.0)
PARK, BLOCK = pointing_down((0.3, -0.3, 0.25)), (0.0, -0.5, 0.02)


def robot_and_block(skip=True):
    world = World(2)
    table = world.add_body([Box((2, 2, 0.04), (0, 0, -0.02))], np.eye(4), friction=1.0)
    block = world.add_body([Box((0.04, 0.12, 0.04), (0, 0, 0))], make_pose(BLOCK), friction=1, mass=0.2, inertia=2e-4)
    hand = SimHand(world, PARK, substeps=2)
    robot = SimRobot(world, hand.arm, LIMITS, gripper=hand)
    if skip:
        robot.skip_free_travel(lambda: (table, block))
    return robot, block


def pick(skip, yaw, record=True):
    robot, block = robot_and_block(skip)
    path, steps = [], []
    robot.world.observers.append(lambda: steps.append(1))
    if record:
        robot.observe_every(1, lambda: path.append(robot.arm.state().pose))
    robot.keep_ticks(ticks := [])
    router = Router(robot, PARK, 0.08)
    router.follow(router.plan(PARK, pointing_down((*BLOCK[:2], 0.1), yaw)), 0.25)
    touched, way_down = grasping.approach(robot, pointing_down(BLOCK, yaw), 0.05, 0.04, 15.0), np.array(path)
    # A tick has the pose from which it starts.
    assert not record or np.array_equal(np.array(ticks)[1:, 1:4], way_down[:-1, :3, 3])
    if not touched:
        grasping.grasp(robot, 60.0, 60.0)
        moves.travel(robot, pointing_down((*BLOCK[:2], 0.07), yaw), 0.25)
    return touched, robot.world.pose_of(block), way_down, len(steps)


@pytest.mark.parametrize(("yaw", "touches"), [(0.0, False), (math.pi / 2, True)])
def test_skipping_free_travel_changes_only_the_count_of_physics_steps(yaw, touches):
    (touched, block, path, steps), full = pick(True, yaw), pick(False, yaw)
    assert touched == full[0] == touches
    assert block[2, 3] == pytest.approx(0.02 if touches else 0.07, abs=0.003)
    assert block[:3, 3] == pytest.approx(full[1][:3, 3], abs=5e-4)
    assert block[:3, :3] == pytest.approx(full[1][:3, :3], abs=math.radians(0.5))
    assert path == pytest.approx(full[2], abs=1e-4)
    assert steps < len(path) / 2
    assert (pick(True, yaw, record=False)[1] == block).all()


def test_the_wrist_never_winds_up():
    robot, _ = robot_and_block()
    router, yaws = Router(robot, PARK, 0.08), []
    robot.observe_every(5, lambda: yaws.append(math.atan2(*robot.arm.state().pose[1::-1, 0])))
    for yaw in np.arange(1, 9) * math.pi / 2:
        router.follow(router.plan(robot.arm.state().pose, pointing_down((0.0, -0.4, 0.2), yaw)), 0.25)
    assert np.abs(np.unwrap(yaws)).max() == pytest.approx(math.pi, abs=0.01)


def test_a_long_object_is_turned_where_it_has_room():
    robot, _ = robot_and_block()
    router, end = Router(robot, PARK, 0.08), pointing_down((0.3, -0.32, 0.25), math.pi - 0.1)
    robot.held = np.array([[-0.05, 0.0, 0.0], [0.05, 0.0, 0.0]])
    assert len(router.plan(PARK, end)) == 3
    robot.held = np.array([[-0.25, 0.0, 0.0]])
    assert router.plan(PARK, end) is None
    start, end = pointing_down((0.0, -0.3, 0.25)), pointing_down((0.0, -0.3, 0.25), -math.pi + 0.1)
    assert router.plan(start, end)[1][:2, 3] == pytest.approx((0.0, -0.5))


def test_a_simulated_robot_goes_on_after_a_collision():
    robot, _ = robot_and_block()
    with pytest.raises(MotionFault, match="met more than") as caught:
        moves.travel(robot, pointing_down((0.0, -0.5, 0.01), math.pi / 2), 0.05)
    robot.recover(caught.value)
    moves.travel(robot, pointing_down((0.0, -0.5, 0.2), math.pi / 2), 0.05, force_limit=150.0)
    assert robot.arm.tool_pose()[2, 3] == pytest.approx(0.2, abs=0.003)


def test_by_default_a_hand_reads_a_light_cubes_width_and_lifts_it_level():
    world, above = World(), pointing_down((0, -0.5, 0.015))
    world.add_body([Box((2, 2, 0.04), (0, 0, -0.02))], np.eye(4), friction=0.6)
    cube = world.add_body(
        [Box((0.03,) * 3, (0, 0, 0))], make_pose((0.001, -0.497, 0.015)), friction=0.8, mass=0.02, inertia=3e-6
    )
    hand = SimHand(world, above)
    robot = SimRobot(world, hand.arm, LIMITS, gripper=hand)
    assert moves.grip(robot, 0.0, 40.0).width == pytest.approx(0.03, abs=0.001)
    moves.travel(robot, make_pose((0, 0, 0.1)) @ above, 0.1)
    assert world.pose_of(cube)[2, 2:] == pytest.approx((1, 0.115), abs=0.003)


MEETINGS = {
    "travel": lambda robot: moves.travel(robot, pointing_down((0.1, -0.5, 0.1)), 0.25),
    "turn": lambda robot: moves.travel(robot, pointing_down((0.0, -0.5, 0.1), 1.0), 0.25),
    "rise": lambda robot: moves.rise(robot, 0.3, 0.25),
    "descend": lambda robot: moves.descend(robot, pointing_down((0.0, -0.5, 0.01)), clear=0.098),
}


@pytest.mark.parametrize("force", [45.0, 200.0])
@pytest.mark.parametrize("plant", [BEST_PLANT, Plant(), Plant(150e3, 0.02), WORST_PLANT], ids=str)
@pytest.mark.parametrize("motion", MEETINGS)
def test_meeting_something_rigid_stays_below_the_cells_limits(motion, plant, force):
    world, loads = World(), []
    world.plant = plant
    world.clear()
    # A bar, 4 mm inside a fixed box.
    for size, side in (
        ((0.1, 0.3, 0.3), (0.104, 0, 0)),
        ((0.3, 0.3, 0.1), (0, 0, 0.064)),
        ((0.3, 0.3, 0.1), (0, 0, -0.064)),
    ):
        world.add_body([Box(size, side)], make_pose((0.0, -0.5, 0.1)), friction=0.5)
    arm = SimArm(world, [Box((0.1, 0.12, 0.02), (0, 0, 0))], pointing_down((0.0, -0.5, 0.1)))
    robot = SimRobot(world, arm, replace(LIMITS, force=force, torque=force / 10))
    world.observers.append(lambda: loads.append(np.linalg.norm(arm.load.reshape(2, 3), axis=1)))
    try:
        assert MEETINGS[motion](robot)
    except MotionFault as fault:
        assert "on its way" in str(fault)
        robot.recover(fault)
    robot.controller.wait(20)
    assert 0.4 * min(force, 70) < np.max(loads, axis=0)[0] < force and np.max(loads, axis=0)[1] < force / 10
