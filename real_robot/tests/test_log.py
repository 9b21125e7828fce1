"""The flight recorder, read back with the `mcap` package's own reader."""

import base64
import io
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
import tomllib

import gymnasium as gym
import numpy as np
import psutil
import pytest
from mcap.reader import make_reader
from PIL import Image

from twincell.envs import InputError
from twincell.envs.control import PERIOD, Setpoint
from twincell.envs.errors import CellFault, ForceFault
from twincell.envs.recording import RecordEpisodes, read_with_ticks
from twincell.real_robot import Cell, OperatorRequest, load_cell
from twincell.real_robot.cell import edited
from twincell.real_robot.log import writer
from twincell.real_robot.log.flight_log import FlightLog
from twincell.real_robot.log.images import compress, is_image
from twincell.real_robot.log.replay import read_log


def whole(folder, topic):
    """The time and fields of a topic's messages, from files that must have their index."""
    found = []
    for path in sorted(folder.glob("*.mcap")):
        reader = make_reader(io.BytesIO(path.read_bytes()), validate_crcs=True)
        assert reader.get_summary() and next(reader.iter_metadata()).metadata["format"] == "1"
        found += [(each.log_time / 1e9, json.loads(each.data)) for _, _, each in reader.iter_messages([topic])]
    return found


def pixels(data):
    return np.array(Image.open(io.BytesIO(base64.b64decode(data))))


@pytest.fixture
def logging_to(filled_in):
    def start(folder, **table):
        return FlightLog(
            Cell.model_validate(tomllib.loads(edited(filled_in, {"log": {"folder": str(folder), **table}})))
        )

    return start


def feed(log, numbers):
    """Sends ticks of noise, waiting for the writer if need be."""
    for number in numbers:
        log.link.send(writer.TICK.pack(b"T", number, 1e9 + number * PERIOD, *np.random.default_rng(number).random(24)))


def test_a_session_is_logged_through_its_fault(cb3, tmp_path):
    cell = cb3.cell(log={"folder": str(tmp_path / "logs")})
    with RecordEpisodes(gym.make("ConnectorSearch-v0", cell=cell), tmp_path / "demos") as env:
        observation, info = env.reset(seed=3)
        seen, ended = [observation], False
        while not ended:
            observation, _, ended, _, info = env.step(np.clip(-info["offset"] / env.unwrapped.full_step, -1, 1))
            seen.append(observation)
        cb3.client.inject("excess_force")
        with pytest.raises(ForceFault) as fault:
            env.reset()
    (folder,) = (tmp_path / "logs").iterdir()
    assert str(fault.value).count(str(folder)) == 1

    events = [event for _, event in whole(folder, "/event")]
    assert [event["kind"] for event in events] == ["reset", "request", "answer", "start", "end", "reset", "fault"]
    assert events[4]["text"] == "success" and events[6]["text"].startswith("ForceFault: the tool carried")
    images = [pixels(image["data"]) for _, image in whole(folder, "/image/image")]
    assert np.array_equal(images, [each["image"] for each in seen]) and len(whole(folder, "/step")) == len(seen) - 1

    times, ticks = zip(*whole(folder, "/tick"), strict=True)
    commanded = [time for time, tick in zip(times, ticks, strict=True) if "command" in tick]
    assert len(commanded) > 500 and np.allclose(np.diff(commanded), PERIOD, atol=1e-5)
    for tick in ticks[::50] + ticks[-3:]:
        from_joints = cell.arm.data.kinematics.forward(np.array(tick["joints"])) @ cell.tool.flange_from_tool
        assert np.allclose(from_joints[:3, 3], tick["pose"][:3], atol=0.003)
        assert np.allclose(tick.get("command", tick["pose"])[:3], tick["pose"][:3], atol=0.02)
    wrenches = np.array([tick["wrench"] for tick in ticks])
    # The tick that passed the limit, and those in which the arm then stopped.
    assert (np.linalg.norm(wrenches[:, :3], axis=1) > cell.limits.force).sum() > 2

    ((_, _, recorded),) = read_with_ticks(tmp_path / "demos")
    start = np.abs(wrenches - recorded["wrench"][0]).sum(1).argmin()
    assert np.allclose(wrenches[start : start + len(recorded)], recorded["wrench"], atol=1e-6)
    assert recorded["wrench"][:, 2].min() < -14 and recorded["step"][-1] == len(seen) - 2


def test_a_fault_while_connecting_names_a_log_that_holds_it(cb3, tmp_path):
    with pytest.raises(CellFault, match="D455") as fault:
        cb3.cell(log={"folder": str(tmp_path)}, camera={"model": "D455"}).connect()
    (folder,) = tmp_path.iterdir()
    assert str(fault.value).endswith(f"(log: {folder})") and "D455" in whole(folder, "/event")[-1][1]["text"]


def test_the_arm_works_past_a_stalled_log_and_the_log_outlives_the_control_process(cb3, tmp_path):
    with cb3.cell(log={"folder": str(tmp_path)}).connect() as station:
        (guided,) = station.guide(OperatorRequest("hover", "Guide it"))
        station.take_control()
        station.log.link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1)
        station.log._writer.send_signal(signal.SIGSTOP)
        try:
            goal = station.state().pose
            goal[2, 3] += 0.005
            assert np.allclose(station.controller.run(Setpoint(pose=goal, speed=0.05), 60).pose, goal, atol=1e-3)
        finally:
            station.log._writer.send_signal(signal.SIGCONT)
        station.log.link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 10**6)
        station.controller.wait(20)
        station._link._process.kill()
        with pytest.raises(CellFault, match=f"control process died.*{station.log.path}"):
            station.state()
    events, ticks = whole(station.log.path, "/event"), whole(station.log.path, "/tick")
    assert [event["kind"] for _, event in events] == [*["request", "answer"] * 3, "gap", "fault"]
    assert any("command" not in tick and np.allclose(tick["pose"][:3], guided[:3, 3], atol=1e-4) for _, tick in ticks)
    assert np.allclose(ticks[-1][1]["pose"][:3], goal[:3, 3], atol=1e-3)


