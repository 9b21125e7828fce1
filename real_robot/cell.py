"""A real or virtual cell, and the file that describes it."""

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args

import tomlkit
from pydantic import ValidationError

from twincell.envs.connector.spec import Connector
from twincell.envs.errors import InputError
from twincell.envs.files import write_file
from twincell.envs.geometry import Intrinsics
from twincell.envs.tools.scene import Job
from twincell.real_robot.connector import RealConnectorScene
from twincell.real_robot.fruit import RealFruitScene
from twincell.real_robot.operators import Operator
from twincell.real_robot.settings import FORMAT, Section, Settings
from twincell.real_robot.station import Station
from twincell.real_robot.tools import RealToolScene

Changes = Mapping[str, Mapping[str, Any]]  # new values, by table and key


class Cell(Settings):
    """Plain data that describes a cell. Pass it to an env as `cell`, or `connect` to drive it yourself."""

    def connect(self, operator: Operator | None = None) -> Station:
        """Connects to every device, and moves nothing.

        Args:
            operator: Who is asked for go-aheads and chores. By default the person at the terminal.
        """
        return Station(self, operator)

    def open_connector(self, connector: Connector, image_size: int) -> RealConnectorScene:
        """Connects for `ConnectorSearch-v0`."""
        return RealConnectorScene(self, connector, image_size)

    def open_tools(self, job: Job, map_size: int) -> RealToolScene:
        """Connects for `ToolSweep-v0` or `ToolHammer-v0`."""
        return RealToolScene(self, job, map_size)

    def open_fruit(self, lens: Intrinsics) -> RealFruitScene:
        """Connects for `FruitGrasp-v0`."""
        return RealFruitScene(self, lens)


def load_cell(path: str | os.PathLike[str]) -> Cell:
    """Reads a cell file, without connecting to anything.

    Raises:
        InputError: The file is missing or wrong. The message names each bad key.
    """
    path = Path(path)
    return _parse(_read(path), path)


def template() -> str:
    """A commented cell file, with nothing filled in that depends on the site."""
    return resources.files("twincell.real_robot").joinpath("cell.toml").read_text("utf-8")


def edited(text: str, changes: Changes) -> str:
    """A cell file's text with new values, and its comments kept. None removes a key."""
    document = tomlkit.parse(text)
    for name, values in changes.items():
        table = document.setdefault(name, tomlkit.table())
        for key, value in values.items():
            if value is None:
                table.pop(key, None)
            elif isinstance(value, list) and isinstance(value[0], list):
                table[key] = tomlkit.array(str(value)).multiline(True)
            else:
                table[key] = value
    return tomlkit.dumps(document)


def update_cell(path: Path, changes: Changes) -> None:
    """Writes new values into a cell file, unless they would make it invalid."""
    text = edited(_read(path), changes)
    _parse(text, path)
    write_file(path, text.encode(), overwrite=True)


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except FileNotFoundError:
        raise InputError(f"there is no cell file {path}; write one with `twincell cell init`") from None
    except OSError as error:
        raise InputError(f"cannot read the cell file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def _parse(text: str, path: Path) -> Cell:
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # Its message has the line's number, but not its key.
        number = re.search(r"at line (\d+)", str(error))
        line = (text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]).strip()
        raise InputError(f"{path} is not valid TOML: {error}, in {line[:80]!r}") from None
    if data.get("format") != FORMAT:
        found = f"has format = {data['format']!r}" if "format" in data else "has no format line"
        raise InputError(f"{path} {found}, and this version of twincell reads cell files with format = {FORMAT}")
    try:
        return Cell.model_validate(data)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(problem) for problem in error.errors())
        raise InputError(f"{path}: {'; '.join(problems)}") from None


def _describe(problem: Mapping[str, Any]) -> str:
    """One of pydantic's findings, in the file's terms."""
    names = [part for part in problem["loc"] if isinstance(part, str)]
    key, value = ".".join(names), problem["input"]
    if problem["type"] == "extra_forbidden":
        section: type[Section] = Cell
        if len(names) > 1:
            annotation: Any = Cell.model_fields[names[0]].annotation
            section = (*get_args(annotation), annotation)[0]
        close = difflib.get_close_matches(names[-1].lower(), section.model_fields, 1)
        return f"{key} is not a known key" + (f" (did you mean {close[0]}?)" if close else "")
    if problem["type"] == "missing" and isinstance(problem["loc"][-1], str):
        return f"{key} is missing"
    if value in ("", []) or value != value:
        return f"{key} is not filled in"
    if problem["type"] in ("missing", "too_long"):
        return f"{key} has too {'few' if problem['type'] == 'missing' else 'many'} numbers"
    if problem["type"] == "value_error":
        return f"{key} {problem['ctx']['error']}".strip()
    return f"{key} {problem['msg'].removeprefix('Input ')}, not {value!r}"
