"""The connector task's simulated scene."""

from dataclasses import replace

import numpy as np

from twincell.envs.connector import bullet, parts, search
from twincell.envs.connector.dynamics import PlugArm, PlugLoop, Socket
from twincell.envs.connector.env import ConnectorSearchEnv
from twincell.envs.connector.picture import ConnectorPicture
from twincell.envs.connector.plug import Plug, offset_pose
from twincell.envs.connector.section import Grip
from twincell.envs.connector.spec import Connector
from twincell.envs.connector.variation import Variation
from twincell.envs.connector.view import ConnectorView
from twincell.envs.connector.wide.view import WideView
from twincell.envs.control import BEST_PLANT, Limits, Plant
from twincell.envs.devices import Image, Mount
from twincell.envs.geometry import Array, Pose, compose, invert, make_pose
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.robot import SimRobot
from twincell.envs.sim.world import World
from twincell.envs.task import SimulatedCell

# The floor lies below the deepest seat, by more than the grip varies.
LIMITS = Limits(low=(-0.3, -0.75, 0.002), high=(0.3, -0.25, 0.4))
_ROOM = 0.45  # m of workspace to each side of a socket on a panel, which holds the gripper however it is turned
_HOVER = 0.0003  # m between plug and face when an episode begins


def open_scene(env: ConnectorSearchEnv, cell: SimulatedCell) -> "SimConnectorScene":
    """The scene for the env's `physics`."""
    return (BulletConnectorScene if env.physics == "pybullet" else SimConnectorScene)(env, cell)


def _limits_for(connector: Connector) -> Limits:
    """`LIMITS`, with a floor that lets the push reach the seat on the softest arm."""
    floor = connector.socket_height - connector.depth - connector.insertion_force / BEST_PLANT.stiffness - 0.0015
    return replace(LIMITS, low=(*LIMITS.low[:2], min(LIMITS.low[2], round(floor, 6))))


