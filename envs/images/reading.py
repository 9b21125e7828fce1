"""Reads colour and depth images as cameras' programs save them."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, ImageFileDirectory_v2

from twincell.envs.devices import Image
from twincell.envs.errors import InputError
from twincell.envs.files import read_file

DEPTH_SUFFIXES = (".png", ".tif", ".tiff", ".npy")
COLOR_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".npy")
SIDES = (32, 8192)  # pixels, at least and at most
_MOST_BYTES = 600_000_000
_MEDIAN = (0.1, 10.0)  # m: where an image's middle reading has to lie. Metres and millimetres cannot both put it there
_NEAREST = 3.0  # m. With nothing nearer, the counts are likelier to be finer than millimetres, as a D405's are
_FURTHEST = 30.0  # m, past which a reading is a camera's code for none, such as 65535


def read_depth(path: Path, unit: float | None = None) -> NDArray[np.float32]:
    """A depth image in metres, with 0 where a reading is 0, negative, infinite or NaN.

    Args:
        path: A 16-bit PNG, a TIFF or an NPY.
        unit: Metres for each count. By default 1 or 0.001, whichever puts the scene within a camera's range.
    """
    counts = _read(path, "depth", DEPTH_SUFFIXES)
    if counts.ndim != 2 or counts.dtype.itemsize < 2:
        found = f"{counts.dtype.itemsize * 8} bits" if counts.ndim == 2 else f"{counts.shape[2]} channels"
        raise InputError(
            f"{path} has {found}, so it is a picture and not depth; save the raw depth, in 16 bits or more"
        )
    valid = np.isfinite(counts) & (counts > 0) & (counts != 65535 if counts.dtype.kind == "u" else True)
    if not valid.any():
        raise InputError(f"{path} has no depth readings; check that the camera is not covered or too close")
    median = float(np.median(counts[valid]))
    units = [each for each in ([1.0, 0.001] if unit is None else [unit]) if _MEDIAN[0] <= median * each < _MEDIAN[1]]
    if not units:
        reading = "in either metres or millimetres" if unit is None else f"in units of {unit:g} m"
        raise InputError(
            f"{path} has a median depth of {median:g}, which is not {_MEDIAN[0]:g} to {_MEDIAN[1]:g} m {reading}; "
            "give the right depth unit"
        )
    if unit is None and (nearest := np.quantile(counts[valid], 0.05) * units[0]) > _NEAREST:
        raise InputError(f"{path} would show nothing nearer than {nearest:.1f} m; give its depth unit, such as 0.0001")
    metres = np.where(valid, counts, 0).astype(float) * units[0]
    return np.where(metres < _FURTHEST, metres, 0.0).astype(np.float32)


def read_color(path: Path) -> Image:
    """An RGB image. Grey, a palette, transparency and 16 bits are converted."""
    values = _read(path, "colour", COLOR_SUFFIXES)
    if values.ndim == 2 and values.dtype.itemsize > 1:
        raise InputError(f"{path} has one channel of {values.dtype}, so it is depth and not colour; check the order")
    if values.dtype != np.uint8:
        values = np.nan_to_num(values)
        full = 1.0 if values.max() <= 1 else 255.0 if values.max() <= 255 else 65535.0
        values = (values / full * 255).round().clip(0, 255)
    channels = np.atleast_3d(values)
    return np.ascontiguousarray(channels[..., [0, 1, 2] if channels.shape[2] > 2 else [0, 0, 0]], np.uint8)


def check_size(path: Path, image: np.ndarray, other: Path, width: int, height: int) -> None:
    """Refuses an image that is not of the size that another file has or states."""
    if image.shape[:2] != (height, width):
        raise InputError(
            f"{path} is {image.shape[1]}×{image.shape[0]} pixels, but {other} has {width}×{height}; "
            "save colour and depth aligned, at one size"
        )


def _read(path: Path, what: str, suffixes: tuple[str, ...]) -> np.ndarray:
    """Height × width, with a last axis only for 2 to 4 channels. The size is checked before any pixel is decoded."""
    content = read_file(path, f"{what} image", suffixes, _MOST_BYTES)
    suffix = path.suffix.lower()
    try:
        with warnings.catch_warnings(action="ignore"):
            shape, decode = (_npy if suffix == ".npy" else _tiff if suffix.startswith(".tif") else _picture)(content)
            sides = [side for side in shape if side != 1]
            if len(sides) not in (2, 3) or max(sides[2:], default=0) > 4:
                raise InputError(f"{path} has the shape {shape}, and is not one image of height × width")
            if min(sides[:2]) < SIDES[0] or max(sides[:2]) > SIDES[1]:
                raise InputError(
                    f"{path} is {sides[1]}×{sides[0]} pixels, and each side must be from {SIDES[0]} to {SIDES[1]}"
                )
            values = np.squeeze(decode())
    except InputError:
        raise
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path} has too many pixels: each side must be at most {SIDES[1]}") from None
    except Exception:  # each decoder raises whatever the bad bytes lead it to
        values = np.array(None)
    if values.dtype.kind not in "buif":
        raise InputError(f"{path} is cut short, damaged or not {suffix[1:].upper()} at all; save or copy it again")
    return values


_Lazy = tuple[tuple[int, ...], Callable[[], np.ndarray]]


def _npy(content: bytes) -> _Lazy:
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    return array.shape, lambda: array


def _picture(content: bytes) -> _Lazy:
    image = PIL.Image.open(io.BytesIO(content))
    return image.size[::-1], lambda: np.asarray(image if image.mode[0] in "IFL" else image.convert("RGB"))


def _tiff(content: bytes) -> _Lazy:
    """Through OpenCV, since Pillow reads no 64-bit floats."""
    stream = io.BytesIO(content)
    tags = ImageFileDirectory_v2(stream.read(16 if b"+" in content[2:4] else 8))
    stream.seek(tags.next)
    tags.load(stream)

    def decode() -> np.ndarray:
        level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
        try:
            image = np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))
        finally:
            cv2.utils.logging.setLogLevel(level)
        return image[..., 2::-1] if image.ndim == 3 else image

    return (tags[IMAGELENGTH], tags[IMAGEWIDTH]), decode
