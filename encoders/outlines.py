"""The fixed first stage of the assembly image encoder. In torch it would cost more than all the convolutions."""

import math

import numpy as np

from twincell.envs.jit import jit

_LOG = np.log(np.arange(256, dtype=np.float32) / 255 + 0.08)  # the offset keeps dark pixels' noise small


@jit
def outlines(images: np.ndarray) -> np.ndarray:
    """Edge strength along both diagonals, and relative brightness: much the same whatever the parts' colours.

    Takes N×H×W×3 bytes, and gives N×H×W×3 floats of about unit size.
    """
    count, height, width, _ = images.shape
    result = np.empty((count, height, width, 3), np.float32)
    log = np.empty((3, height + 1, width + 1), np.float32)
    for image in range(count):
        for row in range(height + 1):
            for column in range(width + 1):
                for channel in range(3):
                    log[channel, row, column] = _LOG[
                        images[image, min(row, height - 1), min(column, width - 1), channel]
                    ]
        mean = log.mean()
        for row in range(height):
            for column in range(width):
                falling = rising = brightness = np.float32(0)
                for channel in range(3):
                    falling += abs(log[channel, row + 1, column + 1] - log[channel, row, column])
                    rising += abs(log[channel, row + 1, column] - log[channel, row, column + 1])
                    brightness += log[channel, row, column]
                result[image, row, column, 0] = 3 * falling / math.sqrt(np.float32(1) + falling * falling)
                result[image, row, column, 1] = 3 * rising / math.sqrt(np.float32(1) + rising * rising)
                result[image, row, column, 2] = 2 * (brightness / 3 - mean)
    return result
