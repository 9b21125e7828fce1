"""The tools suite: the shipped TOG-Nets beside their baselines, and checks on the tasks themselves."""

import hashlib
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib

from twincell import agents, envs
from twincell.agents.evaluation import summarize
from twincell.agents.run import Run
from twincell.agents.shipped import shipped_file
from twincell.agents.tasks import evaluate
from twincell.benchmarks import tools_checks, tools_report
from twincell.benchmarks.report import Section
from twincell.envs.files import write_file
from twincell.envs.registration import TOOL_HAMMER, TOOL_SWEEP
from twincell.envs.tools.generator import LAYOUTS

EPISODES = 1000  # test tools for each method
CHECK_EPISODES, RESETS = 200, 2000

_TASKS = (TOOL_SWEEP, TOOL_HAMMER)

Measure = Callable[[str], dict[str, Any]]


def run(folder: Run) -> tuple[dict[str, Any], list[Section]]:
    """The results, and the report's sections."""
    jobs = [(env_id, name, measure) for env_id in _TASKS for name, measure in measures().items()]
    results: dict[str, Any] = {env_id: {} for env_id in _TASKS}
    with joblib.Parallel(-1, return_as="generator") as pool:
        done = pool(joblib.delayed(measure_once)(folder.folder / "runs", *job) for job in jobs)
        for result, (env_id, name, _) in zip(folder.track(done, "Measuring", len(jobs)), jobs, strict=True):
            results[env_id][name] = result
    return results, tools_report.sections(results)


def measures() -> dict[str, Measure]:
    """Everything that is measured for a task, by name."""
    return {
        **{name: partial(_test, name=name, episodes=EPISODES) for name in tools_report.METHODS},
        "finer": partial(tools_checks.finer_agreement, episodes=CHECK_EPISODES),
        "speed": partial(tools_checks.speed, episodes=CHECK_EPISODES),
        "memory": partial(tools_checks.memory, resets=RESETS),
        "training": tools_checks.training,
    }


def measure_once(folder: Path, env_id: str, name: str, measure: Measure) -> dict[str, Any]:
    """Measures, unless the folder has the result for the present weights and source."""
    packages = [Path(module.__file__ or "").parent for module in (envs, agents, tools_checks)]
    sources = sorted(path for package in packages for path in package.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in (shipped_file(env_id), *sources))).hexdigest()[:8]
    path = folder / f"{env_id}-{digest}" / f"{name}.json"
    if not path.exists():
        write_file(path, json.dumps(measure(env_id)).encode())
    result: dict[str, Any] = json.loads(path.read_bytes())
    return result


def _test(env_id: str, name: str, episodes: int) -> dict[str, Any]:
    if name == "another-depth":
        played = tools_checks.with_another_depth(env_id, episodes)
    else:
        played = list(evaluate(env_id, None if name == "shipped" else name, episodes=episodes))
    groups = {layout: [each for each in played if each.first["layout"] == layout] for layout in LAYOUTS}
    return {
        **summarize(played),
        "grasp_rate": sum(each.last["grasp_success"] for each in played) / episodes,
        "layouts": {layout: summarize(group) for layout, group in groups.items() if group},
    }
