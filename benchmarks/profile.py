"""What the suites that cover every task need to know of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from twincell.benchmarks.baselines.case import Baseline
from twincell.benchmarks.demonstrations.case import Case
from twincell.benchmarks.report.description import Description
from twincell.envs import ENV_IDS, checks
from twincell.envs.registration import TASKS, Reference, resolve
from twincell.envs.render.mesh import Mesh


@dataclass(frozen=True, kw_only=True)
class Profile:
    """A task's part in the shared suites, to which `Task.profile` refers.

    Attributes:
        image_size: The default of its env's keyword (pixels).
        cases: For `soak`: sets of its env's keywords, by name. The first is also tried in each mode.
        description: For every report: what to call it and its policies, and how to record it.
        attempts: About how many an episode holds, if each step is one and its `metrics` count those.
        expert_episodes: For `continuous`: how many to play.
        demonstrations: For that suite: its rows, by name.
        baselines: For that suite: its rows, by name.
        probes: For `speed`: takes a `Sizes`, and gives further probes, by group and name.
        rates: For `speed`: by name, the `PACKAGE:ID`s of `step_rate.py` whose steps to set beside other simulators'.
        load_objects: For `parts`: takes what its env's `objects` keyword does, and loads them.
        random_objects: For `detect`: by kind, what draws one of its objects.
        outcomes: For `outcomes`: its `Mishaps`.
        cells: For `equipment`: by name, fields of `VirtualCellOptions`.
        parity: For `parity`: takes its id, a count and a seed, and gives a row for each trial, with the outcome as
            `simulated` and on the `cell`.
    """

    image_size: int
    cases: Mapping[str, Mapping[str, Any]]
    description: Description | None = None
    attempts: int = 1
    expert_episodes: int = 50
    demonstrations: Mapping[str, Case] = field(default_factory=dict)
    baselines: Mapping[str, Baseline] = field(default_factory=dict)
    probes: Callable[..., Mapping[str, Any]] = lambda sizes: {}
    rates: Mapping[str, str] = field(default_factory=dict)
    load_objects: Reference | None = None
    random_objects: Mapping[str, Callable[[np.random.Generator], Mesh]] = field(default_factory=dict)
    outcomes: Reference | None = None
    cells: Mapping[str, Mapping[str, Any]] = field(
        default_factory=lambda: {"UR10e, with its own force sensor": {"arm": "UR10e", "sensor": "builtin"}}
    )
    parity: Reference | None = None


def profiles() -> dict[str, Profile]:
    """Those of the registered tasks, by id, in the docs' order."""
    return {env_id: resolve(each) for env_id in (*ENV_IDS, *TASKS) if (each := TASKS[env_id].profile)}


def having(part: str, env_ids: list[str]) -> dict[str, Any]:
    """What an attribute of their profiles refers to, for these tasks or else for all that have it."""
    found = {env_id: reference for env_id, each in profiles().items() if (reference := getattr(each, part))}
    for env_id in env_ids:
        checks.choice("each of the envs", env_id, found)
    return {env_id: resolve(found[env_id]) for env_id in env_ids or found}
