"""The two kinds of stage in a long run, each of which resumes: making data, and fitting a network."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from torch import Tensor, nn

from twincell.agents.parallel import spread
from twincell.agents.run import Row, Run
from twincell.encoders import storage
from twincell.encoders.device import fitting_on
from twincell.encoders.storage import Arrays
from twincell.encoders.training import REPORT_EVERY, Descent

_SAVE_EVERY = 10  # reports


def gather_stage(run: Run, name: str, makers: Sequence[Callable[[], Arrays]], workers: int) -> list[Path]:
    """Stores what each maker gives under `data/`, unless it is there, and returns the files."""
    paths = [run.folder / "data" / f"{name}-{index:06d}.safetensors" for index in range(len(makers))]
    missing = {path: partial(_timed, make) for path, make in zip(paths, makers, strict=True) if not path.exists()}
    done = run.track(spread(missing, workers), f"Collecting {name}", len(paths), len(paths) - len(missing))
    for path, (arrays, seconds) in done:
        storage.save(path, "images", arrays, {"seconds": seconds})
    run.record(name, [{"seconds": sum(storage.read_header(path)["description"]["seconds"] for path in paths)}])
    return paths


def fit_stage(
    run: Run, name: str, network: nn.Module, losses: Callable[[], dict[str, Tensor]], steps: int, rate: float, seed: int
) -> None:
    """Takes so many steps down the sum of `losses`, with a checkpoint under `data/` and the table `name`."""
    path = run.folder / "data" / f"{name}-checkpoint.safetensors"
    rows: list[Row] = []
    with fitting_on(run.device, network):
        descent, start = Descent(network, steps, rate), time.process_time()
        if path.exists():
            arrays, description = storage.load(path, "checkpoint")
            storage.set_training_state(network, descent.optimizers, arrays)
            rows = description["metrics"]
            start -= rows[-1]["seconds"]
        reports = descent.run(lambda _: (losses(), {}), int(rows[-1]["step"]) if rows else 0, seed)
        for metrics in run.track(reports, f"Fitting {name}", math.ceil(steps / REPORT_EVERY), len(rows)):
            rows.append({**metrics, "seconds": time.process_time() - start})
            if len(rows) % _SAVE_EVERY == 0 or metrics["step"] == steps:
                run.record(name, rows)
                storage.save(path, "checkpoint", storage.training_state(network, descent.optimizers), {"metrics": rows})


def _timed(make: Callable[[], Arrays]) -> tuple[Arrays, float]:
    start = time.process_time()
    return make(), time.process_time() - start
