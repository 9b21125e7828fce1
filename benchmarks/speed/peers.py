"""Times our tasks beside other CPU simulators, each of which lives in a virtual environment of its own."""

import os
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_FILE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
PEERS: dict[str, list[str]] = _FILE["subjects"]
STEP_LENGTHS: dict[str, float] = _FILE["step_lengths"]  # simulated seconds, by id
PEER = PEERS["adroit steps"][0]  # the one that `compare` times
PEERS_FOLDER = Path(__file__).resolve().parents[2] / ".peers"  # from install-peers

_HOMES = {
    "envpool": "envpool",
    "gymnasium_robotics": "gymnasium-robotics",
    "panda_gym": "panda-gym",
    "pybullet_envs": "kuka",
}
_MAKERS = _HOMES | {"envpool": "EnvPool", "pybullet_envs": "PyBullet"}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


def rates(subjects: Mapping[str, Sequence[str]], rounds: int, seconds: float) -> dict[str, float | str]:
    """The median rate a CPU second of each of `step_rate.py`'s envs and units, or why a peer could not run.

    They take turns, so that all meet the same load.
    """
    found: dict[str, list[float]] = {label: [] for label in subjects}
    problems: dict[str, str] = {}
    for _ in range(rounds):
        for label, (name, unit) in subjects.items():
            home = _HOMES.get(name.partition(":")[0])
            python = PEERS_FOLDER / home / "bin/python" if home else Path(sys.executable)
            try:
                found[label].append(_rate(python, name, unit, seconds))
            except FileNotFoundError:
                problems[label] = "it is not installed; scripts/install-peers installs it"
            except ChildProcessError as error:
                if not home:
                    raise
                problems[label] = f"{error}; see scripts/install-peers for what it needs"
    return {label: problems.get(label) or statistics.median(values) for label, values in found.items()}


def title(peer: str) -> str:
    """What a report calls one of `PEERS`, with what is counted."""
    subject, unit = PEERS[peer]
    module, env_id, *state = subject.split(":")
    return f"{env_id} ({_MAKERS[module]}), {unit}{' from state' * bool(state)}"


def compare(env_id: str, rounds: int, seconds: float) -> dict[str, Any]:
    """Steps a CPU second, beside `PEER`'s. If it cannot run, its rate and the ratio are None."""
    ours, theirs = rates({"ours": (f"twincell:{env_id}", "steps"), "peer": (PEER, "steps")}, rounds, seconds).values()
    peer_rate, problem = (None, theirs) if isinstance(theirs, str) else (theirs, None)
    return {
        "steps_per_second": ours,
        "peer": PEER,
        "peer_steps_per_second": peer_rate,
        "peer_problem": problem,
        "ratio": float(ours) / peer_rate if peer_rate else None,
    }


def _rate(python: Path, name: str, unit: str, seconds: float) -> float:
    command = [str(python), "-P", str(Path(__file__).with_name("step_rate.py")), name, unit, str(seconds)]
    variables = {**os.environ, **_ONE_THREAD, "MUJOCO_GL": "osmesa", "EGL_PLATFORM": "surfaceless"}
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    if result.returncode:
        raise ChildProcessError(f"{name} failed with {result.stderr.strip().splitlines()[-1:]}")
    return float(result.stdout.split()[-1])


def describe(rates: Mapping[str, Any]) -> str:
    """What `compare` returned, in words."""
    ours = f"With images and resets, the env takes {rates['steps_per_second']:,.0f} random steps a second on one core"
    peer = f"gymnasium-robotics' {PEER.partition(':')[2]}, a MuJoCo env with a 64×64 image"
    if rates["ratio"] is None:
        return f"{ours}. The simulator to compare it with is {peer}. That was not timed, as {rates['peer_problem']}."
    return (
        f"{ours}. In the same run, {peer}, took {rates['peer_steps_per_second']:,.0f}: a ratio of "
        f"{rates['ratio']:.1f}. That env simulates a whole arm and hand in another scene, and its steps are shorter."
    )
