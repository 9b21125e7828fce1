"""The connector task's scene on a real or virtual cell."""

import itertools
import math

import cv2
import numpy as np

from twincell.envs.connector.spec import Connector
from twincell.envs.connector.view import offset_pose
from twincell.envs.control import PRESS_SPEED, RATE, Setpoint
from twincell.envs.controller import HISTORY, move
from twincell.envs.devices import Image
from twincell.envs.errors import GripperFault, InputError, MotionFault
from twincell.envs.geometry import Array, Pose, displacement, from_vector
from twincell.real_robot.operators import Chore
from twincell.real_robot.scene import RealScene
from twincell.real_robot.settings import Settings

BRING_NEAR = Chore("hover", "Guide the plug to a few centimetres above its socket, turned as it goes in.")

_HOVER = 0.0015  # m above the face, clear of the error in a taught pose
_TRAVEL_HEIGHT = 0.05  # m above the face, for a way across that leaves the socket
_OVER_SOCKET = 0.025  # m sideways from the hole
_FURTHEST, _FURTHEST_TURN = 0.3, math.radians(45)  # beyond which a straight line to the socket is not trusted
_TRAVEL_SPEED = 0.04  # m/s
_TRAVEL_FORCE = 15.0  # N: nothing should be in the way
_TOLERANCE = 0.0001  # m: a UR5's repeatability
_SEAT_TOLERANCE = 0.0003  # m
_DEPTH_TOLERANCE = 0.001  # m between a depth that is given and one that was taught
_LIGHT_FORCE = 3.0  # N: hardly bends the wrist, and is well above the sensor's noise
_LIGHT_TORQUE = 0.1  # N·m: the same for a twist


def plug_corners(connector: Connector) -> Array:
    """The corners of the box round the plug's tip (4 × 3), in the tool frame."""
    x, y = connector.width / 2, connector.height / 2
    return np.array(list(itertools.product((-x, x), (-y, y), (0.0,))))


def _depth(settings: Settings, connector: Connector) -> float:
    """How far the face is above the seat. Were it really higher, a reset would move sideways inside the hole."""
    taught = settings.connector.depth
    if taught is None:
        if connector.assumes_depth and connector.shape not in ("power", "rectangle") and settings.virtual is None:
            raise InputError("the cell file has no connector.depth, which this plug needs; run `twincell cell teach`")
        return connector.depth
    if not connector.assumes_depth and abs(connector.depth - taught) > _DEPTH_TOLERANCE:
        raise InputError(
            f"the connector's depth is given as {connector.depth:g} m, and the cell file's connector.depth is "
            f"{taught:g}; leave it out, or run `twincell cell teach` with this plug"
        )
    return taught if connector.assumes_depth else connector.depth


