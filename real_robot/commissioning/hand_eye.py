"""Hand-eye calibration, from poses of the flange and of a board that the camera sees."""

import math
from typing import NamedTuple

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, Pose, from_vector, invert, make_pose

FEWEST_POSES = 8
LEAST_SPREAD = math.radians(5)
_WORST_ERROR = 0.008  # m, held out
_FOLDS = 5


class HandEye(NamedTuple):
    """A calibration.

    Attributes:
        pose: `flange_from_camera` for a camera on the wrist, and `base_from_camera` for a fixed one.
        error: How far the board was seen from where it was predicted, in poses left out of the fit (m, RMS).
        angle_error: How far its orientation was from the predicted one, in those poses (rad, RMS).
    """

    pose: Pose
    error: float
    angle_error: float


def spread(base_from_flange: Array) -> float:
    """How far poses (n × 4 × 4) turn about their second-best axis (rad, RMS), whichever fold is left out.

    Turns about one axis leave the camera's place along it unknown, however well they fit.
    """
    spreads = []
    for fold in range(_FOLDS):
        turns = Rotation.from_matrix(base_from_flange[np.arange(len(base_from_flange)) % _FOLDS != fold, :3, :3])
        sizes = np.linalg.svd((turns.mean().inv() * turns).as_rotvec(), compute_uv=False)
        spreads.append(float(sizes[1]) / math.sqrt(len(turns)))
    return min(spreads)


def solve(base_from_flange: Array, camera_from_board: Array, mount: str, points: Array) -> HandEye:
    """Finds where a camera is.

    Args:
        base_from_flange: n × 4 × 4.
        camera_from_board: n × 4 × 4, at the same instants.
        mount: `"wrist"`, with the board fixed; or `"fixed"`, with the board on the arm.
        points: m × 3 points of the board, in its frame, at which errors are measured. Three must span a plane.

    Raises:
        InputError: The poses are too few or too alike to settle it, or they disagree.
    """
    checks.choice("mount", mount, ["wrist", "fixed"])
    count = len(base_from_flange)
    if count < FEWEST_POSES:
        raise InputError(f"calibration needs at least {FEWEST_POSES} poses, not {count}")
    if (turn := spread(base_from_flange)) < LEAST_SPREAD:
        raise InputError(
            f"the poses turn by only {math.degrees(turn):.1f}° about their second axis; calibrate again, and tilt "
            "the tool by 20° or more in different directions"
        )

    # Either way, arm @ camera @ view is one pose throughout: the board's, on whatever carries it.
    arm = base_from_flange if mount == "wrist" else np.array([invert(pose) for pose in base_from_flange])
    corners = np.column_stack([points, np.ones(len(points))]).T
    gaps, angles = [], []
    for fold in range(_FOLDS):
        left_out = np.arange(count) % _FOLDS == fold
        camera, board = _fit(arm[~left_out], camera_from_board[~left_out], corners)
        seen = arm[left_out] @ camera @ camera_from_board[left_out]
        gaps.append(np.linalg.norm((seen - board) @ corners, axis=1).ravel())
        angles.append(Rotation.from_matrix(board[:3, :3].T @ seen[:, :3, :3]).magnitude())
    error, angle_error = (math.sqrt(np.mean(np.concatenate(values) ** 2)) for values in (gaps, angles))
    if not error <= _WORST_ERROR:
        raise InputError(
            f"the poses disagree by {error * 1000:.1f} mm; check camera.mount and the measured side of a square, and "
            "that neither the board nor the camera slipped"
        )
    return HandEye(_fit(arm, camera_from_board, corners)[0], error, angle_error)


def _fit(arm: Array, views: Array, corners: Array) -> tuple[Pose, Pose]:
    """The poses of the camera and of the board that keep the board's corners most nearly still."""
    # Park's method: OpenCV's default, Tsai's, breaks down at a half turn, which is a camera that looks straight down.
    try:
        rotation, position = cv2.calibrateHandEye(
            list(arm[:, :3, :3]),
            list(arm[:, :3, 3]),
            list(views[:, :3, :3]),
            list(views[:, :3, 3]),
            method=cv2.CALIB_HAND_EYE_PARK,
        )
        camera = make_pose(position.ravel(), Rotation.from_matrix(rotation).as_rotvec())
    except (cv2.error, ValueError):
        raise InputError("no place for the camera fits these poses; check camera.mount, and calibrate again") from None
    board = arm[0] @ camera @ views[0]

    def poses(change: Array) -> tuple[Pose, Pose]:
        return camera @ from_vector(change[:6]), board @ from_vector(change[6:])

    def misfit(change: Array) -> Array:
        new_camera, new_board = poses(change)
        gaps: Array = (arm @ new_camera @ views - new_board) @ corners
        return gaps[:, :3].ravel()

    return poses(least_squares(misfit, np.zeros(12)).x)
