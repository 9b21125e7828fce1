"""Takes what a gripper holds to a bin, weighs it with the wrist, and lets it go."""

from typing import NamedTuple

import numpy as np

from twincell.envs.control import RATE, Setpoint
from twincell.envs.controller import HISTORY
from twincell.envs.errors import MotionFault
from twincell.envs.geometry import Pose, at_height
from twincell.envs.robot import Robot
from twincell.envs.skills import grasping, moves


class DropOff(NamedTuple):
    """A bin, above which a gripper that points down waits.

    Attributes:
        release: The `base_from_tool` at which it lets go.
        park: The one straight above that, at a height that clears everything.
        speed: Of travel (m/s).
        lowering_speed: Into the bin (m/s).
        touch_force: What ends the lowering early, as on the bin's contents (N).
    """

    release: Pose
    park: Pose
    speed: float
    lowering_speed: float
    touch_force: float

    def withdraw(self, robot: Robot) -> None:
        """Rises straight up, travels to `park`, and waits for what it holds to stop swinging."""
        moves.relax(robot)
        # An arm that was left higher up crosses at that height, and comes down only over the bin.
        height = max(robot.controller.read().pose[2, 3], self.park[2, 3])
        moves.rise(robot, height, self.speed)
        moves.cross(robot, at_height(self.park, height), self.speed)
        if height > self.park[2, 3] + moves.TOLERANCE and moves.descend(robot, self.park):
            raise robot.controller.halt(MotionFault("the gripper met something high above the bin; clear its path"))
        moves.rest(robot, RATE // 4)

    def put_down(self, robot: Robot) -> None:
        """Goes down from `park`, as far as the bin's contents allow, lets go, and comes back."""
        grasping.lower(robot, self.release, self.lowering_speed, self.touch_force)
        grasping.release(robot, 0.0)
        self.withdraw(robot)


def weigh(robot: Robot, readings: int) -> float:
    """Stays still for so many readings of 96 ms each, and returns the mean downward force on the tool (N)."""
    still = Setpoint(pose=robot.controller.read().pose, speed=0.0)
    forces = [robot.controller.run(still, HISTORY).wrench[:, :3] for _ in range(readings)]
    return -float(np.mean(forces, axis=(0, 1)) @ still.pose[2, :3])
