"""Self-supervision in rounds: collect trials with the newest policy, then fit a network to all trials so far."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from twincell.agents import shards
from twincell.agents.run import POLICY_FILE, Row, Run
from twincell.encoders import storage


class Gathering(Protocol):
    """What a recipe says about its trials."""

    @property
    def trials(self) -> int:
        """In each round."""

    @property
    def shard(self) -> int:
        """Trials in each file."""

    @property
    def data(self) -> Path | None:
        """A folder whose shards are fitted in place of new trials."""


class Round(NamedTuple):
    """A round that has yet to be finished.

    Attributes:
        run: That it belongs to.
        number: From 1.
        policy: The last round's weights, or those that the run starts from.
        rows: The metrics of the rounds before it.
    """

    run: Run
    number: int
    policy: Path | None
    rows: list[Row]

    @property
    def folder(self) -> Path:
        """Where its shards go."""
        return self.run.folder / f"round-{self.number:02d}"

    @property
    def weights(self) -> Path:
        """Saving this file finishes the round. Its description must have every round's row as its `metrics`."""
        return self.folder / "weights.safetensors"

    def gather(
        self, env: shards.Env, play: shards.Play, recipe: Gathering, seed: int, workers: int | None
    ) -> tuple[shards.Trials, float]:
        """Collects the trials that it lacks. Returns all trials so far, and the CPU seconds that the new ones took."""
        if recipe.data:
            assert env.spec is not None
            return shards.Trials(shards.folders_under(recipe.data, env.spec.id)), 0.0
        job = shards.Collection(play, recipe.trials, (seed, self.number), self.policy, recipe.shard)
        seconds = shards.collect(self.run, self.folder, env, job, workers, f"Round {self.number}: trials")
        return shards.Trials(self._replace(number=each).folder for each in range(1, self.number + 1)), seconds


def rounds(run: Run, kind: str, count: int, policy: Path | None) -> Iterator[Round]:
    """Yields each unfinished round, and makes the weights of the last finished one the run's policy.

    Args:
        run: Its folder gets `round-NN`, the policy and `metrics.csv`.
        kind: Of the weights' files.
        count: Rounds in all.
        policy: The weights to start from, if any.
    """
    rows: list[Row] = []
    for number in range(1, count + 1):
        stage = Round(run, number, policy, rows)
        if not stage.weights.exists():
            yield stage
        stored = storage.load(stage.weights, kind)
        policy, rows = stage.weights, stored.description["metrics"]
        # A resume that is cut short must not leave an early round's policy in place of a later one's.
        if not any(stage._replace(number=later).weights.exists() for later in range(number + 1, count + 1)):
            storage.save(run.folder / POLICY_FILE, kind, *stored)
            run.record("metrics", rows)
