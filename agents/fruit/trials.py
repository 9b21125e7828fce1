"""Self-supervised marks: choose a place, and try angles there until one works.

A mark is stored as:

- `patch`: the map around its place (see `patches.keep`).
- `angle`: on the map (rad).
- `outcomes`: at that angle and each 10° further, 1 if a grasp works, 0 if it does not, and NaN if nobody knows.
- `depth`: of the grasp that worked (m), or NaN.
- `margins`: of that grasp, `SimFruitScene`'s `room`, `lever` and `peak_force`, or NaN where they are not known.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from twincell.agents.fruit import patches
from twincell.agents.fruit.detector import Detector, graspable
from twincell.agents.fruit.patches import ANGLES, STEP
from twincell.encoders.storage import Arrays
from twincell.envs.devices import Image
from twincell.envs.errors import InputError
from twincell.envs.fruit import spec
from twincell.envs.fruit.env import FruitGraspEnv
from twincell.envs.fruit.simulation import SimFruitScene
from twincell.envs.fruit.table_map import CELL, TableMap
from twincell.envs.geometry import Array

_TRIES = 3  # angles at a place
_WITH_ODDMENTS = 0.3  # the share of tables on which half of the things are no fruit
_ALIKE = 0.3  # the share on which the fruit is of one kind
_HARD = 0.8  # the best quality below which a frame gets more trials
_HOPELESS = 0.02  # a chance below which a failed mark gets no other try
_UNKNOWN = (np.nan,) * 3
_BARREN = 20  # tables in a row with nothing to try


def usual_depth(height: float) -> float:
    """The depth (m) for a surface at a height above the table: nearly down to it, as in the paper."""
    return min(spec.MOST_DEPTH, max(0.0, height - max(0.006, 0.13 * height)))


def mark(
    patch: Image, angle: float, outcomes: Array, depth: float = np.nan, margins: Sequence[float] = _UNKNOWN
) -> Arrays:
    """A mark, as it is stored."""
    numbers = {"angle": angle, "outcomes": outcomes, "depth": depth, "margins": margins}
    return {"patch": patch, **{key: np.asarray(value, np.float32) for key, value in numbers.items()}}


def stack(marks: Sequence[Arrays]) -> Arrays:
    """Marks as one array for each key."""
    return {key: np.stack([each[key] for each in marks]) for key in marks[0]}


def play_trials(env: gym.Env[Any, Any], count: int, rng: np.random.Generator, policy: Path | None) -> Arrays:
    """Makes `count` attempts, where a trained network is unsure if `policy` names one, and returns their marks."""
    task = env.unwrapped
    assert isinstance(task, FruitGraspEnv)
    detector = Detector.load(policy) if policy else None
    marks = []
    for table, layers, place in _places(task, detector, rng):
        angle, chances = rng.uniform(-np.pi, np.pi), np.ones(ANGLES)
        if detector:
            views = np.stack([patches.cut(layers, place, angle + turn * STEP) for turn in range(ANGLES)])
            chances = detector.network.judge(views)[1].astype(float)
        outcomes, depth, margins = np.full(ANGLES, np.nan), np.nan, _UNKNOWN
        # A real cell cannot put its fruit back for a second try.
        simulation = task.scene if isinstance(task.scene, SimFruitScene) else None
        for turn in itertools.islice(_turns(chances, rng), min(count, _TRIES if simulation else 1)):
            height = float(table.height_at(place))
            wanted = height - (height - usual_depth(height)) * rng.uniform(0.6, 1.4)
            grasp = table.grasp(place, angle + turn * STEP, wanted)
            assert grasp is not None
            if simulation:
                simulation.rewind()
            outcomes[turn], count = not task.attempt(grasp), count - 1
            if outcomes[turn]:
                depth = min(wanted, spec.MOST_DEPTH)
                margins = (simulation.room, simulation.lever, simulation.peak_force) if simulation else _UNKNOWN
                break
        marks.append(mark(patches.keep(layers, place), angle, outcomes, depth, margins))
        if not count:
            break
    return stack(marks)


def _places(
    env: FruitGraspEnv, detector: Detector | None, rng: np.random.Generator
) -> Iterator[tuple[TableMap, Image, Array]]:
    """Places to try, on table after table. Each frame's last is the likeliest, and its attempt makes the next frame."""
    barren = 0
    while (barren := barren + 1) <= _BARREN:
        options = {"oddments": rng.random() < _WITH_ODDMENTS, "alike": rng.random() < _ALIKE}
        observation = env.reset(seed=int(rng.integers(1 << 63)), options=options)[0]
        simulated = isinstance(env.scene, SimFruitScene)
        for _ in range(spec.COUNTS[1]):
            table = TableMap(observation["image"], observation["depth"], env.lens)
            layers = patches.layers_of(table)
            places = _choose(table, layers, detector, rng)[0 if simulated else -1 :]
            if not (places := [place for place in places if table.grasp(place, 0.0, 0.0)]):
                break
            barren = 0
            yield from ((table, layers, place) for place in places)
            observation = env.observe()
            if env.scene.is_clear():
                break
    raise InputError(f"the camera saw nothing to grasp on {_BARREN} tables in a row; use taller objects")


def _choose(table: TableMap, layers: Image, detector: Detector | None, rng: np.random.Generator) -> list[Array]:
    """A few places on a frame, with the likeliest last."""
    if detector:
        anchors = detector.first_stage(table, layers)
        if not len(anchors.places):
            return []
        best = detector.second_stage(layers, detector.best(anchors))
        first, second = anchors.chances, best.qualities.max(axis=1)
        # Those that it would choose among teach it to choose, and the rest what to leave.
        chosen = 6 if second.max() < _HARD else 1
        drawn = [
            _draw(anchors.places, first * (1 - first) + 0.03, 2, rng),
            _draw(best.places, 1.1 - second, chosen, rng),
        ]
        last = best.places[second.argmax()]
    else:
        if not len(cells := np.argwhere(graspable(table))):
            return []
        # Most good grasps are near a ridge or a summit.
        smooth = np.asarray(cv2.GaussianBlur(table.heights, (0, 0), 0.008 / CELL), float).clip(1e-4)
        tops = (smooth / cv2.dilate(smooth, np.ones((15, 15), np.uint8)))[*cells.T]
        places = cells[:, ::-1].astype(float)
        last = places[np.argsort(tops + rng.normal(0, 0.02, len(tops)))[-1]]
        drawn = [_draw(places, tops**6 + 0.2, 3, rng)]
    return [*np.concatenate(drawn), last + rng.normal(0, 0.7, 2)]


def _draw(places: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    drawn: Array = places[rng.choice(len(places), count, p=weights / weights.sum())] + rng.uniform(-2, 2, (count, 2))
    return drawn


def _turns(chances: Array, rng: np.random.Generator) -> Iterator[int]:
    """The angles to try, as steps of 10°: the likeliest or any other, then the likeliest that are unlike those."""
    chances = chances.copy()
    turn = int(
        rng.choice(ANGLES, p=(chances + 0.1) / (chances + 0.1).sum()) if rng.random() < 0.6 else chances.argmax()
    )
    while True:
        yield turn
        chances[(turn + np.arange(-2, 3)) % ANGLES] *= (0.6, 0.2, 0.0, 0.2, 0.6)
        if chances[turn := int(chances.argmax())] < _HOPELESS:
            return
