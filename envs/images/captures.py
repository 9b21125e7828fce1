"""A folder from `twincell cell capture`, and the marks that `twincell label` keeps beside its frames."""

import itertools
import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from twincell.envs.devices import Frame
from twincell.envs.errors import InputError
from twincell.envs.files import check_format, write_file
from twincell.envs.geometry import Intrinsics
from twincell.envs.images.calibration import Calibration, read_calibration
from twincell.envs.images.distortion import Rectifier
from twincell.envs.images.reading import (
    check_size,
    describe_unit,
    in_metres,
    infer_unit,
    read_color,
    read_counts,
    read_depth,
)

FORMAT = 1  # of a file of marks
INTRINSICS_FILE = "intrinsics.json"
_COLOR, _DEPTH, MARKS = "-color.png", "-depth.png", "-marks.json"
_SPOT = 0.004  # rad of the camera's view: 3 mm from 0.8 m, within which a detector cannot tell two marks apart


class Mark(BaseModel):
    """A pixel where a grasp would work, and how; or one where none would.

    Attributes:
        u: The pixel's column.
        v: Its row.
        good: Whether to grasp there.
        angle: For a good mark, from the u axis towards the v axis (rad). A quarter turn gives the same grasp.
        depth: For a good mark, how far the fingertips go below the surface at the pixel (m).
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    u: Annotated[int, Field(ge=0)]
    v: Annotated[int, Field(ge=0)]
    good: bool
    angle: Annotated[float, Field(ge=-3.1416, le=3.1416)] | None = None
    depth: Annotated[float, Field(ge=0.0, le=0.1)] | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.good and (self.angle is None or self.depth is None):
            raise ValueError("a good mark needs an angle and a depth")
        return self


class _MarksFile(BaseModel):
    marks: list[Mark]


class Captures:
    """The frames in a folder. Each is `NAME-color.png` and `NAME-depth.png`, with any marks in `NAME-marks.json`.

    Attributes:
        folder: Where they are.
        intrinsics: Their camera's.
        distortion: OpenCV's coefficients of its lens, if any.
        depth_unit: Metres in each count of a depth image.
        names: In order.
        spot: The distance within which two marks are on one spot (pixels).
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        self.rescan()
        camera = read_calibration(self.folder / INTRINSICS_FILE)
        self.intrinsics, self.depth_unit = self._calibrate(camera, self.folder / INTRINSICS_FILE)
        self.distortion = camera.distortion
        self._rectified = Rectifier(self.intrinsics, self.distortion, self.intrinsics) if self.distortion else None
        self.spot = _SPOT * self.intrinsics.fx

    def rescan(self) -> None:
        """Lists the frames that are in the folder now."""
        folder = self.folder
        if not folder.is_dir():
            raise InputError(f"there is no folder {folder}; make one with `twincell cell capture {folder}`")
        # A name that starts with a dot is a write in progress, or a Mac's note on another file.
        files = [path for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
        self._files = {path.name.lower(): path for path in files}
        self.names = [path.name[: -len(_COLOR)] for path in files if path.name.lower().endswith(_COLOR)]
        if not self.names or not (folder / INTRINSICS_FILE).is_file():
            missing = INTRINSICS_FILE if self.names else f"frames, such as 000000{_COLOR}"
            raise InputError(f"{folder} has no {missing}; fill it with `twincell cell capture {folder}`")

    def _calibrate(self, camera: Calibration, source: Path) -> tuple[Intrinsics, float]:
        """The intrinsics and the depth unit. What another program's file leaves out comes from the first frame."""
        if camera.width and camera.height and camera.depth_unit:
            return Intrinsics(
                **camera.model_dump(include={"width", "height", "fx", "fy", "cx", "cy"})
            ), camera.depth_unit
        depth = self.files(self.names[0])[1]
        counts = read_counts(depth)
        intrinsics, unit = camera.intrinsics(source, depth, counts), infer_unit(depth, counts, camera.depth_unit)
        logging.getLogger(__name__).warning(describe_unit(depth, in_metres(depth, counts, unit), unit, camera.fx))
        return intrinsics, unit

    def files(self, name: str) -> list[Path]:
        """Where a frame's colour and depth are."""
        return [self._files.get((name + end).lower(), self.folder / (name + end)) for end in (_COLOR, _DEPTH)]

    def frame(self, name: str) -> Frame:
        """A frame's two images, without any lens distortion. Its marks are in their pixels."""
        color, depth = self.files(name)
        frame = Frame(read_color(color), read_depth(depth, self.depth_unit))
        for path, image in (color, frame.color), (depth, frame.depth):
            check_size(path, image, self.folder / INTRINSICS_FILE, self.intrinsics.width, self.intrinsics.height)
        return Frame(self._rectified(frame.color), self._rectified(frame.depth)) if self._rectified else frame

    def marks(self, name: str) -> list[Mark]:
        """A frame's marks, oldest first."""
        path = self.folder / (name + MARKS)
        return self._inside(path, _read_marks(path)) if path.exists() else []

    def save_marks(self, name: str, marks: Sequence[Mark]) -> None:
        """Replaces a frame's marks, atomically."""
        path = self.folder / (name + MARKS)
        lines = ",\n".join(mark.model_dump_json(exclude_none=True) for mark in self._inside(path, list(marks)))
        write_file(path, f'{{"format": {FORMAT}, "marks": [\n{lines}\n]}}\n'.encode(), overwrite=True)

    def on_one_spot(self, mark: Mark, other: Mark) -> bool:
        """Whether two marks of a frame are too near to tell apart."""
        return (mark.u - other.u) ** 2 + (mark.v - other.v) ** 2 <= self.spot * self.spot

    def marked(self) -> dict[str, list[Mark]]:
        """The marks of each frame that has some, to train on. A good and a bad one on one spot are refused."""
        found = {name: marks for name in self.names if (marks := self.marks(name))}
        if not any(mark.good for marks in found.values() for mark in marks):
            raise InputError(f"{self.folder} has no good marks; make some with `twincell label {self.folder}`")
        for name, marks in found.items():
            for mark, other in itertools.permutations(marks, 2):
                if mark.good and not other.good and self.on_one_spot(mark, other):
                    raise InputError(
                        f"{self.folder / (name + MARKS)}: a good mark at ({mark.u}, {mark.v}) and a bad one at "
                        f"({other.u}, {other.v}) are on one spot; remove one in `twincell label {self.folder}`, "
                        "which flags every such pair"
                    )
        return found

    def _inside(self, path: Path, marks: list[Mark]) -> list[Mark]:
        width, height = self.intrinsics.width, self.intrinsics.height
        for mark in marks:
            if mark.u >= width or mark.v >= height:
                raise InputError(f"{path}: a mark at ({mark.u}, {mark.v}) is outside {width}×{height} pixels")
        return marks


def _read_marks(path: Path) -> list[Mark]:
    try:
        stored = json.loads(path.read_bytes())
        version = stored["format"]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged or is not a twincell file; restore it from a copy") from None
    check_format(path, version, FORMAT)
    try:
        return _MarksFile.model_validate(stored).marks
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, problem['loc']))} is wrong: {problem['msg']}") from None
