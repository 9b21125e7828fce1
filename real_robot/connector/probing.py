"""Finds a socket's hole by touch, and tells it from any other place that a plug may drop to."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from shapely import affinity

from twincell.envs.connector.env import STEP
from twincell.envs.connector.plug import FORCE_LIMIT, PRESS, Plug
from twincell.envs.connector.spec import Connector
from twincell.envs.control import RATE
from twincell.envs.controller import HISTORY
from twincell.envs.geometry import Array

MOST_SHIFT = 0.005  # m along each axis from the taught seat: a socket is sought and followed this far

_PITCH = 1.5  # capture ranges between the search's lanes, so that one lane passes well inside even a round hole
_WALL_FORCE = 8.0  # N along both x and y
_WALL_FELT = 0.8  # the share of that force which shows a wall
_LIGHT_PRESS = 2.0  # N, so that friction on the bottom does not pass for a wall
_WALL_REACH = 0.003  # m beyond the plug's play, for the wrist to bend
_PROBE_SPEED = 0.015  # m/s
_SLOWEST = 0.004  # m/s at which a probe slides against friction


class Seating(NamedTuple):
    """What the arm felt of a hole, from where the seat was taken to be.

    Attributes:
        center: The offset midway between its walls (m, and rad for a yaw).
        face: The tool's z as it pressed on the face (m).
        bottom: The tool's z under the same press in the hole, so with the wrist bent alike (m).
    """

    center: Array
    face: float
    bottom: float

    @property
    def drop(self) -> float:
        """How far the plug went in (m)."""
        return self.bottom - self.face


def search(plug: Plug, around: Array, capture_range: float) -> bool:
    """Slides in a spiral round an offset, and returns whether the plug dropped and was pushed down."""
    goal = plug.offset
    for corner in _spiral(_PITCH * capture_range):
        start, end = goal, around + np.pad(corner, (0, len(around) - 2))
        for goal in np.linspace(start, end, math.ceil(math.dist(start[:2], end[:2]) / STEP) + 1)[1:]:
            plug.slide(goal, max(STEP / 2, math.dist(goal[:2], plug.offset[:2])))
            if plug.reading.overloaded or plug.has_dropped():
                return not plug.reading.overloaded
    return False


def feel_hole(plug: Plug, play: float) -> Array | None:
    """Pushes a plug that has dropped gently towards opposite corners, and leaves it pressing midway between them.

    Returns:
        That offset, or None unless walls resisted on all four sides and a bottom bears the press.
    """
    reach, start, walls = 2 * play + _WALL_REACH, plug.offset, []
    # The insertion's push is still on the plug.
    limit = max(FORCE_LIMIT, abs(plug.reading.wrench[-1, 2]) + 2 * _WALL_FORCE)

    def push(offset: Array, press: float, ticks: int) -> Array:
        setpoint = replace(
            plug.pressing(offset, _PROBE_SPEED, press, soft=True), yield_force=_WALL_FORCE, force_limit=limit
        )
        force: Array = -plug.run(setpoint, ticks).wrench[-3:, :3].mean(axis=0)
        return force

    for sign in (1, -1):
        corner = start + np.pad([sign * reach] * 2, (0, len(start) - 2))
        for _ in range(math.ceil(2 * reach / _SLOWEST * RATE / HISTORY)):
            force = push(corner, _LIGHT_PRESS, HISTORY // 2)
            if plug.reading.overloaded:
                return None
            if (sign * force[:2] > _WALL_FELT * _WALL_FORCE).all():
                walls.append(plug.offset)
                break
        else:
            return None
    center: Array = np.mean(walls, axis=0)
    force = push(center, PRESS, HISTORY)
    return center if force[2] > PRESS / 2 and not plug.reading.overloaded else None


def fits_turned(connector: Connector, yaw: float) -> bool:
    """Whether the plug goes into its hole when turned by an angle (rad), which then says nothing of the socket's."""
    turned = affinity.rotate(connector.plug, yaw, origin=(0, 0), use_radians=True)
    return bool(connector.hole.buffer(connector.clearance / 2).contains(turned))


def _spiral(lane: float) -> Iterator[Array]:
    """The corners (m) of a square spiral from the origin out to `MOST_SHIFT`."""
    yield np.zeros(2)
    for ring in range(1, math.ceil(MOST_SHIFT / lane) + 1):
        yield from lane * np.array([(ring, 1 - ring), (ring, ring), (-ring, ring), (-ring, -ring), (ring, -ring)])
