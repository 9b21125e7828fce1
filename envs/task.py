"""What every task's env has in common."""

import copy
from abc import ABCMeta, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

import gymnasium as gym
import numpy as np

from twincell.envs import checks, copying
from twincell.envs.continuous import ContinuousControl
from twincell.envs.control import BEST_PLANT, WORST_PLANT, Plant
from twincell.envs.devices import Image
from twincell.envs.errors import CellFault, InputError
from twincell.envs.geometry import Array
from twincell.envs.randomized import Randomized
from twincell.envs.ranges import Quantity, Randomize
from twincell.envs.registration import CONTINUOUS, CONTROLS, OBSERVATIONS, STATE, resolve, task_of
from twincell.envs.robot import Robot
from twincell.envs.viewing import Viewed

SPLITS = ("train", "validation", "test")
REWARDS = (None, "sparse", "dense")
STATE_BOUND = 100.0  # each task scales its state so that usual values are about 1

Observation = dict[str, np.ndarray]
Info = dict[str, Any]


class Scene(Protocol):
    """The part of a task that differs between worlds. Each task's protocol adds how to reset and to check success."""

    @property
    def robot(self) -> Robot:
        """What the task drives, as of the last reset."""

    def render(self) -> Image:
        """A picture of the cell for people to look at."""

    def close(self) -> None:
        """Stops the arm and lets go of the devices."""


@runtime_checkable
class AnyCell(Protocol):
    """Plain data that says where an env runs: a `SimulatedCell`, or a `Cell` from `load_cell`."""

    @property
    def kind(self) -> str:
        """`simulated`, `virtual` or `physical`."""

    def open(self, env: "TaskEnv[Any]") -> Any:
        """Connects, and gives the env's scene there."""


@dataclass(frozen=True, kw_only=True)
class SimulatedCell:
    """The simulator and its options. An env that is given no cell has the default one.

    Attributes:
        substeps: Physics steps per control period; by default the task's own number.
        shortcuts: Whether a scene may skip motion that seldom changes an outcome. For collecting trials quickly.
        stiffness: Of the arm, its fingers and the part in series, from 10,000 to 150,000 N/m. By default 20,000, or
            drawn for each episode under `randomize="wide"`.
        latency: Of the force loop, from 0.02 to 0.06 s. By default 0.036, or drawn likewise.
    """

    substeps: int | None = None
    shortcuts: bool = False
    stiffness: float | None = None
    latency: float | None = None
    kind: ClassVar[str] = "simulated"
    trains_as_a_robot: ClassVar[bool] = False  # whether `train` takes a robot's recipe, and one process

    def __post_init__(self) -> None:
        for name, unit, least, most in zip(Plant._fields, ("N/m", "s"), BEST_PLANT, WORST_PLANT, strict=True):
            value = getattr(self, name)
            if not (value is None or (isinstance(value, int | float) and least <= value <= most)):
                raise InputError(f"{name} must be from {least:g} to {most:g} {unit}, not {value!r}")

    @property
    def plant(self) -> Plant:
        """Its stiffness and latency, or the nominal ones."""
        return Plant(float(self.stiffness or Plant().stiffness), float(self.latency or Plant().latency))

    def quantities(self) -> dict[str, Quantity]:
        """The stiffness and the latency, which every task can randomise."""
        each = zip(Plant._fields, ("N/m", "s"), self.plant, BEST_PLANT, WORST_PLANT, strict=True)
        return {
            name: Quantity((own, own), (least, most), unit, wide=None if getattr(self, name) else (least, most))
            for name, unit, own, least, most in each
        }

    def open(self, env: "TaskEnv[Any]") -> Any:
        return task_of(env).require("sim_scene", "be simulated")(env, self)


def kind_of(cell: AnyCell | None) -> str:
    """The `kind` of an env's `cell` keyword, which may have been left out."""
    return (cell or SimulatedCell).kind


def outcome_of(info: Info) -> str:
    """How an episode ended, in a word or two, from its last info."""
    return "success" if info.get("is_success") else str(info.get("failure") or "ended")


SceneT = TypeVar("SceneT", bound=Scene)


