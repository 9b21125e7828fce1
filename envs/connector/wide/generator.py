"""Random connectors for wide scenes, and random designs round any connector."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from shapely import Polygon, affinity

from twincell.envs.connector.generator import random_connector
from twincell.envs.connector.outlines import corners
from twincell.envs.connector.panel import SOCKET_HEIGHT
from twincell.envs.connector.spec import LARGEST, SMALLEST, Connector, with_defaults
from twincell.envs.connector.wide.design import MM, Design, Piece, Surface
from twincell.envs.connector.wide.shapes import coarse, copies, disc, size_of, slab, surround
from twincell.envs.ranges import Sampler, in_units, logarithmic
from twincell.envs.render.extrusion import Prism


def wide_connector(rng: np.random.Generator, plug_size: float | None = None, **fixed: Any) -> Connector:
    """A `random_connector`, a round one, or one with thin arms. Two thirds fit closely behind a chamfer."""
    fit: dict[str, Any] = {"depth": rng.uniform(4, 12) * MM}
    if rng.random() < 2 / 3:
        fit |= {"chamfer": rng.uniform(0.15, 0.8) * MM, "clearance": logarithmic(rng.uniform)(0.03, 0.3) * MM}
    if rng.random() < 0.5:
        fit |= {"sliding_force": rng.uniform(1, 7), "click_force": rng.uniform(0, 4) * (rng.random() < 0.5)}
    if "chamfer" in fixed:
        fit.pop("clearance", None)
    connector, kind = random_connector(rng, plug_size, **with_defaults(fixed, fit)), rng.random()
    if plug_size:
        return connector
    if kind < 0.1:
        diameter = logarithmic(rng.uniform)(SMALLEST, LARGEST)
        return replace(connector, shape="circle", outline=None, width=diameter, height=diameter)
    if kind < 0.16:
        width, height = rng.uniform(15 * MM, LARGEST, 2)
        return replace(
            connector, outline=tuple(map(tuple, corners(_arms(rng, width, height)))), width=width, height=height
        )
    # Most real connectors are small.
    scale = rng.uniform(0.4, 0.7)
    if kind < 0.45 and connector.plug.buffer(-MM / scale).area and scale * max(size_of(connector.plug)) > SMALLEST:
        return replace(connector, width=scale * connector.width, height=scale * connector.height)
    return connector


def random_design(rng: np.random.Generator, connector: Connector, sampler: Sampler) -> Design:
    """A housing for three plugs in four, and a socket that is free-standing, proud, flush or recessed."""
    plug, hole = coarse(connector.plug), surround(connector.plug, connector.capture_range)
    exposed = connector.depth + rng.choice([0.0, rng.uniform(0, 3), rng.uniform(0, 14)], p=[0.15, 0.5, 0.35]) * MM
    housing = None
    if rng.random() < sampler.draw("housing_chance"):
        housing = _around(rng, plug, sampler.draw("housing_margin", in_units(MM, rng.uniform)))
        if rng.random() < 0.25:
            housing = affinity.translate(housing, *rng.uniform(-1.5, 1.5, 2) * MM).union(plug).convex_hull
    shell = rng.uniform(0.25, 0.9) * MM * (rng.random() < 0.5)
    is_bare = shell and rng.random() < 0.5
    wall = shell if is_bare else shell + sampler.draw("socket_wall", in_units(MM, logarithmic(rng.uniform)))
    proud = rng.choice(
        [math.nan, rng.uniform(0.5, 12), rng.uniform(0, 0.5), -rng.uniform(0, 5)], p=[0.15, 0.3, 0.33, 0.22]
    )
    return Design(
        exposed=exposed,
        housing=housing,
        housing_length=rng.uniform(14, 24) * MM + rng.uniform(0, 35) * MM * (rng.random() < 0.7),
        cable=rng.uniform(2.5, 7) * MM * (housing is not None and rng.random() < 0.8),
        body=surround(hole, wall) if wall == shell else _around(rng, hole, wall),
        shell=shell,
        proud=None if math.isnan(proud) else proud * MM,
        insert=_insert(rng, plug) if rng.random() < 0.55 else None,
        details=_plug_details(rng, plug, housing, exposed),
    )


def cap_on_a_post(rng: np.random.Generator, connector: Connector) -> list[Piece]:
    """A plug that goes over its socket, as many CAD parts do. It is for pictures alone, and has no contact."""
    post, length, height = coarse(connector.plug), rng.uniform(5, 40) * MM, rng.uniform(4, 20) * MM
    cap, base = (_around(rng, post, rng.uniform(0.5, most) * MM) for most in (4, 15))
    stem = cap if rng.random() < 0.5 else surround(cap, rng.uniform(-1, 3) * MM)
    plug = Prism(cap, -length, 0.0), Prism(stem, -length - 0.04, -length)
    socket = Prism(post, 0.0, height), Prism(base, height, SOCKET_HEIGHT)
    return [*((Surface.PLUG, each) for each in plug), *((Surface.SOCKET, each) for each in socket)]


def _arms(rng: np.random.Generator, width: float, height: float) -> Polygon:
    """An L, a T, a U, a cross or the like."""
    size, thickness = np.array([width, height]), rng.uniform(3, 7) * MM
    room = (size - thickness) / 2
    bars = [slab((width, thickness), at=(0, room[1] * rng.choice([-1, 0, 1], p=[0.4, 0.2, 0.4])))]
    for side in ((-1,), (0,), (1,), (-1, 1))[rng.integers(4)]:
        bars.append(slab((thickness, height), at=(side * room[0], 0)))
    shape = shapely.union_all(bars).simplify(1e-6)
    return affinity.rotate(shape, 90) if rng.random() < 0.5 else shape


def _around(rng: np.random.Generator, outline: Polygon, margin: float) -> Polygon:
    """An outline round another: one that follows it, a rectangle with round corners, or a circle."""
    kind, size = rng.random(), size_of(outline)
    if kind < 0.3:
        return surround(outline.convex_hull if rng.random() < 0.7 else outline, margin, rng.random() < 0.6)
    radius = float(np.linalg.norm(corners(outline), axis=1).max())
    if kind < 0.5 and radius < 0.75 * size.min():
        return disc(2.03 * (radius + margin))
    margins = margin * rng.uniform(0.6, 1.3, 2)
    return slab(size + 2 * margins, radius=rng.uniform(0, 2) * margins.min() * (rng.random() < 0.7))


def _insert(rng: np.random.Generator, plug: Polygon) -> Any:
    """A tongue, or rows of pins."""
    size = size_of(plug)
    if rng.random() < 0.5:
        shape = slab(size * rng.uniform(0.2, 0.8, 2), at=size * rng.uniform(-0.15, 0.15, 2) * (rng.random(2) < 0.4))
    else:
        counts = np.minimum(rng.integers(1, 5, 2), np.ceil(size / (3 * MM))).astype(int)
        positions = (np.indices(counts.tolist()).reshape(2, -1).T + 0.5) / counts - 0.5
        shape = copies(slab(np.minimum(rng.uniform(0.6, 2.5, 2) * MM, size / counts / 2)), 0.8 * size * positions)
    inside = shape.intersection(plug.buffer(-0.3 * MM))
    return inside if inside.area > 0.1 * MM**2 and inside.geom_type.endswith("Polygon") else None


def _plug_details(rng: np.random.Generator, plug: Polygon, housing: Polygon | None, exposed: float) -> list[Piece]:
    """Bands, windows and contacts on the plug's sides; and collars, latches and ribs above where it goes in."""
    pieces: list[Piece] = []
    size, skin = size_of(plug), surround(plug, 0.02 * MM)
    if rng.random() < 0.25:
        pieces.append((Surface.TIP, Prism(skin, -rng.uniform(0.8, 3) * MM, -rng.choice([0.3, 0.7]) * MM)))
    if rng.random() < 0.4:
        axis, count = rng.integers(2), rng.integers(1, 7)
        stripe = np.where(np.arange(2) == axis, size / count * rng.uniform(0.15, 0.5), 2 * size)
        positions = np.outer((np.arange(count) + 0.5) / count - 0.5, 0.8 * size * (np.arange(2) == axis))
        low, marks = rng.uniform(0.05, 0.5) * exposed, copies(slab(stripe), positions).intersection(skin)
        if marks.area and marks.geom_type.endswith("Polygon"):
            pieces.append((Surface.TIP, Prism(marks, -low - rng.uniform(1, 4) * MM, -low)))
    for _ in range(rng.integers(4)):
        # Each is clear of the deepest recess's panel.
        around, low = housing or plug, exposed + rng.uniform(5, 16) * MM
        if rng.random() < 0.6:
            outline = surround(around, rng.uniform(0.1, 1.5) * MM)
        else:
            corner = corners(around)[rng.integers(len(corners(around)))] * (rng.permutation(2) | (rng.random() < 0.3))
            outline = slab(rng.uniform(2, 8, 2) * MM, radius=MM, at=corner)
        pieces.append(
            (
                Surface.TRIM if rng.random() < 0.4 else Surface.HOUSING,
                Prism(outline, -low - rng.uniform(1, 8) * MM, -low),
            )
        )
    return pieces
