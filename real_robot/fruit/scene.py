"""The fruit task's scene on a real or virtual cell."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from twincell.envs.devices import Frame
from twincell.envs.errors import CameraFault, InputError
from twincell.envs.fruit import spec
from twincell.envs.fruit.scene import Mix, Weights
from twincell.envs.fruit.spec import Grasp
from twincell.envs.fruit.table_map import resample
from twincell.envs.geometry import Array, Pose, displacement, make_pose
from twincell.envs.skills import moves
from twincell.envs.task import Info
from twincell.real_robot.cell import Cell
from twincell.real_robot.fruit.outcome import Tally, readings_for
from twincell.real_robot.fruit.pile import PileSurvey, PileTally
from twincell.real_robot.fruit.survey import TABLE_ERROR, Survey, Unusable
from twincell.real_robot.fruit.table import positions_of, room_around
from twincell.real_robot.operators import OperatorRequest
from twincell.real_robot.scene import Needs, RealScene
from twincell.real_robot.sight import WatchedArea

POINT_DOWN = OperatorRequest("hover", "Guide the gripper to point straight down, a hand's length above the fruit area.")
EMPTY_FINGERS = OperatorRequest("empty_fingers", "A fruit seems to be stuck in the open fingers. Take it away.")
MOVE_APART = OperatorRequest("move_apart", "Move the fruit in the area 4 cm apart, so that the camera can count it.")
LAY_FLAT = OperatorRequest(
    "lay_flat", "Lay flat what stands too high, and clear the camera's view. Take no fruit away."
)

_TRIES = 5  # layouts or frames that may be refused in a row
_FORCE_HEADROOM = 10.0  # N


class RealFruitScene(RealScene):
    """A `FruitScene` under a fixed camera. The operator lays out the fruit, and a `Tally` checks each attempt.

    On a table the camera must count what the operator was asked for, and each change must be borne out. Otherwise the
    operator moves the fruit apart. So two objects that look like one are parted before either is grasped.
    """

    needs = Needs(
        task="the fruit task",
        camera="fixed",
        gripper="pneumatic",
        force=moves.TRAVEL_FORCE + _FORCE_HEADROOM,
        acceleration=spec.ACCELERATION,
    )

    can_rewind = False
    _survey: Survey  # the latest, which is `_fresh` until `capture` has shown it

    def prepare(self, env: Any, cell: Cell) -> None:
        self._intrinsics, self._started, self._fresh = env.lens, False, False
        self._grasp, self.weighing = Grasp(0.0, 0.0, 0.0, 0.0), spec.WEIGHING
        self.area, self.drop_off = positions_of(cell)
        low, high, table = self.area
        self.watched = WatchedArea(make_pose((0, 0, table)), low, high, spec.TALLEST, TABLE_ERROR)
        self.base_from_camera = cell.camera.mounted(np.eye(4)).base_from_camera(np.eye(4))

    def reset(self, rng: np.random.Generator, count: int, mix: Mix) -> Info:
        robot, park = self.robot, self.drop_off.park
        if not self._started or np.linalg.norm(displacement(park, robot.controller.read().pose)) > 2 * moves.TOLERANCE:
            self.have_pointed_down(POINT_DOWN)
            # The fingers cannot feel whether they hold a fruit, and are limp until a valve has been switched.
            self.drop_off.withdraw(robot)
            robot.controller.tare()
            self.drop_off.put_down(robot)
            self._started = True
        self._surveyor: Callable[..., Survey] = Survey
        self._tally, text = (
            Tally(robot.operator.confirm),
            f"Empty the bin, and lay {count} fruit in the fruit area. They may touch.",
        )
        self.piled, self._count = bool(mix.container), count
        if mix.container:
            self._surveyor = partial(PileSurvey, empty=None)
            text = f"Empty the bin. Stand the empty {mix.container} in the fruit area, so that it cannot slide."
            empty = self._ask(OperatorRequest(f"stand_{mix.container} {count}", text), of_fruit=False)
            self._surveyor = partial(PileSurvey, empty=empty)
            self._tally = PileTally(robot.operator.confirm)
            text = f"Fill the {mix.container} with {count} fruit. Do not move it."
        self._survey, self._fresh = self._ask(OperatorRequest(f"lay_out {count}", text)), True
        tries = 0
        while not self.piled and self._survey.count != count:
            problem = f"The camera counts {self._survey.count} fruit, not {count}. "
            if tries == _TRIES:
                raise InputError(f"{problem}Lay out as many as are asked for, or give reset the option 'count'")
            self._survey, tries = self._recount(count, f"{problem}If it is right, add or take some. "), tries + 1
        limits, reach, position = robot.limits, self._survey.reach(), self.drop_off.release[:2, 3]
        if room_around(position, limits) < reach:
            raise InputError(
                f"this fruit reaches {reach:.2f} m from the gripper, so fruit.bin must lie that far inside the "
                "[workspace]; widen that, or move the bin"
            )
        return {}

    def capture(self) -> Frame:
        if not self._fresh:
            self._look_again(Weights())
        self._fresh, self.top, self.lost = False, self._survey.top, self._tally.lost
        if self.is_clear():
            if self._tally.binned >= self._count:
                self._tally.count_at_the_end()
            self.lost = max(self.lost, self._count - self._tally.binned)
        return resample(self._survey.frame, self.robot.camera.intrinsics, self._intrinsics)

    def outline(self, position: Array) -> Array:
        return self._survey.outline(position)

    def aim(self, grasp: Grasp, base_from_tool: Pose | None) -> None:
        u, v = self.robot.camera.intrinsics.project(self._intrinsics.rays(grasp.u, grasp.v)).tolist()
        self._grasp = grasp._replace(u=u, v=v)
        self.weighing = readings_for(self._survey.volume_at(self._grasp))

    def check_success(self, weights: Weights) -> str | None:
        failure = self._look_again(weights)
        if self._tally.stuck:
            self.robot.send_in(EMPTY_FINGERS)
        self._fresh = not self._tally.stuck
        return failure

    def info(self) -> Info:
        return {}

    def is_clear(self) -> bool:
        return not self._survey.count

    def _look_again(self, weights: Weights) -> str | None:
        before, self._survey = self._survey, self._insist()
        removal = before.removal(self._grasp, self._survey)
        if self._tally.doubts(removal, weights, self.weighing):
            self._survey = self._recount(self._count - self._tally.binned)
            removal = removal._replace(number=before.count - self._survey.count)
        return self._tally.check_success(removal, weights, self.weighing)

    def _recount(self, most: int, problem: str = "") -> Survey:
        """Has the objects moved apart. With more tops than there can be objects, outlines count from then on."""
        self.robot.send_in(MOVE_APART._replace(text=problem + MOVE_APART.text))
        if (survey := self._insist()).count <= most:
            return survey
        self._surveyor = partial(Survey, by_outline=True)
        return self._insist()

    def _ask(self, request: OperatorRequest, of_fruit: bool = True) -> Survey:
        """Repeats a request until the camera sees something in the area that it can work with."""
        problem = ""
        for _ in range(_TRIES):
            self.robot.send_in(request._replace(text=problem + request.text))
            try:
                if (survey := self._take_survey()).count or not of_fruit:
                    return survey
                problem = "The camera sees no fruit. "
            except Unusable as error:
                problem = f"The camera {error}. "
        raise InputError(f"{problem}Check camera.pose and [fruit] in the cell file")

    def _take_survey(self) -> Survey:
        camera = self.robot.camera
        return self._surveyor(
            camera.capture(), camera.intrinsics, self.base_from_camera, self.area, self.drop_off.release[:2, 3]
        )

    def _insist(self) -> Survey:
        """Tries several frames, and as many again once the operator has been told what is wrong with them."""
        for tries in range(1, 2 * _TRIES + 1):
            try:
                return self._take_survey()
            except Unusable as error:
                problem = str(error)
            if tries == _TRIES:
                self.robot.send_in(LAY_FLAT._replace(text=f"The camera {problem}. {LAY_FLAT.text}"))
        raise self.robot.halt(CameraFault(f"the arm may not go on, since the camera {problem}; clear its view"))
