"""Self-supervision in rounds: collect trials with the newest policy, then fit a network to all trials so far."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import Field

from twincell.agents import dataset, shards
from twincell.agents.environments import Env
from twincell.agents.fitting import Epochs, Fitting
from twincell.agents.run import POLICY_FILE, Row, Run, trained_on
from twincell.agents.shipped import shipped_file
from twincell.encoders import storage
from twincell.encoders.device import fitting_on
from twincell.encoders.storage import Arrays
from twincell.envs.control import Plant
from twincell.envs.errors import InputError
from twincell.envs.ranges import overrides_of, preset_of
from twincell.envs.registration import task_of
from twincell.envs.task import SimulatedCell

MOST_ROUNDS = 99
# A stiffer arm only makes the same motions more slowly, at up to thirty times the cost.
WITH_CARRY = SimulatedCell(stiffness=Plant().stiffness)
WITH_SHORTCUTS = replace(WITH_CARRY, shortcuts=True)
_MOST_RISE = 3.0  # of a loss in fitting. We saw 0.7 in a very short sound fit, and over 5 in each that diverged

RoundCount = Annotated[int, Field(gt=0, le=MOST_ROUNDS)]
TrialCount = Annotated[int, Field(gt=0, le=1_000_000)]
ShardSize = Annotated[int, Field(gt=0, le=10_000)]


class Rounds(Fitting):
    """Where the trials come from.

    Attributes:
        rounds: Of collecting and fitting.
        wide_rounds: Under `randomize="wide"`, the rounds after these collect in the usual scenes, which a policy that
            has seen few of them solves less often.
        trials: In each round.
        early_epochs: At most, in each round but the last, whose network only has to guide the next round's trials.
        shard: Trials in each file. An interruption loses at most this many for each worker.
        carry_every: One shard in so many simulates the carry, and the rest take the simulator's shortcuts.
        from_shipped: Whether to start from the shipped weights, and not from nothing.
        fresh_finish: Whether the last round of a run from nothing fits a new network. One that has been through every
            round knows the early trials by heart.
        data: A recording, a folder from `twincell collect` or an earlier run's, to fit in place of new trials.
    """

    rounds: RoundCount = 5
    wide_rounds: RoundCount = MOST_ROUNDS
    trials: TrialCount = 2000
    early_epochs: Epochs = 10
    shard: ShardSize = shards.TRIALS
    carry_every: Annotated[int, Field(gt=0, le=10_000)] = 12
    from_shipped: bool = False
    fresh_finish: bool = True
    data: Path | None = None


RoundsT = TypeVar("RoundsT", bound=Rounds)


class Round(NamedTuple):
    """A round whose trials are ready to fit.

    Attributes:
        run: That it belongs to.
        number: From 1.
        is_last: Whether no round follows.
        policy: The last round's weights, or those that the run starts from.
        trials: All so far.
        row: Its metrics, to add to.
        weights: Where its network goes. The round is finished once this exists.
        description: For that file.
    """

    run: Run
    number: int
    is_last: bool
    policy: Path | None
    trials: shards.Trials
    row: Row
    weights: Path
    description: dict[str, Any]

    def is_fresh(self, recipe: Rounds) -> bool:
        """Whether it fits a new network, though there may be a `policy`."""
        return self.is_last and recipe.fresh_finish and not recipe.from_shipped

    def settings(self, recipe: RoundsT) -> RoundsT:
        """A recipe, with this round's `epochs`."""
        return recipe if self.is_last else recipe.model_copy(update={"epochs": min(recipe.epochs, recipe.early_epochs)})

    @contextmanager
    def fitting(self, network: Any, loss: Callable[[], float]) -> Iterator[None]:
        """Keeps a network on the run's device for the block, and then saves it, unless `loss` has risen far."""
        start, before = time.process_time(), loss()
        with fitting_on(self.run.device, network):
            yield
        if not (after := loss()) <= before + _MOST_RISE:
            raise InputError(
                f"round {self.number} diverged, from a loss of {before:.3g} to {after:.3g}, so its weights were not "
                f"saved; {storage.RETRAIN}"
            )
        self.row["fit_seconds"] = time.process_time() - start
        network.save(self.weights, self.description)


def rounds(
    run: Run,
    env: Env,
    recipe: Rounds,
    seed: int,
    workers: int | None,
    kind: str,
    convert: Callable[[dataset.Trajectory], Iterable[Arrays]],
    given: Iterable[Arrays] | None = None,
    shipped: Path | None = None,
) -> Iterator[Round]:
    """Yields each unfinished round, and makes the weights of the last finished one the run's policy.

    Args:
        run: Its folder gets `round-NN`, the policy and `metrics.csv`.
        env: Its task's `trials` collect in it.
        recipe: The settings.
        seed: For the trials.
        workers: Processes that collect; None on a robot.
        kind: Of the weights' files.
        convert: Gives the trials in an episode, for `data` that is a recording.
        given: Trials to fit in place of any others.
        shipped: The weights that `from_shipped` means; by default the task's.
    """
    assert env.spec is not None
    task, rows = task_of(env), list[Row]()
    policy = (shipped or shipped_file(task.id)) if recipe.from_shipped else None
    cells = [WITH_SHORTCUTS] * (recipe.carry_every - 1) + [WITH_CARRY]
    count = recipe.rounds if given is None and not recipe.data else 1
    folders = [run.folder / f"round-{number:02d}" for number in range(1, count + 1)]
    if recipe.data and dataset.is_recording(recipe.data):
        given = itertools.chain.from_iterable(map(convert, dataset.read_episodes(recipe.data, env)))
    for number, folder in enumerate(folders, 1):
        seconds, sources = 0.0, folders[:number]
        if given is not None:
            _store(given, folder, recipe.shard, env.spec.id)
        elif recipe.data:
            sources = sorted({path.parent for path in dataset.shards_under(recipe.data, env.spec.id)})
        else:
            randomize = env.spec.kwargs.get("randomize")
            is_usual = number > recipe.wide_rounds and preset_of(randomize) == "wide"
            changes = {"randomize": overrides_of(randomize) or True} if is_usual else {}
            # A finished round needs this too: later rounds fit its trials, and a damaged shard may have been deleted.
            what = shards.Collection(
                task.require("trials", "train"), recipe.trials, (seed, number), policy, recipe.shard, cells, changes
            )
            seconds = shards.collect(run, folder, env, what, workers, f"Round {number}: trials")
        if not (weights := folder / "weights.safetensors").exists():
            row: Row = {"round": number, "collect_seconds": seconds}
            described = recipe.model_dump(mode="json", exclude={"data", "labels"})
            description = {"seed": seed, "recipe": described, "metrics": [*rows, row]}
            yield Round(run, number, number == count, policy, shards.Trials(sources), row, weights, description)
        arrays, saved = storage.load(weights, kind)
        policy, rows = weights, saved["metrics"]
        # A resume that is cut short must not leave an early round's policy in place of a later one's.
        if not any((later / weights.name).exists() for later in folders[number:]):
            storage.save(run.folder / POLICY_FILE, kind, arrays, {**saved, "trained_on": trained_on(run.folder)})
            run.record("metrics", rows)


def _store(trials: Iterable[Arrays], folder: Path, size: int, env_id: str) -> None:
    """Writes trials as shards, so that any number fits in memory."""
    index, left = 0, iter(trials)
    while some := list(itertools.islice(left, size)):
        storage.save(shards.shard_file(folder, index), "shard", dataset.stack(some), {"env": env_id})
        index += 1
    if not index:
        raise InputError("the data holds no whole trial to learn from; record more episodes")
