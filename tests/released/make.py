"""Packs a small file of each stored format, made by the installed twincell: python make.py VERSION.tar.xz

Run it once for each release, with that release's code. `tests/test_released.py` opens every archive in this folder.
"""

import contextlib
import json
import shutil
import sys
import tarfile
import tempfile
import tomllib
from pathlib import Path

import numpy as np
import trimesh

from twincell import agents
from twincell.agents.shipped import shipped_file
from twincell.agents.tasks import evaluate
from twincell.benchmarks.connector.quick import Quick
from twincell.encoders import storage
from twincell.envs.control import PERIOD
from twincell.envs.devices import Mount
from twincell.envs.geometry import Intrinsics, look_at
from twincell.envs.images.captures import Captures, Mark
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.camera import SimCamera
from twincell.real_robot import Cell
from twincell.real_robot.cell import edited, template
from twincell.real_robot.commissioning.capture import capture
from twincell.real_robot.log import writer
from twincell.real_robot.log.flight_log import FlightLog

CONNECTOR = {"images": 8, "assemblies": 1, "image_steps": 2, "series_steps": 2, "episodes": 1, "updates": 2, "batch": 8}
ROUNDS = {"rounds": 2, "trials": 2, "shard": 1, "epochs": 1}
WIDE = {"images": 8, "image_steps": 2, "image_width": 4, "filter_steps": 2, "updates": 2, "width": 8}
WIDE |= {"episodes": 1, "round_episodes": 1}
SWINGING = {"max_episode_steps": 5}  # of Gymnasium's pendulum, whose files are small
METHODS = {
    "ppo": {"steps": 8, "n_steps": 8, "save_every": 8},
    "sac": {"steps": 8, "save_every": 8, "learning_starts": 2},
    "bc": {"demos": "swings", "updates": 2},
    "hil": {"demos": "swings", "steps": 10},
}
CALLS = [
    ("train", "ConnectorSearch-v0", "suite/runs/default-0", {"settings": CONNECTOR}),
    ("train", "ToolSweep-v0", "sweep", {"settings": ROUNDS}),
    ("collect", "ToolHammer-v0", "hammer-trials", {"trials": 2, "objects": ["bar.stl"]}),
    ("collect", "FruitGrasp-v0", "fruit-trials", {"trials": 2}),
    ("train", "FruitGrasp-v0", "fruit", {"settings": {"data": "fruit-trials", "epochs": 1, "centring_epochs": 0}}),
    ("train", "FruitGrasp-v0", "marked", {"labels": "frames", "settings": {"epochs": 1}}),
    ("train", "ConnectorSearch-v0", "wide", {"settings": WIDE, "randomize": "wide", "connector": "random"}),
    ("collect", "Pendulum-v1", "swings", {"trials": 2, **SWINGING}),
    *(
        ("train", "Pendulum-v1", method, {"method": method, "settings": settings | {"batch_size": 4}, **SWINGING})
        for method, settings in METHODS.items()
    ),
]
CELL = {
    "arm": {"model": "UR5", "address": "127.0.9.1"},
    "tool": {"center_point": [0, 0, 0.18, 0, 0, 0], "payload": 1.2, "center_of_mass": [0, 0, 0.06]},
    "force_sensor": {"force_range": 145, "torque_range": 5, "address": "127.0.9.2", "mount": [0] * 6},
    "camera": {"pose": [[1, 0, 0, 0.1], [0, 1, 0, 0], [0, 0, 1, 0.1], [0, 0, 0, 1]]},
    "connector": {"seated": [0, -0.5, 0.02, 3.14159, 0, 0], "crop": [224, 144, 192], "depth": 0.008},
    "contact": {"stiffness": 40000, "latency": 0.03},
    "log": {"folder": "logs"},
    "workspace": {"table": 0.0, "low": [-0.3, -0.7, 0.002], "high": [0.3, -0.3, 0.4]},
    "tools": {"area": [0.0, -0.5, 3.1416], "edge": 0.48, "park": [0.4, -0.2, 0.25]},
    "fruit": {"low": [-0.33, -0.68], "high": [0.33, -0.22], "bin": [0.58, -0.3, 0.06]},
}


def save_small(path, kind, arrays, description, save=storage.save):
    """A network's numbers are made to repeat, so that they pack into almost nothing."""
    if kind not in ("shard", "episode", "images", "assemblies"):
        arrays = {name: np.resize(np.ravel(array)[:7], np.shape(array)) for name, array in arrays.items()}
    save(path, kind, arrays, description)


def write_log():
    """Three ticks with a force of 7 N, and an episode of one step."""
    # A log holds the cell's settings, and `load_cell` would put this machine's path in them.
    with FlightLog(Cell.model_validate(tomllib.loads(Path("cell.toml").read_text()))) as log:
        for number in range(3):
            log.link.send(writer.TICK.pack(b"T", number, 1e9 + number * PERIOD, *[0] * 8, 7, *[0] * 15))
        log.started(seen := {"image": np.zeros((16, 16, 3), np.uint8)})
        log.stepped(np.ones(2), seen, 0.5, "success")


def make():
    storage.save = save_small
    Path("cell.toml").write_text(edited(template(), CELL))
    shutil.copy(shipped_file("ConnectorSearch-v0"), "shipped.safetensors")
    trimesh.creation.box((0.25, 0.025, 0.02)).export("bar.stl")
    scene = Renderer([mesh.box((2, 2, 0.02), (0, 0, -0.01), 0.5), mesh.box((0.05, 0.05, 0.05), (0, 0, 0.025), 0.9)])
    lens = Intrinsics(width=160, height=120, fx=150.0, fy=150.0, cx=79.5, cy=59.5)
    capture(SimCamera(lens, lambda: scene, Mount(False, look_at((0, 0, 0.8), (0, 0, 0), (0, 1, 0)))), Path("frames"), 1)
    marks = [Mark(u=80, v=60, good=True, angle=0.3, depth=0.04), Mark(u=40, v=30, good=False)]
    Captures("frames").save_marks("000000", marks)
    Quick(episodes=1, recipe=CONNECTOR).run("quick", Path("suite"))
    Path("suite/report.html").unlink()
    for measured in Path("suite/runs").glob("measured-*"):  # which no other code reads, and which holds clips
        shutil.rmtree(measured)
    for function, env_id, out, options in CALLS:
        getattr(agents, function)(env_id, out, workers=1, **options)
    list(evaluate("ToolSweep-v0", episodes=1, image_size=32, source="random", record=Path("recording")))
    list(evaluate("ConnectorSearch-v0", episodes=3, record=Path("demos")))
    write_log()
    Path("calls.json").write_text(json.dumps(CALLS, indent=1))


def anonymous(entry):
    return (
        None if entry.name.endswith(".lock") else entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)
    )


if __name__ == "__main__":
    with (
        tarfile.open(sys.argv[1], "x:xz") as archive,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        make()
        archive.add(".", filter=anonymous)
