"""Records any env's episodes as a Minari dataset, without loss. See `docs/data.md`."""

import copy
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from twincell.envs import ENV_IDS
from twincell.envs.control import PERIOD
from twincell.envs.errors import CellFault, InputError, MotionFault
from twincell.envs.files import as_json, check_format, locked, uninterrupted, write_file
from twincell.envs.geometry import to_vector
from twincell.envs.objects import cache
from twincell.envs.task import TaskEnv, kind_of
from twincell.envs.teleoperation import EXECUTED_ACTION, IS_INTERVENTION

try:
    import minari
    import pyarrow.dataset
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
    from minari.serialization import deserialize_space
except ImportError:
    raise InputError('Minari is not installed; run `pip install ".[minari]"` in the twincell folder') from None

# Of what twincell adds to Minari's: its block in the metadata, the masks among the infos and, from 2, the robot's state
# in every episode of a task. A recording keeps its number as episodes are added.
FORMAT = 2
_METADATA, _ARROW = "metadata.json", "arrow"
# An episode's control periods are in a file beside its steps. Minari ignores names that start with an underscore.
_TICKS = "_ticks.npy"
_TICK = np.dtype([("step", "i4"), ("time", "f8"), ("pose", "f8", 6), ("wrench", "f8", 6)])
_SPACES, _SUBJECT = ("observation_space", "action_space"), ("task", "keywords", "cell")

Info = dict[str, Any]


