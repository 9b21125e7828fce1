"""Collects trials into files that depend on the seed alone, whatever the workers and the interruptions."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import safetensors
from gymnasium.envs.registration import EnvSpec

from twincell.agents import inputs
from twincell.agents.parallel import Parcel, spread
from twincell.agents.run import Run
from twincell.encoders import storage
from twincell.encoders.storage import Arrays
from twincell.encoders.threads import one_thread
from twincell.envs.errors import InputError

TRIALS = 100  # in a shard, by default
_READ_AHEAD = 40 << 20  # bytes

Env = gym.Env[Any, Any]
Play = Callable[[Env, int, np.random.Generator, Path | None], Arrays]
Maker = Callable[[Env], Arrays]


class Collection(NamedTuple):
    """What to collect.

    Attributes:
        play: Makes a number of trials in an env, drawing from a generator and following a policy file or None.
        trials: How many in all.
        seed: With a shard's index, it seeds that shard's generator.
        policy: For `play`.
        shard: Trials in each shard.
    """

    play: Play
    trials: int
    seed: tuple[int, ...]
    policy: Path | None
    shard: int


def collect(run: Run, folder: Path, env: Env, job: Collection, workers: int | None, label: str) -> float:
    """Writes the shards that a folder lacks, and returns the CPU seconds that they took. See `gather` for `workers`."""
    assert env.spec is not None
    indices = {_path(folder, index): index for index in range(-(-job.trials // job.shard))}
    policy = Parcel.of(job.policy) if job.policy else None
    makers = {path: partial(_play, job, policy, index) for path, index in indices.items()}
    seconds = 0.0
    for path, (trials, spent) in gather(run, makers, env, workers, label):
        storage.save(path, "shard", trials, {"env": env.spec.id, "seed": list(job.seed), "index": indices[path]})
        seconds += spent
    return seconds


def gather(
    run: Run, makers: Mapping[Path, Maker], env: Env, workers: int | None, label: str
) -> Iterable[tuple[Path, tuple[Arrays, float]]]:
    """Makes the contents of each file that is missing, for the caller to save, and gives the CPU seconds that it took.

    Each worker makes an env like `env`. With `workers` None, as on a robot, `env` itself is used.
    """
    assert env.spec is not None
    missing = {path: make for path, make in makers.items() if not path.exists()}
    done: Iterable[tuple[Path, tuple[Arrays, float]]] = ((path, _timed(make, env)) for path, make in missing.items())
    if workers:
        check = partial(inputs.refuse_changed, run.folder, run.inputs)
        done = spread({path: partial(_apart, make, env.spec, check) for path, make in missing.items()}, workers)
    return run.track(done, label, len(makers), len(makers) - len(missing))


def read(folders: Iterable[Path]) -> Arrays:
    """Every trial in some folders, in order."""
    return Trials(folders)[:]


def folders_under(root: Path, env_id: str) -> list[Path]:
    """The folders at or below `root` that hold shards, which must be of this task."""
    firsts = {path.parent: path for path in reversed(inputs.shards_under(root))}
    for path in firsts.values():
        if (found := storage.load(path, "shard").description["env"]) != env_id:
            raise InputError(f"{path.parent} holds trials of {found}, not of {env_id}")
    return sorted(firsts)


class Trials:
    """The trials in some folders, in order. They are read as they are needed, so any number fits in memory."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._paths = [path for folder in folders for path in sorted(folder.glob("shard-*"))]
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

    def batches(self, chosen: Sequence[np.ndarray]) -> Iterator[Arrays]:
        """The trials at each array of indices. Many are read together, which opens each file less often."""
        size = sum(math.prod(shape) * kind.itemsize for shape, kind in self._kinds.values())
        together = max(1, _READ_AHEAD // (size * len(chosen[0])))
        for start in range(0, len(chosen), together):
            group = chosen[start : start + together]
            trials = self[np.concatenate(group)]
            for low, high in itertools.pairwise(np.cumsum([0, *map(len, group)])):
                yield {key: values[low:high] for key, values in trials.items()}


def _path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06d}.safetensors"


def _play(job: Collection, policy: Parcel | None, index: int, env: Env) -> Arrays:
    # A spawn key, because seeds that differ only by trailing zeros give the same stream.
    rng = np.random.default_rng(np.random.SeedSequence(job.seed, spawn_key=[index]))
    # Only a policy needs torch, which is slow to import.
    with policy.unpacked() if policy else nullcontext() as path, one_thread() if policy else nullcontext():
        return job.play(env, min(job.shard, job.trials - index * job.shard), rng, path)


def _timed(make: Maker, env: Env) -> tuple[Arrays, float]:
    start = time.process_time()
    return make(env), time.process_time() - start


def _apart(make: Maker, spec: EnvSpec, check: Callable[[inputs.Inputs], None]) -> tuple[Arrays, float]:
    with closing(gym.make(spec)) as env:
        # Each new env reads its meshes again, perhaps hours later or on another machine.
        check(inputs.digests(spec.kwargs))
        return _timed(make, env)
