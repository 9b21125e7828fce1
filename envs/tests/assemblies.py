"""Plugs and sockets of known sizes, in millimetres, assembled with the plug coming out along +z."""

import numpy as np
import shapely
import trimesh
from shapely import Point, box


def turned(*profile, sides=32):
    """From (radius, z) points that go round the solid."""
    return trimesh.creation.revolve([*profile, profile[0]], sections=sides)


def stacked(*layers):
    """Separate bodies, each from an outline and the z of its bottom and its top."""
    bodies = [
        trimesh.creation.extrude_polygon(part, top - bottom, engine="earcut").apply_translation((0, 0, bottom))
        for outline, bottom, top in layers
        for part in shapely.get_parts(outline)
    ]
    return trimesh.util.concatenate(bodies)


def circle(diameter, x=0.0, y=0.0):
    return Point(x, y).buffer(diameter / 2, quad_segs=8)


def block(outline, clearance, floor=4.0, top=12.0):
    """A socket for an outline."""
    whole = box(-20, -15, 20, 15)
    return stacked((whole, 0, floor), (whole - outline.buffer(clearance, join_style="mitre"), floor, top))


def pin(radius, bottom=4.0, top=40.0):
    return turned((0, bottom), (radius, bottom), (radius, top), (0, top))


def bush(*bore):
    """A round socket 12 high, from the (radius, z) points of its bore, upwards from its floor at z = 4."""
    return turned((0, 0), (15, 0), (15, 12), *bore[::-1], (0, 4))


def _prism(outline, clearance):
    return stacked((outline, 4, 40)), block(outline, clearance)


def _round_tip():
    angles = np.linspace(0, np.pi / 2, 9)
    return turned((0, 4), *zip(2.5 + 1.5 * np.sin(angles), 5.5 - 1.5 * np.cos(angles), strict=True), (4, 40), (0, 40))


def _torn():
    """The plug has no end, and the socket's faces point any way."""
    plug, socket = _prism(box(-6, -3, 6, 3), 0.2)
    plug.update_faces(plug.face_normals[:, 2] > -0.5)
    socket.faces = np.where(np.arange(len(socket.faces))[:, None] % 3, socket.faces, socket.faces[:, ::-1])
    return plug, socket


_PINS = circle(4, -9.5) | circle(4, 9.5)
_HEXAGON = shapely.Polygon([(5 * np.cos(angle), 5 * np.sin(angle)) for angle in np.arange(6) * np.pi / 3])
_KEY = box(-1.5, 0, 1.5, 7.5)
_STRAIGHT = (4.2, 4), (4.2, 12)

# Each gives a plug and a socket. With it are the width, height, clearance, chamfer and depth that were drawn.
MATING = {
    "chamfered": (
        lambda: (turned((0, 4), (3.5, 4), (4, 4.5), (4, 40), (0, 40)), bush((4.05, 4), (4.05, 11.7), (4.35, 12))),
        (8, 8, 0.05, 0.8, 8),
    ),
    "round tip": (lambda: (_round_tip(), bush(*_STRAIGHT)), (8, 8, 0.2, 1.5 * (2 - 2**0.5), 8)),
    "cap": (
        lambda: (
            turned((4.2, 6), (7, 6), (7, 16), (0, 16), (0, 13), (4.2, 13)),
            turned((0, 0), (15, 0), (15, 4), (4, 4), (4, 12.5), (3.5, 13), (0, 13)),
        ),
        (8.4, 8.4, 0.2, 0.5, 7),
    ),
    "stepped pin": (
        lambda: (
            turned((0, 4), (2, 4), (2, 7), (4, 7), (4, 12), (8, 12), (8, 30), (0, 30)),
            bush((2.5, 4), (2.5, 7), (4.2, 7), (4.2, 12)),
        ),
        (8, 8, 0.2, 0, 8),
    ),
    "counterbore": (lambda: (pin(5), bush((5.2, 4), (5.2, 9), (7.5, 9), (7.5, 12))), (10, 10, 0.2, 0, 8)),
    "taper": (
        lambda: (turned((0, 4), (3.6, 4), (4, 12), (4, 40), (0, 40)), bush((3.7, 4), (4.1, 12))),
        (None, None, None, None, 8),
    ),
    "d-shaft": (lambda: _prism(circle(6) & box(-3, -3, 3, 2), 0.15), (6, 5, 0.15, 0, 8)),
    "hexagon": (lambda: _prism(_HEXAGON, 0.2), (10, 8.66, 0.2, 0, 8)),
    "keyed": (
        lambda: (stacked((circle(12), 4, 40), (_KEY, 7, 20)), block(circle(12) | _KEY, 0.2)),
        (12, 12, 0.2, 0, 8),
    ),
    "two pins": (
        lambda: (stacked((_PINS, 4, 12), (box(-16, -7, 16, 7), 12, 40)), block(_PINS, 0.25)),
        (23, 4, 0.25, 0, 8),
    ),
    "shell and tongue": (
        lambda: (
            stacked((box(-6, -2.25, 6, 2.25) - box(-5.7, -1.95, 5.7, 1.95), 4, 14), (box(-8, -4, 8, 4), 14, 40)),
            block(box(-6, -2.25, 6, 2.25), 0.15) + stacked((box(-5.5, 0, 5.5, 1.7), 4, 11)),
        ),
        (12, 4.5, 0.15, 0, 8),
    ),
    "no clearance": (lambda: (pin(4), bush((4, 4), (4, 12))), (8, 8, 0.1, 0, 8)),
    "right through": (lambda: (pin(4, bottom=-6), turned((4.2, 0), (15, 0), (15, 12), (4.2, 12))), (8, 8, 0.2, 0, 18)),
    "torn": (_torn, (12, 6, 0.2, 0, 8)),
}

MISFITS = {
    "interfere by 0.50": lambda: (pin(4.5), bush((4, 4), (4, 12))),
    "do not overlap": lambda: (pin(4, bottom=13), bush(*_STRAIGHT)),
    "no straight way out": lambda: (
        turned((0, 4), (5, 4), (5, 6), (4, 6), (4, 40), (0, 40)),
        bush((5.2, 4), (5.2, 6.2), (4.2, 6.2), (4.2, 12)),
    ),
    "on all sides": lambda: (pin(4), block(box(-12, -4, 12, 4), 0.2)),
    "1 mm across": lambda: (pin(0.5), bush((0.6, 4), (0.6, 12))),
    "for the fingers": lambda: (pin(4, top=12), bush(*_STRAIGHT)),
}


def save(parts, folder, suffix="stl", scale=1.0):
    """Writes a plug and a socket, and returns the env's `connector` for them."""
    spec = {name: str(folder / f"{name}.{suffix}") for name in ("plug", "socket")}
    for part, path in zip(parts, spec.values(), strict=True):
        part.copy().apply_scale(scale).export(path)
    return spec
