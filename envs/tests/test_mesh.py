"""Mesh primitives against the volumes and normals of the solids that they stand for."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from twincell.envs.geometry import make_pose
from twincell.envs.render import mesh

_ANGLES = np.linspace(0, math.pi, 65)
SPHERE = mesh.revolve(np.column_stack([np.sin(_ANGLES).round(12), -np.cos(_ANGLES)]), segments=128)
BOX = mesh.box((1, 2, 3), (4, -5, 6))
SOLIDS = {
    "box": (BOX, 6, (4, -5, 6)),
    "placed": (BOX.placed(make_pose((1, 0, 0), (0, 0, math.pi / 2))), 6, (6, 4, 6)),
    "sphere": (SPHERE, 4 / 3 * math.pi, (0, 0, 0)),
    "cylinder": (mesh.cylinder(2, 1, 4, segments=128), 12 * math.pi, (0, 0, 2.5)),
    "rod": (mesh.rod((1, 1, 1), (3, 4, 7), 0.5, segments=128), 7 * math.pi / 4, (2, 2.5, 4)),
    "downward rod": (mesh.rod((0, 0, 1), (0, 0, -3), 1, segments=128), 4 * math.pi, (0, 0, -1)),
    "merged": (mesh.merge([BOX, mesh.box((1, 2, 3), (0, 1, 0))]), 12, (2, -2, 3)),
}


@pytest.mark.parametrize(("solid", "volume", "centroid"), SOLIDS.values(), ids=SOLIDS)
def test_solids_are_closed_and_face_outwards(solid, volume, centroid):
    corners = solid.vertices[solid.faces]
    # Signed tetrahedra from the origin: a missing or reversed triangle changes their sum.
    pieces = np.linalg.det(corners) / 6
    assert pieces.sum() == pytest.approx(volume, rel=2e-3)
    assert_allclose(pieces @ corners.sum(axis=1) / 4 / pieces.sum(), centroid, atol=1e-9)

    outward = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    assert np.linalg.norm(outward, axis=1).min() > 0
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    assert_allclose(np.einsum("fvc,fc->fv", solid.normals[solid.faces], outward), 1, atol=2e-3)


def test_a_quad_faces_whoever_sees_its_corners_run_anticlockwise():
    patch = mesh.quad([(0, 1, 0), (0, 0, 0), (2, 0, 0), (2, 1, 0)])
    a, b, c = patch.vertices[patch.faces].transpose(1, 0, 2)
    assert_allclose(np.cross(b - a, c - a), [(0, 0, 2)] * 2)
    assert_allclose(patch.normals, [(0, 0, 1)] * 4)
