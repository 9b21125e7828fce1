"""Runs the tasks on a UR5, or on a virtual cell. Importing this package loads no vendor library."""

from twincell.real_robot.cell import Cell, load_cell
from twincell.real_robot.operators import Chore, Operator
from twincell.real_robot.station import Station

__all__ = ["Cell", "Chore", "Operator", "Station", "load_cell"]
