"""`FruitGrasp-v0`: clear a table of fruit, one grasp a step."""

import copy
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from twincell.envs import checks
from twincell.envs.errors import ForceFault, InputError, MotionFault
from twincell.envs.fruit import spec, truth
from twincell.envs.fruit.generator import KINDS
from twincell.envs.fruit.produce import Fruit
from twincell.envs.fruit.quantities import fruit_quantities
from twincell.envs.fruit.scene import FruitScene, Mix, Weights, held_at
from twincell.envs.fruit.spec import Grasp
from twincell.envs.geometry import Array, Pose, at_height, invert, pointing_down
from twincell.envs.ranges import Randomize, Range
from twincell.envs.registration import STATE
from twincell.envs.robots.grippers import SOFT_REACH
from twincell.envs.skills import grasping, moves
from twincell.envs.skills.drop_off import weigh
from twincell.envs.skills.routes import stays_inside
from twincell.envs.task import AnyCell, Info, Observation, TaskEnv

if TYPE_CHECKING:
    from twincell.envs.objects.spec import Objects

FARTHEST = 3.0  # m: a reading past this counts as missing
DELIVERED = "delivered"

SQUEEZE = 20.0  # N, for a gripper that takes a force; a pneumatic one's regulator sets its own
_MISS_COST = 0.5  # at most, under the dense reward. A reward for a near miss would pay for never clearing the table


