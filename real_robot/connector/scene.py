"""The connector task's scene on a real or virtual cell."""

import math
from functools import cached_property
from typing import NoReturn

import cv2
import numpy as np

from twincell.envs.connector.env import ConnectorSearchEnv
from twincell.envs.connector.plug import FACE_TOLERANCE, PRESS, Plug, excess_force, offset_pose
from twincell.envs.connector.projection import USUAL_PROJECTION, projection
from twincell.envs.connector.spec import Connector
from twincell.envs.control import PRESS_SPEED, RATE, Plant, Setpoint
from twincell.envs.controller import HISTORY, move
from twincell.envs.devices import Image
from twincell.envs.errors import GripperFault, InputError, MotionFault
from twincell.envs.geometry import Array, Pose, displacement, from_vector, make_pose
from twincell.envs.skills import moves
from twincell.real_robot.cell import Cell
from twincell.real_robot.connector import room
from twincell.real_robot.connector.probing import MOST_SHIFT, Seating, feel_hole, fits_turned, search
from twincell.real_robot.connector.table import ConnectorTable
from twincell.real_robot.operators import OperatorRequest
from twincell.real_robot.scene import RealScene

BRING_NEAR = OperatorRequest("hover", "Guide the plug to a few centimetres short of its socket, turned as it goes in.")

_HOVER = 0.0015  # m above the face, clear of the error in a measured pose
_OVER_SOCKET = 0.025  # m sideways from the hole
_FURTHEST, _FURTHEST_TURN = 0.3, math.radians(45)  # beyond which a straight line to the socket is not trusted
_TRAVEL_SPEED, _PULL_SPEED = 0.04, 0.03  # m/s
_TRAVEL_FORCE = 15.0  # N: nothing should be in the way
_TOLERANCE = 0.0001  # m: a UR5's repeatability
_SEAT_TOLERANCE = 0.0003  # m
_DEPTH_TOLERANCE = 0.001  # m between a depth that is given and one that was taught
_AVERAGING = 0.3  # the weight of a seating that agrees with the last
_MOST_UNSEATED = 100  # resets and steps without a seating, after which the seat is measured again
_LIGHT_FORCE = 3.0  # N: hardly bends the wrist, and is well above the sensor's noise
_LIGHT_TORQUE = 0.1  # N·m: the same for a twist


def _depth(cell: Cell, connector: Connector) -> float:
    """How far the face is above the seat. Were it really higher, a reset would move sideways inside the hole."""
    taught = cell.table(ConnectorTable).depth
    if taught is None:
        if connector.assumes_depth and cell.virtual is None:
            raise InputError("the cell file has no connector.depth; run `twincell cell teach`, or measure and add it")
        return connector.depth
    if not connector.assumes_depth and abs(connector.depth - taught) > _DEPTH_TOLERANCE:
        raise InputError(
            f"the connector's depth is given as {connector.depth:g} m, and the cell file's connector.depth is "
            f"{taught:g}; leave it out, or run `twincell cell teach` with this plug"
        )
    return taught if connector.assumes_depth else connector.depth


