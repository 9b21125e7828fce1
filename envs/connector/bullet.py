"""The plug and its socket in PyBullet, where they can share a world with other bodies.

PyBullet carries the body and every other force on it, and `dynamics.step` adds the socket's. PyBullet's own contact
will not do: it pads convex meshes, a part that slides over many pieces catches on their seams, and even between boxes
its torque shows which side the hole is on, as no robot's would.
"""

import functools
from collections.abc import Callable

from twincell.envs.connector import dynamics, parts
from twincell.envs.connector.spec import Connector
from twincell.envs.geometry import Pose
from twincell.envs.sim.arm import SimArm
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.world import GRAVITY, Box, World


def build(
    world: World, connector: Connector, socket: dynamics.Socket, grip: Pose, base_from_tool: Pose
) -> tuple[SimArm, Callable[[Pose], None]]:
    """Empties a world, and puts the parts in it. `grip` is `tool_from_plug`.

    Returns:
        The arm that holds the plug, and a function that moves the socket's solid to a new `base_from_socket`.
    """
    world.clear()
    pybullet.setPhysicsEngineParameter(
        # Contacts pushed fully apart are lost for a step, and a sliding part then rocks from corner to corner.
        contactSlop=1e-5,
        # Load shifts between close contacts over hundreds of iterations, so each step goes on from the last.
        warmStartingFactor=1.0,
        solverResidualThreshold=1e-12,
        physicsClientId=world.client,
    )
    size, center = parts.plug_box(connector)
    # The tool is weightless, as in `dynamics.py`, and other bodies are not: new gravity passes a sleeping body by.
    pybullet.setGravity(0.0, 0.0, 0.0, world.client)
    arm = SimArm(world, [Box(size, tuple(center + grip[:3, 3]))], base_from_tool)
    activate = functools.partial(pybullet.changeDynamics, arm.body, -1, physicsClientId=world.client)
    activate(activationState=pybullet.ACTIVATION_STATE_SLEEP)
    pybullet.setGravity(0.0, 0.0, -GRAVITY, world.client)
    activate(activationState=pybullet.ACTIVATION_STATE_DISABLE_SLEEPING)
    return arm, _OutlineContact(world, arm.body, socket).move


class _OutlineContact:
    """Keeps a body's plug out of a socket that PyBullet does not know of, by taking again each step that meets it."""

    def __init__(self, world: World, body: int, socket: dynamics.Socket) -> None:
        self._body, self._client, self._socket, self._timestep = body, world.client, socket, world.timestep
        world.actuators.append(self._remember)
        world.constraints.append(self._correct)

    def move(self, base_from_socket: Pose) -> None:
        self._socket = self._socket._replace(pose=base_from_socket)

    def _remember(self) -> None:
        self._before = pybullet.getBasePositionAndOrientation(self._body, self._client)

    def _correct(self) -> None:
        body, client = self._body, self._client
        free = (*self._before, *pybullet.getBaseVelocity(body, client))
        (position, orientation, linear, angular), touched = dynamics.step(free, self._socket, self._timestep)
        if touched:
            pybullet.resetBasePositionAndOrientation(body, position, orientation, client)
            pybullet.resetBaseVelocity(body, linear, angular, client)
