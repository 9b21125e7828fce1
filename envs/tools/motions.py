"""The motions of one episode of a tool task, which simulation and hardware both run."""

import math
from functools import partial

import numpy as np

from twincell.envs.control import Limits, Setpoint
from twincell.envs.controller import HISTORY, Reading
from twincell.envs.errors import MotionFault
from twincell.envs.geometry import Array, Pose, at_height, invert, make_pose, moved
from twincell.envs.skills import grasping, moves
from twincell.envs.skills.routes import Router
from twincell.envs.tools import depth_map, spec
from twincell.envs.tools.scene import Perception, ToolScene

TRAVEL_SPEED = 0.25  # m/s
TOUCH_FORCE = 15.0  # N
# A late control tick jolts the arm in proportion to its speed, and jolts make a heavy tool droop.
_CARRYING_SPEED, _RISE_SPEED = 0.15, 0.07  # m/s
_LOWERING_SPEED = 0.04  # m/s: slow enough to stop on whatever is in the way
_SETTLING = 3 * HISTORY  # ticks in which a tool stops swaying
_HEADROOM, _HOVER = 0.05, 0.012  # m above the tallest object: in travel, and where the slow lowering begins
_SUPPORT = 0.5  # N of a tool's weight that the table bears; our choice, made on validation tools
_HOOKED = 1.0  # N on open fingers that have taken a tool up with them: a third of the lightest tool's weight
_DRAW_BACK = spec.PEG_PROUD + 0.01  # m
_LONGEST_FALL = 0.1  # m between the fingertips and their goal when the lowest end of a drooped tool meets the table
_GUARD = 2 / 3  # of the cell's limits, at most
_OVERSHOOT, _TORQUE_OVERSHOOT = 40.0, 8.0  # N and N·m that a stroke at full speed may gain while the arm brakes


def stroke_to(pose: Pose, limits: Limits, held: Array) -> Setpoint:
    """A stroke that ends at a `base_from_tool`: gentler where the cell's limits are low, or its contact stiff."""
    force, torque = min(spec.STROKE_FORCE, _GUARD * limits.force), min(spec.STROKE_TORQUE, _GUARD * limits.torque)
    room = min(1.0, (limits.force - force) / _OVERSHOOT, (limits.torque - torque) / _TORQUE_OVERSHOOT)
    # Squared, since a hard blow is eased by the tool's slipping in the fingers, and a soft one is not.
    pace = room**2 / limits.plant.slowdown
    return Setpoint(
        pose=pose,
        speed=pace * spec.STROKE_SPEED,
        angular_speed=pace * spec.SWING_SPEED,
        force_limit=force,
        torque_limit=torque,
        held=held,
    )


def held_at(seen: Perception, grasp: Array, twist: float) -> Array:
    """`Robot.held` for a grasp (x, y, z, yaw): the box round its tool, as it lies and turned each way (rad)."""
    box = moved(depth_map.bounds(seen.tool_at(grasp)), invert(spec.gripper_at(grasp)))
    return np.vstack([moved(box, make_pose(rotation=(0.0, 0.0, turn))) for turn in sorted({0.0, -twist, twist})])


