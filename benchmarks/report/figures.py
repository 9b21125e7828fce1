"""The figures that several suites report, as text and tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from twincell.agents.evaluation import rate
from twincell.agents.shipped import shipped_file
from twincell.benchmarks.report.page import Rate, Table
from twincell.benchmarks.report.words import failure_name
from twincell.encoders.storage import read_header

WITH_A_PAPER = "Every figure is from simulation, except those given as a paper's."


def share(count: int, total: int, unit: str = "", more: str = "") -> str:
    """A count out of a total of any `unit`, with its rate and that rate's 95% interval, and then any `more`."""
    if not total:
        return "0 of 0"
    low, high = rate(count, total)["ci95"]
    counts, interval = f"{count:,} of {total:,} {unit}".strip(), f"({100 * low:.1f} to {100 * high:.1f})"
    details = [counts, interval + "," * bool(more), more]
    return Rate(f"{counts}: {count / total:.1%} {' '.join(details[1:])}".strip(), (count / total, low, high), details)


def success(summary: Mapping[str, Any]) -> str:
    """The `share` of an evaluation's episodes that were solved or, where it counts them, of its attempts."""
    if "attempts" in summary:
        return share(summary["successes"], summary["attempts"], "attempts")
    return share(summary["successes"], summary["episodes"])


def tally(runs: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
    """The successes in each run's `test` together, and their episodes or, where a task counts them, attempts."""
    tests = [each["test"] for each in runs]
    return sum(test["successes"] for test in tests), sum(test.get("attempts", test["episodes"]) for test in tests)


def pooled(runs: Sequence[Mapping[str, Any]], more: str = "") -> str:
    """The `share` of that `tally`."""
    return share(*tally(runs), "attempts" * ("attempts" in runs[0]["test"]), more)


def failures(summary: Mapping[str, Any]) -> str:
    """An evaluation's failures by cause, the commonest first."""
    causes = Counter[str](summary["failures"]).most_common()
    return ", ".join(f"{failure_name(cause)} ({count:,})" for cause, count in causes) or "none"


def evaluations(title: str, summaries: Mapping[str, Mapping[str, Any]], caption: str = "") -> Table:
    """A row for each result of `summarize`."""
    clears = any("cleared" in each for each in summaries.values())
    rows = {
        name: {
            "Successes": success(each),
            "Mean steps": f"{each['mean_steps']:.1f}",
            **({"Cleared": f"{each['cleared']} of {each['episodes']}" if "cleared" in each else "–"} if clears else {}),
            "Failures": failures(each),
        }
        for name, each in summaries.items()
    }
    cleared = " Cleared counts the episodes that delivered every object." * clears
    return Table(title, rows, f"{caption} Mean steps are of all episodes, failed ones included.{cleared}".strip())


def shipped_training(env_id: str) -> Any:
    """What a task's shipped weights record of the run that made them."""
    return read_header(shipped_file(env_id))["description"]


def costs(replay: Mapping[str, float], training: Mapping[str, Any]) -> dict[str, str]:
    """What a trial and a plan cost, from `probes.replay`, and training, from `shipped_training`."""
    trials = training["recipe"]["rounds"] * training["recipe"]["trials"]
    seconds = sum(row["collect_seconds"] + row["fit_seconds"] for row in training["metrics"])
    return {
        "Trials a CPU second, with images": f"{1 / replay['trial']:.1f}",
        "CPU ms to plan a grasp: median, slowest": f"{1000 * replay['plan']:.0f}, {1000 * replay['slowest_plan']:.0f}",
        "Training the shipped weights": f"{trials:,} trials, {seconds / 60:.0f} CPU minutes",
    }
