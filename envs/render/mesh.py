"""Triangle meshes to draw, and the primitives that scenes are built from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twincell.envs.devices import Image
from twincell.envs.geometry import Array, Pose, look_at


@dataclass(frozen=True, kw_only=True, eq=False)
class Mesh:
    """A surface, seen only from the side on which its triangles run anticlockwise.

    Attributes:
        vertices: n × 3 (m).
        normals: n × 3 unit vectors. Triangles that share vertices are shaded smoothly.
        faces: m × 3 indices.
        colors: n × 3 RGB in [0, 1].
        uv: n × 2 texture coordinates, with (0, 0) at the texture's top-left corner. The texture repeats.
        texture: An RGB image that multiplies the colours.
    """

    vertices: Array
    normals: Array
    faces: NDArray[np.int64]
    colors: Array
    uv: Array | None = None
    texture: Image | None = None

    def placed(self, pose: Pose) -> "Mesh":
        """This mesh, moved by `pose`."""
        rotation = pose[:3, :3].T
        return replace(self, vertices=self.vertices @ rotation + pose[:3, 3], normals=self.normals @ rotation)

    def tinted(self, color: ArrayLike) -> "Mesh":
        """This mesh, with its colours multiplied by an RGB."""
        return replace(self, colors=self.colors * np.asarray(color))

    def aimed(self, origin: ArrayLike, direction: ArrayLike) -> "Mesh":
        """This mesh, moved to `origin` with its z axis along `direction`. Its turn about that axis is arbitrary."""
        across = np.eye(3)[np.abs(np.asarray(direction)).argmin()]
        return self.placed(look_at(origin, np.add(origin, direction), across))


def merge(meshes: Sequence[Mesh]) -> Mesh:
    """Several meshes as one, without their textures."""
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
    return Mesh(
        vertices=np.concatenate([mesh.vertices for mesh in meshes]),
        normals=np.concatenate([mesh.normals for mesh in meshes]),
        faces=np.concatenate([mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]),
        colors=np.concatenate([mesh.colors for mesh in meshes]),
    )


def quad(corners: ArrayLike, color: ArrayLike = 1.0, texture: Image | None = None) -> Mesh:
    """A flat four-sided patch, from its corners as seen from the front: top left, bottom left, and so on round."""
    vertices = np.asarray(corners, float)
    normal = np.cross(vertices[1] - vertices[0], vertices[2] - vertices[0])
    return Mesh(
        vertices=vertices,
        normals=np.tile(normal / np.linalg.norm(normal), (4, 1)),
        faces=np.array([[0, 1, 2], [0, 2, 3]]),
        colors=np.full((4, 3), color, float),
        uv=np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]]),
        texture=texture,
    )


def box(size: ArrayLike, center: ArrayLike = (0.0, 0.0, 0.0), color: ArrayLike = 1.0) -> Mesh:
    """An axis-aligned box with these full side lengths (m)."""
    sides = []
    for axis in range(3):
        for sign in (1, -1):
            corners = np.roll([(sign, -1, -1), (sign, 1, -1), (sign, 1, 1), (sign, -1, 1)][::sign], axis, axis=1)
            sides.append(quad(corners * np.asarray(size, float) / 2 + np.asarray(center, float), color))
    return merge(sides)


def revolve(profile: ArrayLike, color: ArrayLike = 1.0, segments: int = 24) -> Mesh:
    """A smooth surface of revolution about z, from (radius, z) points that run from bottom to top.

    Repeat a point to make a sharp edge there.
    """
    points = np.asarray(profile, float)
    tangents = np.gradient(points, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    angles = np.linspace(0, 2 * np.pi, segments, endpoint=False)

    def revolved(radial: Array, axial: Array) -> Array:
        around = [np.outer(radial, np.cos(angles)), np.outer(radial, np.sin(angles))]
        return np.stack([*around, np.outer(axial, np.ones(segments))], axis=-1).reshape(-1, 3)

    index = np.arange(len(points) * segments).reshape(-1, segments)
    beside = np.roll(index, -1, axis=1)
    lower = np.stack([index[:-1], beside[:-1], beside[1:]], axis=-1)
    upper = np.stack([index[:-1], beside[1:], index[1:]], axis=-1)
    # Triangles at a repeated point, or with a side on the axis, have no area.
    moves, off_axis = np.diff(points, axis=0).any(axis=1), points[:, 0] != 0
    return Mesh(
        vertices=revolved(points[:, 0], points[:, 1]),
        normals=revolved(tangents[:, 1], -tangents[:, 0]),
        faces=np.concatenate([lower[moves & off_axis[:-1]], upper[moves & off_axis[1:]]]).reshape(-1, 3),
        colors=np.full((index.size, 3), color, float),
    )


def cylinder(radius: float, bottom: float, top: float, color: ArrayLike = 1.0, segments: int = 24) -> Mesh:
    """A closed cylinder about z, between two heights (m)."""
    profile = [(0, bottom), (radius, bottom), (radius, bottom), (radius, top), (radius, top), (0, top)]
    return revolve(profile, color, segments)


def tube(path: Array, radius: float, segments: int = 8) -> Mesh:
    """A white open tube along points (n × 3, m) that lie in one plane through the z axis, and not all along it."""
    tangents = np.gradient(path, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    across = np.cross((0.0, 0.0, 1.0), path[-1] - path[0])
    across /= np.linalg.norm(across)
    straight = revolve(np.column_stack([np.ones(len(path)), np.arange(len(path))]), segments=segments)
    x, y = straight.normals.reshape(len(path), segments, 3).T[:2].swapaxes(1, 2)[..., None]
    normals = x * across + y * np.cross(tangents, across)[:, None]
    return replace(straight, vertices=(path[:, None] + radius * normals).reshape(-1, 3), normals=normals.reshape(-1, 3))


def rod(start: ArrayLike, end: ArrayLike, radius: float, color: ArrayLike = 1.0, segments: int = 24) -> Mesh:
    """A closed cylinder between two points (m)."""
    span = np.subtract(end, start)
    return cylinder(radius, 0.0, float(np.linalg.norm(span)), color, segments).aimed(start, span)
