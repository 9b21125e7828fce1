"""Manipulation tasks for Gymnasium. Importing this package registers their ids."""

from twincell.envs.errors import CellFault, InputError
from twincell.envs.registration import ENV_IDS, register

__all__ = ["ENV_IDS", "CellFault", "InputError"]

register()