class _TakesKeywords(ABCMeta):
    """Gives every task the keywords that change its spaces or its ranges, once its own `__init__` has set those."""

    def __call__(
        cls,
        *arguments: Any,
        control: str = CONTROLS[0],
        observation: str = OBSERVATIONS[0],
        reward: str | None = None,
        **keywords: Any,
    ) -> Any:
        checks.choice("control", control, CONTROLS)
        checks.choice("observation", observation, OBSERVATIONS)
        checks.choice("reward", reward, REWARDS)
        image_size = keywords.pop("image_size", None) if control == CONTINUOUS else None
        env = super().__call__(*arguments, **keywords)
        if control == CONTINUOUS:
            env._become_continuous(image_size)
        env._finish(observation, reward)
        return env


class TaskEnv(gym.Env[Any, np.ndarray], Randomized, Viewed, Generic[SceneT], metaclass=_TakesKeywords):
    """Opens a scene at the first reset, checks actions, and renders.

    `copy.deepcopy` and `pickle` give an independent env, by replaying the episode in a new scene. A scene that is
    nothing but Python objects and arrays can set `is_plain_data`, and is then copied as it stands.

    Args:
        cell: A real cell, from `twincell.real_robot.load_cell`. Without one, the task is simulated.
        render_mode: `"rgb_array"`, `"human"` or None.
        split: Episodes of different splits come from different random streams, whatever their seeds.
        randomize: For the simulated scene: whether it varies and its sensors are noisy. `"wide"` also draws each
            episode's stiffness and latency. A dict replaces ranges by name, in the preset that its `"base"` names.
        simulation_only: The subclass's keywords that only a simulated scene can obey, and their values or None.
        control: `"continuous"` for small moves at 10 Hz, in place of the task's own actions. No `__init__` sees it.
        observation: `"state"` for the ground truth as a flat Box, in place of the `"sensors"`. Likewise.
        reward: `"sparse"` or `"dense"`; by default the task's own. Likewise.

    Attributes:
        state_size: How many numbers `_state` gives; 0 if the task has no state.
        own_reward: `"sparse"` or `"dense"`, if the reward that `_act` gives is one of the two.
        observation_type: The keyword `observation`. Under `"state"` a task should draw nothing.
        restored_at: The step of its episode that `restore_state` went to, until the time limit has taken note.
        control: `"default"` or `"continuous"`.
        continuous: In that mode, the running episode.
        full_move: In that mode, the move at a full action (m, rad, and 1 for the gripper); 0 for a locked axis.
        time_limit: In that mode, the episode's, unless `max_episode_steps` was given.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array", "human"], "render_fps": 10}  # noqa: RUF012
    action_space: gym.spaces.Box
    observation_space: gym.Space[Any]
    control, observation_type = CONTROLS[0], OBSERVATIONS[0]
    state_size = 0
    restored_at: int | None = None
    own_reward: str | None = None

    def __init__(
        self,
        cell: AnyCell | None = None,
        render_mode: str | None = None,
        split: str = "train",
        randomize: Randomize = True,
        simulation_only: Mapping[str, object] | None = None,
    ) -> None:
        checks.choice("render_mode", render_mode, [None, *self.metadata["render_modes"]])
        checks.choice("split", split, SPLITS)
        Randomized.__init__(self, randomize)
        if not isinstance(cell, AnyCell | None):
            raise InputError(f"cell must come from twincell.real_robot.load_cell(path), not be {cell!r}")
        self.cell: AnyCell = cell or SimulatedCell()
        for name, value in (simulation_only or {}).items():
            if value is not None and self.cell.kind != SimulatedCell.kind:
                raise InputError(f"{name} is for simulation; a cell works with the parts that it really holds")
        self.render_mode, self.split = render_mode, split
        self._scene: SceneT | None = None
        self.continuous: ContinuousControl | None = None
        self._log: copying.EpisodeLog | None = None
        self._running = False
        self._fault: CellFault | None = None
        Viewed.__init__(self)

    @property
    def scene(self) -> SceneT:
        """The open scene. In simulation it holds the ground truth, for tests and privileged baselines."""
        if self._scene is None:
            raise gym.error.ResetNeeded("there is no scene yet; call reset() first")
        return self._scene

    def save_state(self) -> copying.SavedState:
        """The simulator's state, with the env's random numbers and ranges, for `restore_state`."""
        self._require_simulation("save_state()")
        return copying.save(self)

    def restore_state(self, state: copying.SavedState) -> None:
        """Goes back to a state that this env or one like it has saved, and from there goes on exactly as that would."""
        self._require_simulation("restore_state()")
        copying.restore(self, state, TaskEnv)

    @abstractmethod
    def _begin(self, scene: SceneT, rng: np.random.Generator, options: dict[str, Any]) -> tuple[Observation, Info]:
        """Starts an episode. Its info names every key of the task's own that a step may give, with a starting value.

        `is_success` (False) and `failure` ("") are added. A step that gives no value for a key repeats the reset's,
        since Minari and vector envs stack infos, and need the same keys and types in each.
        """

    @abstractmethod
    def _act(self, scene: SceneT, action: Array) -> tuple[Observation, float, bool, Info]:
        """Takes an action from inside the box, and returns the observation, reward, termination and info."""

    def _state(self, scene: Any) -> Array:
        """For `observation="state"`: `state_size` numbers of the simulated scene's ground truth."""
        raise NotImplementedError(f"{type(self).__name__} has a state_size, and so needs a _state")

    def _sparse_reward(self, reward: float, info: Info) -> float:
        """For `reward="sparse"`, from a step's own reward and its info."""
        return float(info["is_success"])

    def _dense_reward(self, scene: Any, reward: float, info: Info) -> float:
        """For `reward="dense"`, from the simulated scene after a step, and the step's own reward and info."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Info]:
        super().reset(seed=seed)
        # A real cell holds its own latch, and raises the fault again below.
        self._running, self._fault, self._log = False, None, None
        before = self._attributes(), self.np_random.bit_generator.state, copy.deepcopy(options or {})
        if self._scene is None:
            self._scene = self.cell.open(self)
        rng = np.random.default_rng(entropy := [SPLITS.index(self.split), int(self.np_random.integers(1 << 63))])
        self.sampler.start(self._given, entropy)
        if flight_log := getattr(self._scene, "flight_log", None):
            flight_log.resetting(task_of(self).id + ("" if seed is None else f", seed {seed}"))
        if isinstance(self.cell, SimulatedCell):
            self._scene.set_plant(self._draw_plant(rng))  # type: ignore[union-attr]
        if self.control == CONTINUOUS:
            last, self.continuous = self.continuous, None
            if last and self.cell.kind != SimulatedCell.kind:
                last.leave()
            episode = self._continuous_class(self, self._continuous_size)
            observation, info = episode.reset(self._scene, rng, options or {})
            self.continuous, self.time_limit = episode, episode.steps
        else:
            observation, info = self._begin(self._scene, rng, options or {})
        if flight_log:
            flight_log.started(observation)
        self._first_info = {"is_success": False, "failure": "", **info}
        if isinstance(self.cell, SimulatedCell):
            self._first_info["drawn"] = np.array(self.sampler.drawn)
        self._running, self._log, self.restored_at = True, copying.EpisodeLog(*before, rng, [], []), None
        self._show()
        return self._observed(observation), self._completed({})

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        clipped = checks.finite_vector("the action", action, self.action_space.shape[0]).clip(-1.0, 1.0)
        if self._fault:
            raise self._fault
        if self._scene is None or self._log is None or not self._running:
            raise gym.error.ResetNeeded("no episode is running; call reset() before step()")
        # They stay so if the motion is interrupted, after which the task no longer knows its phase.
        log, self._log, self._running = self._log, None, False
        log.actions.append(clipped.copy())
        try:
            result = self.continuous.step(clipped) if self.continuous else self._act(self._scene, clipped)
        except CellFault as fault:
            self._fault = fault
            raise
        observation, reward, terminated, info = result
        info = self._completed(info)
        if self._reward == "sparse":
            reward = self._sparse_reward(reward, info)
        elif self._reward and self.continuous:
            reward = self.continuous.dense_reward(reward, info)
        elif self._reward:
            reward = float(self._dense_reward(self._scene, reward, info))
        if flight_log := getattr(self._scene, "flight_log", None):
            flight_log.stepped(clipped, observation, reward, outcome_of(info) if terminated else None)
        log.rewards.append(reward)
        self._running, self._log = not terminated, log
        self._show()
        return self._observed(observation), reward, terminated, False, info

    def render(self) -> Any:
        if self._scene is None:
            raise gym.error.ResetNeeded("there is nothing to draw yet; call reset() before render()")
        return self._scene.render() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        scene, self._scene, self._log, self.continuous = self._scene, None, None, None
        if scene is not None:
            scene.close()
        self._close_window()

    def __getstate__(self) -> dict[str, Any]:
        if self._scene is not None and self.cell.kind != SimulatedCell.kind:
            raise InputError(
                f"{type(self).__name__} is connected to a cell, which cannot be copied or pickled; "
                "copy a simulated env, or close this one first"
            )
        return copying.get_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        copying.set_state(self, state, TaskEnv)

    def _become_continuous(self, image_size: int | None) -> None:
        self._continuous_class: type[ContinuousControl] = resolve(task_of(self).continuous or ContinuousControl)
        self.control, self._continuous_size = CONTINUOUS, image_size
        if isinstance(self.cell, SimulatedCell):
            # They skip the very motions that the policy now makes.
            self.cell = replace(self.cell, shortcuts=False)
        mode = self._continuous_class(self, image_size)
        self.full_move, self.time_limit = checks.finite_vector("full_move", mode.full_move, 7), mode.steps
        self.action_space = gym.spaces.Box(-1.0, 1.0, (7,), np.float32)
        self.observation_space = mode.observation_space()

    def _finish(self, observation: str, reward: str | None) -> None:
        """Takes the keywords that no `__init__` sees, and checks the ranges."""
        name, mode = type(self).__name__, self._continuous_class if self.control == CONTINUOUS else None
        if observation == STATE:
            self._require_simulation('observation="state"')
            if not self.state_size:
                raise InputError(f'{name} has no observation="state"; give it a _state, as docs/own-task.md shows')
            size = self.state_size + (mode.state_size if mode else 0)
            self.observation_space = gym.spaces.Box(-STATE_BOUND, STATE_BOUND, (size,), np.float32)
        self.observation_type, self._reward = observation, None if reward == self.own_reward and not mode else reward
        if self._reward == "dense":
            self._require_simulation('reward="dense"')
            has_own = mode and mode.progress is not ContinuousControl.progress
            if not has_own and type(self)._dense_reward is TaskEnv._dense_reward:
                raise InputError(f'{name} has no reward="dense"; give it a _dense_reward, as docs/own-task.md shows')
        self._make_sampler((self.cell if isinstance(self.cell, SimulatedCell) else SimulatedCell()).quantities())

    def _require_simulation(self, what: str) -> None:
        if self.cell.kind != SimulatedCell.kind:
            raise InputError(f"{what} is for simulation; leave it out on a cell")

    def _observed(self, observation: Observation) -> Any:
        """What the user gets in place of the task's observation."""
        if self.observation_type != STATE:
            return observation
        state = self._state(self._scene)
        state = np.concatenate([state, self.continuous.state()]) if self.continuous else state
        return np.asarray(state, np.float32).clip(-STATE_BOUND, STATE_BOUND)

    def _attributes(self) -> dict[str, Any]:
        """The env's attributes, without those that a copy must have its own of."""
        attributes = vars(self).copy()
        for name in ("_scene", "continuous", "_log", *Viewed.OWN):
            del attributes[name]
        return attributes

    def _completed(self, info: Info) -> Info:
        """A step's info, with the reset's value for each key that it lacks."""
        return info | {key: copy.deepcopy(value) for key, value in self._first_info.items() if info.get(key) is None}

    def _render_frame(self) -> Image:
        return self.scene.render()

    def _record_motion(self, robot: Robot) -> None:
        # A continuous step is no longer than a frame.
        if self.control != CONTINUOUS:
            super()._record_motion(robot)
