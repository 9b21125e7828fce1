"""`ToolSweep-v0` and `ToolHammer-v0`: grasp a tool from a depth map, then make one stroke with it."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import spaces

from twincell.envs import checks
from twincell.envs.control import Setpoint
from twincell.envs.controller import Reading
from twincell.envs.errors import ForceFault, MotionFault
from twincell.envs.geometry import Array, displacement, from_vector
from twincell.envs.ranges import Randomize, Range
from twincell.envs.robot import Robot
from twincell.envs.skills import moves
from twincell.envs.task import AnyCell, Info, Observation, TaskEnv
from twincell.envs.tools import spec, truth
from twincell.envs.tools.motions import TOUCH_FORCE, ToolMotions, stroke_to
from twincell.envs.tools.quantities import check_shape, tool_quantities
from twincell.envs.tools.scene import ToolScene, Variant
from twincell.envs.tools.shapes import Tool
from twincell.envs.tools.spec import GRASPS, ActionBox

if TYPE_CHECKING:
    from twincell.envs.objects.spec import Objects

_FOLLOW_THROUGH = 0.04  # m that a swing drives on once it has felt the peg, which by then is about 1 cm in
# Dense rewards: for a grasp that holds; at most, for one that fails, and for each of a failed stroke's aim and effect.
HELD, NEAR_GRASP, NEAR_STROKE = 0.3, 0.25, 0.25


class ToolEnv(TaskEnv[ToolScene]):
    """Two steps: a grasp, then the start of a stroke. See `docs/tool-tasks.md`.

    Args:
        cell: A real cell, from `twincell.real_robot.load_cell`. Without one, the task is simulated.
        render_mode: `"rgb_array"`, `"human"` or None.
        image_size: Pixels along each side of the depth map, which always spans `MAP_SPAN`.
        randomize: Whether the simulation varies the camera and adds sensor noise. Tools and targets always vary.
            `"wide"` adds tools with the proportions of real ones. A dict replaces ranges by name.
        split: `"train"`, `"validation"` or `"test"`.
        objects: Mesh files to draw the tools from, in place of procedural ones. See `docs/own-parts.md`.

    Attributes:
        variant: Which task this is.
        tools: Those to draw from in simulation; none for procedural ones.
        strokes: The poses, in the target frame, that the second action spans.
        seen: The episode, as the camera saw it at the reset.
        motions: The episode's, until it has ended.
    """

    variant: ClassVar[Variant]
    strokes: ClassVar[ActionBox]
    motions: ToolMotions | None = None
    state_size = truth.STATE_SIZE

    def __init__(
        self,
        *,
        cell: AnyCell | None = None,
        render_mode: str | None = None,
        image_size: int = spec.MAP_SIZE,
        randomize: Randomize = True,
        split: str = "train",
        objects: "Objects | None" = None,
    ) -> None:
        super().__init__(cell, render_mode, split, randomize, {"objects": objects})
        self.tools: tuple[Tool, ...] = ()
        if objects is not None:
            # Imported here, as most envs never read a mesh.
            from twincell.envs.tools.scanned import load_tools

            self.tools = load_tools(objects)
        self.quantities = tool_quantities(self.variant, objects is None)
        self.image_size = size = checks.whole_number("image_size", image_size, 32, 1024)
        reach = np.array([2.0, 2.0, 2.0, math.pi], np.float32)
        self.action_space = spaces.Box(-1.0, 1.0, (4,), np.float32)
        self.observation_space = spaces.Dict(
            depth=spaces.Box(0.0, spec.TABLE_DEPTH, (size, size), np.float32),
            target=spaces.Box(-reach, reach),
            grasp=spaces.Box(-reach, reach),
            stage=spaces.Box(0.0, 1.0, (1,), np.float32),
        )

    def close(self) -> None:
        self.motions = None
        super().close()

    def _attributes(self) -> dict[str, Any]:
        return {name: value for name, value in super()._attributes().items() if name != "motions"}

    @abstractmethod
    def _stroke_end(self, scene: ToolScene, start: Array) -> Array | None:
        """Where a stroke ends, or None if it starts too close to the target. Both are in the target frame."""

    @abstractmethod
    def _at_work(self, scene: ToolScene, start: Array) -> Array:
        """The gripper's pose at the moment of a stroke by which its aim is judged. Both are in the target frame."""

    def _stroke(self, robot: Robot, end: Setpoint, start: Array, readings: list[Reading]) -> None:
        """Makes the stroke from `start` (target frame), and adds readings that cover it to a list."""
        moves.guarded_move(robot, end, moves.FINE_TOLERANCE, readings.append)

    def _begin(self, scene: ToolScene, rng: np.random.Generator, options: Info) -> tuple[Observation, Info]:
        for key in options:
            checks.choice("each key of options", key, ["count"])
        count = checks.whole_number("count", options.get("count", 1), 1, spec.MOST_TOOLS)
        if self.motions and scene.persists:
            self.motions.put_away()
        self.seen, self._grasped, scene.grasp = scene.reset(rng, count), False, None
        self.motions = ToolMotions(scene, self.seen)
        self._record_motion(scene.robot)
        return self._observe(scene), {"grasp_success": False, **self.seen.info}

    def _act(self, scene: ToolScene, action: Array) -> tuple[Observation, float, bool, Info]:
        assert self.motions is not None
        motions, stroking = self.motions, self._grasped
        self._near = self._aim(scene, action) if self._reward == "dense" else 0.0
        try:
            if stroking:
                failure = self._make_stroke(scene, motions, self.strokes.place(action))
            else:
                failure = motions.pick_up(GRASPS.place(action))
        except (MotionFault, ForceFault) as fault:
            scene.robot.recover(fault)
            failure = "fault"
        self._grasped, terminated = stroking or not failure, stroking or bool(failure)
        if self._reward == "dense" and stroking:
            self._near = self._nearness_of_stroke(scene, failure)
        if terminated and (scene.persists or self._is_recording()):
            try:
                motions.put_away()
            except (MotionFault, ForceFault) as fault:
                scene.robot.recover(fault)
        self.motions = None if terminated else motions
        reward = 0.0 if failure else 1.0 if stroking else spec.GRASP_REWARD
        info = {"grasp_success": self._grasped, "is_success": stroking and not failure, "failure": failure}
        info |= scene.info()
        return self._observe(scene), reward, terminated, info

    def _state(self, scene: Any) -> Array:
        state: Array = scene.state(self._grasped if self.continuous is None else scene.grasp is not None)
        return state

    def _dense_reward(self, scene: Any, reward: float, info: Info) -> float:
        return self._near if info["failure"] else 1.0 if info["is_success"] else HELD

    def _check_ranges(self, given: dict[str, Range]) -> None:
        check_shape(self.sampler.over(given))

    def _aim(self, scene: Any, action: Array) -> float:
        """The dense reward for how near an action would come, from before it has moved anything."""
        tool = scene.landmarks()
        if not self._grasped:
            return NEAR_GRASP * truth.grasp_closeness(tool, GRASPS.place(action))
        at_work = spec.frame_at(self.seen.target) @ spec.frame_at(self._at_work(scene, self.strokes.place(action)))
        return NEAR_STROKE * float(scene.target.closeness(tool.carried(scene.gripper_pose(), spec.xyz_yaw_of(at_work))))

    def _nearness_of_stroke(self, scene: Any, failure: str | None) -> float:
        """Its aim and its effect. One that broke a rule earns less than a clean miss, however well it was aimed."""
        if failure in ("can_left", "peg_proud"):
            return self._near + NEAR_STROKE * float(scene.progress())
        return self._near / 2

    def _make_stroke(self, scene: ToolScene, motions: ToolMotions, start: Array) -> str | None:
        """Returns the failure's name, if there is one."""
        end, robot = self._stroke_end(scene, start), scene.robot
        if end is None:
            return "too_close"
        first, last = (motions.base_from_target @ spec.gripper_at(pose) for pose in (start, end))
        if failure := motions.carry(first, last):
            return failure
        readings: list[Reading] = []
        self._stroke(robot, stroke_to(last, robot.limits, robot.held), start, readings)
        return scene.check_success(readings, motions.put_away) if motions.is_holding() else "dropped"

    def _observe(self, scene: ToolScene) -> Observation:
        return {
            "depth": self.seen.depth.copy(),
            "target": self.seen.target.astype(np.float32),
            "grasp": np.array(np.zeros(4) if scene.grasp is None else scene.grasp, np.float32),
            "stage": np.array([self._grasped], np.float32),
        }


