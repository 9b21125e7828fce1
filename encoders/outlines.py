"""The fixed first stage of the assembly image encoder. In torch it would cost more than all the convolutions."""

import math

import numpy as np

from twincell.envs.jit import jit

_LOG = np.log(np.arange(256, dtype=np.float32) / 255 + 0.08)  # the offset keeps dark pixels' noise small


@jit
def outlines(images: np.ndarray, relative: bool = False) -> np.ndarray:
    """Edge strength along both diagonals, and relative brightness: much the same whatever the parts' colours.

    Takes N×H×W×3 bytes, and gives N×H×W×3 floats of about unit size. With `relative`, they are also scaled by the
    image's own contrast, so that black on black shows.
    """
    count, height, width, _ = images.shape
    result = np.empty((count, height, width, 3), np.float32)
    log, raw = np.empty((3, height + 1, width + 1), np.float32), np.empty((3, height, width), np.float32)
    for image in range(count):
        for row in range(height + 1):
            for column in range(width + 1):
                for channel in range(3):
                    log[channel, row, column] = _LOG[
                        images[image, min(row, height - 1), min(column, width - 1), channel]
                    ]
        for row in range(height):
            for column in range(width):
                falling = rising = brightness = np.float32(0)
                for channel in range(3):
                    falling += abs(log[channel, row + 1, column + 1] - log[channel, row, column])
                    rising += abs(log[channel, row + 1, column] - log[channel, row, column + 1])
                    brightness += log[channel, row, column]
                raw[0, row, column], raw[1, row, column], raw[2, row, column] = falling, rising, brightness
        mean = log.mean()
        usual = np.float32(3 * raw[:2].mean() + 0.1) if relative else np.float32(0)
        gain = 1 / math.sqrt(raw[2].var() / 9 + 0.01) if relative else 2.0
        for row in range(height):
            for column in range(width):
                for diagonal in range(2):
                    edge = raw[diagonal, row, column]
                    strength = 3 * edge / (usual + edge) - 0.8 if relative else 3 * edge / math.sqrt(1 + edge * edge)
                    result[image, row, column, diagonal] = strength
                result[image, row, column, 2] = gain * (raw[2, row, column] / 3 - mean)
    return result
