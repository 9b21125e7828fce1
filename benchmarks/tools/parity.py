"""Whether the simulation and a virtual cell give the same outcome for the same scene and actions."""

import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from twincell.agents import load_policy
from twincell.benchmarks.cell.trials import env_on_cell
from twincell.benchmarks.tools.outcomes import BY_WORLD, MISHAPS, PER_CELL, spoiled
from twincell.envs import CellFault
from twincell.real_robot.virtual.options import VirtualCellOptions


def trials(env_id: str, count: int, seed: int) -> list[dict[str, Any]]:
    """Takes the shipped policy's actions in both worlds. Every other trial's are spoiled, so that about a third fail.

    Returns:
        For each trial: whether it succeeded when `simulated` and on the `cell`; the `simulated_failure` and the
        `cell_failure`, which is `"fault"` if the cell stopped; the virtual cell's `true_failure`; and the `mishap`.
    """
    rng, kinds = np.random.default_rng(seed), itertools.cycle(kind for kind in MISHAPS[env_id] if kind not in BY_WORLD)
    mishaps = [next(kinds) if index % 2 else None for index in range(count)]
    results: list[dict[str, Any]] = []
    while batch := mishaps[len(results) :][:PER_CELL]:
        results += on_cell(VirtualCellOptions(env=env_id, seed=int(rng.integers(2**32)), lock_step=True), batch, rng)
    return results


def on_cell(
    options: VirtualCellOptions, mishaps: list[str | None], rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """One of `trials` for each mishap, on a new virtual cell. A fault fails its trial, and ends the cell."""
    with env_on_cell(options) as (cell, client), gym.make(options.env) as simulated:
        policy = load_policy(simulated)
        for mishap in mishaps:
            seen = cell.reset()[0]
            running, failures = {simulated: simulated.reset(seed=client.truth()["seed"])[0], cell: seen}, {}
            while running:
                # The simulation's observation chooses the action, for as long as its episode lasts.
                observation = next(iter(running.values()))
                action = spoiled(policy.predict(observation, deterministic=True)[0], observation, mishap, rng)
                for env in list(running):
                    try:
                        running[env], _, done, _, info = env.step(action)
                    except CellFault:
                        done, info = True, {"failure": "fault"}
                    if done:
                        failures[env] = info["failure"]
                        del running[env]
            yield {
                "simulated": not failures[simulated],
                "cell": not failures[cell],
                "simulated_failure": failures[simulated],
                "cell_failure": failures[cell],
                "true_failure": client.truth()["failure"] or "",
                "mishap": mishap,
            }
            if failures[cell] == "fault":
                return
