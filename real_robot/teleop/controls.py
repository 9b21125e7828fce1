"""The keyboard, the gamepad and the SpaceMouse.

Each gives seven axes from −1 to 1, as the person sees them: right, towards them and down; turns about those three, by
the right-hand rule; and the gripper, which 1 closes.
"""

import contextlib
import io
import time
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pygame
import pyspacemouse
from easyhid import HIDException
from pygame._sdl2 import controller

from twincell.envs.errors import InputError
from twincell.envs.geometry import Array
from twincell.envs.teleoperation import Request

_REQUEST_KEYS: dict[int, Request] = {
    pygame.K_RETURN: "keep",
    pygame.K_KP_ENTER: "keep",
    pygame.K_BACKSPACE: "discard",
    pygame.K_r: "redo",
    pygame.K_ESCAPE: "quit",
}
_REQUEST_LEGEND = {"keep": "Enter", "discard": "Backspace", "redo": "R", "quit": "Esc"}
_SLOW = 0.25  # of the full speed
_STICK_DEAD_ZONE, _CAP_DEAD_ZONE = (
    0.15,
    0.05,
)  # of the travel: more than a worn stick, or a SpaceMouse, rests off centre
_SILENCE = 0.25  # s without a report, after which a SpaceMouse is taken to be at rest. A wireless one may have died
_BLUETOOTH = "0500"  # the bus with which SDL begins a joystick's GUID
_SEARCH_EVERY = 0.5  # s, for a SpaceMouse that has been unplugged


class Controls:
    """What all three share: the keys that keep, discard, redo and quit.

    Attributes:
        legend: What to press, by what it does.
        plugged: Whether the device is there, as of the last `update`.
        held: Whether its hold-to-run button is down, as of the last `update`.
        wireless: Whether it would keep its last state if it went out of range, until its driver gave up.
    """

    legend: dict[str, str]
    plugged, held, wireless = True, False, False

    def update(self, events: Sequence[pygame.Event]) -> list[Request]:
        """Takes in SDL's new events, and returns the requests among them."""
        return [_REQUEST_KEYS[each.key] for each in events if each.type == pygame.KEYDOWN and each.key in _REQUEST_KEYS]

    def axes(self, closed: bool) -> Array:
        """The seven axes, given whether the gripper is closed. A key tapped since the last call counts once."""
        raise NotImplementedError

    def close(self) -> None:
        """Lets go of the device."""


class Keyboard(Controls):
    """Two keys for each axis."""

    legend = {  # noqa: RUF012
        "hold": "Space",
        "slide": "Arrow keys",
        "lift": "W / S",
        "turn": "A / D",
        "tilt": "I, J, K, L",
        "grip": "X / C",
        "slow": "Shift",
        **_REQUEST_LEGEND,
    }
    _PAIRS = (
        (pygame.K_LEFT, pygame.K_RIGHT),
        (pygame.K_UP, pygame.K_DOWN),
        (pygame.K_w, pygame.K_s),
        (pygame.K_k, pygame.K_i),
        (pygame.K_j, pygame.K_l),
        (pygame.K_a, pygame.K_d),
        (pygame.K_x, pygame.K_c),
    )

    def __init__(self) -> None:
        self._down: set[int] = set()
        self._tapped: set[int] = set()

    def update(self, events: Sequence[pygame.Event]) -> list[Request]:
        for event in events:
            if event.type == pygame.KEYDOWN:
                self._down.add(event.key)
                self._tapped.add(event.key)
            elif event.type == pygame.KEYUP:
                self._down.discard(event.key)
        self.held = pygame.K_SPACE in self._down
        return super().update(events)

    def axes(self, closed: bool) -> Array:
        keys, self._tapped = self._down | self._tapped, set()
        axes = np.array([(more in keys) - (less in keys) for less, more in self._PAIRS], float)
        axes[:6] *= _SLOW if keys & {pygame.K_LSHIFT, pygame.K_RSHIFT} else 1.0
        return axes


