"""The one simulated world behind every stand-in, and the truth about it."""

import math

import numpy as np

from twincell.envs.connector import parts
from twincell.envs.connector.simulation import SimulatedCell
from twincell.envs.connector.spec import CATALOGUE
from twincell.envs.control import PERIOD
from twincell.envs.geometry import D435, Array, Pose, invert, pointing_down
from twincell.envs.kinematics import UR5, UR5E
from twincell.envs.render.renderer import Renderer
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.gripper import SimGripper
from twincell.envs.sim.world import Box, pose_to_bullet
from twincell.real_robot.commissioning.board import Board
from twincell.real_robot.virtual.board import board_mesh
from twincell.real_robot.virtual.camera import StreamingCamera

PAYLOAD, CENTER_OF_MASS = 1.2, (0.004, 0.006, 0.06)  # kg, and m in the flange's frame; our choices

_FIXED_CAMERA = pointing_down((0.0, -0.5, 0.75))
_STILL, _STILL_TURN = 0.001, 0.01  # m/s and rad/s below which the arm counts as stopped
_EXCESS_FORCE = (27.5, 27.5, 39.0)  # N: past the default limit, and inside each axis's range


class VirtualWorld:
    """The connector task's scene, laid out once, with what only a real cell has: joints, weight and a board.

    Args:
        model: The arm's.
        camera_mount: `"wrist"` or `"fixed"`.
        seed: Draws the layout, colours, light and noise.

    Attributes:
        faults: The names of the faults in force.
        time: The virtual controller's clock (s), which counts control periods.
        moved_at: When the arm last moved.
        seated: `base_from_tool` with the plug seated.
        camera_pose: `flange_from_camera` on the wrist, or `base_from_camera`.
        board_pose: While the calibration board is out: `base_from_board`, or with a fixed camera `flange_from_board`.
    """

    def __init__(self, model: str, camera_mount: str, seed: int) -> None:
        self.model, self.camera_mount = model, camera_mount
        self.kinematics = UR5E if model == "UR5e" else UR5
        self.flange_from_tool = parts.FLANGE_FROM_TOOL
        # The sensors' noise is drawn as time passes, so the operator's choices need a stream of their own to repeat.
        rng, self.rng = np.random.default_rng(seed), np.random.default_rng([seed, 1])
        self.connector = CATALOGUE["power"]
        self.scene = scene = SimulatedCell().open_connector(self.connector, 64)
        self.seated = scene.arrange(rng, np.zeros(2), hover=0.02)
        scene.world.add_body([Box((2.0, 2.0, 0.1), (0.0, 0.0, -0.05))], np.eye(4), friction=0.5)
        scene.world.actuators.append(self._apply_push)
        self.arm, self.gripper = scene.arm, SimGripper(scene.world, self.connector.height)
        self.camera = StreamingCamera(D435, self._view, rng)
        on_wrist = self.flange_from_tool @ scene.variation.tool_from_camera
        self.camera_pose = on_wrist if camera_mount == "wrist" else _FIXED_CAMERA
        self.board_pose: Pose | None = None
        self._board = Renderer([board_mesh(Board())])
        self.faults: set[str] = set()
        self.time = self.moved_at = self._push_until = 0.0
        self._push, self._force = np.zeros(3), np.zeros(3)
        self.joints = self.kinematics.inverse(self.base_from_flange())

    def base_from_flange(self) -> Pose:
        """Where the arm's encoders put the flange."""
        return self.arm.state().pose @ invert(self.flange_from_tool)

    def step(self) -> None:
        """Lets one control period pass."""
        self.scene.world.wait()
        self.time += PERIOD
        velocity = self.arm.state().velocity
        if velocity.any():
            self.joints = next(iter(self.kinematics.solutions(self.base_from_flange(), self.joints)), self.joints)
        if math.hypot(*velocity[:3]) > _STILL or math.hypot(*velocity[3:]) > _STILL_TURN:
            self.moved_at = self.time

    def load_at(self, flange_from_sensor: Pose) -> Array:
        """What a sensor there feels, in its own frame: contact, the tool's weight and noise."""
        base_from_tool, base_from_flange = self.arm.state().pose, self.base_from_flange()
        base_from_sensor = base_from_flange @ flange_from_sensor
        force, torque = self.scene.sensor.read().reshape(2, 3) @ base_from_tool[:3, :3].T
        weight = np.array([0.0, 0.0, -9.81 * PAYLOAD])
        points = np.array([base_from_tool[:3, 3], (base_from_flange @ (*CENTER_OF_MASS, 1.0))[:3]])
        torque += np.cross(points - base_from_sensor[:3, 3], [force, weight]).sum(axis=0)
        return np.ravel(np.array([force + weight, torque]) @ base_from_sensor[:3, :3])

    def push(self, force: Array, seconds: float) -> None:
        """Pushes on the tool centre point (N, base frame) for a while."""
        self._push, self._push_until = force, self.time + seconds

    def place(self, base_from_tool: Pose) -> None:
        """Puts the arm somewhere, at rest, as a person who guides it does."""
        self.joints = self.kinematics.inverse(base_from_tool @ invert(self.flange_from_tool))
        self.arm.servo(base_from_tool)
        self.arm.stop()
        position, orientation = pose_to_bullet(base_from_tool)
        pybullet.resetBasePositionAndOrientation(self.arm.body, position, orientation, self.scene.world.client)

    def _apply_push(self) -> None:
        wanted = _EXCESS_FORCE if "excess_force" in self.faults else self._push * (self.time < self._push_until)
        # A push builds up over a few periods. A step would ring the wrist to nearly twice its size.
        self._force += 0.25 * (wanted - self._force)
        at = self.scene.world.pose_of(self.arm.body)[:3, 3]
        pybullet.applyExternalForce(self.arm.body, -1, self._force, at, pybullet.WORLD_FRAME, self.scene.world.client)

    def _view(self) -> tuple[Renderer, Pose]:
        flange, wrist = self.base_from_flange(), self.camera_mount == "wrist"
        base_from_camera = flange @ self.camera_pose if wrist else self.camera_pose
        if self.board_pose is None:
            return self.scene.view()[0], base_from_camera
        self._board.poses[0] = self.board_pose if wrist else flange @ self.board_pose
        return self._board, base_from_camera
