"""The equipment suite: each shipped policy on virtual cells with other arms, sensors, grippers, cameras and scenes."""

import math
from functools import partial

from pydantic import Field

from twincell.benchmarks.cell.trials import ON_THE_VIRTUAL_CELL, episodes_on_cell, episodes_row
from twincell.benchmarks.profile import having, profiles
from twincell.benchmarks.report.page import Report, Table
from twincell.benchmarks.report.words import introduce, task_name
from twincell.benchmarks.suite import Count, Results, Suite, Words
from twincell.benchmarks.work import Plan
from twincell.real_robot.virtual.options import VirtualCellOptions


class Equipment(Suite):
    """In lock step, on the `cells` of each task's profile."""

    title = "The shipped policies on other equipment"
    source = ON_THE_VIRTUAL_CELL

    trials: Count = 10  # on each cell: episodes, or about as many attempts where an episode holds several
    envs: Words = Field([])  # by default, every task that runs on a cell

    def plan(self) -> Plan:
        chosen = {env_id: profiles()[env_id] for env_id in having("outcomes", self.envs)}
        return {
            "tasks": {
                env_id: {
                    name: partial(
                        episodes_on_cell,
                        VirtualCellOptions(env=env_id, lock_step=True, **options),
                        range(math.ceil(self.trials / profile.attempts)),
                    )
                    for name, options in profile.cells.items()
                }
                for env_id, profile in chosen.items()
            }
        }

    def opening(self, results: Results) -> str:
        return (
            "The trained policies that are shipped with twincell played their first test episodes, unchanged, on "
            "virtual cells that differ from the usual UR5 with a Net F/T. So few show that each task runs there, and "
            "not how often it succeeds."
        )

    def report(self, results: Results) -> Report:
        rows = {
            f"{task_name(env_id)}: {name}": episodes_row(trials)
            for env_id, cells in results["tasks"].items()
            for name, trials in cells.items()
        }
        table = Table("Task and cell", rows, "An episode's time is by the cell's clock, with its reset.")
        return {"Results": [table], **introduce(dict.fromkeys(results["tasks"], (None,)))}