class RecordEpisodes(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Saves each episode as it ends. One that a fault, a reset or `close` cuts short is saved as truncated.

    A task's stored infos gain `time` (s since the reset), `tool_pose` (position and rotation vector in the base frame),
    `joints`, `executed_action` and `is_intervention`. Where an `Intervention` lies inside, the stored actions are the
    executed ones.

    Args:
        env: Simulated or real, with any wrappers. Its actions are first cast to their space's type.
        folder: The dataset, which the first reset makes. Episodes go after any of the same env that it holds.
        policy: What chooses the actions, for each episode's metadata.
        keep_all: If false, an episode is saved only by a call of `keep` before the next reset.
    """

    def __init__(
        self, env: gym.Env[Any, Any], folder: str | os.PathLike[str], policy: str | None = None, keep_all: bool = True
    ) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, folder=os.fspath(folder), policy=policy, keep_all=keep_all)
        super().__init__(env)
        self._folder, self._policy, self._keep_all = Path(folder).expanduser(), policy, keep_all
        self._dataset: _Dataset | None = None
        self._moments: list[tuple[Any, Info]] = []
        self._steps: list[tuple[Any, float, bool, bool]] = []
        self._about: Info = {}
        self._ticks: list[np.ndarray] = []
        self._step_ends: list[int] = []  # how many ticks there were after each step

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Any, Info]:
        self._end()
        self._moments, self._steps = [], []
        # First, so that a folder that will not do is refused before a robot moves.
        self._open()
        result = self.env.reset(seed=seed, options=options)
        self._about = as_json({"seed": seed, "options": options, "policy": self._policy})
        self._ticks, self._step_ends = [], []
        if isinstance(self.unwrapped, TaskEnv):
            self.unwrapped.scene.robot.keep_ticks(self._ticks)
        self._moments = [self._moment(*result)]
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        if not self._moments:
            raise gym.error.ResetNeeded("no episode is running; call reset() before step()")
        if isinstance(self.action_space, gym.spaces.Box):
            action = np.asarray(action, self.action_space.dtype)
        taken = copy.deepcopy(action)
        try:
            observation, reward, terminated, truncated, info = self.env.step(action)
            moment = self._moment(observation, info, taken)
        except InputError:
            raise  # the action was refused, and the episode may go on
        except BaseException as error:
            self._about["fault"] = f"{type(error).__name__}: {error}" if isinstance(error, CellFault) else None
            self._end()
            raise
        self._step_ends.append(len(self._ticks))
        self._moments.append(moment)
        taken = moment[1][EXECUTED_ACTION] if EXECUTED_ACTION in info else taken
        self._steps.append((taken, float(reward), bool(terminated), bool(truncated)))
        if terminated or truncated:
            self._end()
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        with ExitStack() as stack:
            if self._dataset:
                stack.callback(setattr, self, "_dataset", None)
                stack.callback(self._dataset.close)
            stack.callback(self._end)
            self.env.close()

    def recorded_seeds(self) -> set[int]:
        """The seeds of the whole episodes that the dataset holds under this policy's name."""
        held = self._open().about_episodes()
        return {e["seed"] for e in held if "seed" in e and e.get("policy") == self._policy and not e.get("cut_short")}

    def next_seed(self) -> int:
        """The seed after the highest that the dataset holds."""
        return int(max((each.get("seed", -1) for each in self._open().about_episodes()), default=-1)) + 1

    def _open(self) -> "_Dataset":
        self._dataset = self._dataset or _Dataset(self._folder, self.env)
        return self._dataset

    def _moment(self, observation: Any, info: Info, action: Any = None) -> tuple[Any, Info]:
        """A copy of what a reset or a step gave. A task's info gains the robot's state, under keys that it lacks."""
        added: Info = {}
        if isinstance(self.unwrapped, TaskEnv):
            robot, ticks, space = self.unwrapped.scene.robot, self._ticks, self.action_space
            try:
                pose, _, joints = robot.state()
            except MotionFault:  # a simulated tool can go where no posture of the arm would take it
                pose, joints = robot.controller.read().pose, np.full(6, np.nan)
            time = ticks[-1][0] - ticks[0][0] + PERIOD if ticks and action is not None else 0.0
            added = {"time": time, "tool_pose": to_vector(pose), "joints": joints, IS_INTERVENTION: False}
            if isinstance(space, gym.spaces.Box):
                added[EXECUTED_ACTION] = (
                    np.zeros_like(space.low) if action is None else action.clip(space.low, space.high)
                )
        return copy.deepcopy((observation, added | info))

    def _end(self) -> None:
        if self._keep_all:
            self.keep()

    @uninterrupted()
    def keep(self) -> bool:
        """Ends the episode and saves it. Returns whether there was a step to save."""
        moments, steps, self._moments, self._steps = self._moments, self._steps, [], []
        if not (steps and self._dataset):
            return False
        observations, infos = zip(*moments[: len(steps) + 1], strict=True)
        actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
        cut_short = not (terminations[-1] or truncations[-1])
        episode = EpisodeBuffer(
            observations=_stacked(self.observation_space, observations),
            actions=_stacked(self.action_space, actions),
            rewards=rewards,
            terminations=terminations,
            truncations=[*truncations[:-1], truncations[-1] or cut_short],
            infos=_columns(infos),
        )
        about = {key: value for key, value in self._about.items() if value is not None}
        rows, ticks = np.reshape(self._ticks, (-1, 13)), np.empty(len(self._ticks), _TICK)
        ticks["step"] = np.searchsorted(self._step_ends, np.arange(len(rows)), "right")
        ticks["time"], ticks["pose"], ticks["wrench"] = rows[:, 0] - rows[:1, 0], rows[:, 1:7], rows[:, 7:]
        self._dataset.add(episode, {**about, "cut_short": cut_short}, ticks)
        return True


def read_recording(folder: Path, env_id: str) -> Iterator[Any]:
    """Each episode of a recording of an env, as Minari's `EpisodeData`."""
    if (found := _read_index(folder)["twincell"]["task"]) != env_id:
        raise InputError(f"{folder} holds episodes of {found}, not of {env_id}")
    for episode, _, _ in read_with_ticks(folder):
        yield episode


def recorded_action_space(folder: Path) -> gym.Space[Any]:
    """The action space of the env, with its wrappers, that a recording was made on."""
    space: gym.Space[Any] = deserialize_space(_read_index(folder)["action_space"])
    return space


def describe_recording(folder: Path) -> Info:
    """The `twincell` block of a recording's metadata."""
    return dict(_read_index(folder)["twincell"])


def count_episodes(folder: Path) -> int:
    """How many a recording holds; 0 where there is none yet."""
    return sum(path.name.isdecimal() for path in folder.expanduser().glob("data/*"))


def read_with_ticks(folder: Path) -> Iterator[tuple[Any, Info, np.ndarray]]:
    """Each episode's `EpisodeData`, metadata and ticks. It has no ticks if its env has no robot, or 0.3.0 made it."""
    try:
        dataset = minari.MinariDataset(folder.absolute() / "data")
        for episode in dataset:
            path = folder / "data" / str(episode.id) / _TICKS
            (about,) = dataset.storage.get_episode_metadata([episode.id])
            yield episode, about, np.load(path) if path.exists() else np.empty(0, _TICK)
    except (OSError, EOFError, ValueError, KeyError, pyarrow.ArrowException):
        raise InputError(f"an episode in {folder} is damaged or missing; restore it, or record again") from None


class _Dataset:
    """A locked folder in Minari's Arrow format, which has a folder for each episode.

    Minari rewrites its index in place, so a kill or a full disk would lose every episode. Here it writes each episode
    in a scratch folder. That is then moved in, and the index is replaced in one step.
    """

    def __init__(self, folder: Path, env: gym.Env[Any, Any]) -> None:
        # Absolute, since Minari cannot write under a relative path.
        self._data, self._scratch = folder.absolute() / "data", folder.absolute() / ".episode"
        path = self._data / _METADATA
        others = (each for each in (*folder.glob("[!.]*"), *self._data.glob("[!.]*")) if each != self._data)
        if folder.is_file() or (not path.exists() and any(others)):
            raise InputError(f"{folder} holds something other than a recording; choose a new or empty folder")
        with ExitStack() as stack:
            stack.enter_context(locked(folder / ".lock", f"another process is recording in {folder}; choose another"))
            shutil.rmtree(self._scratch, ignore_errors=True)
            try:
                spaces = env.observation_space, env.action_space
                self._storage = MinariStorage.new(self._scratch, *spaces, data_format=_ARROW, jpeg_encoding=False)
                self._index = MinariStorage.read_raw_metadata(self._scratch) | _index_for(folder, env)
            except OSError as error:
                raise InputError(f"cannot write in {folder}: {error.strerror}") from None
            finally:
                shutil.rmtree(self._scratch, ignore_errors=True)
            if path.exists():
                self._index = _same_index(folder, self._index)
            self._count_all()
            self.close = stack.pop_all().close

    def add(self, episode: EpisodeBuffer, about: Info, ticks: np.ndarray) -> None:
        number = self._index["total_episodes"]
        shutil.rmtree(self._scratch, ignore_errors=True)
        try:
            # The spaces are left out of this index: for a large image, their bounds fill megabytes.
            write_file(self._scratch / _METADATA, json.dumps({"total_episodes": number, "total_steps": 0}).encode())
            self._storage.update_episodes([episode])
            self._storage.update_episode_metadata([about], [number])
            if len(ticks):
                np.save(self._scratch / str(number) / _TICKS, ticks)
            for path in (written := self._scratch / str(number)).iterdir():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
            written.rename(self._data / written.name)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(f"cannot write episode {number} in {self._data.parent}: {cause}") from None
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)
        self._count(number)
        self._write_index()

    def about_episodes(self) -> Iterator[Info]:
        return map(self._about, range(self._index["total_episodes"]))

    def _about(self, number: int) -> Info:
        return dict(json.loads((self._data / str(number) / _METADATA).read_bytes()))

    def _count_all(self) -> None:
        """Checks every episode, and counts it anew, since the index lacks the last one after a kill."""
        numbers = [int(path.name) for path in self._data.glob("*") if path.name.isdecimal()]
        count = max(self._index["total_episodes"], max(numbers, default=-1) + 1)
        self._index |= {"total_episodes": 0, "total_steps": 0, "dataset_size": 0.0}
        for number in range(count):
            self._count(number)
        self._write_index()

    def _count(self, number: int) -> None:
        """Adds an episode to the totals, if it is whole."""
        folder = self._data / str(number)
        try:
            steps = self._about(number)["total_steps"]
            table = pyarrow.dataset.dataset(folder, format=_ARROW, ignore_prefixes=["_", ".", _METADATA])
            whole = table.count_rows() == steps + 1
        except (OSError, ValueError, KeyError, TypeError, pyarrow.ArrowException):
            whole = False
        if not whole:
            raise InputError(f"the episode {folder} is damaged or missing; restore it, or record in another folder")
        self._index["total_episodes"] += 1
        self._index["total_steps"] += steps
        self._index["dataset_size"] += sum(path.stat().st_size for path in folder.iterdir()) / 1e6

    def _write_index(self) -> None:
        write_file(self._data / _METADATA, json.dumps(self._index).encode(), overwrite=True)


