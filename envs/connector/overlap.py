"""How two outlines overlap, in compiled code. An outline is its sides, as `section.sides` gives them."""

import math

import numpy as np

from twincell.envs.geometry import Array
from twincell.envs.jit import inline, jit

TOUCH = 1e-7  # m of overlap that count as none


@inline
def _from_side(sides: Array, side: int, x: float, y: float) -> tuple[float, float]:
    """The way from a side's nearest point to (x, y)."""
    along_x, along_y = sides[side, 2] - sides[side, 0], sides[side, 3] - sides[side, 1]
    x, y = x - sides[side, 0], y - sides[side, 1]
    share = min(1.0, max(0.0, (x * along_x + y * along_y) / (along_x * along_x + along_y * along_y)))
    return x - share * along_x, y - share * along_y


@jit
def depth_in(sides: Array, x: float, y: float) -> float:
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
def overlap(plug: Array, socket: Array) -> tuple[Array, float]:
    """The corners of the area in which two outlines overlap, and how far one reaches into the other.

    Each corner is a row of x, y and how far it lies inside the other outline.
    """
    found = np.empty((4 * (len(plug) + len(socket)), 3))
    count, deepest = 0, 0.0
    for points, solid in ((plug, socket), (socket, plug)):
        for point in range(len(points)):
            depth = depth_in(solid, points[point, 0], points[point, 1])
            if depth > TOUCH:
                found[count, 0], found[count, 1], found[count, 2] = points[point, 0], points[point, 1], depth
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
            deepest = max(deepest, depth_in(socket, plug[i, 0] + ax * middle, plug[i, 1] + ay * middle))
    return found[:count], deepest
