"""What surrounds a connector's mating outlines: its housing, its socket's body, and the panel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from shapely import Polygon
from shapely.geometry.base import BaseGeometry

from twincell.envs.render.extrusion import Prism

MM = 0.001


class Surface(IntEnum):
    """Each has a material of its own. Those before `SOCKET` move with the plug."""

    PLUG = auto()
    TIP = auto()
    HOUSING = auto()
    TRIM = auto()
    CABLE = auto()
    FINGER = auto()
    SOCKET = auto()
    SHELL = auto()
    LINING = auto()
    INSERT = auto()
    PANEL = auto()
    FITTING = auto()
    NEIGHBOUR = auto()
    TABLE = auto()


Piece = tuple[Surface, Prism]


@dataclass(frozen=True, kw_only=True)
class Design:
    """Metres, in the frames of the plug's tip and of the socket's face, with z into the hole.

    Attributes:
        exposed: The plug's length from its tip to its housing.
        housing: Its outline; None for a bare plug.
        housing_length: Along z. The fingers hold its last 5 to 10 mm, or a bare plug as far back.
        cable: Its diameter; 0 for none, and then no strain relief.
        body: The outer outline of the socket's face.
        shell: The thickness of a shell that lines the hole; 0 for none.
        proud: How far the face stands out from the panel; negative if it is recessed; None for a free-standing socket.
        insert: The outline of a tongue or of pins in the hole.
        pitch: The least distance to a neighbouring port along x and y; by default what the bodies need.
        details: Further pieces, which nothing can touch.
        finishes: The names of those that are not drawn at random. See `materials.py`.
    """

    exposed: float
    housing: Polygon | None = None
    housing_length: float = 0.04
    cable: float = 0.0
    body: Polygon
    shell: float = 0.0
    proud: float | None = None
    insert: BaseGeometry | None = None
    pitch: tuple[float, float] = (0.0, 0.0)
    details: Sequence[Piece] = ()
    finishes: Mapping[Surface, str] = field(default_factory=dict)
