"""Collects trials into files that depend on the seed alone, whatever the workers and the interruptions."""

import gc
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors

from twincell.agents import inputs
from twincell.agents.environments import Env, make_env
from twincell.agents.parallel import Parcel, received, spread
from twincell.agents.run import Run
from twincell.encoders import storage
from twincell.encoders.storage import Arrays
from twincell.encoders.threads import one_thread
from twincell.envs.errors import InputError
from twincell.envs.registration import Reference, find_task, portable_name, resolve
from twincell.envs.task import SimulatedCell, TaskEnv

TRIALS = 100  # in a shard, by default
_QUICK = (SimulatedCell(shortcuts=True),)
_TURNS = 10_000  # shards for each cell that are planned at once. A plan of a million would take gigabytes
_READ_AHEAD = 128 << 20  # bytes

Maker = Callable[[Env], Arrays]


class Collection(NamedTuple):
    """What to collect.

    Attributes:
        collector: Takes the env, a number of trials, a random generator and `policy`, and gives the trials' arrays.
        trials: How many in all.
        seed: With a shard's index, it seeds that shard's generator.
        policy: A policy file, a source for `load_policy`, or None.
        shard: Trials in each shard.
        cells: The simulators that workers use, shard by shard in turn, for an env that is given none.
        keywords: Those that the workers' envs take in place of the env's own.
    """

    collector: Reference
    trials: int
    seed: tuple[int, ...]
    policy: Path | str | None
    shard: int
    cells: Sequence[SimulatedCell] = _QUICK
    keywords: Mapping[str, Any] = {}


def shard_file(folder: Path, index: int) -> Path:
    """Where a folder keeps a shard, counted from 0."""
    return folder / f"shard-{index:06d}.safetensors"