def _index_for(folder: Path, env: gym.Env[Any, Any]) -> Info:
    """What is added to the metadata that Minari gives an empty dataset."""
    name, spec = re.sub(r"[^-\w]", "_", folder.resolve().name), env.spec
    keywords = dict(spec.kwargs) if spec else {}
    cell = keywords.pop("cell", None)
    kind = kind_of(cell) if spec else "unknown"
    if cell is not None and kind == "simulated":
        keywords["cell"] = {name: value for name, value in vars(cell).items() if isinstance(value, int | float | str)}
    meshes = cache.digests(keywords.get("objects")) if spec and spec.id in ENV_IDS else {}
    keywords = as_json({key: value for key, value in keywords.items() if key != "render_mode"})
    index = {
        "dataset_id": name if re.search(r".-v\d+$", name) else f"{name}-v0",
        "minari_version": minari.__version__,
        "twincell": {
            "format": FORMAT,
            "version": version("twincell"),
            "task": spec.id if spec else None,
            "keywords": keywords,
            "cell": kind,
            **({"meshes": meshes} if meshes else {}),
            **(
                {"drawn": env.unwrapped.drawn_names}
                if isinstance(env.unwrapped, TaskEnv) and kind == "simulated"
                else {}
            ),
        },
    }
    # Without a real cell, so that `recover_environment` never moves a robot. A simulated one, which JSON cannot make
    # again, leaves no spec; nor may a user's wrapper.
    if spec and "cell" not in keywords:
        with suppress(TypeError, ValueError):
            index["env_spec"] = replace(spec, kwargs=keywords).to_json()
    return index


