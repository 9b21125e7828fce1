"""What `bc` and `hil` share: their settings, and how they read episodes."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field

from twincell.agents.compatibility import refuse_other_demonstrations
from twincell.agents.dataset import Trajectory, read_episodes, stack
from twincell.agents.environments import Env
from twincell.agents.fitting import BatchSize, LearningRate
from twincell.agents.method import Settings
from twincell.agents.methods.actor import Batch
from twincell.agents.methods.features import Features
from twincell.encoders.image import SIZE, WIDTH, shifted
from twincell.encoders.storage import Arrays
from twincell.envs.errors import InputError

MOST_MEMORY = 1 << 30  # bytes of features that a method keeps


class Recipe(Settings):
    """The settings that both methods have.

    Attributes:
        demos: A recording, or a folder of episodes from `twincell collect`.
        encoder: What sees the images, as `Features.named` takes it.
        shift: The most pixels by which `cnn`'s images are moved at random in training, as in DrQ.
        channels: Of the layers that are trained on images, or on a backbone's maps.
        width: Of the hidden layers.
        batch_size: Steps in each gradient step.
        learning_rate: Adam's.
        lasso: The weight of the penalty that makes the networks ignore the numbers that they can do without.
    """

    demos: Path | None = None
    encoder: str = "auto"
    shift: Annotated[int, Field(ge=0, le=16)] = 2
    channels: Annotated[int, Field(gt=0, le=256)] = WIDTH
    width: Annotated[int, Field(gt=0, le=2048)] = 64
    batch_size: BatchSize = 128
    learning_rate: LearningRate = 3e-3
    lasso: Annotated[float, Field(ge=0, le=1)] = 0.003

    def check(self, env: Env) -> None:
        Features.named(env, self.encoder)
        next(self.demonstrations(env), None)
        if self.demos:
            refuse_other_demonstrations(env, self.demos)

    def demonstrations(self, env: Env) -> Iterator[Trajectory]:
        """The episodes in `demos` that succeeded, or all of them if the env has no `is_success`. There must be some."""
        if self.demos is None:
            return
        episodes = successes = 0
        for episode in read_episodes(self.demos, env):
            episodes += 1
            if episode.success is not False:
                successes += 1
                yield episode
        if not episodes:
            raise InputError(f"{self.demos} is an empty recording; add demonstrations with `twincell record`")
        if not successes:
            raise InputError(
                f"{self.demos} holds only failures, {episodes} in all; add some that succeed with `twincell record`"
            )

    def batch(self, rows: Arrays) -> Batch:
        """Rows of features as tensors, with any images shifted."""
        batch = {key: torch.as_tensor(value) for key, value in rows.items()}
        if self.shift and "maps" in batch and batch["maps"].shape[1] == SIZE:
            batch["maps"] = shifted(batch["maps"], self.shift)
        return batch


def features_of(
    episode: Trajectory, space: spaces.Space[Any], features: Features, rows: Iterable[int], recalls: bool = False
) -> Arrays:
    """The features of some of an episode's observations, which are in `space`; if it `recalls`, with its first maps."""
    first = features.planes(episode.observation(space, 0)) if recalls else None
    return stack([features(episode.observation(space, row), first) for row in rows])


def bytes_of(table: Arrays) -> int:
    """The memory that a table takes."""
    return int(np.sum([column.nbytes for column in table.values()]))
