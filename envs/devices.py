"""What a cell is made of. The simulation and the hardware drivers both implement these protocols.

Devices exchange plain data in SI units, in the frames of `twincell.envs.geometry`, and hand out arrays that they
never change afterwards. A device that cannot answer in time raises a `CellFault`.
"""

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from twincell.envs.geometry import Array, Intrinsics, Pose

Image: TypeAlias = NDArray[np.uint8]


class ArmState(NamedTuple):
    """What the arm's encoders say.

    Attributes:
        pose: `base_from_tool`.
        velocity: Linear (m/s), then angular (rad/s) velocity of the tool, along the tool's axes.
    """

    pose: Pose
    velocity: Array


class GripperState(NamedTuple):
    """The gap between the fingers (m), and whether an object stopped them from closing: None if it cannot tell."""

    width: float
    holding: bool | None


class Frame(NamedTuple):
    """One picture.

    Attributes:
        color: RGB, height × width × 3.
        depth: Metres along the camera's z axis, aligned to `color`; 0 where there is no reading.
    """

    color: Image
    depth: NDArray[np.float32]


class Arm(Protocol):
    """A position-controlled arm. Only the control loop commands it."""

    def state(self) -> ArmState:
        """The newest measurement."""

    def servo(self, base_from_tool: Pose) -> None:
        """Heads for a nearby pose during the next control period, without waiting."""

    def stop(self) -> None:
        """Comes to rest where it is."""


class ForceSensor(Protocol):
    """A six-axis sensor at the wrist."""

    def read(self) -> Array:
        """The force (N), then torque (N·m), that the world exerts on the tool, in the tool frame, less the tare.

        Pressing the tool onto a table therefore reads a negative z force.
        """

    def tare(self) -> None:
        """Makes the present load read zero. The arm must be at rest."""


class Gripper(Protocol):
    """A gripper that keeps its grip until told otherwise."""

    def move(self, width: float, force: float) -> None:
        """Moves to `width` (m), squeezing with at most `force` (N), and returns once the fingers have stopped."""

    def state(self) -> GripperState:
        """The newest measurement."""


class Camera(Protocol):
    """An RGB-D camera."""

    @property
    def intrinsics(self) -> Intrinsics:
        """The pinhole model of both images."""

    def capture(self) -> Frame:
        """A frame exposed after this call began, and so after any motion that came before it."""


class Clock(Protocol):
    """The pace of the control loop."""

    def wait(self) -> None:
        """Ends a control period: steps physics in simulation, and sleeps until the next deadline on hardware."""
