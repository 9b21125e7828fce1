"""What the camera makes of the fruit on the table: how many there are, and how many have gone since."""

import math

import cv2
import numpy as np
import shapely

from twincell.envs.devices import Frame
from twincell.envs.fruit.scene import Area
from twincell.envs.fruit.spec import TALLEST, Grasp
from twincell.envs.fruit.table_map import RAISED, RESOLUTION, TableMap
from twincell.envs.geometry import Array, Intrinsics, Pose, invert, moved
from twincell.envs.perception.table import NoTable
from twincell.envs.robots.grippers import SOFT_REACH
from twincell.real_robot.fruit.outcome import UNSURE, Removal

_STEEPEST = 0.9  # slope of a fruit's top. Its rim is steeper, which parts it from a fruit that it touches
_SHARPEST_HOLLOW = 75.0  # 1/m of curvature in a top. The crease between two fruit is sharper
_LEAST_TOP, _MOST_BLIND, _MOST_TALL = 1.2e-4, 6e-4, 3e-4  # m²
_BRIDGE = 0.012  # m: half of the widest gap in one object's outline, such as between strips of peel
_OVERHANG = 0.12  # m beyond the area that a fruit on its border can reach
# Of an object's pixels: over half, since the camera sees less of its far side; and more if that runs out of the image.
_LEAST_INSIDE, _LEAST_INSIDE_IF_CUT = 0.65, 0.78
MARGIN = 0.015  # m round an object's outline, for the camera's error and for its shift as the fingers close
TABLE_ERROR = 0.006  # m between the table as seen and as taught, past which fingertips could ram it


class Unusable(Exception):
    """A frame cannot be acted on. The message follows "the camera"."""


