"""Runs a suite's work items side by side, here or on a Ray cluster, and each only once for the present code."""

import itertools
import json
import tempfile
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from twincell.agents.fingerprint import fingerprint
from twincell.agents.parallel import is_on_ray, spread, worker_count
from twincell.agents.run import Run
from twincell.envs.files import digest_of, write_file

Work = Callable[[], Any]  # gives what JSON can hold
Plan: TypeAlias = "Work | list[Any] | Mapping[str, Plan]"  # work items, nested as their results are to be

# The folder of a suite's training runs. A work item may keep some there, under names that no other item uses.
RUNS: ContextVar[Path] = ContextVar("runs")


def resume_runs(runs: Path, recipes: str) -> bool:
    """Whether a suite's `runs` folder holds work to go on with. One from other code or `recipes` is moved aside.

    A finished training run would otherwise be measured as if this code had made it.
    """
    stamp = runs / f"trained-{digest_of([fingerprint().encode(), recipes.encode()])}"
    if stamp.exists():
        return True
    if runs.exists():
        earlier = (runs.with_name(f"{runs.name}-earlier-{number}") for number in itertools.count(1))
        runs.rename(next(each for each in earlier if not each.exists()))
    write_file(stamp, b"")
    return False


def measure_all(run: Run, plan: Plan, inputs: str = "", workers: int | None = None) -> Any:
    """The plan, with each work item replaced by its result. Their training runs end up in the suite's `runs` folder.

    A stored result is used only if it is whole, and was measured by the same code with the same `inputs`.
    """
    runs, items = run.folder / "runs", dict[str, Work]()
    store = runs / f"measured-{digest_of([fingerprint('benchmarks').encode(), inputs.encode()])}"
    _map(items.__setitem__, plan)
    paths = {name: store / f"{digest_of([name.encode()])}.json" for name in items}
    wrap = _elsewhere if is_on_ray() else partial(_here, runs)
    missing = {name: partial(wrap, item) for name, item in items.items() if not _is_whole(paths[name])}
    done = spread(missing, worker_count(workers))
    for name, (result, files) in run.track(done, "Measuring", len(items), len(items) - len(missing)):
        for file, content in files.items():
            write_file(runs / file, content, overwrite=True)
        stored = {"name": name, "result": result, "checksum": _checksum(result)}
        write_file(paths[name], json.dumps(stored).encode(), overwrite=True)
    return _map(lambda name, _: json.loads(paths[name].read_bytes())["result"], plan)


def _map(function: Callable[[str, Work], Any], plan: Plan, name: str = "") -> Any:
    if isinstance(plan, list):
        return [_map(function, each, f"{name}/{index}") for index, each in enumerate(plan)]
    if isinstance(plan, Mapping):
        return {key: _map(function, each, f"{name}/{key}") for key, each in plan.items()}
    return function(name, plan)


def _checksum(result: Any) -> str:
    return digest_of([json.dumps(result).encode()])


def _is_whole(path: Path) -> bool:
    try:
        stored = json.loads(path.read_bytes())
        return bool(stored["checksum"] == _checksum(stored["result"]))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return False


def _here(runs: Path, item: Work) -> tuple[Any, dict[Path, bytes]]:
    RUNS.set(runs)
    return item(), {}


def _elsewhere(item: Work) -> tuple[Any, dict[Path, bytes]]:
    """The result, and the files that it wrote, less the training data, which is large and follows from a seed."""
    with tempfile.TemporaryDirectory(prefix="twincell") as folder:
        result, _ = _here(Path(folder), item)
        files = {path.relative_to(folder): path for path in Path(folder).rglob("[!.]*") if path.is_file()}
        kept = [name for name in files if "data" not in name.parts and not name.name.startswith("shard-")]
        return result, {name: files[name].read_bytes() for name in kept}
