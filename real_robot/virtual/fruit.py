"""The virtual cell's world for the fruit task."""

import math
from typing import Any

from twincell.envs.devices import Frame
from twincell.envs.fruit import simulation, spec
from twincell.envs.fruit.scene import Mix
from twincell.envs.fruit.simulation import AREA, BIN, PARKED, SimFruitScene, SimulatedFruitCell
from twincell.envs.geometry import D435, Pose, pointing_down
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim import soft_hand
from twincell.envs.sim.arm import SimForceSensor
from twincell.real_robot.cell import Changes
from twincell.real_robot.fruit import RealFruitScene
from twincell.real_robot.virtual.layout import Layout
from twincell.real_robot.virtual.world import VirtualWorld

_FORCE, _TORQUE = 150.0, 15.0  # N and N·m: the cell's limits
_BIN_RADIUS = 0.13  # m


class FruitWorld(VirtualWorld):
    """The fruit task's scene, in which nothing jumps and no fruit is frozen. Fruit that lands in the bin is counted."""

    flange_from_tool, limits, stroke = simulation.FLANGE_FROM_TOOL, simulation.LIMITS, soft_hand.STROKE
    needs = RealFruitScene.needs

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.scene = SimFruitScene(SimulatedFruitCell(), D435)
        self._binned = 0
        self.scene.arrange(self.rng, 1, Mix())
        self.camera_pose = self.scene.camera.pose
        self._lay_out(spec.COUNTS[0], PARKED)

    def taught(self) -> Changes:
        speeds = {"speed": self.limits.speed, "acceleration": self.limits.acceleration}
        return {
            "limits": {"reduced_speed": False, **speeds, "force": _FORCE, "torque": _TORQUE},
            "fruit": {"low": list(AREA.low), "high": list(AREA.high), "bin": list(BIN)},
        }

    def truth(self) -> dict[str, Any]:
        spread = self.scene.spread
        return {"binned": self._binned, "left": sum(bool(AREA.contains(spread.pose(b)[:3, 3])) for b in spread.present)}

    def places(self) -> dict[str, Pose]:
        return {"hover": pointing_down((*simulation.MIDDLE, 0.2)), "table": pointing_down((0.4, -0.3, 0.0))}

    def supply(self, count: int | None = None) -> None:
        self._lay_out(count or spec.COUNTS[0], self.arm.state().pose)

    def lose_part(self) -> None:
        for body in self.scene.spread.feel(self.scene.gripper.body):
            self.scene.spread.remove(body)

    def renderer(self) -> Renderer:
        return self.scene.camera.renderer

    def capture(self) -> Frame:
        return super().capture() if self.board_pose is not None else self.seldom(self.scene.capture)

    def _lay_out(self, count: int, base_from_tool: Pose) -> None:
        scene = self.scene
        scene.arrange(self.rng, count, Mix(), base_from_tool)
        scene.camera.remount(self.camera_pose, self._noise)
        scene.spread.wake(scene.spread.present)
        scene.world.observe_every(10, self._count)
        self.attach(scene.world, scene.gripper.arm, SimForceSensor(scene.gripper.arm, self._noise), scene.gripper)

    def _count(self) -> None:
        spread = self.scene.spread
        if self.gripper.state().holding is False and not self.gripper.moving:
            for body in [body for body in spread.present if math.dist(spread.pose(body)[:2, 3], BIN[:2]) < _BIN_RADIUS]:
                spread.remove(body)
                self._binned += 1
