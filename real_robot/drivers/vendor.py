"""Loads the vendors' libraries, which are an optional extra."""

import importlib
import platform
from typing import Any

from twincell.envs.errors import InputError


def require_linux() -> None:
    """Refuses other systems: the control process and the virtual cell use Linux's sockets, signals and loopback."""
    if platform.system() != "Linux":
        raise InputError(f"a real or virtual cell runs only on Linux, not {platform.system()}; simulation runs here")


def load(name: str) -> Any:
    """Imports a vendor's module, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        raise InputError(f'a real or virtual cell needs {name}; run: pip install "twincell[real]"') from None
    except ImportError as error:
        raise InputError(
            f"{name} cannot load a system library ({error}); on Debian or Ubuntu run: "
            "sudo apt install libusb-1.0-0 libudev1"
        ) from None
