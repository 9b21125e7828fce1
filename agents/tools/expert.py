"""The tool tasks' expert for `control="continuous"`."""

import math

import numpy as np

from twincell.agents.environments import Env
from twincell.agents.expert import CLOSE, OPEN, Expert, coordinates, down_onto, misalignment, towards
from twincell.agents.tools.privileged import RULES
from twincell.envs.geometry import Array, invert
from twincell.envs.tools import spec
from twincell.envs.tools.continuous import MOST_YAW, ToolControl
from twincell.envs.tools.simulation import SimToolScene

_ARRIVED = 0.003  # m
_HOVER, _CRUISE = 0.015, 0.012  # m above the tallest tool; and above the height from which the arm may go fast
_TOOL_LEVER = 0.15  # m from the gripper to where a tool does its work
_ON_COURSE = 0.02  # m from the stroke's way, beyond which it starts again


class ToolExpert(Expert):
    """Makes the shipped policy's grasp, and its stroke for however the tool has been grasped.

    It plans on the depth map from the reset. In simulation it follows a tool that has been pushed since, and after a
    miss it grasps the true handle by the fixed rule.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._planner = self._shipped()
        self._control: ToolControl | None = None

    def _move(self, control: ToolControl) -> Array:
        if control is not self._control:
            self._control, self._grasp, self._stroke = control, self._reachable(control, self._planned(control)), None
        if control.has_tool:
            if self._stroke is None:
                assert control.scene.grasp is not None
                self._stroke = self._plan_stroke(control, self._as_laid(control, control.scene.grasp))
            return self._use(control, *self._stroke)
        if control.closed and control.robot.gripper.state().moving:
            return np.zeros(7)
        if control.closed:
            if isinstance(control.scene, SimToolScene):
                by_rule = RULES[self._env.variant].grasp(control.scene)
                self._grasp = self._reachable(control, self._as_laid(control, by_rule))
            return OPEN
        base_from_map = control.scene.base_from_map
        goal = coordinates(control, self._shift(control, self._grasp) @ base_from_map @ spec.gripper_at(self._grasp))
        goal[2:5] = coordinates(control, base_from_map @ spec.gripper_at(self._grasp))[2:5]
        if misalignment(control, goal) < _ARRIVED and goal[2] - control.position[2] < _ARRIVED:
            return CLOSE + towards(control, goal)
        hover = base_from_map[2, 3] + self._env.seen.tool_height + _HOVER
        return down_onto(control, goal, hover, control.clear_above() + _CRUISE)

    def _planned(self, control: ToolControl) -> Array:
        return spec.GRASPS.place(self._planner.predict(control.table)[0])

    def _reachable(self, control: ToolControl, grasp: Array) -> Array:
        """A grasp (map frame), turned by a half if the wrist could not otherwise make it, or the stroke."""
        grasp[3] = spec.wrap(2 * grasp[3]) / 2
        if any(abs(each[5]) >= MOST_YAW for each in self._plan_stroke(control, grasp)):
            grasp[3] = spec.wrap(grasp[3] + math.pi)
        return grasp

    def _plan_stroke(self, control: ToolControl, grasp: Array) -> tuple[Array, Array]:
        """Where the stroke starts and ends, as coordinates of the episode, for a grasp on the tool as it was laid."""
        observation = control.table | {"grasp": grasp.astype(np.float32), "stage": np.ones(1, np.float32)}
        stroke = self._env.strokes.place(self._planner.predict(observation)[0])
        start = coordinates(control, self._env.motions.base_from_target @ spec.gripper_at(stroke))
        end = start.copy()
        if self._env.variant == "sweep":
            end[0] = control.region[1, 0]
        else:
            end[5] = min(start[5] - spec.SWING, MOST_YAW)
        return start, end

    def _use(self, control: ToolControl, start: Array, end: Array) -> Array:
        """Goes on with the stroke if the tool is on its way, and otherwise to its start."""
        here, along = control.position, int(np.abs(end - start).argmax())
        on_way = start.copy()
        on_way[along] = np.clip(here[along], start[along], end[along])
        begun = on_way[along] > start[along] + _ON_COURSE / (1 if along == 0 else _TOOL_LEVER)
        room = _ON_COURSE if begun else 2 * _ARRIVED
        if misalignment(control, on_way, _TOOL_LEVER) < room and abs(here[2] - start[2]) < room:
            return towards(control, end)
        clear = control.clear_above()
        return down_onto(control, start, clear - _HOVER, clear + _CRUISE, _TOOL_LEVER)

    def _shift(self, control: ToolControl, grasp: Array) -> Array:
        """How the tool that was laid under a grasp has moved since (base frame), as far as that is known."""
        return control.scene.shift_of(grasp) if isinstance(control.scene, SimToolScene) else np.eye(4)

    def _as_laid(self, control: ToolControl, grasp: Array) -> Array:
        """A grasp on the tool as it is, as one on the tool as it was laid."""
        base_from_map = control.scene.base_from_map
        pose = invert(self._shift(control, grasp) @ base_from_map) @ base_from_map @ spec.gripper_at(grasp)
        x, y, _, yaw = spec.xyz_yaw_of(pose)
        return np.array([x, y, grasp[2], yaw])
