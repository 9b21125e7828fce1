"""Generated patterns for surfaces: print, vents, grain and dirt."""

import functools
import string

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 128  # texels
PRINTS, GRAINS = range(64), range(64, 128)  # indices of the patterns with sharp marks, and of those without


@functools.cache
def textures() -> NDArray[np.float32]:
    """Square patterns that repeat, from 0 to 1. They are the same in every process."""
    rng = np.random.default_rng(0)
    return np.array([*(_print(rng) for _ in PRINTS), *(_grain(rng) for _ in GRAINS)], np.float32)


def _print(rng: np.random.Generator) -> np.ndarray:
    """Lettering, frames, lines and symbols; or rows of holes, slots or stripes."""
    page = np.zeros((SIDE, SIDE), np.uint8)
    if rng.random() < 0.25:
        rows, columns = np.indices(page.shape) / SIDE
        down, across = (np.abs(each * rng.integers(1, 14) % 1 - 0.5) for each in (rows, columns))
        shape = np.hypot(down, across) if rng.random() < 0.4 else np.maximum(down, rng.random() * across)
        page[shape < rng.uniform(0.12, 0.42)] = 255
    else:
        for _ in range(rng.integers(3, 16)):
            (x, y), (width, height) = rng.integers(0, SIDE, 2).tolist(), rng.integers(4, 50, 2).tolist()
            kind, stroke, ink = rng.random(), int(rng.integers(1, 3)), int(rng.integers(130, 256))
            if kind < 0.55:
                text = "".join(rng.choice(list(string.ascii_uppercase + string.digits + "  "), rng.integers(1, 9)))
                cv2.putText(page, text, (x - 20, y), cv2.FONT_HERSHEY_SIMPLEX, rng.uniform(0.25, 0.6), ink, stroke)
            elif kind < 0.75:
                cv2.rectangle(page, (x, y), (x + width, y + height), ink, stroke if rng.random() < 0.6 else -1)
            elif kind < 0.9:
                cv2.circle(page, (x, y), width // 3, ink, stroke if rng.random() < 0.6 else -1)
            else:
                cv2.line(page, (0, y), (SIDE, y), ink, stroke)
    # A texel is smaller than a pixel, and nothing else filters it.
    return cv2.GaussianBlur(page, (0, 0), 0.7) / 255


def _grain(rng: np.random.Generator) -> np.ndarray:
    """Noise with a falling spectrum: mottled, or stretched into brush marks and wood grain."""
    frequencies = np.fft.fftfreq(SIDE)
    spread = np.hypot(frequencies[:, None] * (rng.uniform(5, 40) if rng.random() < 0.4 else 1), frequencies)
    spectrum = np.fft.fft2(rng.normal(size=(SIDE, SIDE))) / (spread + 0.01) ** rng.uniform(0.5, 2)
    noise = np.fft.ifft2(spectrum).real
    pattern: np.ndarray = 0.5 + 0.5 * np.tanh((noise - noise.mean()) / noise.std() * rng.uniform(0.4, 1.5))
    return pattern
