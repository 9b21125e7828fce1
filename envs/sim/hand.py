"""A simulated parallel gripper whose fingers are bodies, so that friction alone holds what they close on."""

import itertools

from twincell.envs.control import RATE
from twincell.envs.devices import GripperState
from twincell.envs.geometry import Pose
from twincell.envs.sim.arm import INERTIA, MASS, SimArm
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.gripper import SPEED, STROKE
from twincell.envs.sim.world import Box, World

PAD = (0.008, 0.022, 0.06)  # m along the tool's axes; the fingers close along x
_PALM = Box((0.12, 0.075, 0.09), (0.0, 0.0, -PAD[2] - 0.045))
# A geared finger feels this heavy. A light one would also keep the solver from building up the squeeze within a step.
_FINGER_MASS = 0.4  # kg
_SPINNING_FRICTION = 0.01  # m: a rubber pad resists twisting, without which tools pivot out of any off-centre grasp
_STOPPED_SPEED, _STOPPED_TICKS = 0.01, 4  # m/s of the gap
_BLOCKED = 0.003  # m short of the goal
_RELEASED = 0.003  # m of opening, after which the pads have left what they held


class SimHand:
    """A `Gripper` on a `SimArm`, whose tool centre point lies between the fingertips. It starts open and at rest.

    Args:
        world: Where it works.
        base_from_tool: Where it starts.
        substeps: The least physics steps per control period. With too few, its fingers sink into a light body.

    Attributes:
        body: PyBullet's id.
        arm: What carries it.
        speed: At which the next command changes the gap (m/s).
    """

    stroke, speed = STROKE, SPEED

    def __init__(self, world: World, base_from_tool: Pose, substeps: int = 10) -> None:
        self._world, client = world, world.client
        world.refine(substeps)
        fingers = [world.box_shape([Box(PAD, (side * PAD[0] / 2, 0.0, -PAD[2] / 2))]) for side in (-1, 1)]
        palm = world.box_shape([_PALM])
        self.body = body = world.add_sliders(
            palm, MASS - 2 * _FINGER_MASS, fingers, _FINGER_MASS, [(-1, 0, 0), (1, 0, 0)]
        )
        pybullet.changeDynamics(body, -1, localInertiaDiagonal=[INERTIA] * 3, physicsClientId=client)
        for finger in (0, 1):
            pybullet.resetJointState(body, finger, STROKE / 2, physicsClientId=client)
            pybullet.changeDynamics(
                body, finger, lateralFriction=1.0, spinningFriction=_SPINNING_FRICTION, frictionAnchor=1,
                physicsClientId=client,
            )  # fmt: skip
        # One motor drives both fingers, which keeps a grasp centred.
        gear = pybullet.createConstraint(
            body, 0, body, 1, pybullet.JOINT_GEAR, (1, 0, 0), (0, 0, 0), (0, 0, 0), physicsClientId=client
        )
        pybullet.changeConstraint(gear, gearRatio=-1, erp=0.2, maxForce=2000, physicsClientId=client)
        world.set_pose(body, base_from_tool)
        self.arm = SimArm(world, body, base_from_tool)
        self._releasing, self._clear_at = set[int](), 0.0
        self.command(STROKE, 40.0)
        world.observers.append(self._follow)

    @property
    def moving(self) -> bool:
        """Whether the fingers have yet to stop since `command`. Fingers that chatter count as stopped after 2 s."""
        return self._still < _STOPPED_TICKS and self._ticks < 2 * RATE

    def command(self, width: float, force: float) -> None:
        self._goal, self._gap, self._still, self._ticks = min(width, STROKE), self.width(), 0, 0
        self._release(self._goal > self._gap + _RELEASED)
        for finger in (0, 1):
            pybullet.setJointMotorControl2(
                self.body, finger, pybullet.POSITION_CONTROL, self._goal / 2,
                force=force, positionGain=0.3, maxVelocity=self.speed / 2, physicsClientId=self._world.client,
            )  # fmt: skip

    def width(self) -> float:
        """The gap between the pads (m)."""
        left, right = pybullet.getJointStates(self.body, (0, 1), self._world.client)
        return float(left[0] + right[0])

    def state(self) -> GripperState:
        width = self.width()
        return GripperState(width, width > self._goal + _BLOCKED, self.moving)

    def _follow(self) -> None:
        if self.moving:
            self._gap, before = self.width(), self._gap
            self._still = self._still + 1 if abs(self._gap - before) * RATE < _STOPPED_SPEED else 0
            self._ticks += 1
        if self._releasing and self._gap > self._clear_at:
            self._release(False)

    def _release(self, begins: bool) -> None:
        """Begins or ends a moment in which the opening pads do not collide with what they squeezed.

        Where a pad's edge has dug into a twisted tool, PyBullet can give a contact whose normal is reversed. That
        hooks the pad, so that no force would open it.
        """
        client, squeezed = self._world.client, set[int]()
        if begins:
            left, right = (
                {each[2] for each in pybullet.getContactPoints(self.body, linkIndexA=finger, physicsClientId=client)}
                for finger in (0, 1)
            )
            squeezed = {body for body in left & right if pybullet.getDynamicsInfo(body, -1, client)[0]}
            squeezed |= self._releasing
        for body, finger in itertools.product(self._releasing ^ squeezed, (0, 1)):
            pybullet.setCollisionFilterPair(self.body, body, finger, -1, not begins, client)
        if not self._releasing:
            self._clear_at = self._gap + _RELEASED
        self._releasing = squeezed
