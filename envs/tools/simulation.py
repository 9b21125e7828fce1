"""The tool tasks' simulated scene."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from twincell.envs.control import RATE, Limits
from twincell.envs.controller import Reading
from twincell.envs.devices import Frame, Image, Mount
from twincell.envs.geometry import Array, Intrinsics, Pose, at_height, invert, look_at, make_pose, moved, pointing_down
from twincell.envs.ranges import centred
from twincell.envs.registration import CONTINUOUS, observes_state
from twincell.envs.render import mesh
from twincell.envs.render.renderer import Renderer
from twincell.envs.robot import MAIN_CAMERA
from twincell.envs.robots.cameras import D435
from twincell.envs.sim import gripper_model
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.camera import add_grain, miscalibration
from twincell.envs.sim.depth_noise import DepthBias, DepthNoise, add_depth_noise
from twincell.envs.sim.gripper_model import FINGERTIP_DISTANCE
from twincell.envs.sim.hand import SimHand
from twincell.envs.sim.live_camera import CalibratedCamera, live_intrinsics
from twincell.envs.sim.robot import SimRobot, SimScene
from twincell.envs.sim.world import Box
from twincell.envs.task import Info, SimulatedCell
from twincell.envs.tools import depth_map, truth
from twincell.envs.tools.env import ToolEnv
from twincell.envs.tools.layout import draw_tools, lay_out
from twincell.envs.tools.overview import ToolOverview
from twincell.envs.tools.scene import Perception
from twincell.envs.tools.shapes import Tool
from twincell.envs.tools.spec import ACCELERATION, MAP_SPAN, TABLE_DEPTH, frame_at, xyz_yaw_of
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
_MAP_FROM_BASE = invert(BASE_FROM_MAP)
_CLEARANCE = 0.002  # m


class SimToolScene(SimScene):
    """A `ToolScene` in PyBullet. `tools`, `target`, `touched`, `shape_pose` and `world` are ground truth.

    Attributes:
        chosen: The index of the `tool` that was taken. Until the lift, that of the longest.
    """

    base_from_map, edge, park, persists, substeps = BASE_FROM_MAP, EDGE, PARKED, False, 2
    twist = 0.0  # nothing stands outside its workspace
    grasp: Array | None = None

    def __init__(self, env: ToolEnv, cell: SimulatedCell) -> None:
        super().__init__(env, cell)
        self._stock, self._variant, self._size = env.tools, env.variant, env.image_size
        self._shortcuts, self._has_camera = cell.shortcuts, not observes_state(env)
        self._live = live_intrinsics(env) if env.control == CONTINUOUS and self._has_camera else None

    @property
    def tool(self) -> Tool:
        """The `chosen` one."""
        return self.tools[self.chosen]

    @property
    def _body(self) -> int:
        return self._bodies[self.chosen]

    def reset(self, rng: np.random.Generator, count: int) -> Perception:
        self._lay_out(rng, count)
        target = self.target.xyz_yaw.copy()
        if self._has_camera:
            self._depth = self._look(rng if self.sampler.varies else None, target)
        else:
            # The motions plan their way round this map.
            poses = (_MAP_FROM_BASE @ pose for pose in self._laid)
            hulls = [moved(p.vertices, pose) for tool, pose in zip(self.tools, poses, strict=True) for p in tool.parts]
            self._depth = depth_map.of_hulls(hulls, self._size)
        tool_height = TABLE_DEPTH - float(self._depth.min())
        return Perception(self._depth, target, tool_height, self.target.height, count, self.info())

    def _look(self, rng: np.random.Generator | None, target: Array) -> depth_map.Depth:
        """Mounts the camera and gives its map. With a generator it errs, and adds an error to a target's pose."""
        sampler, map_from_camera, error = self.sampler, self.overhead(rng), np.eye(4)
        if rng:
            error = miscalibration(rng, sampler)
            target[:2] += rng.normal(0, sampler.draw("target_noise"), 2)
        # Only the part of the camera's image that shows the map is drawn.
        side = int(1.08 * MAP_SPAN * D435.fx / map_from_camera[2, 3])
        left, top = (D435.project(invert(map_from_camera)[:3, 3]) - side / 2).astype(int).tolist()
        intrinsics, noise = D435.cropped(left, top, side, side), DepthNoise.sample(sampler)
        depth = self.view().render(intrinsics, BASE_FROM_MAP @ map_from_camera, antialias=False).depth
        if rng:
            bias = DepthBias.sample(rng, sampler)
            depth = add_depth_noise(bias.applied(depth, intrinsics) if bias else depth, rng, noise)
        if self._live:
            self._add_camera(self._live, BASE_FROM_MAP @ map_from_camera, error, rng, noise)
        return depth_map.top_down(depth, intrinsics, map_from_camera @ error, self._size)

    def info(self) -> Info:
        return {"layout": self.tool.layout}

    def _lay_out(self, rng: np.random.Generator, count: int) -> None:
        """Starts the world afresh: drops new tools, places the target, and parks the open gripper."""
        world, tools = self.world, draw_tools(rng, self._stock, self.sampler, count)
        first = next(tools)
        self.target: Target = (Cans if self._variant == "sweep" else Peg)(rng, self.sampler, BASE_FROM_MAP)
        laid = lay_out(rng, itertools.chain([first], tools), self.sampler, count)
        self.tools = [tool for tool, _ in laid]
        self.chosen = int(np.argmax([np.ptp(tool.vertices[:, 0]) for tool in self.tools]))
        world.clear()
        # With 30, tools creep in the fingers, and droop four times as far as in a finer simulation.
        pybullet.setPhysicsEngineParameter(numSolverIterations=100, physicsClientId=world.client)
        # Rounded parts gather their contacts over several steps, so those must last longer than a plug's may.
        world.keep_contacts(0.02)
        self._table = world.add_body([Box(TABLE.size, (0.0, 0.0, 0.0))], make_pose(TABLE.center), friction=1.0)
        self._drop(laid)
        self.gripper = hand = SimHand(world, PARKED, world.substeps)
        # The task's thresholds lie a hundred times above the force sensor's noise, so it goes without.
        self.robot = SimRobot(world, hand.arm, LIMITS, gripper=hand, flange_from_tool=FLANGE_FROM_TOOL)
        self.target.build(world)
        self.robot.skip_free_travel(lambda: (*self._bodies, self._table, *self.target.bodies))
        world.observers.append(self._note_contacts)
        self._renderer = Renderer([_TABLE_MESH, *(tool.mesh() for tool in self.tools), *self.target.meshes])
        self._overview: ToolOverview | None = None
        self._with_gripper: Renderer | None = None
        self._laid = [self.shape_pose(index) for index in range(len(self.tools))]
        self._landmarks: dict[int, truth.Landmarks] = {}
        self.touched = self._collided = False

    def skip_carry(self, base_from_tool: Pose) -> bool:
        if not self._shortcuts:
            return False
        hand, world, load = self.gripper, self.world, self.gripper.arm.load
        grips = {body: invert(hand.arm.state().pose) @ world.pose_of(body) for body in (hand.body, self._body)}
        others = [self._table, *self.target.bodies, *(body for body in self._bodies if body not in grips)]
        pose = at_height(base_from_tool, base_from_tool[2, 3] + 0.25)
        # PyBullet keeps each contact's normal in the base frame, so those of the grasp would not survive a turn.
        hand.arm.place(pose)
        world.update_contacts()
        while True:
            hand.arm.place(pose)
            for body, tool_from_body in grips.items():
                world.set_pose(body, pose @ tool_from_body)
            left = pose[2, 3] - base_from_tool[2, 3]
            gaps = (world.distance(a, b, left + _CLEARANCE) for a in grips for b in others)
            if (room := min(gaps) - _CLEARANCE) < _CLEARANCE / 4:
                break
            pose = at_height(pose, pose[2, 3] - room)
        hand.arm.load = load
        self.robot.controller.tare()
        self.robot.controller.restart()
        return True

    def is_lifted(self) -> bool:
        self.chosen = int(np.argmin([self.world.distance(body, self.gripper.body, 1.0) for body in self._bodies]))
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

    def shape_pose(self, index: int | None = None) -> Pose:
        """`base_from_shape` of one of the tools; by default the chosen one."""
        index = self.chosen if index is None else index
        return self.world.pose_of(self._bodies[index]) @ invert(self.tools[index].inertia.shape_from_body)

    def landmarks(self) -> truth.Landmarks:
        """The chosen tool's, in the map frame."""
        if self.chosen not in self._landmarks:
            self._landmarks[self.chosen] = truth.Landmarks.of(self.tool)
        return self._landmarks[self.chosen].moved(_MAP_FROM_BASE @ self.shape_pose())

    def gripper_pose(self) -> Array:
        """Its x, y, z and yaw in the map frame."""
        return xyz_yaw_of(_MAP_FROM_BASE @ self.gripper.arm.tool_pose())

    def progress(self) -> float:
        """The target's, from 0 to 1. It counts for nothing once the gripper has touched it."""
        return 0.0 if self._collided else self.target.progress()

    def state(self, held: bool) -> Array:
        """The observation under `observation="state"`, with the tool `held` or lying."""
        target, gripper = self.target, self.gripper_pose() if held else None
        return truth.state(self.tool, self.landmarks(), gripper, target.xyz_yaw, target.layout, self.progress())

    def view(self) -> Renderer:
        """The table, the tools and the target as they stand."""
        self._renderer.poses[1:] = [*map(self.shape_pose, range(len(self.tools))), *self.target.poses()]
        return self._renderer

    def live_view(self) -> Renderer:
        """`view`, and under `control="continuous"` the gripper too."""
        if not self._live:
            return self.view()
        self._with_gripper = self._with_gripper or Renderer([*self._renderer.meshes, *gripper_model.meshes()])
        base_from_flange, gap = self.gripper.arm.tool_pose() @ invert(FLANGE_FROM_TOOL), self.gripper.width()
        self._with_gripper.poses[:] = [*self.view().poses, *gripper_model.poses(base_from_flange, (-gap / 2, gap / 2))]
        return self._with_gripper

    def shift_of(self, grasp: Array) -> Pose:
        """How the tool that was laid nearest to a grasp (map frame) has moved since, in the base frame."""
        point = moved(grasp[:3], BASE_FROM_MAP)
        laid = zip(self.tools, self._laid, strict=True)
        index = int(
            np.argmin([min(part.outside(moved(point, invert(pose))) for part in tool.parts) for tool, pose in laid])
        )
        return self.shape_pose(index) @ invert(self._laid[index])

    def overhead(self, rng: np.random.Generator | None) -> Pose:
        """`map_from_camera` for a camera that sees the map and the target; the nominal one without a generator."""
        eye = _CAMERA
        if rng:
            uniform = centred(rng.uniform)
            shift = self.sampler.draw_all("camera_shift", uniform)
            eye = eye + np.append(shift, self.sampler.draw("camera_rise", uniform))
        return look_at(eye, _CAMERA * (1, 1, 0), up=(0.0, 1.0, 0.0))

    def render(self) -> Image:
        # Built on first use: most episodes are never drawn.
        self._overview = self._overview or ToolOverview(self.view(), BASE_FROM_MAP @ frame_at(self.target.xyz_yaw))
        base_from_flange = self.gripper.arm.state().pose @ invert(FLANGE_FROM_TOOL)
        return self._overview.render(self.view(), base_from_flange, self.gripper.width(), self._depth, self.grasp)

    def _add_camera(
        self, intrinsics: Intrinsics, pose: Pose, error: Pose, rng: np.random.Generator | None, noise: DepthNoise
    ) -> None:
        """Gives the robot a camera at a `base_from_camera`, which its calibration misses by `error`."""
        grain = self.sampler.draw("image_noise")

        def capture() -> Frame:
            color, depth = self.live_view().render(intrinsics, pose, antialias=False)
            if rng:
                add_grain(color, rng, grain)
            return Frame(color, add_depth_noise(depth, rng, noise) if rng else depth)

        self.robot.cameras[MAIN_CAMERA] = CalibratedCamera(intrinsics, Mount(False, pose @ error), capture)

    def _drop(self, laid: Sequence[tuple[Tool, Pose]]) -> None:
        """Lets each tool fall from its `map_from_shape`, until all lie still."""
        world, self._bodies, still = self.world, list[int](), 0
        for tool, map_from_shape in laid:
            shape_from_body, moments = tool.inertia
            hulls = [moved(part.vertices, invert(shape_from_body)) for part in tool.parts]
            pose = BASE_FROM_MAP @ map_from_shape @ shape_from_body
            self._bodies.append(world.add_hulls(hulls, pose, friction=tool.friction, mass=tool.mass, moments=moments))
        for _ in range(2 * RATE):
            world.wait()
            still = still + 1 if all(map(world.is_still, self._bodies)) else 0
            if still == 4:
                break

    def _note_contacts(self) -> None:
        client = self.world.client
        for body in self.target.bodies:
            if any(c[9] > 0 for c in pybullet.getContactPoints(body, self.gripper.body, physicsClientId=client)):
                self.touched = self._collided = True
            for contact in pybullet.getContactPoints(body, self._body, physicsClientId=client):
                if contact[9] > 0:
                    self.touched = True
                    self.target.feel(self.tool, self.shape_pose, np.array(contact[6]))
