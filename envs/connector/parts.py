"""The shapes of the simulated plug and socket."""

import numpy as np
import shapely
from shapely import MultiPolygon, Polygon

from twincell.envs.connector.outlines import corners, rectangle, widened
from twincell.envs.connector.panel import SOCKET_HEIGHT
from twincell.envs.connector.section import HELD_LENGTH, PLUG_LENGTH, Grip, Section
from twincell.envs.connector.spec import Connector
from twincell.envs.geometry import Pose, make_pose
from twincell.envs.render import mesh
from twincell.envs.render.extrusion import faceted, walls
from twincell.envs.render.mesh import Mesh
from twincell.envs.sim.gripper_model import FINGERTIP_DISTANCE
from twincell.envs.sim.world import Box

GRIP_DISTANCE = round(PLUG_LENGTH - HELD_LENGTH, 6)  # m from the plug's tip to the fingertips
_WALL = 0.006  # m
_PLUG_CHAMFER = 0.0004  # m: the most of a connector's chamfer that is the plug's, which leaves the thinnest a flat tip


def grip(connector: Connector) -> Grip:
    """Where the fingers hold the plug."""
    return connector.cad.grip if connector.cad else Grip(GRIP_DISTANCE, connector.width / 2)


def flange_from_tool(held: Grip) -> Pose:
    """The tool centre point: the plug's tip."""
    return make_pose((0.0, 0.0, FINGERTIP_DISTANCE + held.distance))


def panel(connector: Connector) -> Box:
    """What is behind a socket off the table, in the socket's frame."""
    return Box((0.16, 0.16, 0.01), (0.0, 0.0, connector.socket_height + 0.005))


def plug_box(connector: Connector) -> Box:
    """The plug's bounding box, with its tip at the origin, pointing along z."""
    return Box((connector.width, connector.height, PLUG_LENGTH), (0.0, 0.0, -PLUG_LENGTH / 2))


def socket_block(connector: Connector) -> Polygon:
    """The socket's outer outline."""
    wall = _wall(connector)
    return rectangle(*(side + 2 * (connector.clearance + wall) for side in (connector.width, connector.height)))


def plug_sections(connector: Connector) -> list[Section]:
    """What the plug is made of, its mating section first."""
    if connector.cad:
        return list(connector.cad.plug_sections)
    return [Section(connector.plug, 0.0, min(connector.chamfer / 2, _PLUG_CHAMFER))]


def socket_sections(connector: Connector, body: Polygon | None = None) -> list[Section]:
    """What the socket is made of, from its face onwards. `body` is its outer outline, if not `socket_block`."""
    if connector.cad:
        return list(connector.cad.socket_sections)
    face = Polygon((body or socket_block(connector)).exterior, [connector.hole.exterior])
    return [Section(face, 0.0, connector.chamfer - plug_sections(connector)[0].chamfer)]


def plug_mesh(connector: Connector) -> Mesh:
    """The plug, white, in the frame of `plug_box`."""
    if connector.cad:
        return connector.cad.plug_mesh
    plug, (tip,) = connector.plug, plug_sections(connector)
    chamfer = [_slope(plug, tip.end, -tip.chamfer, facing=1)] if tip.chamfer else []
    body = [walls(corners(plug), -PLUG_LENGTH, -tip.chamfer), _flat(plug, -PLUG_LENGTH)]
    return mesh.merge([*body, _flat(tip.end, 0.0, facing=1), *chamfer])


def socket_mesh(connector: Connector) -> Mesh:
    """The socket, white, with the middle of its face at the origin, and z pointing into the hole.

    Little light reaches the hole, so its lining is dark.
    """
    if connector.cad:
        return connector.cad.socket_mesh
    block, hole, width = socket_block(connector), connector.hole, socket_sections(connector)[0].chamfer
    mouth = widened(hole, width) if width else hole
    chamfer = [_slope(mouth, hole, 0.0, inner_z=width)] if width else []
    face = Polygon(block.exterior, [mouth.exterior])
    lining = [walls(corners(hole), connector.depth, width, 0.3), _flat(hole, connector.depth, 0.15)]
    return mesh.merge([walls(corners(block), 0.0, SOCKET_HEIGHT), _flat(face, 0.0), *lining, *chamfer])


def _wall(connector: Connector) -> float:
    """Thick enough that the plug's middle is over the socket wherever it starts."""
    x, y = connector.widest_start
    return max(_WALL, x - connector.width / 2, y - connector.height / 2)


def _slope(
    outer: Polygon, inner: Polygon | MultiPolygon, outer_z: float, inner_z: float = 0.0, facing: int = -1
) -> Mesh:
    """The band that joins an outline to one inside it, at another z."""
    triangles = _flat(outer.difference(inner), outer_z, facing=facing).vertices.copy()
    triangles[shapely.dwithin(inner, shapely.points(triangles[:, :2]), 1e-9), 2] = inner_z
    return faceted(triangles.reshape(-1, 3, 3))


def _flat(area: Polygon | MultiPolygon, z: float, shade: float = 1.0, facing: int = -1) -> Mesh:
    """A level surface, seen from the side that `facing` gives along z."""
    pieces = shapely.orient_polygons(shapely.constrained_delaunay_triangles(area), exterior_cw=facing < 0)
    triangles = shapely.get_coordinates(pieces).reshape(-1, 4, 2)[:, :3]
    return faceted(np.pad(triangles, [(0, 0), (0, 0), (0, 1)], constant_values=z), shade)
