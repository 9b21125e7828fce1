"""What the task knows of a user's plug and socket."""

from dataclasses import dataclass, field

from shapely import MultiPolygon, Polygon

from twincell.envs.connector.section import Grip, Section
from twincell.envs.render.mesh import Mesh

CAD_DEPTHS = 0.002, 0.06  # m: the least and the most


@dataclass(frozen=True, kw_only=True)
class Cad:
    """Two parts, in metres, each in its frame of the task. They line up when the plug's tip is level with the face.

    The face is the highest level at which the plug can land from a start offset.

    Attributes:
        digests: Of the plug's shape and colours, and of the socket's.
        size: The width and the height of the mating section.
        clearance: The least gap between the mating sections.
        drawn_clearance: The same as the files have it.
        depth: How far the plug goes from the face to its seat.
        plug_sections: The mating section, and then the others that can touch.
        socket_sections: The same for the socket.
        hole: The room that the socket's mating section leaves round the plug's.
        play: The furthest that a seated plug can move sideways.
        lead_in: How far past the face a plug that is not lined up can land, on a chamfer or a ledge.
        beside: An offset at which the plug lands on the face.
        socket_height: From the table to the face.
        grip: Where the fingers hold the plug.
        plug_mesh: The surface that a camera sees.
        socket_mesh: The same for the socket.
    """

    digests: tuple[str, ...]
    size: tuple[float, float]
    clearance: float
    drawn_clearance: float
    depth: float
    plug_sections: tuple[Section, ...] = field(repr=False)
    socket_sections: tuple[Section, ...] = field(repr=False)
    hole: Polygon | MultiPolygon = field(repr=False)
    play: float
    lead_in: float
    beside: tuple[float, float]
    socket_height: float
    grip: Grip
    plug_mesh: Mesh = field(compare=False, repr=False)
    socket_mesh: Mesh = field(compare=False, repr=False)

    @property
    def chamfer(self) -> float:
        """The mating sections' two chamfers together."""
        return self.plug_sections[0].chamfer + self.socket_sections[0].chamfer
