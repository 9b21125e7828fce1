"""Digests of what a run reads from outside its folder, so that it notices when one has changed."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from twincell.agents.dataset import is_recording, shards_under
from twincell.agents.environments import Env
from twincell.encoders import storage
from twincell.envs import ENV_IDS
from twincell.envs.errors import InputError
from twincell.envs.files import digest_of
from twincell.envs.images.captures import Captures
from twincell.envs.objects import cache
from twincell.envs.registration import task_of
from twincell.envs.task import kind_of

Inputs = dict[str, str]  # by what a message calls each

_CELL = "the cell"


def of_env(env: Env) -> Inputs:
    """The digests of an env's cell and meshes, and its own `file_digests` if it has any.

    Another's keyword `objects` may mean anything, so it is left alone.
    """
    keywords = env.spec.kwargs if env.spec else {}
    objects = keywords.get("objects") if task_of(env).id in ENV_IDS else None
    return digests({"cell": keywords.get("cell"), "objects": objects}) | getattr(env.unwrapped, "file_digests", {})


def digests(given: Mapping[str, Any]) -> Inputs:
    """Those of `objects`, `data`, `demos`, `labels` and `cell`, among an env's keywords and a recipe's settings.

    Make the env first, which checks its meshes and notes their textures.
    """
    found = cache.digests(given.get("objects"))
    for name in ("data", "demos"):
        if data := given.get(name):
            found[f"the data in {data}"] = digest_of(_contents(Path(data)))
    if labels := given.get("labels"):
        # Their folder may move, so it is not named.
        captures = Captures(labels)
        files = (path.read_bytes() for name in captures.marked() for path in captures.files(name))
        found["a marked frame"] = digest_of(files)
        for name, value in (
            ("the marks' camera", captures.intrinsics),
            ("the labels' lens distortion", captures.distortion),
            ("the labels' depth unit", captures.depth_unit),
        ):
            found[name] = digest_of([repr(value).encode()])
    if cell := given.get("cell"):
        # A rehearsal's data must not pass for the robot's. All else in a cell file may be taught again.
        found[_CELL] = kind_of(cell)
    return found


def labels_digest(folder: Path) -> str:
    """Changes whenever the labels in a folder of captures do."""
    return hashlib.sha256(repr(Captures(folder).marked()).encode()).hexdigest()[:16]


def refuse_changed(folder: Path, began: Inputs, now: Inputs) -> None:
    """Refuses an input that is not what the run in `folder` began with."""
    for name, digest in now.items():
        if began.get(name, digest) == digest:
            continue
        if name == _CELL:
            raise InputError(f"{folder} holds a run on a {began[name]} cell, not a {digest} one; choose another folder")
        raise InputError(f"{name} has changed since the run in {folder} began; restore it, or choose another folder")


def _contents(folder: Path) -> Iterator[bytes]:
    if is_recording(folder):
        return (path.read_bytes() for path in sorted(folder.glob("data/*/*")))
    # A shard's header holds its checksum, so the rest need not be read.
    return (json.dumps({"twincell": json.dumps(storage.read_header(path))}).encode() for path in shards_under(folder))
