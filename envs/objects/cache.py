"""Keeps what was worked out from a mesh in the user's cache folder, under a digest of the file's bytes."""

import contextlib
import hashlib
import io
import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import platformdirs

from twincell.envs.errors import InputError
from twincell.envs.files import digest_of, write_file
from twincell.envs.geometry import Array
from twincell.envs.objects.spec import Objects, specs_of
from twincell.envs.objects.voxels import Outline, Voxels
from twincell.envs.render.mesh import Mesh

FORMAT = 5  # raise it whenever the same file would give another shape or colour
MESH_ARRAYS = ("vertices", "normals", "faces", "colors")
UNREADABLE = (OSError, EOFError, ValueError, KeyError, NotImplementedError, zipfile.BadZipFile, zlib.error)


class Shape(NamedTuple):
    """All that depends on a file alone, in its own coordinates, and the materials and textures that it names."""

    outline: Outline
    voxels: Voxels
    mesh: Mesh
    hulls: list[Array]
    companions: list[str]


def entry_for(content: bytes) -> Path:
    """Where the shape of a file with these bytes is kept."""
    return platformdirs.user_cache_path("twincell") / f"objects-{FORMAT}" / f"{hashlib.sha256(content).hexdigest()}.npz"


def read(entry: Path, folder: Path) -> Shape | None:
    """The shape; or None if it is absent or damaged, or if the textures in the mesh's `folder` have changed."""
    shape, stored = _load(entry)
    return shape if _digests(folder, stored) == stored else None


def _load(entry: Path) -> tuple[Shape | None, dict[str, list[str]]]:
    """The shape, and the digests that its materials and textures had."""
    with contextlib.suppress(*UNREADABLE), entry.open("rb") as stream, np.load(stream) as file:
        outline = Outline._make(file[name][()] for name in Outline._fields)
        voxels = Voxels._make(file[name][()] for name in Voxels._fields)
        mesh, stored = Mesh(**{name: file[name] for name in MESH_ARRAYS}), json.loads(str(file["companions"]))
        return Shape(outline, voxels, mesh, np.split(file["corners"], file["ends"][:-1]), list(stored)), stored
    return None, {}


def write(entry: Path, shape: Shape, folder: Path) -> None:
    """Stores a shape, if the cache can be written: without it, loading is only slower."""
    arrays = (
        shape.outline._asdict() | shape.voxels._asdict() | {name: getattr(shape.mesh, name) for name in MESH_ARRAYS}
    )
    arrays |= {"corners": np.concatenate(shape.hulls), "ends": np.cumsum([len(hull) for hull in shape.hulls])}
    np.savez_compressed(buffer := io.BytesIO(), companions=json.dumps(_digests(folder, shape.companions)), **arrays)
    with contextlib.suppress(InputError):
        write_file(entry, buffer.getvalue(), overwrite=True)


def digests(objects: Objects | None) -> dict[str, str]:
    """Of loaded meshes, with their materials and textures, by what a message calls each."""
    found = {}
    for spec in specs_of(objects) if objects else []:
        path = spec.file.expanduser()
        entry = entry_for(path.read_bytes())
        found[f"the mesh {spec.file}"] = entry.stem[:16]
        for name, contents in _digests(path.parent, _load(entry)[1]).items():
            found[f"{name}, beside {spec.file},"] = digest_of(each.encode() for each in contents)
    return found


def companion_paths(folder: Path, name: str) -> list[Path]:
    """What a mesh in `folder` may mean by a name: the file at that path or beside it, in another case if need be."""
    exact = [path for path in (folder / name.lstrip("/"), folder / Path(name).name) if path.is_file()]
    return exact or [path for path in folder.glob("*.*") if path.name.lower() == Path(name).name.lower()]


def _digests(folder: Path, names: Iterable[str]) -> dict[str, list[str]]:
    return {
        name: [hashlib.sha256(path.read_bytes()).hexdigest() for path in companion_paths(folder, name)]
        for name in names
    }
