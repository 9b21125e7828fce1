"""Where a straight plug of any outline touches its socket.

Each part is one or more sections. The contacts are found from their outlines, a pair at a time, in the socket's frame.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from shapely import Polygon

from twincell.envs.connector import parts
from twincell.envs.connector.overlap import TOUCH, bounding_boxes, depth_in, overlap, sides_near
from twincell.envs.connector.section import Section, sides
from twincell.envs.connector.spec import Connector
from twincell.envs.geometry import Array, Pose, Vector, rotate
from twincell.envs.jit import jit

SKIN = 2e-5  # m: gaps this much wider than a step could close still count as contacts

_BROKEN_EDGE = 1e-4  # m: a plug that something else bears rides over a step this low, such as a flush seam
_SEAT_MARGIN = 0.001  # m beyond the plug's play
_MOST_CONTACTS = 64
_SINE = math.sqrt(0.5)  # of a chamfer's slope
# In which a flat contact's outermost points are kept: between the axes, so that no side of a block is square to one.
_DIRECTIONS = np.array([(math.cos(angle), math.sin(angle)) for angle in math.tau * (np.arange(8) + 0.5) / 8])
# Our choices (m). The springs start to grip so far past the chamfer, and take so much further to grip fully.
_SPRINGS, _SPRINGS_RISE = 0.001, 0.0005
_LATCH, _LATCH_RISE, _LATCH_FALL = 0.0005, 0.0007, 0.0002  # its peak's distance from the seat, and its two slopes


class Fit(NamedTuple):
    """A plug and its socket, in metres and newtons.

    Attributes:
        plug: The sides of its sections, in the tool frame: for each, those of its outline and then those of its end.
        socket: The same for the socket, in its own frame.
        spans: For each pair of sections, the rows of `plug` at which the outline starts, the end starts and the end
            stops; then the same rows of `socket`. The first pair is that of the mating sections.
        pairs: For each pair, the z of the two ends, the sum of their chamfers, the gap between their outlines when
            the plug is centred, and the plug section's radius.
        grip: The plug's tip, in the tool frame.
        seat: How far from the axis, along x or y, the plug is still over its seat.
        depth: The connector's depth. The rest are its fields of the same names too.
    """

    plug: Array
    socket: Array
    spans: np.ndarray
    pairs: Array
    grip: Vector
    seat: float
    depth: float
    lead_in: float
    sliding_force: float
    click_force: float

    @classmethod
    def of(
        cls,
        connector: Connector,
        housings: Sequence[Section] = (),
        panels: Sequence[Section] = (),
        body: Polygon | None = None,
    ) -> "Fit":
        """With the plug's tip at the tool centre point. `housings` add to the plug, and `panels` to the socket.

        `body` is the outer outline of the socket's face, in place of the usual block.
        """
        plugs, sockets = (
            [*parts.plug_sections(connector), *housings],
            [*parts.socket_sections(connector, body), *panels],
        )
        (plug, plug_spans), (socket, socket_spans) = _stacked(plugs), _stacked(sockets)
        spans = [[*first, *second] for first, second in itertools.product(plug_spans, socket_spans)]
        pairs = [
            (
                a.z,
                b.z,
                a.chamfer + b.chamfer,
                a.outline.distance(b.outline),
                math.sqrt(2) * max(map(abs, a.outline.bounds)),
            )
            for a, b in itertools.product(plugs, sockets)
        ]
        seat = connector.play + _SEAT_MARGIN
        along_axis = connector.depth, connector.lead_in, connector.sliding_force, connector.click_force
        return cls(plug, socket, np.array(spans), np.array(pairs), (0.0, 0.0, 0.0), seat, *along_axis)

    def gripped_at(self, position: Array) -> "Fit":
        """With the plug moved in the tool frame."""
        x, y, z = position.tolist()
        grip = self.grip[0] + x, self.grip[1] + y, self.grip[2] + z
        return self._replace(plug=np.add(self.plug, (x, y, x, y)), grip=grip)


def _stacked(sections: Sequence[Section]) -> tuple[Array, list[list[int]]]:
    """The sides of one part's sections, and each section's span of them."""
    each = [sides(outline) for section in sections for outline in (section.outline, section.end)]
    starts = [0, *itertools.accumulate(map(len, each))]
    return np.concatenate(each), [starts[first : first + 3] for first in range(0, len(each), 2)]


@jit
def _is_over_seat(pose: Pose, fit: Fit) -> bool:
    x, y, _ = rotate(pose, fit.grip)
    return bool(max(abs(x + pose[0, 3]), abs(y + pose[1, 3])) < fit.seat)


@jit
def resistance(pose: Pose, fit: Fit) -> float:
    """The most force (N) with which the contact springs and the latch resist a move along the axis, either way."""
    if not _is_over_seat(pose, fit):
        return 0.0
    z: float = pose[2, 3] + rotate(pose, fit.grip)[2]
    past_peak = z - fit.depth + _LATCH
    springs = min(1.0, (z - fit.lead_in - _SPRINGS) / _SPRINGS_RISE)
    latch = 1 + min(past_peak / _LATCH_RISE, -past_peak / _LATCH_FALL)
    return fit.sliding_force * max(0.0, springs) + fit.click_force * max(0.0, latch)


@jit
def _end_height(pose: Pose, end: float, x: float, y: float) -> float:
    """The z, over a point of the face, of the plug's plane at `end` along the tool's z."""
    height: float = pose[2, 3] + (end - pose[0, 2] * (x - pose[0, 3]) - pose[1, 2] * (y - pose[1, 3])) / pose[2, 2]
    return height


@jit
def _placed(outline: Array, end: float, pose: Pose) -> tuple[Array, float]:
    """The sides of a plug's section at its end, in the socket's frame, and the z of its lowest corner."""
    placed, lowest = np.empty_like(outline), -math.inf
    for side in range(len(outline)):
        for k in (0, 2):
            x, y, z = rotate(pose, (outline[side, k], outline[side, k + 1], end))
            placed[side, k], placed[side, k + 1], lowest = x + pose[0, 3], y + pose[1, 3], max(lowest, z + pose[2, 3])
    return placed, lowest


@jit
def find_contacts(pose: Pose, fit: Fit, reach: float, fall: float) -> Array:
    """The contacts of a tool at `pose`, whose plug may move by `reach` sideways and by `fall` downwards."""
    contacts, count = np.empty((_MOST_CONTACTS, 7)), 0
    # A plug that is far from upright is nowhere near going in.
    if pose[2, 2] < 0.9:
        return contacts[:0]
    tilt = math.sqrt(pose[0, 2] ** 2 + pose[1, 2] ** 2)
    turn = math.sqrt((pose[0, 0] - 1) ** 2 + pose[1, 0] ** 2) + tilt * tilt
    for pair in range(len(fit.pairs)):
        end, level, chamfer = fit.pairs[pair, 0] + fit.grip[2], fit.pairs[pair, 1], fit.pairs[pair, 2]
        play, radius, span = fit.pairs[pair, 3], fit.pairs[pair, 4], fit.spans[pair]
        x, y, z = rotate(pose, (fit.grip[0], fit.grip[1], end))
        x, y, deepest = x + pose[0, 3], y + pose[1, 3], z + pose[2, 3] + radius * tilt + TOUCH
        seat = fit.depth + fit.pairs[0, 0]
        if pair == 0 and deepest > seat - fall and _is_over_seat(pose, fit):
            tip, lowest = _placed(fit.plug[: span[1]], end, pose)
            count = _rest_on(tip, seat, pose, end, contacts, 0) if lowest > seat - fall else 0
        # A chamfer turns a fall into a move sideways.
        aside = reach + min(fall, chamfer) if deepest - level < 2 * chamfer + radius * tilt else reach
        strayed = math.sqrt(x * x + y * y) + radius * turn + abs(deepest - level) * tilt + SKIN
        if deepest - level < -fall or strayed + aside < play:
            continue
        plug, lowest = _placed(fit.plug[span[1] : span[2]], end, pose)
        resting = False
        if lowest - level >= -fall:
            on_face = _on_face(plug, fit.socket[span[4] : span[5]], level, pose, end)
            resting = len(on_face) > 0
            count = _rest_on(on_face, level, pose, end, contacts, count) if resting else count
        if chamfer:
            plug, lowest = _placed(fit.plug[span[0] : span[1]], end, pose)
        least = _BROKEN_EDGE if count else -fall if chamfer else 0.0
        if lowest - level > least:
            socket, edge = fit.socket[span[3] : span[4]], _Edge(end, level, chamfer, least, resting)
            count = _lean_on(plug, socket, 1.0, aside, pose, edge, contacts, count)
            count = _lean_on(socket, plug, -1.0, aside, pose, edge, contacts, count)
    return contacts[:count]


class _Edge(NamedTuple):
    """How the edges of a pair of sections meet.

    Attributes:
        end: The z of the plug section's end, in the tool frame.
        level: The z of the socket section's.
        chamfer: The sum of their chamfers.
        least: How far below `level` a corner must be to lean on anything.
        resting: Whether the two ends already bear on each other.
    """

    end: float
    level: float
    chamfer: float
    least: float
    resting: bool


@jit
def _on_face(plug: Array, socket: Array, level: float, pose: Pose, end: float) -> Array:
    """The corners of the area in which the flat ends of two sections can bear on each other."""
    points, sideways = overlap(plug, socket)
    highest = math.inf
    for i in range(len(points)):
        highest = min(highest, _end_height(pose, end, points[i, 0], points[i, 1]) - level)
    count, upwards = 0, TOUCH
    for i in range(len(points)):
        # The rest belong to a tilted plug's low edge, which has dipped into the hole and met a wall.
        below = _end_height(pose, end, points[i, 0], points[i, 1]) - level
        if below < max(max(highest, 0.0) + _BROKEN_EDGE, points[i, 2]):
            points[count, 0], points[count, 1] = points[i, 0], points[i, 1]
            count, upwards = count + 1, max(upwards, below)
    # The plug leaves the socket's solid by the shorter way: upwards from the face, or sideways from a wall.
    return points[: count if sideways > upwards else 0]


@jit
def _rest_on(points: Array, level: float, pose: Pose, end: float, contacts: Array, count: int) -> int:
    """Adds the contacts between a plug section's end and a level surface, at the outermost of `points`."""
    first, last = -1, -1
    for direction in range(len(_DIRECTIONS)):
        cosine, sine, best = _DIRECTIONS[direction, 0], _DIRECTIONS[direction, 1], 0
        for point in range(len(points)):
            if (points[point, 0] - points[best, 0]) * cosine + (points[point, 1] - points[best, 1]) * sine > 0:
                best = point
        if best != first and best != last:
            x, y = points[best, 0], points[best, 1]
            z = _end_height(pose, end, x, y)
            count = _add(contacts, count, pose, (x, y, z), (0.0, 0.0, -1.0), level - z)
            first, last = best if first < 0 else first, best
    return count


