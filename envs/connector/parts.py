"""The shapes of the simulated plug and socket."""

from twincell.envs.connector.spec import Connector
from twincell.envs.geometry import make_pose
from twincell.envs.render import mesh
from twincell.envs.render.mesh import Mesh
from twincell.envs.sim.gripper_model import FINGERTIP_DISTANCE
from twincell.envs.sim.world import Box

SOCKET_HEIGHT = 0.025  # m from the table to the socket's face
PLUG_LENGTH = 0.075  # m, with its strain relief
GRIP_DISTANCE = 0.056  # m from the plug's tip to the fingertips, which keeps them out of the policy's view
FLANGE_FROM_TOOL = make_pose((0.0, 0.0, FINGERTIP_DISTANCE + GRIP_DISTANCE))  # the tool centre point: the plug's tip
_WALL = 0.006  # m


def plug_box(connector: Connector) -> Box:
    """The plug, with its tip at the origin, pointing along z."""
    return Box((connector.width, connector.height, PLUG_LENGTH), (0.0, 0.0, -PLUG_LENGTH / 2))


def socket_boxes(connector: Connector) -> list[Box]:
    """The socket, with the middle of its face at the origin, and z pointing into the hole.

    The walls overlap at the corners, so a sliding plug meets no seam.
    """
    inner_x, inner_y = connector.width + 2 * connector.clearance, connector.height + 2 * connector.clearance
    outer_x, outer_y = inner_x + 2 * _WALL, inner_y + 2 * _WALL
    middle, floor = SOCKET_HEIGHT / 2, SOCKET_HEIGHT - connector.depth
    return [
        *(Box((_WALL, outer_y, SOCKET_HEIGHT), (side * (inner_x + _WALL) / 2, 0.0, middle)) for side in (-1, 1)),
        *(Box((outer_x, _WALL, SOCKET_HEIGHT), (0.0, side * (inner_y + _WALL) / 2, middle)) for side in (-1, 1)),
        Box((inner_x + _WALL, inner_y + _WALL, floor), (0.0, 0.0, connector.depth + floor / 2)),
    ]


def plug_mesh(connector: Connector) -> Mesh:
    """The plug, white, in the frame of `plug_box`."""
    return mesh.box(*plug_box(connector))


def socket_mesh(connector: Connector) -> Mesh:
    """The socket, white, in the frame of `socket_boxes`.

    Little light reaches the hole, so its lining is dark.
    """
    *_, floor = socket_boxes(connector)
    inner_x, inner_y = floor.size[0] - _WALL, floor.size[1] - _WALL

    def ring(margin: float, z: float) -> list[tuple[float, float, float]]:
        return [(x * (inner_x / 2 + margin), y * (inner_y / 2 + margin), z) for x, y in _CORNERS]

    foot, rim, mouth, seat = ring(_WALL, SOCKET_HEIGHT), ring(_WALL, 0), ring(0, 0), ring(0, connector.depth)
    bands = [(foot, rim, 1.0), (rim, mouth, 1.0), (mouth, seat, 0.3)]
    sides = [mesh.quad([a[i - 1], a[i], b[i], b[i - 1]], shade) for a, b, shade in bands for i in range(4)]
    return mesh.merge([*sides, mesh.quad(seat, 0.15)])


_CORNERS = ((-1, -1), (-1, 1), (1, 1), (1, -1))
