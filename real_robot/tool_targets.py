"""Finds the cans or the peg with the depth camera, and sees what a stroke did to them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from twincell.envs.geometry import Array, Intrinsics, Pose, make_pose
from twincell.envs.tools import depth_map
from twincell.envs.tools.scene import Job
from twincell.envs.tools.spec import CAN_HEIGHT, CAN_RADIUS, MAP_SPAN, PEG_DRIVEN, PEG_PROUD, PEG_SIDE, turned

_SIZE = 192  # cells along each side, so 3 mm each
_CELL_AREA = (MAP_SPAN / _SIZE) ** 2
_UNSEEN = -1.0
_SAME_LEVEL = 0.007  # m: half the least step from the peg's top to its post's


class NotFound(Exception):
    """The layout is not what the task needs. The message completes "The camera ...", for the operator."""


class View(NamedTuple):
    """Heights (m) between the tool area and a little past the table's edge, and each cell's x and y (map frame).

    Table that the camera has no reading of has a height of `_UNSEEN`.
    """

    heights: Array
    places: Array

    @classmethod
    def of(cls, depth: depth_map.Depth, intrinsics: Intrinsics, map_from_camera: Pose, edge: float) -> Self:
        """From a camera's depth image."""
        edge_from_camera = make_pose((-edge, 0.0, 0.0)) @ map_from_camera
        heights = depth_map.heights_from(depth, intrinsics, edge_from_camera, _SIZE, highest=True)
        rows, columns = np.meshgrid(np.arange(_SIZE), np.arange(_SIZE), indexing="ij")
        places = depth_map.cell_centers(rows, columns, _SIZE) + np.array([edge, 0.0])
        inside = (places[..., 0] > MAP_SPAN / 2) & (places[..., 0] < edge + 2 * CAN_RADIUS)
        heights = np.where(np.isnan(heights), np.where(places[..., 0] < edge - 0.01, _UNSEEN, 0.0), heights)
        return cls(np.where(inside, heights, 0.0), places)

    def patches(self, low: float, high: float, least_area: float) -> list[NDArray[np.bool_]]:
        """Masks of the solid patches between two heights (m) that cover at least an area (m²), largest first."""
        band = ((self.heights > low) & (self.heights < high)).astype(np.uint8)
        # Closes the camera's holes, then clears the thin rims where a wall passes through the band.
        solid = cv2.morphologyEx(cv2.medianBlur(band, 3), cv2.MORPH_OPEN, np.ones((3, 3)))
        _, labels, stats, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
        areas = stats[1:, cv2.CC_STAT_AREA] * _CELL_AREA
        return [labels == index + 1 for index in np.argsort(-areas) if areas[index] >= least_area]


class SeenTarget(Protocol):
    """A target as it was before the stroke.

    Attributes:
        place: Of the target frame, in the map frame.
        top: The height of its highest point (m).
    """

    place: Array
    top: float

    def failure(self, view: View) -> str | None:
        """None if a later view shows the job done, and otherwise the failure's name.

        Raises:
            NotFound: The view has too many holes to tell.
        """


class SeenCans:
    """Two upright cans."""

    def __init__(self, view: View, edge: float) -> None:
        lids = view.patches(CAN_HEIGHT - 0.015, CAN_HEIGHT + 0.015, 1.5 * CAN_RADIUS**2)
        if len(lids) != 2:
            raise NotFound(f"sees {len(lids)} upright cans, not 2")
        x, y = np.mean([view.places[lid].mean(axis=0) for lid in lids], axis=0)
        if not 0.03 < edge - x < 0.09:
            raise NotFound(f"sees the cans {100 * (edge - x):.0f} cm from the edge")
        self.place, self.top = np.array([x, y, 0.0, 0.0]), CAN_HEIGHT

    def failure(self, view: View) -> str | None:
        if view.patches(CAN_RADIUS, np.inf, CAN_RADIUS**2):
            return "can_left"
        if view.patches(-np.inf, _UNSEEN / 2, CAN_RADIUS**2):
            raise NotFound("has a blind spot by the table's edge that could hide a can")
        return None


class SeenPeg:
    """A peg that points at the tool area from the middle of a post, whose top is at least 14 mm higher."""

    def __init__(self, view: View, edge: float) -> None:
        wholes = view.patches(0.07, np.inf, PEG_SIDE * PEG_PROUD)
        if not wholes:
            raise NotFound("sees no peg")
        xs, heights = view.places[wholes[0]][:, 0], view.heights[wholes[0]]
        self._level = float(np.median(heights[xs < xs.min() + PEG_PROUD / 2]))
        pegs = view.patches(self._level - _SAME_LEVEL, self._level + _SAME_LEVEL, 0.5 * PEG_SIDE * PEG_PROUD)
        posts = view.patches(self._level + _SAME_LEVEL, np.inf, PEG_SIDE**2)
        if not (pegs and posts):
            raise NotFound("sees no peg standing out from a taller post")
        self._middle = view.places[pegs[0]].mean(axis=0)
        x, y = view.places[posts[0]].mean(axis=0) - self._middle
        self._yaw = np.arctan2(y, x)
        self._start = self._tip(view)
        tip = self._middle + turned((self._start, 0.0), self._yaw)
        self.place, self.top = (
            np.array([*tip, self._level - PEG_SIDE / 2, self._yaw]),
            float(np.percentile(heights, 90)),
        )

    def failure(self, view: View) -> str | None:
        return None if self._tip(view) - self._start > PEG_DRIVEN else "peg_proud"

    def _tip(self, view: View) -> float:
        """Where the peg's lane first rises to the peg, along the peg from where its middle was (m)."""
        along, across = np.moveaxis(turned(view.places - self._middle, -self._yaw), -1, 0)
        width, reach = 0.6 * PEG_SIDE, PEG_PROUD
        lane = (np.abs(across) < width / 2) & (np.abs(along) < reach)
        if (view.heights[lane] == _UNSEEN).mean() > 0.08:
            raise NotFound("has no depth for part of the peg")
        # From the share of the lane that is high, which is finer than a cell and shrugs off a few holes.
        high = cv2.medianBlur((view.heights > self._level - PEG_SIDE / 2).astype(np.uint8), 5)
        return float(reach - 2 * reach * high[lane].mean())


FINDERS: dict[Job, Callable[[View, float], SeenTarget]] = {"sweep": SeenCans, "hammer": SeenPeg}
