"""Triangles and their colours from each mesh format: OBJ by tinyobjloader, PLY by polyxios, STEP by cascadio.

The rest are trimesh's. A reader raises whatever a damaged file leads its library to.
"""

import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import polyxios
import tinyobjloader
import trimesh
from trimesh.exchange.ply import load_ply

from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, moved
from twincell.envs.objects.cache import companion_paths
from twincell.envs.objects.polygons import Indices, triangulate

PLAIN = 0.6  # the grey of a surface that names no colour
_NUMBER = rb"[-+]?\.?\d[-+.\deE]*"
_ELEMENTS = ("vertex", "face")
_Properties = dict[str, Any]  # of a PLY element, each with a value for every row


class Patch(NamedTuple):
    """Triangles that share a material.

    Attributes:
        triangles: m × 3 corners × 3, in the file's coordinates.
        colors: RGB in [0, 1], in any shape that broadcasts to that of `triangles`.
        texture: An RGB image that multiplies `colors`, if there is one.
        uv: m × 3 × 2 texture coordinates, from the image's bottom left.
    """

    triangles: Array
    colors: Any
    texture: PIL.Image.Image | None = None
    uv: Any = None


class Companions(trimesh.resolvers.FilePathResolver):
    """Finds the materials and textures that a mesh names, and notes each name in `asked`."""

    def __init__(self, mesh: Path) -> None:
        super().__init__(str(mesh))
        self.mesh = mesh
        self.asked: list[str] = []

    def get(self, name: str) -> Any:
        """A file's bytes; none if it is missing."""
        self.asked.append(name.strip().replace("\\", "/"))
        return next((path.read_bytes() for path in companion_paths(self.mesh.parent, self.asked[-1])), b"")

    def texture(self, name: str) -> PIL.Image.Image | None:
        """An RGB image; None if it is missing or damaged."""
        try:
            return PIL.Image.open(io.BytesIO(self.get(name.strip('"')))).convert("RGB") if name else None
        except OSError:
            return None


def position_keys(points: Array) -> Array:
    """One number for each point (… × 3), by which a quick sort finds equal points."""
    return np.asarray((points * (1.0, np.pi, np.e)).sum(axis=-1))


def read_obj(content: bytes, companions: Companions) -> list[Patch]:
    """Coloured by each material's texture, or else the vertices, or else the material's diffuse colour."""
    obj = _plain(content).replace(b"\\\n", b" ")
    # tinyobjloader would take a coordinate that is missing or is no number for zero.
    if re.search(rb"(?m)^v(?= )(?!( +%s){3}(\s|#|$))" % _NUMBER, obj):
        raise ValueError("a vertex is not three numbers")
    lines = b"\n".join(re.findall(rb"(?m)^mtllib (.*)", obj)).decode().replace('"', "")
    mtl = b"\n".join(_plain(companions.get(name)) for name in re.findall(r"(?im)\S.*?(?:\.mtl(?!\S)|$)", lines))
    # It would also take a material with no diffuse colour for black.
    mtl = re.sub(rb"(?m)^newmtl .*", rb"\g<0>\nKd" + b" %g" % PLAIN * 3, mtl)
    reader, config = tinyobjloader.ObjReader(), tinyobjloader.ObjReaderConfig()
    config.triangulate = False  # it cuts a quad along the shorter diagonal, even if that lies outside
    if not reader.ParseFromString(obj, mtl, config):
        raise ValueError(reader.Error())
    attributes, meshes = reader.GetAttrib(), [shape.mesh for shape in reader.GetShapes()]
    # Its `numpy_` accessors give wrong values under NumPy 2.
    vertices, uv = np.reshape(attributes.vertices, (-1, 3)), np.reshape(attributes.texcoords, (-1, 2))
    corners = np.array([index for mesh in meshes for index in mesh.vertex_indices()], np.int64)
    sizes = np.array([size for mesh in meshes for size in mesh.num_face_vertices], np.int64)
    triangles, polygons = triangulate(_positions(vertices, corners), sizes)
    if not len(triangles):
        return _no_faces(vertices)
    # A file that stops within a line gets less benefit of the doubt.
    if _lacks_faces(vertices, corners, sizes, 0.97 if obj.endswith(b"\n") else 0.999):
        raise InputError(
            f"{companions.mesh} seems cut short: it is open, and many of its vertices are in no face; "
            "export it again, without unreferenced vertices"
        )

    painted = np.reshape(attributes.colors, (-1, 3))  # white where a vertex gives none
    painted = painted / (255 if painted.max() > 1.5 else 1)
    texels = np.concatenate([np.array(mesh.texcoord_indices(), int) for mesh in meshes])
    ids = np.concatenate([mesh.material_ids for mesh in meshes])[polygons]
    materials, patches = dict(enumerate(reader.GetMaterials())), []
    for index in np.unique(ids):
        own, material = triangles[ids == index], materials.get(index)
        points, colors, mapped = vertices[corners[own]], painted[corners[own]], texels[own]
        texture = companions.texture(material.diffuse_texname) if material else None
        if texture and mapped.min() >= 0 and mapped.max() < len(uv):
            patches.append(Patch(points, 1.0, texture, uv[mapped]))
        else:
            patches.append(Patch(points, colors if colors.min() < 1 else material.diffuse if material else PLAIN))
    return patches