class FruitGraspEnv(TaskEnv[FruitScene]):
    """Each step is one attempt to carry one fruit to the bin. See `docs/fruit-task.md`.

    Args:
        cell: A real cell, from `twincell.real_robot.load_cell`. Without one, the task is simulated.
        render_mode: `"rgb_array"`, `"human"` or None.
        image_size: The images' height, of which their width is 4/3; or their height and width. The view is the same.
        randomize: Whether the simulation varies the table, the light and the camera, and adds sensor noise.
            A dict replaces ranges by name.
        split: `"train"`, `"validation"` or `"test"`.
        kinds: What the simulation lays out; by default the paper's six fruit.
        objects: Mesh files to lay out, in place of those or beside `kinds`. See `docs/own-parts.md`.
        container: `"crate"` or `"bowl"`, to pile the fruit in; None lays it on the table.

    Attributes:
        lens: The intrinsics of the observations, on any cell.
        stock: What the simulation draws from: kinds to generate, or ready fruit.
    """

    state_size = truth.STATE_SIZE

    def __init__(
        self,
        *,
        cell: AnyCell | None = None,
        render_mode: str | None = None,
        image_size: int | tuple[int, int] = 480,
        randomize: Randomize = True,
        split: str = "train",
        kinds: Sequence[str] | None = None,
        objects: "Objects | None" = None,
        container: str | None = None,
    ) -> None:
        super().__init__(cell, render_mode, split, randomize, {"kinds": kinds, "objects": objects})
        checks.choice("container", container, [None, *spec.CONTAINERS])
        self.stock, self.container = _stock(kinds, objects), container
        self.quantities = fruit_quantities(self.randomize, container)
        self._table: Info = {}
        self._stopped = False
        self.lens = spec.intrinsics_for(image_size)
        self.action_space = spaces.Box(-1.0, 1.0, (4,), np.float32)
        self.observation_space = spaces.Dict(
            image=_image_space(255, (self.lens.height, self.lens.width, 3), np.uint8),
            depth=_image_space(FARTHEST, (self.lens.height, self.lens.width), np.float32),
        )

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, Info]:
        observation, reward, terminated, _, info = super().step(action)
        truncated = not terminated and not self._attempts
        self._running = not (terminated or truncated)
        return observation, reward, terminated, truncated, info

    def attempt(self, grasp: Grasp) -> str | None:
        """Tries a grasp on the last observation, and returns the failure's name, if there is one.

        This is a step without its bookkeeping or its new image. The arm does not move unless every check passes.
        """
        scene, goal, self._stopped = self.scene, self.goal_of(grasp), False
        if isinstance(goal, str):
            scene.aim(grasp, None)
            return goal
        scene.aim(grasp, goal)
        try:
            self._stopped, closed, weights = _pick(scene, goal)
        except (ForceFault, MotionFault) as fault:
            scene.robot.recover(fault)
            self._stopped, closed, weights = True, False, Weights()
        failure = scene.check_success(weights)
        return "gripper_collision" if self._stopped and (failure or not closed) else failure

    def conclude(self, failure: str | None) -> tuple[Observation, float, bool, Info]:
        """Counts an attempt, and gives the new observation, the reward, whether the table is clear, and the info."""
        self._attempts -= 1
        return self.observe(), *self._report(failure, self.scene.is_clear())

    def observe(self) -> Observation:
        """Takes a new image, to which later attempts refer. Under `observation="state"` it is empty."""
        if self.observation_type == STATE:
            self._simulated.survey()
            return {}
        color, depth = self.scene.capture()
        depth[depth > FARTHEST] = 0.0
        self._depth = depth.copy()
        return {"image": color, "depth": depth}

    def goal_of(self, grasp: Grasp) -> Pose | str:
        """The `base_from_tool` for a grasp, or the failure for which it is refused."""
        if self.observation_type == STATE:
            distance = self._simulated.surface_at(grasp)[0]
        else:
            distance = float(self._depth[round(grasp.v), round(grasp.u)])
        if not distance > 0:
            return "no_depth"
        scene, intrinsics = self.scene, self.lens
        area, limits, eye = scene.area, scene.robot.limits, scene.base_from_camera
        ray = eye[:3, :3] @ intrinsics.rays(grasp.u, grasp.v)
        x, y, surface = point = eye[:3, 3] + distance * ray
        # The level line through that point which the image shows at the grasp's angle.
        step = eye[:3, :3] @ (math.cos(grasp.angle) / intrinsics.fx, math.sin(grasp.angle) / intrinsics.fy, 0.0)
        heading = ray[2] * step - step[2] * ray
        yaw = spec.fold(math.atan2(heading[1], heading[0]))
        pose = pointing_down((x, y, max(surface - grasp.depth, limits.low[2])), yaw)
        above = at_height(pose, (park := scene.drop_off.park)[2, 3])
        inside = area.contains(point) and surface <= area.table + spec.TALLEST
        inside = inside and stays_inside(limits, above, park, held_at(scene, pose), SOFT_REACH)
        if not (inside and all(map(scene.robot.reaches, (pose, above)))):
            return "out_of_bounds"
        return "table_collision" if surface - grasp.depth < area.table else pose

    @property
    def _simulated(self) -> Any:
        """The scene, where it is known to be a `SimFruitScene`."""
        return self.scene

    def _begin(self, scene: FruitScene, rng: np.random.Generator, options: Info) -> tuple[Observation, Info]:
        for key in options:
            checks.choice("each key of options", key, ["count", "at_most", *Mix._fields, "retry", "keep"])
        if (options.get("retry") or options.get("keep")) and not scene.can_rewind:
            raise InputError("the options 'retry' and 'keep' are for simulation; a real cell cannot put fruit back")
        if not options.get("keep"):
            self._table, self._drawn = self._lay_out(scene, rng, options), self.sampler.drawn
            self._record_motion(scene.robot)
        elif not self._table:
            raise InputError("there is no table to keep; reset once without the option 'keep'")
        self.sampler.drawn = self._drawn.copy()
        self.sampler.note("fruit_count", self._table["count"])
        self._attempts, observation = spec.ATTEMPTS_PER_FRUIT * self._table["count"], self.observe()
        self._retried = copy.deepcopy(observation) if options.get("retry") else None
        return observation, {"grasp_success": False, "outcome": "", "stopped": False, "lost": 0, **self._table}

    def _lay_out(self, scene: FruitScene, rng: np.random.Generator, options: Info) -> Info:
        mix = Mix(options.get("container", self.container), bool(options.get("oddments")), bool(options.get("alike")))
        checks.choice("container", mix.container, [None, *spec.CONTAINERS])
        least, most = spec.PILED_COUNTS if mix.container else spec.COUNTS
        cap = checks.whole_number("at_most", options.get("at_most", most), 1, most)
        drawn = int(rng.integers(least, most + 1))
        if ends := self.sampler.given.get("fruit_count"):
            drawn = math.floor(self.sampler.aside(ends[0], ends[1] + 1))
        count = checks.whole_number("count", options.get("count", min(cap, drawn)), 1, most)
        if count > cap:
            raise InputError(f"count={count} is more than at_most={cap}, which caps a drawn count; give one of them")
        info = {"count": count, **scene.reset(rng, count, mix)}
        if "count" in options and info["count"] < count:
            where = f"in the {mix.container}" if mix.container else "on the table"
            raise InputError(f"only {info['count']} of these objects fit {where}; give a lower count, or none")
        return info

    def _act(self, scene: FruitScene, action: Array) -> tuple[Observation, float, bool, Info]:
        grasp = Grasp.from_action(action, self.lens)
        if self._retried is not None:
            scene.rewind()
        self._closeness = self._simulated.closeness(grasp) if self._reward == "dense" else 0.0
        if self._retried is None:
            return self.conclude(self.attempt(grasp))
        return copy.deepcopy(self._retried), *self._report(self.attempt(grasp), clear=False)

    def _state(self, scene: Any) -> Array:
        return truth.state(scene.waists(bool(self.continuous)), self.lens, invert(scene.camera.pose), self._attempts)

    def _sparse_reward(self, reward: float, info: Info) -> float:
        return reward

    def _dense_reward(self, scene: Any, reward: float, info: Info) -> float:
        return reward or _MISS_COST * (self._closeness - 1)

    def _check_ranges(self, given: dict[str, Range]) -> None:
        if any(end % 1 for end in given.get("fruit_count", ())):
            raise InputError(f"the range fruit_count must be whole numbers, not {list(given['fruit_count'])}")

    def _report(self, failure: str | None, clear: bool) -> tuple[float, bool, Info]:
        scene = self.scene
        info = {"grasp_success": not failure, "outcome": failure or DELIVERED, "stopped": self._stopped, **scene.info()}
        info |= {"is_success": clear and not scene.lost, "lost": scene.lost}
        if failure or (clear and scene.lost):
            info["failure"] = failure or "lost"
        return float(not failure), clear, info


