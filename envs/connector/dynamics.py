"""The plug's motion in compiled code, a whole motion at a call.

The task has one moving body, so a physics step is a few lines, and calling PyBullet for each costs far more than
taking it. `bullet.py` builds the same scene in PyBullet, and tests hold the two together.
"""

import math
from typing import NamedTuple

import numpy as np

from twincell.envs import loop_state, rigid
from twincell.envs.connector.contact import MOST_CONTACTS, SKIN, Fit, find_contacts, resistance
from twincell.envs.connector.impulses import solve
from twincell.envs.control import PERIOD, Plant
from twincell.envs.controller import ControlLoop
from twincell.envs.devices import ToolState
from twincell.envs.geometry import Array, Pose, Vector, plus
from twincell.envs.jit import fused, inline, lean
from twincell.envs.native import Record, generator_address, layout, local, new_record
from twincell.envs.rigid import Quaternion
from twincell.envs.sim.arm import INERTIA, MASS, Servo, SimForceSensor, next_error, trail, velocity_between, wrist_load
from twincell.envs.sim.world import pose_from_bullet, pose_to_bullet, steps_for

_RADIUS = 0.025  # m: no corner of a plug is further from its axis

# A `Servo`'s state, and then its tool's `Body`.
_ARM = layout(pose=(4, 4), velocity=(6,), early=float, load=(6,), stiffness=float, substeps=int, body=(13,))

# As PyBullet gives them, in the base frame: position, orientation, linear velocity and angular velocity.
Body = tuple[Vector, Quaternion, Vector, Vector]


class Socket(NamedTuple):
    """What the plug meets: the two parts' shapes, `base_from_socket`, and the friction between them."""

    fit: Fit
    pose: Pose
    friction: float


class Rig(NamedTuple):
    """All that `take_ticks` works on. It is the objects' own memory, which they see change.

    Attributes:
        loop: A `ControlLoop`'s `state`.
        held: That loop's.
        arm: A `PlugArm`'s `record`.
        lag: That arm's.
        socket: That arm's `socket`.
        sensor: A `SimForceSensor`'s `state`.
        generator: The `generator_address` of its noise.
    """

    loop: Record
    held: Array
    arm: Record
    lag: tuple[Array, Array]
    socket: Socket
    sensor: Record
    generator: int


@fused
def _turned(orientation: Quaternion, turn: Vector) -> Quaternion:
    """To first order, since one step turns the tool by a hundredth of a radian at most."""
    (x, y, z, w), (a, b, c) = orientation, (turn[0] / 2, turn[1] / 2, turn[2] / 2)
    x, y, z, w = (
        x + a * w + b * z - c * y,
        y + b * w + c * x - a * z,
        z + c * w + a * y - b * x,
        w - a * x - b * y - c * z,
    )
    size = math.sqrt(x * x + y * y + z * z + w * w)
    return x / size, y / size, z / size, w / size


@fused
def _body(arm: Record) -> Body:
    b = arm.body
    return (b[0], b[1], b[2]), (b[3], b[4], b[5], b[6]), (b[7], b[8], b[9]), (b[10], b[11], b[12])


@fused
def tool_of(arm: Record) -> rigid.Rigid:
    """`PlugArm.tool_pose`, from its record."""
    body = _body(arm)
    return rigid.from_quaternion(body[0], body[1])


# These two are inlined so that Numba, which optimises a function again in each caller, has fewer levels to go through.
@inline
def step(body: Body, socket: Socket, timestep: float) -> tuple[Body, bool]:
    """Moves a body whose velocity already holds every force but the socket's, and says whether the two touched."""
    position, orientation, linear, angular = body
    base_from_socket, contacts = rigid.read(socket.pose), local(MOST_CONTACTS, 7, np.float64)
    move, turn = rigid.turn_back(base_from_socket, linear), rigid.turn_back(base_from_socket, angular)
    reach = SKIN + timestep * (math.sqrt(move[0] ** 2 + move[1] ** 2) + _RADIUS * abs(turn[2]))
    pose = rigid.relative(base_from_socket, rigid.from_quaternion(position, orientation))
    count = find_contacts(pose, socket.fit, reach, SKIN + timestep * abs(move[2]), contacts)
    axial = resistance(pose, socket.fit)
    touched = count > 0 or axial > 0
    if touched:
        move, turn = solve(contacts[:count], (move, turn), socket.friction, axial, timestep)
        linear, angular = rigid.turn(base_from_socket, move), rigid.turn(base_from_socket, turn)
    return (
        plus(position, timestep, linear),
        _turned(orientation, rigid.scaled(angular, timestep)),
        linear,
        angular,
    ), touched


