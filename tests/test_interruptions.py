"""Commands meet a full disk, a kill and Ctrl-C. Nothing finished is lost, and the same command then ends the work."""

import contextlib
import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import imageio_ffmpeg
import pytest

from twincell.agents import collect, shards, train
from twincell.agents.tasks import evaluate
from twincell.encoders import storage
from twincell.envs import InputError
from twincell.envs.recording import count_episodes, read_with_ticks
from twincell.envs.render.video import record_video
from twincell.real_robot.log import lerobot
from twincell.real_robot.log.replay import replay

TINY = {"images": 20, "assemblies": 2, "image_steps": 3, "series_steps": 3, "episodes": 8, "updates": 10, "batch": 8}
TINY["validate_every"] = TINY["episodes"]  # an untrained policy takes longer to validate than to train
SHARD = 2
MAIN = f"from twincell.agents import shards; from twincell.cli.main import main; shards.TRIALS = {SHARD}; main()"
SWING = "Pendulum-v1"


class Job(NamedTuple):
    """A command, the same as a call, the files of its result, and those whose first is the moment to kill it."""

    arguments: list
    call: Callable
    results: str
    first: str


def training(env_id, settings, first="policy.safetensors", method="default", **keywords):
    words = ["train", env_id, "--device=cpu", f"--method={method}"]
    words += [f"--set={name}={value}" for name, value in settings.items()]
    words += [f"--env={name}={value}" for name, value in keywords.items()]
    options = {"method": method, "settings": settings, "workers": 1, "progress": False, "device": "cpu"}
    return Job(words, partial(train, env_id, **options, **keywords), "policy.safetensors", first)


swinging = partial(training, SWING, max_episode_steps=5)
JOBS = {
    "collect": Job(
        ["collect", "ToolSweep-v0", "--trials=12"],
        partial(collect, "ToolSweep-v0", trials=12, workers=1, progress=False),
        "shard-*",
        "shard-*",
    ),
    "train": training("ConnectorSearch-v0", TINY),
    "sac": swinging({"steps": 96, "save_every": 8, "learning_starts": 2, "batch_size": 4}, method="sac"),
    "bc": swinging({"demos": "demos", "updates": 1000, "batch_size": 4}, "data/*checkpoint*s", method="bc"),
    "hil": swinging({"demos": "demos", "steps": 40, "batch_size": 4}, method="hil"),
}


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(shards, "TRIALS", SHARD)


def contents(folder, pattern):
    return {path.name: path.read_bytes() for path in folder.glob(pattern)}


def on_a_full_disk(arguments):
    """The last line of a command that can write no file of over 4 kB, and must fail."""
    fill = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (4096, 4096))
    # Without -B, Python would keep bytecode that the limit had cut short.
    command = [sys.executable, "-B", "-c", MAIN, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill, timeout=300)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def kill(arguments, folder, pattern, within=0.1):
    """Kills a command within so many seconds of its making a file."""
    with subprocess.Popen([sys.executable, "-c", MAIN, *arguments], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not any(folder.glob(pattern)):
            time.sleep(0.005)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(random.Random(arguments[1]).uniform(0, within))
        process.kill()
    assert process.returncode == -9


@pytest.mark.parametrize("name", JOBS)
def test_a_kill_and_a_full_disk_lose_nothing(tmp_path, monkeypatch, name):
    arguments, call, results, first = JOBS[name]
    monkeypatch.chdir(tmp_path)
    collect(SWING, "demos", trials=2, workers=1, progress=False, max_episode_steps=5)
    whole, out = tmp_path / "whole", tmp_path / "cut"
    call(whole)
    arguments = [*arguments, "--workers=1", f"--out={out}"]
    assert on_a_full_disk(arguments).startswith(f"error: cannot write {out}")

    kill(arguments, out, first)
    for path in out.rglob("[!.]*.safetensors"):
        storage.load(path, storage.read_header(path)["kind"])

    call(out)
    assert contents(out, results) == contents(whole, results) != {}
    assert not list(out.rglob("*partial"))


def test_a_recording_its_export_and_its_page_outlast_a_kill_and_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    demos, out, page = Path("demos"), Path("exported"), Path("page.html")
    record = ["eval", "ConnectorSearch-v0", "--policy=random", "--episodes=1000", "--record=demos"]
    kill(record, demos, "data/3")
    kept = count_episodes(demos)
    assert kept >= 3 and on_a_full_disk([*record, "--seed=2000"]).startswith("error: cannot write")
    list(evaluate("ConnectorSearch-v0", "random", episodes=1, seed=2000, record=demos))
    assert len(list(read_with_ticks(demos))) == kept + 1

    exporting = ["export", "demos", f"--out={out}"]
    assert on_a_full_disk(exporting).startswith(f"error: cannot write {out}")
    assert on_a_full_disk(["replay", "demos", f"--out={page}"]).startswith(f"error: cannot write {page}")
    kill(exporting, tmp_path, ".exported*/.lock", within=0)
    assert not out.exists() and not page.exists()
    assert lerobot.export(demos, out)[0] == kept + 1 and replay(demos, page) == page
    assert {path.name for path in tmp_path.iterdir()} == {"demos", "exported", "page.html"}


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


def workers_of(process):
    children = (path.read_text().split() for path in Path(f"/proc/{process.pid}/task").glob("*/children"))
    return [pid for pids in children for pid in pids if b"LokyProcess" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
@pytest.mark.parametrize(
    "line", ["collect ToolSweep-v0 --trials=9000 --out=out", "eval ConnectorSearch-v0 --policy=random --episodes=9000"]
)
def test_ctrl_c_ends_a_command_and_its_workers_without_a_traceback(tmp_path, line):
    command = [sys.executable, "-c", f"import signal; signal.signal(2, signal.default_int_handler); {MAIN}"]
    options = {"cwd": tmp_path, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen([*command, *line.split(), "--workers=2"], **options) as process:
        try:
            # As they import their libraries, which is long before any code of ours can run in them.
            while not (
                (workers := workers_of(process))[1:] and "numpy" in Path(f"/proc/{workers[0]}/maps").read_text()
            ):
                time.sleep(0.01)
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            said = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in said and "Warning" not in said
    assert not any(Path(f"/proc/{pid}").exists() for pid in workers)


@pytest.mark.parametrize("name", ["clip.mp4", "clip.gif"])
def test_ctrl_c_while_a_frame_is_written_keeps_the_video(tmp_path, monkeypatch, name):
    def write_frames(*arguments, write_frames=imageio_ffmpeg.write_frames, **options):
        with contextlib.closing(write_frames(*arguments, **options)) as writer:
            writer.send(None)
            for count in range(1, 100):
                writer.send((yield))
                if count == 3:
                    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(imageio_ffmpeg, "write_frames", write_frames)
    with gym.make("ConnectorSearch-v0", render_mode="rgb_array") as env:
        env.reset(seed=0)
        with pytest.raises(KeyboardInterrupt), record_video(env, tmp_path / name) as add_frame:
            for _ in range(9):
                add_frame()
    assert imageio_ffmpeg.count_frames_and_secs(tmp_path / name)[0] == 3
