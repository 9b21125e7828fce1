"""The simulated scene of `FruitGrasp-v0`."""

import math

import numpy as np

from twincell.envs.control import Limits
from twincell.envs.devices import Frame, Image
from twincell.envs.fruit import spec, truth
from twincell.envs.fruit.bin import BIN, SimBin
from twincell.envs.fruit.container import random_container
from twincell.envs.fruit.drawing import draw_grasps
from twincell.envs.fruit.env import FruitGraspEnv
from twincell.envs.fruit.generator import random_fruit
from twincell.envs.fruit.layout import MIDDLE, FruitLayout
from twincell.envs.fruit.overhead import Overhead
from twincell.envs.fruit.pile import Pile
from twincell.envs.fruit.produce import Fruit
from twincell.envs.fruit.rendering import FruitRendering
from twincell.envs.fruit.scene import Area, Mix, Weights, drop_off_at
from twincell.envs.fruit.spec import Grasp
from twincell.envs.geometry import Array, Pose, displacement, invert, make_pose, moved
from twincell.envs.registration import observes_state
from twincell.envs.sim import soft_hand
from twincell.envs.sim.bullet import pybullet
from twincell.envs.sim.robot import SimRobot, SimScene
from twincell.envs.sim.world import Box
from twincell.envs.task import Info, SimulatedCell

AREA = Area((-0.33, -0.68), (0.33, -0.22), 0.0)
LIMITS = Limits(
    low=(-0.45, -0.8, 0.001), high=(0.7, -0.1, 0.4),
    speed=spec.TRAVEL_SPEED, acceleration=spec.ACCELERATION, force=150.0, torque=15.0,
)  # fmt: skip
TABLE = Box((1.6, 1.15, 0.04), (0.1, -0.325, -0.02))

_CLEARANCE, _ROOM, _PROBE_STEP = 0.002, 0.01, 0.006  # m
_QUICK_STROKE = soft_hand.INFLATION + 0.04  # s, after which the fingers have all but stopped
_WATCH = 3  # ticks between looks at the contacts. Looking at each would cost a fifth of an attempt
_STEADY_SLIP, _STEADY_TILT = 0.0002, math.radians(0.3)  # m and rad between looks, within which a held fruit is at rest


