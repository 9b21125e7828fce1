"""The virtual cell's world for the connector task."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.projection import crop_at_tip
from twincell.envs.connector.simulation import LIMITS, BulletConnectorScene
from twincell.envs.geometry import Pose, displacement, invert, make_pose, pointing_down, to_vector
from twincell.envs.robot import MAIN_CAMERA
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.gripper import SimGripper
from twincell.envs.sim.robot import SimRobot
from twincell.envs.sim.world import Box
from twincell.real_robot.cell import Changes
from twincell.real_robot.connector.table import ConnectorTable
from twincell.real_robot.virtual.world import VirtualWorld

_AWAY = 1.0  # m to where a part that is gone is kept
_CLEAR = 0.001  # m out from the face, where a plug has left its socket


class ConnectorWorld(VirtualWorld):
    """The connector task's scene, laid out once, with the plug in the gripper.

    Its requests are mishaps, with lengths in metres along the socket's axes, as in `move_socket 0.003 0 0`. One that is
    asked for while the plug is in the socket waits until it has come out.

    Attributes:
        seated: `base_from_tool` with the plug seated, before any mishap.
    """

    movable = True

    def build(self, *numbers: float) -> SimRobot:
        self.connector = self.env.connector
        self.scene = scene = BulletConnectorScene(self.env, self.env.cell)
        self.seated = scene.lay_out(self.noise, np.zeros(2), hover=0.02)
        # A plug that goes right through its socket is given room in the table.
        self._table = round(scene.robot.limits.low[2] - LIMITS.low[2], 6)
        scene.world.add_body([Box((2.0, 2.0, 0.1), (0.0, 0.0, self._table - 0.05))], np.eye(4), friction=0.5)
        if self.env.base_from_panel is not None:
            scene.world.add_body([parts.panel(self.connector)], scene.variation.base_from_socket, friction=0.5)
        self._held = 2 * scene.grip.half_gap if self.connector.cad else self.connector.height
        scene.robot.gripper = self._fingers = SimGripper(scene.world, self._held)
        self._as_taught, self._lost = scene.variation, False
        self._obstacles: list[int] = []
        self._waiting: list[Callable[[], object]] = []
        scene.world.observers.append(self._do_waiting)
        return scene.robot

    def taught(self) -> Changes:
        seated = to_vector(self.base_from_scene @ self.seated).round(6).tolist()
        usual, camera = ConnectorTable(), self.cameras[MAIN_CAMERA]
        crop = usual.crop_for(camera.model.color)
        if self.env.randomize == "wide":
            crop = crop_at_tip(camera.model.color, invert(self.seated) @ camera.mount.base_from_camera(self.seated))
        push = self.connector.insertion_force
        forces: dict[str, Any] = {"insertion_force": push, "extraction_force": max(push, usual.extraction_force)}
        table = {"seated": seated, "depth": round(self.connector.depth, 6), "crop": list(crop), **forces}
        limits = {"force": LIMITS.force} if push > usual.extraction_force else {}
        return {"connector": table, "limits": limits, "workspace": {"table": self._table}}

    def truth(self) -> dict[str, Any]:
        return {"seated": self.scene.is_seated() and not self._lost}

    def poses(self) -> dict[str, Pose]:
        return {
            "grip": self.seated,
            "seat": self.seated,
            "face": self.seated @ make_pose((0.003, 0.0, -self.connector.depth)),
            "hover": self.seated @ make_pose((0.0, 0.0, -self.connector.depth - 0.032)),
            "table": pointing_down((0.15, -0.5, self.scene.variation.tool_from_plug[2, 3])),
        }

    def requests(self) -> dict[str, Callable[..., object]]:
        mishaps: dict[str, Callable[..., object]] = {
            "move_socket": self._move_socket,
            "remove_socket": partial(self._move_socket, _AWAY, 0.0, 0.0),
            "slip_plug": self._slip_plug,
            "drop_plug": self.lose_part,
            "block_hole": self._block_hole,
            "add_surface": self._add_surface,
        }
        return {"restore": self._restore, "grip": self._supply} | {
            name: partial(self._once_out, each) for name, each in mishaps.items()
        }

    def _supply(self) -> None:
        self._fingers.part, self._lost = self._held, False
        self._change()

    def lose_part(self) -> None:
        self._fingers.part, self._lost = 0.0, True
        self._change()

    def _once_out(self, mishap: Callable[..., object], *lengths: float) -> None:
        if self._insertion() < _CLEAR:
            mishap(*lengths)
        else:
            self._waiting.append(partial(mishap, *lengths))

    def _do_waiting(self) -> None:
        while self._waiting and self._insertion() < -_CLEAR:
            self._waiting.pop(0)()

    def _insertion(self) -> float:
        return float(displacement(self.scene.variation.base_from_socket, self.scene.plug_pose())[2])

    def _move_socket(self, x: float, y: float, z: float, yaw: float = 0.0) -> None:
        self._change(base_from_socket=self.scene.variation.base_from_socket @ make_pose((x, y, z), (0.0, 0.0, yaw)))

    def _slip_plug(self, x: float, y: float, z: float) -> None:
        self._change(tool_from_plug=self.scene.variation.tool_from_plug @ make_pose((x, y, z)))

    def _block_hole(self, thickness: float) -> None:
        self._add_obstacle(Box((self.connector.width, self.connector.height, 2 * thickness), (0.0, 0.0, 0.0)))

    def _add_surface(self) -> None:
        """A plate that is level with the seat, all round the socket."""
        self._add_obstacle(Box((0.2, 0.2, 0.01), (0.0, 0.0, 0.005)))

    def _add_obstacle(self, box: Box) -> None:
        seat = self.scene.variation.base_from_socket @ make_pose((0.0, 0.0, self.connector.depth))
        self._obstacles.append(self.scene.world.add_body([box], seat, friction=0.5))

    def _restore(self) -> None:
        """Undoes every mishap, and puts the plug in front of its socket. No program may be running."""
        self._waiting.clear()
        while self._obstacles:
            pybullet.removeBody(self._obstacles.pop(), self.scene.world.client)
        self.scene.variation = self._as_taught
        self.place(self.seated @ make_pose((0.0, 0.0, -self.connector.depth - 0.01)))
        self._supply()
        self._fingers.command(0.0, 0.0)
        while self._fingers.moving:
            self.scene.world.wait()

    def _change(self, **poses: Any) -> None:
        """Changes where the parts truly are, and what the plug touches."""
        self.scene.rearrange(now := replace(self.scene.variation, **poses))
        # PyBullet cannot reshape the tool, so the socket's solid moves the other way, which gives the same contact.
        slip = now.tool_from_plug[:3, 3] - self._as_taught.tool_from_plug[:3, 3] + (_AWAY * self._lost, 0.0, 0.0)
        self.scene.move_socket(now.base_from_socket @ make_pose(-slip))
