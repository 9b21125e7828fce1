"""Trains the detector in rounds: make labels where the current network is unsure, then fit it to all labels so far."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from twincell.agents.environments import Env
from twincell.agents.fruit.backbones import TwoStreamVgg
from twincell.agents.fruit.detector import shipped_by
from twincell.agents.fruit.distillation import distilled_labels
from twincell.agents.fruit.fitting import Fitting, fit, sample_loss
from twincell.agents.fruit.labels import labels_in, read_labels
from twincell.agents.fruit.network import KIND, GraspNet
from twincell.agents.method import Method
from twincell.agents.rounds import MOST_ROUNDS, Rounds, ShardSize, TrialCount, rounds
from twincell.agents.run import Run
from twincell.encoders.threads import one_thread


class Recipe(Fitting, Rounds):
    """Everything that a training run does, apart from its seed. A trial is an attempt, and `epochs` the last round's.

    Attributes:
        backbone: `compact`, of four convolutions; `polar`; the paper's `vgg16`; or its layers as `vgg16-close`.
        stages: 2, or 1 for the single-stage baseline.
        centring_epochs: After the last round, for the first stage's head alone. See `fit`.
        labels: A folder from `twincell label`, to fit in place of trials.
        distilled_tables: Without `labels` or `data`, the shipped detector labels so many tables in place of trials.
    """

    backbone: Literal["polar", "compact", "vgg16", "vgg16-close"] = "compact"
    stages: Annotated[int, Field(ge=1, le=2)] = 2
    rounds: Annotated[int, Field(ge=0, le=MOST_ROUNDS)] = 4
    trials: TrialCount = 7000
    fresh_finish: bool = False
    shard: ShardSize = 250
    centring_epochs: Annotated[int, Field(ge=0, le=10_000)] = 4
    labels: Path | None = None
    distilled_tables: Annotated[int, Field(ge=0, le=10_000)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.data and self.labels:
            raise ValueError("data and labels are two sources of labels; give one")
        if not (self.rounds or self.data or self.labels):
            raise ValueError("with no rounds of trials there is nothing to learn from; add --labels DIR")
        if self.from_shipped and (self.backbone.startswith("vgg16") or self.stages != 2):
            raise ValueError("the shipped weights are of two-stage networks, and not VGG16; set from_shipped=false")
        return self


@one_thread()
def train(run: Run, env: Env, recipe: Recipe, seed: int, workers: int | None) -> None:
    """Leaves each round's shards and weights, the newest policy and `metrics.csv` in the run folder."""
    given = read_labels(recipe.labels) if recipe.labels else None
    if recipe.distilled_tables and not (recipe.labels or recipe.data):
        given = distilled_labels(env, recipe.distilled_tables, np.random.default_rng(seed))
    shipped = shipped_by("piles") if env.get_wrapper_attr("container") else None
    for stage in rounds(run, env, recipe, seed, workers, KIND, partial(labels_in, env), given, shipped):
        network = (
            GraspNet.load(stage.policy) if stage.policy and not stage.is_fresh(recipe) else _untrained(recipe, seed)
        )
        labels, how = stage.trials, stage.settings(recipe)
        stage.row["marks"] = len(labels)
        cache = stage.weights.parent if isinstance(network.backbone, TwoStreamVgg) else None
        with stage.fitting(network, partial(sample_loss, network, labels, recipe)), torch.random.fork_rng([]):
            torch.manual_seed(seed)
            rng = np.random.default_rng([seed, stage.number])
            fit(network, labels, how, rng, run, f"Round {stage.number}: fitting", cache=cache)
            # People's labels favour the middles already.
            if stage.is_last and recipe.centring_epochs and recipe.stages == 2 and not recipe.labels:
                how = recipe.model_copy(update={"epochs": recipe.centring_epochs})
                fit(network, labels, how, np.random.default_rng([seed, 0]), run, "Centring", centring=True)


_FINE_TUNING = {"from_shipped": True, "rounds": 1, "epochs": 30, "learning_rate": 2e-4}
# A robot makes six attempts a minute, so it only adjusts the shipped weights.
_method = partial(Method, train, on_a_robot={**_FINE_TUNING, "trials": 200, "shard": 10})

_PILES = {"rounds": 10, "trials": 4000, "early_epochs": 12, "epochs": 40, "batch": 128, "weight_decay": 0.3}
_FROZEN = {"frozen_patches": 16_384, "epochs": 6, "batch": 128, "learning_rate": 5e-4}

DEFAULT = _method(Recipe(), substitute=lambda env, _: "piles" if env.get_wrapper_attr("container") else None)
PILES = _method(Recipe(backbone="polar", fresh_finish=True).changed(_PILES))
SINGLE_STAGE = _method(Recipe(stages=1))
MSE = _method(Recipe(loss="mse"))
VGG16 = _method(Recipe(backbone="vgg16-close", rounds=1, distilled_tables=300, centring_epochs=0).changed(_FROZEN))
FINE_TUNE = _method(Recipe(trials=2000).changed(_FINE_TUNING))
MARKS_ONLY = _method(Recipe.model_construct(rounds=0, epochs=120, weight_decay=0.3))  # checked once it has its labels


def _untrained(recipe: Recipe, seed: int) -> GraspNet:
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        network = GraspNet(recipe.backbone, recipe.stages)
    if isinstance(network.backbone, TwoStreamVgg):
        network.backbone.load_imagenet()
    return network
