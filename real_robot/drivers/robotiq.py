"""A Robotiq gripper, through the socket that its URCap serves on the arm's controller."""

import socket
from collections.abc import Callable

import numpy as np

from twincell.envs.devices import GripperState
from twincell.envs.errors import GripperFault, InputError
from twincell.envs.robots.grippers import GRIPPERS
from twincell.real_robot.drivers.protocols import Outputs
from twincell.real_robot.drivers.timing import Time
from twincell.real_robot.settings import Settings

PORT = 63352
_SPEED = 64  # of 255
_RESET, _ACTIVE = 0, 3  # of STA
_MOVING, _CLOSED_ON_OBJECT, _ARRIVED = 0, 2, 3  # of OBJ
_BLOCKED = 6  # counts short of their goal, beyond which something is between the fingers
_NOT_ACTIVATED = (5, 7)  # fault codes that activation clears
_TIMEOUT, _LOCK_STEP_TIMEOUT = 2.0, 120.0  # s for an answer
_ACTIVATION_TIMEOUT, _POLL = 10.0, 0.04  # s


class RobotiqGripper:
    """A `GripperDriver` that `NeedsActivation`."""

    def __init__(self, settings: Settings, outputs: Outputs, time: Time) -> None:
        self._address, self._model = settings.arm.address, GRIPPERS[settings.gripper.model]
        self.stroke, self._time = self._model.stroke, time
        self._position: int | None = None
        try:
            timeout = _LOCK_STEP_TIMEOUT if settings.lock_step else _TIMEOUT
            self._socket = socket.create_connection((self._address, PORT), timeout)
        except OSError as error:
            raise GripperFault(
                f"cannot reach the gripper at {self._address}:{PORT} ({error}); install the Robotiq URCap on the arm"
            ) from None
        self._replies = self._socket.makefile("rb")

    def command(self, width: float, force: float) -> None:
        stroke, (least, most), counts = self._model
        if not (0 <= width <= stroke and least <= force <= most):
            raise InputError(
                f"this gripper opens from 0 to {stroke} m and grips with {least:g} to {most:g} N, "
                f"not {width} m and {force} N"
            )
        if not self.is_active():
            raise GripperFault("the gripper is not activated; take out what it holds, and activate it at the pendant")
        self._position = round(np.interp(width, (0, stroke), counts[::-1])) if width else 255
        self._set(POS=self._position, SPE=_SPEED, FOR=round(np.interp(force, (least, most), (0, 255))), GTO=1)

    def is_active(self) -> bool:
        # First, since activation would clear a fault.
        self._check()
        return self._get("STA") == _ACTIVE

    def activate(self) -> None:
        self._set(ACT=0, ATR=0)
        self._await_status(_RESET)
        self._set(ACT=1)
        self._await_status(_ACTIVE)

    def state(self) -> GripperState:
        self._check()
        goal, found, position = self._get("PRE"), self._get("OBJ"), self._get("POS")
        # Until it echoes the request, its status is that of the move before.
        heard = self._position in (None, goal)
        # A thin part in the fingertips can be held undetected, as the manual warns. The fingers still stop short.
        blocked = found == _ARRIVED and position < min(goal, self._model.counts[1]) - _BLOCKED
        width = float(np.interp(position, self._model.counts, (self.stroke, 0)))
        moving = not heard or (self._position is not None and found == _MOVING)
        return GripperState(width, found == _CLOSED_ON_OBJECT or blocked, moving)

    def close(self) -> None:
        """Disconnects."""
        self._replies.close()
        self._socket.close()

    def _check(self) -> None:
        code = self._get("FLT")
        if code and code not in _NOT_ACTIVATED:
            raise GripperFault(f"the gripper reports fault {code}; support what it holds, then reset it at the pendant")

    def _await_status(self, status: int) -> None:
        for _ in range(round(_ACTIVATION_TIMEOUT / _POLL)):
            if self._get("STA") == status:
                return
            self._time.sleep(_POLL)
        self._check()
        raise GripperFault(f"the gripper did not activate in {_ACTIVATION_TIMEOUT:g} s; activate it at the pendant")

    def _get(self, name: str) -> int:
        reply = self._exchange(f"GET {name}", self._replies.readline)
        echo, _, value = reply.partition(" ")
        if value.startswith("?"):
            raise GripperFault("the gripper has no power, as during an emergency stop; release it")
        if echo != name or not value.isdigit():
            raise GripperFault(f"the gripper answered {reply!r} when asked for {name}; check its URCap")
        return int(value)

    def _set(self, **values: int) -> None:
        request = "SET " + " ".join(f"{name} {value}" for name, value in values.items())
        # This reply alone has no newline.
        reply = self._exchange(request, lambda: self._replies.read(3))
        if reply != "ack":
            raise GripperFault(f"the gripper answered {reply!r} to {request!r}; check its URCap")

    def _exchange(self, request: str, read: Callable[[], bytes]) -> str:
        try:
            self._socket.sendall(f"{request}\n".encode())
            if reply := read():
                return reply.decode(errors="replace").strip()
            raise ConnectionError("it hung up")
        except OSError as error:
            raise GripperFault(f"lost the link to the gripper at {self._address} ({error}); check the cable") from None
