"""A run folder: what was asked for, and the metrics so far."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from twincell.agents.inputs import Inputs, refuse_changed
from twincell.agents.progress import track
from twincell.encoders import storage
from twincell.envs.errors import InputError
from twincell.envs.files import as_json, check_format, locked, write_file

POLICY_FILE = "policy.safetensors"
_CONFIG_FILE, _LOCK_FILE = storage.RUN_FILE, ".lock"
_CHANGEABLE = ("episodes", "steps", "encoders")  # a run may be made longer, and a folder that it copied may move
_SOURCES = ("data", "demos", "labels", "encoders")  # no recipe names these

Row = dict[str, float]
T = TypeVar("T")


class Run:
    """An open run folder. Get one from `open_run`.

    Attributes:
        folder: Where it is.
        device: Where networks are fitted. It is not part of the configuration, so a run may resume on another.
        inputs: The digests of the users' files that it began with.
    """

    def __init__(
        self, folder: Path, progress: bool, wandb_run: Any, device: str = "cpu", inputs: Inputs | None = None
    ) -> None:
        self.folder, self.device, self.inputs = folder, device, inputs or {}
        self._progress, self._wandb = progress, wandb_run

    def track(self, items: Iterable[T], label: str, total: int, done: int = 0) -> Iterable[T]:
        """Shows a progress bar while `items` are consumed, if bars are on."""
        return track(items, label, total, done) if self._progress else items

    def say(self, text: str) -> None:
        """Prints a remark beside the progress bars, if they are on."""
        if self._progress:
            print(text, file=sys.stderr)

    def record(self, table: str, rows: Sequence[Row]) -> None:
        """Rewrites `<table>.csv`, and sends its newest row to wandb if that is on."""
        text = io.StringIO()
        writer = csv.DictWriter(text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_file(self.folder / f"{table}.csv", text.getvalue().encode(), overwrite=True)
        if self._wandb:
            self._wandb.log({f"{table}/{key}": value for key, value in rows[-1].items()})


def read_table(folder: Path, table: str) -> list[Row]:
    """The rows that `Run.record` wrote."""
    with (folder / f"{table}.csv").open(newline="") as file:
        return [{key: float(value) for key, value in row.items() if value} for row in csv.DictReader(file)]


@contextmanager
def open_run(
    folder: Path,
    config: Mapping[str, Any],
    *,
    inputs: Inputs | None = None,
    assumed: Mapping[str, Any] | None = None,
    progress: bool = True,
    wandb: bool = False,
    device: str = "cpu",
) -> Iterator[Run]:
    """Starts a run in a new or empty folder, or resumes the one there, and keeps other processes out of it.

    Args:
        folder: Where.
        config: What is asked for.
        inputs: From `inputs.digests`.
        assumed: The values of any settings that are newer than the run in the folder.
        progress: Whether to show progress bars.
        wandb: Whether to log to Weights & Biases as well.
        device: Where networks are fitted.

    Raises:
        InputError: The folder is in use, holds other files, or holds a run with another `config` or other `inputs`.
    """
    with ExitStack() as stack:
        client = _wandb_client() if wandb else None
        path = folder / _CONFIG_FILE
        if folder.is_file() or (not path.exists() and any(not file.name.startswith(".") for file in folder.glob("*"))):
            raise InputError(f"{folder} holds something other than a run; choose a new or empty folder")
        busy = f"another process is working in {folder}; wait for it or choose another folder"
        stack.enter_context(locked(folder / _LOCK_FILE, busy))
        wanted = as_json(dict(config))
        began: Inputs = {}
        if path.exists():
            found, began = _read(folder)
            found = as_json(dict(assumed or {})) | found
            _check_same(folder, found, {key: value for key, value in wanted.items() if key not in _CHANGEABLE})
            refuse_changed(folder, began, inputs or {})
        inputs = began | (inputs or {})
        stored = {"format": storage.FORMAT, "twincell": version("twincell"), "config": wanted, "inputs": inputs}
        write_file(path, json.dumps(stored, indent=2).encode(), overwrite=True)
        logger = None
        if client:
            try:
                logger = stack.enter_context(
                    client.init(project="twincell", name=folder.name, dir=str(folder), config=wanted)
                )
            except client.Error as error:
                raise InputError(
                    f"wandb did not start ({error}); run `wandb login`, or set WANDB_MODE=offline"
                ) from None
        yield Run(folder, progress, logger, device, inputs)


def read_config(folder: Path) -> dict[str, Any]:
    """What the run in a folder was asked to do."""
    return _read(folder)[0]


def recorded_config(folder: Path) -> dict[str, Any]:
    """`read_config`, or nothing if the folder holds no run."""
    return read_config(folder) if (folder / _CONFIG_FILE).is_file() else {}


def trained_on(folder: Path) -> dict[str, Any]:
    """What the run in a folder trains for, as its policy's file records it.

    Returns:
        The env's `keywords`; the `inputs`' digests, sorted; whether it trains `on_a_robot`, and whether
        `from_demonstrations`; and whether it has `adapted` another policy, and did not start from nothing.
    """
    config, inputs = _read(folder)
    return {
        "keywords": config.get("keywords") or {},
        "inputs": sorted(inputs.values()),
        "on_a_robot": bool(config.get("on_a_robot")),
        "from_demonstrations": bool(config.get("demos")),
        "adapted": bool(config.get("from_shipped") or config.get("fine_tune")),
    }


def policy_trained_on(path: Path) -> dict[str, Any] | None:
    """`trained_on` for a policy's file; None if that is unknown, as for the shipped ones."""
    recorded: dict[str, Any] | None = storage.read_header(path)["description"].get("trained_on")
    # A file from 0.3.0 or before does not say, but its run folder does.
    if recorded is None and path.name == POLICY_FILE and path.with_name(_CONFIG_FILE).is_file():
        return trained_on(path.parent)
    return recorded


def recorded_settings(folder: Path, kind: Mapping[str, Any], assumed: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a folder's run has for the settings in `assumed`; none unless its configuration includes `kind`.

    A run resumes with these, though a later release's recipe has others.
    """
    found = recorded_config(folder)
    if any(found.get(key) != value for key, value in kind.items()):
        return {}
    return {name: found.get(name, value) for name, value in assumed.items() if name not in _SOURCES}


def _read(folder: Path) -> tuple[dict[str, Any], Inputs]:
    path = folder / _CONFIG_FILE
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no {_CONFIG_FILE}")
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, stored["format"], storage.FORMAT)
        return dict(stored["config"]), dict(stored.get("inputs", {}))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged; restore it, or choose another folder") from None


def _check_same(folder: Path, found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    for key, value in wanted.items():
        if key == "labels" and value and found.get(key) not in (None, value):
            raise InputError(f"the labels have changed since the run in {folder} began; choose another folder")
        if found.get(key) != value:
            raise InputError(
                f"{folder} holds a run with {key} = {found.get(key)!r}, not {value!r}; "
                "repeat its command to resume it, or choose another folder"
            )


def _wandb_client() -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError('wandb is not installed; run `pip install ".[wandb]"` in the twincell folder') from None
    return wandb
