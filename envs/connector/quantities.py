"""What the connector task randomises, by name. See `docs/connector-search.md`."""

import math
from dataclasses import replace
from typing import Any

from twincell.envs.connector.section import CLEARANCES, WIDEST_CHAMFER
from twincell.envs.connector.spec import DEPTHS, LARGEST, MOST_RESISTANCE, SMALLEST, Connector
from twincell.envs.connector.wide.design import MM
from twincell.envs.noise import COLOR_CAMERA, FORCE_SENSOR
from twincell.envs.ranges import DEGREE, Quantity, Range, error

YAW_ERROR = math.radians(5)  # the most at the start
STARTS = ("start_x", "start_y", "start_yaw")
FIT = {
    "clearance": (CLEARANCES, "m"),
    "depth": (DEPTHS, "m"),
    "chamfer": ((0.0, WIDEST_CHAMFER), "m"),
    "sliding_force": ((0.0, MOST_RESISTANCE), "N"),
    "click_force": ((0.0, MOST_RESISTANCE), "N"),
}
# What the generators span, each in a way of its own.
_RANDOM_FIT = {"clearance": (0.1 * MM, 0.9 * MM)}
_WIDE_FIT = {
    "clearance": (0.03 * MM, 0.9 * MM),
    "depth": (4 * MM, 12 * MM),
    "chamfer": (0.0, 0.8 * MM),
    "sliding_force": (0.0, 7.0),
    "click_force": (0.0, 4.0),
}
_FURTHEST_START = 0.02  # m: the hole is then at the edge of the policy's image
_SHARE = 0.0, 1.0

_CELL = {
    "socket_shift": error(0.05, 0.15, "m", size=2),
    "socket_yaw": error(30 * DEGREE, math.pi / 2, "rad"),
    "grip_error": error(0.001, 0.002, "m", size=3),
    "camera_shift": error(0.002, 0.02, "m", size=3)._replace(wide=(-0.0015, 0.0015)),
    "camera_turn": error(DEGREE, 10 * DEGREE, "rad", size=3)._replace(wide=(-0.6 * DEGREE, 0.6 * DEGREE)),
    "friction": Quantity((0.2, 0.5), (0.0, 1.0), nominal=0.35),
    **FORCE_SENSOR,
    **COLOR_CAMERA,
}
_USUAL_LOOK = {
    "hue": Quantity(_SHARE, _SHARE, size=3),
    "saturation": Quantity((0.0, 0.6), _SHARE, size=3),
    "plug_brightness": Quantity((0.1, 0.5), _SHARE),
    "socket_brightness": Quantity((0.6, 0.95), _SHARE),
    "table_brightness": Quantity((0.2, 0.7), _SHARE),
    "light_azimuth": Quantity((0.0, math.tau), (-math.tau, math.tau), "rad"),
    "light_elevation": Quantity((35 * DEGREE, 90 * DEGREE), (5 * DEGREE, 90 * DEGREE), "rad"),
    "lamp_light": Quantity((0.4, 0.7), (0.0, 2.0)),
    "ambient_light": Quantity((0.3, 0.5), (0.0, 2.0)),
    "light_tint": Quantity((0.9, 1.1), (0.0, 2.0), size=4),
}
CAMERA_ELEVATIONS, CAMERA_DISTANCES = (25 * DEGREE, 60 * DEGREE), (0.1, 0.25)  # rad and m, in wide scenes
_WIDE_LOOK = {
    "camera_azimuth": Quantity((0.0, math.tau), (-math.tau, math.tau), "rad"),
    "camera_elevation": Quantity(CAMERA_ELEVATIONS, (10 * DEGREE, 80 * DEGREE), "rad"),
    "camera_distance": Quantity(CAMERA_DISTANCES, (0.08, 0.4), "m"),
    "camera_roll": error(8 * DEGREE, math.pi, "rad"),
    "plug_lean": Quantity(_SHARE, _SHARE),
    "plug_turn": error(1.0, 1.0),
    "housing_chance": Quantity((0.75, 0.75), _SHARE),
    "housing_margin": Quantity((0.4 * MM, 4.5 * MM), (0.2 * MM, 10 * MM), "m"),
    "socket_wall": Quantity((0.8 * MM, 10 * MM), (0.5 * MM, 20 * MM), "m"),
    "lamp_light": Quantity((0.1, 1.0), (0.0, 2.0)),
    "ambient_light": Quantity((0.08, 0.8), (0.01, 2.0)),
    "exposure": Quantity((0.05, 0.45), (0.01, 1.0)),
    "gamma": Quantity((1.6, 2.4), (1.0, 3.0)),
    "blur": Quantity((0.0, 1 / 64), (0.0, 2 / 64), "of the image's side"),
}


def scene_quantities(preset: bool | str) -> dict[str, Quantity]:
    """Those of the cell and its look. Under `randomize=False` there is one look, with no ranges."""
    return _CELL | (_WIDE_LOOK if preset == "wide" else _USUAL_LOOK if preset else {})


def plug_quantities(connector: Connector, fixed: dict[str, Any] | None, yaw: bool) -> dict[str, Quantity]:
    """Those of the start and of the fit.

    Args:
        connector: The env's; if that is random, the largest that may be drawn.
        fixed: What is fixed of random connectors; None if they are not random.
        yaw: Whether the plug starts turned.
    """
    # A user's own socket cannot be widened, and a plug that starts half off its hole still lands on the rim.
    furthest = (connector.width / 2, connector.height / 2) if connector.cad else (_FURTHEST_START,) * 2
    reaches = [*connector.start_range.tolist(), YAW_ERROR], [*furthest, 2 * YAW_ERROR], ["m", "m", "rad"]
    starts = list(zip(STARTS, *reaches, strict=True))[: 2 + yaw]
    found = {name: Quantity((-most, most), (-limit, limit), unit) for name, most, limit, unit in starts}
    if fixed is not None:
        found["plug_size"] = Quantity((SMALLEST, LARGEST), (SMALLEST, LARGEST), "m")
    for name, (limits, unit) in FIT.items():
        own = (getattr(connector, name),) * 2
        if fixed is not None and name not in fixed:
            found[name] = Quantity(_RANDOM_FIT.get(name, own), limits, unit, wide=_WIDE_FIT[name])
        elif not connector.cad or unit == "N":
            found[name] = Quantity(own, limits, unit)
    return found


def check_fit(connector: Connector, given: dict[str, Range]) -> None:
    """Refuses ranges that could together draw a connector that cannot exist."""
    low: dict[str, Any] = {name: given[name][0] for name in FIT if name in given}
    high: dict[str, Any] = {name: given[name][1] for name in low}
    if low:
        replace(connector, **low)
        replace(connector, **high | {name: low[name] for name in ("depth", "clearance") if name in low})
