"""The demonstrations suite: `bc` and `hil`, taught by a scripted demonstrator."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from pydantic import Field

from twincell.agents.run import Row, Run
from twincell.benchmarks.cell.pace import measure_pace, robot_seconds
from twincell.benchmarks.demonstrations import runs
from twincell.benchmarks.demonstrations.case import Case
from twincell.benchmarks.profile import profiles
from twincell.benchmarks.report.figures import pooled, share, tally
from twincell.benchmarks.report.page import Report, Table, Target, Term
from twincell.benchmarks.report.words import counted, introduce, task_name
from twincell.benchmarks.suite import Changes, Count, Results, Split, Suite, Words
from twincell.benchmarks.work import Plan, measure_all
from twincell.envs import checks

_ROBOT_MINUTES, _CPU_MINUTES = 10, 30  # the most that training may take
_METHODS = {
    "bc": Term("bc", "Behaviour cloning: a network learns to repeat the demonstrated actions.", "--method bc"),
    "hil": Term(
        "hil",
        "Human-in-the-loop reinforcement learning: the policy practises, and the demonstrator takes over if it errs.",
        "--method hil",
    ),
}


class Demonstrations(Suite):
    """It passes if each case's rate, over all its seeds, meets its target in the time allowed."""

    title = "Learning from demonstrations and interventions"
    source = (
        "Every figure is from simulation. The demonstrator is a script with a person's delay, tremor and mistakes, "
        "except in rows by the expert, a script with no delay or tremor."
    )

    cases: Words = Field([])  # by default all
    seeds: Count = 5
    episodes: Count = 200  # of each policy
    first_seed: int = Field(3_000_000, ge=0)  # of those. Earlier designs may have played lower ones
    most_demos: Count = 1000
    bc: Changes = Field({})
    hil: Changes = Field({})
    split: Split = "test"

    def inputs(self, run: Run) -> str:
        return repr(self.model_dump(exclude={"cases", "seeds"}))

    def plan(self) -> Plan:
        work, paces = dict[str, Plan](), dict[str, Plan]()
        tests = range(self.first_seed, self.first_seed + self.episodes)
        for name, case in self._chosen(on_cell=False).items():
            measure = partial(runs.measure, name, case, getattr(self, case.method), self.split, tests)
            work[name] = [partial(measure, seed) for seed in range(1 if case.by_expert else self.seeds)]
            if case.method == "hil":
                paces[case.env_id] = partial(measure_pace, case.env_id, "expert", **case.keywords)
        return {"runs": work, "paces": paces}

    def measure(self, run: Run) -> Results:
        results, plan = super().measure(run), dict[str, Plan]()
        for name, case in self._chosen(on_cell=True).items():
            from twincell.benchmarks.demonstrations import cell  # it needs an extra

            plan[name] = partial(cell.measure, name, case, self.hil, self.first_seed)
        # Last and alone, since they run in real time.
        return {**results, **measure_all(run, {"cells": plan}, self.inputs(run), 1)}

    def targets(self, results: Results) -> list[Target]:
        targets = []
        for name, case in self._chosen(on_cell=False).items():
            seeds, robot = results["runs"][name], _robot_minutes(name, case, results)
            (successes, count), cpu = tally(seeds), max(each["train_seconds"] for each in seeds) / 60
            met = successes / count >= case.target and robot <= _ROBOT_MINUTES and cpu <= _CPU_MINUTES
            limits, took = f"{_CPU_MINUTES} CPU minutes", f"in {cpu:.2f} CPU minutes"
            if robot:
                limits, took = f"{limits} and {_ROBOT_MINUTES} of a robot", f"{took} and {robot:.1f} of a robot"
            goal = f"{_title(case)}: {case.target:.0%} within {limits}"
            targets += [Target(goal, pooled(seeds, took), met)] if case.target else []
        for name, case in self._chosen(on_cell=True).items():
            solved, minutes = results["cells"][name]["solved"], results["cells"][name]["seconds"] / 60
            met = sum(solved) / len(solved) >= case.target and minutes <= _ROBOT_MINUTES
            goal = f"{_title(case)}: {case.target:.0%} within {_ROBOT_MINUTES} minutes"
            targets.append(Target(goal, share(sum(solved), len(solved), more=f"in {minutes:.1f} minutes"), met))
        return targets

    def opening(self, results: Results) -> str:
        return (
            "Policies were trained from a demonstrator's episodes by behaviour cloning (bc), or by practice with its "
            "interventions (hil), and then tested without it. In simulation, each seed's policy played "
            f"{counted(self.episodes, f'{self.split} episode')}, and a row pools its seeds."
        )

    def report(self, results: Results) -> Report:
        rows = {_title(case): _row(name, case, results) for name, case in self._chosen(on_cell=False).items()}
        cells = {_title(case): _column(results["cells"][name]) for name, case in self._chosen(on_cell=True).items()}
        title = "With a scripted demonstrator"
        cases = [*self._chosen(on_cell=False).values(), *self._chosen(on_cell=True).values()]
        methods = {case.env_id: [_METHODS[each.method] for each in cases] for case in cases}
        return {"Results": [Table(title, rows), Table.by_column(title, cells)], **introduce(methods)}

    def _chosen(self, *, on_cell: bool) -> dict[str, Case]:
        cases = {name: case for profile in profiles().values() for name, case in profile.demonstrations.items()}
        for name in self.cases:
            checks.choice("each of the cases", name, cases)
        chosen = (name for name in self.cases or cases if bool(cases[name].cell_truth) == on_cell)
        return {name: cases[name]._replace(demos=min(cases[name].demos, self.most_demos)) for name in chosen}


