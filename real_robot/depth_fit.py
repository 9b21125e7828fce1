"""Fits a camera's depth to planes whose pose is known, and corrects its frames.

A reading z, on the ray (x, y, 1), is 1 + c0 + z (c1 x + c2 y + c3 x² + c4 x y + c5 y²) times the truth. That is a
scale, and the tilt and the bow that an error in disparity gives. The six numbers are `depth_fit` in the cell file.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from twincell.envs.geometry import Array, Intrinsics, Pose, make_pose, moved
from twincell.envs.perception.table import fit_inliers
from twincell.real_robot.settings import WorkspaceSettings

Depth = NDArray[np.float32]

_STEP = 6  # pixels between samples
_MOST = 0.04  # of the distance: twice the datasheet's error. A reading that is further off is of something else
_TOLERANCES = np.geomspace(0.012, 0.004, 8)  # of the distance: from a bow's size to twice the noise at 1 m
_FEWEST = 800  # samples: a tenth of a 640×480 image
_TILT = slice(1, 3)


class Correction:
    """Applies a fit to the depth images of a camera."""

    def __init__(self, fit: Sequence[float], intrinsics: Intrinsics) -> None:
        rays = intrinsics.rays(np.arange(intrinsics.width), np.arange(intrinsics.height)[:, None])
        self._scale, self._disparity = 1 + fit[0], (_shapes(rays) @ fit[1:]).astype(np.float32)

    def __call__(self, depth: Depth) -> Depth:
        return np.asarray(depth / (self._scale + depth * self._disparity), np.float32)


def sample(depth: Depth, intrinsics: Intrinsics, plane_from_camera: Pose, low: Array, high: Array) -> Array:
    """Readings of a rectangle, from `low` to `high` (x, y) on the plane z = 0.

    Returns:
        A row for each: the six terms that a fit multiplies, and the share by which it is long.
    """
    v, u = np.mgrid[_STEP // 2 : intrinsics.height : _STEP, _STEP // 2 : intrinsics.width : _STEP].reshape(2, -1)
    rays, z = intrinsics.rays(u, v), depth[v, u]
    with np.errstate(divide="ignore", invalid="ignore"):
        truth = -plane_from_camera[2, 3] / (rays @ plane_from_camera[2, :3])
        positions, excess = moved(rays * truth[:, None], plane_from_camera)[:, :2], z / truth - 1
    kept = ((low <= positions) & (positions <= high)).all(axis=1) & (np.abs(excess) < _MOST)
    rows: Array = np.column_stack([np.ones(len(z)), z[:, None] * _shapes(rays), excess])[kept]
    return rows


def solve(samples: Array) -> Array | None:
    """The fit for rows from `sample`, leaving out what lies on the plane. None if too few agree."""
    if len(samples) < _FEWEST:
        return None
    terms, excess = samples[:, :-1], samples[:, -1]
    fit = fit_inliers(terms, excess, np.array([np.median(excess), 0, 0, 0, 0, 0]), _TOLERANCES, ridge=1e-6)
    agreeing = np.abs(terms @ fit - excess) < _TOLERANCES[-1]
    return fit if agreeing.sum() >= max(_FEWEST, len(samples) / 2) else None


def solve_table(
    depth: Depth, intrinsics: Intrinsics, base_from_camera: Pose, workspace: WorkspaceSettings
) -> Array | None:
    """The fit that puts the table under the workspace at its taught height, and flattens it.

    It has no tilt. One touch cannot tell a camera's from the table's own, which must stay in sight.
    """
    table_from_camera = make_pose((0.0, 0.0, -workspace.table)) @ base_from_camera
    fit = solve(sample(depth, intrinsics, table_from_camera, np.array(workspace.low[:2]), np.array(workspace.high[:2])))
    if fit is not None:
        fit[_TILT] = 0.0
    return fit


def combined(first: Sequence[float] | None, then: Array) -> list[float]:
    """One fit, as the cell file keeps it, for a fit to depth that another had already corrected."""
    both: list[float] = (then + (1 + then[0]) * np.array(first or 0.0)).round(5).tolist()
    return both


def error_at(fit: Array, points: Array) -> Array:
    """How much too far (m) a camera with this fit reads points (n × 3, its own frame)."""
    z = points[:, 2]
    errors: Array = z * (fit[0] + z * (_shapes(points / z[:, None]) @ fit[1:]))
    return errors


def _shapes(rays: Array) -> Array:
    x, y = rays[..., 0], rays[..., 1]
    return np.stack([x, y, x * x, x * y, y * y], axis=-1)