def _read_index(folder: Path) -> Info:
    path = folder / "data" / _METADATA
    with suppress(json.JSONDecodeError, UnicodeError, KeyError, TypeError):
        found: Info = json.loads(path.read_bytes())
        if found["twincell"]["format"] != 1:
            check_format(path, found["twincell"]["format"], FORMAT)
        has_keys = found.keys() >= set(_SPACES) and found["twincell"].keys() >= set(_SUBJECT)
        if has_keys and isinstance(found["total_episodes"], int):
            return found
    raise InputError(f"{path} is damaged or is not twincell's recording; restore it, or choose another folder")


def _same_index(folder: Path, wanted: Info) -> Info:
    """The index of a recording, which must be of the same env as `wanted` is."""
    found = _read_index(folder)
    for key in _SUBJECT:
        if (old := found["twincell"][key]) != (new := wanted["twincell"][key]):
            raise InputError(f"{folder} holds episodes with {key} = {old!r}, not {new!r}; choose another folder")
    for name, digest in found["twincell"].get("meshes", {}).items():
        if wanted["twincell"]["meshes"].get(name, digest) != digest:
            raise InputError(f"{name} has changed since {folder} was recorded; restore it, or choose another folder")
    if any(found[key] != wanted[key] for key in _SPACES):
        raise InputError(f"{folder} holds episodes with other observations or actions; choose another folder")
    return found


def _stacked(space: gym.Space[Any], values: Sequence[Any]) -> Any:
    room: Any = create_empty_array(space, len(values))
    return concatenate(space, values, room)


def _columns(infos: Sequence[Info]) -> Info:
    """A row a moment for each key. As in Gymnasium's vector envs, `_key` marks those that have it, and not as ""."""
    columns: Info = {}
    for key in dict.fromkeys(key for info in infos for key in info):
        values = [info[key] for info in infos if key in info]
        blank: Any
        if all(isinstance(value, dict) and value for value in values):
            column: Any = _columns([info.get(key, {}) for info in infos])
        else:
            kinds = {(value.shape, value.dtype.kind) if isinstance(value, np.ndarray) else None for value in values}
            if all(isinstance(value, str) for value in values):
                blank = ""
            elif all(np.isscalar(value) and np.asarray(value).dtype.kind in "biuf" for value in values):
                values = list(np.array(values))
                blank = values[0].dtype.type(0)
            elif len(kinds) == 1 and (kind := kinds.pop()) and kind[0] and all(kind[0]) and kind[1] in "biuf":
                blank = np.zeros_like(values[0])
            else:
                values, blank = [json.dumps(as_json(value)) for value in values], ""
            present = iter(values)
            column = [next(present) if key in info else blank for info in infos]
        given = [key in info and not (isinstance(info[key], str) and not info[key]) for info in infos]
        columns[str(key)], columns[f"_{key}"] = column, given
    return columns
