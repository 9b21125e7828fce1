"""Random connectors, of every size that the task takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import shapely
from shapely import Polygon, affinity

from twincell.envs import checks
from twincell.envs.connector import outlines
from twincell.envs.connector.spec import LARGEST, SMALLEST, THINNEST, Connector

RANDOM = "random"  # the value of the env's `connector` that draws a new one for each episode


def random_settings(value: object) -> dict[str, Any] | None:
    """What the env's `connector` fixes of its random connectors; None if it does not ask for them."""
    spec = value if isinstance(value, Mapping) else {"shape": value}
    if not (isinstance(spec.get("shape"), str) and spec["shape"] == RANDOM):
        return None
    for key in spec:
        checks.choice(
            "each key of a random connector",
            key,
            ["shape", "clearance", "depth", "chamfer", "sliding_force", "click_force"],
        )
    return {key: each for key, each in spec.items() if key != "shape"}


def random_connector(rng: np.random.Generator, plug_size: float | None = None, **fixed: Any) -> Connector:
    """A block, an oval, a trapezoid or a polygon, often with cut corners, keys or slots.

    Half have the usual clearance of 0.3 mm, and the rest from 0.1 to 0.9 mm, unless `fixed` gives it.
    The longer side is `plug_size` (m), or else drawn.
    """
    while True:
        long = rng.uniform(*((plug_size, plug_size) if plug_size else (SMALLEST, LARGEST)))
        short = max(THINNEST, long * (1.0 if rng.random() < 0.2 else math.exp(-2.0 * rng.random() ** 1.5)))
        polygon = _body(rng, long, short)
        for _ in range(rng.choice(4, p=[0.55, 0.25, 0.12, 0.08])):
            polygon = _with_feature(rng, polygon, short)
        turn = 90 * rng.integers(4) + (rng.uniform(0, 90) if rng.random() < 0.1 else 0.0)
        polygon = affinity.rotate(polygon, turn)
        # A slot may have cut it in two, or left slivers.
        if polygon.geom_type == "Polygon" and not polygon.buffer(-THINNEST / 3).is_empty:
            points = outlines.corners(polygon)
            size = np.ptp(points, axis=0)
            width, height = (size * long / size.max()).clip(THINNEST).tolist()
            if not outlines.fitted(polygon, width, height).buffer(-THINNEST / 3).is_empty:
                break
    clearance = 0.0003 * (1.0 if rng.random() < 0.5 else 3 ** rng.uniform(-1, 1))
    outline = tuple(map(tuple, points.tolist()))
    return Connector(shape="polygon", outline=outline, width=width, height=height, **{"clearance": clearance, **fixed})


def _body(rng: np.random.Generator, width: float, height: float) -> Polygon:
    kind = rng.choice(6, p=[0.34, 0.2, 0.1, 0.11, 0.13, 0.12])
    if kind < 3:
        polygon = (outlines.rectangle, outlines.ellipse, outlines.stadium)[kind](width, height)
    elif kind == 3:
        narrow = max(0.0, 1 - rng.uniform(0.2, 1.2) * height / width)
        polygon = Polygon([(-1, -1), (1, -1), (narrow, 1), (-narrow, 1)])
    elif kind == 4:
        # A block with some of its corners cut off.
        cuts = rng.uniform(0.1, 0.48, 2) * height * (rng.random((4, 1)) < 0.6)
        signs = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
        ends = [signs * (np.array([width, height]) / 2 - cuts * along) for along in np.eye(2)]
        polygon = shapely.multipoints(np.concatenate(ends)).convex_hull
    else:
        # Regular, a star, or neither.
        sides, uneven = rng.integers(3, 13), rng.choice([0.0, 0.4])
        angles = (np.arange(sides) + rng.choice([0.0, 0.5]) + uneven * rng.uniform(-0.5, 0.5, sides)) * math.tau / sides
        radii = 1 - uneven * rng.random(sides)
        if sides >= 8 and rng.random() < 0.4:
            radii[::2] *= rng.uniform(0.4, 0.8)
        polygon = Polygon(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    polygon = outlines.fitted(polygon, width, height)
    if kind in (0, 3) and rng.random() < 0.35:
        polygon = outlines.rounded(polygon, rng.uniform(0.04, 0.25) * height)
    return polygon


def _with_feature(rng: np.random.Generator, polygon: Polygon, thickness: float) -> Polygon:
    """With a key that stands out of its bounding box, or a slot, a flat or a corner cut into it."""
    left, top, right, bottom = polygon.bounds
    size, across = np.array([right - left, bottom - top]), rng.integers(2)
    position = rng.choice([0.0, rng.uniform(-0.5, 0.5), rng.choice([-0.5, 0.5])], p=[0.45, 0.25, 0.3]) * np.ones(2)
    position[across] = rng.choice([-0.5, 0.5])
    sides = size * rng.uniform(0.15, 1.2 if position.all() else 0.7)
    sides[across] = 2 * rng.uniform(0.1, 0.6) * thickness
    feature = affinity.translate(
        outlines.rectangle(*sides), *(size * position + (left + size[0] / 2, top + size[1] / 2))
    )
    return polygon.union(feature) if rng.random() < 0.5 else polygon.difference(feature)
