"""Writes a recording as a LeRobot dataset v3.0, without loss and without LeRobot. See `docs/data.md`."""

import io
import json
import shutil
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from twincell.envs.errors import InputError
from twincell.envs.files import as_json, locked, refuse_existing
from twincell.envs.jog import STEP_TIME
from twincell.envs.recording import describe_recording, read_with_ticks
from twincell.envs.teleoperation import EXECUTED_ACTION, IS_INTERVENTION
from twincell.real_robot.log.images import arrays_in, is_image

# isort: split
import pyarrow as pa  # after the recording's import, which names the extra that brings it
import pyarrow.parquet as pq

FPS = round(1 / STEP_TIME)  # LeRobot wants even timestamps, so the true ones are a feature of their own
_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_CHUNK_FILES, _FILE_MB = 1000, 100  # LeRobot's defaults
_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLED_PIXELS = 64  # of each image, for the statistics
# LeRobot reads the tasks with pandas, and takes the text from the index.
_TASK_COLUMN = {
    "name": "task",
    "field_name": "task",
    "pandas_type": "unicode",
    "numpy_type": "object",
    "metadata": None,
}
_TASKS_INDEX = {"index_columns": ["task"], "column_indexes": [], "columns": [_TASK_COLUMN]}

Columns = dict[str, np.ndarray]  # a row for each step, by LeRobot's name for the feature


def export(folder: Path, out: Path, task: str | None = None) -> tuple[int, int]:
    """Writes the new folder `out`, whole or not at all, and returns its numbers of episodes and of frames.

    Args:
        folder: A recording.
        out: It must not exist.
        task: The instruction that each frame carries; by default the env's id.
    """
    if not (folder / "data" / "metadata.json").is_file():
        raise InputError(f"{folder} is not a recording; name a folder from `twincell record` or `eval --record`")
    refuse_existing(out)
    writer = _Writer(task or describe_recording(folder)["task"] or folder.resolve().name)
    scratch = out.with_name(f".{out.name}.exporting")
    with locked(scratch / ".lock", f"another process is writing {out}; wait for it, or choose another name"):
        try:
            shutil.rmtree(root := scratch / "dataset", ignore_errors=True)  # what a killed export left
            writer.write(root, _episodes(folder))
            refuse_existing(out)
            root.rename(out)
        except OSError as error:
            raise InputError(f"cannot write {out}: {error.strerror or error}") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    return len(writer.episodes), writer.frames


def _episodes(folder: Path) -> Iterator[Columns]:
    """Each frame holds an observation, the action taken from it, and what came of that."""
    # A recording that was begun in format 1 may have the robot's state in its later episodes alone.
    has_state, episode = describe_recording(folder)["format"] > 1, None
    for episode, _, ticks in read_with_ticks(folder):
        infos, steps = episode.infos or {}, len(episode.rewards)
        named = episode.observations if isinstance(episode.observations, dict) else {"value": episode.observations}
        observations = {name.replace("/", "."): rows[:-1] for name, rows in arrays_in(named)}
        if not (observations and isinstance(episode.actions, np.ndarray)):
            raise InputError(f"LeRobot needs observations and actions that are arrays, and {folder} has others")
        columns = _observation_columns(observations)
        if has_state and "tool_pose" in infos:
            columns |= {key: infos[key][:-1] for key in ("time", "tool_pose", "joints")}
            # The first tick of each step.
            wrenches = ticks["wrench"] if len(ticks) else np.zeros((1, 6))
            first = np.searchsorted(ticks["step"], np.arange(steps)).clip(max=len(wrenches) - 1)
            columns.setdefault("observation.wrench", wrenches[first].astype(np.float32))
        actions = infos[EXECUTED_ACTION][1:] if EXECUTED_ACTION in infos else episode.actions
        yield columns | {
            "action": actions.reshape(steps, -1).astype(np.float32),
            "intervention": infos.get(IS_INTERVENTION, np.zeros(steps + 1))[1:].astype(bool),
            "next.reward": episode.rewards.astype(np.float32),
            "next.done": episode.terminations,
            "next.truncated": episode.truncations,
            "next.success": infos.get("is_success", np.zeros(steps + 1))[1:].astype(bool),
        }
    if episode is None:
        raise InputError(f"{folder} holds no episode; record one with `twincell record`")


def _observation_columns(observations: Columns) -> Columns:
    columns, state = {}, []
    for name, rows in observations.items():
        if rows.dtype == np.uint8 and is_image(rows.shape[1:]) and rows.shape[3:] == (3,):
            columns[f"observation.images.{name}"] = rows
            continue
        # Depth too stays an array. LeRobot's depth video has 12 bits, and its policies take any image for RGB.
        columns[f"observation.{name}"] = rows if rows.dtype.kind == "f" else rows.astype(np.float32)
        if not is_image(rows.shape[1:]):
            state.append(rows.reshape(len(rows), -1).astype(np.float32))
    if state:
        columns["observation.state"] = np.concatenate(state, axis=1)
        if not any(map(_is_rgb, columns)):
            columns["observation.environment_state"] = columns["observation.state"]  # without images, policies need it
    return columns


def _is_rgb(name: str) -> bool:
    return name.startswith("observation.images.")