def _title(case: Case) -> str:
    return f"{task_name(case.env_id)}, {case.title}"


def _row(name: str, case: Case, results: Results) -> dict[str, object]:
    seeds = results["runs"][name]
    row: dict[str, object] = {
        "Demos": f"{case.demos}{', by the expert' * case.by_expert}",
        "Seeds": len(seeds),
        "Solved": pooled(seeds),
        "Worst seed": f"{min(each['test']['success_rate'] for each in seeds):.1%}",
        "Mean steps": f"{np.mean([each['test']['mean_steps'] for each in seeds]):.1f}",
        "Training, CPU s": f"{np.mean([each['train_seconds'] for each in seeds]):.0f}",
    }
    if case.method == "hil":
        row["Robot minutes, at most"] = f"{_robot_minutes(name, case, results):.1f}"
        row["Steps taken over"] = _taken_over([episode for each in seeds for episode in each["episodes"]])
    return row


def _column(cell: Results) -> dict[str, object]:
    milliseconds = "{:.1f}, {:.1f}, {:.1f} ms".format
    return {
        "Solved": share(sum(cell["solved"]), len(cell["solved"])),
        "Training, with resets and faults": f"{cell['seconds'] / 60:.1f} minutes",
        "Steps taken over": _taken_over(cell["episodes"]),
        "A step: median, 99th percentile, longest": milliseconds(*np.multiply(1000, cell["periods"])),
        "The policy's decision in it: the same": milliseconds(*np.multiply(1000, cell["decisions"])),
        "Faults that it resumed after": "; ".join(cell["faults"]) or "none",
    }


def _robot_minutes(name: str, case: Case, results: Results) -> float:
    """What a case's longest run would take on the virtual cell, with its resets and its checks of the outcome."""
    tables = (each["episodes"] for each in results["runs"][name] if each["episodes"])
    motions = ({"reset": len(rows), "step": rows[-1]["total_steps"], "insertion": len(rows)} for rows in tables)
    return max((robot_seconds(each, results["paces"][case.env_id]) for each in motions), default=0.0) / 60


def _taken_over(episodes: Sequence[Row]) -> str:
    steps, taken = (sum(episode[key] for episode in episodes) for key in ("steps", "interventions"))
    return f"{taken / steps:.0%}"
