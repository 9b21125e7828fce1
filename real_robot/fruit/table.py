"""`[fruit]` in the cell file."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from twincell.envs.control import Limits
from twincell.envs.errors import InputError
from twincell.envs.fruit import spec
from twincell.envs.fruit.scene import Area, drop_off_at
from twincell.envs.geometry import Array
from twincell.envs.robots.grippers import SOFT_REACH
from twincell.envs.skills import moves
from twincell.envs.skills.drop_off import DropOff
from twincell.real_robot.cell import Cell
from twincell.real_robot.settings import Position, Table

_HIGHEST_FLOOR = 0.005  # m above the table
_BASE_ROOM = 0.2  # m from the base's axis, inside which a gripper that points down nears the arm itself


class FruitTable(Table):
    """Where the fruit task works, in the base frame (m).

    Attributes:
        low: A corner of the area to clear, x and y.
        high: The opposite corner.
        bin: Where the fingertips let go. The arm waits above it, out of the camera's view of the area.
    """

    name = "fruit"

    low: tuple[Position, Position]
    high: tuple[Position, Position]
    bin: tuple[Position, Position, Position]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if not all(low + 0.1 <= high for low, high in zip(self.low, self.high, strict=True)):
            raise ValueError(f"needs its low corner {list(self.low)} 0.1 m or more below its high {list(self.high)}")
        return self


def room_around(position: Array, limits: Limits) -> float:
    """How far a position in the base frame lies inside the workspace's nearest side (m)."""
    return float(min(*(position[:2] - limits.low[:2]), *(limits.high[:2] - position[:2])))


def positions_of(cell: Cell) -> tuple[Area, DropOff]:
    """The area and the bin that a cell file gives, or an `InputError` if the arm cannot work safely between them."""
    limits, table = cell.control_limits(), cell.table(FruitTable)
    assert cell.workspace is not None
    area, drop_off = Area(table.low, table.high, cell.workspace.table), drop_off_at(table.bin, cell.workspace.table)
    release, park = drop_off.release, drop_off.park
    position = release[:3, 3]
    if limits.low[2] > area.table + _HIGHEST_FLOOR or limits.high[2] < park[2, 3] + moves.TOLERANCE:
        raise InputError(
            f"the [workspace] must reach from {1000 * _HIGHEST_FLOOR:g} mm above the table or less to over "
            f"{spec.TRAVEL_HEIGHT} m above it for the fruit task"
        )
    room = room_around(position, limits)
    height = limits.low[2] <= position[2] <= park[2, 3]
    if not (room >= SOFT_REACH and height and cell.reaches(release) and cell.reaches(park)):
        raise InputError(
            f"fruit.bin, {position.tolist()}, must lie {SOFT_REACH} m inside the [workspace], within reach, and at "
            f"most {spec.TRAVEL_HEIGHT} m above the table"
        )
    if math.dist(position[:2], np.clip(position[:2], area.low, area.high)) < 2 * SOFT_REACH:
        raise InputError(f"fruit.bin, {position.tolist()}, must lie at least {2 * SOFT_REACH} m outside the fruit area")
    # The gripper goes straight from above the bin to above any grasp.
    ends = np.stack(np.meshgrid(*np.linspace(area.low, area.high, 15).T), axis=-1).reshape(-1, 2)
    ways = position[:2] + np.linspace(0, 1, 100)[:, None, None] * (ends - position[:2])
    if np.linalg.norm(ways, axis=-1).min() < _BASE_ROOM:
        raise InputError(
            f"the fruit area, and every straight way from it to fruit.bin, must keep {_BASE_ROOM} m from the arm's "
            "base; move the area out, or the bin beside it"
        )
    return area, drop_off