class _Writer:
    """Writes the episodes one at a time, each as a row group, and then the metadata."""

    def __init__(self, task: str) -> None:
        self.episodes: list[dict[str, Any]] = []
        self.frames, self._task = 0, task
        self._features: dict[str, Any] = {}
        self._samples: list[Columns] = []

    def write(self, root: Path, episodes: Iterable[Columns]) -> None:
        for name, group in groupby(self._tables(episodes), itemgetter(0)):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            tables = map(itemgetter(1), group)
            with pq.ParquetWriter(root / name, (first := next(tables)).schema) as file:
                file.write_table(first)
                for table in tables:
                    file.write_table(table)
        (index := root / "meta/episodes/chunk-000/file-000.parquet").parent.mkdir(parents=True)
        pq.write_table(pa.Table.from_pylist(self.episodes), index)
        tasks = pa.table({"task_index": [0], "task": [self._task]}, metadata={"pandas": json.dumps(_TASKS_INDEX)})
        pq.write_table(tasks, root / "meta/tasks.parquet")
        joined = {name: np.concatenate([each[name] for each in self._samples]) for name in self._features}
        stats = {name: _stats(name, rows, self.frames) for name, rows in joined.items()}
        (root / "meta/stats.json").write_text(json.dumps(stats))
        info = {
            "codebase_version": "v3.0",
            "robot_type": None,
            "total_episodes": len(self.episodes),
            "total_frames": self.frames,
            "total_tasks": 1,
            "chunks_size": _CHUNK_FILES,
            "data_files_size_in_mb": _FILE_MB,
            "video_files_size_in_mb": 2 * _FILE_MB,
            "fps": FPS,
            "splits": {"train": f"0:{len(self.episodes)}"},
            "data_path": _DATA_PATH,
            "video_path": None,
            "features": self._features,
        }
        (root / "meta/info.json").write_text(json.dumps(info, indent=2))

    def _tables(self, episodes: Iterable[Columns]) -> Iterator[tuple[str, Any]]:
        """Each episode's file and table. It notes what the metadata will say of the episode."""
        files = size = 0
        for number, columns in enumerate(episodes):
            frames = np.arange(length := len(columns["action"]))
            columns |= {
                "timestamp": (frames / FPS).astype(np.float32),
                "frame_index": frames,
                "episode_index": np.full(length, number),
                "index": self.frames + frames,
                "task_index": np.zeros_like(frames),
            }
            table = pa.table({name: _as_arrow(name, rows) for name, rows in columns.items()})
            if size and size + table.nbytes > _FILE_MB * 2**20:
                files, size = files + 1, 0
            size += table.nbytes
            chunk, file = divmod(files, _CHUNK_FILES)
            self._features = {name: _feature(name, rows) for name, rows in columns.items()}
            self._samples.append({name: _sample(rows) for name, rows in columns.items()})
            stats = {name: _stats(name, rows, length) for name, rows in self._samples[-1].items()}
            self.episodes.append(
                {
                    "episode_index": number,
                    "tasks": [self._task],
                    "length": length,
                    "data/chunk_index": chunk,
                    "data/file_index": file,
                    "dataset_from_index": self.frames,
                    "dataset_to_index": self.frames + length,
                    "meta/episodes/chunk_index": 0,
                    "meta/episodes/file_index": 0,
                    **{f"stats/{name}/{key}": value for name in stats for key, value in stats[name].items()},
                }
            )
            self.frames += length
            yield _DATA_PATH.format(chunk_index=chunk, file_index=file), table


def _feature(name: str, rows: np.ndarray) -> dict[str, Any]:
    if _is_rgb(name):
        return {"dtype": "image", "shape": rows.shape[1:], "names": ["height", "width", "channels"]}
    return {"dtype": rows.dtype.name, "shape": rows.shape[1:] or (1,), "names": None}


def _as_arrow(name: str, rows: np.ndarray) -> Any:
    """As Hugging Face's `datasets` stores a feature: an image as a PNG, a single number bare, and arrays as lists."""
    if _is_rgb(name):
        return pa.array(map(_as_png, rows), pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    values = pa.array(rows.ravel())
    for size in reversed(rows.shape[1:]) if rows.shape[1:] != (1,) else ():
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size), values)
    return values


def _as_png(image: np.ndarray) -> dict[str, bytes]:
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue()}


def _sample(rows: np.ndarray) -> np.ndarray:
    """What a feature's statistics are taken over: its rows or, of images, some pixels with a column a channel."""
    if not is_image(rows.shape[1:]):
        return rows if rows.ndim > 1 else rows[:, None]
    pixels = rows.reshape(-1, 3 if rows.shape[3:] == (3,) else 1)
    return pixels[np.random.default_rng(0).integers(len(pixels), size=_SAMPLED_PIXELS * len(rows))]


def _stats(name: str, sample: np.ndarray, frames: int) -> Any:
    values = sample[:, :, None, None] / 255 if _is_rgb(name) else sample.astype(float)
    quantiles = dict(zip(_QUANTILES, np.quantile(values, list(_QUANTILES.values()), axis=0), strict=True))
    usual = {"min": values.min(0), "max": values.max(0), "mean": values.mean(0), "std": values.std(0)}
    return as_json({**usual, "count": [frames], **quantiles})