class RealConnectorScene(RealScene):
    """A `ConnectorScene` that finds its socket by touch, near where `twincell cell teach` put it.

    A plug counts as seated if it rests on something, between walls, the socket's depth below where it touched the face.
    Each seating measures the seat anew.

    Attributes:
        seated: `base_from_tool` with the plug seated, as last measured.
        depth: From the socket's face to its seat (m).
    """

    def __init__(self, env: ConnectorSearchEnv, cell: Cell) -> None:
        self._plug: Plug | None = None
        self._unseated, self._knows_depth = _MOST_UNSEATED, False
        super().__init__(env, cell)
        self.robot.held = room.held_points(env.connector, self._flange_from_tool)

    @cached_property
    def projection(self) -> Array:
        """By the camera's calibration. One that has none is taken to be mounted as the simulation's usually is."""
        if self._mount is None:
            return USUAL_PROJECTION
        return projection(self.robot.camera.intrinsics.cropped(*self._settings.crop, self._size), self._mount)

    def prepare(self, env: ConnectorSearchEnv, cell: Cell) -> None:
        self._settings, self._connector, self._size = cell.table(ConnectorTable), env.connector, env.image_size
        self._flange_from_tool, self._limits = cell.tool.flange_from_tool, cell.control_limits()
        self._mount = self._settings.tool_from_camera(cell)
        # The wrist gives so much (m) under the search's press, unseen by the arm's encoders.
        self._bend = PRESS / (cell.contact or Plant()).stiffness
        self._play = self._connector.play if self._connector.cad else self._connector.clearance
        self._slowdown = self._limits.plant.slowdown
        if self._settings.seated is None:
            raise InputError("the cell file has no connector.seated; run `twincell cell teach`")
        self.seated = self._taught = from_vector(np.array(self._settings.seated))
        self.depth = _depth(cell, self._connector)
        resistance = self._connector.sliding_force + self._connector.click_force
        if min(self._settings.insertion_force, self._settings.extraction_force) <= resistance:
            raise InputError(
                f"the connector resists with {resistance:g} N; raise connector.insertion_force and "
                f"connector.extraction_force in the cell file to {self._connector.insertion_force:g}"
            )
        self._check_room(turns=False)
        if not cell.reaches(self.seated):
            raise InputError("connector.seated is out of the arm's reach; run `twincell cell teach`")

    def reset(self, rng: np.random.Generator, connector: Connector, offset: Array) -> Plug:
        if len(offset) > 2:
            self._check_room(turns=True)
        self._check_grip()
        self.have_guided(BRING_NEAR, self._too_far)
        self._check_shift(len(offset))
        self._unseated += 1 + (self._plug.slides if self._plug else 0)
        plug = self._touch(offset) if self._unseated <= _MOST_UNSEATED else None
        face, lead_in = self._bend - self.depth, self._connector.lead_in
        if plug is None or not -FACE_TOLERANCE <= plug.height - face <= FACE_TOLERANCE + lead_in:
            self._locate_socket(len(offset))
            plug = self._touch(offset)
        # A plug that starts over the hole or its lead-in never touches the face, which has then been measured before.
        face = self._bend - self.depth
        self._plug, self._face = plug, face if plug.has_dropped() or (lead_in and plug.height > face) else plug.height
        return plug

    def capture(self) -> Image:
        left, top, side = self._settings.crop
        view = self.robot.camera.capture_color()[top : top + side, left : left + side]
        return np.asarray(cv2.resize(view, (self._size, self._size), interpolation=cv2.INTER_AREA), np.uint8)

    def measure_seat(self, plug: Plug) -> Array | None:
        self._check_grip()
        center = feel_hole(plug, self._play)
        if center is None:
            self._unseated = _MOST_UNSEATED
            return None
        seating = Seating(center, self._face, plug.height)
        if _SEAT_TOLERANCE < abs(seating.drop - self.depth) < MOST_SHIFT:
            # Either it has jammed, or the socket or the grip has moved since the face was touched. Touch that again.
            again = self._seat_by_touch(center)
            if again and abs(again.bottom - seating.bottom) < _SEAT_TOLERANCE:
                seating = again
        return self._follow(seating) if abs(seating.drop - self.depth) <= _SEAT_TOLERANCE else None

    def _locate_socket(self, axes: int) -> None:
        """Seats the plug without the policy, so that an episode's offsets are from the true seat."""
        seating = self._seat_by_touch(np.zeros(axes))
        if seating is None:
            self._check_grip()
            raise self.robot.halt(
                MotionFault(
                    f"the plug found no socket within {MOST_SHIFT * 1000:g} mm of connector.seated: the socket has "
                    "moved, or the plug has slipped or fallen out; put it back, or run `twincell cell teach`"
                )
            )
        error = seating.drop - self.depth
        # The depth may be a guess. A plug that went further, or reached the very seat that was taught, corrects it.
        as_taught = abs(seating.bottom - self._bend) < _SEAT_TOLERANCE
        if not self._knows_depth and abs(error) > _SEAT_TOLERANCE and (error > 0 or as_taught):
            self.depth = seating.drop
        elif abs(error) > _SEAT_TOLERANCE:
            self._stop(
                f"the plug went {seating.drop * 1000:.1f} mm into its socket, whose depth should be "
                f"{self.depth * 1000:.1f} mm; clear the hole, or run `twincell cell teach`",
                axes,
            )
        self._knows_depth = True
        self._follow(seating)
        self._check_shift(axes)

    def _seat_by_touch(self, around: Array) -> Seating | None:
        """Touches the face near an offset, searches for the hole and inserts the plug. None if there is no hole."""
        beside = np.pad(self._connector.beside, (0, len(around) - 2))
        face = math.inf
        # If the first touch is low, it may be in the hole. The second then cannot be.
        for start in (around + beside, around - beside):
            if not self._touch(start, margin=MOST_SHIFT).has_dropped():
                face = min(face, self._from_seat()[2])
            if face < FACE_TOLERANCE - self.depth:
                break
        if face == math.inf:
            return None
        # Aimed too low, in case the hole is deeper than the cell file says.
        plug = self._new_plug(len(around), lower=face + self.depth + MOST_SHIFT)
        plug.face = -self.depth - MOST_SHIFT
        plug.run(plug.pressing(start, 0.0), 1)
        found = search(plug, around, self._connector.capture_range)
        center = feel_hole(plug, self._play) if found else None
        if plug.reading.overloaded and not plug.reading.twisted:
            raise self.robot.halt(excess_force(plug.pressing(start, 0.0).force_limit))
        return None if center is None else Seating(center, face, self._from_seat()[2])

    def _follow(self, seating: Seating) -> Array:
        """Takes a seating for the seat, and returns its offset from the last."""
        shift = seating.center.copy()
        # Friction along a wall can leave the centre wrong by up to the clearance, so such small shifts are averaged.
        if np.abs(shift[:2]).max() < self._connector.clearance:
            shift[:2] *= _AVERAGING
        if len(shift) > 2 and fits_turned(self._connector, shift[2]):
            shift[2] = 0.0
        self.seated = self.seated @ offset_pose(shift, seating.bottom - self._bend)
        self._plug, self._unseated = None, 0
        return shift

    def _check_shift(self, axes: int) -> None:
        shift = displacement(self._taught, self.seated)[:3]
        if np.abs(shift).max() > MOST_SHIFT:
            self._stop(
                f"the seat is {math.hypot(*shift) * 1000:.1f} mm from connector.seated: the socket has moved, or the "
                "plug has slipped in the fingers; put it back, or run `twincell cell teach`",
                axes,
            )

    def _stop(self, cause: str, axes: int) -> NoReturn:
        """Pulls the plug out first, since nobody can clear or move a socket that a parked arm holds a plug in."""
        self._withdraw(-self.depth - MOST_SHIFT - _HOVER, turns=axes > 2)
        raise self.robot.halt(MotionFault(cause))

    def _check_grip(self) -> None:
        if self.robot.gripper.state().holding is False:
            # Gripped again, the plug would sit elsewhere in the fingers than when its pose was taught.
            raise self.robot.halt(GripperFault("the gripper holds no plug; run `twincell cell teach`"))

    def _check_room(self, turns: bool) -> None:
        room.check(self._connector, self._taught, self.depth, self._flange_from_tool, self._limits, turns)

    def _from_seat(self) -> Array:
        """The tool's position and rotation vector, as seen from the seat."""
        return displacement(self.seated, self.robot.controller.read().pose)

    def _too_far(self, base_from_tool: Pose) -> str:
        """Why a straight line from a pose to the socket is not safe; or nothing."""
        gap = displacement(self.seated, base_from_tool)
        distance, turn = math.hypot(*gap[:3]), math.hypot(*gap[3:])
        inside = room.body_fits(base_from_tool, self._flange_from_tool, self._limits.low, self._limits.high)
        if distance <= _FURTHEST and turn <= _FURTHEST_TURN and inside:
            return ""
        return (
            f"the plug is {distance:.2f} m and {math.degrees(turn):.0f}° from connector.seated, and must be within "
            f"{_FURTHEST:g} m and {math.degrees(_FURTHEST_TURN):.0f}°, with the gripper inside the workspace; if it is "
            "over its socket, run `twincell cell teach`"
        )

    def _new_plug(self, axes: int, lower: float) -> Plug:
        seated = self.seated @ make_pose((0.0, 0.0, lower))
        return Plug(self.robot, seated, self.depth, self._settings.insertion_force, axes > 2, self._connector.lead_in)

    def _touch(self, offset: Array, margin: float = 0.0) -> Plug:
        """Pulls the plug out, and comes down at an offset on a face that may be `margin` (m) higher or lower."""
        face = -self.depth - margin
        away = math.hypot(*self._from_seat()[:2]) > _OVER_SOCKET
        self._withdraw(face - (room.TRAVEL_HEIGHT - margin if away else _HOVER), turns=len(offset) > 2)
        # Now that the plug touches nothing. An earlier tare may have been taken under load.
        self._rest_and_tare()
        if (height := self._from_seat()[2]) > face - 2 * _HOVER:
            self._travel(offset, face - _HOVER, _TRAVEL_SPEED)
        else:
            self._travel(offset, height, _TRAVEL_SPEED)
            self._travel(offset, max(height, face - room.TRAVEL_HEIGHT / 5), _TRAVEL_SPEED)
            self._travel(offset, face - _HOVER, PRESS_SPEED)
            # The tool may have turned on so long a way, which shifts the sensor's zero.
            self._rest_and_tare()
        plug = self._new_plug(len(offset), lower=margin)
        plug.touch(offset)
        # The first contact overshoots, and so would measure the face too low.
        if not plug.has_dropped():
            plug.touch(offset)
        return plug

    def _withdraw(self, height: float, turns: bool) -> None:
        """Backs out along the socket's axis, giving way rather than pull harder than the cell file allows."""
        gap = self._from_seat()
        depth, gap[2] = gap[2], height
        force, limit = self._settings.extraction_force, self._settings.force_limit
        # An episode that failed may have left the plug twisted against the walls.
        twist, goal = _LIGHT_TORQUE if turns else math.inf, self.seated @ from_vector(gap)
        pull = Setpoint(
            pose=goal, speed=_PULL_SPEED / self._slowdown, yield_force=force, yield_torque=twist, force_limit=limit
        )
        least, stalled = depth, 0
        while depth > height + _TOLERANCE:
            reading = self.robot.controller.run(pull, HISTORY // 2)
            depth = displacement(self.seated, reading.pose)[2]
            least, stalled = (depth, 0) if depth < least - _TOLERANCE else (least, stalled + HISTORY // 2)
            if reading.overloaded or stalled > RATE * self._slowdown:
                # An arm left pulling would be tared under that load at the next start, and then pull twice as hard.
                self.robot.controller.run(
                    Setpoint(pose=reading.pose, speed=0.0, yield_force=_LIGHT_FORCE), round(self._slowdown * RATE / 2)
                )
                if reading.overloaded and depth < -self.depth:
                    raise self.robot.controller.halt(excess_force(limit))
                raise self.robot.controller.halt(
                    MotionFault(
                        f"the plug did not come out under connector.extraction_force, {force:g} N; free it by hand, "
                        "or raise that force"
                    )
                )

    def _travel(self, offset: Array, z: float, speed: float) -> None:
        setpoint = moves.guarded(self.robot, self.seated @ offset_pose(offset, z), speed, _TRAVEL_FORCE)
        if move(self.robot.controller, setpoint, _TOLERANCE, may_touch=True).overloaded:
            raise self.robot.controller.halt(excess_force(_TRAVEL_FORCE))

    def _rest_and_tare(self) -> None:
        """Stands still for as long as a tare averages, then tares."""
        still = Setpoint(pose=self.robot.controller.read().pose, speed=0.0, force_limit=self._settings.force_limit)
        self.robot.controller.run(still, HISTORY)
        self.robot.controller.tare()
