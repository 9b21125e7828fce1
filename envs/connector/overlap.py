"""How two outlines overlap, in compiled code. An outline is its sides, as `section.sides` gives them.

A curve has dozens of sides, of which few are near any one point. So they are taken in runs, each in its bounding box.
"""

import math

import numpy as np

from twincell.envs.geometry import Array
from twincell.envs.jit import inline, jit

TOUCH = 1e-7  # m of overlap that count as none
_RUN = 8  # sides


@inline
def bounding_boxes(sides: Array) -> Array:
    """The least x and y and the greatest, for each run of sides."""
    boxes = np.empty(((len(sides) + _RUN - 1) // _RUN, 4))
    for run in range(len(boxes)):
        for axis in range(2):
            least, most = math.inf, -math.inf
            for side in _sides_in(run, len(sides)):
                least = min(least, sides[side, axis], sides[side, 2 + axis])
                most = max(most, sides[side, axis], sides[side, 2 + axis])
            boxes[run, axis], boxes[run, 2 + axis] = least, most
    return boxes


@inline
def _sides_in(run: int, count: int) -> range:
    """Which of an outline's `count` sides a run holds."""
    return range(run * _RUN, min(count, (run + 1) * _RUN))


@inline
def _squared_gap(boxes: Array, run: int, x: float, y: float) -> float:
    """The square of a point's distance from a run's box."""
    across: float = max(boxes[run, 0] - x, x - boxes[run, 2], 0.0)
    down: float = max(boxes[run, 1] - y, y - boxes[run, 3], 0.0)
    return across * across + down * down


@inline
def sides_near(boxes: Array, sides: int, x: float, y: float, distance: float, near: np.ndarray) -> int:
    """Lists in `near` those of an outline's `sides` that may be within a distance of a point, and counts them."""
    count = 0
    for run in range(len(boxes)):
        if _squared_gap(boxes, run, x, y) <= distance * distance:
            for side in _sides_in(run, sides):
                near[count], count = side, count + 1
    return count


@inline
def _from_side(sides: Array, side: int, x: float, y: float) -> tuple[float, float]:
    """The way from a side's nearest point to (x, y)."""
    along_x, along_y = sides[side, 2] - sides[side, 0], sides[side, 3] - sides[side, 1]
    x, y = x - sides[side, 0], y - sides[side, 1]
    share = min(1.0, max(0.0, (x * along_x + y * along_y) / (along_x * along_x + along_y * along_y)))
    return x - share * along_x, y - share * along_y


@inline
def depth_in(sides: Array, boxes: Array, x: float, y: float) -> float:
    """How far inside the solid that `sides` bound a point is; 0 if it is outside."""
    inside = False
    for run in range(len(boxes)):
        if boxes[run, 1] <= y <= boxes[run, 3]:
            for side in _sides_in(run, len(sides)):
                x0, y0, x1, y1 = sides[side, 0], sides[side, 1], sides[side, 2], sides[side, 3]
                if (y0 > y) != (y1 > y) and x < x0 + (y - y0) / (y1 - y0) * (x1 - x0):
                    inside = not inside
    if not inside:
        return 0.0
    least = math.inf
    for run in range(len(boxes)):
        first = run * _RUN
        least = min(least, 1.001 * ((x - sides[first, 0]) ** 2 + (y - sides[first, 1]) ** 2))
    for run in range(len(boxes)):
        if _squared_gap(boxes, run, x, y) <= least:
            for side in _sides_in(run, len(sides)):
                across, down = _from_side(sides, side, x, y)
                least = min(least, across * across + down * down)
    return math.sqrt(least)


@jit
def _corners_in(points: Array, sides: Array, boxes: Array, found: Array, count: int) -> int:
    """Adds to `found` the corners of one outline that lie inside another, and returns the new count."""
    for point in range(len(points)):
        depth = depth_in(sides, boxes, points[point, 0], points[point, 1])
        if depth > TOUCH:
            found[count, 0], found[count, 1], found[count, 2] = points[point, 0], points[point, 1], depth
            count += 1
    return count


@jit
def overlap(plug: Array, socket: Array) -> tuple[Array, float]:
    """The corners of the area in which two outlines overlap, and how far one reaches into the other.

    Each corner is a row of x, y and how far it lies inside the other outline.
    """
    found = np.empty((4 * (len(plug) + len(socket)), 3))
    boxes, near = bounding_boxes(socket), np.empty(len(socket), np.int64)
    count = _corners_in(socket, plug, bounding_boxes(plug), found, _corners_in(plug, socket, boxes, found, 0))
    deepest = 0.0
    for i in range(count):
        deepest = max(deepest, found[i, 2])
    cuts = np.zeros(len(socket) + 1)  # where along one of the plug's sides each piece of it starts
    for i in range(len(plug)):
        ax, ay, pieces = plug[i, 2] - plug[i, 0], plug[i, 3] - plug[i, 1], 1
        for index in range(sides_near(boxes, len(socket), plug[i, 0], plug[i, 1], abs(ax) + abs(ay), near)):
            j = near[index]
            dx, dy = socket[j, 0] - plug[i, 0], socket[j, 1] - plug[i, 1]
            bx, by = socket[j, 2] - socket[j, 0], socket[j, 3] - socket[j, 1]
            whole, first, second = ax * by - ay * bx, dx * by - dy * bx, dx * ay - dy * ax
            if 0 < first * whole < whole * whole and 0 < second * whole < whole * whole and count < len(found):
                found[count, 0], found[count, 1] = plug[i, 0] + ax * first / whole, plug[i, 1] + ay * first / whole
                found[count, 2], cuts[pieces] = 0.0, first / whole
                count, pieces = count + 1, pieces + 1
        if pieces == 1:
            continue
        # A plug that lies right across a wall has no corner in it, so the middle of each piece of a side counts too.
        for piece in range(pieces):
            start, end = cuts[piece], 1.0
            for other in range(pieces):
                end = cuts[other] if start < cuts[other] < end else end
            middle = (start + end) / 2
            deepest = max(deepest, depth_in(socket, boxes, plug[i, 0] + ax * middle, plug[i, 1] + ay * middle))
    return found[:count], deepest
