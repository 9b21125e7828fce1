"""PyBullet's own contact between the default plug and a socket of boxes, as a second implementation of ours."""

from types import SimpleNamespace
from unittest import mock

from twincell.envs.connector.panel import SOCKET_HEIGHT
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.sim.world import Box

WALL = 0.006  # m


def pybullets_own_contact():
    """Within this context, a reset under `physics="pybullet"` leaves the contact to PyBullet."""
    return mock.patch("twincell.envs.connector.bullet._OutlineContact", add_boxes)


def add_boxes(world, plug, socket):
    power = CATALOGUE["power"]
    x, y = power.width + 2 * power.clearance, power.height + 2 * power.clearance
    middle, floor = SOCKET_HEIGHT / 2, SOCKET_HEIGHT - power.depth
    # The walls overlap at the corners, so a sliding plug meets no seam.
    boxes = [
        *(Box((WALL, y + 2 * WALL, SOCKET_HEIGHT), (side * (x + WALL) / 2, 0.0, middle)) for side in (-1, 1)),
        *(Box((x + 2 * WALL, WALL, SOCKET_HEIGHT), (0.0, side * (y + WALL) / 2, middle)) for side in (-1, 1)),
        Box((x + WALL, y + WALL, floor), (0.0, 0.0, power.depth + floor / 2)),
    ]
    world.add_body(boxes, socket.pose, friction=socket.friction)
    return SimpleNamespace(move=None)
