"""What `FruitGrasp-v0` needs from a world."""

from typing import NamedTuple, Protocol

import numpy as np

from twincell.envs.devices import Frame
from twincell.envs.fruit import spec
from twincell.envs.geometry import Array, Pose, Vector, invert, moved, pointing_down
from twincell.envs.skills.drop_off import DropOff
from twincell.envs.task import Info, Scene


class Area(NamedTuple):
    """The part of the table that is to be cleared: its corners (x, y) and its height, in the base frame (m)."""

    low: tuple[float, float]
    high: tuple[float, float]
    table: float

    def contains(self, points: Array) -> np.ndarray:
        """Whether points (... × 2 or more) lie over it."""
        return np.asarray(((points[..., :2] >= self.low) & (points[..., :2] <= self.high)).all(axis=-1))

    def shrunk(self, margin: float) -> "Area":
        """The part of it that is a margin (m) inside its border."""
        (left, near), (right, far) = self.low, self.high
        return Area((left + margin, near + margin), (right - margin, far - margin), self.table)


class Mix(NamedTuple):
    """How a table departs from an even draw of fruit on the bare table. A real cell obeys only `container`.

    Attributes:
        container: One of `spec.CONTAINERS` in which the fruit is piled, or None.
        oddments: About half of the objects are of any shape.
        alike: The fruit is all of one kind. Long ones then lie side by side, which leaves the fingers little room.
    """

    container: str | None = None
    oddments: bool = False
    alike: bool = False


class Weights(NamedTuple):
    """What the wrist felt of an attempt (N), with the gripper at rest above the bin and touching nothing.

    Attributes:
        carried: How much heavier it arrived than it had left.
        released: How much lighter it was after it had let go in the bin.
    """

    carried: float = 0.0
    released: float = 0.0


def drop_off_at(position: Vector, table: float) -> DropOff:
    """The task's bin, where the fingertips let go at a position, on a table at a height (m, base frame)."""
    park = pointing_down((*position[:2], table + spec.TRAVEL_HEIGHT))
    return DropOff(pointing_down(position), park, spec.TRAVEL_SPEED, spec.LOWERING_SPEED, spec.TOUCH_FORCE)


class FruitScene(Scene, Protocol):
    """A soft gripper, a table of fruit under a fixed camera, and a bin, over which the gripper waits.

    Attributes:
        base_from_camera: As calibrated, and so not exact.
        area: Where fruit is grasped.
        drop_off: Where it is taken.
        piled: Whether the fruit of the last `reset` is in a container.
        top: How far the tallest object stood above the table at the last `capture` (m).
        lost: How many of this table's fruit had then left the area without reaching the bin.
        weighing: How many readings each weighing of the present attempt must take.
        can_rewind: Whether it has `rewind`.
    """

    base_from_camera: Pose
    area: Area
    drop_off: DropOff
    piled: bool
    top: float
    lost: int
    weighing: int
    can_rewind: bool

    def reset(self, rng: np.random.Generator, count: int, mix: Mix) -> Info:
        """Lays out so many fruit, and returns what only this world knows of them: their `count`, if fewer fit."""

    def capture(self) -> Frame:
        """A new frame of the table at rest, with the env's intrinsics."""

    def rewind(self) -> None:
        """Puts every fruit back as it was at the last `capture`."""

    def outline(self, position: Array) -> Array:
        """Points (n × 2) that bound what a gripper would take up at a position, both in the base frame (m).

        A simulation gives none, since nothing stands outside its workspace.
        """

    def aim(self, grasp: spec.Grasp, base_from_tool: Pose | None) -> None:
        """Starts to measure an attempt, which has no pose if it was refused."""

    def check_success(self, weights: Weights) -> str | None:
        """Names an attempt's failure, unless exactly one fruit reached the bin. The fingers are then empty."""

    def info(self) -> Info:
        """What only this world knows of the attempt."""

    def is_clear(self) -> bool:
        """Whether the area was bare at the last `capture`."""


def held_at(scene: FruitScene, base_from_tool: Pose) -> Array:
    """`Robot.held` for a grasp."""
    outline = scene.outline(base_from_tool[:2, 3])
    return moved(np.insert(outline, 2, base_from_tool[2, 3], axis=1), invert(base_from_tool))
