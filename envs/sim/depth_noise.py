"""What a stereo depth camera such as a D435 does to a perfect depth image. The sizes are our choices."""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from twincell.envs.geometry import Intrinsics
from twincell.envs.jit import jit
from twincell.envs.noise import ROUGHNESS, WOBBLE
from twincell.envs.ranges import Sampler

Singles = NDArray[np.float32]

_CLIFF = 0.01  # m between neighbouring pixels, beside which readings are often lost
_LOST_AT_CLIFF, _LOST_ANYWHERE = 0.3, 2.6  # levels of a unit normal field: 38% and 0.5% of pixels
_BASELINE = 0.05  # m between a D435's two imagers
_SIDE = 1024  # pixels
_SCALE = 0.02  # the datasheet's accuracy, as a share of the distance
_BOW = 0.012  # 1/m: 5 mm in the corners of a D435's colour image at 1 m, which is the bias that Intel expects there
_UNFITTED = 0.1  # the share of both that a fit to the board alone, or the table alone, leaves on the virtual cell
_OFF_AXIS = 0.1  # tangent of the angle to the bow's middle


class DepthBias(NamedTuple):
    """The error that one camera makes in every frame.

    Attributes:
        scale: The share by which it reads long.
        bow: How far a flat table seems to curve away (m), at a distance of 1 m and 1 m from the bow's middle. It is
            an error in disparity, so it grows with the square of the distance.
        x: Where that middle is, at 1 m along the camera's axis (m).
        y: Where it is down the image (m).
    """

    scale: float
    bow: float
    x: float = 0.0
    y: float = 0.0

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Self:
        """That of a camera within its datasheet."""
        return cls(*(rng.uniform(-1, 1, 4) * (_SCALE, _BOW, _OFF_AXIS, _OFF_AXIS)).tolist())

    @classmethod
    def sample(cls, rng: np.random.Generator, sampler: Sampler) -> Self | None:
        """An episode's: a calibrated camera's under `randomize="wide"`, or one from a user's ranges, or else none."""
        own = cls.draw(rng).calibrated() if sampler.preset == "wide" else cls(0.0, 0.0)
        scale, bow = sampler.unless_given("depth_scale", own.scale), sampler.unless_given("depth_bow", own.bow)
        return own._replace(scale=scale, bow=bow) if scale or bow else None

    def calibrated(self) -> Self:
        """What is left of it once a cell has fitted its camera's depth."""
        return self._replace(scale=_UNFITTED * self.scale, bow=_UNFITTED * self.bow)

    def applied(self, depth: Singles, intrinsics: Intrinsics) -> Singles:
        """A true depth image (m, 0 where missing) as this camera reads it."""
        x = (intrinsics.rays(np.arange(intrinsics.width), 0)[:, 0] - self.x).astype(np.float32)
        y = (intrinsics.rays(0, np.arange(intrinsics.height))[:, 1] - self.y).astype(np.float32)
        biased: Singles = depth * (1 + self.scale + depth * np.add.outer(self.bow * y * y, self.bow * x * x))
        return biased


class DepthNoise(NamedTuple):
    """The size of the error that differs from frame to frame.

    Attributes:
        roughness: A reading's standard deviation at 1 m (m).
        wobble: That of an edge's position (pixels).
        at_cliff: The level of a unit normal field above which readings are lost beside an edge.
        anywhere: The level above which they are lost elsewhere.
    """

    roughness: float = ROUGHNESS
    wobble: float = WOBBLE
    at_cliff: float = _LOST_AT_CLIFF
    anywhere: float = _LOST_ANYWHERE

    @classmethod
    def sample(cls, sampler: Sampler) -> Self:
        """An episode's."""
        normal, holes = NormalDist(), sampler.draw("depth_holes")

        def level(usual: float) -> float:
            share = min(0.99, holes * normal.cdf(-usual))
            return usual if holes == 1 else -normal.inv_cdf(share) if share else math.inf

        sizes = sampler.draw("depth_noise"), sampler.draw("depth_edge_noise")
        return cls(*sizes, level(_LOST_AT_CLIFF), level(_LOST_ANYWHERE))


@functools.cache
def _field() -> Singles:
    """Unit normal noise, smooth over a few pixels, that each frame enters at random offsets."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).standard_normal((_SIDE, _SIDE), np.float32), (0, 0), 2.0)
    return np.asarray(noise / noise.std(), np.float32)


@jit
def _spoil(depth: Singles, field: Singles, starts: NDArray[np.int64], sizes: tuple[float, ...]) -> Singles:
    roughness, wobble, at_cliff, anywhere = sizes
    height, width = depth.shape
    noisy, last = np.empty_like(depth), _SIDE - 1
    for v in range(height):
        rough, loss = field[(v + starts[0]) & last], field[(v + starts[1]) & last]
        sideways, down = field[(v + starts[2]) & last], field[(v + starts[3]) & last]
        for u in range(width):
            row = min(height - 1, max(1, int(v + 0.5 + wobble * down[(u + starts[4]) & last])))
            column = min(width - 1, max(1, int(u + 0.5 + wobble * sideways[(u + starts[5]) & last])))
            z = depth[row, column]
            cliff = max(abs(z - depth[row, column - 1]), abs(z - depth[row - 1, column])) > _CLIFF
            lost = loss[(u + starts[6]) & last] > (at_cliff if cliff else anywhere)
            noisy[v, u] = 0.0 if lost else z + roughness * z * z * rough[(u + starts[7]) & last]
    return noisy


def add_depth_noise(depth: Singles, rng: np.random.Generator, noise: DepthNoise | None = None) -> Singles:
    """A depth image (m, 0 where missing) with a rough surface, ragged edges and holes."""
    return _spoil(depth, _field(), rng.integers(_SIDE, size=8), tuple(noise or DepthNoise()))


@jit
def add_shadows(depth: Singles, fx: float) -> None:
    """Removes, in place, the readings that the second imager cannot see: a band to the left of each nearer object."""
    disparity = np.float32(fx * _BASELINE)
    seen_at = np.empty(depth.shape[1], np.float32)
    for row in depth:
        for u in range(len(row)):
            seen_at[u] = np.float32(u) - disparity / row[u] if row[u] > 0 else np.float32(u)
        leftmost = np.float32(np.inf)
        for u in range(len(row) - 1, -1, -1):
            if seen_at[u] > leftmost:
                row[u] = 0.0
            else:
                leftmost = seen_at[u]
