"""Where a straight plug of any outline touches its socket.

The contacts are found from the two outlines, in the socket's frame. An outline is its sides, each a row of x0, y0, x1,
y1, with its solid on the left.
"""

import math
from typing import NamedTuple

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.outlines import corners
from twincell.envs.connector.spec import Connector
from twincell.envs.geometry import Array, Pose, Vector, rotate
from twincell.envs.jit import inline, jit

_TOUCH = 1e-7  # m of overlap that count as none
_MOST_CONTACTS = 64
# In which a flat contact's outermost points are kept: between the axes, so that no side of a block is square to one.
_DIRECTIONS = np.array([(math.cos(angle), math.sin(angle)) for angle in math.tau * (np.arange(8) + 0.5) / 8])


class Fit(NamedTuple):
    """A plug and its socket, in metres.

    Attributes:
        plug: The corners of its tip (n × 2), in the tool frame.
        tip: Their z.
        socket: The sides of its block, then those of its hole.
        depth: The hole's.
    """

    plug: Array
    tip: float
    socket: Array
    depth: float

    @classmethod
    def of(cls, connector: Connector) -> "Fit":
        """With the plug's tip at the tool centre point."""
        rings = corners(parts.socket_block(connector)), corners(connector.hole)[::-1]
        socket = np.concatenate([np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in rings])
        return cls(corners(connector.plug), 0.0, socket, connector.depth)

    def gripped_at(self, place: Array) -> "Fit":
        """With the plug moved in the tool frame."""
        return Fit(self.plug + place[:2], self.tip + float(place[2]), self.socket, self.depth)


@inline
def _from_side(sides: Array, side: int, x: float, y: float) -> tuple[float, float]:
    """The way from a side's nearest point to (x, y)."""
    along_x, along_y = sides[side, 2] - sides[side, 0], sides[side, 3] - sides[side, 1]
    x, y = x - sides[side, 0], y - sides[side, 1]
    share = min(1.0, max(0.0, (x * along_x + y * along_y) / (along_x * along_x + along_y * along_y)))
    return x - share * along_x, y - share * along_y


@jit
def _depth(sides: Array, x: float, y: float) -> float:
    """How far inside the solid that `sides` bound a point is; 0 if it is outside."""
    inside = False
    for side in range(len(sides)):
        x0, y0, x1, y1 = sides[side, 0], sides[side, 1], sides[side, 2], sides[side, 3]
        if (y0 > y) != (y1 > y) and x < x0 + (y - y0) / (y1 - y0) * (x1 - x0):
            inside = not inside
    if not inside:
        return 0.0
    least = math.inf
    for side in range(len(sides)):
        across, down = _from_side(sides, side, x, y)
        least = min(least, across * across + down * down)
    return math.sqrt(least)


@jit
def _overlap(plug: Array, socket: Array) -> tuple[Array, float]:
    """The corners of the area in which two outlines overlap, and how far one reaches into the other."""
    found = np.empty((4 * (len(plug) + len(socket)), 2))
    count, deepest = 0, 0.0
    for points, solid in ((plug, socket), (socket, plug)):
        for point in range(len(points)):
            depth = _depth(solid, points[point, 0], points[point, 1])
            if depth > _TOUCH:
                found[count, 0], found[count, 1] = points[point, 0], points[point, 1]
                count, deepest = count + 1, max(deepest, depth)
    cuts = np.zeros(len(socket) + 1)  # where along one of the plug's sides each piece of it starts
    for i in range(len(plug)):
        ax, ay, pieces = plug[i, 2] - plug[i, 0], plug[i, 3] - plug[i, 1], 1
        for j in range(len(socket)):
            dx, dy = socket[j, 0] - plug[i, 0], socket[j, 1] - plug[i, 1]
            bx, by = socket[j, 2] - socket[j, 0], socket[j, 3] - socket[j, 1]
            whole, first, second = ax * by - ay * bx, dx * by - dy * bx, dx * ay - dy * ax
            if 0 < first * whole < whole * whole and 0 < second * whole < whole * whole and count < len(found):
                found[count, 0], found[count, 1] = plug[i, 0] + ax * first / whole, plug[i, 1] + ay * first / whole
                cuts[pieces] = first / whole
                count, pieces = count + 1, pieces + 1
        if pieces == 1:
            continue
        # A plug that lies right across a wall has no corner in it, so the middle of each piece of a side counts too.
        for piece in range(pieces):
            start, end = cuts[piece], 1.0
            for other in range(pieces):
                end = cuts[other] if start < cuts[other] < end else end
            middle = (start + end) / 2
            deepest = max(deepest, _depth(socket, plug[i, 0] + ax * middle, plug[i, 1] + ay * middle))
    return found[:count], deepest


@jit
def _tip_height(pose: Pose, tip: float, x: float, y: float) -> float:
    """The z of the plug's tip over a point of the face."""
    height: float = pose[2, 3] + (tip - pose[0, 2] * (x - pose[0, 3]) - pose[1, 2] * (y - pose[1, 3])) / pose[2, 2]
    return height


