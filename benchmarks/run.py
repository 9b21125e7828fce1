"""The main job: `python -m benchmarks.run [SUITE] [--out DIR]`."""

from pathlib import Path
from typing import Annotated

import typer

from twincell.benchmarks.command import RayOption, run_script


def benchmark(
    suite: Annotated[
        str,
        typer.Argument(help="quick (minutes), speed, tools, fruit, any-connector or connector (up to half an hour)."),
    ] = "quick",
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default results/SUITE.")] = None,
    ray: RayOption = None,
) -> None:
    """Train and evaluate from nothing, and write report.html and results.json. The same command resumes."""
    from twincell.agents import on_ray
    from twincell.benchmarks.suites import run_suite

    with on_ray(ray):
        run_suite(suite, out or Path("results", suite))


if __name__ == "__main__":
    run_script(benchmark)
