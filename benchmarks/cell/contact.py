"""The contact suite: teaching, a press and each task's shipped policy, over the range of stiffness and latency."""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field

from twincell.benchmarks.cell.trials import ON_THE_VIRTUAL_CELL, Trial, either_arm, episodes_on_cell, episodes_row
from twincell.benchmarks.profile import having
from twincell.benchmarks.report.figures import share
from twincell.benchmarks.report.page import Report, Table, Target
from twincell.benchmarks.report.words import counted, introduce, task_name
from twincell.benchmarks.suite import Count, Results, Suite, Words
from twincell.benchmarks.work import Plan
from twincell.envs.control import BEST_PLANT, RATE, WORST_PLANT, Plant, Setpoint
from twincell.envs.geometry import make_pose
from twincell.envs.registration import find_task
from twincell.real_robot import load_cell
from twincell.real_robot.cell import update_cell
from twincell.real_robot.commissioning.plant import measure_plant
from twincell.real_robot.virtual.launch import temporary_cell

_PRESS, _TOUCHING = 5.0, 0.7  # N; and the least reading that noise and bias do not give in the air
_BUILTIN_RANGE = 50.0  # N: a UR5e's
_TOLERANCE = 0.2  # of what teaching measures
_SEATED = 0.99  # the least share of plugs


class Contact(Suite):
    """In lock step, on a CB3 with a Net F/T and an e-Series with its own sensor in turn, where that will do."""

    title = "Contact on stiffer and slower robots"
    source = ON_THE_VIRTUAL_CELL

    points: int = Field(3, ge=2, le=10)  # along each side of the grid
    trials: Count = 200  # episodes of each task, at least, shared among the grid's points
    steps: Count = 50  # the most steps of each episode
    envs: Words = Field([])  # by default, every task that runs on a cell

    def _plants(self) -> list[Plant]:
        sides = np.linspace(BEST_PLANT, WORST_PLANT, self.points).round(4).T.tolist()
        return [Plant(*each) for each in itertools.product(*sides)]

    def plan(self) -> Plan:
        plants = list(enumerate(self._plants()))
        return {
            "taps": [partial(_tap_and_press, *each) for each in plants],
            "tasks": {
                env_id: [partial(self._episodes, env_id, *each) for each in plants]
                for env_id in having("outcomes", self.envs)
            },
        }

    def _episodes(self, env_id: str, index: int, plant: Plant) -> list[Trial]:
        count = math.ceil(self.trials / self.points**2)
        builtin = find_task(env_id).require("real_scene", "run on a cell").needs.force < _BUILTIN_RANGE
        options = either_arm(index if builtin else 2 * index, env=env_id, lock_step=True, **plant._asdict())
        return episodes_on_cell(options, range(index * count, (index + 1) * count), self.steps)

    def targets(self, results: Results) -> list[Target]:
        trials = [trial for cells in results["tasks"].values() for cell in cells for trial in cell]
        error = np.abs(np.divide([each["measured"] for each in results["taps"]], self._plants()) - 1).max()
        least = min(each["least"] for each in results["taps"])
        force = max(trial["top_force"] / trial["limit"] for trial in trials)
        targets = [
            Target(f"Stiffness and latency measured to {_TOLERANCE:.0%}", f"{error:.1%} at worst", error <= _TOLERANCE),
            Target(f"A {_PRESS:g} N press stays above {_TOUCHING:g} N", f"{least:.1f} N at least", least > _TOUCHING),
            Target("No force reaches the cell's limit", f"{force:.0%} of it at most", force < 1),
        ]
        plugs = [trial for trial in trials if trial["inserts"]]
        if plugs and not any(trial["cut_short"] for trial in plugs):
            goal, count = f"At least {_SEATED:.0%} of plugs are seated", sum(trial["solved"] for trial in plugs)
            targets.append(Target(goal, share(count, len(plugs)), count >= _SEATED * len(plugs)))
        return targets

    def opening(self, results: Results) -> str:
        return (
            f"Force control is hardest on a stiff arm with a slow loop. On {self.points**2} virtual cells, from "
            f"{_name(BEST_PLANT)} to {_name(WORST_PLANT)}, the teaching routine measured both, and the arm pressed on "
            "a surface. The trained policies that are shipped with twincell then played test episodes of up to "
            f"{counted(self.steps, 'step')}."
        )

    def report(self, results: Results) -> Report:
        names, title = [_name(plant) for plant in self._plants()], "Stiffness and latency"
        taps = {
            name: {
                "As measured by teaching": _name(Plant(*each["measured"])),
                f"Force of a {_PRESS:g} N press": "{least:.1f} to {most:.1f} N".format(**each),
            }
            for name, each in zip(names, results["taps"], strict=True)
        }
        tasks = {task_name(env_id): cells for env_id, cells in results["tasks"].items()}
        pooled = {name: episodes_row(list(itertools.chain(*cells))) for name, cells in tasks.items()}
        return {
            "Results": [Table("Task", pooled, "Over all the cells."), Table(title, taps)],
            **introduce(dict.fromkeys(results["tasks"], (None,))),
            **{
                name: [Table(title, dict(zip(names, map(episodes_row, cells), strict=True)))]
                for name, cells in tasks.items()
            },
        }


def _tap_and_press(index: int, plant: Plant) -> dict[str, Any]:
    """What teaching measures; and with that, the least and the most force (N) of a press once it has touched."""
    with temporary_cell(either_arm(index, lock_step=True, **plant._asdict())) as (path, _):
        with load_cell(path).connect() as station:
            measured = measure_plant(station) or WORST_PLANT
        floor = {"table": -0.01, "low": [-0.3, -0.75, -0.01]}
        update_cell(path, {"contact": measured._asdict(), "workspace": floor})
        with load_cell(path).connect() as station:
            goal = station.controller.read().pose @ make_pose((0.0, 0.0, 0.005))
            press = Setpoint(pose=goal, speed=0.0, press=_PRESS)
            seconds = round(2 * plant.slowdown)
            push = -np.concatenate([station.trace(press, RATE // 5)[:, 2, 2] for _ in range(5 * seconds)])
    touching = push[np.argmax(push > _PRESS / 2) :]
    return {"measured": measured, "least": touching.min(), "most": touching.max()}


def _name(plant: Plant) -> str:
    return f"{plant.stiffness / 1000:.0f} N/mm, {plant.latency * 1000:.0f} ms"
