"""What the connector task needs from a world."""

from typing import Protocol, runtime_checkable

import numpy as np

from twincell.envs.connector.spec import Connector
from twincell.envs.controller import Controller
from twincell.envs.devices import Image
from twincell.envs.geometry import Array, Pose
from twincell.envs.task import Scene


class ConnectorScene(Scene, Protocol):
    """A plug in the gripper, whose tip is the tool centre point, and a socket."""

    @property
    def controller(self) -> Controller:
        """The arm, as of the last `arrange`."""

    @property
    def insertion_force(self) -> float:
        """What it takes to seat the plug (N)."""

    @property
    def depth(self) -> float:
        """How far the plug travels from the socket's face to its seat (m)."""

    def arrange(self, rng: np.random.Generator, offset: Array) -> Pose:
        """Leaves the plug at rest just clear of the socket's face, `offset` (m, tool x and y) from the hole.

        A third number in `offset` turns the tool about its z axis (rad).

        Returns:
            `base_from_tool` when the plug is seated: the pose that a user teaches on a real cell.
        """

    def look(self) -> Image:
        """The square view of the plug and socket that the policy gets."""

    def is_seated(self) -> bool:
        """Whether the plug is all the way in."""


@runtime_checkable
class ConnectorCell(Protocol):
    """Plain data that describes a cell, simulated or real."""

    def open_connector(self, connector: Connector, image_size: int) -> ConnectorScene:
        """Connects to the cell."""
