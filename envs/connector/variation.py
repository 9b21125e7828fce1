"""What differs from one simulated episode to the next."""

import colorsys
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from twincell.envs.connector.panel import ON_TABLE, SOCKET_HEIGHT, SOCKET_PLACE
from twincell.envs.connector.projection import USUAL_MOUNT
from twincell.envs.geometry import Pose, Vector, make_pose, pointing_down
from twincell.envs.ranges import DEGREE, Sampler, Uniform, evenly, in_units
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
        """A copy with a socket `height` (m) tall on any panel, which is lit from the front. See `panel_pose`."""
        if height != SOCKET_HEIGHT:
            raised = make_pose((0.0, 0.0, height - SOCKET_HEIGHT)) @ self.base_from_socket
            return replace(self, base_from_socket=raised).on_panel(base_from_panel)
        if base_from_panel is None:
            return self
        light = replace(self.light, direction=tuple(base_from_panel[:3, :3] @ self.light.direction))
        socket = base_from_panel @ self.base_from_socket
        return replace(self, base_from_socket=socket, base_from_panel=base_from_panel, light=light)

    @classmethod
    def sample(cls, rng: np.random.Generator, sampler: Sampler, tool_from_camera: Pose | None = None) -> "Variation":
        """Draws each quantity evenly from its range. The camera is near its usual mount, unless one is given."""
        shares = rng.random(40).tolist()
        x, y = sampler.draw_all("socket_shift", evenly(shares))
        uniform = evenly(shares[4:])
        yaw = sampler.draw("socket_yaw", in_units(DEGREE, uniform))
        return cls(
            base_from_socket=pointing_down((SOCKET_PLACE[0] + x, SOCKET_PLACE[1] + y, SOCKET_HEIGHT), yaw),
            tool_from_plug=make_pose(sampler.draw_all("grip_error", uniform)),
            tool_from_camera=USUAL_MOUNT @ mount_error(sampler, uniform)
            if tool_from_camera is None
            else tool_from_camera,
            friction=sampler.draw("friction", evenly(shares[14:])),
            **(_look(sampler, evenly(shares[2:4] + shares[15:])) if "hue" in sampler.ranges else {}),
        )


def mount_error(sampler: Sampler, uniform: Uniform) -> Pose:
    """Where the wrist camera truly is, in the frame that its calibration gives it."""
    return make_pose(sampler.draw_all("camera_shift", uniform), sampler.draw_all("camera_turn", uniform))


def _look(sampler: Sampler, uniform: Uniform) -> dict[str, Any]:
    """A `Variation`'s colours and light."""

    def draw(name: str, index: int = 0) -> float:
        return sampler.draw(name, uniform, index)

    def color(index: int, part: str) -> Vector:
        return colorsys.hsv_to_rgb(draw("hue", index), draw("saturation", index), draw(f"{part}_brightness"))

    def lamp(index: int, name: str) -> Vector:
        strength = draw(name)
        return strength * draw("light_tint", 2 * index), strength, strength * draw("light_tint", 2 * index + 1)

    azimuth, elevation = draw("light_azimuth"), sampler.draw("light_elevation", in_units(DEGREE, uniform))
    towards = math.cos(elevation) * math.cos(azimuth), math.cos(elevation) * math.sin(azimuth), math.sin(elevation)
    return {
        "colors": (color(0, "plug"), color(1, "socket"), color(2, "table")),
        "light": Light(direction=towards, color=lamp(0, "lamp_light"), ambient=lamp(1, "ambient_light")),
    }
