"""What the suites on the virtual cell share."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from twincell.agents import load_policy
from twincell.agents.rollout import follow, rollout
from twincell.benchmarks.report.figures import share
from twincell.envs.errors import ForceFault, MotionFault
from twincell.real_robot import load_cell
from twincell.real_robot.virtual.client import VirtualCellClient
from twincell.real_robot.virtual.launch import temporary_cell
from twincell.real_robot.virtual.options import VirtualCellOptions

ON_THE_VIRTUAL_CELL = (
    "Every figure is from simulation. A virtual cell is a simulated robot, gripper and camera, which the real drivers "
    "talk to as they would to hardware."
)

Trial = dict[str, Any]


class Mishaps(NamedTuple):
    """A task's part in the outcomes suite.

    Attributes:
        names: What can go wrong. A mishap need not make its trial fail.
        on_cell: Takes a virtual cell's options, an iterator of mishaps, with None for none, and a random generator. It
            starts the cell, and gives a trial of the shipped policy for each, until a fault ends the cell. A trial has
            its `mishap`, whether the cell `judged` it a success, which a fault is not, and whether that is `true`.
            If the cell stopped, `fault` says why.
    """

    names: Sequence[str]
    on_cell: Callable[[VirtualCellOptions, Iterator[str | None], np.random.Generator], Iterable[Trial]]


def either_arm(seed: int, **options: Any) -> VirtualCellOptions:
    """A CB3 with a Net F/T for an even seed, and an e-Series with its own sensor for an odd one."""
    arm, sensor = ("UR5e", "builtin") if seed % 2 else ("UR5", "netft")
    return VirtualCellOptions(seed=seed, arm=arm, sensor=sensor, **options)


@contextmanager
def env_on_cell(options: VirtualCellOptions, **keywords: Any) -> Iterator[tuple[gym.Env[Any, Any], VirtualCellClient]]:
    """A new virtual cell, and its task's env on it."""
    with temporary_cell(options) as (path, client), gym.make(options.env, cell=load_cell(path), **keywords) as env:
        yield env, client


def episodes_on_cell(options: VirtualCellOptions, seeds: range, steps: int | None = None) -> list[Trial]:
    """The shipped policy's test episodes, of at most so many steps. After a fault, they go on with a new cell."""
    trials = list[Trial]()
    while len(trials) < len(seeds):
        with env_on_cell(options, split="test") as (env, client):
            policy, fault = load_policy(env), ""
            while len(trials) < len(seeds) and not fault:
                client.reset_record()
                seed, success, failure, done = seeds[len(trials)], False, "", False
                try:
                    for step in islice(rollout(env, follow(policy, seed), seed), steps and steps + 1):  # and the reset
                        success, failure, done = step.info["is_success"], step.info["failure"], step.done
                except (ForceFault, MotionFault) as error:
                    fault = str(error)
                truth, limit = client.truth(), env.unwrapped.cell.limits.force  # type: ignore[attr-defined]
                solved = bool(success and truth.get("seated", True))
                outcome = {"solved": solved, "failure": failure, "fault": fault, "cut_short": not (done or fault)}
                trials.append({**outcome, "limit": limit, "inserts": "seated" in truth, **truth["record"]})
    return trials


def episodes_row(trials: Sequence[Trial]) -> dict[str, object]:
    """A report's row for a result of `episodes_on_cell`."""
    solved, cut = (sum(trial[name] for trial in trials) for name in ("solved", "cut_short"))
    return {
        # An episode that was cut short neither succeeded nor failed, so there is no rate.
        "Solved": f"{solved} of {len(trials)}, with {cut} cut short" if cut else share(solved, len(trials)),
        "Faults": sum(bool(trial["fault"]) for trial in trials),
        "Greatest force, of the limit": f"{max(trial['top_force'] / trial['limit'] for trial in trials):.0%}",
        "Median episode (s)": f"{np.median([trial['seconds'] for trial in trials]):.1f}",
    }


def by_task(results: Mapping[str, Any]) -> dict[str, list[Trial]]:
    """The trials in a suite's `batches`: each task's, and `All`."""
    tasks = {env_id: list(chain.from_iterable(batches)) for env_id, batches in results["batches"].items()}
    return {**tasks, "All": list(chain.from_iterable(tasks.values()))}
