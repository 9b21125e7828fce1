"""The picture of a simulated tool task that `render()` returns."""

from typing import TYPE_CHECKING

import numpy as np

from twincell.envs.devices import Image
from twincell.envs.geometry import Pose, invert, look_at
from twincell.envs.sim.picture import INSET, CellPicture
from twincell.envs.tools import depth_map
from twincell.envs.tools.shapes import Tool
from twincell.envs.tools.simulation import FLANGE_FROM_TOOL
from twincell.envs.tools.spec import frame_at, place_of

if TYPE_CHECKING:
    from twincell.envs.tools.simulation import SimToolScene

_VIEW = look_at(eye=(-1.2, -1.95, 1.15), target=(-0.17, -0.4, 0.2))
_CLOSE_UP_EYE = (-0.35, -0.75, 0.75)  # m from what it shows, along the base's axes
_CLOSE_UP_SPAN = 0.46  # m
_TABLE_COLOR = (0.62, 0.65, 0.68)
_OUT_OF_SIGHT = -0.1  # m: a falling can below this would cast its shadow in mid-air


class ToolPicture:
    """The whole cell, a close-up of the target, and the policy's map with the grasp."""

    def __init__(self) -> None:
        self._tool: Tool | None = None

    def draw(self, scene: "SimToolScene", depth: depth_map.Depth, grasp: Pose | None) -> Image:
        """A 640×480 picture of an episode. `grasp` is `base_from_tool`, once there has been one."""
        view = scene.view()
        if self._tool is not scene.tool:
            self._tool, self._cell = scene.tool, CellPicture(view.meshes[1:], view.meshes[0], _VIEW)
        poses = view.poses[1:].copy()
        poses[poses[:, 2, 3] < _OUT_OF_SIGHT, :3, :3] = 0.0
        half = scene.gripper.state().width / 2
        base_from_flange = scene.gripper.arm.state().pose @ invert(FLANGE_FROM_TOOL)
        self._cell.arrange(base_from_flange, (-half, half), poses, np.ones((len(poses), 3)), _TABLE_COLOR)

        middle = scene.base_from_map @ frame_at(scene.target.place) @ (-0.06, -0.03, 0.02, 1.0)
        place = None if grasp is None else place_of(invert(scene.base_from_map) @ grasp)
        return self._cell.draw(
            {
                "Close-up": self._cell.close_up(middle[:3], _CLOSE_UP_EYE, _CLOSE_UP_SPAN),
                "What the policy sees": depth_map.picture(depth, INSET, place),
            }
        )