@inline
def _period(arm: Record, socket: Socket) -> None:
    """Moves the tool on by a control period, in semi-implicit Euler steps as PyBullet does."""
    timestep, command, velocity = PERIOD / arm.substeps, rigid.read(arm.pose), rigid.read_spatial(arm.velocity)
    for _ in range(arm.substeps):
        arm.early = max(0.0, arm.early - timestep)
        position, orientation, linear, angular = _body(arm)
        tool = rigid.from_quaternion(position, orientation)
        load = wrist_load(arm.stiffness, arm.early, command, velocity, tool, (linear, angular))
        rigid.write_spatial(arm.load, load)
        # With the same inertia about every axis, there is no gyroscopic torque.
        linear = plus(linear, -timestep / MASS, rigid.turn(tool, load[0]))
        angular = plus(angular, -timestep / INERTIA, rigid.turn(tool, load[1]))
        body = step((position, orientation, linear, angular), socket, timestep)[0]
        for index, value in enumerate(body[0] + body[1] + body[2] + body[3]):
            arm.body[index] = value
    arm.early = 0.0


@lean
def take_ticks(rig: Rig, ticks: int, arrives: bool) -> tuple[int, bool]:
    """Does as `ControlLoop.tick` so many times, or for a motion that `arrives` for as long as it `goes_on`.

    Returns:
        How many ticks it took, and whether it stopped before one whose load is past the cell's limits.
    """
    loop, arm, sensor, wrench, done = rig.loop, rig.arm, rig.sensor, local(1, 6, np.float64)[0], 0
    while loop_state.goes_on(loop, arm.pose, ticks - done) if arrives else done < ticks:
        row = next_error(sensor, rig.generator)
        for i in range(6):
            wrench[i] = arm.load[i] + sensor.errors[row, i]
        if not loop_state.is_within(wrench, loop.limits.force, loop.limits.torque):
            return done, True
        sensor.used, done = row + 1, done + 1
        loop_state.advance(loop, rig.held, wrench)
        pose = trail(rig.lag[0], rig.lag[1], loop.command)
        rigid.write_spatial(arm.velocity, velocity_between(rigid.read(arm.pose), pose))
        rigid.write(arm.pose, pose)
        arm.early = PERIOD
        _period(arm, rig.socket)
        loop_state.remember(loop, wrench, arm.velocity)
    return done, False


class PlugArm(Servo):
    """An `Arm` whose tool is a plug, and the `Clock` that moves it.

    Attributes:
        record: Its state, which compiled code changes.
        socket: All that its tool can touch.
    """

    def __init__(self, base_from_tool: Pose, socket: Socket, substeps: int, plant: Plant) -> None:
        self.record, self.socket = new_record(_ARM), socket._replace(friction=float(socket.friction))
        super().__init__(base_from_tool, plant)
        self.record["stiffness"], self.record["substeps"] = plant.stiffness, steps_for(plant, substeps)
        self.body = (*pose_to_bullet(base_from_tool), (0.0, 0.0, 0.0), (0.0, 0.0, 0.0))

    @property
    def body(self) -> Body:
        """The tool's state."""
        return _body(self.record)

    @body.setter
    def body(self, body: Body) -> None:
        self.record["body"] = [value for part in body for value in part]

    @property
    def load(self) -> Array:
        load: Array = self.record["load"].copy()
        return load

    @load.setter
    def load(self, load: Array) -> None:
        self.record["load"] = load

    @property
    def _state(self) -> ToolState:
        return ToolState(self.record["pose"].copy(), self.record["velocity"].copy())

    @_state.setter
    def _state(self, state: ToolState) -> None:
        self.record["pose"], self.record["velocity"] = state

    def servo(self, base_from_tool: Pose) -> None:
        super().servo(base_from_tool)
        self.record["early"] = PERIOD

    def tool_pose(self) -> Pose:
        return pose_from_bullet(*self.body[:2])

    def wait(self) -> None:
        _period(self.record, self.socket)


class PlugLoop(ControlLoop):
    """Gives what `ControlLoop` gives, bit for bit, and runs a motion's ticks in one call."""

    _arm: PlugArm
    _sensor: SimForceSensor

    def rig(self) -> Rig:
        """What it ticks."""
        arm, sensor = self._arm, self._sensor
        return Rig(self.state, self.held, arm.record, arm.lag, arm.socket, sensor.state, generator_address(sensor.rng))

    def _advance(self, ticks: int, arrives: bool = False) -> int:
        # `ControlLoop.tick` raises the faults, and keeps the trace.
        done = 0 if self._fault or self.trace is not None else take_ticks(self.rig(), ticks, arrives)[0]
        return done or super()._advance(ticks)