def test_a_log_is_whole_after_the_users_process_is_killed(filled_in, tmp_path):
    (tmp_path / "cell.toml").write_text(edited(filled_in, {"log": {"folder": "logs"}}))
    script = (
        "import os, sys; from twincell.real_robot import load_cell, station\n"
        "log = station.FlightLog(load_cell(sys.argv[1])); log.event('request', 'last words'); os.kill(os.getpid(), 9)"
    )
    # The writer shares its standard error, so this waits for both.
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "cell.toml"], capture_output=True, check=False)
    assert (run.returncode, run.stderr) == (-9, b"")
    assert whole(next((tmp_path / "logs").iterdir()), "/event")[0][1]["text"] == "last words"


def test_a_killed_writer_leaves_what_it_had_and_any_cut_can_be_read(logging_to, tmp_path):
    log = logging_to(tmp_path)
    feed(log, range(50))
    deadline = time.monotonic() + 60
    while sum(topic == "/tick" for topic, _, _ in (read_log(log.path) if log.path.exists() else ())) < 50:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    log._writer.kill()
    log.event("request", "unheard")
    log.close()
    content, counts = (log.path / "000000.mcap").read_bytes(), []
    for size in [*range(0, len(content), 37), len(content)]:
        (tmp_path / "cut.mcap").write_bytes(content[:size])
        topics = [topic for topic, _, _ in read_log(tmp_path / "cut.mcap")]
        assert topics[-1] == "cut"
        counts.append(topics.count("/tick"))
    assert counts == sorted(counts) and counts[-1] == 50


def test_logs_roll_over_within_their_bound_and_only_they_are_deleted(logging_to, tmp_path):
    old, folder = "twincell-20200101-000000-abcdef", tmp_path / "logs"
    mine = [
        folder / "mine.mcap",
        folder / "kept" / "000000.mcap",
        folder / old / "notes.mcap",
        tmp_path / "000000.mcap",
    ]
    for path in [*mine, folder / old / "000000.mcap"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"x")
        os.utime(path, (0, 0))
    (folder / old.replace("abc", "123")).symlink_to(tmp_path)
    log = logging_to(folder, megabytes=2)
    feed(log, range(19_000))
    log.close()
    assert log._writer.wait(60) == 0
    assert all(path.exists() for path in mine) and not (folder / old / "000000.mcap").exists()
    assert 1e6 < sum(path.stat().st_size for path in log.path.iterdir()) <= 2e6
    times = np.array([time for time, _ in whole(log.path, "/tick")]) - 1e9
    assert times[0] > 0 and np.allclose(times, np.arange(19_000 - len(times), 19_000) * PERIOD, atol=1e-5)


@pytest.mark.parametrize("problem", ["no folder", "full"])
def test_a_disk_that_refuses_is_reported_once_and_raises_nothing(logging_to, tmp_path, capfd, problem):
    (tmp_path / "file").touch()
    log = logging_to(tmp_path / "file" / "logs" if problem == "no folder" else tmp_path)
    psutil.Process(log._writer.pid).rlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    log.started({"image": np.random.default_rng(0).integers(256, size=(128, 128, 3), dtype=np.uint8)})
    log._writer.wait(60)
    log.fault(fault := CellFault("stopped"))
    log.close()
    log.name_in(fault)
    (line,) = capfd.readouterr().err.splitlines()
    assert "cannot write a log" in line and "log.folder" in line and str(fault) == "stopped"


def test_the_log_table(logging_to, filled_in, tmp_path):
    log = logging_to(tmp_path, enabled=False)
    log.event("request", "unheard")
    log.close()
    assert not any(tmp_path.iterdir())
    (path := tmp_path / "cell.toml").write_text(edited(filled_in, {"log": {"megabytes": 1e9}}))
    with pytest.raises(InputError, match=r"log\.megabytes must be from 2 to"):
        load_cell(path)
    path.write_text(filled_in)
    (log := FlightLog(load_cell(path))).close()
    assert log.path.is_relative_to(os.environ["XDG_STATE_HOME"])


def test_any_image_is_found_and_fits_a_packet():
    assert not any(map(is_image, [(), (40,), (12, 6), (100, 3), (64, 64, 64), (2, 64, 64, 3)]))
    noise = np.random.default_rng(0).integers(256, size=(720, 1280, 3), dtype=np.uint8)
    assert len(compress(noise)[1]) < writer.LARGEST_PACKET
    small = noise[:20, :30]
    for image, shown in (np.moveaxis(small, 2, 0), small), (small[..., 0], small[..., 0]):
        assert is_image(image.shape) and np.array_equal(pixels(compress(image)[1]), shown)
    depth = np.full((20, 30), 0.5, np.float32)
    depth[0], depth[1], depth[2] = 0, np.nan, 0.49
    shown = pixels(compress(depth)[1])
    assert not shown[:2].any() and shown[2].any() and (shown[2] != shown[3]).any()
