"""`train` and `collect` meet a full disk and a kill, and the same command then ends as an unbroken one does."""

import contextlib
import random
import resource
import subprocess
import sys
import time

import pytest

from twincell.agents import collect, shards, train
from twincell.encoders import storage
from twincell.envs import InputError

TINY = {"images": 20, "assemblies": 2, "image_steps": 3, "series_steps": 3, "episodes": 8, "updates": 10, "batch": 8}
SHARD = 2
MAIN = f"from twincell.agents import shards; from twincell.cli.main import main; shards.TRIALS = {SHARD}; main()"
JOBS = {
    "collect": (
        ["collect", "ToolSweep-v0", "--trials=30"],
        lambda out: collect("ToolSweep-v0", out, trials=30, workers=1, progress=False),
        "shard-*",
    ),
    "train": (
        ["train", "ConnectorSearch-v0", "--device=cpu", *(f"--set={name}={value}" for name, value in TINY.items())],
        lambda out: train("ConnectorSearch-v0", out, settings=TINY, workers=1, progress=False, device="cpu"),
        "policy.safetensors",
    ),
}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "TRIALS", SHARD)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


@pytest.mark.parametrize("name", JOBS)
def test_a_kill_and_a_full_disk_lose_nothing(tmp_path, name):
    arguments, call, results = JOBS[name]
    whole, out = tmp_path / "whole", tmp_path / "cut"
    call(whole)
    # Without -B, Python would keep bytecode that the limit had cut short.
    command = [sys.executable, "-B", "-c", MAIN, *arguments, "--workers=1", f"--out={out}"]

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk, timeout=300)
    assert full.returncode == 1 and full.stderr.splitlines()[-1].startswith(f"error: cannot write {out}")

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(out.glob(results)):
            time.sleep(0.005)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(random.Random(name).uniform(0, 0.1))
        process.kill()
    assert process.returncode == -9
    for path in out.glob(results):
        storage.load(path, "shard" if name == "collect" else "ConnectorSearch-v0 policy")

    call(out)
    assert contents(out, results) == contents(whole, results) != {}
    assert not list(out.rglob("*partial"))


def test_a_damaged_shard_is_not_counted_as_collected(tmp_path):
    def call():
        collect("ToolSweep-v0", tmp_path, trials=SHARD, workers=1, progress=False)

    call()
    (shard,) = tmp_path.glob("shard-*")
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-1])
    with pytest.raises(InputError, match=f"{shard.name} is damaged.*delete it and repeat"):
        call()
    shard.unlink()
    call()
    assert shard.read_bytes() == whole
