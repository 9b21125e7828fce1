"""The prisms that a plug and a socket are made of, as far as contact goes, and where a plug is held."""

from typing import NamedTuple

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from twincell.envs.connector.outlines import corners
from twincell.envs.geometry import Array

CLEARANCES, SHARP_CLEARANCE = (0.00003, 0.002), 0.0001  # m: the least and the most, and the least with no chamfer
WIDEST_CHAMFER = 0.002  # m
PLUG_LENGTH = 0.075  # m, with its strain relief
HELD_LENGTH = 0.019  # m of a plug between the pads. With `PLUG_LENGTH`, the fingers stay out of the policy's view


class Grip(NamedTuple):
    """Where the fingers hold a plug, in its frame (m).

    Attributes:
        distance: From its tip to the fingertips.
        half_gap: Half of the gap between the pads, which close along x.
        middle: The x that is midway between them.
    """

    distance: float
    half_gap: float
    middle: float = 0.0


class Section(NamedTuple):
    """A prism along z, which points into the hole. The plug's tip and the socket's face are at z = 0.

    A plug's section runs backwards from its end, and a socket's runs onwards.

    Attributes:
        outline: Its cross-section (m), which may have holes.
        z: Where its end is (m).
        chamfer: The width of a 45° chamfer along every edge of its end (m).
    """

    outline: Polygon | MultiPolygon
    z: float
    chamfer: float = 0.0

    @property
    def end(self) -> Polygon | MultiPolygon:
        """The flat that its chamfer leaves."""
        return self.outline.buffer(-self.chamfer, join_style="mitre") if self.chamfer else self.outline


def sides(outline: Polygon | MultiPolygon) -> Array:
    """An outline's sides, each a row of x0, y0, x1, y1 with its solid on the left."""
    rings = [np.zeros((0, 2))]
    for polygon in shapely.get_parts(outline):
        if not polygon.is_empty:
            rings += [corners(polygon), *(corners(Polygon(hole))[::-1] for hole in polygon.interiors)]
    found = np.concatenate([np.hstack([ring, np.roll(ring, -1, axis=0)]) for ring in rings])
    return np.asarray(found[(found[:, :2] != found[:, 2:]).any(axis=1)])
