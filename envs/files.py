"""Writing files so that a crash leaves the old one or the new one, and never half of either."""

import os
from pathlib import Path

from twincell.envs.errors import InputError


def write_file(path: Path, content: bytes, *, overwrite: bool = False) -> None:
    """Writes a file atomically, making its folder if need be."""
    if not overwrite:
        refuse_existing(path)
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        if partial.exists():
            partial.unlink()
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def refuse_existing(path: Path) -> None:
    """Refuses a path that is taken."""
    if path.exists():
        raise InputError(f"{path} already exists; delete it or choose another name")
