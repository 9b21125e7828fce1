"""The dimensions of a plug and its socket."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np

from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array

_RANGES = {"width": (0.005, 0.035), "height": (0.005, 0.035), "clearance": (0.0001, 0.002), "depth": (0.003, 0.02)}


@dataclass(frozen=True, kw_only=True)
class Connector:
    """A plug with sharp edges, in metres.

    Attributes:
        shape: Its outline.
        width: Along the tool's x axis.
        height: Along the tool's y axis.
        clearance: The gap on each side of a centred plug.
        depth: How far the plug travels from the socket's face to its seat.
    """

    shape: str = "rectangle"
    width: float
    height: float
    clearance: float = 0.0003
    depth: float = 0.008

    def __post_init__(self) -> None:
        checks.choice("the connector's shape", self.shape, ["rectangle"])
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not least <= float(value) <= most:
                raise InputError(f"the connector's {name} must be from {least} to {most} metres, not {value!r}")

    @property
    def start_range(self) -> Array:
        """The largest start offset along x and y: a fifth of the plug's size, as in the paper."""
        return np.array([self.width / 5, self.height / 5])

    @property
    def search_range(self) -> Array:
        """How far the plug may go from its start along x and y: across the start area, and a step beyond."""
        return 2 * self.start_range + 0.001


CATALOGUE = {"power": Connector(width=0.02265, height=0.01565)}


def parse_connector(value: "str | Mapping[str, Any] | Connector") -> Connector:
    """The connector for a catalogue name or a mapping of `Connector`'s fields."""
    if isinstance(value, Connector):
        return value
    if not isinstance(value, Mapping):
        checks.choice("connector (unless it is a dict of dimensions)", value, CATALOGUE)
        return CATALOGUE[value]
    for key in value:
        checks.choice("each key of connector", key, [field.name for field in fields(Connector)])
    for key in ("width", "height"):
        if key not in value:
            raise InputError(f"connector needs a {key!r}, in metres")
    return Connector(**value)