class Survey:
    """One frame of an area, whose bin is at `bin_position` (x, y in the base frame, m).

    Each rounded top is an object, so that fruit may touch. With `by_outline`, each outline is one, so that an object
    may have humps.

    Attributes:
        frame: With no depth outside the area, which hides the bin and the robot from the policy. What lies
            mostly outside is gone, as in simulation, and has the table's depth.
        count: How many objects lie in it.
        top: How far the tallest stands above the table (m).

    Raises:
        Unusable: Depth is missing, the table is not where it was taught, or something tall is in the way.
    """

    def __init__(
        self,
        frame: Frame,
        intrinsics: Intrinsics,
        base_from_camera: Pose,
        area: Area,
        bin_position: Array,
        by_outline: bool = False,
    ) -> None:
        v, u = np.indices(frame.depth.shape)
        rays = intrinsics.rays(u, v)
        points = moved(rays * frame.depth[..., None], base_from_camera)
        inside = area.contains(points) & (frame.depth > 0)
        self.frame = Frame(frame.color, frame.depth * inside)
        above, footprints = points[..., 2] - area.table, frame.depth**2 / intrinsics.fx / intrinsics.fy
        if footprints[inside & (above > TALLEST)].sum() > _MOST_TALL:
            raise Unusable(f"sees something over {100 * TALLEST:.0f} cm tall in the fruit area")
        self._table = table = self._map(intrinsics, base_from_camera, area)
        self._base_from_table = base_from_camera @ invert(table.table_from_camera)
        self._check(self._base_from_table, area)
        heights = smooth(table)
        self.top = min(float(heights.max()), TALLEST)
        strays = _strays(points, frame.depth > 0, area)
        # A bin may be in view, and may reach as far as the area.
        bin_radius = math.dist(bin_position, np.clip(bin_position, area.low, area.high))
        clear_of_bin = np.linalg.norm(points[strays, :2] - bin_position, axis=1) > bin_radius
        self._beside = float((above * footprints)[strays] @ clear_of_bin)
        if (strays := strays & inside).any():
            eye = table.table_from_camera
            self.frame.depth[strays] = -eye[2, 3] / (rays[strays] @ eye[2, :3])
            self._table = table = TableMap(None, self.frame.depth, intrinsics, eye)
            heights = smooth(table)

        floor, level = self._floor(), np.hypot(*np.gradient(heights, RESOLUTION)) < _STEEPEST
        tops = (heights - floor > 1.25 * RAISED) & level & (hollowness(table) < _SHARPEST_HOLLOW)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(tops.astype(np.uint8), connectivity=4)
        tops &= (stats[:, cv2.CC_STAT_AREA] * RESOLUTION**2 >= _LEAST_TOP)[np.asarray(labels, int)]
        raised = heights - floor > RAISED
        if by_outline:
            outlines = nearest(bridged := grown(raised, _BRIDGE) > 0)
            tops = bridged & np.isin(outlines, outlines[tops])
        self._owners = nearest(tops)
        self._columns = (table.heights - floor) * raised * RESOLUTION**2
        self._volumes = np.bincount(self._owners.ravel(), self._columns.ravel())
        self.count = len(np.unique(self._owners[tops]))

    def volume_at(self, grasp: Grasp) -> float:
        """That of the object under a grasp (m³)."""
        return float(self._volumes[self._owner_at(grasp)])

    def reach(self) -> float:
        """How far the longest object's `outline` reaches from a gripper that holds its middle (m)."""
        raised = self._columns > 0
        objects = (raised & (self._owners == owner) for owner in np.unique(self._owners[raised]))
        return max((radius_of(self._points(cells)) for cells in objects), default=0.0) + MARGIN

    def outline(self, position: Array) -> Array:
        """Points (n × 2) that bound what a gripper would take up at a position. Both are in the base frame (m)."""
        points, owners = self._points(raised := self._columns > 0), self._owners[raised]
        distances = np.linalg.norm(points - position, axis=1)
        if distances.min(initial=np.inf) > SOFT_REACH:
            return points[:0]
        return hull_of(points[self._taken(owners, distances)])

    def _taken(self, owners: np.ndarray, distances: Array) -> np.ndarray:
        """Which raised cells a grasp may take up, from their objects and their distances from it (m)."""
        return np.asarray(owners == owners[distances.argmin()])

    def removal(self, grasp: Grasp, after: "Survey") -> Removal:
        """What has left the area by a later frame, after a grasp on this one."""
        aimed_at, smallest = self.volume_at(grasp), float(min(self._volumes[1:], default=UNSURE))
        volume = float(self._volumes.sum() - after._volumes.sum())
        beside = after._beside - self._beside
        return Removal(self.count - after.count, volume, aimed_at, volume - aimed_at, smallest, beside)

    def _points(self, cells: np.ndarray) -> Array:
        """Where a mask's cells lie in the base frame (n × 2)."""
        return moved(self._table.points(np.argwhere(cells)[:, ::-1]), self._base_from_table)[:, :2]

    def _owner_at(self, grasp: Grasp) -> int:
        cell = np.rint(self._table.locate(grasp.u, grasp.v)[0][::-1]).astype(int)
        return int(self._owners[*cell.clip(0, np.subtract(self._owners.shape, 1))])

    def _map(self, intrinsics: Intrinsics, base_from_camera: Pose, area: Area) -> TableMap:
        try:
            return TableMap(None, self.frame.depth, intrinsics)
        except NoTable:
            raise Unusable("sees no table in the fruit area") from None

    def _floor(self) -> Array | float:
        """The height of what the fruit lies on (m), in each cell or in all."""
        return 0.0

    def _check(self, base_from_table: Pose, area: Area) -> None:
        table, intrinsics = self._table, self._table.intrinsics
        points = table.points(np.argwhere(np.ones(table.heights.shape))[:, ::-1]) * (1, 1, 0)
        in_base, pixels = moved(points, base_from_table), table.pixels(points)
        # Along any border a cell may have no points.
        watched = area.shrunk(0.03).contains(in_base) & (
            (pixels > 20) & (pixels < (intrinsics.width - 20, intrinsics.height - 20))
        ).all(axis=1)
        # A cell that something hides has that thing's depth. The stereo shadow beside it is narrow.
        u, v = np.rint(pixels).astype(int).clip(0, (intrinsics.width - 1, intrinsics.height - 1)).T
        unread = ~table.seen & (table.depth[v, u] == 0).reshape(table.seen.shape)
        blind = cv2.morphologyEx(unread.astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7), np.uint8)) > 0
        if not watched.any() or (watched & blind.ravel()).sum() * RESOLUTION**2 > _MOST_BLIND:
            raise Unusable("has no depth for part of the fruit area")
        check_table(float(np.abs(in_base[watched, 2] - area.table).max()))


