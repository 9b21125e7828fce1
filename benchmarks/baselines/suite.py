"""The baselines suite: stable-baselines3's PPO and SAC, trained from nothing on each task, with learning curves."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from twincell.agents import train
from twincell.agents.evaluation import summarize
from twincell.agents.run import read_table
from twincell.agents.tasks import evaluate
from twincell.benchmarks.baselines.case import Baseline
from twincell.benchmarks.profile import profiles
from twincell.benchmarks.report.figures import pooled, tally
from twincell.benchmarks.report.media import new_figure, plot
from twincell.benchmarks.report.page import Media, Report, Table, Target
from twincell.benchmarks.report.words import counted, introduce
from twincell.benchmarks.suite import Changes, Count, Results, Split, Suite, Words
from twincell.benchmarks.work import RUNS, Plan
from twincell.envs import checks


class Baselines(Suite):
    """Each case is one `twincell train` with its default settings. Tests are in the default simulation."""

    title = "Stable-baselines3 on every task"

    cases: Words = Field([])  # by default all
    seeds: Count = 5  # at most, for each case
    episodes: Count = 1000  # at most, for each policy
    method: str = Field("", pattern="^(ppo|sac)?$")  # by default each case's better one
    recipe: Changes = Field({})
    first_seed: int = Field(2_000_000, ge=0)  # of the test episodes
    split: Split = "test"

    def inputs(self, run: object) -> str:
        return repr(self.model_dump(exclude={"cases", "seeds"}))

    def plan(self) -> Plan:
        return {
            "runs": {
                name: [partial(self._run, name, env_id, case, seed) for seed in range(min(self.seeds, case.seeds))]
                for name, (env_id, case) in self._chosen().items()
            }
        }

    def targets(self, results: Results) -> list[Target]:
        targets = []
        for name, (_, case) in self._chosen().items():
            rate, minutes = np.divide(*tally(runs := results["runs"][name])), _minutes(runs)
            goal = f"{case.title}: {case.target:.0%} within {case.minutes:g} CPU minutes"
            met = bool(rate >= case.target and minutes <= case.minutes)
            targets.append(Target(goal, f"{rate:.1%} in {minutes:.2g}", met))
        return targets

    def opening(self, results: Results) -> str:
        return (
            "Stable-baselines3's own algorithms learned each task from the reward alone, on one core, with twincell's "
            f"settings and heads. Each finished policy then played {self.split} episodes, without exploring."
        )

    def report(self, results: Results) -> Report:
        rows, curves = {}, []
        for name, (env_id, case) in self._chosen().items():
            runs = results["runs"][name]
            rows[case.title] = {
                "Algorithm": case.method.upper(),
                "Successes": pooled(runs),
                "Each seed": ", ".join(f"{each['test']['success_rate']:.0%}" for each in runs),
                "Training steps": f"{int(runs[0]['curve'][-1]['total_steps']):,}",
                "CPU minutes, at most": f"{_minutes(runs):.2g}",
            }
            curves.append(_curves(case, runs, by_attempt=profiles()[env_id].attempts > 1))
        tasks = {env_id: list[str]() for env_id, _ in self._chosen().values()}
        table = Table("Task", rows, "Successes are of all seeds together.")
        return {"Results": [table], "Learning curves": curves, **introduce(tasks)}

    def _chosen(self) -> dict[str, tuple[str, Baseline]]:
        cases = {
            name: (env_id, case._replace(method=self.method or case.method))
            for env_id, profile in profiles().items()
            for name, case in profile.baselines.items()
        }
        for name in self.cases:
            checks.choice("each of the cases", name, cases)
        return {name: cases[name] for name in self.cases or cases}

    def _run(self, name: str, env_id: str, case: Baseline, seed: int) -> dict[str, Any]:
        out, start = RUNS.get() / f"{name}-{case.method}-{seed}", time.process_time()
        options: dict[str, Any] = {"method": case.method, "seed": seed, "progress": False, "device": "cpu"}
        train(env_id, out, settings=self.recipe, env_kwargs=case.keywords, **options)
        seconds, curve = time.process_time() - start, read_table(out, "metrics")
        count, keywords = min(self.episodes, case.episodes), {**case.keywords, "split": self.split}
        played = list(evaluate(env_id, out, episodes=count, seed=self.first_seed, env_kwargs=keywords))
        # A run that resumed has only its table to say what it took.
        return {"test": summarize(played), "seconds": max(seconds, curve[-1]["seconds"]), "curve": curve}


def _minutes(runs: Sequence[Results]) -> float:
    return float(max(each["seconds"] for each in runs) / 60)


def _curves(case: Baseline, runs: Sequence[Results], *, by_attempt: bool) -> Media:
    figure = new_figure(2.6)
    axes = figure.subplots()
    for seed, run in enumerate(runs):
        rows = [row for row in run["curve"] if row["episodes"]]
        rates = [100 * (row["reward"] / row["steps"] if by_attempt else row["success"]) for row in rows]
        axes.plot([row["seconds"] / 60 for row in rows], rates, ".-", label=f"Seed {seed}")
    axes.set(xlabel="CPU minutes", ylabel="Success (%)", xlim=(0, None), ylim=(0, 103), title=case.title)
    axes.legend(loc="lower right")
    what = "attempts" if by_attempt else "episodes"
    return plot(
        figure, f"{case.method.upper()}'s training {what}, exploration included, with {counted(len(runs), 'seed')}."
    )
