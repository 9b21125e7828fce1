"""The tool tasks under `control="continuous"`."""

import math

import numpy as np

from twincell.envs.continuous import Info, Outcome
from twincell.envs.control import PERIOD
from twincell.envs.controller import HISTORY, Reading
from twincell.envs.geometry import Array, invert, moved, pointing_down
from twincell.envs.skills import moves
from twincell.envs.tools import spec, truth
from twincell.envs.tools.env import HELD, NEAR_GRASP, NEAR_STROKE
from twincell.envs.tools.motions import ToolMotions, held_at
from twincell.envs.tools.scene import ToolScene
from twincell.envs.top_view import TopViewControl

MOST_YAW = math.pi - 0.1  # rad from the parked wrist, which the way back must not find past a half turn

_BEYOND_EDGE = 0.04  # m that the images show past the table's edge
_LOW = 0.05  # m: with its fingertips lower, a gripper's palm keeps them from a peg
_BLOW = 8.0  # N, level: well above what it takes to swing a tool, and below what moves the peg
_BELOW_PEG = 0.07  # m: with the fingertips further below it, a level force is the table's
_DRIVE = 0.045  # m of a push that is sure to have driven the peg, though the tool twists in the fingers
_STATE_UNIT = 0.2  # m that read 1 in the state
_STALLED = 0.8  # of the most force or torque


class _PutAway(ToolMotions):
    """Is told what a policy has done, so that `put_away` can undo it from wherever the episode ends."""

    def note_start(self) -> None:
        self._grasp = self._scene.park

    def note_grasp(self, grasp: Array) -> None:
        self._grasp = self._scene.base_from_map @ spec.gripper_at(grasp)
        self._carry_height = max(self._scene.park[2, 3], self._grasp[2, 3] + self._seen.target_height + moves.NEAR)
        self.robot.held = held_at(self._seen, grasp, self._scene.twist)


