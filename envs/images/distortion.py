"""Removes a lens's distortion from users' images. Coefficients are OpenCV's: k1, k2, p1, p2, and any of k3 to k6."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from twincell.envs.errors import InputError
from twincell.envs.geometry import Intrinsics

COUNTS = (4, 5, 8, 12, 14)  # of coefficients, as OpenCV takes them


def widest_pinhole(intrinsics: Intrinsics, distortion: Sequence[float]) -> Intrinsics:
    """The pinhole camera, with as many pixels, that sees most of what this one does and nothing else."""
    if len(distortion) not in (0, *COUNTS) or not np.isfinite(distortion).all():
        raise InputError(f"distortion must be OpenCV's 4, 5, 8, 12 or 14 coefficients, not {distortion}")
    if not any(distortion):
        return intrinsics
    size = intrinsics.width, intrinsics.height
    matrix, _ = cv2.getOptimalNewCameraMatrix(intrinsics.matrix, np.array(distortion, float), size, alpha=0)
    (fx, _, cx), (_, fy, cy), _ = matrix.tolist()
    return replace(intrinsics, fx=fx, fy=fy, cx=cx, cy=cy)


class Rectifier:
    """Shows a camera's images as a pinhole camera at the same pose would see them.

    No pixels are blended, so no depth is made up at an edge.

    Attributes:
        columns: For each of the pinhole camera's pixels, the column of the image that it shows.
        rows: That pixel's row.
    """

    def __init__(self, intrinsics: Intrinsics, distortion: Sequence[float], pinhole: Intrinsics) -> None:
        self._matrix, self._coefficients, self._pinhole = intrinsics.matrix, np.array(distortion, float), pinhole
        size = pinhole.width, pinhole.height
        maps = cv2.initUndistortRectifyMap(
            self._matrix, self._coefficients, np.eye(3), pinhole.matrix, size, cv2.CV_32FC1
        )
        # A position between two pixels takes the later one, however it was rounded.
        columns, rows = (np.floor(each + 0.502).astype(np.int32) for each in maps)
        self.columns, self.rows = columns.clip(0, intrinsics.width - 1), rows.clip(0, intrinsics.height - 1)
        self._unseen = (columns != self.columns) | (rows != self.rows)

    def __call__(self, image: NDArray[Any]) -> NDArray[Any]:
        """The pinhole camera's image, with zeros where the other sees nothing."""
        rectified: NDArray[Any] = image[self.rows, self.columns]
        rectified[self._unseen] = 0
        return rectified

    def angle(self, u: float, v: float, angle: float) -> float:
        """How a direction at a pixel of the pinhole camera lies in the image (rad, from the u axis towards v)."""
        if not self._coefficients.any():
            return angle
        rays = self._pinhole.rays([u, u + np.cos(angle)], [v, v + np.sin(angle)])
        start, end = cv2.projectPoints(rays, np.zeros(3), np.zeros(3), self._matrix, self._coefficients)[0][:, 0]
        return angle + float(np.angle(complex(*(end - start)) / np.exp(1j * angle)))
