"""The small motions of which every task's are made."""

import math
from collections.abc import Callable

import numpy as np

from twincell.envs.control import RATE, Setpoint
from twincell.envs.controller import HISTORY, Reading, move
from twincell.envs.devices import GripperState
from twincell.envs.errors import CellFault, GripperFault, MotionFault
from twincell.envs.geometry import Pose, at_height, displacement
from twincell.envs.robot import Robot

Watch = Callable[[Reading], object]  # is shown a reading every few ticks, and ends the motion by a true result

TOLERANCE, FINE_TOLERANCE = 0.002, 0.0005  # m: in travel; and in a grasp or a stroke
TRAVEL_FORCE = 70.0  # N: above the jolt to a loaded gripper when a control tick comes late
NEAR = 0.025  # m above what a camera has measured, well past its error. Higher up, the way counts as clear
_GUARD, _CROSSING_GUARD = 2 / 3, 7 / 8  # the most of the cell's limits at which a guarded move, and a crossing, stop
_BREAKAWAY = 0.01  # m in which even the softest arm pulls with more than `TRAVEL_FORCE` on what is stuck
_TOOL_RADIUS = 0.08  # m: of an open gripper, whose rim must turn no faster than its middle may move
_DESCENT_SPEED, _DESCENT_FORCE = 0.08, 35.0  # m/s, N
_YIELD_FORCE = 7.5  # N
_GRIP_TIMEOUT, _GRIP_POLL = 16 * RATE, 2  # ticks for the slowest stroke; and between looks at the gripper


def guarded_move(robot: Robot, setpoint: Setpoint, tolerance: float, watch: Watch | None = None) -> Reading:
    """Follows a setpoint to within `tolerance` (m), or until its force or torque limit is passed: a stroke, say.

    `watch` is shown every reading, the last included. If it ends the motion, send the next setpoint at once.
    """
    if watch:
        reading = move(robot.controller, setpoint, tolerance, may_touch=True, until=lambda each: bool(watch(each)))
        if reading.overloaded:
            watch(reading)
        return reading
    gap, limits = displacement(robot.controller.read().pose, setpoint.pose).tolist(), robot.limits
    # It cannot arrive any sooner, so there is no need to ask.
    seconds = max(
        math.hypot(*gap[:3]) / min(setpoint.speed, limits.speed),
        math.hypot(*gap[3:]) / min(setpoint.angular_speed, limits.angular_speed),
    )
    reading = robot.controller.run(setpoint, int(seconds * RATE))
    return reading if reading.overloaded else move(robot.controller, setpoint, tolerance, may_touch=True)


def is_stopped(robot: Robot, setpoint: Setpoint, tolerance: float, touched: Watch | None = None) -> bool:
    """Makes a `guarded_move`, and returns whether a limit ended it, or a reading of which `touched` is true."""
    reading = guarded_move(robot, setpoint, tolerance, touched)
    return reading.overloaded or bool(touched and touched(reading))


def guarded(robot: Robot, pose: Pose, speed: float, force_limit: float) -> Setpoint:
    """A move to a `base_from_tool` that a force (N) stops, below the cell's limits however rigid the obstacle is.

    It is slower than `speed` (m/s), and stops sooner, where the cell's plant and limits need that.
    """
    limits, radius = robot.limits, np.linalg.norm(robot.held, axis=1).max(initial=_TOOL_RADIUS)
    force_limit = min(force_limit, _GUARD * limits.force)
    speed = limits.guarded_speed(speed, force_limit)
    return Setpoint(
        pose=pose,
        speed=speed,
        angular_speed=speed / radius,
        force_limit=force_limit,
        torque_limit=_GUARD * limits.torque,
        held=robot.held,
    )


def travel(robot: Robot, pose: Pose, speed: float, force_limit: float | None = None) -> None:
    """Makes a `guarded` move through space that should be free. Meeting something is a fault."""
    _arrive(robot, guarded(robot, pose, speed, force_limit or _usual_guard(robot, TRAVEL_FORCE)))


