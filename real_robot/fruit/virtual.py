"""The virtual cell's world for the fruit task."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from twincell.envs.devices import Frame, Mount
from twincell.envs.fruit import spec
from twincell.envs.fruit.bin import BIN
from twincell.envs.fruit.layout import MIDDLE
from twincell.envs.fruit.simulation import AREA, SimFruitScene
from twincell.envs.geometry import Pose, make_pose, moved, pointing_down
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.robot import SimRobot
from twincell.real_robot.cell import Changes
from twincell.real_robot.fruit.outcome import BIN_COUNT
from twincell.real_robot.fruit.scene import EMPTY_FINGERS, LAY_FLAT, MOVE_APART
from twincell.real_robot.virtual.cameras import VirtualCamera
from twincell.real_robot.virtual.world import VirtualWorld

# As a request, each befalls the next attempt that it can.
MISHAPS = {
    "drop_inside": "The fruit slips out at the top of the lift.",
    "drop_outside": "It slips out between the area and the bin.",
    "stick": "It stays in the fingers when they open.",
    "push_out": "The closing fingers squeeze it out of the area.",
    "push_other": "It is carried, and its nearest neighbour is pushed out of the area.",
    "wedge": "The open fingers are stopped by it on their way down, and it comes up wedged in them.",
    "take_two": "Its nearest neighbour comes with it.",
    "push_together": "It is carried, and its nearest neighbour is pushed up against the next.",
}

_OVERHANG = 0.15  # m by which the workspace is wider than the gripper needs, for the fruit that it carries
_SLIP = 0.1  # m: a fruit that is put so much lower is clear of the fingers
_APART, _TOUCHING = 0.04, 0.0005  # m between fruit


class FruitWorld(VirtualWorld):
    """The fruit task's simulated scene under one camera, with no fruit frozen, and with mishaps on request."""

    renders_in_motion, movable = False, True
    _mishap = ""
    _container: str | None = None  # that the next layout has
    _pile: dict[int, Pose] | None = None  # what a container that stands empty is to be filled with

    def build(self, *numbers: float) -> SimRobot:
        """Lays out as many fruit as the request says."""
        self._seed, count = int(self.rng.integers(2**31)), int(numbers[0]) if numbers else spec.COUNTS[0]
        self.env.reset(seed=self._seed, options={"count": count, "container": self._container})
        scene: SimFruitScene = self.env.scene
        self.scene, pose = scene, getattr(self, "_base_from_camera", scene.camera.pose)
        self._base_from_camera = pose
        # The force sensor draws on its stream at every tick, which would make the frames depend on the timing.
        scene.camera.remount(pose, self.noise.spawn(1)[0])
        scene.robot.add_camera(lambda: scene.camera.renderer, Mount(False, pose))
        scene.layout.keep_awake()
        # Fruit that the fingers hold in a way that the physics cannot. Only its weight is left in the world.
        self._stuck: list[int] = []
        self._second: list[int] = []
        scene.world.actuators.append(self._hang)
        scene.world.observe_every(10, self._watch)
        return scene.robot

    def taught(self) -> Changes:
        limits = {name: getattr(self.robot.limits, name) for name in ("speed", "acceleration", "force", "torque")}
        points = np.array([(*AREA.low, 0.0), (*AREA.high, 0.0), BIN])
        low, high, over_bin = moved(points, self.base_from_scene).round(6).tolist()
        box = np.array([self.robot.limits.low, self.robot.limits.high]) + np.outer((-1, 1), (_OVERHANG, _OVERHANG, 0))
        first, last = moved(box, self.base_from_scene).round(6).tolist()
        return {
            "limits": limits,
            "workspace": {"low": first, "high": last},
            "fruit": {"low": low[:2], "high": high[:2], "bin": over_bin},
        }

    def truth(self) -> dict[str, Any]:
        layout, binned, left = self.scene.layout, self.scene.bin.count, len(self._in_area())
        counts = {"binned": binned, "left": left, "lost": len(layout.fruit) - binned - left}
        stuck, poses = len(self._stuck) + len(self.scene.held), {b: layout.pose(b).tolist() for b in layout.present}
        return {**counts, "stuck": stuck, "mishap": self._mishap, "seed": self._seed, "fruit": poses}

    def requests(self) -> dict[str, Callable[..., object]]:
        arming = {name: partial(setattr, self, "_mishap", name) for name in MISHAPS}
        standing = {f"stand_{kind}": partial(self._stand, kind) for kind in spec.CONTAINERS}
        tidying = {EMPTY_FINGERS: self._empty_fingers, MOVE_APART: self._move_apart, LAY_FLAT: self._lay_flat}
        return {**arming, **standing, **{request.name: action for request, action in tidying.items()}}

    def answer(self, question: str) -> bool:
        found = re.fullmatch(re.escape(BIN_COUNT).replace(re.escape("{}"), r"(\d+)"), question)
        return not found or int(found[1]) == self.scene.bin.count

    def lay_out(self, *numbers: float) -> None:
        if self._pile is None:
            super().lay_out(*numbers)
        else:
            self.scene.layout.restore(self._pile)
            self.scene.layout.keep_awake()
        self._container = self._pile = None

    def poses(self) -> dict[str, Pose]:
        positions = {
            "hover": (*MIDDLE, 0.2),
            "table": (0.4, -0.3, 0.0),
            "first_corner": (-0.41, -0.76, 0.03),
            "second_corner": (0.66, -0.14, 0.25),
            "area_low": (*AREA.low, 0.15),
            "area_high": (*AREA.high, 0.15),
            "bin": BIN,
        }
        return {name: pointing_down(position) for name, position in positions.items()}

    def lose_part(self) -> None:
        for body in self.scene.held:
            self.scene.layout.remove(body)

    def render(self, camera: VirtualCamera) -> Frame:
        self.scene.camera.look_from(camera.mount.base_from_camera(self.arm.state().pose), camera.model.color)
        return self.scene.snapshot()

    def _stand(self, container: str, count: float) -> None:
        """Stands an empty container on the table, of a size for so many fruit."""
        self._container, self._pile = container, None
        self.lay_out(count)
        layout = self.scene.layout
        self._pile = {body: layout.pose(body) for body in layout.present}
        for body in self._pile:
            layout.remove(body)

    def _empty_fingers(self) -> None:
        self._stuck.clear()
        self.scene.empty_fingers()

    def _move_apart(self) -> None:
        for body in 3 * self._in_area():
            if self._room(body, pose := self.scene.layout.pose(body)) < _APART:
                self._lay_apart(body, pose)

    def _lay_flat(self) -> None:
        layout = self.scene.layout
        for body in self._in_area():
            if layout.points(body)[:, 2].max() > spec.TALLEST - 0.005:
                self._lay_apart(body)

    def _lay_apart(self, body: int, *poses: Pose) -> None:
        """Lays a fruit in the roomiest of some poses, and of random ones on the area's table."""
        fruit, inner = self.scene.layout.fruit[body], AREA.shrunk(_APART / 2)
        for _ in range(60):
            points = moved(fruit.points, lying := fruit.lying(self.rng))[:, :2]
            position = self.rng.uniform(inner.low - points.min(axis=0), inner.high - points.max(axis=0))
            poses += (make_pose((*position, 0.0)) @ lying,)
        self.scene.layout.shift(body, max(poses, key=partial(self._room, body)))

    def _room(self, body: int, pose: Pose) -> float:
        """Moves a fruit, and gives its distance to the nearest other one or the container, up to `_APART` (m)."""
        layout = self.scene.layout
        layout.shift(body, pose)
        others = [other for other in layout.present + layout.fixed if other != body]
        return min([_APART, *(self.scene.world.distance(body, other, _APART) for other in others)])

    def _in_area(self) -> list[int]:
        layout = self.scene.layout
        return [body for body in layout.present if AREA.contains(layout.pose(body)[:3, 3])]

    def _hang(self) -> None:
        if mass := sum(self.scene.layout.fruit[body].mass for body in self._stuck + self._second):
            hand, client, at = self.scene.gripper.body, self.scene.world.client, self.arm.state().pose[:3, 3]
            pybullet.applyExternalForce(hand, -1, (0.0, 0.0, -9.81 * mass), at, pybullet.WORLD_FRAME, client)

    def _watch(self) -> None:
        scene = self.scene
        if not scene.gripper.closed:
            # The middle of the fingers. In a pile, what lies deep under them is no neighbour.
            self._closed_at = self.arm.state().pose[:3, 3] + (0.0, 0.0, spec.MOST_DEPTH / 2)
        if scene.gripper.state().holding is False and self._second:
            scene.bin.count += len(self._second)
            self._second = []
        elif self._mishap == "wedge":
            self._wedge()
        elif self._mishap and scene.gripper.closed and len(scene.held) == 1 and self._befall(*scene.held):
            self._mishap = ""

    def _wedge(self) -> None:
        layout, tool = self.scene.layout, self.arm.state().pose[:3, 3]
        body = min(layout.present, key=lambda body: math.dist(layout.pose(body)[:3, 3], tool), default=None)
        if body is not None and tool[2] < layout.points(body)[:, 2].max() and AREA.contains(tool):
            self.push(np.array([0.0, 0.0, 2 * spec.TOUCH_FORCE]), 0.1)
            layout.remove(body)
            self._stuck, self._mishap = [body], ""

    def _befall(self, body: int) -> bool:
        """Lets the mishap happen to the fruit in the fingers, if its moment has come, and returns whether it has."""
        layout, tool = self.scene.layout, self.arm.state().pose[:3, 3]
        lifted = tool[2] > 0.9 * spec.TRAVEL_HEIGHT
        others = [other for other in self._in_area() if other != body]
        others.sort(key=lambda other: math.dist(layout.pose(other)[:3, 3], self._closed_at))
        match self._mishap:
            case "drop_inside" if lifted:
                layout.shift(body, make_pose((0.0, 0.0, -_SLIP)) @ layout.pose(body))
            case "drop_outside" if tool[0] > AREA.high[0] + 0.04:
                # At rest, or it might roll back in.
                layout.shift(body, make_pose((*tool[:2], 0.0)) @ layout.fruit[body].lying(self.rng))
            case "stick" if lifted:
                layout.remove(body)
                self._stuck.append(body)
            case "push_out":
                self._push_out(body)
            case "push_other" if lifted and others:
                self._push_out(others[0])
            case "take_two" if lifted and others:
                layout.remove(others[0])
                self._second.append(others[0])
            case "push_together" if lifted and len(others) > 1:
                self._push_together(*others[:2])
            case _:
                return False
        return True

    def _push_together(self, body: int, other: int) -> None:
        """Slides a fruit towards another until it touches one. A step no longer than its room cannot overshoot."""
        pose = self.scene.layout.pose(body)
        way = self.scene.layout.pose(other)[:2, 3] - pose[:2, 3]
        for _ in range(40):
            pose[:2, 3] += way / math.hypot(*way) * max(0.0, self._room(body, pose) - _TOUCHING)

    def _push_out(self, body: int) -> None:
        """Puts a fruit from 2 to 15 cm past the nearest border, so that the camera may see all, part or none of it."""
        pose = self.scene.layout.pose(body)
        ways = np.array([AREA.low, AREA.high]) - pose[:2, 3]
        side, axis = np.unravel_index(np.abs(ways).argmin(), ways.shape)
        pose[axis, 3] += ways[side, axis] + (2 * side - 1) * self.rng.uniform(0.02, 0.15)
        pose[2, 3] -= max(0.0, self.scene.layout.points(body)[:, 2].min() - 0.01)
        self.scene.layout.shift(body, pose)