@jit
def _lean_on(
    points: Array, sides: Array, sign: float, reach: float, pose: Pose, edge: _Edge, contacts: Array, count: int
) -> int:
    """Adds the contacts of one outline's corners with the other's sides. `sign` is 1 if the corners are the plug's."""
    end, level, chamfer, least, resting = edge
    boxes, near, lengths = bounding_boxes(sides), np.empty(len(sides), np.int64), np.empty(len(sides))
    for side in range(len(sides)):
        lengths[side] = math.sqrt((sides[side, 2] - sides[side, 0]) ** 2 + (sides[side, 3] - sides[side, 1]) ** 2)
    for point in range(len(points)):
        x, y = points[point, 0], points[point, 1]
        z = _end_height(pose, end, x, y)
        below = z - level
        if below <= least:
            continue
        sunk, engaged = 1.001 * depth_in(sides, boxes, x, y) + TOUCH, max(0.0, below - chamfer)
        furthest = reach + engaged * (abs(pose[0, 2]) + abs(pose[1, 2]))
        for index in range(sides_near(boxes, len(sides), x, y, sunk + max(sunk, furthest), near)):
            side = near[index]
            along_x, along_y, length = sides[side, 2] - sides[side, 0], sides[side, 3] - sides[side, 1], lengths[side]
            across, down = x - sides[side, 0], y - sides[side, 1]
            gap, along = across * along_y - down * along_x, across * along_x + down * along_y
            # Past a side's end, the next side or the other outline's corner makes the contact.
            if not (-sunk * length < gap < furthest * length and -sunk * length < along < (length + sunk) * length):
                continue
            nx, ny, gap = sign * along_y / length, -sign * along_x / length, gap / length
            at_mouth = gap - engaged * (pose[0, 2] * nx + pose[1, 2] * ny)
            if min(gap, at_mouth + SKIN / 2) >= reach:
                continue
            # An edge is convex, so of its face, its chamfer and its wall, the one with the widest gap is the nearest.
            to_chamfer = (gap + chamfer - below) * _SINE
            if -below > max(gap, to_chamfer) and (resting or chamfer):
                if not resting:  # Too thin to have a flat of its own.
                    count = _add(contacts, count, pose, (x, y, z), (0.0, 0.0, -1.0), -below)
            elif chamfer and to_chamfer > gap:
                count = _add(contacts, count, pose, (x, y, z), (nx * _SINE, ny * _SINE, -_SINE), to_chamfer)
            else:
                # A plug that leans touches with its tip, or at the hole's mouth.
                count = _add(contacts, count, pose, (x, y, z - chamfer / 2), (nx, ny, 0.0), gap)
                count = _add(contacts, count, pose, (x, y, level + chamfer / 2), (nx, ny, 0.0), at_mouth)
    return count


@jit
def _add(contacts: Array, count: int, pose: Pose, position: Vector, normal: Vector, gap: float) -> int:
    """Adds a row as `solve` takes it, and returns the new count. When there is no room, the widest gap gives way."""
    at = count
    if count == len(contacts):
        at = 0
        for other in range(count):
            at = other if contacts[other, 6] > contacts[at, 6] else at
    for axis in range(3):
        contacts[at, axis], contacts[at, 3 + axis] = position[axis] - pose[axis, 3], normal[axis]
    contacts[at, 6] = gap
    return max(count, at + 1)
