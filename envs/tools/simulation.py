"""The tool tasks' simulated scene."""

import math
from collections.abc import Callable, Sequence

import cv2
import numpy as np

from twincell.envs.control import RATE, Limits
from twincell.envs.controller import Reading
from twincell.envs.devices import Image
from twincell.envs.geometry import Array, Pose, at_height, invert, look_at, make_pose, moved, pointing_down
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robots.cameras import D435
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.camera import miscalibration
from twincell.envs.sim.depth_noise import DepthBias, add_depth_noise
from twincell.envs.sim.gripper_model import FINGERTIP_DISTANCE
from twincell.envs.sim.hand import SimHand
from twincell.envs.sim.robot import SimRobot, SimScene
from twincell.envs.sim.world import Box
from twincell.envs.task import SimulatedCell
from twincell.envs.tools import depth_map
from twincell.envs.tools.env import ToolEnv
from twincell.envs.tools.generator import random_tool
from twincell.envs.tools.overview import ToolOverview
from twincell.envs.tools.scene import Layout
from twincell.envs.tools.spec import ACCELERATION, MAP_SPAN, TABLE_DEPTH, frame_at
from twincell.envs.tools.targets import EDGE, Cans, Peg, Target

BASE_FROM_MAP = make_pose((0.0, -0.5, 0.0), (0.0, 0.0, math.pi))
FLANGE_FROM_TOOL = make_pose((0.0, 0.0, FINGERTIP_DISTANCE))
PARKED = pointing_down((0.4, -0.2, 0.25), math.pi)  # out of the camera's view of the map and the target
# The virtual cell's too. The loads are inside the range of its Net F/T.
LIMITS = Limits(
    low=(-0.8, -1.0, 0.003), high=(0.55, -0.1, 0.45),
    speed=0.5, angular_speed=1.0, acceleration=ACCELERATION, force=200.0, torque=19.0,
)  # fmt: skip
TABLE = Box((0.7 + EDGE, 1.15, 0.04), ((0.7 - EDGE) / 2, -0.325, -0.02))  # base frame
_TABLE_MESH = mesh.box(*TABLE)

_CAMERA = np.array([0.09, 0.0, 1.0])  # m, map frame
_CAMERA_SHIFT = np.array([0.06, 0.06, 0.08])  # m either way
_TARGET_ERROR = 0.002  # m, standard deviation
_CLEARANCE = 0.002  # m


