"""`ConnectorSearch-v0`: find a socket by sight and touch, and seat the plug."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from twincell.envs import checks
from twincell.envs.connector.scene import ConnectorCell, ConnectorScene
from twincell.envs.connector.simulation import SimulatedCell
from twincell.envs.connector.spec import parse_connector
from twincell.envs.control import PERIOD, PRESS_SPEED, RATE, Setpoint
from twincell.envs.controller import HISTORY, Reading
from twincell.envs.errors import InputError, MotionFault
from twincell.envs.geometry import Array, displacement
from twincell.envs.task import Info, Observation, TaskEnv

STEP = 0.001  # m per axis at a full action
PRESS = 5.0  # N while searching
FORCE_LIMIT = 30.0  # N

_STEP_TICKS = (12, 13)  # in turn: 10 Hz from a 125 Hz loop
_SLIDE_TIME = 11 * PERIOD  # s: a slide ends within its step
_SIDE_FORCE = 14.0  # N: enough to slide against friction at full speed
_CAUGHT_FORCE = 7.0  # N sideways: more than friction on the face can give, so a wall of the hole
_SOFT_FORCE = 1.0  # N: the socket, not the arm, guides a plug that is going in
_DROP = 0.0005  # m below the face: the plug has entered
_FACE_TOLERANCE = 0.001  # m between the face as taught and as felt
_OVERTRAVEL = 0.002  # m: a press aims this far past the seat
_STEP_COST, _SUCCESS_BONUS = 0.1, 1.0  # beside a reward of 1 for each millimetre gained
_FAILURE_COST = 10.0  # twice that of a whole episode of searching, so that giving up never pays
_WRENCH_RANGE = np.repeat([100.0, 10.0], 3)  # N, N·m
_VELOCITY_RANGE = np.repeat([1.0, 5.0], 3)  # m/s, rad/s


def _history_space(bound: Array) -> spaces.Box:
    high = np.tile(bound, (HISTORY, 1)).astype(np.float32)
    return spaces.Box(-high, high)


class ConnectorSearchEnv(TaskEnv[ConnectorScene]):
    """Slide a plug over its socket until it drops in. See `docs/connector-search.md`.

    `reset` makes contact, each `step` searches, and the step that detects the hole also inserts the plug.

    Args:
        cell: A real cell, from `twincell.real_robot.load_cell`. Without one, the task is simulated.
        render_mode: `"rgb_array"`, `"human"` or None.
        image_size: Pixels along each side of the image.
        randomize: Whether the simulation varies its scene and adds sensor noise. Start offsets always vary.
        split: `"train"`, `"validation"` or `"test"`.
        connector: A catalogue name, or a dict of `Connector`'s fields.
    """

    def __init__(
        self,
        *,
        cell: ConnectorCell | None = None,
        render_mode: str | None = None,
        image_size: int = 64,
        randomize: bool = True,
        split: str = "train",
        connector: str | Mapping[str, Any] = "power",
    ) -> None:
        super().__init__(render_mode, split)
        checks.choice("randomize", randomize, [True, False])
        if cell is not None and not isinstance(cell, ConnectorCell):
            raise InputError(f"cell must come from twincell.real_robot.load_cell(path), not be {cell!r}")
        self._cell = cell or SimulatedCell(randomize=randomize)
        self._image_size = size = checks.whole_number("image_size", image_size, 16, 1024)
        self.connector = parse_connector(connector)
        self.action_space = spaces.Box(-1.0, 1.0, (2,), np.float32)
        self.observation_space = spaces.Dict(
            image=spaces.Box(0, 255, (size, size, 3), np.uint8),
            wrench=_history_space(_WRENCH_RANGE),
            velocity=_history_space(_VELOCITY_RANGE),
        )

    def _open(self) -> ConnectorScene:
        return self._cell.open_connector(self.connector, self._image_size)

    def _begin(self, scene: ConnectorScene, rng: np.random.Generator, options: Info) -> tuple[Observation, Info]:
        start = self._start_offset(rng, options)
        self._seated = scene.arrange(rng, start)
        self._area = start - self.connector.search_range, start + self.connector.search_range
        self._steps = 0
        scene.controller.tare()

        # Contact. Heights are measured along the tool's z axis from the seat, so the face is at minus the depth.
        self._face = _FACE_TOLERANCE - self.connector.depth
        approach = self._pressing(start, speed=0.005)
        for _ in range(3 * RATE // HISTORY):
            reading = self._run(scene, approach, HISTORY)
            if reading.overloaded:
                fault = MotionFault("the plug hit something on its way to the socket; teach the socket's pose again")
                raise scene.controller.halt(fault)
            if self._has_dropped() or -reading.wrench[-4:, 2].mean() > 0.85 * PRESS:
                self._face = min(self._face, float(self._place[2]))
                return self._observe(scene, reading), {"offset": self._place[:2].copy()}
        fault = MotionFault("the plug never touched the socket; check the workspace and the socket's taught pose")
        raise scene.controller.halt(fault)

    def _act(self, scene: ConnectorScene, action: Array) -> tuple[Observation, float, bool, Info]:
        # Search. The area is centred on the start, not the hole, so that its edges give nothing away.
        distance = math.hypot(*self._place[:2])
        goal = (self._place[:2] + STEP * action).clip(*self._area)
        speed = math.dist(goal, self._place[:2]) / _SLIDE_TIME
        reading = self._run(scene, self._pressing(goal, speed), _STEP_TICKS[self._steps % 2])
        self._steps += 1

        # Detection, and insertion. After a false alarm the plug is still on the face, and the search goes on.
        caught = math.hypot(*reading.wrench[-1, :2]) > _CAUGHT_FORCE
        if (caught or self._has_dropped()) and not reading.overloaded:
            reading = self._insert(scene)

        info: Info = {"offset": self._place[:2].copy(), "is_success": False}
        reward = (distance - math.hypot(*self._place[:2])) / STEP - _STEP_COST
        terminated = reading.overloaded or self._has_dropped()
        if terminated and not reading.overloaded and scene.is_seated():
            info["is_success"] = True
            reward += _SUCCESS_BONUS
        elif terminated:
            info["failure"] = "excess_force" if reading.overloaded else "jammed"
            reward -= _FAILURE_COST
        return self._observe(scene, reading), reward, terminated, info

    def _start_offset(self, rng: np.random.Generator, options: Info) -> Array:
        for key in options:
            checks.choice("each key of options", key, ["offset"])
        start = rng.uniform(-1, 1, 2) * self.connector.start_range
        if "offset" in options:
            start = checks.finite_vector("the offset", options["offset"], 2)
            if (np.abs(start) > 1.5 * self.connector.start_range).any():
                most = (1.5 * self.connector.start_range).round(5).tolist()
                raise InputError(f"the offset must be within ±{most} metres, not {start.tolist()}")
        return start

    def _pressing(self, place: Array, speed: float, press: float = PRESS, side: float = _SIDE_FORCE) -> Setpoint:
        pose = self._seated.copy()
        pose[:3, 3] += self._seated[:3, :3] @ (place[0], place[1], _OVERTRAVEL)
        # A plug that needs a hard push gets the same headroom above it as the usual 15 N does.
        limit = max(FORCE_LIMIT, press + 15.0)
        return Setpoint(pose=pose, speed=speed, yield_force=side, press=press, force_limit=limit)

    def _run(self, scene: ConnectorScene, setpoint: Setpoint, ticks: int) -> Reading:
        reading = scene.controller.run(setpoint, ticks)
        self._place = displacement(self._seated, reading.pose)[:3]
        return reading

    def _has_dropped(self) -> bool:
        return bool(self._place[2] > self._face + _DROP)

    def _insert(self, scene: ConnectorScene) -> Reading:
        """Lets the plug find its way sideways, and if it then drops, pushes until it goes no further."""
        reading = self._run(scene, self._pressing(self._place, 0.0, side=_SOFT_FORCE), 2 * HISTORY)
        if reading.overloaded or not self._has_dropped():
            return reading
        push = self._pressing(self._place, 0.0, scene.insertion_force, _SOFT_FORCE)
        while True:
            before = self._place[2]
            reading = self._run(scene, push, HISTORY)
            if reading.overloaded or self._place[2] - before < 0.05 * PRESS_SPEED * HISTORY * PERIOD:
                return reading

    def _observe(self, scene: ConnectorScene, reading: Reading) -> Observation:
        return {
            "image": scene.look(),
            "wrench": reading.wrench.clip(-_WRENCH_RANGE, _WRENCH_RANGE).astype(np.float32),
            "velocity": reading.velocity.clip(-_VELOCITY_RANGE, _VELOCITY_RANGE).astype(np.float32),
        }
