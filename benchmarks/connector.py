"""The connector suite: every method over several seeds, the ablations, the shipped policy and its baselines."""

from pathlib import Path
from typing import Any

import joblib

from twincell.agents import train
from twincell.agents.evaluation import summarize
from twincell.agents.run import Run
from twincell.agents.tasks import evaluate
from twincell.benchmarks import connector_report, speed
from twincell.benchmarks.connector_runs import measure_run, starts, with_another_image
from twincell.benchmarks.report import Section
from twincell.envs.registration import CONNECTOR_SEARCH

SEEDS = 5
RUN_EPISODES, SHIPPED_EPISODES = 100, 1000  # test episodes for each run, and for the shipped policy and its baselines
SETTINGS: dict[str, Any] = {}  # changes to every recipe

# The quickest comes last, so that the workers finish together.
_METHODS = ("afe", "end-to-end", "default")
# Changes to the default method. Touch alone is given longer to learn.
_ABLATIONS = {"without-image": {"image_latents": 0, "episodes": 50}, "without-series": {"series_latents": 0}}


def run(folder: Run) -> tuple[dict[str, Any], list[Section]]:
    """The results, and the report's sections."""
    runs = folder.folder / "runs"
    jobs = [
        joblib.delayed(_train)(runs, method, seed, SETTINGS, RUN_EPISODES)
        for method in _METHODS
        for seed in range(SEEDS)
    ]
    tests = ("shipped", "another-image", "spiral", "random")
    results: dict[str, Any] = {"runs": {name: [] for name in ("default", *_METHODS, *_ABLATIONS)}}
    with joblib.Parallel(-1, return_as="generator") as pool:
        for measured in folder.track(pool(jobs), "Training", len(jobs)):
            for name, each in measured.items():
                results["runs"][name].append(each)
        played = pool(joblib.delayed(_test)(name, SHIPPED_EPISODES) for name in tests)
        results["policies"] = dict(zip(tests, folder.track(played, "Evaluating", len(tests)), strict=True))
    results["speed"] = speed.compare(CONNECTOR_SEARCH, rounds=3, seconds=3.0)
    return results, connector_report.sections(results, runs)


def _train(runs: Path, method: str, seed: int, settings: dict[str, Any], episodes: int) -> dict[str, dict[str, Any]]:
    """Trains and measures one run, and after a run of the default method its ablations."""
    out = runs / f"{method}-{seed}"
    train(CONNECTOR_SEARCH, out, method=method, seed=seed, settings=settings, workers=1, progress=False)
    measured = {method: measure_run(out, episodes)}
    for name, changes in _ABLATIONS.items() if method == "default" else ():
        ablated = runs / f"{name}-{seed}"
        train(
            CONNECTOR_SEARCH,
            ablated,
            seed=seed,
            settings={**changes, **settings, "encoders": str(out)},
            workers=1,
            progress=False,
        )
        measured[name] = measure_run(ablated, episodes)
    return measured


def _test(name: str, episodes: int) -> dict[str, Any]:
    if name == "another-image":
        played = with_another_image(episodes)
    else:
        played = list(evaluate(CONNECTOR_SEARCH, None if name == "shipped" else name, episodes=episodes))
    return {"test": summarize(played), "starts": starts(played)}