class SimToolScene(SimScene):
    """A `ToolScene` in PyBullet. `tool`, `target`, `touched`, `shape_pose` and `world` are ground truth."""

    base_from_map, edge, park, persists, substeps = BASE_FROM_MAP, EDGE, PARKED, False, 2
    grasp: Array | None = None

    def __init__(self, env: ToolEnv, cell: SimulatedCell) -> None:
        super().__init__(env, cell)
        self._randomize, self._tools, self._variant, self._size = env.randomize, env.tools, env.variant, env.image_size
        self._shortcuts = cell.shortcuts

    def reset(self, rng: np.random.Generator) -> Layout:
        self._lay_out(rng)
        map_from_camera, error, target = self.overhead(None), np.eye(4), self.target.xyz_yaw.copy()
        if self._randomize:
            map_from_camera, error = self.overhead(rng), miscalibration(rng)
            target[:2] += rng.normal(0, _TARGET_ERROR, 2)
        # Only the part of the camera's image that shows the map is drawn.
        side = int(1.08 * MAP_SPAN * D435.fx / map_from_camera[2, 3])
        left, top = (D435.project(invert(map_from_camera)[:3, 3]) - side / 2).astype(int).tolist()
        intrinsics = D435.cropped(left, top, side, side)
        depth = self.view().render(intrinsics, BASE_FROM_MAP @ map_from_camera, antialias=False).depth
        if self._randomize:
            if self._randomize == "wide":
                depth = DepthBias.draw(rng).calibrated().applied(depth, D435.cropped(left, top, side, side))
            depth = add_depth_noise(depth, rng)
        self._depth = depth_map.top_down(depth, intrinsics, map_from_camera @ error, self._size)
        tool_height = TABLE_DEPTH - float(self._depth.min())
        return Layout(self._depth, target, tool_height, self.target.height, {"layout": self.tool.layout})

    def _lay_out(self, rng: np.random.Generator) -> None:
        """Starts the world afresh: drops a new tool, places the target, and parks the open gripper."""
        world, tools = self.world, self._tools
        self.tool = tools[rng.integers(len(tools))] if tools else random_tool(rng)
        self.target: Target = (Cans if self._variant == "sweep" else Peg)(rng, BASE_FROM_MAP)
        world.clear()
        # With 30, tools creep in the fingers, and droop four times as far as in a finer simulation.
        pybullet.setPhysicsEngineParameter(numSolverIterations=100, physicsClientId=world.client)
        # Rounded parts gather their contacts over several steps, so those must last longer than a plug's may.
        world.keep_contacts(0.02)
        self._table = world.add_body([Box(TABLE.size, (0.0, 0.0, 0.0))], make_pose(TABLE.center), friction=1.0)
        self._body = self._drop(rng)
        self.gripper = hand = SimHand(world, PARKED, world.substeps)
        # The task's thresholds lie a hundred times above the force sensor's noise, so it goes without.
        self.robot = SimRobot(world, hand.arm, LIMITS, gripper=hand, flange_from_tool=FLANGE_FROM_TOOL)
        self.target.build(world)
        self.robot.skip_free_travel(lambda: (self._body, self._table, *self.target.bodies))
        world.observers.append(self._note_contacts)
        self._renderer = Renderer([_TABLE_MESH, self.tool.mesh(), *self.target.meshes])
        self._overview: ToolOverview | None = None
        self.touched = self._collided = False

    def skip_carry(self, base_from_tool: Pose) -> bool:
        if not self._shortcuts:
            return False
        hand, world, load = self.gripper, self.world, self.gripper.arm.load
        grips = {body: invert(hand.arm.state().pose) @ world.pose_of(body) for body in (hand.body, self._body)}
        pose = at_height(base_from_tool, base_from_tool[2, 3] + 0.25)
        # PyBullet keeps each contact's normal in the base frame, so those of the grasp would not survive a turn.
        hand.arm.place(pose)
        world.update_contacts()
        while True:
            hand.arm.place(pose)
            for body, tool_from_body in grips.items():
                world.set_pose(body, pose @ tool_from_body)
            left = pose[2, 3] - base_from_tool[2, 3]
            gaps = (world.distance(a, b, left + _CLEARANCE) for a in grips for b in (self._table, *self.target.bodies))
            if (room := min(gaps) - _CLEARANCE) < _CLEARANCE / 4:
                break
            pose = at_height(pose, pose[2, 3] - room)
        hand.arm.load = load
        self.robot.controller.tare()
        self.robot.controller.restart()
        return True

    def is_lifted(self) -> bool:
        return bool(self.gripper.state().holding) and self.world.distance(self._body, self._table, 1.0) > _CLEARANCE

    def has_touched(self, at_rest: Reading, reading: Reading) -> bool:
        return self.touched

    def check_success(self, stroke: Sequence[Reading], clear_view: Callable[[], None]) -> str | None:
        self.target.settle()
        return self.failure()

    def failure(self) -> str | None:
        """What `check_success` would say if nothing moved any more."""
        return "gripper_collision" if self._collided else self.target.failure()

    def remove_tool(self) -> None:
        """Makes the tool vanish under the table."""
        self.world.set_pose(self._body, make_pose((0.0, 0.0, -1.0)))

    def shape_pose(self) -> Pose:
        """`base_from_shape` of the tool."""
        return self.world.pose_of(self._body) @ invert(self.tool.inertia.shape_from_body)

    def view(self) -> Renderer:
        """The table, the tool and the target as they stand."""
        self._renderer.poses[1:] = [self.shape_pose(), *self.target.poses()]
        return self._renderer

    @staticmethod
    def overhead(rng: np.random.Generator | None) -> Pose:
        """`map_from_camera` for a camera that sees the map and the target; the nominal one without a generator."""
        eye = _CAMERA + (rng.uniform(-1, 1, 3) * _CAMERA_SHIFT if rng else 0.0)
        return look_at(eye, _CAMERA * (1, 1, 0), up=(0.0, 1.0, 0.0))

    def render(self) -> Image:
        # Built on first use: most episodes are never drawn.
        self._overview = self._overview or ToolOverview(self.view(), BASE_FROM_MAP @ frame_at(self.target.xyz_yaw))
        base_from_flange = self.gripper.arm.state().pose @ invert(FLANGE_FROM_TOOL)
        return self._overview.render(self.view(), base_from_flange, self.gripper.width(), self._depth, self.grasp)

    def _drop(self, rng: np.random.Generator) -> int:
        """Lets the tool fall on either face, at any heading, near the middle of the map."""
        world, tool = self.world, self.tool
        turn = make_pose(rotation=(0.0, 0.0, rng.uniform(-math.pi, math.pi)))
        turn = turn @ make_pose(
            rotation=(math.pi * rng.integers(2) + rng.uniform(-0.2, 0.2), rng.uniform(-0.05, 0.05), 0)
        )
        points = tool.vertices @ turn[:3, :3].T
        middle, _ = cv2.minEnclosingCircle(points[:, :2].astype(np.float32))
        turn[:3, 3] = (*(rng.uniform(-0.03, 0.03, 2) - middle), 0.005 - points[:, 2].min())

        body_from_shape, moments = invert(tool.inertia.shape_from_body), tool.inertia.moments
        hulls = [moved(part.vertices, body_from_shape) for part in tool.parts]
        pose = BASE_FROM_MAP @ turn @ tool.inertia.shape_from_body
        body = world.add_hulls(hulls, pose, friction=tool.friction, mass=tool.mass, moments=moments)
        still = 0
        for _ in range(2 * RATE):
            world.wait()
            still = still + 1 if world.is_still(body) else 0
            if still == 4:
                break
        return body

    def _note_contacts(self) -> None:
        client = self.world.client
        for body in self.target.bodies:
            if any(c[9] > 0 for c in pybullet.getContactPoints(body, self.gripper.body, physicsClientId=client)):
                self.touched = self._collided = True
            for contact in pybullet.getContactPoints(body, self._body, physicsClientId=client):
                if contact[9] > 0:
                    self.touched = True
                    self.target.feel(self.tool, self.shape_pose, np.array(contact[6]))
