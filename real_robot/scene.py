"""What every task's scene on a real or virtual cell has in common."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from twincell.envs.devices import Gripper, Image
from twincell.envs.errors import InputError
from twincell.envs.geometry import Pose, invert
from twincell.real_robot.settings import Settings
from twincell.real_robot.station import Station


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a task needs of a cell. By default any will do.

    Attributes:
        task: Its name in messages.
        camera: The `camera.mount`.
        gripper: The `gripper.kind`.
        force: The least `limits.force`, so that the task's own limit comes first (N).
        torque: The same for `limits.torque` (N·m).
        acceleration: The most `limits.acceleration` (m/s²).
    """

    task: str = "this task"
    camera: str | None = None
    gripper: str | None = None
    force: float = 0.0
    torque: float = 0.0
    acceleration: float = math.inf

    def check(self, settings: Settings) -> None:
        """Refuses a cell that falls short, and names the key."""
        for key, found, wanted in (
            ("camera.mount", settings.camera.mount, self.camera),
            ("gripper.kind", settings.gripper.kind, self.gripper),
        ):
            if wanted not in (None, found):
                raise InputError(f'{key} must be "{wanted}" for {self.task}, not "{found}"')
        limits = settings.limits
        for name, limit, least in ("force", limits.force, self.force), ("torque", limits.torque, self.torque):
            if limit < least:
                raise InputError(f"limits.{name}, {limit:g}, must be at least {least:g} for {self.task}")
        if limits.acceleration > self.acceleration:
            raise InputError(
                f"limits.acceleration, {limits.acceleration:g}, must be at most {self.acceleration:g} for {self.task}, "
                "or what the gripper holds works loose"
            )


class RealScene:
    """Checks that a cell suits the task, and only then connects to it. Each task adds how to arrange and to judge.

    Attributes:
        needs: The task's.
        limits: The cell's.
        station: Its devices.
        controller: Its arm.
    """

    needs: ClassVar[Needs] = Needs()

    def __init__(self, settings: Settings) -> None:
        self.limits = settings.control_limits()
        self._kinematics, self._tool_from_flange = settings.arm.kinematics, invert(settings.tool.flange_from_tool)
        self.needs.check(settings)
        self._prepare(settings)
        self.station = Station(settings)
        self.controller = self.station.controller

    def _prepare(self, settings: Settings) -> None:
        """Reads the task's own part of the cell file, and raises `InputError` if it is wrong."""

    @property
    def gripper(self) -> Gripper:
        """For a task that `needs` one."""
        assert self.station.gripper is not None
        return self.station.gripper

    def reaches(self, base_from_tool: Pose) -> bool:
        """Whether the arm can take a pose."""
        return self._kinematics.reaches(base_from_tool @ self._tool_from_flange)

    def watch(self, callback: Callable[[], object], ticks: int) -> None:
        """A real arm cannot wait for a picture to be drawn."""

    def draw(self) -> Image:
        """The camera's colour image."""
        return self.station.camera.capture_color()

    def close(self) -> None:
        """Stops the arm and lets go of the devices."""
        self.station.close()
