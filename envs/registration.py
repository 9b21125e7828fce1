"""The task registry. A task is one registration, in which every command looks up what it needs."""

import functools
import hashlib
import importlib
import importlib.util
import inspect
import math
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from twincell.envs.errors import InputError
from twincell.envs.vectorizing import ChoosingKeywords

# A class or a function; or its `module:name`, so that nothing is imported before it is used.
Reference = str | Callable[..., Any]

CONTINUOUS = "continuous"
CONTROLS = ("default", CONTINUOUS)
STATE = "state"
OBSERVATIONS = ("sensors", STATE)


@dataclass(frozen=True, kw_only=True)
class Task:
    """All that twincell knows of a task. Only `id`, `env` and `steps` are needed.

    Attributes:
        id: For `gym.make`.
        env: Its Gymnasium env.
        steps: The time limit.
        vector_env: Its batched simulator, for `gym.make_vec`. It applies the time limit itself.
        sim_scene: Its scene in simulation, which a `TaskEnv` makes from itself and a `SimulatedCell`.
        real_scene: Its `RealScene`.
        table: Its `Table` of the cell file.
        teach: For `twincell cell teach`: a generator that takes a `Station`, and yields changes to the cell file.
        virtual_world: Its `VirtualWorld`.
        baselines: By name, each takes the env and gives a policy.
        continuous: Its `ContinuousControl`, for `control="continuous"`, if the base class will not do.
        expert: Takes the env in that mode, and gives a policy that solves it.
        methods: By name, its own ways to train: each a `twincell.agents.method.Method`, or a reference to one.
        tuning: Takes `"PPO"` or `"SAC"` and the env, and gives a `twincell.agents.methods.tuning.Tuning` for them.
        load_policy: Takes the env and a policy file that one of those wrote, and gives the policy.
        mismatches: Takes the env, a policy from a file, and what the file says of its training or None. Yields each
            way in which that was unlike the env, with the remedy, so that `load_policy` refuses it. For demonstrations
            the policy is None.
        trials: For `twincell collect`, in place of whole episodes: takes the env, a count, a random generator and a
            policy file or None, and gives arrays with a row for each trial.
        metrics: Takes an evaluation's episodes, and gives figures to add to its summary.
        detection: For `twincell detect`: its `twincell.agents.detection.Detection`.
        image_vae: Takes the env, and gives the VAE that the encoders' wrappers use by default.
        suites: By name, its benchmarks: each a subclass of `twincell.benchmarks.suite.Suite`.
        profile: Its `twincell.benchmarks.profile.Profile`, for the suites that cover every task.
    """

    id: str
    env: Reference
    steps: int | None
    vector_env: Reference | None = None
    sim_scene: Reference | None = None
    real_scene: Reference | None = None
    table: Reference | None = None
    teach: Reference | None = None
    virtual_world: Reference | None = None
    baselines: Mapping[str, Reference] = field(default_factory=dict)
    continuous: Reference | None = None
    expert: Reference | None = None
    methods: Mapping[str, Any] = field(default_factory=dict)
    tuning: Reference | None = None
    load_policy: Reference | None = None
    mismatches: Reference | None = None
    trials: Reference | None = None
    metrics: Reference | None = None
    detection: Reference | None = None
    image_vae: Reference | None = None
    suites: Mapping[str, Reference] = field(default_factory=dict)
    profile: Reference | None = None

    def require(self, part: str, purpose: str) -> Any:
        """What one of the attributes refers to, or an `InputError` that says what cannot be done without it."""
        if (reference := getattr(self, part)) is None:
            raise InputError(f"{self.id} cannot {purpose}, since its Task has no {part}; see docs/own-task.md")
        return resolve(reference)


TASKS: dict[str, Task] = {}
_origins: dict[str, str] = {}


class _UsualLimit(int):
    """A time limit that no user has given. `gym.make` has no other way to tell its wrappers so."""


def control_of(env: gym.Env[Any, Any]) -> str:
    """The `control` of any env, wrapped or not."""
    return CONTINUOUS if getattr(env.unwrapped, "control", None) == CONTINUOUS else CONTROLS[0]


def observes_state(env: gym.Env[Any, Any]) -> bool:
    """Whether any env, wrapped or not, was made with `observation="state"`."""
    return getattr(env.unwrapped, "observation_type", None) == STATE