class ToolMotions:
    """Picks the tool up, carries it to the stroke's start, and puts it away. A result is a failure's name or None.

    Attributes:
        robot: The scene's, which starts parked.
        base_from_target: Where the camera saw the target.
    """

    def __init__(self, scene: ToolScene, seen: Perception) -> None:
        self._scene, self._seen, self.robot = scene, seen, scene.robot
        self.base_from_target = scene.base_from_map @ spec.frame_at(seen.target)
        self._router = Router(self.robot, scene.park, spec.GRIPPER_RADIUS)
        self._table = scene.base_from_map[2, 3]
        self._grasp: Pose | None = None  # from the first move until the tool has been put away
        self._carry_height: float | None = None
        self._at_target = False
        self._empty = 0.0  # N that the sensor reads downwards with nothing in the gripper

    def pick_up(self, grasp: Array) -> str | None:
        """Grasps with the gripper at an x, y, z and yaw in the map frame, and lifts."""
        scene, robot, router, seen = self._scene, self.robot, self._router, self._seen
        pose = scene.base_from_map @ spec.gripper_at(grasp)
        held = held_at(seen, grasp, scene.twist)
        lifted = at_height(pose, pose[2, 3] + spec.LIFT)
        above = at_height(pose, self._table + max(seen.tool_height, seen.target_height) + _HEADROOM)
        route = router.plan(self._pose(), above)
        if not (route and router.allows([pose], robot.held) and router.allows([lifted], held)):
            return "out_of_bounds"
        self._grasp, scene.grasp = pose, grasp
        router.follow(route[1:], TRAVEL_SPEED)
        self._empty = _weight(self._tare())
        top = self._table + seen.tool_height
        # The depth map shows only the tool area, which the gripper may overhang.
        clear = top + moves.NEAR if np.abs(grasp[:2]).max() + spec.GRIPPER_RADIUS < spec.MAP_SPAN / 2 else math.inf
        stopped = grasping.approach(robot, pose, top + _HOVER, _LOWERING_SPEED, TOUCH_FORCE, clear=clear)
        scene.grasp = spec.xyz_yaw_of(invert(scene.base_from_map) @ self._pose())
        if stopped:
            return "gripper_collision"
        guard = stroke_to(lifted, robot.limits, held).force_limit
        if grasping.grasp(robot, spec.GRIP_FORCE, guard).holding is False:
            return "missed"
        robot.held = held
        lift = Setpoint(pose=lifted, speed=TRAVEL_SPEED, force_limit=guard, held=held)
        # A tool that was gripped askew snaps straight as it leaves the table, which jolts a stiff arm. That happens
        # once, so only one that stops the arm again is stuck.
        pull = partial(moves.pull_away, robot, lifted, TRAVEL_SPEED, guard)
        stuck = pull() and moves.relax(robot) and pull()
        if stuck or moves.is_stopped(robot, lift, moves.FINE_TOLERANCE):
            return "dropped"
        moves.rest(robot, HISTORY)
        return None if scene.is_lifted() else "dropped"

    def carry(self, start: Pose, end: Pose) -> str | None:
        """Takes the tool over the target and down to the start of a stroke. Both poses are `base_from_tool`."""
        assert self._grasp is not None
        scene, robot, router = self._scene, self.robot, self._router
        clear = self._grasp[2, 3] + self._seen.target_height  # the fingertips' z with the tool on top of the target
        height = max(clear + _HEADROOM, start[2, 3])
        route = router.plan(at_height(self._pose(), height), at_height(start, height))
        if not (route and router.allows([start, end], robot.held)):
            return "out_of_bounds"
        if scene.skip_carry(start):
            hover, at_rest = self._pose()[2, 3], robot.controller.read()
        else:
            lifted = moves.rest(robot, _SETTLING)
            router.follow(route[:1], _RISE_SPEED)
            # A tool that weighs more up here had drooped to the table, and hangs further than the route allows for.
            if _weight(moves.rest(robot, _SETTLING)) - _weight(lifted) > _SUPPORT:
                return "dropped"
            router.follow(route[1:], _CARRYING_SPEED)
            hover, at_rest = clear + _HOVER, self._tare()
        self._carry_height, watch = height, partial(scene.has_touched, at_rest)
        stopped = self.is_holding() and grasping.approach(robot, start, hover, _LOWERING_SPEED, TOUCH_FORCE, watch)
        failure = "dropped" if not self.is_holding() else "early_touch" if stopped else None
        self._at_target = not failure
        return failure

    def is_holding(self) -> bool:
        """Whether the gripper reports a tool between its fingers."""
        return bool(self.robot.gripper.state().holding)

    def put_away(self) -> None:
        """Ends the episode, however far it came: lays the tool down, and parks. Safe to repeat."""
        if self._grasp is None:
            return
        robot, rest, self._grasp = self.robot, self._grasp, None
        moves.relax(robot)
        if self._at_target:
            self._draw_back()
        if self._carry_height is not None:
            rest = at_height(self._carry_back(self._carry_height), rest[2, 3])
        if self.is_holding():
            floor = max(0.0, robot.limits.low[2] - self._table) + moves.TOLERANCE
            moves.descend(robot, at_height(rest, rest[2, 3] + floor))
            if self._pose()[2, 3] > rest[2, 3] + _LONGEST_FALL:
                raise robot.controller.halt(
                    MotionFault("the tool hangs too far to be laid down, or met something; take it out of the gripper")
                )
        self._let_go()
        self._router.park(TRAVEL_SPEED)

    def _let_go(self) -> None:
        """Opens the fingers, leaves the tool under guard since it may have toppled, and checks that it stayed."""
        robot = self.robot
        grasping.release(robot, spec.GRIP_FORCE)
        top = max(self._pose()[2, 3], self._table + self._seen.tool_height)
        moves.travel(robot, at_height(self._pose(), min(top + moves.NEAR, robot.limits.high[2])), TRAVEL_SPEED)
        if _weight(moves.rest(robot, _SETTLING)) - self._empty > _HOOKED:
            raise robot.controller.halt(MotionFault("the tool hangs on the open fingers; take it off"))

    def _draw_back(self) -> None:
        """Leaves the target along its axis. A head that has slid past the peg would catch it in a turn or a rise."""
        moves.relax(self.robot, always=True)
        back = make_pose(-_DRAW_BACK * self.base_from_target[:3, 0]) @ self._pose()
        if self._router.allows([back], self.robot.held):
            moves.descend(self.robot, back)
            moves.relax(self.robot)

    def _carry_back(self, height: float) -> Pose:
        """Takes the tool to above the middle of its area, without turning it, and returns that pose."""
        up, held = at_height(self._pose(), height), self.robot.held
        over = up.copy()
        over[:2, 3] = self._scene.base_from_map[:2, 3] - (up[:2, :3] @ held.mean(axis=0) if len(held) else np.zeros(2))
        if not self._router.allows([over], held):
            raise self.robot.controller.halt(
                MotionFault("no room to lay the tool down; widen the [workspace] around its area")
            )
        # After a stroke this is not the way that it came down, and the target may overhang the tool.
        moves.rise(self.robot, height, _CARRYING_SPEED, clear=height - _HEADROOM + moves.NEAR)
        self._router.follow([over], _CARRYING_SPEED)
        return over

    def _tare(self) -> Reading:
        """Tares while high up, where that cannot hide a touch, and returns a reading at rest."""
        before = moves.rest(self.robot, _SETTLING)
        self.robot.controller.tare()
        after = moves.rest(self.robot, HISTORY)
        self._empty += _weight(after) - _weight(before)
        return after

    def _pose(self) -> Pose:
        return self.robot.controller.read().pose


def _weight(reading: Reading) -> float:
    """The mean downward force on a gripper that points down (N)."""
    return float(reading.wrench[:, 2].mean())
