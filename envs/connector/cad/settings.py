"""What a user says about a plug and a socket in CAD files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from twincell.envs.connector.cad.model import CAD_DEPTHS
from twincell.envs.connector.section import CLEARANCES, WIDEST_CHAMFER
from twincell.envs.errors import InputError
from twincell.envs.geometry import Vector
from twincell.envs.objects import spec

STEP_SUFFIXES = (".step", ".stp")
SUFFIXES = spec.SUFFIXES + STEP_SUFFIXES

_AXES = {
    sign + name: tuple((-1.0 if sign == "-" else 1.0) * (name == each) for each in "xyz")
    for name in "xyz"
    for sign in ("+", "-", "")
}
_DIRECTION = "a direction in its file, such as '+z', '-y' or (0, 1, 1)"
_EXPECTED = {
    "plug": "a file's path",
    "socket": "a file's path",
    "units": "'m', 'cm', 'mm' or 'in'",
    "axis": _DIRECTION,
    "plug_axis": _DIRECTION,
    "opening": "the x, y and z of the middle of the socket's mouth, in its file",
    "clearance": f"from {CLEARANCES[0]:.5f} to {CLEARANCES[1]} metres",
    "chamfer": f"from 0 to {WIDEST_CHAMFER} metres",
    "depth": f"from {CAD_DEPTHS[0]} to {CAD_DEPTHS[1]} metres",
}


def _not_zero(direction: Vector) -> Vector:
    if not any(direction):
        raise ValueError
    return direction


Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Direction = Annotated[
    Point,
    BeforeValidator(lambda value: _AXES.get(value.lower(), value) if isinstance(value, str) else value),
    AfterValidator(_not_zero),
]


class CadSettings(BaseModel):
    """The keys of a `connector` that has a `socket`.

    Attributes:
        plug: Its file; None for a plug of a given outline.
        socket: Its file.
        units: Of the files' coordinates, and of `opening`. A STEP file names its own, and its `opening` is in mm.
        axis: The direction in which the plug comes out, in the socket's file.
        opening: For parts that are not saved assembled, the middle of the socket's mouth, or of its pin's end.
        plug_axis: For those, the direction from the plug's tip to its back, in its own file. By default, `axis`.
        clearance: The socket is opened up to leave at least this (m).
        chamfer: The lead-in (m), in place of the one that is found.
        depth: How far the plug goes in (m), if that is short of where it is saved or would stop.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    plug: Path | None = None
    socket: Path
    units: Literal["m", "cm", "mm", "in"] | None = None
    axis: Direction = (0.0, 0.0, 1.0)
    opening: Point | None = None
    plug_axis: Direction | None = None
    clearance: Annotated[float, Field(ge=CLEARANCES[0], le=CLEARANCES[1])] | None = None
    chamfer: Annotated[float, Field(ge=0, le=WIDEST_CHAMFER)] | None = None
    depth: Annotated[float, Field(ge=CAD_DEPTHS[0], le=CAD_DEPTHS[1])] | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Checks a dictionary of the attributes."""
        if "socket" not in given:
            raise InputError("a connector with a 'plug' file needs a 'socket' file too")
        try:
            settings = cls.model_validate(given)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            if name not in _EXPECTED:
                keys = ", ".join([*_EXPECTED, "sliding_force", "click_force"])
                raise InputError(f"a connector from CAD files has no key {name!r}; choose from {keys}") from None
            raise InputError(f"the connector's {name} must be {_EXPECTED[name]}, not {given[name]!r}") from None
        if settings.opening is None and (settings.plug is None or settings.plug_axis):
            raise InputError(f"parts that are not saved assembled need an 'opening': {_EXPECTED['opening']}")
        return settings
