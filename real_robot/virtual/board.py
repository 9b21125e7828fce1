"""The calibration board, for the virtual camera to see."""

import itertools

import numpy as np

from twincell.envs.render import mesh
from twincell.envs.render.mesh import Mesh
from twincell.real_robot.commissioning.board import CELLS, Board


def board_mesh(board: Board) -> Mesh:
    """The printed board in its own frame. Each cell is a patch, since the renderer smooths edges but not textures."""
    cells, side = np.pad(board.image(CELLS), CELLS, constant_values=255), board.square / CELLS
    patches = []
    for row, shades in enumerate(cells):
        edges = [0, *(np.flatnonzero(shades[1:] != shades[:-1]) + 1), len(shades)]
        for left, right in itertools.pairwise(edges):
            corners = np.array([(left, row), (left, row + 1), (right, row + 1), (right, row)])
            patches.append(mesh.quad(np.pad((corners - CELLS) * side, ((0, 0), (0, 1))), 0.9 if shades[left] else 0.08))
    return mesh.merge(patches)