class RealConnectorScene(RealScene):
    """A `ConnectorScene` whose socket is where `twincell cell teach` found it."""

    def __init__(self, settings: Settings, connector: Connector, image_size: int) -> None:
        self._settings, self._connector, self._size = settings.connector, connector, image_size
        self.insertion_force = settings.connector.insertion_force
        super().__init__(settings)
        self.station.held = plug_corners(connector)

    def _prepare(self, settings: Settings) -> None:
        if settings.connector.seated is None:
            raise InputError("the cell file has no connector.seated; run `twincell cell teach`")
        self._seated, self.depth = from_vector(np.array(settings.connector.seated)), _depth(settings, self._connector)
        self._check_room(turns=False)

    def arrange(self, rng: np.random.Generator, offset: Array) -> Pose:
        if turns := len(offset) > 2:
            self._check_room(turns)
        if self.station.gripper and self.station.gripper.state().holding is False:
            # Gripped again, the plug would sit elsewhere in the fingers than when its pose was taught.
            raise self.station.halt(GripperFault("the gripper holds no plug; run `twincell cell teach`"))
        self.station.take_control()
        while not self._is_near():
            with self.station.hand_guiding():
                self.station.send_in(BRING_NEAR)
            self.station.take_control()

        face = -self.depth
        away = math.hypot(*self._place()[:2]) > _OVER_SOCKET
        self._withdraw(face - (_TRAVEL_HEIGHT if away else _HOVER), turns)
        # Now that the plug touches nothing. An earlier tare may have been taken under load.
        self._rest_and_tare()
        self._travel(offset, self._place()[2], _TRAVEL_SPEED)
        if self._place()[2] < face - _TRAVEL_HEIGHT / 5:
            self._travel(offset, face - _TRAVEL_HEIGHT / 5, _TRAVEL_SPEED)
        self._travel(offset, face - _HOVER, PRESS_SPEED)
        self._rest_and_tare()
        return self._seated.copy()

    def look(self) -> Image:
        left, top, side = self._settings.crop
        view = self.station.camera.capture_color()[top : top + side, left : left + side]
        return np.asarray(cv2.resize(view, (self._size, self._size), interpolation=cv2.INTER_AREA), np.uint8)

    def is_seated(self) -> bool:
        # Under the whole push the wrist bends by more than the tolerance, which the arm's encoders cannot see.
        here = self.controller.read().pose
        ease = Setpoint(pose=here, speed=0.0, press=_LIGHT_FORCE, force_limit=self._settings.force_limit)
        return not self.controller.run(ease, RATE // 3).overloaded and bool(self._place()[2] > -_SEAT_TOLERANCE)

    def _check_room(self, turns: bool) -> None:
        """Refuses a workspace whose walls would block the search."""
        limits, connector = self.limits, self._connector
        tip = np.array([connector.width, connector.height]) / 2
        x, y = 1.5 * connector.start_range + connector.search_range + (math.hypot(*tip) if turns else tip)
        corners = np.array(list(itertools.product((-x, x), (-y, y), (0.0, -self.depth - _TRAVEL_HEIGHT), (1.0,))))
        places = (corners @ self._seated.T)[:, :3]
        if (places < limits.low).any() or (places > limits.high).any():
            raise InputError(
                f"the [workspace] must reach from {places.min(axis=0).round(3).tolist()} to "
                f"{places.max(axis=0).round(3).tolist()} to leave room around connector.seated; run "
                "`twincell cell teach`"
            )

    def _place(self) -> Array:
        """The tool's position and rotation vector, as seen from the seat."""
        return displacement(self._seated, self.controller.read().pose)

    def _is_near(self) -> bool:
        place = self._place()
        return math.hypot(*place[:3]) <= _FURTHEST and math.hypot(*place[3:]) <= _FURTHEST_TURN

    def _withdraw(self, height: float, turns: bool) -> None:
        """Backs out along the socket's axis, giving way rather than pull harder than the cell file allows."""
        place = self._place()
        depth, place[2] = place[2], height
        force, limit = self._settings.extraction_force, self._settings.force_limit
        # An episode that failed may have left the plug twisted against the walls.
        twist, goal = _LIGHT_TORQUE if turns else math.inf, self._seated @ from_vector(place)
        pull = Setpoint(pose=goal, speed=0.02, yield_force=force, yield_torque=twist, force_limit=limit)
        least, stalled = depth, 0
        while depth > height + _TOLERANCE:
            reading = self.controller.run(pull, HISTORY // 2)
            depth = displacement(self._seated, reading.pose)[2]
            least, stalled = (depth, 0) if depth < least - _TOLERANCE else (least, stalled + HISTORY // 2)
            if reading.overloaded or stalled > RATE:
                # An arm left pulling would be tared under that load at the next start, and then pull twice as hard.
                self.controller.run(Setpoint(pose=reading.pose, speed=0.0, yield_force=_LIGHT_FORCE), RATE // 2)
                raise self.controller.halt(
                    MotionFault(
                        f"the plug did not come out under connector.extraction_force, {force:g} N; free it by hand, "
                        "or raise that force"
                    )
                )

    def _travel(self, offset: Array, z: float, speed: float) -> None:
        setpoint = Setpoint(pose=self._seated @ offset_pose(offset, z), speed=speed, force_limit=_TRAVEL_FORCE)
        move(self.controller, setpoint, _TOLERANCE)

    def _rest_and_tare(self) -> None:
        """Stands still for as long as a tare averages, then tares."""
        still = Setpoint(pose=self.controller.read().pose, speed=0.0, force_limit=self._settings.force_limit)
        self.controller.run(still, HISTORY)
        self.controller.tare()