class ToolControl(TopViewControl):
    """The policy grasps a tool and uses it. Once its stroke is over, the scene judges it as in the default mode.

    Attributes:
        table: The default mode's first observation.
        has_tool: Whether the gripper has closed on one.
    """

    steps, force, torque = 300, spec.STROKE_FORCE, spec.STROKE_TORQUE
    grip_force, radius = spec.GRIP_FORCE, spec.GRIPPER_RADIUS
    scene: ToolScene
    has_tool = False
    state_size = TopViewControl.state_size + 8

    def begin(self, rng: np.random.Generator, options: Info) -> Info:
        scene, half = self.scene, spec.MAP_SPAN / 2
        self.table, info = self.env._begin(scene, rng, options)
        self._seen, self._stroke = self.env.seen, list[Reading]()
        self._motions = self.env.motions = _PutAway(scene, self._seen)
        self.base_from_start, self._map_from_base = scene.park, invert(scene.base_from_map)
        corners = np.array([(-half, -half, spec.GRASPS.low[2]), (self._furthest(), half, spec.GRASPS.low[2])])
        self.confine(moved(corners, scene.base_from_map), MOST_YAW)
        self.span = half + scene.edge + _BEYOND_EDGE
        self.base_from_view = scene.base_from_map @ pointing_down((self.span / 2 - half, 0.0, 0.0))
        self._motions.note_start()
        moves.tare(self.robot)
        return dict(info)

    @property
    def xyz_yaw(self) -> Array:
        """The gripper's x, y, z and yaw in the map frame."""
        return spec.xyz_yaw_of(self._map_from_base @ self.reading.pose)

    def clear_above(self) -> float:
        hanging = 0.0 if self.scene.grasp is None else self.scene.grasp[2]
        tallest = max(self._seen.tool_height, self._seen.target_height)
        return float(self.scene.base_from_map[2, 3] + tallest + hanging + moves.NEAR)

    def progress(self) -> float:
        scene = self.env.scene
        if not self.has_tool:
            return NEAR_GRASP * truth.grasp_closeness(scene.landmarks(), scene.gripper_pose())
        return HELD + NEAR_STROKE * float(scene.target.closeness(scene.landmarks()) + scene.progress())

    def state(self) -> Array:
        scene = self.env.scene
        tool, gripper = scene.landmarks(), scene.gripper_pose()
        ways = np.array([tool.balance - gripper[:3], scene.target.xyz_yaw[:3] - tool.head]) / _STATE_UNIT
        start_from_map = (self._map_from_base @ self.base_from_start)[:3, :3].T
        # The actions' z points down, so they turn the other way.
        turn = gripper[3] - tool.across
        return np.concatenate([super().state(), (ways @ start_from_map.T).ravel(), (math.cos(turn), math.sin(turn))])

    def grip(self, close: bool) -> None:
        # Fingers that closed on a fixed post would wrench the arm faster than it can give way.
        if not (close and self.xyz_yaw[2] > _LOW and self._is_near_target()):
            super().grip(close)

    def leave(self) -> None:
        super().leave()
        self._motions.put_away()

    def outcome(self) -> Outcome:
        scene, fingers = self.scene, self.robot.gripper.state()
        if not self.has_tool and self.closed and fingers.holding and not fingers.moving:
            self.has_tool, scene.grasp = True, self.xyz_yaw
            self._motions.note_grasp(scene.grasp)
            self._path = [self.position]
            scene.is_lifted()  # which tells a simulated scene the tool that was taken
        info = {"grasp_success": self.has_tool, **scene.info()}
        failure = "dropped" if self.has_tool and not (self.closed and fingers.holding) else self._follow_stroke()
        if not failure and not (self.has_tool and self._has_ended()):
            return 0.0, False, info
        moves.relax(self.robot)
        moves.rest(self.robot, HISTORY)
        failure = failure or scene.check_success(self._stroke, self.leave)
        if scene.persists:
            self.leave()
        return float(not failure), True, info | {"is_success": not failure, "failure": failure}

    def _is_near_target(self) -> bool:
        return math.dist(self.xyz_yaw[:2], self._seen.target[:2]) < spec.PEG_DISTANCE

    def _furthest(self) -> float:
        """The map's x beyond which the gripper may not go."""
        raise NotImplementedError

    def _follow_stroke(self) -> str | None:
        """Takes note of a step, and returns the failure's name if it has broken a rule."""
        return None

    def _has_ended(self) -> bool:
        """Whether the stroke is over, by the arm's own sensors."""
        raise NotImplementedError


class SweepControl(ToolControl):
    """The stroke is over when the gripper reaches the line that it may not pass, lower than the cans."""

    def _furthest(self) -> float:
        return self.scene.edge - spec.SWEEP_STOP

    def _has_ended(self) -> bool:
        x, _, z, _ = self.xyz_yaw
        return bool(x > self._furthest() - moves.TOLERANCE and z < spec.CAN_HEIGHT)


class HammerControl(ToolControl):
    """The stroke is over when the tool has pushed far enough to drive the peg, and then stalls, leaves off or goes on.

    Attributes:
        driven: How far the point of contact has moved along its push (m).
    """

    driven = 0.0

    def _furthest(self) -> float:
        return float(self._seen.target[0] + spec.PEG_PROUD)

    def _follow_stroke(self) -> str | None:
        wrench, velocity = self.reading.wrench, self.reading.velocity
        forces = np.hypot(*wrench[:, :2].T)
        # The median, since a late control tick jolts a real arm for a sample or two.
        self._push = float(np.median(forces[-5:]))
        pushing = forces > _BLOW
        if pushing.sum() < 3 or self.xyz_yaw[2] < self._seen.target[2] - _BELOW_PEG:
            return None
        if self._is_near_target():
            return "too_close"
        self._stroke.append(self.reading)
        self.driven -= float(((wrench * velocity)[pushing][:, [0, 1, 5]].sum(axis=1) / forces[pushing]).sum()) * PERIOD
        return None

    def _has_ended(self) -> bool:
        twist = abs(self.reading.wrench[-5:, 5].mean())
        stalled = self.reading.overloaded or max(self._push / self.force, twist / self.torque) > _STALLED
        return self.driven > (spec.PEG_DRIVEN if stalled or self._push < _BLOW else _DRIVE)
