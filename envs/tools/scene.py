"""What the tool tasks need from a world."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import numpy as np

from twincell.envs.controller import Reading
from twincell.envs.geometry import Array, Pose
from twincell.envs.task import Info, Scene
from twincell.envs.tools.depth_map import Depth, only_nearest

Variant = Literal["sweep", "hammer"]


class Perception(NamedTuple):
    """An episode as the cell's camera sees it.

    Attributes:
        depth: The top-down map of the tools.
        target: The target frame's x, y, z and yaw in the map frame.
        tool_height: Of their highest point above the table (m).
        target_height: Of the target's (m).
        tools: How many tools were laid out.
        info: What only this world knows, for `reset` to pass on.
    """

    depth: Depth
    target: Array
    tool_height: float
    target_height: float
    tools: int
    info: Info

    def tool_at(self, grasp: Array) -> Depth:
        """The map of the tool that a grasp (x, y, z, yaw) is on. All that shows belongs to one that lies alone."""
        return self.depth if self.tools == 1 else only_nearest(self.depth, grasp[:2])


class ToolScene(Scene, Protocol):
    """A parallel gripper, whose fingertips are the tool centre point; tools on a table; and cans or a peg.

    Attributes:
        base_from_map: Where tools are laid.
        edge: The map's x at the table's edge (m).
        park: The `base_from_tool` at which the gripper waits, out of the camera's view.
        persists: Whether an episode finds the arm as the last one left it, so that each must put its tool away.
        twist: How far a tool may turn in the fingers and still keep inside the workspace (rad).
        grasp: The gripper's x, y, z and yaw (map frame) in this episode's grasp, which the task writes; or None.
    """

    base_from_map: Pose
    edge: float
    park: Pose
    persists: bool
    twist: float
    grasp: Array | None

    def reset(self, rng: np.random.Generator, count: int) -> Perception:
        """Lays out so many new tools and the target, and leaves the gripper open and parked."""

    def info(self) -> Info:
        """What only this world knows of the tool that was taken."""

    def skip_carry(self, base_from_tool: Pose) -> bool:
        """Under the simulator's `shortcuts`, puts the gripper and its tool just above a pose, and returns True."""

    def is_lifted(self) -> bool:
        """After the lift: whether the gripper has the tool, and has it off the table for all that is known."""

    def has_touched(self, at_rest: Reading, reading: Reading) -> bool:
        """Whether the carried tool has touched the target, from readings above its way down and on that way."""

    def check_success(self, stroke: Sequence[Reading], clear_view: Callable[[], None]) -> str | None:
        """After the stroke: None if the target is where it should be, and otherwise the failure's name.

        Args:
            stroke: Readings that cover it, tared with the tool in the gripper.
            clear_view: Lays the tool down and parks the arm, for a scene that must see the target.
        """
