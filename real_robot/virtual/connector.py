"""The virtual cell's world for the connector task."""

from typing import Any

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.simulation import LIMITS, BulletConnectorScene, SimulatedCell
from twincell.envs.connector.spec import parse_connector
from twincell.envs.connector.view import CROP
from twincell.envs.geometry import Pose, make_pose, pointing_down, to_vector
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.gripper import SimGripper
from twincell.envs.sim.world import Box
from twincell.real_robot.cell import Changes
from twincell.real_robot.virtual.layout import Layout
from twincell.real_robot.virtual.world import VirtualWorld

_FIXED_CAMERA = pointing_down((0.0, -0.5, 0.75))


class ConnectorWorld(VirtualWorld):
    """The connector task's scene, laid out once, with the plug in the gripper.

    Attributes:
        seated: `base_from_tool` with the plug seated.
    """

    flange_from_tool, limits = parts.FLANGE_FROM_TOOL, LIMITS

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.connector = parse_connector(layout.connector)
        self.scene = scene = BulletConnectorScene(SimulatedCell(), self.connector, 64)
        self.seated = scene.arrange(self._noise, np.zeros(2), hover=0.02)
        scene.world.add_body([Box((2.0, 2.0, 0.1), (0.0, 0.0, -0.05))], np.eye(4), friction=0.5)
        self._fingers = SimGripper(scene.world, self.connector.height)
        self.attach(scene.world, scene.arm, scene.sensor, self._fingers)
        on_wrist = self.flange_from_tool @ scene.variation.tool_from_camera
        self.camera_pose = on_wrist if self.camera_mount == "wrist" else _FIXED_CAMERA

    def taught(self) -> Changes:
        seated = to_vector(self.seated).round(6).tolist()
        return {"connector": {"seated": seated, "depth": self.connector.depth, "crop": list(CROP)}}

    def truth(self) -> dict[str, Any]:
        return {"seated": self.scene.is_seated()}

    def places(self) -> dict[str, Pose]:
        return {
            "grip": self.seated,
            "seat": self.seated,
            "face": self.seated @ make_pose((0.003, 0.0, -self.connector.depth)),
            "hover": self.seated @ make_pose((0.0, 0.0, -0.04)),
            "table": pointing_down((0.15, -0.5, self.scene.variation.tool_from_plug[2, 3])),
        }

    def supply(self, count: int | None = None) -> None:
        self._fingers.part = self.connector.height

    def lose_part(self) -> None:
        self._fingers.part = 0.0

    def renderer(self) -> Renderer:
        return self.scene.view()[0]
