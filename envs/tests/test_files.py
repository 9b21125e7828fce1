"""Atomic writes, and locked folders."""

import os
import subprocess
import sys

import pytest

from twincell.envs import InputError
from twincell.envs.files import locked, write_file


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_a_lock_clears_its_own_half_written_files_and_no_others(tmp_path):
    write_file(tmp_path / "a/old.json", b"old")
    for name in (".backup.1", "inner/.lock"):
        write_file(tmp_path / name, b"mine")
    program = """
import os, pathlib, sys
from twincell.envs.files import write_file
os.fsync = lambda _: os._exit(0)
for name in sys.argv[1:]:
    if os.fork() == 0:
        write_file(pathlib.Path(name), b"new", overwrite=True)
    os.wait()
"""
    subprocess.run([sys.executable, "-c", program, "a/old.json", "b.png", "inner/c.json"], cwd=tmp_path, check=True)
    before = names(tmp_path)
    with locked(tmp_path / ".lock", "busy", ["*.json"]):
        (cleared,) = set(before) - set(names(tmp_path))
        with pytest.raises(InputError, match="busy"), locked(tmp_path / ".lock", "busy"):
            pass
    assert len(before) == 6 and "old.json" in cleared and (tmp_path / "a/old.json").read_bytes() == b"old"


@pytest.mark.parametrize(
    ("cause", "raised"), [(OSError(28, "No space left"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_write_that_fails_leaves_the_old_file_alone(tmp_path, monkeypatch, cause, raised):
    def fail(_):
        raise cause

    write_file(tmp_path / "a", b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_file(tmp_path / "a", b"new", overwrite=True)
    assert names(tmp_path) == ["a"] and (tmp_path / "a").read_bytes() == b"old"
