"""Reads a camera's intrinsics from twincell's JSON, or from that or the YAML of another program."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import yaml
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from twincell.envs.errors import InputError
from twincell.envs.files import check_format, read_file
from twincell.envs.geometry import Intrinsics
from twincell.envs.images.distortion import COUNTS
from twincell.envs.images.reading import same_view

FORMAT = 1  # of the file that `twincell cell capture` writes
SUFFIXES = (".json", ".yaml", ".yml", ".txt")  # the last for what `rostopic echo` prints
_MOST_BYTES = 10_000_000
_FIELD_OF_VIEW = (5.0, 150.0)  # degrees, across either side of the image
# As ROS, OpenCV, Open3D and BOP name the 3 × 3 matrix.
_MATRICES = ("k", "camera_matrix", "cameramatrix", "intrinsic_matrix", "intrinsics", "cam_k")
# As ROS, RealSense and OpenCV name the distortion's coefficients and its model.
_COEFFICIENTS = ("d", "coeffs", "distortion_coefficients", "dist_coeffs", "distcoeffs", "dist", "distortion")
_MODELS = ("distortion_model", "model", "camera_model")
_FISHEYE = re.compile("fisheye|equi|kannala|f_?theta|omni", re.IGNORECASE)


def _spelled(*names: str, **limits: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **limits)


class Calibration(BaseModel):
    """A camera in pixels; and where a file gives them, its image's size, depth unit (m) and OpenCV's distortion."""

    model_config = ConfigDict(frozen=True)

    fx: Annotated[FiniteFloat, _spelled("fx", "fl_x")]
    fy: Annotated[FiniteFloat, _spelled("fy", "fl_y")]
    cx: Annotated[FiniteFloat, _spelled("cx", "ppx", "x_offset")]
    cy: Annotated[FiniteFloat, _spelled("cy", "ppy", "y_offset")]
    width: Annotated[int | None, _spelled("width", "image_width", "img_width", "w", gt=0)] = None
    height: Annotated[int | None, _spelled("height", "image_height", "img_height", "h", gt=0)] = None
    depth_unit: Annotated[FiniteFloat | None, Field(gt=0)] = None
    distortion: tuple[FiniteFloat, ...] = ()
    is_fisheye: bool = False

    def intrinsics(self, source: Path, path: Path, image: np.ndarray) -> Intrinsics:
        """The intrinsics for the image at `path`, if they can be its own. `source` names them in an error.

        Those for another size of the same aspect ratio, such as the colour image's, are scaled.
        """
        height, width = image.shape[:2]
        stated = self.width or width, self.height or height
        if not same_view(stated, (width, height)):
            raise InputError(
                f"{path} is {width}×{height} pixels, but {source} has {stated[0]}×{stated[1]}, which is another view; "
                "give the depth image's own intrinsics"
            )
        fx, fy, cx, cy = self.fx, self.fy, self.cx, self.cy
        fields = [math.degrees(2 * math.atan2(side / 2, focal)) for side, focal in zip(stated, (fx, fy), strict=True)]
        usual = all(_FIELD_OF_VIEW[0] < field < _FIELD_OF_VIEW[1] for field in fields) and 0.8 < fx / fy < 1.25
        # A crop may leave the axis outside the image, though not far.
        if not (
            usual and abs(cx - stated[0] / 2) < max(fx, stated[0]) and abs(cy - stated[1] / 2) < max(fy, stated[1])
        ):
            raise InputError(f"{source}: {self} cannot be fx,fy,cx,cy in pixels for {path} ({width}×{height})")
        return Intrinsics(width=stated[0], height=stated[1], fx=fx, fy=fy, cx=cx, cy=cy).resized(width, height)

    def __str__(self) -> str:
        return f"{self.fx:g},{self.fy:g},{self.cx:g},{self.cy:g}"


def read_calibration(path: Path, shape: tuple[int, ...] = ()) -> Calibration:
    """The one camera that a file describes. Of several, the one whose images have the `shape` (height, width)."""
    stored = _load(path)
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and "depth_unit" in stored:
        check_format(path, stored["format"], FORMAT)
    try:
        found = list(dict.fromkeys(_cameras({"k": stored}, {})))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(f"{path}: {problem['loc'][0]} is wrong: {problem['msg']}") from None
    found = [each for each in found if (each.height, each.width) in (shape, (None, None))] or found
    if len({str(each) for each in found}) != 1:
        cause = f"several cameras ({' and '.join(map(str, found[:3]))})" if found else "no fx, fy, cx and cy, and no K"
        raise InputError(f"{path} has {cause}; put in it only the depth image's, or give --intrinsics fx,fy,cx,cy")
    if found[0].is_fisheye or len(found[0].distortion) not in (0, *COUNTS):
        raise InputError(
            f"{path} has a fisheye lens, or a distortion that is not OpenCV's usual one; rectify the images, and give "
            "their fx, fy, cx and cy"
        )
    return found[0]


def _load(path: Path) -> Any:
    content = read_file(path, "calibration", SUFFIXES, _MOST_BYTES)
    try:
        if path.suffix.lower() == ".json":
            return json.loads(content)
        # This loader leaves all as text, so OpenCV's tags are no obstacle. Its first line, `%YAML:1.0`, is not YAML.
        return next(yaml.load_all(re.sub(rb"%YAML:.*", b"", content), yaml.BaseLoader), None)
    except (ValueError, yaml.YAMLError):
        raise InputError(f"{path} is cut short, damaged or not {path.suffix[1:].upper()}; save it again") from None


def _cameras(node: Any, outer: dict[str, Any]) -> Iterator[Calibration]:
    """The cameras in a tree of dictionaries and lists. Each takes the size and unit that the `outer` levels give."""
    if isinstance(node, dict):
        own = {key.lower(): value for key, value in node.items()}
        outer = {**outer, **own, **_unit(own.get("depth_scale"))}
        if own.keys() & {"fx", "fl_x"}:
            yield Calibration.model_validate(outer | _distortion(own))
        elif pinholes := [pinhole for key in _MATRICES if (pinhole := _pinhole(own.get(key)))]:
            yield Calibration.model_validate(outer | pinholes[0] | _distortion(own))
        else:
            yield from _cameras(list(own.values()), outer)
    elif isinstance(node, list):
        for each in node:
            yield from _cameras(each, outer)


def _pinhole(matrix: Any) -> dict[str, float]:
    """fx, fy, cx and cy from a camera matrix by rows or, as Open3D has it, by columns; nothing from anything else."""
    if (k := _numbers(matrix)).size != 9:
        return {}
    k = k.reshape(3, 3)
    k = k.T if k[2, :2].any() else k
    return {"fx": k[0, 0], "fy": k[1, 1], "cx": k[0, 2], "cy": k[1, 2]} if k[2].tolist() == [0, 0, 1] else {}


def _distortion(camera: dict[str, Any]) -> dict[str, Any]:
    """A camera's coefficients, as a list or one by one, unless all are zero; and whether it has a fisheye lens."""
    singly = [camera.get(name, 0) for name in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")]
    given = (_numbers(each) for each in (*map(camera.get, _COEFFICIENTS), singly) if each is not None)
    return {
        "distortion": next((each.ravel().tolist() for each in given if each.any()), ()),
        "is_fisheye": any(_FISHEYE.search(str(camera.get(key))) for key in _MODELS),
    }


def _numbers(node: Any) -> np.ndarray:
    """Those in nested lists, or in a matrix as ROS and OpenCV write it; none from anything else."""
    try:
        return np.array(node["data"] if isinstance(node, dict) else node, float)
    except (KeyError, TypeError, ValueError):
        return np.empty(0)


def _unit(scale: Any) -> dict[str, float]:
    """`depth_scale` is metres a count to RealSense and counts a metre to Open3D. Between those, it is unclear."""
    try:
        scale = float(scale)
    except (TypeError, ValueError):
        return {}
    return {"depth_unit": scale} if 0 < scale < 0.005 else {"depth_unit": 1 / scale} if scale > 500 else {}