class Gamepad(Controls):
    """The first that SDL knows the layout of. Its buttons have an Xbox pad's names."""

    legend = {  # noqa: RUF012
        "hold": "RB",
        "slide": "Left stick",
        "lift": "Right stick",
        "turn": "Right stick",
        "tilt": "D-pad",
        "grip": "LT / RT",
        "slow": "LB",
        "keep": "A",
        "discard": "B",
        "redo": "Y",
        "quit": "Back",
    }
    _REQUESTS: ClassVar[dict[int, Request]] = {
        pygame.CONTROLLER_BUTTON_A: "keep",
        pygame.CONTROLLER_BUTTON_B: "discard",
        pygame.CONTROLLER_BUTTON_Y: "redo",
        pygame.CONTROLLER_BUTTON_BACK: "quit",
    }

    def __init__(self) -> None:
        controller.init()
        if not (pad := self._first()):
            count = controller.get_count()
            controller.quit()
            raise InputError(
                "SDL does not know this joystick's layout; put a mapping in SDL_GAMECONTROLLERCONFIG, or use --device "
                "keyboard"
                if count
                else "there is no gamepad; plug one in. If it is plugged in, get permission to read /dev/input with "
                "`sudo usermod -aG input $USER`, and log in again"
            )
        self._pad, self._joystick = pad, pad.as_joystick()

    def update(self, events: Sequence[pygame.Event]) -> list[Request]:
        if not self._pad.attached():
            if pad := self._first():
                self._pad, self._joystick = pad, pad.as_joystick()
            self.plugged = self.held = False  # for this update at least, so that the loss is seen
        else:
            self.plugged, self.held = True, self._pad.get_button(pygame.CONTROLLER_BUTTON_RIGHTSHOULDER)
            on_battery = self._joystick.get_power_level() not in ("wired", "unknown")
            self.wireless = on_battery or self._joystick.get_guid().startswith(_BLUETOOTH)
        pressed = [each.button for each in events if each.type == pygame.CONTROLLERBUTTONDOWN]
        return [*super().update(events), *(self._REQUESTS[button] for button in pressed if button in self._REQUESTS)]

    def axes(self, closed: bool) -> Array:
        axis, button = self._pad.get_axis, self._pad.get_button
        sticks = _past([axis(each) / 32767 for each in range(6)], _STICK_DEAD_ZONE)
        right, towards, turn, down, opening, closing = sticks  # in SDL's order
        nod = button(pygame.CONTROLLER_BUTTON_DPAD_UP) - button(pygame.CONTROLLER_BUTTON_DPAD_DOWN)
        lean = button(pygame.CONTROLLER_BUTTON_DPAD_RIGHT) - button(pygame.CONTROLLER_BUTTON_DPAD_LEFT)
        speed = _SLOW if button(pygame.CONTROLLER_BUTTON_LEFTSHOULDER) else 1.0
        return np.append(speed * np.array([right, towards, down, nod, lean, turn]), np.sign(closing - opening))

    def close(self) -> None:
        self._pad.quit()
        controller.quit()

    @staticmethod
    def _first() -> controller.Controller | None:
        return next(map(controller.Controller, filter(controller.is_controller, range(controller.get_count()))), None)


class SpaceMouse(Controls):
    """The first that pyspacemouse knows. Its first button is held to run; its last closes and opens the gripper."""

    def __init__(self) -> None:
        self._mouse: Any = self._open()
        self._cap, self._heard, self._searched = np.zeros(6), 0.0, 0.0
        self._grip_down = self._grip_pressed = False
        hold, *_, grip = (f"{name.title()} button" for name in self._mouse.info.button_names)
        cap = {"slide": "Push the cap", "lift": "Pull / press", "turn": "Twist", "tilt": "Tilt"}
        self.legend = {"hold": hold, **cap, "grip": grip, **_REQUEST_LEGEND}

    def update(self, events: Sequence[pygame.Event]) -> list[Request]:
        if not self.plugged and time.monotonic() > self._searched + _SEARCH_EVERY:
            self._searched = time.monotonic()
            with contextlib.suppress(InputError):
                self._mouse, self.plugged = self._open(), True
        try:
            # Each read takes one report, and a release may be queued behind many.
            while self.plugged and (state := self._mouse.read()).t > self._heard:
                self._heard, self.held = state.t, bool(state.buttons[0])
                self._cap = _past([state.x, state.y, state.z, state.roll, state.pitch, state.yaw], _CAP_DEAD_ZONE)
                self._grip_pressed |= state.buttons[-1] > self._grip_down
                self._grip_down = bool(state.buttons[-1])
        except HIDException:
            self._mouse.close()
            self.plugged = self.held = False
        return super().update(events)

    def axes(self, closed: bool) -> Array:
        grip, self._grip_pressed = self._grip_pressed * (-1.0 if closed else 1.0), False
        return np.append(self._cap * (time.perf_counter() < self._heard + _SILENCE), grip)

    def close(self) -> None:
        self._mouse.close()

    @staticmethod
    def _open() -> Any:
        try:
            found = pyspacemouse.get_connected_devices_by_path()
        except RuntimeError:
            raise InputError(
                "a SpaceMouse needs hidapi; run `sudo apt install libhidapi-hidraw0`, or `brew install hidapi`"
            ) from None
        if not found:
            raise InputError("there is no SpaceMouse; plug one in, or use --device keyboard")
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                mouse = pyspacemouse.open(axis_convention=pyspacemouse.AxisConvention.HID)
        except RuntimeError:
            raise InputError(
                f"no permission to open the SpaceMouse at {next(iter(found))}; put the line "
                'KERNEL=="hidraw*", ATTRS{idVendor}=="256f|046d", TAG+="uaccess" in '
                "/etc/udev/rules.d/70-spacemouse.rules, and plug it in again"
            ) from None
        if len(mouse.info.button_names) < 2:
            mouse.close()
            raise InputError(f"a {mouse.name} has no buttons to hold and to grip with; use another device")
        return mouse


DEVICES: dict[str, type[Controls]] = {"keyboard": Keyboard, "gamepad": Gamepad, "spacemouse": SpaceMouse}


def _past(values: Sequence[float], dead_zone: float) -> Array:
    """Deflections that rise from 0 at the edge of the dead zone to 1 at the end of the travel."""
    result: Array = np.sign(values) * ((np.abs(values) - dead_zone) / (1 - dead_zone)).clip(0, 1)
    return result