class ToolSweepEnv(ToolEnv):
    """Push two cans off the table. The gripper stops short of them, so the tool must reach."""

    variant, strokes = "sweep", spec.SWEEPS

    def _stroke_end(self, scene: ToolScene, start: Array) -> Array:
        return np.array([max(start[0], scene.edge - spec.SWEEP_STOP - self.seen.target[0]), *start[1:]])

    def _at_work(self, scene: ToolScene, start: Array) -> Array:
        return self._stroke_end(scene, start)


class ToolHammerEnv(ToolEnv):
    """Drive a peg in with the tool's head, by a swing of the wrist."""

    variant, strokes = "hammer", spec.SWINGS

    def _stroke_end(self, scene: ToolScene, start: Array) -> Array | None:
        return np.add(start, (0.0, 0.0, 0.0, spec.SWING)) if math.hypot(*start[:2]) >= spec.PEG_DISTANCE else None

    def _at_work(self, scene: ToolScene, start: Array) -> Array:
        return np.add(start, (0.0, 0.0, 0.0, spec.SWING / 2))

    def _stroke(self, robot: Robot, end: Setpoint, start: Array, readings: list[Reading]) -> None:
        """Comes to rest as the peg goes home, since no arm can brake in time once the head has met the post."""

        def is_pressing(reading: Reading) -> bool:
            readings.append(reading)
            # The median, since a late control tick jolts a real arm for a sample or two.
            return sorted(map(math.hypot, *reading.wrench[-5:, :2].T.tolist()))[2] > TOUCH_FORCE

        reading = moves.guarded_move(robot, end, moves.FINE_TOLERANCE, is_pressing)
        if reading.overloaded:
            return
        rest = displacement(reading.pose, end.pose)
        # The peg goes in by the turn times the distance of the wrist's axis from its line.
        if (drive := abs(rest[5] * start[1])) > _FOLLOW_THROUGH:
            end = replace(end, pose=reading.pose @ from_vector(rest * _FOLLOW_THROUGH / drive))
        super()._stroke(robot, end, start, readings)
