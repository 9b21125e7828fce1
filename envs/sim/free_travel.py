"""Spares the physics while an empty gripper moves through free space."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from twincell.envs.control import PERIOD, Limits, tick
from twincell.envs.controller import CAUGHT_UP, HISTORY, ControlLoop, Law
from twincell.envs.devices import Gripper
from twincell.envs.geometry import Array, Pose, displacement, norm
from twincell.envs.jit import jit
from twincell.envs.sim.arm import SimArm, SimForceSensor, trail, velocity_between
from twincell.envs.sim.world import World

_CLEARANCE = 0.002  # m within which a body may be touched
_FAR = 0.02  # m between bounding boxes, beyond which the exact distance is not worth its cost
_REACH = 0.2  # m: no part of a gripper lies further from the tool centre point
_PHYSICS_TICKS = 8  # before asking again whether the way is free


@jit
def _free_ticks(
    command: Pose,
    velocity: Array,
    pose: Pose,
    lag: tuple[Array, Array],
    wrench: Array,
    law: Law,
    ticks: int,
    extra: int,
    room: float,
) -> tuple[Pose, Array, Array, Array]:
    """Takes up to so many ticks from the arm's `pose`, in which no part of the gripper moves as far as `room` (m).

    Up to `extra` more follow, while the arm trails its commands.

    Returns:
        The last command and its velocity, and the arm's pose and velocity after each tick.
    """
    poses, velocities = np.empty((ticks + extra, 4, 4)), np.empty((ticks + extra, 6))
    # The arm goes where it has already been told, even if it is told no more.
    room -= _extent(displacement(pose, command))
    for index in range(ticks + extra):
        following, speed = tick(command, velocity, wrench, *law)
        room -= PERIOD * _extent(speed)
        behind = norm((pose[0, 3] - command[0, 3], pose[1, 3] - command[1, 3], pose[2, 3] - command[2, 3]))
        if room <= 0 or (index >= ticks and behind <= CAUGHT_UP):
            return command, velocity, poses[:index], velocities[:index]
        command, velocity, before = following, speed, pose
        pose = trail(*lag, command)
        poses[index], velocities[index] = pose, velocity_between(before, pose)
    return command, velocity, poses, velocities


@jit
def _extent(move: Array) -> float:
    """The furthest that a translation and a rotation take any part of the gripper."""
    return norm((move[0], move[1], move[2])) + _REACH * norm((move[3], move[4], move[5]))


class FreeTravelLoop(ControlLoop):
    """A `ControlLoop` whose ticks take no physics steps while the fingers and the obstacles are at rest, and apart.

    The setpoints and the ticks are the same, and frames are still recorded. What a gripper holds touches it, so a
    carry is always simulated.
    """

    def __init__(
        self,
        arm: SimArm,
        sensor: SimForceSensor,
        world: World,
        limits: Limits,
        gripper: Gripper,
        obstacles: Callable[[], Iterable[int]],
    ) -> None:
        super().__init__(arm, sensor, world, limits)
        self._sim_arm, self._sim_sensor, self._world = arm, sensor, world
        self._gripper, self._obstacles = gripper, obstacles

    def _advance(self, ticks: int, extra: int = 0) -> int:
        if skipped := self._skip(ticks, extra):
            return skipped
        ticks = max(ticks, 1)
        for done in range(min(ticks, _PHYSICS_TICKS)):
            self.tick()
            if self.overloaded:
                return done + 1
        return min(ticks, _PHYSICS_TICKS)

    def _skip(self, ticks: int, extra: int) -> int:
        """`_advance` without physics, which takes no tick if something could be touched."""
        if self._fault or (room := self._room()) <= 0:
            return 0
        wrench = self._sim_sensor.next_errors()[0]
        arm = self._sim_arm
        self._command, self._velocity, poses, velocities = _free_ticks(
            self._command, self._velocity, arm.state().pose, arm.lag, wrench, self._law(), ticks, extra, room
        )
        if len(poses):
            for pose in (arm.state().pose, *poses[:-1]) if self.trace is not None else ():
                self._add_to_trace(pose, wrench)
            self._world.skip(len(poses), lambda index: arm.pass_through(poses[index], velocities[index]))
            self._wrenches.extend([wrench] * HISTORY)
            self._velocities.extend(velocities[-HISTORY:])
        return len(poses)

    def _room(self) -> float:
        """How far any part of the gripper can move and touch nothing (m); 0 unless all else is at rest."""
        fingers, world, hand = self._gripper.state(), self._world, self._sim_arm.body
        if fingers.moving or fingers.holding:
            return 0.0
        (low, high), room = world.bounds(hand), math.inf
        for body in self._obstacles():
            start, end = world.bounds(body)
            gap = max(max(start[axis] - high[axis], low[axis] - end[axis]) for axis in range(3))
            room = min(room, (gap if gap > _FAR else world.distance(hand, body, _FAR)) - _CLEARANCE)
            if room <= 0 or not world.is_still(body):
                return 0.0
        return room