class SimFruitScene(SimScene):
    """A `FruitScene` in PyBullet. `layout`, `container`, `bin`, `camera` and `world` are ground truth.

    With the cell's `shortcuts`, the fingers get less time to settle, and a fruit that has been lifted and lies still
    in them goes straight to the bin. Once an attempt's outcome is certain, the gripper passes through everything.

    Attributes:
        held: The most that one link of a finger presses on each fruit that it touches (N).
        peak_force: The greatest of those in this attempt (N).
        room: How near the open fingers pass to any fruit on their way down, up to a centimetre (m).
        lever: How far the centre of mass of the fruit that was delivered had lain from the gripper's axis (m).
    """

    area, drop_off, can_rewind = AREA, drop_off_at(BIN, AREA.table), True
    _image: Image | None

    def __init__(self, env: FruitGraspEnv, cell: SimulatedCell) -> None:
        super().__init__(env, cell)
        self._env, self._shortcuts = env, cell.shortcuts
        self.weighing = 1 if cell.shortcuts else spec.WEIGHING

    def reset(self, rng: np.random.Generator, count: int, mix: Mix) -> Info:
        world, env, stock, sampler = self.world, self._env, self._env.stock, self.sampler
        if mix.alike:
            stock = (stock[rng.integers(len(stock))],)
        stock += (spec.ODDMENT,) * len(stock) * mix.oddments
        drawn = [stock[index] for index in rng.integers(len(stock), size=count)]
        fruit = self._varied([random_fruit(rng, each) if isinstance(each, str) else each for each in drawn])
        world.clear()
        # Rounded objects gather their contacts over several steps, so those must last.
        world.keep_contacts(0.02)
        pybullet.setPhysicsEngineParameter(contactSlop=1e-4, physicsClientId=world.client)
        table = [Box(TABLE.size, (0.0, 0.0, 0.0))]
        self._table = world.add_body(table, make_pose(TABLE.center), friction=sampler.draw("table_friction"))
        container = random_container(rng, mix.container, fruit, AREA, sampler) if mix.container else None
        self.container, self.piled = container, bool(container)
        if container:
            sampler.note("container_height", container.rim)
        self.layout = layout = (
            Pile(world, container) if container else FruitLayout(world, sampler.draw("huddle_chance"))
        )
        layout.lay_out(fruit, rng)
        self.bin, fruit = SimBin(layout), list(layout.fruit.values())
        self.gripper = hand = soft_hand.SoftHand(world, self.drop_off.park)
        if self._shortcuts:
            hand.travel_time = _QUICK_STROKE
        self.robot = SimRobot(world, hand.arm, LIMITS, gripper=hand, flange_from_tool=soft_hand.FLANGE_FROM_TOOL)
        self.robot.skip_free_travel(self._obstacles)
        self._props, meshes = [container.mesh()] if container else [], [each.mesh for each in fruit]
        self.camera = Overhead(env.lens, MIDDLE, meshes, rng if sampler.varies else None, sampler, *self._props)
        self.base_from_camera = self.camera.calibrated
        world.observers.append(self._watch)
        self._rendering: FruitRendering | None = None
        self.held: dict[int, float] = {}
        self._grasps: list[Grasp] = []
        self._grip: dict[int, Pose] = {}
        self._waists: dict[int, tuple[Pose, truth.Waist]] = {}
        self._ticks, self.peak_force, self.lost = 0, 0.0, 0
        self._gripped = self._way_is_free = self._decided = False
        return {"count": len(fruit), "kinds": tuple(each.kind for each in fruit), "kind": "", "peak_force": 0.0}

    def _varied(self, fruit: list[Fruit]) -> list[Fruit]:
        """Each with its own draw from a user's ranges. The sampler keeps the means."""
        sampler, names = self.sampler, ("fruit_scale", "fruit_density", "fruit_friction")
        rows = [list(map(sampler.unless_given, names, (1.0, 1.0, each.friction))) for each in fruit]
        for name, mean in zip(names, np.mean(rows, axis=0).tolist(), strict=True):
            sampler.note(name, mean)
        return [each.changed(*row) for each, row in zip(fruit, rows, strict=True)]

    def capture(self) -> Frame:
        self.survey()
        frame = self.snapshot()
        self._image = frame.color.copy() if self._env.render_mode else frame.color
        return frame

    def survey(self) -> None:
        """All of `capture` but its frame: lets the fruit settle, and takes note of where it lies."""
        layout = self.layout
        layout.settle()
        for body in [body for body in layout.present if not AREA.contains(layout.pose(body)[:3, 3])]:
            layout.remove(body)
        self.lost = len(layout.fruit) - len(layout.present) - self.bin.count
        self._seen, self._binned = {body: layout.pose(body) for body in layout.present}, self.bin.count
        rim = self.container.rim if self.container else 0.0
        self.top = max([rim, *(layout.points(body)[:, 2].max() for body in layout.present)])
        self._image, self._grasps = None, []

    def snapshot(self) -> Frame:
        """What the camera sees now."""
        self._pose_meshes()
        return self.camera.capture()

    def perfect_snapshot(self) -> Frame:
        """The same without noise, which leaves the episode's random numbers alone."""
        self._pose_meshes()
        return self.camera.perfect()

    def surface_at(self, grasp: Grasp) -> tuple[float, int]:
        """The true depth (m) at a grasp's pixel, and the body that is there; 0 and -1 for none. Nothing is drawn."""
        eye, reach = self.camera.pose[:3, 3], 2 * spec.CAMERA_HEIGHT
        end = moved(reach * self._env.lens.rays(grasp.u, grasp.v), self.camera.pose)
        body, _, share, *_ = pybullet.rayTest(eye.tolist(), end.tolist(), physicsClientId=self.world.client)[0]
        return (reach * share if body >= 0 else 0.0), body

    def waists(self, live: bool = False) -> list[truth.Waist]:
        """Those of the fruit, highest first: at the last `survey`, or as it lies now."""
        poses = {body: self.layout.pose(body) for body in self.layout.present} if live else self._seen
        for body, pose in poses.items():
            # A frozen fruit keeps the very same pose.
            if body not in self._waists or self._waists[body][0] is not pose:
                self._waists[body] = pose, truth.Waist.of(self.layout.fruit[body], pose)
        return sorted((self._waists[body][1] for body in poses), key=lambda each: -each.top[2])

    def closeness(self, grasp: Grasp) -> float:
        """How near a grasp would bring the fingertips to the highest fruit, and to any, from 0 to 1."""
        depth, waists = self.surface_at(grasp)[0] or spec.CAMERA_HEIGHT, self.waists()
        fingertips = moved(depth * self._env.lens.rays(grasp.u, grasp.v), self.camera.pose) - (0.0, 0.0, grasp.depth)
        return truth.closeness(fingertips, waists[0].grip, truth.nearest(waists, fingertips).grip) if waists else 0.0

    def rewind(self) -> None:
        self.layout.restore(self._seen)
        self.bin.count = self._binned

    def outline(self, position: Array) -> Array:
        return np.zeros((0, 2))

    def aim(self, grasp: Grasp, base_from_tool: Pose | None) -> None:
        pixels = self.camera.on_container
        self._grasps = [grasp]
        if observes_state(self._env):
            on_container = self.surface_at(grasp)[1] in self.layout.fixed
        else:
            on_container = pixels is not None and pixels[round(grasp.v), round(grasp.u)]
        self._aimed_at = grasp, self._seen, on_container
        self._ticks, self._gripped, self.peak_force, self.room, self.lever = 0, False, 0.0, _ROOM, 0.0
        self._decided = False
        if base_from_tool is None:
            return
        hand, layout, self._axis = self.gripper, self.layout, base_from_tool[:2, 3]
        near = {body: layout.points(body) for body in layout.within(self._axis, soft_hand.REACH)}
        swept = [body for body, points in near.items() if soft_hand.passes_near(base_from_tool, points, _ROOM)]
        top = self.top if self.container else max((near[body][:, 2].max() for body in swept), default=0.0)
        top, obstacles = top - base_from_tool[2, 3], swept + layout.fixed
        for steps in range(max(0, math.ceil(top / _PROBE_STEP)) + 1, -1, -1):
            hand.arm.place(make_pose((0.0, 0.0, steps * _PROBE_STEP)) @ base_from_tool)
            self.room = min([self.room, *(self.world.distance(hand.body, body, self.room) for body in obstacles)])
            self._way_is_free = self.room >= _CLEARANCE
            if not self._way_is_free:
                break
        hand.arm.place(self.drop_off.park)
        # Beside frozen neighbours in a pile, one grasp in ten would jam that does not.
        layout.wake(layout.present if self.container else swept)

    def check_success(self, weights: Weights) -> str | None:
        self.empty_fingers()
        # Only a fault leaves the gripper elsewhere. Every attempt then starts alike, whatever came before.
        self.gripper.spring_open()
        self.gripper.arm.place(self.drop_off.park)
        self.robot.controller.restart()
        # PyBullet would otherwise keep the contacts, whose normals are in the base frame, for the next attempt.
        self.world.update_contacts()
        for body in self._seen.keys() - self.layout.present:
            self.lever = math.dist(self._seen[body][:2, 3], self._axis)
        if binned := self.bin.count - self._binned:
            return "several" if binned > 1 else None
        return "dropped" if self._gripped else "missed"

    def empty_fingers(self) -> None:
        """Takes away whatever has come up with the gripper and is still in it, as an operator would."""
        for body in [body for body in self.layout.present if self.layout.pose(body)[2, 3] > spec.TALLEST]:
            self.layout.remove(body)

    def info(self) -> Info:
        grasp, poses, on_container = self._aimed_at
        camera_from_base, gaps = invert(self.camera.pose), {}
        for body, pose in poses.items():
            pixels = self._env.lens.project(moved(self.layout.fruit[body].points, camera_from_base @ pose))
            gaps[body] = ((pixels - grasp[:2]) ** 2).sum(axis=1).min()
        kind = spec.CONTAINER if on_container else self.layout.fruit[min(gaps, key=gaps.__getitem__)].kind
        return {"kind": kind, "peak_force": self.peak_force}

    def is_clear(self) -> bool:
        return not self.layout.present

    def render(self) -> Image:
        self._rendering = self._rendering or FruitRendering(
            self.layout, self.gripper, TABLE, self.camera.table_color, self._props
        )
        if self._image is None:
            self._image = self.perfect_snapshot().color
        return self._rendering.draw(draw_grasps(self._image, self._grasps, self._env.lens, labels=False))

    def _pose_meshes(self) -> None:
        self.camera.renderer.poses[:] = [self.layout.pose(body) for body in self.layout.fruit]

    def _obstacles(self) -> list[int]:
        """The table bounds a step of free travel by the gripper's height, so fruit that rests further off is safe."""
        layout, tool = self.layout, self.gripper.arm.state().pose[:3, 3]
        if self._shortcuts and self._is_decided(tool):
            return []
        if self._way_is_free and self.gripper.state().holding is False:
            return [*layout.fixed, self._table]
        near = sorted(layout.awake.union(layout.within(tool, soft_hand.REACH + tool[2])))
        return [*self.held, *near, *layout.fixed, self._table]

    def _is_decided(self, tool: Array) -> bool:
        """Whether the gripper has backed off, or has closed and has no fruit left between or above its fingertips."""
        if self.gripper.closed and not self.held:
            self._decided |= all(
                self.layout.points(body)[:, 2].max() < tool[2] for body in self.layout.within(tool, 0.0)
            )
        return self._decided

    def _watch(self) -> None:
        self._ticks += 1
        self._decided |= self.robot.controller.overloaded and not self.piled and self.gripper.state().holding is False
        if self._ticks % _WATCH:
            return
        hand, layout = self.gripper, self.layout
        self.held = layout.feel(hand.body)
        self.peak_force = max([self.peak_force, *self.held.values()])
        self.bin.watch(self.held)
        if hand.closed or self._decided:
            layout.freeze_resting(away_from=hand.arm.state().pose[:3, 3])
        if hand.closed:
            self._gripped, self._way_is_free = self._gripped or bool(self.held), False
            if self._shortcuts and self._is_steady():
                self.bin.count += len(self.held)
                for body in self.held:
                    layout.remove(body)
        elif self._shortcuts and hand.state().holding is False and hand.moving and not self.held:
            hand.spring_open()

    def _is_steady(self) -> bool:
        """Whether what the fingers hold has stopped sliding and tilting in them, and touches nothing else."""
        tool_from_base = invert(self.gripper.arm.tool_pose())
        before, self._grip = self._grip, {body: tool_from_base @ self.layout.pose(body) for body in self.held}
        if before.keys() != self._grip.keys():
            return False
        slips = [displacement(before[body], pose) for body, pose in self._grip.items()]
        if any(math.hypot(*slip[:3]) > _STEADY_SLIP or math.hypot(*slip[3:]) > _STEADY_TILT for slip in slips):
            return False
        others = [self._table, *self.layout.fixed, *(body for body in self.layout.present if body not in self.held)]
        return not any(self.world.are_near(body, other, _ROOM) for body in self.held for other in others)
