"""Imports PyBullet without the banner that it prints on standard error."""

import os
from pathlib import Path

__all__ = ["pybullet"]

_standard_error = os.dup(2)
with Path(os.devnull).open("wb") as _nowhere:
    os.dup2(_nowhere.fileno(), 2)
    try:
        import pybullet
    finally:
        os.dup2(_standard_error, 2)
        os.close(_standard_error)
