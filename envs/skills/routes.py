"""Carries a gripper that points down, and what it holds, across the workspace without winding up the wrist."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from twincell.envs.control import Limits
from twincell.envs.geometry import Array, Pose, displacement, from_vector, moved, pointing_down
from twincell.envs.robot import Robot
from twincell.envs.skills import moves

_LONGEST_TURN = math.radians(170)  # in one move, which always takes the short way round


def stays_inside(limits: Limits, start: Pose, end: Pose, held: Array, radius: float) -> bool:
    """Whether an upright gripper of a radius (m) and what it holds (n × 3, tool frame) can move straight in bounds."""
    step = displacement(start, end)
    points = np.vstack([np.zeros(3), held])
    # Every 5° of a turn, between which a point a metre out strays sideways by less than this margin.
    turn = math.hypot(*step[3:])
    margin = np.outer([radius, *[min(0.001, turn**2)] * len(held)], (1.0, 1.0, 0.0))
    shares = np.linspace(0, 1, 2 + int(turn / math.radians(5)))
    positions = np.array([moved(points, start @ from_vector(share * step)) for share in shares])
    return bool((positions - margin >= limits.low).all() and (positions + margin <= limits.high).all())


class Router:
    """Plans and follows routes: lists of `base_from_tool` with straight moves between them.

    Args:
        robot: Its wrist must be within a half turn of the parked one, where every route then leaves it.
        park: The `base_from_tool` at which the gripper waits.
        radius: Of the gripper, about its axis (m).
    """

    def __init__(self, robot: Robot, park: Pose, radius: float) -> None:
        self._robot, self._park, self._radius = robot, park, radius
        self._yaw = 0.0  # from the parked one, never wrapped

    def allows(self, route: list[Pose], held: Array) -> bool:
        """Whether a route, or a single pose, is in reach and keeps the gripper and `held` inside the workspace."""
        legs = itertools.pairwise(route if len(route) > 1 else route * 2)
        inside = all(stays_inside(self._robot.limits, start, end, held, self._radius) for start, end in legs)
        return inside and all(map(self._robot.reaches, route))

    def plan(self, start: Pose, end: Pose) -> list[Pose] | None:
        """A route that `allows` what the robot holds, if there is one.

        An object that has no room to turn on the way is turned in the middle of the workspace.
        """
        limits, before, after = self._robot.limits, start.copy(), end.copy()
        before[:2, 3] = after[:2, 3] = np.add(limits.low, limits.high)[:2] / 2
        routes = self._turning(start, end), [start, *self._turning(before, after), end]
        return next((route for route in routes if self.allows(route, self._robot.held)), None)

    def follow(self, route: Iterable[Pose], speed: float) -> None:
        """Crosses through poses at a speed (m/s), on a route that is known to be clear."""
        for pose in route:
            moves.cross(self._robot, pose, speed)
            self._yaw = self._unwrapped(pose)

    def park(self, speed: float) -> None:
        """Rises to the parked height, if it is lower, and goes straight to the parked pose (m/s)."""
        moves.rise(self._robot, self._park[2, 3], speed)
        self.follow(self._turning(self._robot.controller.read().pose, self._park)[1:], speed)

    def _turning(self, start: Pose, end: Pose) -> list[Pose]:
        """From one pose to another, turning the way that ends within a half turn of the parked wrist."""
        turn = math.remainder(_yaw(end) - _yaw(self._park), math.tau) - self._unwrapped(start)
        shares = np.linspace(0, 1, 1 + math.ceil(abs(turn) / _LONGEST_TURN))[1:-1]
        first, shift = start[:3, 3], end[:3, 3] - start[:3, 3]
        return [start, *(pointing_down(first + share * shift, _yaw(start) + share * turn) for share in shares), end]

    def _unwrapped(self, pose: Pose) -> float:
        return self._yaw + math.remainder(_yaw(pose) - _yaw(self._park) - self._yaw, math.tau)


def _yaw(pose: Pose) -> float:
    return math.atan2(pose[1, 0], pose[0, 0])
