"""Trains TOG-Net in rounds: collect trials with the current network, then fit it to all trials so far."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from twincell.agents import shards
from twincell.agents.environments import Env
from twincell.agents.fitting import Epochs, Fitting, minimize
from twincell.agents.method import Method
from twincell.agents.rounds import RoundCount, Rounds, TrialCount, rounds
from twincell.agents.run import Row, Run
from twincell.agents.tools import crops
from twincell.agents.tools.calibration import calibrate
from twincell.agents.tools.network import TogNet, encode
from twincell.agents.tools.trials import trials_in
from twincell.encoders.storage import Arrays
from twincell.encoders.threads import one_thread

_SLIDE = 0.004  # m, standard deviation: a grasp moved this far along its bar does the same
_CHECKED = 1000  # of a round's trials, which give its losses
_POLICY_WEIGHT = 0.2  # of the policy's loss beside the cross-entropies, whose scale is smaller


class Recipe(Rounds):
    """Everything that a training run does, apart from its seed. Most settings are those of `Rounds` and `Fitting`.

    Attributes:
        calibration: The share of a round's trials that the finished policy then makes, to calibrate its predictions.
    """

    rounds: RoundCount = 7
    wide_rounds: RoundCount = 5
    trials: TrialCount = 2400
    early_epochs: Epochs = 5
    epochs: Epochs = 24
    calibration: Annotated[float, Field(ge=0, le=10)] = 0.15


@one_thread()
def train(run: Run, env: Env, recipe: Recipe, seed: int, workers: int | None) -> None:
    """Leaves each round's shards and weights, the newest policy and `metrics.csv` in the run folder."""
    variant = env.get_wrapper_attr("variant")
    for stage in rounds(run, env, recipe, seed, workers, f"{variant} TOG-Net", partial(trials_in, env)):
        trials, number = stage.trials, stage.number
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            fresh = TogNet(variant)
        network = TogNet.load(variant, stage.policy) if stage.policy else fresh
        # Before fitting, so that the losses are of trials that the network has never seen.
        stage.row.update(_check(network, trials, np.arange(len(trials))[-recipe.trials :]), trials=len(trials))
        if stage.is_fresh(recipe):
            network = fresh
        with stage.fitting(network, partial(_loss, network, trials)):
            rng = np.random.default_rng([seed, number])
            fit(network, trials, stage.settings(recipe), rng, run, f"Round {number}: fitting")
    # On a robot it would take hours, and the shipped weights' calibration is kept.
    if workers and not recipe.data and (count := round(recipe.calibration * recipe.trials)):
        calibrate(run, env, recipe, count, seed, workers)


# A robot has no true geometry to explore with and makes three trials a minute, so it only adjusts the shipped weights.
_ON_A_ROBOT = {"rounds": 4, "trials": 50, "shard": 1, "epochs": 4, "learning_rate": 1e-4, "from_shipped": True}
DEFAULT = Method(train, Recipe(), _ON_A_ROBOT)


def fit(network: TogNet, trials: shards.Trials, how: Fitting, rng: np.random.Generator, run: Run, label: str) -> None:
    """Minimises the sum of `losses`."""

    def epoch() -> Iterator[Tensor]:
        for batch in trials.shuffled(how.batch, rng):
            yield torch.stack(list(losses(network, _varied(batch, network.variant == "sweep", rng)).values())).sum()

    minimize(list(network.parameters()), epoch, -(-len(trials) // how.batch), how, run, label, warm_up=0.15, max_norm=2)


def losses(network: TogNet, trials: Arrays) -> dict[str, Tensor]:
    """The paper's joint loss, term by term, and the critic's.

    Q_G learns from every trial, Q_T|G and the critic from those whose grasp held, and the policy from successes.
    """
    maps, aims = trials["heights"], crops.aim_of(trials["grasp"], trials["stroke"])
    frames = crops.facing(trials["grasp"], np.array([crops.centroid(heights) for heights in maps]))
    held, success = (torch.as_tensor(trials[key]).float() for key in ("held", "success"))
    heads = network(maps, frames)
    return {
        "grasp_loss": binary_cross_entropy_with_logits(heads.grasp, held),
        "task_loss": binary_cross_entropy_with_logits(heads.task, success, held),
        "policy_loss": -_POLICY_WEIGHT * (success * heads.log_density(encode(frames, aims))).mean(),
        "critic_loss": binary_cross_entropy_with_logits(
            network.score_strokes(maps, frames, heads, aims), success, held
        ),
    }


def _varied(trials: Arrays, symmetric: bool, rng: np.random.Generator) -> Arrays:
    """Trials that would have ended the same way. A sweep has a mirror image; a swing, which turns one way, has none."""
    maps, grasps, strokes = trials["heights"].copy(), trials["grasp"].copy(), trials["stroke"].copy()
    if symmetric:
        mirrored = rng.random(len(maps)) < 0.5
        maps[mirrored] = maps[mirrored, ::-1]
        grasps[mirrored] *= (1, -1, 1, -1)
        strokes[mirrored] *= (1, -1, 1, -1)
    slid = crops.absolute(grasps, np.outer(rng.normal(0, _SLIDE, len(maps)), (0.0, 1.0, 0.0, 0.0)))
    return {**trials, "heights": maps, "grasp": slid, "stroke": crops.relative(crops.aim_of(grasps, strokes), slid)}


@torch.no_grad()
def _check(network: TogNet, trials: shards.Trials, newest: np.ndarray) -> Row:
    parts = trials.batches(np.array_split(newest, -(-len(newest) // _CHECKED)))
    held, success = np.sum([(part["held"].sum(), part["success"].sum()) for part in parts], axis=0) / len(newest)
    found = losses(network, trials[newest[:_CHECKED]])
    return {"held": float(held), "success": float(success), **{name: float(value) for name, value in found.items()}}


@torch.no_grad()
def _loss(network: TogNet, trials: shards.Trials) -> float:
    return sum(map(float, losses(network, trials[-_CHECKED:]).values()))
