"""Draws meshes with materials, under lamps that cast shadows, as a camera exposes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from twincell.envs.devices import Frame, Image
from twincell.envs.geometry import Array, Intrinsics, Pose, Vector, invert, look_at
from twincell.envs.render import lighting, raster
from twincell.envs.render.mesh import Mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.render.textures import textures

_MAP, _MAP_SPAN, _LAMP_DISTANCE = 96, 0.1, 1.0  # a shadow map's side in texels and in metres; and metres
_MAP_PINHOLE = np.array([_MAP * _LAMP_DISTANCE / _MAP_SPAN] * 2 + [(_MAP - 1) / 2] * 2)
_MAP_MATRIX = np.array([(_MAP_PINHOLE[0], 0, _MAP_PINHOLE[2]), (0, _MAP_PINHOLE[1], _MAP_PINHOLE[3]), (0, 0, 1)])


class Material(NamedTuple):
    """How a surface reflects light. Colours are linear RGB.

    Attributes:
        color: The albedo, or a metal's tint.
        metalness: From 0 to 1.
        reflectance: Of its clear coat.
        shininess: The narrowness of its highlights, from 1 to some hundreds.
        texture: An index into `textures()`, or -1.
        ink: The colour where that texture is 1.
        mapping: The cosine and sine of the texture's turn, each times its repeats per metre; then its shift.
    """

    color: Vector
    metalness: float = 0.0
    reflectance: float = 0.04
    shininess: float = 10.0
    texture: int = -1
    ink: Vector = (0.0, 0.0, 0.0)
    mapping: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 0.0)


class Lamp(NamedTuple):
    """A distant light: the unit vector towards it, its RGB, and the blur of its shadows (mm, roughly)."""

    direction: Vector
    color: Vector
    blur: float


@dataclass(frozen=True, kw_only=True)
class Lighting:
    """A room's light, along the axes of `ShadedRenderer.base_from_focus`.

    Attributes:
        lamps: One or more.
        sky: The unit vector towards the brighter half of the room.
        ambient: Its RGB.
        patches: The wave vector of the bright and dark patches that glossy surfaces mirror.
        phase: Of that wave (rad).
        contrast: Of those patches, from 0 to 1.
        occlusion: How strongly corners are darkened.
    """

    lamps: Sequence[Lamp] = (Lamp((0.0, 0.0, 1.0), (0.6, 0.6, 0.6), 1.0),)
    sky: Vector = (0.0, 0.0, 1.0)
    ambient: Vector = (0.5, 0.5, 0.5)
    patches: Vector = (0.0, 0.0, 0.0)
    phase: float = 0.0
    contrast: float = 0.0
    occlusion: float = 2.0


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """What a camera makes of radiance.

    Attributes:
        level: The mean linear brightness for which its automatic exposure aims.
        most_gain: The limit of that automatic exposure.
        balance: The gain of red, green and blue.
        gamma: Of its tone curve.
        blur: Standard deviation, in image widths.
    """

    level: float = 0.2
    most_gain: float = 8.0
    balance: Vector = (1.0, 1.0, 1.0)
    gamma: float = 2.2
    blur: float = 0.0

    def develop(self, radiance: np.ndarray) -> Image:
        """The 8-bit image."""
        if self.blur:
            radiance = cv2.GaussianBlur(radiance, (0, 0), self.blur * radiance.shape[1])
        gain = min(self.most_gain, self.level / float(radiance.mean() + 1e-9))
        linear = cv2.transform(radiance, np.diag(gain * np.array(self.balance)))
        return np.asarray(cv2.convertScaleAbs(np.power(linear + 1e-9, 1 / self.gamma), alpha=255), np.uint8)


class ShadedRenderer(Renderer):
    """A `Renderer` that takes `materials` and `lighting` in place of `tints` and `light`. It is several times slower.

    Attributes:
        materials: One for each mesh, which the mesh's own colours multiply.
        lighting: The room's.
        base_from_focus: Shadows are drawn within 5 cm of its origin.
        exposure: The camera's.
    """

    def __init__(self, meshes: Sequence[Mesh]) -> None:
        super().__init__(meshes)
        self.materials: Sequence[Material] = [Material((0.5, 0.5, 0.5))] * len(meshes)
        self.lighting, self.base_from_focus, self.exposure = Lighting(), np.eye(4), Exposure()
        self._mesh_of_face = np.repeat(np.arange(len(meshes), dtype=np.int32), [len(each.faces) for each in meshes])
        self._face_colors = self._surface[self._faces[:, 0], 6:9]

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
        assert backdrop is None
        room, mappings = self.lighting, np.array([each.mapping for each in self.materials])
        camera_from_focus = invert(base_from_camera) @ self.base_from_focus
        turn = camera_from_focus[:3, :3]
        maps, views = np.empty((len(room.lamps), _MAP, _MAP), np.float32), np.empty((len(room.lamps), 12))
        unused = np.empty((1, _MAP, _MAP), np.int32)
        for index, lamp in enumerate(room.lamps):
            base_from_lamp = self.base_from_focus @ _lamp_pose(lamp.direction)
            vertices = self._project(mappings, base_from_lamp, _MAP_PINHOLE)
            raster.find_nearest(vertices, self._faces, 0.01, 20.0, maps[index : index + 1], unused, self._planes)
            views[index] = (_MAP_MATRIX @ (invert(base_from_lamp) @ base_from_camera)[:3]).ravel()

        pinhole, buffers = self._prepare(intrinsics, antialias)
        vertices = self._project(mappings, base_from_camera, pinhole)
        raster.find_nearest(vertices, self._faces, float(near), float(far), *buffers)
        shading = lighting.Shading(
            pinhole,
            self._mesh_of_face,
            self._face_colors,
            np.array([(*m.color, *m.ink, m.texture, m.metalness, m.reflectance, m.shininess) for m in self.materials]),
            textures(),
            np.array([(*(turn @ lamp.direction), *lamp.color, lamp.blur) for lamp in room.lamps]),
            views,
            maps,
            np.array([turn @ room.sky, room.ambient, turn @ room.patches, (room.phase, room.contrast, room.occlusion)]),
        )
        depth = np.where(self._nearest[0] >= 0, 1 / self._nearness[0], np.float32(0))
        return Frame(self.exposure.develop(lighting.shade(*buffers, shading)), depth)

    def _project(self, mappings: Array, base_from_camera: Pose, pinhole: Array) -> Array:
        return lighting.project(self._surface, self._starts, self.poses, mappings, invert(base_from_camera), pinhole)


def _lamp_pose(direction: Vector) -> Pose:
    x, y, z = direction
    across = (1.0, 0.0, 0.0) if abs(x) < 0.7 else (0.0, 1.0, 0.0)
    return look_at((_LAMP_DISTANCE * x, _LAMP_DISTANCE * y, _LAMP_DISTANCE * z), (0.0, 0.0, 0.0), across)
