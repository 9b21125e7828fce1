"""The connector-cell suite: a policy on virtual cells in real time, and how long its steps take there."""

import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import Field

from twincell.agents import load_policy, train
from twincell.agents.rollout import follow, rollout
from twincell.benchmarks.cell.trials import ON_THE_VIRTUAL_CELL, either_arm
from twincell.benchmarks.report.figures import share
from twincell.benchmarks.report.page import Report, Table, Term
from twincell.benchmarks.report.words import counted, introduce, policy
from twincell.benchmarks.suite import Changes, Count, Results, Suite
from twincell.benchmarks.work import RUNS, Plan
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.real_robot import load_cell
from twincell.real_robot.virtual.client import VirtualCellClient
from twincell.real_robot.virtual.launch import temporary_cell

_TRAINED = Term("Trained on the cell", "Both encoders and SAC, from nothing, on the cell that then tests it.")


class ConnectorCell(Suite):
    """A success counts only if the simulator agrees that the plug is seated."""

    title = "Plug insertion in real time, through the robot's drivers"
    source, alone = ON_THE_VIRTUAL_CELL, True

    cells: Count = 10  # each has its socket and camera elsewhere
    episodes: Count = 10  # on each
    from_scratch: bool = False  # whether each cell first trains a policy of its own
    recipe: Changes = Field({})  # to that training

    def plan(self) -> Plan:
        return {"cells": [partial(self._on_cell, index) for index in range(self.cells)]}

    def _on_cell(self, index: int) -> dict[str, Any]:
        with temporary_cell(either_arm(index, env=CONNECTOR_SEARCH)) as (path, client):
            out, start = RUNS.get() / f"cell-{index}" if self.from_scratch else None, time.monotonic()
            if out:
                if out.exists():
                    shutil.rmtree(out)  # its cell has gone
                options: dict[str, Any] = {"method": "from-scratch", "settings": self.recipe, "progress": False}
                train(CONNECTOR_SEARCH, out, cell=load_cell(path), **options)
            return {"training_seconds": time.monotonic() - start, "episodes": self._play(index, path, client, out)}

    def _play(self, index: int, path: Path, client: VirtualCellClient, source: Path | None) -> list[dict[str, Any]]:
        episodes = []
        with gym.make(CONNECTOR_SEARCH, cell=load_cell(path), split="test") as env:
            agent = load_policy(env, source)
            for seed in range(self.episodes * index, self.episodes * (index + 1)):
                client.reset_record()
                start = time.monotonic()
                steps, ends = zip(
                    *((step, time.monotonic()) for step in rollout(env, follow(agent, seed), seed)), strict=True
                )
                truth = client.truth()
                episodes.append(
                    {
                        "seated": bool(steps[-1].info["is_success"] and truth["seated"]),
                        "seconds": np.diff([start, *ends]).tolist(),  # of the reset, and of each step
                        "force": truth["record"]["top_force"],
                        "pace": truth["record"]["seconds"] / (time.monotonic() - start),
                    }
                )
        return episodes

    def opening(self, results: Results) -> str:
        who = "A policy that was trained there" if self.from_scratch else "The policy that is shipped with twincell"
        return (
            f"{who} played {counted(self.episodes, 'test episode')} a cell on "
            f"{counted(self.cells, 'virtual cell')}, timed by the wall clock. A success counts only if the simulator "
            "behind the cell agrees that the plug is seated."
        )

    def report(self, results: Results) -> Report:
        episodes = [episode for cell in results["cells"] for episode in cell["episodes"]]
        seated, seconds, forces, paces = ([episode[key] for episode in episodes] for key in episodes[0])
        figures = {
            "Seated": share(sum(seated), len(seated)),
            "Mean steps": f"{np.mean([len(each) - 1 for each in seconds]):.1f}",
            "Greatest force": f"{max(forces):.1f} N",
            "Simulated seconds a real second: mean, slowest": f"{np.mean(paces):.3f}, {min(paces):.3f}",
            "A reset: median, slowest": "{:.2f} s, {:.2f} s".format(
                *np.quantile([each[0] for each in seconds], [0.5, 1])
            ),
            "A search step: median": f"{np.median([step for each in seconds for step in each[1:-1]]):.3f} s",
        }
        term = _TRAINED if self.from_scratch else policy(CONNECTOR_SEARCH)
        if self.from_scratch:
            figures["Training, at most"] = (
                f"{max(cell['training_seconds'] for cell in results['cells']) / 60:.1f} minutes"
            )
        table = Table.by_column("", {term.name: figures})
        return {"Results": [table], **introduce({CONNECTOR_SEARCH: [term]})}
