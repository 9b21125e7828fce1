"""Finds the table in a depth image, with no calibration but the camera's intrinsics."""

import math

import numpy as np

from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, Intrinsics, Pose, invert, look_at

_SAMPLES, _GUESSES = 1200, 64
_ON_TABLE = 0.006  # of the distance: a few times a D435's noise
_LEAST_POINTS = 20
_ABOVE_FLOOR, _LEVEL, _LEAST_SHARE = 0.3, math.cos(math.radians(8)), 0.12  # m; and of the readings
_STEEPEST = math.radians(80)  # between the table's normal and the camera's axis


class NoTable(InputError):
    """A depth image shows no plane that could be a table."""


def fit_table(depth: np.ndarray, lens: Intrinsics) -> Pose:
    """`table_from_camera` for the plane that holds the most readings, counting those near the middle for more.

    The table's frame is where the camera's axis meets it, with z towards the camera and x along the image's rows.

    Args:
        depth: Metres along the camera's axis; 0 or NaN where missing.
        lens: Its intrinsics.

    Raises:
        NoTable: There are too few readings, or the camera does not face their plane.
    """
    rows, columns = (np.flatnonzero((depth > 0).any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        raise NoTable("the depth image has no readings")
    step = max(1, int(math.sqrt(len(rows) * len(columns) / _SAMPLES)))
    v, u = (grid.ravel() for grid in np.meshgrid(rows[step // 2 :: step], columns[step // 2 :: step], indexing="ij"))
    z = depth[v, u].astype(float)
    u, v, z = (values[(z > 0) & (z < np.inf)] for values in (u, v, z))
    if len(z) < _LEAST_POINTS:
        raise NoTable("the depth image has too few readings to find the table")
    # A plane is the points p with plane · p = 1.
    points = lens.rays(u, v) * z[:, None]
    weights = np.exp(-sum(((values - values.mean()) / (values.std() + 1)) ** 2 for values in (u, v)) / 4)
    plane = _fullest_plane(points, weights)
    # Around a small table, the floor can fill more of the picture.
    above = 1 - points @ plane > _ABOVE_FLOOR * np.linalg.norm(plane)
    if above.sum() >= max(_LEAST_POINTS, _LEAST_SHARE * len(z)):
        upper = _fullest_plane(points[above], weights[above])
        level = upper @ plane > _LEVEL * np.linalg.norm(upper) * np.linalg.norm(plane)
        if level and (np.abs(points @ upper - 1) < _ON_TABLE).mean() >= _LEAST_SHARE:
            plane = upper
    if not plane[2] > math.cos(_STEEPEST) * np.linalg.norm(plane):
        raise NoTable("the depth image shows no table that faces the camera")
    origin = np.array([0.0, 0.0, 1 / plane[2]])
    return invert(look_at(origin, origin - plane, up=np.cross(plane, (1.0, 0.0, 0.0))))


def _fullest_plane(points: Array, weights: Array) -> Array:
    chosen = np.random.default_rng(0).choice(len(points), (_GUESSES, 3), p=weights / weights.sum())
    a, b, c = points[chosen].swapaxes(0, 1)
    normals = np.cross(b - a, c - a)
    with np.errstate(divide="ignore", invalid="ignore"):
        planes = normals / (normals * a).sum(axis=1, keepdims=True)
        plane = planes[((np.abs(planes @ points.T - 1) < _ON_TABLE) @ weights).argmax()]
        for tolerance in (2 * _ON_TABLE, _ON_TABLE, _ON_TABLE):
            plane = _refit(points, np.abs(points @ plane - 1) < tolerance)
    return np.asarray(plane, float)


def _refit(points: Array, near: np.ndarray) -> Array:
    # In inverse depth, where a stereo camera's noise is even and does not tilt the fit.
    rays = points[near] / points[near, 2:]
    return np.asarray(np.linalg.lstsq(rays, 1 / points[near, 2])[0], float)
