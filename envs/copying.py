"""Copies, pickles and saved states of a `TaskEnv`.

PyBullet cannot copy a simulation with its contacts. But an episode depends only on the env's attributes, its random
numbers, the options and the actions. So a copy opens a scene of its own, and replays the episode in it.
"""

import io
import pickle
from collections import deque
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from twincell.envs.errors import InputError
from twincell.envs.geometry import Array
from twincell.envs.viewing import Viewed

State = dict[str, Any]
Env = Any  # a `TaskEnv`, whose private parts this module shares

_KEPT = ("render_mode", *Viewed.OWN, "spec", "action_space", "observation_space")


class EpisodeLog(NamedTuple):
    """What a copy needs to replay an episode, and to check the result.

    Attributes:
        attributes: The env's own, from before the episode began.
        random_state: Of `np_random` at the same moment.
        options: The reset's.
        rng: The generator that the episode draws from.
        actions: Those taken so far.
        rewards: One for each action.
    """

    attributes: dict[str, Any]
    random_state: Mapping[str, Any]
    options: dict[str, Any]
    rng: np.random.Generator
    actions: list[Array]
    rewards: list[float]


class SavedState(NamedTuple):
    """What `save_state` gives. It can be restored any number of times, and pickled for another process."""

    kind: str
    data: bytes
    code: list[Any]

    def __repr__(self) -> str:
        return f"<saved state of {self.kind}>"


@runtime_checkable
class _Physics(Protocol):
    """A `World`, which a real cell's process need not load."""

    client: int
    substeps: int

    def state(self) -> object: ...


def get_state(env: Env) -> State:
    """What `set_state` needs to make an independent env that goes on as this one would."""
    scene, log = env._scene, env._log
    if getattr(scene, "is_plain_data", False):
        episode = {"_scene": scene, "continuous": env.continuous, "_log": log and log._replace(attributes={})}
        return {"attributes": env._attributes() | episode}
    # Without a log, the last reset or step was cut short or there was none, and the copy too needs a reset.
    start = log.attributes if log else env._attributes()
    file, code = io.BytesIO(), list[Any]()
    _Pickler(file, env, code).dump((start, env._np_random))
    return {
        "start": file.getvalue(),
        "code": code,
        "replay": log and (log.random_state, log.options, log.actions, _outcome(env, log)),
        # A replay misses what was set from outside since the reset, and would add to a running tally twice.
        "attributes": {name: value for name, value in env._attributes().items() if _is_data(value)},
    }


def set_state(env: Env, state: State, base: Any) -> None:
    """Fills an empty env from what `get_state` gave, replaying through the `reset` and `step` of the class `base`.

    Raises:
        InputError: The replay does not end where the original stood.
    """
    Viewed.__init__(env)
    if "start" in state:
        start, generator = _Unpickler(io.BytesIO(state["start"]), env, state["code"]).load()
        env.__dict__.update(start, _scene=None, continuous=None, _log=None)
        if state["replay"]:
            present = generator.bit_generator.state
            _replay(env, base, *state["replay"])
            env._np_random, generator.bit_generator.state = generator, present
    for name, value in state["attributes"].items():
        # An array that the replay got right stays, since the scene may share it.
        if name not in vars(env) or not _is_data(old := vars(env)[name]) or pickle.dumps(old) != pickle.dumps(value):
            setattr(env, name, value)


def save(env: Env) -> SavedState:
    """`get_state`, sharing nothing with the env."""
    if env._log is None:
        raise InputError("there is no episode to save; call reset() first")
    file, code = io.BytesIO(), list[Any]()
    _Pickler(file, env, code, with_scene=True).dump(get_state(env))
    return SavedState(_kind(env), file.getvalue(), code)


def restore(env: Env, saved: SavedState, base: Any) -> None:
    """Puts a saved state in place of an env's own. What shows the env, and what its wrappers hold of it, stay."""
    if not isinstance(saved, SavedState):
        raise InputError(f"restore_state takes what save_state() gave, not a {type(saved).__name__}")
    if saved.kind != _kind(env):
        raise InputError(f"this state is of {saved.kind}, and the env is {_kind(env)}; make it with the same keywords")
    state = _Unpickler(io.BytesIO(saved.data), env, saved.code).load()
    kept = {name: getattr(env, name) for name in _KEPT}
    env._window = None
    env.close()
    try:
        set_state(env, state, base)
    finally:
        env.__dict__.update(kept)
    env.restored_at = len(env._log.actions)


def _kind(env: Env) -> str:
    space = env.observation_space
    shapes = {key: each.shape for key, each in space.items()} if isinstance(space, Mapping) else space.shape
    return f"{type(env).__name__} with actions {env.action_space.shape} and observations {shapes}"


def _replay(env: Env, base: Any, random_state: Any, options: State, actions: list[Any], expected: object) -> None:
    env.np_random.bit_generator.state = random_state
    env.render_mode = env.render_mode and "rgb_array"  # opens no window
    # The log holds what reached these two methods, after whatever a subclass does in its own.
    base.reset(env, options=options)
    for action in actions:
        if env._running:
            base.step(env, action)
    if env._log is None or _outcome(env, env._log) != expected:
        env.close()
        raise InputError(
            f"this {type(env).__name__} cannot be copied, since a replay of its episode ends differently; "
            "change its scene only in `_begin` and `_act`, with the random numbers that `_begin` is given"
        )


def _is_data(value: object) -> bool:
    """Whether a value is numbers and text alone, and so belongs to no scene."""
    if isinstance(value, dict | list | tuple | set | deque):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | np.ndarray | np.generic)


def _outcome(env: Env, log: EpisodeLog) -> object:
    """What shows whether two envs have had the same episode. After its end, only a recorded one may have moved on."""
    held = [env.scene, *vars(env).values(), *getattr(env.scene, "__dict__", {}).values()]
    worlds = [each for each in held if isinstance(each, _Physics) and env._running]
    return list(log.rewards), log.rng.bit_generator.state, [world.state() for world in worlds]


class _Pickler(pickle.Pickler):
    """Stores an env's attributes without its physics.

    Classes and functions go into `code`, so that `copy.deepcopy` can share those that have no name to be pickled by.
    """

    def __init__(self, file: io.BytesIO, env: Env, code: list[Any], with_scene: bool = False) -> None:
        super().__init__(file)
        self._env, self._code, self._scene = env, code, None if with_scene else env._scene

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if value is self._env:
            return ("env",)
        if value is self._scene and value is not None:
            return ("scene",)
        if isinstance(value, _Physics):
            return "world", id(value), type(value), value.substeps
        if isinstance(value, type | FunctionType):
            self._code.append(value)
            return "code", len(self._code) - 1
        return None


class _Unpickler(pickle.Unpickler):
    """Reads what `_Pickler` stored, with an empty `World` in the place of each that the env held."""

    def __init__(self, file: io.BytesIO, env: Env, code: list[Any]) -> None:
        super().__init__(file)
        self._known: dict[tuple[Any, ...], Any] = {("env",): env, ("scene",): None}
        self._known |= {("code", index): value for index, value in enumerate(code)}

    def persistent_load(self, key: tuple[Any, ...]) -> Any:
        if key not in self._known:
            self._known[key] = key[2](key[3])
        return self._known[key]