def collect(run: Run, folder: Path, env: Env, what: Collection, workers: int | None, label: str) -> float:
    """Writes the shards that a folder lacks, and returns the CPU seconds that they took. See `gather` for `workers`."""
    assert env.spec is not None
    policy = Parcel.of(what.policy) if isinstance(what.policy, Path) else what.policy
    # A whole number of turns, so that each shard's cell does not depend on the parts.
    every, size = range(-(-what.trials // what.shard)), _TURNS * len(what.cells)
    starts, seconds = every[::size], 0.0
    for number, start in enumerate(starts, 1):
        indices = {shard_file(folder, index): index for index in every[start : start + size]}
        makers = {path: partial(_make_shard, what, policy, index) for path, index in indices.items()}
        title = f"{label}, part {number} of {len(starts)}" if len(starts) > 1 else label
        for path, (trials, spent) in gather(run, makers, env, workers, title, what.cells, what.keywords):
            about = {"env": env.spec.id, "seed": list(what.seed), "index": indices[path]}
            storage.save(path, "shard", trials, about)
            seconds += spent
    return seconds


def gather(
    run: Run,
    makers: Mapping[Path, Maker],
    env: Env,
    workers: int | None,
    label: str,
    cells: Sequence[SimulatedCell] = _QUICK,
    changes: Mapping[str, Any] = {},
) -> Iterable[tuple[Path, tuple[Arrays, float]]]:
    """Makes the contents of each file that is missing, for the caller to save, and gives the CPU seconds that it took.

    Each worker makes an env like `env` but for the `changes` to its keywords, in the next of `cells` if it has none.
    With `workers` None, as on a robot, `env` itself is used.
    """
    assert env.spec is not None
    missing = {path: make for path, make in makers.items() if not path.exists()}
    done: Iterable[tuple[Path, tuple[Arrays, float]]] = ((path, _timed(make, env)) for path, make in missing.items())
    if workers:
        keywords = {**env.spec.kwargs, "max_episode_steps": env.spec.max_episode_steps, **changes}
        check = partial(inputs.refuse_changed, run.folder, run.inputs)
        own = [{"cell": cell} for cell in cells] if isinstance(env.unwrapped, TaskEnv) else [{}]
        defaults = dict(zip(makers, itertools.cycle(own)))
        apart = partial(_apart, portable_name(find_task(env.spec.id)), keywords)
        done = spread({path: partial(apart, defaults[path], check, make) for path, make in missing.items()}, workers)
    return run.track(done, label, len(makers), len(makers) - len(missing))


def read(folders: Iterable[Path]) -> Arrays:
    """Every trial in some folders, in order."""
    return Trials(folders)[:]


class Trials:
    """The trials in some folders, in order. They are read as they are needed, so any number fits in memory."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._paths = [path for folder in folders for path in sorted(Path(folder).glob("shard-*"))]
        if not self._paths:
            raise InputError("there are no shards to read; make some with `twincell collect`")
        counts = [0]
        for path in self._paths:
            # Loading checks each file's digest, once.
            arrays = storage.load(path, "shard").arrays
            counts.append(len(next(iter(arrays.values()))))
        self._starts = np.cumsum(counts)
        self._numbers = np.arange(len(self), dtype=np.int32)
        self._kinds = {key: (array.shape[1:], array.dtype) for key, array in arrays.items()}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def __getitem__(self, chosen: np.ndarray | Sequence[int] | slice) -> Arrays:
        """The trials that a slice, a mask or indices choose, as NumPy would."""
        indices = np.atleast_1d(self._numbers[chosen])
        trials = {key: np.empty((len(indices), *shape), kind) for key, (shape, kind) in self._kinds.items()}
        owners = np.searchsorted(self._starts, indices, "right") - 1
        for shard in np.unique(owners):
            rows = indices[wanted := np.flatnonzero(owners == shard)] - self._starts[shard]
            first, last = int(rows.min()), int(rows.max())
            with safetensors.safe_open(self._paths[shard], "numpy") as file:
                for key, values in trials.items():
                    values[wanted] = file.get_slice(key)[first : last + 1][rows - first]
        return trials

    def shuffled(self, size: int, rng: np.random.Generator) -> Iterator[Arrays]:
        """One pass over the trials in a random order, in batches of at most `size`."""
        return self.batches(np.array_split(rng.permutation(len(self)), -(-len(self) // size)))

    def batches(self, chosen: Sequence[np.ndarray]) -> Iterator[Arrays]:
        """The trials at each array of indices. Many are read together, which opens each file less often."""
        size = sum(math.prod(shape) * kind.itemsize for shape, kind in self._kinds.values())
        together = max(1, _READ_AHEAD // (size * len(chosen[0])))
        for start in range(0, len(chosen), together):
            group = chosen[start : start + together]
            trials = self[np.concatenate(group)]
            for low, high in itertools.pairwise(np.cumsum([0, *map(len, group)])):
                yield {key: values[low:high] for key, values in trials.items()}


def _make_shard(what: Collection, policy: Parcel | str | None, index: int, env: Env) -> Arrays:
    # The last shard's scene is a few objects in a cycle that hold tens of MB, which Python is in no hurry to free.
    gc.collect()
    # A spawn key, because seeds that differ only by trailing zeros give the same stream.
    rng = np.random.default_rng(np.random.SeedSequence(what.seed, spawn_key=[index]))
    # Only weights need torch, which is slow to import.
    with received(policy) as source, one_thread() if isinstance(policy, Parcel) else nullcontext():
        trials: Arrays = resolve(what.collector)(env, min(what.shard, what.trials - index * what.shard), rng, source)
    return trials


def _timed(make: Maker, env: Env) -> tuple[Arrays, float]:
    start = time.process_time()
    return make(env), time.process_time() - start


def _apart(
    name: str, keywords: Any, defaults: Any, check: Callable[[inputs.Inputs], None], make: Maker
) -> tuple[Arrays, float]:
    with closing(make_env(name, keywords, **defaults)) as env:
        # Each new env reads its meshes again, perhaps hours later or on another machine.
        check(inputs.of_env(env))
        return _timed(make, env)
