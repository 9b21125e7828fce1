"""`twincell detect`: a policy's grasps on a user's own image, from any camera over any table."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter

from twincell.agents.shipped import policy_file, shipped_file
from twincell.encoders.threads import one_thread
from twincell.envs.devices import Image
from twincell.envs.errors import InputError
from twincell.envs.geometry import Intrinsics
from twincell.envs.images.distortion import Rectifier, widest_pinhole
from twincell.envs.images.drawing import shaded
from twincell.envs.images.reading import resized_color
from twincell.envs.perception.segmentation import Tabletop, segment_objects
from twincell.envs.perception.table import NoTable, fit_table
from twincell.envs.registration import TASKS, Task, find_task, resolve
from twincell.envs.robots.cameras import D435

ENV_IDS = sorted(task.id for task in TASKS.values() if task.detection)
MOST_GRASPS = 5
_PIXEL = 0.8 / D435.fx  # m on the table, as from a simulated camera's height. Every image is brought near to it
_MOST_PIXELS = 1_500_000
_AROUND = 0.2  # m beyond a region of interest that are looked at
_FURTHEST = 20.0  # m
_APART = 0.03  # m between the grasps that are listed


class View(NamedTuple):
    """A user's image at the working resolution, with the objects on its table, and the pixels `allowed` for a grasp."""

    color: Image | None
    top: Tabletop
    intrinsics: Intrinsics
    allowed: np.ndarray


class Detection(NamedTuple):
    """A task's part of `detect`.

    Attributes:
        grasps: Takes the task, a policy file and a view. Gives named tuples with `u`, `v`, `angle` and `quality`.
        draw: Takes an image, grasps, the intrinsics and the depth, and gives a copy with the open gripper at each.
    """

    grasps: Callable[[Task, Path, View], Sequence[Any]]
    draw: Callable[[Image, Sequence[Any], Intrinsics, np.ndarray], Image]


@one_thread()
def detect(
    env_id: str,
    depth: np.ndarray,
    intrinsics: Intrinsics,
    color: Image | None = None,
    *,
    roi: Sequence[int] | None = None,
    policy: str | os.PathLike[str] | None = None,
    distortion: Sequence[float] = (),
) -> list[Any]:
    """Up to five grasps on what lies on the table or in a container, best first; none if it is bare.

    Args:
        env_id: A task that has a `detection`, such as one of `ENV_IDS`.
        depth: Metres along the camera's axis; 0 or NaN where missing.
        intrinsics: The camera's, at the depth's size.
        color: RGB of the same view, at any size. Every shipped policy can do without, and does so if its aspect ratio
            is not the depth's.
        roi: `x0, y0, x1, y1`, for grasps with x0 ≤ u < x1 and y0 ≤ v < y1.
        policy: A run folder or a policy file; by default the shipped weights.
        distortion: OpenCV's coefficients, if the images are not rectified. The grasps are still in their pixels.

    Raises:
        InputError: Among other causes, the image shows no table.
    """
    task = find_task(env_id)
    if not task.detection:
        raise InputError(f"the env to detect for must be one of {', '.join(ENV_IDS)}, not {env_id!r}")
    detection: Detection = resolve(task.detection)
    width, height = intrinsics.width, intrinsics.height
    if depth.shape != (height, width) or (color is not None and color.shape[2:] != (3,)):
        raise InputError(f"depth must have the shape {(height, width)} that the intrinsics give, and color 3 channels")
    x0, y0, x1, y1 = (0, 0, width, height) if roi is None else roi
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
        raise InputError(
            f"the region {x0},{y0},{x1},{y1} must be x0,y0,x1,y1 within the image's {width}×{height} pixels"
        )
    path = shipped_file(task.id) if policy is None else policy_file(policy)

    depth = np.where(np.isfinite(depth) & (depth > 0), depth, 0.0).astype(np.float32)
    color, working = resized_color(color, depth), _working_intrinsics(depth, widest_pinhole(intrinsics, distortion))
    rectified = Rectifier(intrinsics, distortion, working)
    columns, rows = rectified.columns, rectified.rows
    allowed = (y0 <= rows) & (rows < y1) & (x0 <= columns) & (columns < x1)
    # Further off, a floor or a second table could be taken for the one that is meant.
    depth = rectified(depth) * maximum_filter(allowed, 2 * round(_AROUND / _PIXEL) + 1)
    top = segment_objects(depth, working)

    image = None if color is None else rectified(color)
    found = detection.grasps(task, path, View(image, top, working, allowed & (depth > 0)))
    kept: list[Any] = []
    for grasp in sorted(found, key=lambda grasp: -grasp.quality):
        position = top.points[int(grasp.v), int(grasp.u), :2]
        if all(math.dist(position, top.points[int(other.v), int(other.u), :2]) >= _APART for other in kept):
            kept.append(grasp)

    def in_image(grasp: Any) -> Any:
        pixel, angle = (int(grasp.v), int(grasp.u)), rectified.angle(grasp.u, grasp.v, grasp.angle)
        return grasp._replace(u=int(columns[pixel]), v=int(rows[pixel]), angle=angle)

    return [in_image(grasp) for grasp in kept[:MOST_GRASPS]]


def draw(
    env_id: str, grasps: Sequence[Any], depth: np.ndarray, intrinsics: Intrinsics, color: Image | None = None
) -> Image:
    """The image, or its depth in false colour, with the task's open gripper at each grasp."""
    color = resized_color(color, depth)
    image = shaded(depth, intrinsics) if color is None else color
    detection: Detection = find_task(env_id).require("detection", "detect grasps")
    return detection.draw(image, grasps, intrinsics, depth)


def _working_intrinsics(depth: np.ndarray, intrinsics: Intrinsics) -> Intrinsics:
    """The same view, with pixels of about the size that the networks and the search for objects are made for."""
    distance = float(np.linalg.norm(fit_table(depth, intrinsics)[:3, 3]))
    if distance > _FURTHEST:
        raise NoTable(f"the table would be {distance:.0f} m away; depth must be in metres")
    pixel = distance / math.sqrt(intrinsics.fx * intrinsics.fy)
    scale = min(pixel / _PIXEL, math.sqrt(_MOST_PIXELS / depth.size))
    if 0.8 < scale < 1.25:
        return intrinsics
    return intrinsics.resized(max(32, round(intrinsics.width * scale)), max(32, round(intrinsics.height * scale)))
