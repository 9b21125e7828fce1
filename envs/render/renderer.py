"""Draws meshes through a pinhole camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twincell.envs.devices import Frame
from twincell.envs.geometry import Array, Intrinsics, Pose, Vector, invert
from twincell.envs.render import raster
from twincell.envs.render.mesh import Mesh, merge


@dataclass(frozen=True, kw_only=True)
class Light:
    """One distant light that casts no shadows, and an even glow.

    Attributes:
        direction: A unit vector towards the light, in the base frame.
        color: Its RGB.
        ambient: The glow's RGB.
        background: RGB in [0, 1] where the camera sees nothing.
    """

    direction: Vector = (0.36, -0.48, 0.8)
    color: Vector = (0.6, 0.6, 0.6)
    ambient: Vector = (0.45, 0.45, 0.45)
    background: Vector = (0.86, 0.89, 0.93)


class Renderer:
    """A fixed set of meshes, which may move and change colour between frames.

    Attributes:
        meshes: What it draws.
        poses: `base_from_mesh` for each mesh; write to it to move one.
        tints: RGB that multiplies each mesh's colours; write to it to recolour one.
        light: The lighting.
    """

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        self.meshes = tuple(meshes)
        self.poses = np.tile(np.eye(4), (len(meshes), 1, 1))
        self.tints = np.ones((len(meshes), 3))
        self.light = Light()

        whole = merge(meshes)
        uv = np.concatenate([np.zeros((len(mesh.vertices), 2)) if mesh.uv is None else mesh.uv for mesh in meshes])
        self._surface = np.hstack([whole.vertices, whole.normals, whole.colors, uv])
        self._faces = whole.faces.astype(np.int32)
        self._starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)], dtype=np.int32)

        images = [np.zeros((0, 0, 3), np.uint8) if mesh.texture is None else mesh.texture for mesh in meshes]
        self._texels = np.concatenate([image.reshape(-1, 3) for image in images])
        heights, widths = np.array([image.shape[:2] for image in images]).T
        extents = np.column_stack([np.cumsum(heights * widths) - heights * widths, widths, heights])
        self._textures = np.repeat(extents.astype(np.int32), [len(mesh.faces) for mesh in meshes], axis=0)

        # Kept between frames: fresh pages would cost more than drawing into them.
        self._planes = np.empty((len(self._faces), 6, 3), np.float32)
        self._nearness, self._nearest = np.empty((0, 0, 0), np.float32), np.empty((0, 0, 0), np.int32)

    def render(
        self,
        intrinsics: Intrinsics,
        base_from_camera: Pose,
        *,
        antialias: bool = True,
        near: float = 0.01,
        far: float = 20.0,
        backdrop: Frame | None = None,
    ) -> Frame:
        """Draws what lies between `near` and `far` (m). Depth is that of each pixel's centre, and is never blended.

        A `backdrop` is a frame of other meshes from the same camera, which saves drawing what never moves again. There
        is no anti-aliasing over one.
        """
        pinhole, buffers = self._prepare(intrinsics, antialias and not backdrop)
        light = np.array([self.light.direction, self.light.color, self.light.ambient, self.light.background], float)
        view = invert(base_from_camera)
        lit = raster.light_vertices(self._surface, self._starts, self.poses, self.tints, view, pinhole, light)
        raster.find_nearest(lit, self._faces, float(near), float(far), *buffers)
        if backdrop:
            frame = Frame(backdrop.color.copy(), backdrop.depth.copy())
        else:
            shape = intrinsics.height, intrinsics.width
            frame = Frame(np.empty((*shape, 3), np.uint8), np.empty(shape, np.float32))
        raster.shade(*buffers, self._textures, self._texels, 255 * light[3], *frame, bool(backdrop))
        return frame

    def _prepare(
        self, intrinsics: Intrinsics, antialias: bool
    ) -> tuple[Array, tuple[raster.Singles, raster.Indices, raster.Singles]]:
        """The pinhole and the buffers, as `raster` takes them."""
        shape = (len(raster.SAMPLES) if antialias else 1, intrinsics.height, intrinsics.width)
        if self._nearest.shape != shape:
            self._nearness, self._nearest = np.empty(shape, np.float32), np.empty(shape, np.int32)
        pinhole = np.array([intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy], float)
        return pinhole, (self._nearness, self._nearest, self._planes)
