"""Outlines that are only drawn, and so need fewer corners than those that touch. Lengths are in metres."""

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely import Polygon
from shapely.geometry.base import BaseGeometry

from twincell.envs.connector.outlines import grown
from twincell.envs.geometry import Array

_TOLERANCE = 6e-5  # m: a fifteenth of a pixel


def coarse(outline: Polygon) -> Polygon:
    """With no more corners than a camera can tell."""
    return outline.simplify(_TOLERANCE)


def surround(outline: BaseGeometry, margin: float, round_corners: bool = False) -> Polygon:
    """One coarse piece with no holes, that lies a margin outside an outline."""
    result = outline.buffer(margin, quad_segs=3) if round_corners else grown(outline, margin)
    return coarse(Polygon((result if result.geom_type == "Polygon" else result.convex_hull).exterior))


def slab(size: ArrayLike, radius: float = 0.0, at: ArrayLike = (0.0, 0.0)) -> Polygon:
    """A rectangle with round corners, whose radius is at most half of its shorter side."""
    radius = min(radius, 0.499 * np.min(size))
    half = np.divide(size, 2) - radius
    core = shapely.box(*(np.subtract(at, half)), *(np.add(at, half)))
    return coarse(core.buffer(radius, quad_segs=6 if radius > 0.003 else 3)) if radius else core


def disc(diameter: float, at: ArrayLike = (0.0, 0.0)) -> Polygon:
    """A circle."""
    return shapely.Point(at).buffer(diameter / 2, quad_segs=int(np.clip(2 + 400 * diameter, 2, 9)))


def copies(outline: BaseGeometry, positions: ArrayLike) -> BaseGeometry:
    """An outline moved by each of some x and y."""
    moved = [shapely.transform(outline, position.__add__) for position in np.asarray(positions, float)]
    return shapely.multipolygons(shapely.get_parts(moved))


def size_of(outline: BaseGeometry) -> Array:
    """The sides of the smallest box about the origin that holds it."""
    result: Array = 2 * np.abs(np.reshape(outline.bounds, (2, 2))).max(axis=0)
    return result