@jit
def find_contacts(pose: Pose, fit: Fit, reach: float, fall: float) -> Array:
    """The contacts of a tool at `pose`, whose plug may move by `reach` sideways and by `fall` downwards."""
    outline, tip, socket, depth = fit
    plug = np.empty((len(outline), 4))
    lowest = -math.inf
    for i in range(len(outline)):
        x, y, z = rotate(pose, (outline[i, 0], outline[i, 1], tip))
        plug[i, 0] = plug[i - 1, 2] = x + pose[0, 3]
        plug[i, 1] = plug[i - 1, 3] = y + pose[1, 3]
        lowest = max(lowest, z + pose[2, 3])
    contacts = np.empty((_MOST_CONTACTS, 7))
    # A plug that is far from upright is nowhere near going in.
    if lowest < -fall or pose[2, 2] < 0.9:
        return contacts[:0]

    # The plug leaves the socket's solid by the shorter way: upwards from the face, or sideways from a wall.
    overlap, sideways = _overlap(plug, socket)
    upwards = -math.inf
    for i in range(len(overlap)):
        upwards = max(upwards, _tip_height(pose, tip, overlap[i, 0], overlap[i, 1]))
    if sideways > max(upwards, _TOUCH):
        return contacts[: _rest_on(overlap, 0.0, pose, tip, contacts)]
    # The socket's first side starts at a corner of its block, outside which there is no seat.
    in_hole = abs(pose[0, 3]) < abs(socket[0, 0]) and abs(pose[1, 3]) < abs(socket[0, 1])
    count = _rest_on(plug, depth, pose, tip, contacts) if in_hole and lowest > depth - fall else 0
    if lowest > 0:
        count = _lean_on(plug, socket, 1.0, reach, pose, tip, contacts, count)
        count = _lean_on(socket, plug, -1.0, reach, pose, tip, contacts, count)
    return contacts[:count]


@jit
def _rest_on(points: Array, level: float, pose: Pose, tip: float, contacts: Array) -> int:
    """Writes the contacts between the tip and a level surface, at the outermost of `points`, and counts them."""
    count, first, last = 0, -1, -1
    for direction in range(len(_DIRECTIONS)):
        cosine, sine, best = _DIRECTIONS[direction, 0], _DIRECTIONS[direction, 1], 0
        for point in range(len(points)):
            if (points[point, 0] - points[best, 0]) * cosine + (points[point, 1] - points[best, 1]) * sine > 0:
                best = point
        if best != first and best != last:
            x, y = points[best, 0], points[best, 1]
            z = _tip_height(pose, tip, x, y)
            count = _add(contacts, count, pose, (x, y, z), (0.0, 0.0, -1.0), level - z)
            first, last = best if first < 0 else first, best
    return count


@jit
def _lean_on(
    points: Array, sides: Array, sign: float, reach: float, pose: Pose, tip: float, contacts: Array, count: int
) -> int:
    """Adds the contacts of one outline's corners with the other's sides. `sign` is 1 if the corners are the plug's."""
    lengths = np.empty(len(sides))
    for side in range(len(sides)):
        lengths[side] = math.sqrt((sides[side, 2] - sides[side, 0]) ** 2 + (sides[side, 3] - sides[side, 1]) ** 2)
    for point in range(len(points)):
        x, y = points[point, 0], points[point, 1]
        sunk = 1.001 * _depth(sides, x, y) + _TOUCH
        for side in range(len(sides)):
            along_x, along_y, length = sides[side, 2] - sides[side, 0], sides[side, 3] - sides[side, 1], lengths[side]
            across, down = x - sides[side, 0], y - sides[side, 1]
            gap, along = across * along_y - down * along_x, across * along_x + down * along_y
            # Past a side's end, the next side or the other outline's corner makes the contact.
            if not (-sunk * length < gap < reach * length and -sunk * length < along < (length + sunk) * length):
                continue
            nx, ny, gap = sign * along_y / length, -sign * along_x / length, gap / length
            # A plug that leans touches with its tip, or at the hole's mouth.
            z = _tip_height(pose, tip, x, y)
            if z > 0:
                count = _add(contacts, count, pose, (x, y, z), (nx, ny, 0.0), gap)
                count = _add(
                    contacts, count, pose, (x, y, 0.0), (nx, ny, 0.0), gap - z * (pose[0, 2] * nx + pose[1, 2] * ny)
                )
    return count


@jit
def _add(contacts: Array, count: int, pose: Pose, place: Vector, normal: Vector, gap: float) -> int:
    """Adds a row as `solve` takes it, and returns the new count. When there is no room, the widest gap gives way."""
    at = count
    if count == len(contacts):
        at = 0
        for other in range(count):
            at = other if contacts[other, 6] > contacts[at, 6] else at
    for axis in range(3):
        contacts[at, axis], contacts[at, 3 + axis] = place[axis] - pose[axis, 3], normal[axis]
    contacts[at, 6] = gap
    return max(count, at + 1)
