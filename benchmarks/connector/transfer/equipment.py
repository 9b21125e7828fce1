"""A scene's description, and the pieces of equipment that many scenes have. Lengths are as in `shapes`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shapely import Polygon, affinity

from twincell.benchmarks.connector.transfer.shapes import Level, Material, Solid, box, copies, disc, ink, solid
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.connector.spec import parse_connector
from twincell.envs.geometry import Pose, look_at

BLACK = Material("plastic", (0.018, 0.018, 0.02), 0.3)
RUBBER = Material("plastic", (0.025, 0.025, 0.025), 0.55)
WHITE = Material("plastic", (0.8, 0.8, 0.77))
GREY = Material("plastic", (0.25, 0.26, 0.27), 0.35)
NICKEL = Material("metal", (0.66, 0.63, 0.56), 0.22)
STEEL = Material("brushed", (0.56, 0.57, 0.58), 0.25, 0.08)
GOLD = Material("metal", (0.95, 0.7, 0.3), 0.25)
BENCH = Material("plastic", (0.3, 0.31, 0.3), 0.45, 0.08)
_ANODISED = Material("metal", (0.09, 0.09, 0.1), 0.4)
_REACH = 120.0  # mm from the plug's tip to where cables and fingers end, out of every view


def paint(red: float, green: float, blue: float, roughness: float = 0.3, grain: float = 0.0) -> Material:
    """A plastic or a painted surface."""
    return Material("plastic", (red, green, blue), roughness, grain)


def mount(bearing: float, elevation: float, distance: float) -> Pose:
    """`tool_from_camera` for an upright camera that is aimed at the plug's tip.

    Args:
        bearing: Degrees round the tool, from x towards y.
        elevation: Degrees above the face.
        distance: Metres from the tip.
    """
    around, up = math.radians(bearing), math.radians(elevation)
    eye = math.cos(up) * math.cos(around), math.cos(up) * math.sin(around), -math.sin(up)
    return look_at([distance * each for each in eye], (0.0, 0.0, 0.0), up=(0.0, 0.0, -1.0))


class Equipment(NamedTuple):
    """A scene.

    Attributes:
        connector: The env's keyword, in SI units.
        plug: All that moves with the plug.
        socket: All that stands still.
        lighting: The name of a lighting map.
        tool_from_camera: The wrist camera's mount, as calibrated.
        upright: Whether the socket's face is vertical, with y down, and not level.
        fixed: Whether it is one cell, whose grip, calibration and socket stay as they are between episodes.
    """

    connector: Mapping[str, Any]
    plug: Sequence[Solid]
    socket: Sequence[Solid]
    lighting: str
    tool_from_camera: Pose = USUAL_MOUNT
    upright: bool = False
    fixed: bool = False


class Mating:
    """The parts that mate, drawn from the very connector that the contact model gets.

    Attributes:
        spec: The env's `connector` keyword.
        tip: The plug's outline.
        hole: The socket's.
        depth: The hole's.
    """

    def __init__(self, **spec: Any) -> None:
        self.spec, connector = spec, parse_connector(spec)
        self.tip, self.hole = (
            affinity.scale(each, 1e3, 1e3, origin=(0, 0)) for each in (connector.plug, connector.hole)
        )
        self.depth, self._chamfer = 1e3 * connector.depth, 1e3 * connector.chamfer

    def sockets(
        self, outline: Polygon, material: Material, xs: Sequence[float] = (0,), ys: Sequence[float] = (0,)
    ) -> list[Solid]:
        """A body with its top at the face, and a chamfered hole with a floor at each x and y."""
        lead_in = (Level(-self._chamfer), Level(0.0, inner=self._chamfer)) if self._chamfer else (Level(0.0),)
        return [
            Solid(outline - copies(self.hole, xs, ys), (Level(-self.depth), *lead_in), material),
            solid(outline, -self.depth - 2, -self.depth, material),
        ]

    def inside(self, outline: Polygon, material: Material, below: float = 1.0) -> Solid:
        """A tongue or pins, from the hole's floor to this far below the face."""
        return solid(outline, -self.depth, -below, material)


def cable(diameter: float, start: float, material: Material, relief: float = 12.0, x: float = 0.0) -> list[Solid]:
    """A ribbed strain relief, `relief` long, and the cable that comes out of it."""
    ribs = [Level(start + relief * step / 12, step / 12 + 0.4 * (step % 3 == 2)) for step in range(13)]
    return [Solid(disc(diameter + 3, x), tuple(ribs), material), solid(disc(diameter, x), start, _REACH, material)]


def fingers(gap: float, start: float, along: str = "y") -> list[Solid]:
    """A Robotiq 2F-85's fingertips, 22 mm wide, closed along x or y on something `gap` across."""

    def pair(near: float, thickness: float) -> Polygon:
        both = copies(box(22, thickness), ys=[side * (gap / 2 + near + thickness / 2) for side in (-1, 1)])
        return both if along == "y" else affinity.rotate(both, 90, origin=(0, 0))

    return [solid(pair(0, 1.5), start, start + 37, RUBBER), solid(pair(1.5, 5), start, _REACH, _ANODISED, 0.8)]


def screws(xs: Sequence[float], ys: Sequence[float], height: float = 0.0, diameter: float = 5.0) -> list[Solid]:
    """Countersunk screws with crossed heads, in a surface at this height."""
    cross = box(0.6 * diameter, 0.14 * diameter) | box(0.14 * diameter, 0.6 * diameter)
    head = solid(copies(disc(diameter), xs, ys), height - 1, height + 0.02, NICKEL)
    return [head, ink(copies(cross, xs, ys), RUBBER, height + 0.02)]


def backdrop(height: float, material: Material = BENCH) -> Solid:
    """The bench, or the inside of a case, behind everything else."""
    return solid(box(1500, 1500), height - 5, height, material)
