"""Where the simulated socket stands: on the table, or on a panel that faces any way."""

import math
from collections.abc import Sequence

import numpy as np

from twincell.envs import checks
from twincell.envs.errors import InputError
from twincell.envs.geometry import Pose, from_vector, invert, pointing_down

SOCKET_HEIGHT = 0.025  # m from the table or the panel to the socket's face
SOCKET_PLACE = (0.0, -0.5)  # m, base x and y
ON_TABLE = pointing_down((*SOCKET_PLACE, SOCKET_HEIGHT))
# It faces the arm, with the camera above the plug, and high enough for a UR20's wrist to clear the table.
_ON_WALL = (0.0, -0.8, 0.32, math.pi / 2, 0.0, 0.0)
_FURTHEST = 2.0  # m from the base, along each axis


def panel_pose(socket_pose: str | Sequence[float], height: float) -> Pose | None:
    """The move that takes the table top, with the socket on it, to an env's `socket_pose`. None if there is none.

    `height` is the socket's (m).
    """
    if isinstance(socket_pose, str):
        checks.choice("socket_pose, unless it is six numbers,", socket_pose, ["table", "wall"])
        return None if socket_pose == "table" else panel_pose(_ON_WALL, height)
    pose = checks.finite_vector("socket_pose", socket_pose, 6)
    if np.abs(pose[:3]).max() > _FURTHEST or np.abs(pose[3:]).max() > math.tau or pose[2] < SOCKET_HEIGHT:
        raise InputError(
            f"socket_pose must be in metres and radians, {SOCKET_HEIGHT} m or more above the table, not {pose.tolist()}"
        )
    return from_vector(pose) @ invert(pointing_down((*SOCKET_PLACE, height)))
