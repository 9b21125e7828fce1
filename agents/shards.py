"""Collects trials into files that depend on the seed alone, whatever the workers and the interruptions."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import joblib
import numpy as np
from gymnasium.envs.registration import EnvSpec

from twincell.agents.run import Run
from twincell.encoders import storage
from twincell.encoders.storage import Arrays
from twincell.encoders.threads import one_thread

TRIALS = 100  # in a shard, by default

Env = gym.Env[Any, Any]
Play = Callable[[Env, int, np.random.Generator, Path | None], Arrays]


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
    """Writes the shards that a folder lacks, and returns the CPU seconds that they took.

    Each worker makes an env like `env`. With `workers` None, as on a robot, `env` itself is used.
    """
    assert env.spec is not None
    total = -(-job.trials // job.shard)
    missing = [index for index in range(total) if not _path(folder, index).exists()]
    done: Iterable[float] = (_write(folder, env, job, index) for index in missing)
    if workers:
        parallel = joblib.Parallel(workers, return_as="generator_unordered")
        done = parallel(joblib.delayed(_write_apart)(folder, env.spec, job, index) for index in missing)
    return sum(run.track(done, label, total, total - len(missing)))


def read(folders: Iterable[Path]) -> Arrays:
    """Every trial in some folders, in order."""
    shards = [storage.load(path, "shard").arrays for folder in folders for path in sorted(folder.glob("shard-*"))]
    return {key: np.concatenate([shard.pop(key) for shard in shards]) for key in list(shards[0])}


def _path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:06d}.safetensors"


@one_thread()
def _write(folder: Path, env: Env, job: Collection, index: int) -> float:
    assert env.spec is not None
    start, count = time.process_time(), min(job.shard, job.trials - index * job.shard)
    # A spawn key, because seeds that differ only by trailing zeros give the same stream.
    rng = np.random.default_rng(np.random.SeedSequence(job.seed, spawn_key=[index]))
    trials = job.play(env, count, rng, job.policy)
    storage.save(_path(folder, index), "shard", trials, {"env": env.spec.id, "seed": list(job.seed), "index": index})
    return time.process_time() - start


def _write_apart(folder: Path, spec: EnvSpec, job: Collection, index: int) -> float:
    with closing(gym.make(spec)) as env:
        return _write(folder, env, job, index)
