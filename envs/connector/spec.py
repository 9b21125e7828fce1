"""The dimensions of a plug and its socket."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from shapely import Polygon

from twincell.envs import checks
from twincell.envs.connector import outlines
from twincell.envs.connector.cad.model import Cad
from twincell.envs.connector.catalogue import OUTLINES
from twincell.envs.connector.panel import SOCKET_HEIGHT
from twincell.envs.connector.section import CLEARANCES, SHARP_CLEARANCE, WIDEST_CHAMFER
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array

SMALLEST, LARGEST, THINNEST = 0.005, 0.035, 0.002  # m: the range of a plug's longer side, and its shorter side's least
DEPTHS = 0.003, 0.02  # m: the least and the most
LEAST_WALL = 0.002  # m of depth behind a chamfer
MOST_RESISTANCE = 35.0  # N of sliding and click together, which keeps the push within the cell's force limit
_RANGES = {
    "width": (THINNEST, LARGEST, "metres"),
    "height": (THINNEST, LARGEST, "metres"),
    "clearance": (*CLEARANCES, "metres"),
    "depth": (*DEPTHS, "metres"),
    "chamfer": (0, WIDEST_CHAMFER, "metres"),
}
_FORCES = dict.fromkeys(("sliding_force", "click_force"), (0, MOST_RESISTANCE, "newtons"))
_OUTLINE_KEYS = ("shape", "width", "height", "diameter", "outline")
_PUSH, _SPARE_PUSH = 15.0, 8.0  # N: the paper's, and the least by which a push exceeds the resistance
_ROUNDING = 1e-9  # m: a size worked out from an outline may pass a limit by this much
_BY_SIZE = {
    "rectangle": outlines.rectangle,
    "circle": outlines.ellipse,
    "ellipse": outlines.ellipse,
    "stadium": outlines.stadium,
}


@dataclass(frozen=True, kw_only=True)
class Connector:
    """A straight plug, in metres and newtons. The middle of its tip's bounding box is the tool centre point.

    Attributes:
        shape: `"rectangle"`, `"circle"`, `"ellipse"`, `"stadium"`, `"polygon"`, `"cad"` or a catalogue name.
        width: Along the tool's x axis.
        height: Along the tool's y axis.
        clearance: The gap on each side of a centred plug.
        depth: How far the plug travels from the socket's face to its seat.
        chamfer: The width of the 45° lead-in, the plug's and the socket's together.
        sliding_force: The friction of its contact springs, which grip from 1 mm past the chamfer.
        click_force: What its latch adds to that, shortly before the seat.
        outline: A polygon's corners, along the tool's x and y. Like a catalogue's outline, it is stretched to the size.
        cad: The user's parts, whose mating section the other fields then describe.
        widest_start: The largest start offset along x and y, where a user has asked for more than the paper's.
        assumes_depth: Whether `depth` was left to its default in a spec.
    """

    shape: str = "rectangle"
    width: float
    height: float
    clearance: float = 0.0003
    depth: float = 0.008
    chamfer: float = 0.0
    sliding_force: float = 0.0
    click_force: float = 0.0
    outline: tuple[tuple[float, float], ...] | None = None
    cad: Cad | None = None
    widest_start: tuple[float, float] = field(default=(0.0, 0.0), compare=False, repr=False)
    assumes_depth: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self._check_ranges(_FORCES)
        if self.sliding_force + self.click_force > MOST_RESISTANCE:
            raise InputError(
                f"the connector's sliding_force and click_force must add up to at most {MOST_RESISTANCE:g} newtons"
            )
        if self.cad:
            return
        checks.choice("the connector's shape", self.shape, [*_BY_SIZE, "polygon", *OUTLINES])
        if (self.shape == "polygon") != (self.outline is not None):
            raise InputError("a connector has an outline if its shape is 'polygon', and only then")
        self._check_ranges(_RANGES)
        if not self.chamfer and self.clearance < SHARP_CLEARANCE - _ROUNDING:
            raise InputError(
                f"the connector's clearance must be from {SHARP_CLEARANCE} metres unless it has a chamfer, not "
                f"{self.clearance:g}; give it one, such as chamfer=0.0005"
            )
        if self.chamfer > self.depth - LEAST_WALL + _ROUNDING:
            raise InputError(f"the connector's chamfer must be at least {LEAST_WALL} metres less than its depth")
        if (across := max(self.width, self.height)) < SMALLEST - _ROUNDING:
            raise InputError(f"the connector's width or height must be at least {SMALLEST} metres, not {across!r}")
        if self.shape == "circle" and self.width != self.height:
            raise InputError("a circle's width and height must be equal; give its diameter, or make it an 'ellipse'")
        if self.plug.buffer(-THINNEST / 4).is_empty:
            raise InputError(f"the connector's outline must somewhere be {THINNEST / 2} metres thick; widen it")

    def _check_ranges(self, ranges: Mapping[str, tuple[float, float, str]]) -> None:
        for name, (least, most, units) in ranges.items():
            value = getattr(self, name)
            if not isinstance(value, Real) or not least - _ROUNDING <= float(value) <= most + _ROUNDING:
                raise InputError(f"the connector's {name} must be from {least} to {most} {units}, not {value!r}")
            object.__setattr__(self, name, float(value))

    @cached_property
    def plug(self) -> Polygon:
        """The plug's outline. That of CAD parts may have holes, or be a MultiPolygon, and so may their `hole`."""
        if self.cad:
            return self.cad.plug_sections[0].outline
        if self.shape in _BY_SIZE:
            return _BY_SIZE[self.shape](self.width, self.height)
        given = OUTLINES[self.shape] if self.outline is None else outlines.from_points(self.outline)
        return outlines.simplified(outlines.fitted(given, self.width, self.height))

    @cached_property
    def hole(self) -> Polygon:
        """The outline of the socket's hole."""
        return self.cad.hole if self.cad else outlines.widened(self.plug, self.clearance)

    @property
    def capture_range(self) -> float:
        """The largest offset along an axis from which the plug finds its own way in."""
        return self.clearance + self.chamfer

    @property
    def play(self) -> float:
        """How far a plug in its hole may be from the middle. A pointed hole leaves more than its clearance."""
        return self.cad.play if self.cad else 3 * self.clearance

    @property
    def beside(self) -> Array:
        """An offset near the hole at which the plug lands on the face."""
        return np.array(self.cad.beside if self.cad else (2 * self.capture_range + 0.0005, 0.0))

    @property
    def lead_in(self) -> float:
        """How far past the face a plug that is not lined up can land: on the chamfer, or on a CAD part's ledge."""
        return self.cad.lead_in if self.cad else self.chamfer

    @property
    def socket_height(self) -> float:
        """From what the socket stands on to its face."""
        return self.cad.socket_height if self.cad else SOCKET_HEIGHT

    @property
    def insertion_force(self) -> float:
        """A push that seats the plug (N)."""
        return max(_PUSH, self.sliding_force + self.click_force + _SPARE_PUSH)

    @property
    def start_range(self) -> Array:
        """The largest start offset along x and y: a fifth of the plug's size, as in the paper, or more."""
        x, y = self.widest_start
        return np.array([max(x, self.width / 5), max(y, self.height / 5)])

    @property
    def search_range(self) -> Array:
        """How far the plug may go from its start along x and y: across the start area, and a step beyond."""
        return 2 * self.start_range + 0.001


