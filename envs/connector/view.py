"""What the wrist camera sees of a simulated plug and socket."""

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.plug import offset_pose
from twincell.envs.connector.projection import CROP
from twincell.envs.connector.spec import Connector
from twincell.envs.connector.variation import Variation
from twincell.envs.devices import Image, Mount
from twincell.envs.geometry import Array, invert
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.camera import SimCamera

_TABLE = mesh.quad([(-0.7, 0.25, 0), (-0.7, -0.9, 0), (0.7, -0.9, 0), (0.7, 0.25, 0)])


class ConnectorView:
    """The parts as the policy's camera draws them.

    Attributes:
        lens: The policy's crop of the camera.
        renderer: Its first mesh is the plug.
    """

    def __init__(self, connector: Connector, image_size: int) -> None:
        self.lens = D435.cropped(*CROP, image_size)
        self.renderer = Renderer([parts.plug_mesh(connector), parts.socket_mesh(connector), _TABLE])

    def dress(self, variation: Variation) -> None:
        """Takes an episode's socket pose, colours and light."""
        self.renderer.poses[1:] = variation.base_from_socket, variation.base_from_panel
        self.renderer.tints[:] = variation.colors
        self.renderer.light = variation.light

    def pose(self, rng: np.random.Generator, offset: Array) -> Image:
        """A picture of a new random scene, with the plug resting at `offset`. Without physics, it is quick."""
        self.dress(variation := Variation.sample(rng))
        self.renderer.poses[0] = base_from_plug = variation.base_from_socket @ offset_pose(offset, 0.0)
        base_from_camera = base_from_plug @ invert(variation.tool_from_plug) @ variation.tool_from_camera
        return SimCamera(self.lens, lambda: self.renderer, Mount(False, base_from_camera), noise=rng).capture().color
