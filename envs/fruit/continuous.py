"""The fruit task under `control="continuous"`."""

import logging
import math

import numpy as np

from twincell.envs.continuous import Info, Observation, Outcome
from twincell.envs.errors import InputError
from twincell.envs.fruit import spec, truth
from twincell.envs.fruit.env import SQUEEZE, deliver
from twincell.envs.fruit.scene import FruitScene, held_at
from twincell.envs.geometry import Array, invert, moved, pointing_down
from twincell.envs.robots.grippers import SOFT_REACH
from twincell.envs.skills import moves
from twincell.envs.skills.drop_off import weigh
from twincell.envs.skills.routes import stays_inside
from twincell.envs.top_view import TopViewControl

_OVER_BIN = 0.15  # m along x and y from where the gripper lets go
_BORDER = 0.03  # m of table that the images show around the area
_STATE_UNIT = 0.2  # m that read 1 in the state
_APPROACH, _HELD, _CARRY = 0.25, 0.3, 0.2  # of the dense reward: for nearing a fruit, holding it, and nearing the bin
_NO_ROOM = "The fingers stay open, since the fruit would leave the workspace at the bin. Take it nearer its middle."


class FruitControl(TopViewControl):
    """The policy grasps a fruit and brings it over the bin. Opening the gripper there ends an attempt.

    That step is a long one. As in the default mode, the arm weighs the fruit, lowers it into the bin and weighs again.

    Attributes:
        steps: For each fruit.
    """

    steps, force, torque, grip_force, radius = 250, 20.0, 3.0, SQUEEZE, SOFT_REACH
    state_size = TopViewControl.state_size + 7
    scene: FruitScene
    _table: Observation

    @property
    def table(self) -> Observation:
        """The default mode's images, from before the present attempt. Under `observation="state"`, once asked for."""
        if not self._table:
            self._table = dict(zip(("image", "depth"), self.env.scene.perfect_snapshot(), strict=True))
        return self._table

    def begin(self, rng: np.random.Generator, options: Info) -> Info:
        if options.get("retry"):
            raise InputError("the option 'retry' is not for control=\"continuous\"; leave it out")
        scene = self.scene
        self._table, info = self.env._begin(scene, rng, options)
        if not scene.robot.gripper.state().width:
            scene.drop_off.put_down(scene.robot)
        (low, high, table), self.base_from_start = scene.area, scene.drop_off.park
        self.confine(np.array([(*low, table), (*high, table)]), math.pi / 2)
        self.base_from_view = pointing_down((*np.add(low, high) / 2, table))
        width, length = np.subtract(high, low) + 2 * _BORDER
        self.span, self.steps = max(width, length * self.aspect), self.steps * info["count"]
        self._start_attempt()
        return dict(info)

    def clear_above(self) -> float:
        return self.scene.area.table + spec.TALLEST + moves.NEAR

    def progress(self) -> float:
        here, waists = self.reading.pose[:3, 3], self.env.scene.waists(live=True)
        if self.closed and self.env.scene.held:
            over_bin = self.scene.drop_off.park[:3, 3]
            return _HELD + _CARRY * truth.closeness(here, over_bin, over_bin)
        return _APPROACH * truth.closeness(here, *[truth.nearest(waists, here).grip] * 2) if waists else 0.0

    def state(self) -> Array:
        pose, waists, to_fruit, turn = self.reading.pose, self.env.scene.waists(live=True), np.zeros(3), 0.0
        if waists:
            fruit = truth.nearest(waists, pose[:3, 3])
            # The actions' z points down, so they turn the other way.
            to_fruit, turn = fruit.grip - pose[:3, 3], spec.fold(math.atan2(pose[1, 0], pose[0, 0]) - fruit.heading)
        ways = np.array([to_fruit, self.scene.drop_off.park[:3, 3] - pose[:3, 3]]) @ self.base_from_start[:3, :3]
        return np.concatenate([super().state(), ways.ravel() / _STATE_UNIT, [turn / spec.MOST_ANGLE]])

    def grip(self, close: bool) -> None:
        scene, position = self.scene, self.reading.pose[:3, 3]
        if close:
            on_fruit = (*position[:2], scene.area.table + scene.top / 2)
            pixel = self.env.lens.project(moved(np.array(on_fruit), invert(scene.base_from_camera)))
            u, v = np.clip(pixel, 0, (self.env.lens.width - 1, self.env.lens.height - 1)).tolist()
            scene.aim(spec.Grasp(u, v, 0.0, 0.0), None)
            if not self.closed and scene.area.contains(position):
                held, park = held_at(scene, self.reading.pose), scene.drop_off.park
                if not stays_inside(self.robot.limits, park, park, held, SOFT_REACH):
                    logging.getLogger(__name__).warning(_NO_ROOM)
                    return
                self.robot.held = held
        over_bin = np.abs(position[:2] - scene.drop_off.release[:2, 3]).max() < _OVER_BIN
        self._delivers = not close and over_bin and not scene.area.contains(position)
        if not self._delivers:
            super().grip(close)
            self.robot.held = self.robot.held[: None if close else 0]

    def outcome(self) -> Outcome:
        if not self._delivers:
            return 0.0, False, {"lost": self.scene.lost}
        failure = self.scene.check_success(deliver(self.scene, self._empty))
        self._table, reward, clear, info = self.env.conclude(failure)
        if not clear:
            self._start_attempt()
        self.closed, self.reading = False, self.robot.controller.read()
        return reward, clear, info

    def _start_attempt(self) -> None:
        moves.tare(self.robot)
        self._empty, self._delivers = weigh(self.robot, spec.WEIGHING), False