def _pick(scene: FruitScene, pose: Pose) -> tuple[bool, bool, Weights]:
    """Goes from above the bin to a grasp and back.

    Returns:
        Whether a touch stopped the open gripper on its way down, whether it closed, and the weights.
    """
    robot, drop_off = scene.robot, scene.drop_off
    moves.tare(robot)
    empty = weigh(robot, scene.weighing)
    moves.cross(robot, at_height(pose, drop_off.park[2, 3]), spec.TRAVEL_SPEED)
    hover = scene.area.table + scene.top + moves.NEAR
    # The camera has measured only the area, which the open fingers may overhang.
    clear = hover if scene.area.contains(pose[:2, 3] + [[-SOFT_REACH], [SOFT_REACH]]).all() else math.inf
    stopped = grasping.approach(robot, pose, hover, spec.LOWERING_SPEED, spec.TOUCH_FORCE, clear=clear)
    # A pile seldom has room for all four fingers. They go in as far as it lets them, and close there.
    if closed := not stopped or (scene.piled and robot.controller.read().pose[2, 3] < scene.area.table + scene.top):
        moves.relax(robot)
        grasping.grasp(robot, SQUEEZE, 2 * spec.TOUCH_FORCE)
        robot.held = held_at(scene, pose)
    return stopped, closed, deliver(scene, empty, closed)


def deliver(scene: FruitScene, empty: float, closed: bool = True) -> Weights:
    """Goes back to the bin, and lets go in it if the gripper is `closed`. `empty` is what the gripper weighed (N)."""
    robot, drop_off = scene.robot, scene.drop_off
    drop_off.withdraw(robot)
    # After a collision too, since that can wedge a fruit in the open fingers.
    loaded = weigh(robot, scene.weighing)
    if not closed:
        return Weights(loaded - empty)
    drop_off.put_down(robot)
    return Weights(loaded - empty, loaded - weigh(robot, scene.weighing))


def _image_space(high: float, shape: tuple[int, ...], dtype: type[np.uint8 | np.float32]) -> spaces.Box:
    """A `Box` from 0 to `high` whose bounds are stored once. Four copies of a large image were most of `make`."""
    box = spaces.Box(0, high, (1,), dtype)
    for name in ("low", "high", "bounded_below", "bounded_above"):
        setattr(box, name, np.broadcast_to(getattr(box, name), shape))
    spaces.Space.__init__(box, shape, dtype)
    return box


def _stock(kinds: Sequence[str] | None, objects: "Objects | None") -> tuple[str | Fruit, ...]:
    if objects is not None:
        # Imported here, as most envs never read a mesh.
        from twincell.envs.fruit.scanned import load_fruit

        return (*(() if kinds is None else _stock(kinds, None)), *load_fruit(objects))
    if kinds is None:
        return spec.FRUITS
    if isinstance(kinds, str) or not isinstance(kinds, Sequence) or not kinds:
        raise InputError(f"kinds must be a list of names, such as ['banana'], not {kinds!r}")
    for kind in kinds:
        checks.choice("each of kinds", kind, KINDS)
    return tuple(kinds)
