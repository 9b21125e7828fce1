"""Remembers, from one program to the next, that an arm may have been stopped with its tool under load.

Every start tares the force sensor. It would take that load for zero, and then allow the whole force limit on top of it.
"""

import contextlib
from pathlib import Path

import platformdirs

from twincell.envs.errors import EmergencyStop, ForceFault, InputError, ProtectiveStop, SensorFault
from twincell.envs.files import write_file

_LOAD = 15.0  # N: above the weight of any part that was held at the last tare and has been put down since


def may_be(force: float, fault: object) -> bool:
    """Whether a tool may be under load, from the last force that was read (N) and the fault, if any, that followed.

    A failed sensor's last reading is stale, and a collision can stop the arm before its force has been read.
    """
    return force > _LOAD or isinstance(fault, ForceFault | SensorFault | ProtectiveStop | EmergencyStop)


def note(address: str) -> None:
    """Notes it of the arm at an address, if the user's state folder can be written."""
    with contextlib.suppress(InputError):
        write_file(_file(address), b"", overwrite=True)


def is_noted(address: str) -> bool:
    """Whether the tool has yet to be freed."""
    return _file(address).exists()


def forget(address: str) -> None:
    """For when it has been."""
    _file(address).unlink(missing_ok=True)


def _file(address: str) -> Path:
    return platformdirs.user_state_path("twincell") / f"{address}-left-loaded"
