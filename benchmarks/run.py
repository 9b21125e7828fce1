"""Runs a suite: `python -m benchmarks.run [SUITE] [--out DIR] [--set NAME=VALUE]...`."""

from pathlib import Path
from typing import Annotated

import typer

from twincell.benchmarks.command import RayOption, SetOption, parse_settings, run_command
from twincell.envs.registration import TASKS, Reference, resolve

_SHARED = {
    "speed": "twincell.benchmarks.speed.suite:Speed",
    "soak": "twincell.benchmarks.soak:Soak",
    "continuous": "twincell.benchmarks.continuous:Continuous",
    "parts": "twincell.benchmarks.parts:Parts",
    "detect": "twincell.benchmarks.detect:Detect",
    "demonstrations": "twincell.benchmarks.demonstrations.suite:Demonstrations",
    "baselines": "twincell.benchmarks.baselines.suite:Baselines",
    "outcomes": "twincell.benchmarks.cell.outcomes:Outcomes",
    "parity": "twincell.benchmarks.cell.parity:Parity",
    "contact": "twincell.benchmarks.cell.contact:Contact",
    "equipment": "twincell.benchmarks.cell.equipment:Equipment",
    "stops": "twincell.benchmarks.cell.commissioning:Stops",
    "hand-eye": "twincell.benchmarks.cell.commissioning:HandEye",
}


def suites() -> dict[str, Reference]:
    """The `Suite` classes of every registered task, and the shared ones, by name."""
    return {name: suite for task in TASKS.values() for name, suite in task.suites.items()} | _SHARED


def benchmark(
    suite: Annotated[str, typer.Argument(help=f"One of {', '.join(suites())}; see docs/benchmarks.md.")] = "quick",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default results/SUITE.")] = None,
    settings: SetOption = None,
    ray: RayOption = None,
) -> None:
    """Run a benchmark suite, and write report.html and results.json. The same command resumes."""
    from twincell.agents import on_ray
    from twincell.envs import checks

    checks.choice("the suite", suite, suites())
    chosen = resolve(suites()[suite]).configured(parse_settings(settings))
    with on_ray(ray):
        if not chosen.run(suite, out or Path("results", suite)):
            raise typer.Exit(1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(benchmark)
    run_command(app)
