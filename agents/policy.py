"""What every policy offers, and the random baseline."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from twincell.envs.errors import InputError

State = tuple[np.ndarray, ...] | None


class Policy:
    """Acts through stable-baselines3's `predict` signature. A subclass writes `_act`, or `predict` itself.

    Args:
        env: Gives the spaces. For a policy over raw observations whatever the wrappers, pass `env.unwrapped`.

    Attributes:
        max_steps: The time limit that it needs, if the task's own is too short for it.
        file: Where its weights came from, if it has any.
        is_blind: Whether it ignores the observation, and so serves under `observation="state"` too.
        least_image_size: Weights that were trained at this `image_size` or more serve at any such size (pixels).
        usual_objects: The kinds of object that its task lays out by default, if weights depend on them.
    """

    max_steps: int | None = None
    file: Path | None = None
    is_blind: ClassVar[bool] = False
    least_image_size: ClassVar[int] = 0
    usual_objects: ClassVar[tuple[str, ...]] = ()

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.seed(0)

    def seed(self, seed: int) -> None:
        """Restarts whatever it draws at random, on a stream apart from that of an env with the same seed."""
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[1]))

    def predict(
        self, observation: Any, state: State = None, episode_start: np.ndarray | None = None, deterministic: bool = True
    ) -> tuple[np.ndarray, State]:
        """The action for one observation or the actions for a batch, and the state to pass to the next call."""
        batch, count = _as_batch(self.observation_space, observation, "the observation"), self._count(observation)
        starts = np.zeros(count or 1, bool) if episode_start is None else np.array(episode_start, bool, ndmin=1)
        actions, state = self._act(batch, state, starts, deterministic)
        if not np.isfinite(actions).all():
            raise InputError("the policy's action is NaN or infinite, so its weights are unusable; train it again")
        return np.array(actions if count else actions[0], self.action_space.dtype), state

    def _act(self, batch: Any, state: State, starts: np.ndarray, deterministic: bool) -> tuple[np.ndarray, State]:
        """`predict` for a batch. `starts` says which of its observations begin an episode."""
        raise NotImplementedError(f"{type(self).__name__} needs an _act or a predict of its own")

    def _count(self, observation: Any) -> int | None:
        """How many observations a batch holds; None for a single one."""
        space, array = next(leaves(self.observation_space, observation))
        return len(array) if np.ndim(array) > len(space.shape or ()) else None


class RandomPolicy(Policy):
    """Draws actions evenly from any action space."""

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        super().__init__(env)
        space = self.action_space = copy.deepcopy(env.action_space)
        self._is_interval = isinstance(space, spaces.Box) and space.low.dtype.kind == "f" and space.is_bounded()

    def predict(
        self, observation: Any, state: State = None, episode_start: np.ndarray | None = None, deterministic: bool = True
    ) -> tuple[Any, State]:
        count = self._count(observation)
        return np.array([self._draw() for _ in range(count)]) if count else self._draw(), None

    def _draw(self) -> Any:
        space: Any = self.action_space
        if self._is_interval:
            return self._rng.uniform(space.low, space.high).astype(space.dtype)
        space.seed(int(self._rng.integers(1 << 32)))
        return space.sample()


def leaves(space: gym.Space[Any], value: Any) -> Iterator[tuple[gym.Space[Any], Any]]:
    """Each space inside any Dicts and Tuples, in order, with its part of a value."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(inner, value[key])
    else:
        yield space, value


def _as_batch(space: gym.Space[Any], value: Any, name: str) -> Any:
    """One observation or a batch of them, checked, as a batch."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, dict) or not space.keys() <= value.keys():
            raise InputError(
                f"this policy takes the env's raw observation, a dict of {', '.join(space.keys())}; "
                "leave out any wrapper that changes it"
            )
        return {key: _as_batch(inner, value[key], f"{name}'s {key}") for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_as_batch(inner, part, name) for inner, part in zip(space, value, strict=True))
    batch = np.array(value, ndmin=len(space.shape or ()) + 1)
    if batch.shape[1:] != space.shape:
        raise InputError(f"{name} must have shape {space.shape}, not {np.shape(value)}")
    # Casting floats to bytes would turn an image scaled to 1 black.
    if not np.can_cast(batch.dtype, np.dtype(space.dtype), "same_kind"):
        raise InputError(f"{name} must be {space.dtype}, not {batch.dtype}")
    if not np.isfinite(batch := batch.astype(space.dtype, copy=False)).all():
        raise InputError(f"{name} must be finite, with no NaN or infinity")
    return batch