def check_table(error: float) -> None:
    """Refuses a frame that shows the table too far (m) from where it was taught."""
    if error > TABLE_ERROR:
        raise Unusable(
            f"sees the table {1000 * error:.0f} mm from where camera.pose and workspace.table put it; "
            "`twincell cell teach ENV` fits its depth to the table"
        )


def radius_of(points: Array) -> float:
    """That of the least circle round points (n × 2)."""
    return float(shapely.minimum_bounding_radius(shapely.multipoints(points)))


def hull_of(points: Array) -> Array:
    """A few corners (n × 2) of a convex outline that keeps about `MARGIN` from points (n × 2)."""
    hull = shapely.multipoints(points).convex_hull.buffer(1.2 * MARGIN).simplify(0.2 * MARGIN)
    return np.asarray(shapely.get_coordinates(hull))


def smooth(table: TableMap, cells: float = 1.0) -> Array:
    """A map's heights, blurred by a Gaussian of so many cells."""
    return np.asarray(cv2.GaussianBlur(table.heights, (0, 0), cells), float)


def grown(image: np.ndarray, distance: float) -> Array:
    """The greatest value within a distance (m) of each cell."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(distance / RESOLUTION) + 1,) * 2)
    return np.asarray(cv2.dilate(image.astype(np.float32), disc), float)


def nearest(mask: np.ndarray) -> np.ndarray:
    """Numbers the connected parts of a mask from 1, and gives each cell the number of the nearest."""
    return np.asarray(cv2.distanceTransformWithLabels((~mask).astype(np.uint8), cv2.DIST_L2, 3)[1], int)


def hollowness(table: TableMap) -> Array:
    """Each cell's curvature (1/m) in the direction in which it is most hollow: its Hessian's greater eigenvalue."""
    (yy, xy), (_, xx) = (np.gradient(slope, RESOLUTION) for slope in np.gradient(smooth(table, 1.4), RESOLUTION))
    return np.asarray((xx + yy) / 2 + np.hypot((xx - yy) / 2, xy))


def _strays(points: Array, seen: np.ndarray, area: Area) -> np.ndarray:
    """The pixels of objects that lie mostly outside the area. No grasp on the end that is inside would hold."""
    raised = seen & area.shrunk(-_OVERHANG).contains(points) & (points[..., 2] > area.table + 2 * RAISED)
    # Holes in the depth would cut pieces off.
    raised = cv2.morphologyEx(raised.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8)) > 0
    labels = np.asarray(cv2.connectedComponents(raised.astype(np.uint8))[1], int)
    inside = np.bincount(labels.ravel(), (area.contains(points) & seen).ravel())
    least = np.full(len(inside), _LEAST_INSIDE)
    least[np.concatenate([*labels[[0, -1]], *labels.T[[0, -1]]])] = _LEAST_INSIDE_IF_CUT
    outside = raised & (inside < least * np.bincount(labels.ravel(), seen.ravel()))[labels]
    # With their low rims.
    return np.asarray((cv2.dilate(outside.astype(np.uint8), np.ones((11, 11), np.uint8)) > 0) & (outside | ~raised))
