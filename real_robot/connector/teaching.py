"""What `twincell cell teach` records for the connector task."""

import math
from collections.abc import Iterator
from pathlib import Path

import imageio.v3 as imageio

from twincell.envs import checks
from twincell.envs.connector.projection import crop_at_tip
from twincell.envs.connector.spec import DEPTHS
from twincell.envs.devices import Camera
from twincell.envs.errors import GripperFault, InputError
from twincell.envs.files import refuse_existing, write_file
from twincell.envs.geometry import Pose, invert, to_vector
from twincell.envs.skills import moves
from twincell.real_robot import Cell, Changes, OperatorRequest, Station
from twincell.real_robot.commissioning import guiding
from twincell.real_robot.connector.room import BODY_RADIUS, body_fits
from twincell.real_robot.connector.scene import BRING_NEAR
from twincell.real_robot.connector.table import ConnectorTable

_GRIP = OperatorRequest(
    "grip", "Put the plug in its socket, guide the open fingers around it, and take your hands away."
)
_SEAT = OperatorRequest("seat", "Guide the plug all the way into its socket, and let go.")
_FACE = OperatorRequest(
    "face", "Guide the plug out, rest its tip flat on the socket's face about 5 mm off the hole, and let go."
)
_FACE_TRIES = 3
_FACE_TILT = math.radians(3)  # on one edge, this lifts the middle of the largest plug by under a millimetre
_BESIDE = 0.0025, 0.04  # m from the hole. Any nearer, and the plug could still be in it


def teach(station: Station, cell: Cell, picture: Path | None = None) -> Iterator[Changes]:
    """Yields the workspace, the plug's seated pose and its depth; and then the crop, if the camera is calibrated.

    `picture` is where to save the policy's view, as a PNG.
    """
    table = cell.table(ConnectorTable)
    table.check_forces(cell)
    if picture:
        checks.choice("the picture's file type", picture.suffix.lower(), [".png"])
        refuse_existing(picture)
    _grip_plug(station, table.grip_force)
    with station.hand_guiding():
        (seated,) = station.guide(_SEAT)
        depth = _measure_depth(station, seated)
        box = guiding.teach_workspace(station)
        station.guide(BRING_NEAR)
    low, high = box["low"], box["high"]
    if not ((low < seated[:3, 3]) & (seated[:3, 3] < high)).all():
        raise InputError(f"the seated plug is outside the workspace from {low} to {high}; teach again")
    if not body_fits(seated, station.flange_from_tool, low, high):
        raise InputError(
            f"the gripper's body, {BODY_RADIUS:g} m round its axis, leaves the workspace from {low} to {high} when the "
            "plug is seated; teach again, with the corners further from the socket"
        )
    # With no depth, an earlier one goes: it may be another plug's.
    yield {"workspace": box, "connector": {"seated": to_vector(seated).round(6).tolist(), "depth": depth}}
    print(f"connector.depth is {depth:g} m." if depth else "The depth was not found; measure it as connector.depth.")

    camera = station.camera
    left, top, side = crop = _crop(camera, seated) if cell.camera.pose else table.crop_for(camera.intrinsics)
    yield {"connector": {"crop": list(crop)}}
    caveat = "" if cell.camera.pose else " The camera is not calibrated, so check that the plug's tip is in its middle."
    print(f"connector.crop is {list(crop)}.{caveat}")
    if picture:
        view = station.camera.capture_color()[top : top + side, left : left + side]
        write_file(picture, imageio.imwrite("<bytes>", view, extension=".png"))


def _grip_plug(station: Station, force: float) -> None:
    if station.gripper.state().holding is not False:
        return
    moves.grip(station, station.gripper.stroke, force)
    station.guide(_GRIP)
    if moves.grip(station, 0.0, force).holding is False:
        raise station.halt(GripperFault("the fingers closed on nothing; teach again, with them around the plug"))


def _measure_depth(station: Station, seated: Pose) -> float | None:
    """How far the socket's face is from the seat (m); None if the plug was never put on it."""
    for _ in range(_FACE_TRIES):
        seat_from_tool = invert(seated) @ station.guide(_FACE)[0]
        depth, tilt = round(-float(seat_from_tool[2, 3]), 4), math.acos(min(1.0, seat_from_tool[2, 2]))
        if tilt > _FACE_TILT:
            print(f"The plug leans by {math.degrees(tilt):.0f}°; it must point as it does in its socket.")
        elif not _BESIDE[0] <= math.hypot(*seat_from_tool[:2, 3]) <= _BESIDE[1]:
            print(f"The plug must be {_BESIDE[0] * 1000:g} to {_BESIDE[1] * 1000:g} mm aside from its hole.")
        elif not DEPTHS[0] <= depth <= DEPTHS[1]:
            print(f"The plug is {depth:g} m short of its seat, and a depth must be from {DEPTHS[0]} to {DEPTHS[1]} m.")
        else:
            return depth
    return None


def _crop(camera: Camera, seated: Pose) -> tuple[int, int, int]:
    """The square around the plug's tip."""
    intrinsics = camera.intrinsics
    left, top, side = crop_at_tip(intrinsics, invert(seated) @ camera.mount.base_from_camera(seated))
    if not (side > 0 and 0 <= left <= intrinsics.width - side and 0 <= top <= intrinsics.height - side):
        raise InputError(
            "the plug's tip is not well inside the camera's view; aim the camera at it and calibrate again, or set "
            "connector.crop by hand"
        )
    return left, top, side