def _lacks_faces(vertices: Array, corners: Indices, sizes: Indices, share: float) -> bool:
    """Whether polygons are open and use under a share of the vertices, as a cut OBJ's do. OBJ has no end mark."""
    distinct, merged = np.unique(position_keys(vertices), return_inverse=True)
    following = np.arange(1, len(corners) + 1)
    following[np.cumsum(sizes) - 1] -= sizes
    edges = np.sort([merged[corners], merged[corners[following]]], axis=0)
    is_open = (np.unique(edges[0] * len(distinct) + edges[1], return_counts=True)[1] == 1).any()
    return bool(is_open and len(np.unique(edges)) < share * len(distinct))


def read_ply(content: bytes, companions: Companions) -> list[Patch]:
    """Coloured by its textures, or else its vertices, or else its faces."""
    header, end, body = content.partition(b"end_header")
    header = _plain(header)
    content = header + end + b"\n" + re.sub(rb"^ *(\r\n|\n|\r)", b"", body, count=1)
    if re.search(rb"property list .* texcoord\s", header):
        vertices, corners, sizes, vertex, face = _parse_wedge_ply(content, companions.mesh)
    else:
        ply = polyxios.read(io.BytesIO(content), fmt=".ply")
        vertices, corners, sizes = ply.vertices, ply.connectivity, np.diff(ply.offsets)
        vertex, face = ply.vertex_attrs, ply.element_attrs
    if not len(sizes):
        return _no_faces(vertices)
    triangles, polygons = triangulate(_positions(vertices, corners), sizes)
    faces = corners[triangles]

    colors = np.broadcast_to(PLAIN, (len(faces), 1, 1))
    for element, rows in (face, polygons[:, None]), (vertex, faces):
        given = _columns(element, "red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
        # MeshLab writes white for whichever of the two was never painted.
        if given is not None and ((rgb := _fractions(given[rows])).min() < 1 or colors.shape[2] == 1):
            colors = rgb
    uv = _columns(vertex, "texture_u texture_v", "s t", "u v")
    uv = None if uv is None else uv[faces]
    if len(face.get("wedges", ())) == 2 * len(corners):
        uv = face["wedges"].reshape(-1, 2)[triangles]
    textures = dict(enumerate(map(companions.texture, re.findall(r"(?i)comment TextureFile +(.*\S)", header.decode()))))
    ids = face.get("texnumber", np.zeros(len(sizes)))[polygons]
    patches = []
    for index in np.unique(ids):
        own, texture = ids == index, textures.get(index)
        points = vertices[faces[own]]
        patches.append(
            Patch(points, 1.0, texture, uv[own]) if texture and uv is not None else Patch(points, colors[own])
        )
    return patches


def _parse_wedge_ply(content: bytes, path: Path) -> tuple[Array, Indices, Indices, _Properties, _Properties]:
    """A PLY whose faces list texture coordinates, which polyxios would take for more faces.

    Returns:
        Its vertices, its polygons' corners and sizes, and the properties of its vertices and of its faces.
    """
    # Under another name, trimesh leaves the lists as they are.
    renamed = re.sub(rb"(property list .*) texcoord", rb"\1 wedges", content, count=1)
    try:
        elements = load_ply(io.BytesIO(renamed), skip_materials=True)["metadata"]["_ply_raw"]
    except ValueError:
        raise InputError(
            f"{path} is cut short, or is textured and has polygons of several sizes; export it as triangles or as text"
        ) from None
    vertex, face = ({name: each["data"][name] for name in each["properties"]} for each in map(elements.get, _ELEMENTS))
    # A binary file's lists come as records of their length and their values.
    face = {name: values["f1"] if values.dtype.names else values for name, values in face.items()}
    rings, face["wedges"] = face.get("vertex_indices", face.get("vertex_index", ())), np.concatenate(face["wedges"])
    sizes = np.fromiter(map(len, rings), np.int64, elements["face"]["length"])
    return np.column_stack([vertex[axis] for axis in "xyz"]).astype(float), np.concatenate(rings), sizes, vertex, face


def _columns(element: _Properties, *spellings: str) -> np.ndarray | None:
    """A PLY element's properties side by side, by the first of several sets of names that it has."""
    found = (names for names in map(str.split, spellings) if set(names) <= element.keys())
    return next((np.column_stack([element[name] for name in names]) for names in found), None)


def _fractions(colors: np.ndarray) -> Array:
    """Colours from 0 to 1, whether they were floats, 8 bits or 16 bits."""
    full = 1 if colors.dtype.kind == "f" and colors.max() <= 1.5 else 255 if colors.max() <= 255 else 65535
    return np.asarray(colors / full, float)


def read_stl(content: bytes, companions: Companions) -> list[Patch]:
    """Coloured by a binary file's 15 bits a face, in Materialise's way if its header says so, or else in VisCAM's."""
    size = 84 + 50 * int.from_bytes(content[80:84], "little")
    if b"endfacet" in content[:2000].lower():
        content = _plain(content)
    elif len(content) - size < 50:
        content = content[:size]  # some programs pad the end
    patches = []
    for mesh, triangles in _scene_meshes(content, "stl", companions):
        bits = np.asarray(mesh.face_attributes.get("stl", 0), int).reshape(-1, 1, 1)
        rgb, flagged = (bits >> (0, 5, 10) & 31) / 31, bits >> 15 == 1
        if whole := re.search(rb"(?s)COLOR=(...)", content[:80]):
            patches.append(Patch(triangles, np.where(flagged | ~bits.any(), np.array(list(whole[1])) / 255, rgb)))
        else:
            patches.append(Patch(triangles, np.where(flagged, rgb[..., ::-1], PLAIN)))
    return patches


def read_glb(content: bytes, companions: Companions) -> list[Patch]:
    """Coloured by the product of each material's base colour, its texture and the vertices', as glTF defines."""
    if re.search(rb'"extensionsRequired"\s*:[^\]]*(draco|meshopt)', content[:10_000_000]):
        raise InputError(f"{companions.mesh} is compressed with Draco or meshopt; export it without compression")
    patches = []
    for mesh, triangles in _scene_meshes(content, "glb", companions):
        visual: Any = mesh.visual
        if visual.kind != "texture":
            patches.append(Patch(triangles, visual.vertex_colors[mesh.faces, :3] / 255 if visual.kind else PLAIN))
            continue
        factors = []
        if visual.material.baseColorFactor is not None:
            factors.append(visual.material.baseColorFactor[:3] / 255)
        if "color" in visual.vertex_attributes:
            factors.append(trimesh.visual.color.to_float(visual.vertex_attributes["color"])[mesh.faces, :3])
        try:
            texture, uv = visual.material.baseColorTexture.convert("RGB"), visual.uv[mesh.faces, :2]
        except (AttributeError, TypeError, OSError):  # no texture, no coordinates, or a damaged image
            texture, uv = None, None
        patches.append(Patch(triangles, math.prod(factors) if factors or texture else PLAIN, texture, uv))
    return patches


def read_step(content: bytes, companions: Companions) -> list[Patch]:
    """Meshed to 0.005 mm, in metres, whatever the file's own units."""
    import cascadio  # It is 100 MB of OpenCASCADE, which other formats need not load.

    return read_glb(cascadio.load(content, tol_linear=0.005, tol_angular=0.3, use_parallel=False), companions)


def _scene_meshes(content: bytes, kind: str, companions: Companions) -> list[tuple[trimesh.Trimesh, Array]]:
    """A scene's meshes, each with its triangles at their pose. A mirrored one still faces outwards."""
    scene = trimesh.load_scene(io.BytesIO(content), kind, companions, process=False)
    meshes = []
    for pose, name in map(scene.graph.get, scene.graph.nodes_geometry):
        if isinstance(mesh := scene.geometry[name], trimesh.Trimesh) and len(mesh.faces):
            mesh = mesh.copy()
            mesh.faces = mesh.faces[:, :: -1 if np.linalg.det(pose) < 0 else 1]
            meshes.append((mesh, moved(_positions(mesh.vertices, mesh.faces), pose)))
    if not scene.geometry:
        raise ValueError("no geometry")
    return meshes


def _positions(vertices: Array, indices: Indices) -> Array:
    points = np.asarray(vertices)[indices]
    if indices.min(initial=0) < 0 or not np.isfinite(points).all():
        raise ValueError("a face has a corner that is no vertex, or is not finite")
    return points


def _no_faces(vertices: Array) -> list[Patch]:
    if not len(vertices):
        raise ValueError("no geometry")
    return []


def _plain(text: bytes) -> bytes:
    """Text as UTF-8 with Unix line ends, no tabs and no indents."""
    decoded = io.TextIOWrapper(io.BytesIO(text), "utf-8-sig", "replace").read()
    return re.sub(rb"\n +", b"\n", decoded.replace("\t", " ").encode().lstrip())


READERS = {"obj": read_obj, "ply": read_ply, "stl": read_stl, "glb": read_glb, "step": read_step, "stp": read_step}
