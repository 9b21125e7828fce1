"""The connector task's simulated scene."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.spec import Connector
from twincell.envs.connector.variation import Variation
from twincell.envs.control import Limits
from twincell.envs.controller import ControlLoop
from twincell.envs.devices import Image
from twincell.envs.geometry import D435, Array, Pose, displacement, invert, make_pose
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.arm import SimArm, SimForceSensor
from twincell.envs.sim.camera import SimCamera
from twincell.envs.sim.world import Box, World

if TYPE_CHECKING:
    from twincell.envs.connector.picture import ConnectorPicture

CROP = (224, 144, 192)  # left, top and side of the policy's view in the D435's image: 56 mm across at the plug
LIMITS = Limits(low=(-0.3, -0.75, 0.005), high=(0.3, -0.25, 0.4))
_HOVER = 0.0003  # m between plug and face when an episode begins
_SEAT_TOLERANCE = 0.0002  # m
_TABLE = mesh.quad([(-0.7, 0.25, 0), (-0.7, -0.9, 0), (0.7, -0.9, 0), (0.7, 0.25, 0)])


@dataclass(frozen=True, kw_only=True)
class SimulatedCell:
    """The `ConnectorCell` that an env uses when it is given none.

    Attributes:
        randomize: Whether the scene varies and the sensors are noisy.
        substeps: Physics steps per control period.
    """

    randomize: bool = True
    substeps: int = 1

    def open_connector(self, connector: Connector, image_size: int) -> "SimConnectorScene":
        return SimConnectorScene(self, connector, image_size)


class SimConnectorScene:
    """A `ConnectorScene` in PyBullet. Its public attributes are ground truth, and exist in simulation only.

    The plug is part of the tool: the task ends at 30 N, far below the force at which it would slip in a 2F-85.
    """

    insertion_force = 15.0

    def __init__(self, cell: SimulatedCell, connector: Connector, image_size: int) -> None:
        self._randomize, self._connector = cell.randomize, connector
        self._lens = D435.cropped(*CROP, image_size)
        self._renderer = Renderer([parts.plug_mesh(connector), parts.socket_mesh(connector), _TABLE])
        self.world = World(cell.substeps)

    def arrange(self, rng: np.random.Generator, offset: Array, hover: float = _HOVER) -> Pose:
        noise = rng if self._randomize else None
        self.variation = variation = Variation.sample(rng) if self._randomize else Variation()
        on_face = variation.base_from_socket @ invert(variation.tool_from_plug)

        self.world.clear()
        self.world.resolve_torques()
        self.world.add_body(
            parts.socket_boxes(self._connector), variation.base_from_socket, friction=variation.friction
        )
        size, center = parts.plug_box(self._connector)
        plug = Box(size, tuple(center + variation.tool_from_plug[:3, 3]))
        self.arm = SimArm(self.world, [plug], on_face @ make_pose((*offset, -hover)))
        self.sensor = SimForceSensor(self.arm, noise)
        self.camera = SimCamera(self._lens, self.view, noise)
        self.controller = ControlLoop(self.arm, self.sensor, self.world, LIMITS)

        self._renderer.poses[1] = variation.base_from_socket
        self._renderer.tints[:] = variation.colors
        self._renderer.light = variation.light
        return on_face @ make_pose((0.0, 0.0, self._connector.depth))

    def view(self) -> tuple[Renderer, Pose]:
        """The scene as it stands, and the pose of the wrist camera."""
        self._renderer.poses[0] = self.plug_pose()
        return self._renderer, self.arm.state().pose @ self.variation.tool_from_camera

    def plug_pose(self) -> Pose:
        """`base_from_plug`."""
        return self.world.pose_of(self.arm.body) @ self.variation.tool_from_plug

    def look(self) -> Image:
        return self.camera.capture().color

    def is_seated(self) -> bool:
        inserted = displacement(self.variation.base_from_socket, self.plug_pose())[2]
        return bool(inserted > self._connector.depth - _SEAT_TOLERANCE)

    def draw(self) -> Image:
        # Not through the camera, whose noise would use up the episode's random numbers.
        renderer, base_from_camera = self.view()
        policy_view = renderer.render(self._lens, base_from_camera).color
        return self._picture.draw(self.variation, self.world.pose_of(self.arm.body), policy_view)

    def close(self) -> None:
        self.world.close()

    @cached_property
    def _picture(self) -> "ConnectorPicture":
        # Imported and built on first use: most envs are never drawn.
        from twincell.envs.connector.picture import ConnectorPicture

        return ConnectorPicture(self._connector)
