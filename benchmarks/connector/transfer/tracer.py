"""Path-traces a scene with Mitsuba 3, in millimetres in the socket's frame."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from twincell.benchmarks.connector.transfer.denoiser import Denoiser
from twincell.benchmarks.connector.transfer.equipment import Equipment
from twincell.benchmarks.connector.transfer.shapes import Material, Solid
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, Intrinsics, Pose, make_pose

try:
    import drjit
    import mitsuba
except ImportError:
    raise InputError('Mitsuba is not installed; run `pip install ".[transfer]"` in the twincell folder') from None

# The LLVM variant saves a third of the time, but needs a system library, and aborts with Debian 12's usual one.
mitsuba.set_variant("scalar_rgb")
drjit.set_thread_count(1)  # scenes run side by side, and a picture then follows from its seed alone
mi: Any = mitsuba  # its classes appear only once a variant is set

_TEXTURE_SIZE = 80.0  # mm before a material's grain repeats
_MAP_SIZE = 64, 32
_SOCKET_FROM_MAP = make_pose(rotation=(-math.pi / 2, 0.0, 0.0))  # a map's y axis is its zenith
_CAMERA_FROM_SENSOR = np.diag([-1.0, -1.0, 1.0, 1.0])  # Mitsuba's x is to the left, and its y is up


class Tracer:
    """Holds a scene's meshes, and draws them as they are lit and posed."""

    def __init__(self, equipment: Equipment) -> None:
        self._map = np.array(mi.Bitmap(str(Path(__file__).with_name("lighting") / f"{equipment.lighting}.hdr")))
        is_clear = any(each.material.kind == "clear" for each in equipment.plug)
        group = mi.load_dict({"type": "shapegroup", **_meshes(equipment.plug)})
        self._denoise = Denoiser(equipment)
        self._objects = {
            "integrator": mi.load_dict({"type": "path", "max_depth": 6 if is_clear else 3, "rr_depth": 6}),
            "group": group,
            "plug": mi.load_dict({"type": "instance", "group": group}),
            **_meshes(equipment.socket),
        }

    def light(self, room_from_socket: Array) -> Array:
        """Turns the socket under its lighting map, and gives the mean radiance (RGB) that then reaches its face.

        Args:
            room_from_socket: A rotation, into a frame whose z axis points down.
        """
        width, height = _MAP_SIZE
        around, down = np.meshgrid((np.arange(width) + 0.5) * math.tau / width, np.linspace(0, math.pi, height))
        towards = np.stack([np.sin(down) * np.sin(around), -np.sin(down) * np.cos(around), -np.cos(down)])
        x, y, z = np.tensordot(room_from_socket, towards, 1)
        column = np.arctan2(x, -y) % math.tau / math.tau * width - 0.5
        row = np.arccos(-z.clip(-1, 1)) / math.pi * (height - 1)
        pixels = np.dstack([column, row]).astype(np.float32)
        radiance = cv2.remap(self._map, pixels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        # Every scene has a backdrop, so samples from behind the face would all be wasted.
        radiance[height // 2 + 1 :] = 0
        lighting = {"type": "envmap", "bitmap": mi.Bitmap(radiance), "to_world": _transform(_SOCKET_FROM_MAP)}
        self._scene = mi.load_dict({"type": "scene", **self._objects, "lighting": lighting}, optimize=False)
        self._parameters = mi.traverse(self._scene)
        mean: Array = np.average(radiance, (0, 1), np.sin(down) * np.cos(down).clip(0))
        return mean

    def trace(
        self, socket_from_plug: Pose, socket_from_camera: Pose, intrinsics: Intrinsics, samples: int, seed: int
    ) -> Array:
        """The linear RGB radiance at each pixel. The poses are in metres."""
        self._parameters["plug.to_world"] = _transform(socket_from_plug)
        self._parameters.update()
        width, height = intrinsics.width, intrinsics.height
        sensor = {
            "type": "perspective",
            "to_world": _transform(socket_from_camera @ _CAMERA_FROM_SENSOR),
            "fov": math.degrees(2 * math.atan(width / 2 / intrinsics.fx)),
            "principal_point_offset_x": 0.5 - (intrinsics.cx + 0.5) / width,
            "principal_point_offset_y": 0.5 - (intrinsics.cy + 0.5) / height,
            "near_clip": 1.0,
            "film": {"type": "hdrfilm", "width": width, "height": height, "rfilter": {"type": "box"}},
            "sampler": {"type": "multijitter", "sample_count": samples},
        }
        radiance = np.array(mi.render(self._scene, sensor=mi.load_dict(sensor), seed=seed))
        return self._denoise(radiance, socket_from_plug, socket_from_camera, intrinsics)


def _transform(pose: Pose) -> Any:
    in_millimetres = pose.copy()
    in_millimetres[:3, 3] *= 1000
    return mi.ScalarTransform4f(in_millimetres.tolist())


def _meshes(solids: Sequence[Solid]) -> dict[str, Any]:
    """One for each material."""
    by_material, meshes = defaultdict(list), {}
    for each in solids:
        by_material[each.material].append(each.triangles())
    for index, (material, triangles) in enumerate(by_material.items()):
        corners = np.concatenate(triangles).reshape(-1, 3)
        properties = mi.Properties()
        properties["bsdf"] = mi.load_dict(_bsdf(material))
        name = f"mesh{index}"
        meshes[name] = mesh = mi.Mesh(name, len(corners), len(corners) // 3, properties, has_vertex_texcoords=True)
        parameters = mi.traverse(mesh)
        parameters["vertex_positions"] = np.float32(corners).ravel()
        # Slanted, so that walls have grain too.
        parameters["vertex_texcoords"] = np.float32(corners @ [[1, 0], [0, 1], [0.31, 0.73]] / _TEXTURE_SIZE).ravel()
        parameters["faces"] = np.arange(len(corners), dtype=np.uint32)
        parameters.update()
    return meshes


def _bsdf(material: Material) -> dict[str, Any]:
    kind, color, roughness, grain = material
    reflectance: dict[str, Any] = {"type": "rgb", "value": list(color)}
    if grain:
        columns = 4 if kind == "brushed" else 64
        noise = cv2.resize(np.random.default_rng(0).normal(1, grain, (128, columns)), (128, 128))
        pixels = np.float32(noise[..., None] * color).clip(0, 1)
        reflectance = {"type": "bitmap", "bitmap": mi.Bitmap(pixels), "raw": True}
    rough = {"distribution": "ggx", "alpha": roughness}
    if kind == "clear":
        glass = {"type": "roughdielectric", **rough} if roughness else {"type": "dielectric"}
        return {**glass, "specular_transmittance": reflectance}
    if kind == "plastic":
        return {"type": "roughplastic", **rough, "diffuse_reflectance": reflectance}
    if kind == "brushed":
        rough = {"distribution": "ggx", "alpha_u": roughness / 2, "alpha_v": roughness * 1.4}
    return {"type": "roughconductor", **rough, "specular_reflectance": reflectance}
