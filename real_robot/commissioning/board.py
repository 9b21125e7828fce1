"""The ChArUco board: printing it, and finding it in a picture."""

import io
import math
from dataclasses import dataclass

import cv2
import numpy as np
import PIL.Image

from twincell.envs.devices import Image
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, Intrinsics, Pose, make_pose, moved

COLUMNS, ROWS = 7, 5
CELLS = 8  # along a square: a marker's six, and one of white on either side

_FEWEST_CORNERS = 12  # of 24
_WORST_FIT = 1.0  # pixels, RMS
_PAGE = (0.279, 0.21)  # m: fits both A4 and US Letter
_PRINT_PIXELS = 50 * CELLS  # along a square


@dataclass(frozen=True)
class Board:
    """A board of 7 × 5 squares. Its frame is at its top-left corner, with x right, y down and z into the paper.

    Attributes:
        square: The side of a square (m).
    """

    square: float = 0.03

    def __post_init__(self) -> None:
        if not 0.005 <= self.square <= 0.2:
            raise InputError(f"the side of a square must be from 0.005 to 0.2 metres, not {self.square}")

    def corners(self) -> Array:
        """Its four outer corners (4 × 3), in its own frame."""
        return np.array([(x * self.square, y * self.square, 0.0) for x in (0, COLUMNS) for y in (0, ROWS)])

    def image(self, pixels: int) -> Image:
        """The pattern in grey levels, with `pixels` along a square."""
        return np.asarray(self._pattern().generateImage((COLUMNS * pixels, ROWS * pixels)), np.uint8)

    def pdf(self) -> bytes:
        """A page that shows the board at its true size when printed at 100%."""
        per_metre = _PRINT_PIXELS / self.square
        pattern = PIL.Image.fromarray(self.image(_PRINT_PIXELS))
        page = PIL.Image.new("L", (round(_PAGE[0] * per_metre), round(_PAGE[1] * per_metre)), 255)
        page.paste(pattern, ((page.width - pattern.width) // 2, (page.height - pattern.height) // 2))
        document = io.BytesIO()
        page.convert("1").save(document, "PDF", resolution=0.0254 * per_metre)
        return document.getvalue()

    def locate(self, color: Image, intrinsics: Intrinsics) -> Pose | None:
        """`camera_from_board`, or None unless half of the board is in clear view."""
        pattern = self._pattern()
        corners, ids, _, _ = cv2.aruco.CharucoDetector(pattern).detectBoard(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY))
        if ids is None or len(ids) < _FEWEST_CORNERS:
            return None
        points = np.array(pattern.getChessboardCorners(), float)[np.array(ids, int).ravel()]
        pixels = corners.reshape(-1, 2)
        _, rotation, position = cv2.solvePnP(points, pixels.astype(float), intrinsics.matrix, None)
        pose = make_pose(position.ravel(), rotation.ravel())
        misfit = intrinsics.project(moved(points, pose)) - pixels
        return pose if math.sqrt(np.mean(np.sum(misfit**2, axis=1))) <= _WORST_FIT else None

    def _pattern(self) -> cv2.aruco.CharucoBoard:
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        return cv2.aruco.CharucoBoard((COLUMNS, ROWS), self.square, self.square * (CELLS - 2) / CELLS, markers)
