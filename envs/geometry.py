"""Rigid transforms and the pinhole camera.

Everything is in SI units. A pose is a 4×4 float64 matrix named for both of its frames: `base_from_tool` takes
points from the tool frame to the base frame.

- **base:** the UR controller's base frame, z up.
- **tool:** at the tool centre point, z pointing out of the gripper.
- **camera:** x right, y down, z forward, as in OpenCV. Whole pixel coordinates are the centres of pixels.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twincell.envs import rigid
from twincell.envs.jit import fused, jit

Array: TypeAlias = NDArray[np.float64]
Pose: TypeAlias = NDArray[np.float64]
Vector: TypeAlias = rigid.Vector

norm = rigid.norm


# Compiled code calls these, which scipy's rotations cannot serve.
@fused
def rotate(matrix: Array, v: Vector) -> Vector:
    """Turns a vector by the upper-left 3×3 block of `matrix`."""
    return (
        matrix[0, 0] * v[0] + matrix[0, 1] * v[1] + matrix[0, 2] * v[2],
        matrix[1, 0] * v[0] + matrix[1, 1] * v[1] + matrix[1, 2] * v[2],
        matrix[2, 0] * v[0] + matrix[2, 1] * v[1] + matrix[2, 2] * v[2],
    )


@jit
def dot(a: Vector, b: Vector) -> float:
    """The dot product."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit
def plus(a: Vector, scale: float, b: Vector) -> Vector:
    """`a + scale * b`."""
    return a[0] + scale * b[0], a[1] + scale * b[1], a[2] + scale * b[2]


@fused
def cross(a: Vector, b: Vector) -> Vector:
    """The cross product."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit
def as_pose(transform: rigid.Rigid) -> Pose:
    """The array for one of `rigid.py`'s transforms."""
    pose = np.empty((4, 4))
    rigid.write(pose, transform)
    return pose


@jit
def as_array(value: rigid.Spatial) -> Array:
    """The linear part, then the angular."""
    six = np.empty(6)
    rigid.write_spatial(six, value)
    return six


@jit
def compose(a_from_b: Pose, b_from_c: Pose) -> Pose:
    """The product of two poses, for compiled code, where `@` would load a BLAS."""
    return as_pose(rigid.compose(rigid.read(a_from_b), rigid.read(b_from_c)))


@jit
def invert(a_from_b: Pose) -> Pose:
    """Returns `b_from_a`."""
    return as_pose(rigid.invert(rigid.read(a_from_b)))


@jit
def from_vector(vector: Array) -> Pose:
    """The pose for a position followed by a rotation vector (axis times angle), as UR controllers write poses."""
    return as_pose(rigid.from_vector(rigid.read_spatial(vector)))


@jit
def to_vector(pose: Pose) -> Array:
    """The inverse of `from_vector`, with an angle of at most π."""
    return as_array(rigid.to_vector(rigid.read(pose)))


@jit
def displacement(base_from_a: Pose, base_from_b: Pose) -> Array:
    """Where frame b lies as seen from frame a: a position and a rotation vector along a's axes."""
    return as_array(rigid.displacement(rigid.read(base_from_a), rigid.read(base_from_b)))


def make_pose(position: ArrayLike = (0.0, 0.0, 0.0), rotation: ArrayLike = (0.0, 0.0, 0.0)) -> Pose:
    """The pose with this position (m) and rotation vector (rad)."""
    vector = np.empty(6)
    vector[:3], vector[3:] = position, rotation
    return from_vector(vector)


def moved(points: Array, a_from_b: Pose) -> Array:
    """Takes points (... × 3) from frame b to frame a."""
    return points @ a_from_b[:3, :3].T + a_from_b[:3, 3]


def at_height(pose: Pose, z: float) -> Pose:
    """A pose moved straight up or down to a z (m)."""
    result = pose.copy()
    result[2, 3] = z
    return result


def pointing_down(position: ArrayLike, yaw: float = 0.0) -> Pose:
    """A pose whose z axis points at the table and whose x axis is `yaw` radians from the base's."""
    return make_pose(position, (math.pi * math.cos(yaw / 2), math.pi * math.sin(yaw / 2), 0.0))


def look_at(eye: ArrayLike, target: ArrayLike, up: ArrayLike = (0.0, 0.0, 1.0)) -> Pose:
    """The pose of a camera at `eye` that faces `target`, with `up` towards the top of its image."""
    forward = np.asarray(target, float) - np.asarray(eye, float)
    right = cross(tuple(forward), tuple(np.asarray(up, float)))
    if not any(right):
        raise ValueError(f"`up` must lie across the line of sight {forward.tolist()}, not be {up!r}")
    axes = np.array([right, cross(tuple(forward), right), forward]).T
    result = make_pose(eye)
    result[:3, :3] = axes / np.linalg.norm(axes, axis=0)
    return result


@dataclass(frozen=True, kw_only=True)
class Intrinsics:
    """A pinhole camera, in pixels."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @property
    def matrix(self) -> Array:
        """The camera matrix, as OpenCV takes it."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def cropped(self, left: int, top: int, side: int, size: int) -> "Intrinsics":
        """The camera that sees the square of `side` pixels at (`left`, `top`), resized to `size` pixels."""
        scale = size / side
        return Intrinsics(
            width=size,
            height=size,
            fx=self.fx * scale,
            fy=self.fy * scale,
            cx=(self.cx - left + 0.5) * scale - 0.5,
            cy=(self.cy - top + 0.5) * scale - 0.5,
        )

    def resized(self, width: int, height: int) -> "Intrinsics":
        """The camera that sees the same with another number of pixels."""
        across, down = width / self.width, height / self.height
        return Intrinsics(
            width=width,
            height=height,
            fx=self.fx * across,
            fy=self.fy * down,
            cx=(self.cx + 0.5) * across - 0.5,
            cy=(self.cy + 0.5) * down - 0.5,
        )

    def project(self, points: Array) -> Array:
        """Pixel coordinates (..., 2) of points (..., 3) in the camera frame."""
        pixels: Array = points[..., :2] / points[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels

    def rays(self, u: ArrayLike, v: ArrayLike) -> Array:
        """The points (..., 3) that columns `u` and rows `v` show at 1 m along the camera's axis."""
        x, y = np.subtract(u, self.cx) / self.fx, np.subtract(v, self.cy) / self.fy
        return np.stack(np.broadcast_arrays(x, y, 1.0), axis=-1)
