"""What differs from one simulated episode to the next."""

import colorsys
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from twincell.envs.connector.panel import ON_TABLE, SOCKET_HEIGHT, SOCKET_PLACE
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.geometry import Pose, Vector, make_pose, pointing_down
from twincell.envs.render.renderer import Light


@dataclass(frozen=True, kw_only=True)
class Variation:
    """One arrangement of the cell. The defaults are the nominal one.

    Attributes:
        base_from_socket: The middle of the socket's face, with z into the hole.
        base_from_panel: The surface that the socket stands on, with z out of it. By default that is the table.
        tool_from_plug: The plug's tip, which a perfect grip would put at the tool centre point.
        tilt: How the plug is turned from the socket's axes, in an arm that takes the two to be in line.
        tool_from_camera: The wrist camera's mount.
        friction: Between plug and socket.
        colors: RGB of the plug, the socket and the table.
        light: The lighting.
    """

    base_from_socket: Pose = field(default_factory=ON_TABLE.copy)
    base_from_panel: Pose = field(default_factory=lambda: np.eye(4))
    tool_from_plug: Pose = field(default_factory=lambda: np.eye(4))
    tilt: Pose = field(default_factory=lambda: np.eye(4))
    tool_from_camera: Pose = field(default_factory=USUAL_MOUNT.copy)
    friction: float = 0.35
    colors: tuple[Vector, Vector, Vector] = ((0.2, 0.22, 0.27), (0.85, 0.83, 0.76), (0.42, 0.47, 0.5))
    light: Light = field(default_factory=Light)

    def on_panel(self, base_from_panel: Pose | None, height: float = SOCKET_HEIGHT) -> "Variation":
        """The same, with a socket `height` (m) tall on any panel, which is lit from the front. See `panel_pose`."""
        if height != SOCKET_HEIGHT:
            raised = make_pose((0.0, 0.0, height - SOCKET_HEIGHT)) @ self.base_from_socket
            return replace(self, base_from_socket=raised).on_panel(base_from_panel)
        if base_from_panel is None:
            return self
        light = replace(self.light, direction=tuple(base_from_panel[:3, :3] @ self.light.direction))
        socket = base_from_panel @ self.base_from_socket
        return replace(self, base_from_socket=socket, base_from_panel=base_from_panel, light=light)

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Variation":
        """Draws each quantity evenly from its range."""
        draws: Iterator[float] = iter(rng.random(40).tolist())

        def between(least: float, most: float) -> float:
            return least + (most - least) * next(draws)

        def within(most: float) -> Vector:
            return between(-most, most), between(-most, most), between(-most, most)

        def color(darkest: float, lightest: float) -> Vector:
            return colorsys.hsv_to_rgb(between(0, 1), between(0, 0.6), between(darkest, lightest))

        def lamp(dimmest: float, brightest: float) -> Vector:
            strength = between(dimmest, brightest)
            return strength * between(0.9, 1.1), strength, strength * between(0.9, 1.1)

        x, y = (middle + between(-0.05, 0.05) for middle in SOCKET_PLACE)
        azimuth, elevation = between(0, math.tau), math.radians(between(35, 90))
        towards = math.cos(elevation) * math.cos(azimuth), math.cos(elevation) * math.sin(azimuth), math.sin(elevation)
        return cls(
            base_from_socket=pointing_down((x, y, SOCKET_HEIGHT), yaw=math.radians(between(-30, 30))),
            tool_from_plug=make_pose(within(0.001)),
            tool_from_camera=USUAL_MOUNT @ make_pose(within(0.002), within(math.radians(1))),
            friction=between(0.2, 0.5),
            colors=(color(0.1, 0.5), color(0.6, 0.95), color(0.2, 0.7)),
            light=Light(direction=towards, color=lamp(0.4, 0.7), ambient=lamp(0.3, 0.5)),
        )
