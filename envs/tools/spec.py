"""The frames, actions and fixed rules of the tool tasks.

- **map:** on the table under the middle of the depth map, z up. Targets lie along its +x axis.
- **target:** at the target, z up, with x the way that the target must be driven.

Within them a pose is written (x, y, z, yaw). A gripper's is that of the point between its fingertips, and its yaw is
the direction along which the fingers close.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twincell.envs.geometry import Array, Pose, make_pose, pointing_down

MAP_SPAN = 0.576  # m along each side: the largest tool fits however it lies
MAP_SIZE = 144  # pixels along each side by default, so 4 mm each
TABLE_DEPTH = 0.2  # m: the map is seen from a plane this far above the table

MOST_TOOLS = 4
TOOL_GAP = 0.05  # m between several tools, which leaves room for a finger
LANE = (-0.03, 0.14)  # m: several tools leave free all past this x and within this of y = 0, where a sweep starts

GRASP_REWARD = 0.1  # beside 1 for the task

GRIPPER_RADIUS = 0.08  # m around its axis: an open 2F-85 is 149 mm wide
ACCELERATION = 1.5  # m/s²: more works a heavy tool loose
GRIP_FORCE = 120.0  # N a finger
LIFT = 0.05  # m by which a grasp raises the tool, which must then be clear of the table
STROKE_SPEED, SWING_SPEED = 0.3, 1.0  # m/s and rad/s
# A stroke is cut short at either. At the end of a long tool, that force alone would be 18 N·m.
STROKE_FORCE, STROKE_TORQUE = 60.0, 7.0  # N and N·m

CAN_RADIUS, CAN_HEIGHT = 0.033, 0.115  # m
# m between the gripper and the table's edge when a sweep ends. At 0.14, a grasp chosen only to hold sweeps most tools.
SWEEP_STOP = 0.16

PEG_SIDE, PEG_PROUD = 0.03, 0.05  # m
PEG_DRIVEN = 0.02  # m that count as hammered, as in the authors' code
PEG_DISTANCE = 0.12  # m: the least from the wrist's axis to the peg's tip
SWING = -math.radians(45)  # about the vertical, so clockwise from above


class ActionBox(NamedTuple):
    """The box of poses (x, y, z, yaw) that an action in [-1, 1]⁴ spans."""

    low: Array
    high: Array

    def place(self, action: ArrayLike) -> Array:
        """The poses (... × 4) for actions."""
        pose: Array = self.low + (np.asarray(action, float) + 1) / 2 * (self.high - self.low)
        return pose

    def action(self, pose: ArrayLike) -> Array:
        """The actions (... × 4) that come nearest to poses."""
        wanted = np.array(pose, float)
        wanted[..., 3] = wrap(wanted[..., 3])
        action: Array = (2 * (wanted - self.low) / (self.high - self.low) - 1).clip(-1.0, 1.0)
        return action


def _box(x: tuple[float, float], y: tuple[float, float], z: tuple[float, float]) -> ActionBox:
    return ActionBox(*np.array([x, y, z, (-math.pi, math.pi)]).T)


GRASPS = _box((-MAP_SPAN / 2, MAP_SPAN / 2), (-MAP_SPAN / 2, MAP_SPAN / 2), (0.005, 0.045))  # map frame
SWEEPS = _box((-0.38, -0.18), (-0.15, 0.15), (0.015, 0.035))  # target frame: on the table, midway between the cans
SWINGS = _box((-0.15, -0.03), (-0.3, 0.05), (-0.025, -0.005))  # target frame: the middle of the peg's tip
STROKES = {"sweep": SWEEPS, "hammer": SWINGS}


def wrap(angle: ArrayLike) -> Array:
    """The same angles, from -π to π."""
    wrapped: Array = (np.asarray(angle, float) + math.pi) % math.tau - math.pi
    return wrapped


def turned(points: ArrayLike, angle: ArrayLike) -> Array:
    """Points (... × 2) turned anticlockwise about the origin by angles (...)."""
    xy, cos, sin = np.asarray(points, float), np.cos(angle), np.sin(angle)
    return np.stack([cos * xy[..., 0] - sin * xy[..., 1], sin * xy[..., 0] + cos * xy[..., 1]], axis=-1)


def frame_at(xyz_yaw: Array) -> Pose:
    """The pose of a frame with z up."""
    return make_pose(xyz_yaw[:3], (0.0, 0.0, xyz_yaw[3]))


def gripper_at(xyz_yaw: Array) -> Pose:
    """The pose of the tool centre point of a gripper that points down."""
    return pointing_down(xyz_yaw[:3], xyz_yaw[3])


def xyz_yaw_of(pose: Pose) -> Array:
    """The inverse of both `frame_at` and `gripper_at`."""
    return np.array([*pose[:3, 3], math.atan2(pose[1, 0], pose[0, 0])])
