"""The wide suite: the shipped policy among housings and panels, from any side; and what it keeps of the usual scene."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from twincell.agents import load_policy
from twincell.agents.environments import make_env
from twincell.agents.evaluation import Episode, play, summarize
from twincell.agents.rollout import Step, follow, rollout
from twincell.agents.tasks import evaluate
from twincell.benchmarks.connector.runs import AnotherImage, solved
from twincell.benchmarks.report.page import Report, Table
from twincell.benchmarks.suite import Count, Results, Split, Suite
from twincell.benchmarks.work import Plan
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.connector.task import CONNECTOR_SEARCH

_WIDE: dict[str, Any] = {"randomize": "wide", "connector": "random"}
_L = {"outline": (np.array([(0, 0), (35, 0), (35, 5), (5, 5), (5, 35), (0, 35)]) / 1000).tolist()}
_FIRST_SEED, _CHUNK = 1_000_000, 250  # the seeds are ones that no other suite plays
_DECISION = 2.0  # ms at most
# Each row's label, share of `episodes`, and least success rate.
_ROWS = {
    "wide": ("Wide scenes, a new connector and mount in each", 1.0, 0.99),
    "another-image": ("The same, shown another episode's image", 0.1, 0.0),
    "spiral": ("The same, by the spiral in 50 steps", 0.1, 0.0),
    "random": ("The same, by random actions", 0.1, 0.0),
    "paper": ("The paper's plug, in the usual scene", 0.5, 0.998),
    "L": ("A 35 mm L with 5 mm arms, in the usual scene", 0.1, 0.97),
    **{name: (f"{name}, in wide scenes", 0.025, 0.0) for name in CATALOGUE},
}
_PAPER_STEPS = 5.0  # at most, on average


class Wide(Suite):
    """Its connectors, designs and mounts come from the split's own random streams, so none was trained on."""

    policy: Path | None = None  # a run folder or a policy file, in place of the shipped one
    episodes: Count = 2000  # in wide scenes, and a share of that in each other row
    split: Split = "test"

    def plan(self) -> Plan:
        rows = {}
        for name, (_, share, _) in _ROWS.items():
            seeds = range(_FIRST_SEED, _FIRST_SEED + max(1, round(share * self.episodes)))
            rows[name] = [partial(self._row, name, seeds[i : i + _CHUNK]) for i in range(0, len(seeds), _CHUNK)]
        return {"rows": rows, "decision": self._decision}

    def passed(self, results: Results) -> bool:
        means = {
            key: {name: _mean(chunks, key) for name, chunks in results["rows"].items()}
            for key in ("success_rate", "mean_steps")
        }
        rates = all(round(means["success_rate"][name], 9) >= least for name, (_, _, least) in _ROWS.items())
        return rates and means["mean_steps"]["paper"] <= _PAPER_STEPS and results["decision"] <= _DECISION

    def report(self, results: Results) -> Report:
        rows = {
            label: {"Solved; mean steps": solved(results["rows"][name]), "Target": f"{least:.1%}" if least else ""}
            for name, (label, _, least) in _ROWS.items()
        }
        return {
            "Results": [
                Table("Episodes", rows),
                f"With 95% intervals. The paper's plug should take at most {_PAPER_STEPS:g} steps. The spiral is told "
                f"each connector's size, clearance and chamfer. A decision takes {results['decision']:.2f} ms of one "
                f"core (the median), against a target of {_DECISION:g}.",
            ]
        }

    def _row(self, name: str, seeds: range) -> dict[str, Any]:
        scenes = {"paper": {}, "L": {"connector": _L}} | {each: _WIDE | {"connector": each} for each in CATALOGUE}
        keywords: dict[str, Any] = scenes.get(name, _WIDE) | {"split": self.split}
        if name not in ("another-image", "spiral"):
            source = name if name == "random" else self.policy
            return summarize(list(evaluate(CONNECTOR_SEARCH, source, episodes=len(seeds), seed=seeds[0], **keywords)))
        episodes: list[Episode] = []
        with make_env(CONNECTOR_SEARCH, keywords) as env, make_env(CONNECTOR_SEARCH, keywords) as other:
            if name == "spiral":
                episodes += play(env, load_policy(env, name), seeds)
            else:
                episodes += play(AnotherImage(env, other), load_policy(env, self.policy), seeds)
        return summarize(episodes)

    def _decision(self) -> float:
        """The median CPU time of `predict` (ms)."""
        seconds = []
        with closing(make_env(CONNECTOR_SEARCH, _WIDE)) as env:
            policy = load_policy(env, self.policy)
            for seed in range(min(20, self.episodes)):
                act = follow(policy, seed)

                def timed(step: Step, act: Any = act) -> Any:
                    start, action = time.process_time(), act(step)
                    seconds.append(time.process_time() - start)
                    return action

                list(rollout(env, timed, seed))
        return 1000 * float(np.median(seconds))


def _mean(summaries: Sequence[Results], key: str) -> float:
    return float(np.average([each[key] for each in summaries], weights=[each["episodes"] for each in summaries]))
