"""Fruit in a crate or a bowl, on a cell: what the camera makes of it, and the outcome of an attempt.

On a table the camera counts the fruit. In a pile it cannot, since taking one shows others, and lets them roll.
"""

import math

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from twincell.envs.devices import Frame
from twincell.envs.fruit.scene import Area, Weights
from twincell.envs.fruit.spec import WEIGHING, Grasp
from twincell.envs.fruit.table_map import RESOLUTION, TableMap
from twincell.envs.geometry import Array, Intrinsics, Pose, invert, make_pose
from twincell.real_robot.fruit.outcome import UNSURE, Removal, Tally, lightest
from twincell.real_robot.fruit.survey import (
    MARGIN,
    Survey,
    Unusable,
    check_table,
    grown,
    hollowness,
    nearest,
    radius_of,
    smooth,
)

_SHIFT = 0.009  # m by which the container may seem to move
_LONGEST = 0.25  # m from the gripper's axis to the end of a fruit that it holds
MOST_REACH = _LONGEST + MARGIN  # m, of `PileSurvey.reach`
_WALL = 0.03  # m: the least height of a container
# Our choices, made on validation piles.
_CREASE, _RIM = 50.0, 0.9  # 1/m of hollow curvature that bounds a patch; and cells by which its fruit reaches past it
_STEP, _WHOLLY = 0.012, 0.85  # m by which the surface moves as a fruit goes or comes, over this share of its patch
_SLIVER = 15e-6  # m³: a smaller patch is a stalk, or a glimpse of a fruit
_MOST_AT_ONCE = 3  # fruit that the fingers can hold


class PileSurvey(Survey):
    """A `Survey` of what lies above an `empty` container; or, with none, of that container."""

    def __init__(
        self,
        frame: Frame,
        intrinsics: Intrinsics,
        base_from_camera: Pose,
        area: Area,
        bin_position: Array,
        empty: Survey | None,
    ) -> None:
        self._empty = empty
        super().__init__(frame, intrinsics, base_from_camera, area, bin_position)
        self._heights = heights = smooth(self._table)
        if not empty:
            walls = self._table.grid.positions(np.argwhere(heights > _WALL)[:, ::-1]) + np.add(area.low, area.high) / 2
            if not len(walls):
                raise Unusable(f"sees no container over {100 * _WALL:.0f} cm high")
            if not area.shrunk(_SHIFT).contains(walls).all():
                raise Unusable("sees the container across the border of the fruit area")
        # A patch is what shows of one fruit: it bulges, however steeply it lies.
        self._patches = ndimage.binary_opening((self._columns > 0) & (hollowness(self._table) < _CREASE))
        self._owners = nearest(self._patches)

    def volume_at(self, grasp: Grasp) -> float:
        return self._volume_of(self._owner_at(grasp))

    def reach(self) -> float:
        return min(_LONGEST, 2 * radius_of(self._points(self._columns > 0))) + MARGIN

    def _taken(self, owners: np.ndarray, distances: Array) -> np.ndarray:
        """Part of a fruit may be hidden, so this is all of the pile that it could reach to."""
        return distances < _LONGEST

    def removal(self, grasp: Grasp, after: Survey) -> Removal:
        """As on a table, but `number` is of the patches that have sunk, less those that have risen elsewhere."""
        assert isinstance(after, PileSurvey)
        sunk, risen, aimed_at = self._standing_above(after), after._standing_above(self), self._owner_at(grasp)
        others = sum(volume for patch, volume in sunk.items() if patch != aimed_at)
        volume, beside = float(self._volumes.sum() - after._volumes.sum()), after._beside - self._beside
        return Removal(len(sunk) - len(risen), volume, self._volume_of(aimed_at), others, _SLIVER, beside)

    def _standing_above(self, other: "PileSurvey") -> dict[int, float]:
        """The patches that stand above another frame's surface, and their fruit's volumes (m³)."""
        owners, higher = self._owners[self._patches], (self._heights - other._heights > _STEP)[self._patches]
        patches = np.flatnonzero(np.bincount(owners, higher) > _WHOLLY * np.bincount(owners)).tolist()
        return {patch: volume for patch in patches if (volume := self._volume_of(patch)) > _SLIVER}

    def _volume_of(self, patch: int) -> float:
        """That of a patch's own fruit (m³), without what lies under it: the balls that fit in its outline."""
        outline = ndimage.binary_fill_holes(self._patches & (self._owners == patch))
        if not outline.any():
            return 0.0
        cells, radii = np.argwhere(outline), ndimage.distance_transform_edt(outline)[outline] + _RIM
        around = np.argwhere(ndimage.binary_dilation(outline, iterations=2))
        thicknesses = 2 * np.sqrt((radii**2 - cdist(around, cells, "sqeuclidean")).max(axis=1).clip(0))
        # A long fruit that slopes is longer than its outline, and a flat one is no thicker than it stands high.
        core = cells[radii > 0.7 * radii.max()]
        along = np.column_stack([(core - core.mean(axis=0)) * RESOLUTION, np.ones(len(core))])
        slope = np.linalg.lstsq(along, self._heights[*core.T], rcond=0.003)[0][:2]
        flatness = min(1.0, self._columns[outline].max() / (2 * radii.max() * RESOLUTION**3))
        return float(thicknesses.sum() * RESOLUTION**3 * math.hypot(1.0, *slope) * flatness)

    def _map(self, intrinsics: Intrinsics, base_from_camera: Pose, area: Area) -> TableMap:
        # The taught table, since every frame must have the same cells, and the container may hide most of it.
        base_from_table = make_pose((*np.add(area.low, area.high) / 2, area.table))
        table = TableMap(None, self.frame.depth, intrinsics, invert(base_from_table) @ base_from_camera)
        if not table.seen.any():
            raise Unusable("has no depth for the fruit area")
        check_table(abs(float(np.quantile(smooth(table)[table.seen], 0.1))))
        return table

    def _floor(self) -> Array | float:
        return grown(smooth(self._empty._table), _SHIFT) if self._empty else 0.0


class PileTally(Tally):
    """Checks the attempts on one pile, from `PileSurvey.removal`.

    No sensor tells a fruit that was half hidden from one that brought a hidden second along. So the operator counts
    the bin whenever the fingers have opened in it, or a fruit has sunk.
    """

    def doubts(self, removal: Removal, weights: Weights, readings: int = WEIGHING) -> bool:
        """Never, since a pile has no count to belie."""
        return False

    def check_success(self, removal: Removal, weights: Weights, readings: int = WEIGHING) -> str | None:
        noise = lightest(readings)
        weighed, self.stuck = min(weights) > noise, weights.carried - weights.released > noise
        # A light fruit that neither sensor noticed would be credited to a later attempt.
        may_have = removal.number > 0 or weights.released != 0
        least, most = self._in_bin(int(weighed), _MOST_AT_ONCE if weighed else int(may_have))
        if not least:
            gone = (
                weighed
                or self.stuck
                or (removal.number > 0 and removal.volume > max(1.5 * UNSURE, 0.5 * removal.aimed_at))
            )
            self.lost += gone
            return "dropped" if gone else "missed"
        self.lost += self.stuck + (removal.beside > UNSURE)
        return "several" if most > 1 else None
