"""Reads the images, recordings and intrinsics that a command's options name."""

import contextlib
import math
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from twincell.envs.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from twincell.envs.devices import Image
    from twincell.envs.geometry import Intrinsics

_RECORDINGS = (".bag", ".db3")


class UsersFrame(NamedTuple):
    """The colour, the depth (m), the camera, the depth unit (m; None for a recording) and a line on what was taken."""

    color: "Image | None"
    depth: "np.ndarray"
    intrinsics: "Intrinsics"
    distortion: tuple[float, ...]
    unit: float | None
    note: str


def read_frame(depth: Path, color: Path | None, intrinsics: str | None, unit: float | None) -> UsersFrame:
    """The frame that `--depth`, `--color`, `--intrinsics` and `--depth-unit` describe."""
    from twincell.envs.images.reading import describe_unit, read_color, resized_color

    image: Image | None
    if depth.suffix.lower() not in _RECORDINGS:
        metres, camera, distortion, unit = _read_depth(depth, intrinsics, unit)
        image = read_color(color) if color else None
    elif color and color != depth:
        raise InputError(f"{depth} holds its own colour; leave out --color")
    else:
        (image, metres, camera), distortion, unit = _read_recording(depth), (), None
    note, resized = describe_unit(depth, metres, unit, camera.fx), resized_color(image, metres)
    if image is not None and image.shape[:2] != metres.shape:
        use = "has another aspect ratio, so depth alone is used" if resized is None else "is taken as the same view"
        note += f"; {color} ({image.shape[1]}×{image.shape[0]}) {use}"
    if distortion:
        note += "; the file's lens distortion is removed (for a rectified image, give --intrinsics fx,fy,cx,cy)"
    return UsersFrame(resized, metres, camera, distortion, unit, note)


def four_numbers(option: str, form: str, text: str) -> list[float]:
    """The numbers in an option's text, whose `form` an error shows."""
    with contextlib.suppress(ValueError):
        numbers = [float(part) for part in text.strip("()[] ").replace(",", " ").split()]
        if len(numbers) == 4 and all(map(math.isfinite, numbers)):
            return numbers
    raise InputError(f"{option} must be four numbers, {form}, not {text!r}")


def _read_depth(
    depth: Path, intrinsics: str | None, unit: float | None
) -> "tuple[np.ndarray, Intrinsics, tuple[float, ...], float]":
    from twincell.envs.images.calibration import SUFFIXES, Calibration, read_calibration
    from twincell.envs.images.captures import INTRINSICS_FILE
    from twincell.envs.images.reading import in_metres, infer_unit, read_counts

    counts, beside = read_counts(depth), depth.parent / INTRINSICS_FILE
    if intrinsics is None and not beside.is_file():
        raise InputError(
            f"give --intrinsics fx,fy,cx,cy, in pixels, or a file of them, for the camera that took {depth}"
        )
    if intrinsics is None or intrinsics.lower().endswith(SUFFIXES):
        source = Path(intrinsics or beside).expanduser()
        camera = read_calibration(source, counts.shape)
    else:
        fx, fy, cx, cy = four_numbers("--intrinsics", "fx,fy,cx,cy", intrinsics)
        source, camera = Path("--intrinsics"), Calibration(fx=fx, fy=fy, cx=cx, cy=cy)
        # The numbers may be there to stand in for a file that cannot be read.
        with contextlib.suppress(InputError):
            camera = camera.model_copy(update={"depth_unit": read_calibration(beside, counts.shape).depth_unit})
    unit = infer_unit(depth, counts, camera.depth_unit) if unit is None else unit
    return in_metres(depth, counts, unit), camera.intrinsics(source, depth, counts), camera.distortion, unit


def _read_recording(path: Path) -> "tuple[Image, np.ndarray, Intrinsics]":
    from twincell.real_robot.drivers.realsense import RealSense

    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with contextlib.closing(RealSense.play(path)) as camera:
        return *camera.capture(), camera.intrinsics
