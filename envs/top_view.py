"""Continuous control over a table, under a fixed camera."""

import math
from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from twincell.envs.continuous import ContinuousControl, Observation
from twincell.envs.errors import InputError
from twincell.envs.geometry import Array, Pose, invert, moved

TOOL_IN_IMAGE = "tool_in_image"

_TOOL_RANGE = np.array([4.0, 4.0, math.pi], np.float32)  # the arm may be far outside the images


class TopViewControl(ContinuousControl):
    """Its images are from straight above, wherever the calibrated camera stands, so a policy can change cells.

    They are warped by the table's plane, so what is raised leans away from the camera. `depth` is the distance down
    from `depth` metres above the table. What the camera cannot see reads as table, as in a height map.
    `tool_in_image` is the point on the table under the tool: right of and below the images' middle, in their widths.
    Then comes the tool's yaw in them, clockwise (rad).

    Attributes:
        base_from_view: The middle of the images, on the table, with x to their right and z down. `begin` sets it.
        span: Their width on the table (m).
    """

    image_size, depth = 96, 0.2
    full_move = (0.02, 0.02, 0.02, 0.0, 0.0, 0.1, 1.0)
    region = np.outer((-1, 1), (1.0, 1.0, 0.3, 0.0, 0.0, math.pi))
    base_from_view: Pose
    span: float

    def __init__(self, env: Any, image_size: int | None = None) -> None:
        super().__init__(env, image_size)
        if env.cell.kind == "virtual" and not env.cell.virtual.draws_gripper:
            raise InputError(
                "this virtual cell's camera leaves the gripper out; start it with --env control=continuous"
            )

    def confine(self, points: Array, yaw: float) -> None:
        """Makes the `region` the box round the start and some points (n × 3, base frame), and a turn (rad) each way."""
        corners = np.vstack([np.zeros(3), moved(points, invert(self.base_from_start))])
        self.region = np.array([[*corners.min(axis=0), 0.0, 0.0, -yaw], [*corners.max(axis=0), 0.0, 0.0, yaw]])

    def observation_space(self) -> spaces.Dict:
        return spaces.Dict({**super().observation_space(), TOOL_IN_IMAGE: spaces.Box(-_TOOL_RANGE, _TOOL_RANGE)})

    def images(self) -> Observation:
        camera, (rows, columns) = self.robot.camera, self.shape
        color, depth = camera.capture()
        camera_from_view = invert(camera.mount.base_from_camera(self.reading.pose)) @ self.base_from_view
        pitch, height = self.span / columns, -invert(camera_from_view)[2, 3]
        view_from_pixel = [[pitch, 0, -pitch * (columns - 1) / 2], [0, pitch, -pitch * (rows - 1) / 2], [0, 0, 1]]
        camera_from_pixel = camera_from_view[:3, [0, 1, 3]] @ np.array(view_from_pixel)

        def warped(image: np.ndarray, interpolation: int) -> np.ndarray:
            own = camera.intrinsics.resized(image.shape[1], image.shape[0])
            homography = own.matrix @ camera_from_pixel
            return cv2.warpPerspective(image, homography, (columns, rows), flags=interpolation | cv2.WARP_INVERSE_MAP)

        # Shrunk first, since a warp would skip pixels and alias.
        shrink = 1 / max(1, round(pitch * camera.intrinsics.fx / height))
        small = cv2.resize(color, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
        seen, (across, down, ahead) = warped(depth, cv2.INTER_NEAREST), camera_from_pixel[2]
        to_table = np.add.outer(down * np.arange(rows) + ahead, across * np.arange(columns))
        heights = np.where(seen > 0, height * (1 - seen / to_table), 0.0)
        below = (self.depth - heights).clip(0.0, self.depth).astype(np.float32)
        view_from_tool = invert(self.base_from_view) @ self.reading.pose
        tool = np.array([*view_from_tool[:2, 3] / self.span, math.atan2(*view_from_tool[1::-1, 0])], np.float32)
        color = warped(small, cv2.INTER_LINEAR)
        return {"image": color, "depth": below, TOOL_IN_IMAGE: tool.clip(-_TOOL_RANGE, _TOOL_RANGE)}