class NameTimeout(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Names the time limit in `info["failure"]`, as tasks name every other failure.

    Under `control="continuous"` it also applies the episode's own `time_limit`, in place of the registered one.
    After a task's `restore_state`, the limit counts from the restored episode's start.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        is_limited = control_of(env) == CONTINUOUS and isinstance(env, gym.wrappers.TimeLimit) and env.spec
        self._limits = bool(is_limited and isinstance(is_limited.max_episode_steps, _UsualLimit))
        super().__init__(env.env if self._limits and isinstance(env, gym.Wrapper) else env)
        self._task: Any = env.unwrapped
        self._most = (env.spec and env.spec.max_episode_steps) or math.inf
        self._steps = self._calls = 0

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        spec = super().spec
        # `gym.make_vec` would refuse to batch the spec of a wrapped env.
        spec = spec and replace(spec, vector_entry_point=None)
        return replace(spec, max_episode_steps=_UsualLimit(self._limit())) if spec and self._limits else spec

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(seed=seed, options=options)
        self._steps = self._calls = 0
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if getattr(self._task, "restored_at", None) is not None:
            self._steps, self._task.restored_at = self._task.restored_at, None
        self._steps, self._calls = self._steps + 1, self._calls + 1
        most = self._task.time_limit if self._limits else self._most
        if not self._limits and self._steps < most <= self._calls:
            # Gymnasium's limit has also counted the steps that were undone.
            truncated = not self._task._running
        timed_out = (truncated or self._steps >= most) and not terminated
        if timed_out:
            info["failure"] = "timeout"
        return observation, reward, terminated, timed_out, info

    def _limit(self) -> int:
        return int(self.env.get_wrapper_attr("time_limit"))


def register_task(task: Task) -> None:
    """Registers a task here and with Gymnasium, unless its id is known already."""
    if task.id not in gym.registry:
        TASKS[task.id] = task
        wrapper = WrapperSpec(NameTimeout.__name__, f"{__name__}:{NameTimeout.__name__}", {})
        steps = task.steps and _UsualLimit(task.steps)
        # After a first reset that failed, as at a cell's fault, Gymnasium's passive checker crashes in the next step.
        gym.register(
            task.id, task.env, max_episode_steps=steps, disable_env_checker=True, additional_wrappers=(wrapper,)
        )
        if task.vector_env:
            spec = gym.spec(task.id)
            spec.vector_entry_point, spec.kwargs = task.vector_env, ChoosingKeywords(spec=spec)


def find_task(name: str) -> Task:
    """The task for an id, `module:Id` or `file.py:Id`. For any other Gymnasium env, one with nothing but the env."""
    source, _, env_id = name.rpartition(":")
    if source:
        import_source(source)
    try:
        spec = gym.spec(env_id)
    except gym.error.Error:
        where = f"{source} registers no env {env_id!r}" if source else f"there is no env {name!r}"
        raise InputError(f"{where}; give one of {', '.join(TASKS)}, or your own as file.py:Id") from None
    if source:
        _origins[spec.id] = f"{Path(source).expanduser().resolve() if source.endswith('.py') else source}:{spec.id}"
    return TASKS.get(spec.id) or Task(id=spec.id, env=spec.entry_point or "", steps=spec.max_episode_steps)


def task_of(env: gym.Env[Any, Any]) -> Task:
    """The task of an env, wrapped or not. A subclass of a task's env has that task, unless it has its own.

    Under `control="continuous"` or `observation="state"` it lacks its own methods and trials, which make the default
    mode's actions from its images.
    """
    task = _registered(env.unwrapped)
    return replace(task, methods={}, trials=None) if control_of(env) == CONTINUOUS or observes_state(env) else task


def _registered(env: gym.Env[Any, Any]) -> Task:
    if env.spec and env.spec.id in TASKS:
        return TASKS[env.spec.id]
    for kind in type(env).__mro__:
        for task in TASKS.values():
            if task.env in (kind, f"{kind.__module__}:{kind.__qualname__}"):
                return task
    spec = env.spec
    return Task(
        id=spec.id if spec else type(env).__name__, env=type(env), steps=spec.max_episode_steps if spec else None
    )


def portable_name(task: Task) -> str:
    """The name by which `find_task` finds a task in another process on this machine."""
    if task.id in _origins or isinstance(task.env, str):
        return _origins.get(task.id, task.id)
    functions = [task.env, *vars(task.env).values()]
    files = (Path(each.__code__.co_filename) for each in functions if inspect.isfunction(each))
    return next((f"{file.resolve()}:{task.id}" for file in files if file.is_file()), task.id)


def resolve(reference: Reference) -> Any:
    """What a reference names. It may also be `file.py:name`."""
    if not isinstance(reference, str):
        return reference
    source, _, name = reference.rpartition(":")
    module = import_source(source)
    try:
        return operator.attrgetter(name)(module)
    except AttributeError:
        raise InputError(f"{source} has nothing named {name!r}") from None


def import_source(source: str) -> ModuleType:
    """Imports a module by its name, or a Python file by its path, once."""
    if source.endswith(".py"):
        return _import_file(Path(source).expanduser().resolve())
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {source}: {error}; install it, or name a file as file.py:NAME") from None


@functools.cache
def _import_file(path: Path) -> ModuleType:
    # Not under the file's own name, which may be another module's.
    name = f"twincell_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec and spec.loader):
        raise InputError(f"there is no file {path}")
    # Last, so that it finds the files beside it, and they hide no installed package.
    sys.path.append(str(path.parent))
    # Listed first, as an import would: a dataclass in the file looks its module up.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
