"""The containers suite: the shipped detector in crates and bowls, beside the highest point and a privileged search."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from twincell.agents.tasks import evaluate
from twincell.benchmarks.fruit import checks
from twincell.benchmarks.report.figures import share
from twincell.benchmarks.report.media import clip
from twincell.benchmarks.report.page import Report, Table, Target
from twincell.benchmarks.report.words import counted, introduce, policy
from twincell.benchmarks.suite import FIRST_SEED, Count, Results, Suite
from twincell.benchmarks.work import Plan
from twincell.envs.fruit.spec import CONTAINER, CONTAINERS
from twincell.envs.fruit.task import FRUIT_GRASP

_METHODS = ("shipped", "no-rules", "highest-point", "search")
_LEAST, _MOST_AT_CONTAINER = 0.9, 0.01  # of attempts and of fruit; and of attempts


class Containers(Suite):
    """Every policy meets the same piles, in the same order."""

    title = "Picking fruit out of crates and bowls"

    piles: Count = 40  # in each container, for the shipped policy
    baseline_piles: Count = 10
    first_seed: int = Field(FIRST_SEED, ge=0)

    def plan(self) -> Plan:
        counts = dict.fromkeys(_METHODS, self.baseline_piles) | {"shipped": self.piles}
        piles = {
            container: {
                name: [partial(_pile, container, name, self.first_seed + index) for index in range(count)]
                for name, count in counts.items()
            }
            for container in CONTAINERS
        }
        planning = {each or "table": partial(checks.planning_times, self.piles, each) for each in (None, *CONTAINERS)}
        return {**piles, "planning": planning}

    def targets(self, results: Results) -> list[Target]:
        targets = []
        for container in CONTAINERS:
            attempts, delivered, fruit, aimed = _counts(results[container]["shipped"])
            for unit, total in ("attempts succeed", attempts), ("the fruit is delivered", fruit):
                goal = f"In a {container}, {_LEAST:.0%} of {unit}"
                targets.append(Target(goal, share(delivered, total), delivered >= _LEAST * total))
            goal = f"Under {_MOST_AT_CONTAINER:.0%} of attempts aim at the {container} itself"
            targets.append(Target(goal, share(aimed, attempts), aimed < _MOST_AT_CONTAINER * attempts))
        return targets

    def opening(self, results: Results) -> str:
        return (
            f"The two-stage grasp detector that is shipped with twincell tried to empty "
            f"{counted(self.piles, 'test pile')} in a crate, and as many in a bowl. Its baselines met "
            f"{self.baseline_piles} of each, from the same sequence. The targets are for the detector."
        )

    def report(self, results: Results) -> Report:
        rows = {
            f"{container.capitalize()}: {policy(FRUIT_GRASP, name).name}": _row(results[container][name])
            for container in CONTAINERS
            for name in _METHODS
        }
        times = {
            scene.capitalize(): {"Median": f"{1000 * np.median(each):.0f} ms", "Slowest": f"{1000 * max(each):.0f} ms"}
            for scene, each in results["planning"].items()
        }
        detector = policy(FRUIT_GRASP).name
        return {
            "Results": [Table("Container and policy", rows)],
            "Clips": [clip(FRUIT_GRASP, name=f"{detector}, in a {each}", container=each) for each in CONTAINERS],
            "Time": [Table("Scene", times, "CPU time from an episode's first frame to its grasp, on one core.")],
            **introduce({FRUIT_GRASP: _METHODS}),
        }


def _pile(container: str, name: str, seed: int) -> dict[str, Any]:
    (episode,) = evaluate(FRUIT_GRASP, None if name == "shipped" else name, episodes=1, seed=seed, container=container)
    outcomes = [info["outcome"] for info in episode.infos]
    return {
        "fruit": episode.first["count"],
        "outcomes": outcomes,
        "without_a_stop": sum(info["grasp_success"] and not info["stopped"] for info in episode.infos),
        "at_container": sum(info["kind"] == CONTAINER for info in episode.infos),
        "cleared": episode.success,
    }


def _counts(piles: list[dict[str, Any]]) -> tuple[int, int, int, int]:
    """The attempts, those that delivered, the fruit, and the attempts that were aimed at the container."""
    outcomes = [outcome for pile in piles for outcome in pile["outcomes"]]
    fruit, aimed = (sum(each[key] for each in piles) for key in ("fruit", "at_container"))
    return len(outcomes), outcomes.count("delivered"), fruit, aimed


def _row(piles: list[dict[str, Any]]) -> dict[str, str]:
    attempts, delivered, fruit, aimed = _counts(piles)
    return {
        "Attempts that succeeded": share(delivered, attempts),
        "Of those, not stopped on the way down": str(sum(each["without_a_stop"] for each in piles)),
        "Fruit delivered, one at a time": f"{delivered} of {fruit}: {delivered / fruit:.1%}",
        "Aimed at the container": f"{aimed}: {aimed / attempts:.1%}",
        "Emptied": f"{sum(each['cleared'] for each in piles)} of {len(piles)}",
    }
