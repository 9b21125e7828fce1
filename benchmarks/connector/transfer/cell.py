"""The connector task in a path-traced scene: the usual physics, seen by another renderer."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from twincell.benchmarks.connector.transfer import misleading, reported, tuning
from twincell.benchmarks.connector.transfer.equipment import Equipment
from twincell.envs import checks
from twincell.envs.connector.dynamics import Socket
from twincell.envs.connector.env import ConnectorSearchEnv
from twincell.envs.connector.panel import ON_TABLE
from twincell.envs.connector.plug import Plug, offset_pose
from twincell.envs.connector.projection import crop_at_tip, projection
from twincell.envs.connector.simulation import SimConnectorScene
from twincell.envs.connector.variation import Variation
from twincell.envs.devices import FRESH_FRAME, Image
from twincell.envs.geometry import Array, Intrinsics, Pose, invert, make_pose
from twincell.envs.robots.cameras import D435
from twincell.envs.task import SimulatedCell

SCENES = reported.SCENES | tuning.SCENES | misleading.SCENES

_GRIP_ERROR, _MOUNT_ERROR, _AIM_ERROR = 0.001, 0.001, math.radians(0.5)  # m, m and rad: the most about each axis
_TILT, _FIXED_TURN = math.radians(15), math.radians(10)  # of the socket under its lighting map, at most
_STOPS, _FIXED_STOPS = 0.5, 0.15  # of exposure, either way
_SAMPLES, _LARGE = 9, 256  # for each pixel; and the side of a picture for people
_GREY = 0.18  # the linear value that exposure aims for
_READ_NOISE, _SHOT_NOISE = 0.0006, 0.006  # standard deviations of the linear value, at black and at white


@cache
def equipment_of(scene: str) -> Equipment:
    """A scene, by its name."""
    checks.choice("the scene", scene, SCENES)
    return SCENES[scene]()


@dataclass(frozen=True, kw_only=True)
class TracedCell(SimulatedCell):
    """The simulator, with a path-traced camera. Make its env with `keywords`.

    Attributes:
        scene: Its name.
        blind: Whether every image is black, which is quick, for policies that do not look. All else stays the same.
        log: A file that gets a line for each `reset`, `image` and `insertion`.
    """

    scene: str
    blind: bool = False
    log: Path | None = None
    trains_as_a_robot: ClassVar[bool] = True

    @property
    def keywords(self) -> dict[str, Any]:
        """The env's: this cell, and its scene's connector."""
        return {"cell": self, "connector": equipment_of(self.scene).connector}

    def open(self, env: Any) -> "TracedScene":
        return TracedScene(env, self)


class TracedScene(SimConnectorScene):
    """The scene of a `TracedCell`."""

    is_plain_data = False

    def __init__(self, env: ConnectorSearchEnv, cell: TracedCell) -> None:
        from twincell.benchmarks.connector.transfer.tracer import Tracer  # it needs an extra

        self._cell, self._equipment = cell, equipment_of(cell.scene)
        super().__init__(env, cell)
        self._tracer = None if cell.blind else Tracer(self._equipment)
        self._calibrated = self._equipment.tool_from_camera
        self._crop = crop_at_tip(D435, self._calibrated)
        self.intrinsics = D435.cropped(*self._crop, env.image_size)
        self.projection = projection(self.intrinsics, self._calibrated)

    def lay_out(self, rng: np.random.Generator, offset: Array, hover: float = 0.0003) -> Pose:
        self._note("reset")
        self.variation = variation = self._vary(rng)
        on_face = variation.base_from_socket @ invert(variation.tool_from_plug)
        socket = Socket(self._fit.gripped_at(variation.tool_from_plug[:3, 3]), ON_TABLE, variation.friction)
        self._build(socket, on_face @ offset_pose(offset, -hover), rng)
        return on_face @ make_pose((0.0, 0.0, self.depth))

    def _vary(self, rng: np.random.Generator) -> Variation:
        """Lights an episode, and draws its errors. The arm's physics is the same wherever the socket is."""
        fixed = self._equipment.fixed
        # The camera has a stream of its own, so that a blind cell has the same episodes.
        self._camera_rng = light = np.random.default_rng(rng.integers(1 << 63))
        setup = np.random.default_rng(list(self._cell.scene.encode())) if fixed else rng
        turn = setup.uniform(0, math.tau) + light.uniform(-_FIXED_TURN, _FIXED_TURN)
        tilt = math.pi / 2 * self._equipment.upright + setup.uniform(-_TILT, _TILT), setup.uniform(-_TILT, _TILT), 0.0
        if self._tracer:
            radiance = self._tracer.light((make_pose(rotation=(0, 0, turn)) @ make_pose(rotation=tilt))[:3, :3])
            # Automatic white balance takes out most of the light's tint, and never all.
            self._gain = (radiance.mean() / radiance) ** 0.75 / radiance.mean()
            self._stops = light.uniform(-1, 1) * (_FIXED_STOPS if fixed else _STOPS)
        error = make_pose(setup.uniform(-_MOUNT_ERROR, _MOUNT_ERROR, 3), setup.uniform(-_AIM_ERROR, _AIM_ERROR, 3))
        return Variation(
            tool_from_plug=make_pose(setup.uniform(-_GRIP_ERROR, _GRIP_ERROR, 3)),
            tool_from_camera=self._calibrated @ error,
            friction=setup.uniform(0.2, 0.5),
        )

    def capture(self) -> Image:
        self._note("image")
        self.robot.controller.wait(FRESH_FRAME)
        return self._photograph(self.intrinsics, self._camera_rng)

    def measure_seat(self, plug: Plug) -> Array | None:
        self._note("insertion")
        return super().measure_seat(plug)

    def render(self) -> Image:
        """A large picture from the wrist camera, half as wide again as the policy's."""
        left, top, side = self._crop
        wider = D435.cropped(left - side // 4, top - side // 4, side + side // 2, _LARGE)
        return self._photograph(wider, np.random.default_rng(0))

    def _photograph(self, intrinsics: Intrinsics, rng: np.random.Generator) -> Image:
        if self._tracer is None:
            return np.zeros((intrinsics.height, intrinsics.width, 3), np.uint8)
        socket_from_tool = invert(self.variation.base_from_socket) @ self.robot.arm.tool_pose()
        plug, camera = self.variation.tool_from_plug, self.variation.tool_from_camera
        radiance = self._tracer.trace(
            socket_from_tool @ plug, socket_from_tool @ camera, intrinsics, _SAMPLES, int(rng.integers(1 << 31))
        )
        return develop(radiance * self._gain, self._stops, rng)

    def _note(self, event: str) -> None:
        if self._cell.log:
            with self._cell.log.open("a") as log:
                print(event, file=log)


def develop(reflectance: Array, stops: float, rng: np.random.Generator) -> Image:
    """What a camera makes of linear RGB: exposure, a sensor's noise and clipping, and the sRGB curve.

    Automatic exposure meters more than this crop, so it goes half of the way to making the crop a middle grey.
    """
    linear = reflectance * 2**stops * math.sqrt(_GREY / max(reflectance.clip(0, 1).mean(), 1e-3))
    linear = rng.normal(linear, np.sqrt(_READ_NOISE**2 + _SHOT_NOISE**2 * linear.clip(0))).clip(0, 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    image: Image = (255 * encoded).round().astype(np.uint8)
    return image
