"""The shipped tool policies on the virtual cell, in real time: `python -m benchmarks.tools_cell ENV`."""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import gymnasium as gym
import numpy as np
import typer

from twincell.agents import load_policy
from twincell.agents.evaluation import play
from twincell.envs import CellFault
from twincell.real_robot import load_cell
from twincell.real_robot.virtual.launch import virtual_cell
from twincell.real_robot.virtual.layout import Layout

_FAULT = "fault"
_PER_CELL = 10  # episodes, after which a new cell has its camera elsewhere


class Outcome(NamedTuple):
    """An episode's failure, as sensed and in truth; and the tool's least distance to the workspace's walls (m)."""

    sensed: str | None
    true: str | None
    room: float


def episodes_on(layout: Layout, count: int) -> Iterator[Outcome]:
    """Plays the shipped policy on a new virtual cell. A fault fails its episode, and ends the cell."""
    with tempfile.TemporaryDirectory() as folder, virtual_cell(path := Path(folder, "cell.toml"), layout) as desk:
        cell = load_cell(path)
        limits = cell.control_limits()

        def outcome(sensed: str | None) -> Outcome:
            truth = desk.truth()
            gaps = np.subtract(truth["tool_low"], limits.low[:2]), np.subtract(limits.high[:2], truth["tool_high"])
            return Outcome(sensed, truth["failure"], float(np.min(gaps)))

        with gym.make(layout.env, cell=cell) as env:
            try:
                yield from (outcome(each.last.get("failure")) for each in play(env, load_policy(env), range(count)))
            except CellFault as fault:
                print(f"The cell stopped: {fault}", file=sys.stderr)
                yield outcome(_FAULT)


def main(
    env: Annotated[str, typer.Argument(help="ToolSweep-v0 or ToolHammer-v0.")],
    episodes: Annotated[int, typer.Option(min=1, help="Each takes about 25 s.")] = 50,
) -> None:
    """Measure success on the virtual cell, and how often the sensed outcome is the true one."""
    outcomes: list[Outcome] = []
    while len(outcomes) < episodes:
        for outcome in episodes_on(Layout(env=env, seed=len(outcomes)), min(_PER_CELL, episodes - len(outcomes))):
            outcomes.append(outcome)
            print(f"{len(outcomes)}: {outcome}", file=sys.stderr, flush=True)
    solved = sum(not (each.sensed or each.true) for each in outcomes)
    judged = Counter((not each.sensed, not each.true) for each in outcomes if each.sensed != _FAULT)
    print(f"{solved} of {episodes} episodes were solved, both as sensed and in truth")
    print(f"{episodes - judged.total()} ended in a fault")
    print(f"of {judged[True, True] + judged[False, True]} true successes, {judged[True, True]} were sensed as such")
    print(f"of {judged[False, False] + judged[True, False]} true failures, {judged[False, False]} were sensed as such")
    print(f"failures as sensed: {dict(Counter(each.sensed for each in outcomes if each.sensed))}")
    print(f"the tool kept {100 * min(each.room for each in outcomes):.1f} cm inside the workspace's walls")


if __name__ == "__main__":
    typer.run(main)
