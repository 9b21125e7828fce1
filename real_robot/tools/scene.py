"""The tool tasks' scene on a real or virtual cell."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from twincell.envs.control import RATE
from twincell.envs.controller import Reading
from twincell.envs.errors import CameraFault, GripperFault, InputError
from twincell.envs.geometry import Array, Pose, displacement, invert
from twincell.envs.robots.grippers import DEFAULT_GRIPPER, GRIPPERS
from twincell.envs.skills import grasping, moves
from twincell.envs.skills.routes import Router, stays_inside
from twincell.envs.task import Info
from twincell.envs.tools import depth_map, spec
from twincell.envs.tools.env import ToolEnv
from twincell.envs.tools.motions import TRAVEL_SPEED
from twincell.envs.tools.scene import Perception
from twincell.envs.tools.spec import frame_at, gripper_at, xyz_yaw_of
from twincell.real_robot.cell import Cell
from twincell.real_robot.operators import OperatorRequest
from twincell.real_robot.scene import Needs, RealScene
from twincell.real_robot.sight import WatchedArea
from twincell.real_robot.tools import contacts, targets
from twincell.real_robot.tools.outline import Outline
from twincell.real_robot.tools.table import ToolTable

POINT_DOWN = OperatorRequest(
    "hover", "Guide the gripper to point straight down, a hand's length above where tools are laid."
)
_ONE = "Lay one tool in the middle of the tool area"
_SEVERAL = "Lay {} tools in the tool area, 5 cm apart, leaving a lane 28 cm wide from its middle to the target"
_TARGET = {"sweep": "stand two cans about 10 cm apart, 6 cm from the edge", "hammer": "pull the peg out to 5 cm"}
_TRIES = 5  # layouts that may be refused in a row
PARK_HEIGHT = 0.22  # m: above the tallest target


def read_table(cell: Cell, table: ToolTable) -> tuple[Pose, float, Pose]:
    """`base_from_map`, the map's x at the table's edge, and the parked pose.

    Raises:
        InputError: The arm could not wait where `[tools]` says.
    """
    limits = cell.control_limits()
    assert cell.workspace is not None
    (x, y, yaw), name = table.area, f"tools.park, {list(table.park)},"
    base_from_map = frame_at(np.array([x, y, cell.workspace.table, yaw]))
    park = gripper_at(np.array([*table.park, yaw]))
    reached = cell.reaches(park)
    if not (reached and stays_inside(limits, park, park, np.zeros((0, 3)), spec.GRIPPER_RADIUS)):
        raise InputError(
            f"{name} must lie within reach and in the [workspace], {spec.GRIPPER_RADIUS} m from its sides to leave "
            "room for the gripper"
        )
    along, across, height, _ = xyz_yaw_of(invert(base_from_map) @ park)
    if height < PARK_HEIGHT or along > 0 or max(-along, abs(across)) < spec.MAP_SPAN / 2:
        raise InputError(
            f"{name} must be at least {PARK_HEIGHT} m above the table, outside the tool area, and on the side of it "
            "away from the target"
        )
    return base_from_map, table.edge, park


class RealToolScene(RealScene):
    """A `ToolScene` under a fixed camera. The operator lays out each tool and target."""

    needs = Needs(
        task="the tool tasks",
        camera="fixed",
        gripper="robotiq",  # it can tell whether it holds the tool
        stroke=GRIPPERS[DEFAULT_GRIPPER].stroke,
        # A stroke stops at two thirds of these, which must be enough to drive the peg.
        force=45.0,
        torque=9.0,
        acceleration=spec.ACCELERATION,
    )

    persists = True
    twist = math.radians(20)  # grasping and striking turned 131 simulated tools by up to 13°
    grasp: Array | None = None

    def prepare(self, env: ToolEnv, cell: Cell) -> None:
        self._variant, self._size = env.variant, env.image_size
        self.base_from_map, self.edge, self.park = read_table(cell, cell.table(ToolTable))
        half = spec.MAP_SPAN / 2
        self.watched = WatchedArea(self.base_from_map, (-half, -half), (half, half), spec.CAN_HEIGHT, depth_map.RAISED)
        self._map_from_camera = invert(self.base_from_map) @ cell.camera.mounted(np.eye(4)).base_from_camera(np.eye(4))

    def reset(self, rng: np.random.Generator, count: int) -> Perception:
        self._start_up()
        name, tools = ("lay_out", _ONE) if count == 1 else (f"lay_out {count}", _SEVERAL.format(count))
        problem = ""
        for _ in range(_TRIES):
            self.robot.send_in(OperatorRequest(name, f"{problem}{tools}, and {_TARGET[self._variant]}."))
            image = self._capture()
            depth = self._map(image, spec.MAP_SIZE)
            try:
                _check_tools(depth, count)
                self._target = target = targets.FINDERS[self._variant](self._target_view(image), self.edge)
            except targets.NotFound as error:
                problem = f"The camera {error}. "
                continue
            self._seen = Perception(
                depth, target.xyz_yaw, spec.TABLE_DEPTH - float(depth.min()), target.height, count, {}
            )
            return self._seen._replace(depth=self._map(image, self._size))
        raise InputError(f"{problem}Check camera.pose and [tools] in the cell file")

    def info(self) -> Info:
        return {}

    def skip_carry(self, base_from_tool: Pose) -> bool:
        return False

    def is_lifted(self) -> bool:
        return bool(self.robot.gripper.state().holding)

    def has_touched(self, at_rest: Reading, reading: Reading) -> bool:
        assert self.grasp is not None
        # Any lower, a drooped tool may meet the table, and has long passed the top of the target.
        lowest = self.base_from_map[2, 3] + self.grasp[2] + spec.LIFT
        return bool(reading.pose[2, 3] > lowest) and contacts.touched(at_rest, reading)

    def check_success(self, stroke: Sequence[Reading], clear_view: Callable[[], None]) -> str | None:
        assert self.grasp is not None
        base_from_target = self.base_from_map @ frame_at(self._target.xyz_yaw)
        felt = contacts.Stroke(Outline.of(self._seen.tool_at(self.grasp)).gripped(self.grasp), stroke, base_from_target)
        clear_view()
        moves.rest(self.robot, RATE // 4)
        for _ in range(_TRIES):
            try:
                return self._target.failure(self._target_view(self._capture()), felt)
            except targets.NotFound as error:
                problem = str(error)
        raise self.robot.halt(CameraFault(f"the outcome is unknown, since the camera {problem}; check the target"))

    def _start_up(self) -> None:
        """Opens the gripper, and parks the arm from wherever it was left."""
        robot = self.robot
        if (fingers := robot.gripper.state()).holding:
            raise robot.halt(GripperFault("the gripper holds something; take it out, opening it at the pendant"))
        if away := np.linalg.norm(displacement(self.park, robot.controller.read().pose)) > 2 * moves.TOLERANCE:
            self.have_pointed_down(POINT_DOWN)
        # Before it travels, since fingers that jammed as they opened report no tool.
        if fingers.width < robot.gripper.stroke - moves.TOLERANCE:
            grasping.release(robot, spec.GRIP_FORCE)
        if away:
            Router(robot, self.park, spec.GRIPPER_RADIUS).park(TRAVEL_SPEED)

    def _capture(self) -> depth_map.Depth:
        return targets.median_depth([self.robot.camera.capture().depth for _ in range(targets.FRAMES)])

    def _map(self, image: depth_map.Depth, size: int) -> depth_map.Depth:
        return depth_map.top_down(image, self.robot.camera.intrinsics, self._map_from_camera, size)

    def _target_view(self, image: depth_map.Depth) -> targets.View:
        return targets.View.of(image, self.robot.camera.intrinsics, self._map_from_camera, self.edge)


def _check_tools(depth: depth_map.Depth, count: int) -> None:
    objects = depth_map.objects(depth)
    if not objects.any():
        raise targets.NotFound("sees no tool")
    if objects.sum() != objects[1:-1, 1:-1].sum():
        raise targets.NotFound("sees something across the border of the tool area")
    # Tools that touch would be carried, and judged, as one.
    if 1 < count != objects.max():
        raise targets.NotFound(f"sees {objects.max()} objects that lie apart, not {count}")