def cross(robot: Robot, pose: Pose, speed: float) -> None:
    """Moves straight to a `base_from_tool` at a full speed (m/s), so only through space that is known to be clear.

    Meeting something is a fault, and no force loop can stop in time to keep it below the cell's limit.
    """
    force_limit = min(TRAVEL_FORCE, _CROSSING_GUARD * robot.limits.force)
    _arrive(robot, Setpoint(pose=pose, speed=speed, force_limit=force_limit, held=robot.held))


def pull_away(robot: Robot, pose: Pose, speed: float, force_limit: float, clear: float = -math.inf) -> bool:
    """Starts up towards a `base_from_tool` as `guarded`, and returns whether something stopped it.

    Otherwise it returns still moving, once it is above `clear` (m) and anything stuck or caught would have shown.
    """
    clear = max(clear, robot.controller.read().pose[2, 3] + _BREAKAWAY)
    setpoint = guarded(robot, pose, speed, force_limit)
    return guarded_move(robot, setpoint, TOLERANCE, lambda reading: reading.pose[2, 3] > clear).overloaded


def rise(robot: Robot, z: float, speed: float, clear: float = -math.inf) -> None:
    """Goes straight up to a z (m), if it is lower: as `pull_away`, and then as `cross`.

    Without `clear`, that must be the way that it came down.
    """
    here, force_limit = robot.controller.read().pose, _usual_guard(robot, TRAVEL_FORCE)
    pose = at_height(here, max(z, here[2, 3]))
    if pull_away(robot, pose, speed, force_limit, clear):
        raise _blocked(robot, force_limit)
    cross(robot, pose, speed)


def descend(robot: Robot, pose: Pose, watch: Watch | None = None, clear: float = math.inf) -> bool:
    """Makes a `guarded` move through space that is probably free, and returns whether something stopped it.

    On a way straight down, it slows down only at `clear`: a z (m) above which that way is known to be clear.
    """
    setpoint = guarded(robot, pose, _DESCENT_SPEED, _usual_guard(robot, _DESCENT_FORCE))
    if setpoint.speed < _DESCENT_SPEED and clear < robot.controller.read().pose[2, 3]:
        cross(robot, at_height(pose, max(clear, pose[2, 3])), _DESCENT_SPEED)
    return is_stopped(robot, setpoint, TOLERANCE, watch)


def relax(robot: Robot, always: bool = False) -> bool:
    """Gives way for a moment if the last motion was stopped by something, or `always`, and returns whether it was."""
    here = robot.controller.read()
    if here.overloaded or always:
        robot.controller.run(
            Setpoint(pose=here.pose, speed=0.0, yield_force=_YIELD_FORCE), round(robot.limits.plant.slowdown * RATE / 4)
        )
    return here.overloaded


def rest(robot: Robot, ticks: int) -> Reading:
    """Stays still for some control periods, and returns the reading at their end."""
    return robot.controller.run(Setpoint(pose=robot.controller.read().pose, speed=0.0), ticks)


def tare(robot: Robot) -> None:
    """Stays still for as long as a tare averages, and zeroes the force sensor. The tool must touch nothing."""
    rest(robot, HISTORY)
    robot.controller.tare()


def grip(robot: Robot, width: float, force: float) -> GripperState:
    """Moves the fingers to a gap (m), squeezing with at most a force (N), and returns their state once they stop."""
    robot.gripper.command(width, force)
    for _ in range(0, _GRIP_TIMEOUT, _GRIP_POLL):
        if not (state := robot.gripper.state()).moving:
            return state
        robot.controller.wait(_GRIP_POLL)
    raise robot.controller.halt(
        GripperFault(f"the gripper did not stop in {_GRIP_TIMEOUT / RATE:g} s; check its cable")
    )


def _usual_guard(robot: Robot, most: float) -> float:
    """A force to stop at (N) that leaves half of a low limit to the overshoot, and so does not make the arm crawl."""
    return min(most, robot.limits.force / 2)


def _arrive(robot: Robot, setpoint: Setpoint) -> None:
    if guarded_move(robot, setpoint, TOLERANCE).overloaded:
        raise _blocked(robot, setpoint.force_limit)


def _blocked(robot: Robot, force_limit: float) -> CellFault:
    load = "too much torque" if robot.controller.read().twisted else f"more than {force_limit:g} N"
    return robot.controller.halt(MotionFault(f"the tool met {load} on its way; clear its path"))
