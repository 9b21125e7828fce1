"""`twincell cell check`: tries each device, and moves nothing."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from twincell.envs.control import PERIOD
from twincell.envs.controller import HISTORY
from twincell.envs.errors import CellFault, InputError, SensorFault
from twincell.envs.geometry import Array
from twincell.envs.robot import MAIN_CAMERA
from twincell.real_robot.control_link import ControlLink
from twincell.real_robot.drivers import kinds
from twincell.real_robot.drivers.force import NetFT, filter_cutoff
from twincell.real_robot.settings import Settings, camera_key
from twincell.real_robot.station import claim

_WORST_NOISE = 1.0  # N: the search presses with 5 N, and yields at 1 N
_LOWEST_CUTOFF = 35.0  # Hz: a Net F/T's next filter delays the force by more than a control period


class Finding(NamedTuple):
    """Whether a device works; and what it reads, or else what to fix."""

    device: str
    works: bool
    text: str


def check(settings: Settings, camera: str | None = None) -> Iterator[Finding]:
    """Tries every device or one named `camera`, each on a connection of its own, so that one fault hides no other."""
    trials: dict[str, Callable[[Settings, contextlib.ExitStack], str]] = {
        "arm": _arm,
        "force sensor": _sensor,
        "gripper": _gripper,
        **{camera_key(name): partial(_camera, name) for name in settings.all_cameras},
    }
    if camera:
        settings.camera_named(camera)
        trials = {camera_key(camera): trials[camera_key(camera)]}
    with claim(settings):
        for device, trial in trials.items():
            try:
                with contextlib.ExitStack() as cleanup:
                    finding = Finding(device, True, trial(settings, cleanup))
            except (CellFault, InputError) as error:
                finding = Finding(device, False, str(error))
            yield finding


def next_steps(settings: Settings) -> Iterator[str]:
    """What is left to do in the cell file."""
    for name, table in settings.all_cameras.items():
        command = "twincell cell calibrate" + ("" if name == MAIN_CAMERA else f" --camera {name}")
        if table.pose is None:
            yield f"[{camera_key(name)}] is not calibrated: run `{command}`."
        elif table.depth_fit is None:
            yield f"[{camera_key(name)}] has no depth_fit, so its depth may be 2% off: run `{command}`."
    if settings.workspace is None:
        yield "No task has been taught: run `twincell cell teach ENV`."
    elif settings.contact is None:
        yield "The arm is up to ten times slower in contact until `twincell cell teach` has measured [contact]."
    if settings.limits.reduced_speed:
        yield "The arm runs at reduced speed until limits.reduced_speed is false."


def _listen(settings: Settings, cleanup: contextlib.ExitStack) -> ControlLink:
    link = cleanup.enter_context(contextlib.closing(ControlLink(settings)))
    link.open_arm()
    return link


def _arm(settings: Settings, cleanup: contextlib.ExitStack) -> str:
    link = _listen(settings, cleanup)
    link.start()
    position = link.read().pose[:3, 3]
    return f"a {settings.arm.model} ran the control program; the tool is at {position.round(4).tolist()} m"


def _sensor(settings: Settings, cleanup: contextlib.ExitStack) -> str:
    sample: Callable[[], Array]
    if settings.force_sensor.kind == "netft" and not settings.lock_step:
        sample = cleanup.enter_context(contextlib.closing(NetFT(settings.force_sensor))).sample
    else:
        link = _listen(settings, cleanup)
        link.open_sensor()
        sample = lambda: link.read().wrench[-1]  # noqa: E731
    forces = []
    for _ in range(3 * HISTORY):
        time.sleep(PERIOD)
        forces.append(sample()[:3])
    if settings.force_sensor.kind == "netft" and (cutoff := filter_cutoff(settings.force_sensor)) < _LOWEST_CUTOFF:
        raise SensorFault(
            f"its {cutoff:g} Hz low-pass filter delays the force by {1000 / (math.tau * cutoff):.0f} ms or more, which "
            f"makes the arm bounce; choose {_LOWEST_CUTOFF:g} Hz or above on the Net Box's Settings page"
        )
    noise = float(np.std(forces, axis=0).max())
    if noise > _WORST_NOISE:
        raise SensorFault(f"its reading varies by {noise:.1f} N; keep the tool still, or turn on its low-pass filter")
    return f"{math.hypot(*np.mean(forces, axis=0)):.1f} N before a tare, with {noise:.2f} N of noise"


def _gripper(settings: Settings, cleanup: contextlib.ExitStack) -> str:
    if settings.gripper.kind == "none":
        return "none"
    # One on a socket of its own is tried whatever ails the arm.
    link = cleanup.enter_context(contextlib.closing(ControlLink(settings)))
    if settings.gripper.close_output is not None:
        link.open_arm()
    width, holding, _ = cleanup.enter_context(contextlib.closing(kinds.open_gripper(settings, link, link))).state()
    return f"open {width * 1000:.0f} mm" + {True: ", holding a part", False: ", holding nothing", None: ""}[holding]


def _camera(name: str, settings: Settings, cleanup: contextlib.ExitStack) -> str:
    camera = cleanup.enter_context(contextlib.closing(kinds.open_camera(settings, name)))
    model, depth = camera.intrinsics, camera.capture().depth
    return f"{model.width}×{model.height}, fx = {model.fx:.1f}, with depth in {np.mean(depth > 0):.0%} of its pixels"