class SimConnectorScene:
    """A simulated `ConnectorScene`. Its public attributes are ground truth, and exist in simulation only.

    The plug is part of the tool: the task ends at 30 N, far below the force at which it would slip in a 2F-85.
    """

    is_plain_data = True
    robot: SimRobot

    def __init__(self, env: ConnectorSearchEnv, cell: SimulatedCell) -> None:
        self._sampler, self._substeps, self._image_size = env.sampler, cell.substeps or 1, env.image_size
        self._panel, self._limits = env.base_from_panel, _limits_for(env.connector)
        self._height = env.connector.socket_height
        if self._panel is not None:
            x, y, z = Variation().on_panel(self._panel, self._height).base_from_socket[:3, 3].round(6).tolist()
            low, high = (x - _ROOM, y - _ROOM, LIMITS.low[2]), (x + _ROOM, y + _ROOM, z + _ROOM)
            self._limits = replace(LIMITS, low=low, high=high)
        self.fit(env.connector)
        self.set_plant(cell.plant)

    def set_plant(self, plant: Plant) -> None:
        """Changes the arm's stiffness and latency, from the next `lay_out`."""
        self._plant = plant

    def fit(self, connector: Connector) -> None:
        """Changes the plug and the socket, from the next `lay_out`."""
        self._connector, self.depth = connector, connector.depth
        if self._sampler.given and self._panel is None:
            self._limits = _limits_for(connector)
        if self._sampler.preset != "wide":
            self._take(ConnectorView(connector, self._image_size, self._sampler))

    def _take(self, view: ConnectorView) -> None:
        self._view, self._fit = view, view.fit()
        self._flange_from_tool = parts.flange_from_tool(view.grip)

    def reset(self, rng: np.random.Generator, connector: Connector, offset: Array) -> Plug:
        plug = self.prepare(rng, connector, offset)
        plug.touch(offset)
        return plug

    def prepare(self, rng: np.random.Generator, connector: Connector, offset: Array) -> Plug:
        """`reset`, up to its first motion."""
        if connector is not self._connector:
            self.fit(connector)
        seated = self.lay_out(rng, offset)
        return Plug(self.robot, seated, self.depth, connector.insertion_force, len(offset) > 2, connector.lead_in)

    def lay_out(self, rng: np.random.Generator, offset: Array, hover: float = _HOVER) -> Pose:
        """Draws a scene with the plug at `offset`, `hover` (m) above the face. Returns the seated `base_from_tool`."""
        sampler = self._sampler
        noise = rng if sampler.varies else None
        if sampler.preset == "wide":
            self._take(WideView(rng, self._connector, self._image_size, sampler=sampler))
        variation = self._view.vary(rng) if noise else Variation()
        self.variation = variation = variation.on_panel(self._panel, self._height)
        on_face = variation.base_from_socket @ variation.tilt @ invert(variation.tool_from_plug)
        fit = self._fit.gripped_at(variation.tool_from_plug[:3, 3])
        self._build(
            Socket(fit, variation.base_from_socket, variation.friction), on_face @ offset_pose(offset, -hover), noise
        )
        mount, grain = Mount(True, variation.tool_from_camera), sampler.draw("image_noise")
        self._camera = self.robot.add_camera(self.view, mount, self._view.intrinsics, noise, grain=grain)
        self._view.dress(variation)
        self.projection = self._view.projection
        self._picture: ConnectorPicture | None = None
        return on_face @ make_pose((0.0, 0.0, self.depth))

    def view(self) -> Renderer:
        """The scene as it stands."""
        self._view.place_plug(self.plug_pose())
        return self.renderer

    @property
    def renderer(self) -> Renderer:
        """What draws the scene, with the plug wherever it was last drawn."""
        return self._view.renderer

    @property
    def grip(self) -> Grip:
        """Where the fingers hold the plug."""
        return self._view.grip

    def rearrange(self, variation: Variation) -> None:
        """Shows the parts elsewhere than `lay_out` put them."""
        self.variation = variation
        self._view.dress(variation)

    def plug_pose(self) -> Pose:
        """`base_from_plug`."""
        return compose(self.robot.arm.tool_pose(), self.variation.tool_from_plug)

    def capture(self) -> Image:
        return self._camera.capture().color

    def skip_capture(self) -> None:
        """Goes on as `capture` does, and draws nothing."""
        self._camera.skip()

    def measure_seat(self, plug: Plug) -> Array | None:
        return np.zeros(len(plug.offset)) if self.is_seated() else None

    def is_seated(self) -> bool:
        """Whether the plug's tip is in the hole, and at its bottom."""
        return search.is_seated(self.seat(), self.robot.arm.tool_pose())

    def seat(self) -> search.Seat:
        """Where the parts truly are, and their sizes."""
        lengths = self._connector.width, self._connector.height, self._connector.play, self.depth
        return search.Seat(self.variation.base_from_socket, self.variation.tool_from_plug, *map(float, lengths))

    def render(self) -> Image:
        # Built on first use: most envs are never drawn.
        self._picture = self._picture or ConnectorPicture(self._view, self.variation, self._panel is not None)
        return self._picture.draw(self.variation, self.robot.arm.tool_pose(), self._camera.render().color)

    def close(self) -> None:
        pass

    def _build(self, socket: Socket, base_from_tool: Pose, noise: np.random.Generator | None) -> None:
        arm = PlugArm(base_from_tool, socket, self._substeps, self._plant)
        self.robot = SimRobot(
            arm,
            arm,
            self._limits,
            noise=noise,
            sampler=self._sampler,
            flange_from_tool=self._flange_from_tool,
            loop=PlugLoop,
        )


class BulletConnectorScene(SimConnectorScene):
    """The same scene in a PyBullet `world`, to which other bodies and forces can be added after each `reset`."""

    is_plain_data = False

    def __init__(self, env: ConnectorSearchEnv, cell: SimulatedCell) -> None:
        super().__init__(env, cell)
        self.world = World(self._substeps)

    def close(self) -> None:
        self.world.close()

    def _build(self, socket: Socket, base_from_tool: Pose, noise: np.random.Generator | None) -> None:
        grip, self.world.plant = self.variation.tool_from_plug, self._plant
        arm, self.move_socket = bullet.build(self.world, self._connector, socket, grip, base_from_tool)
        self.robot = SimRobot(
            self.world, arm, self._limits, noise=noise, sampler=self._sampler, flange_from_tool=self._flange_from_tool
        )