def parse_connector(value: "str | Mapping[str, Any] | Connector") -> Connector:
    """The connector for a catalogue name, or for a mapping of `Connector`'s fields.

    The mapping may give a `diameter` for both sides. With an outline or a catalogue's shape, a size that is left out
    keeps the outline's proportions. With a `socket`, it names CAD files: see `CadSettings`.
    """
    if isinstance(value, Connector):
        return value
    if not isinstance(value, Mapping):
        checks.choice("connector (unless it is a dict of dimensions)", value, OUTLINES)
        value = {"shape": value}
    given = {key: each for key, each in value.items() if each is not None}
    if given.keys() & {"plug", "socket"}:
        return _from_cad(given)
    for key in given:
        checks.choice(
            "each key of connector", key, ["shape", *_RANGES, *_FORCES, "diameter", "outline", "plug", "socket"]
        )
    if "diameter" in given:
        if given.keys() & {"width", "height"}:
            raise InputError("give the connector a diameter, or a width and a height, and not both")
        given["width"] = given["height"] = given.pop("diameter")
        given.setdefault("shape", "circle")
    if given.get("shape") == "circle":
        given = {other: given[key] for key, other in (("width", "height"), ("height", "width")) if key in given} | given
    natural = OUTLINES.get(str(given.get("shape")))
    if "outline" in given:
        natural = outlines.from_points(given["outline"])
        given |= {"shape": given.get("shape", "polygon"), "outline": tuple(natural.exterior.coords)}
    if natural is not None:
        size = dict(zip(("width", "height"), np.ptp(outlines.corners(natural), axis=0).tolist(), strict=True))
        scale = next((given[key] / size[key] for key in size if isinstance(given.get(key), Real)), 1.0)
        given = {key: round(side * scale, 12) for key, side in size.items()} | given
    for key in ("width", "height"):
        if key not in given:
            raise InputError(f"connector needs a {key!r} in metres, a 'diameter' or an 'outline'")
    return Connector(**given, assumes_depth="depth" not in given)


def with_defaults(given: Mapping[str, Any], defaults: Mapping[str, float]) -> dict[str, Any]:
    """A connector's keys, with defaults for those that are left out. A default gives way to what is given."""
    given = {key: each for key, each in given.items() if each is not None}
    fit, numbers = dict(defaults), {key: float(each) for key, each in given.items() if isinstance(each, Real)}
    if numbers.get("chamfer") == 0 and "clearance" in fit:
        fit["clearance"] = max(fit["clearance"], SHARP_CLEARANCE)
    spare = max(0.0, MOST_RESISTANCE - sum(numbers.get(key, 0.0) for key in _FORCES))
    return fit | {key: min(fit[key], spare) for key in _FORCES if key in fit} | given


def _from_cad(given: dict[str, Any]) -> Connector:
    # Imported here: the mesh libraries take a second.
    from twincell.envs.connector.cad.loading import load
    from twincell.envs.connector.cad.settings import CadSettings

    forces = {key: given.pop(key) for key in _FORCES if key in given}
    plain = None
    if "plug" not in given:
        plain = {key: given.pop(key) for key in _OUTLINE_KEYS if key in given}
        if not plain:
            raise InputError("a connector with a 'socket' file needs a 'plug': a file, or a name such as 'rj45'")
    elif isinstance(given["plug"], Mapping) or str(given["plug"]) in OUTLINES:
        plain = given.pop("plug")
    cad = load(CadSettings.of(given), None if plain is None else parse_connector(plain).plug)
    width, height = cad.size
    fit: dict[str, Any] = {"clearance": cad.clearance, "chamfer": cad.chamfer, "depth": cad.depth}
    return Connector(shape="cad", width=width, height=height, cad=cad, **fit, **forces)


CATALOGUE = {name: parse_connector(name) for name in OUTLINES}
