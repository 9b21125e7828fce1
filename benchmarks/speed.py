"""Times a task beside the fastest CPU peer that we know of, which lives in a virtual environment of its own."""

import os
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PEER = "gymnasium_robotics:AdroitHandHammer-v1"
PEER_PYTHON = Path(".peers/gymnasium-robotics/bin/python")  # where `scripts/install-peers` puts it

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


def compare(env_id: str, rounds: int, seconds: float) -> dict[str, Any]:
    """Median steps per CPU second. The two take turns, so both meet the same load. An absent peer gives None."""
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(_rate(Path(sys.executable), f"twincell:{env_id}", seconds))
        if PEER_PYTHON.exists():
            theirs.append(_rate(PEER_PYTHON, PEER, seconds))
    rate, peer_rate = statistics.median(ours), statistics.median(theirs) if theirs else None
    return {
        "steps_per_second": rate,
        "peer": PEER,
        "peer_steps_per_second": peer_rate,
        "ratio": rate / peer_rate if peer_rate else None,
    }


def _rate(python: Path, env_id: str, seconds: float) -> float:
    command = [str(python), "-P", str(Path(__file__).with_name("step_rate.py")), env_id, str(seconds)]
    variables = {**os.environ, **_ONE_THREAD, "MUJOCO_GL": "osmesa"}
    result = subprocess.run(command, capture_output=True, text=True, env=variables)
    if result.returncode:
        raise OSError(f"could not time {env_id} with {python}: {result.stderr.strip().splitlines()[-1:]}")
    return float(result.stdout.split()[-1])


def describe(rates: Mapping[str, Any]) -> str:
    """What `compare` returned, in words."""
    ours = f"With images and resets, the env takes {rates['steps_per_second']:,.0f} random steps a second on one core"
    if rates["ratio"] is None:
        return f"{ours}. The peer was not timed, as it is not installed; scripts/install-peers installs it."
    return (
        f"{ours}, {rates['ratio']:.1f}× the {rates['peer_steps_per_second']:,.0f} of gymnasium-robotics' "
        f"{PEER.partition(':')[2]} with a 64×64 image in the same run. The peer simulates a whole arm and hand in "
        "another scene, for a tenth as long a step."
    )
