"""Builds a `Design` into what is drawn and what touches, with random surroundings."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import shapely
from shapely import Polygon

from twincell.envs.connector.panel import SOCKET_HEIGHT
from twincell.envs.connector.section import Grip, Section
from twincell.envs.connector.spec import Connector
from twincell.envs.connector.wide.design import MM, Design, Piece, Surface
from twincell.envs.connector.wide.shapes import coarse, copies, disc, size_of, slab, surround
from twincell.envs.geometry import Array
from twincell.envs.render import mesh
from twincell.envs.render.extrusion import Prism, extrude
from twincell.envs.render.mesh import Mesh

_FAR = 0.12  # m from the socket to the edges of a large panel
_FINGER = 0.008, 0.022  # m: a 2F-85's fingertip, along x and y
_DEEPEST_RECESS = 0.005  # m


class Assembly(NamedTuple):
    """A plug in the gripper's fingers, and its socket on the table.

    Attributes:
        meshes: In the frame of the plug's tip or of the socket's face.
        housings: What of the plug can touch, besides its tip.
        panels: What they can touch, besides the socket's face and hole.
        body: The outer outline of the socket's face, if it is not the usual block.
        finishes: The design's.
    """

    meshes: dict[Surface, Mesh]
    housings: Sequence[Section] = ()
    panels: Sequence[Section] = ()
    body: Polygon | None = None
    finishes: Mapping[Surface, str] = {}


def assemble(rng: np.random.Generator, connector: Connector, design: Design) -> tuple[Assembly, Grip]:
    """Draws the grip, the cable's run, the neighbouring ports and all else on the panel."""
    # The tip and the hole's mouth share the chamfer.
    bevel = min(connector.chamfer * rng.random(), 0.4 * MM)
    reach = 1.5 * connector.start_range + 0.5 * MM
    held = design.housing or coarse(connector.plug)
    grip = Grip(design.exposed + design.housing_length - rng.uniform(5, 10) * MM, size_of(held)[0] / 2)
    positions = _neighbours(rng, design)
    pieces = [*_plug(connector, design, bevel), *fingers(grip)]
    own = _socket(rng, connector, design, connector.chamfer - bevel)  # what each neighbouring port repeats
    for piece in design.details:
        (pieces if piece[0] < Surface.SOCKET else own).append(piece)

    housings = [Section(design.housing, -design.exposed)] if design.housing else []
    panels: list[Section] = []
    cutout, level = design.body, SOCKET_HEIGHT if design.proud is None else design.proud
    if level < 0:
        level = max(level, 1.5 * MM - design.exposed, -_DEEPEST_RECESS)
        room = size_of(connector.plug) + 2 * reach
        size = np.maximum(np.maximum(size_of(held) + 2 * MM, room), size_of(design.body) + MM) + rng.uniform(0, 5 * MM)
        cutout = slab(size, radius=rng.uniform(0, 1.5) * MM)
        floor = Prism(cutout.difference(design.body), rng.uniform(0, 1.5) * MM, SOCKET_HEIGHT)
        own.append((Surface.PANEL if rng.random() < 0.5 else Surface.SOCKET, floor))
    elif rng.random() < 0.5:
        cutout = surround(design.body, rng.uniform(0.15, 0.9) * MM)
        own.append((Surface.LINING, Prism(cutout.difference(design.body), level + MM, SOCKET_HEIGHT + MM)))
    positions = positions * np.maximum(
        design.pitch, size_of(cutout) + rng.uniform(0.05, 7) * MM * (not any(design.pitch))
    )
    pieces += [(surface, prism._replace(outline=copies(prism.outline, positions))) for surface, prism in own]

    cutouts = copies(cutout, positions)
    if design.proud is not None:
        edges = np.where(rng.random(4) < 0.2, rng.uniform(1, 12, 4) * MM, _FAR) * (-1, -1, 1, 1) + cutouts.bounds
        panel = shapely.box(*edges)
        pieces.append((Surface.PANEL, Prism(panel.difference(cutouts), level, SOCKET_HEIGHT)))
        panels.append(Section(panel.difference(cutout), level))
    # Where the tip and the housing can go, nothing may stand above the face.
    swept = slab(size_of(held) + 2 * (connector.start_range + connector.search_range))
    pieces += _fittings(rng, cutouts, swept, level)
    for position in positions[1:]:
        if design.housing and rng.random() < 0.3 and (np.abs(position) > size_of(held) + reach + 2 * MM).any():
            other, start = copies(held, [position]), connector.depth - design.exposed
            pieces += [(Surface.NEIGHBOUR, Prism(other, start - design.housing_length, start))]
            pieces += [(Surface.SHELL, Prism(copies(coarse(connector.plug), [position]), start, connector.depth))]
            panels.append(Section(other, start - design.housing_length))

    # A plug on the chamfer overlaps the wall, which for contact must then be thicker than twice that overlap.
    body = design.body.union(surround(connector.hole, 2.5 * connector.chamfer))
    meshes = meshes_of(pieces)
    if design.cable:
        meshes[Surface.CABLE] = _cable(rng, design, size_of(held).min())
    return Assembly(meshes, housings, panels, body, design.finishes), grip


def meshes_of(pieces: list[Piece], table: float = SOCKET_HEIGHT) -> dict[Surface, Mesh]:
    """One mesh for each surface, and one for the table at that z."""
    prisms = defaultdict(list, {Surface.TABLE: [Prism(slab((2.0, 2.0)), table, table + MM)]})
    for surface, prism in pieces:
        if prism.outline.area:
            prisms[surface].append(prism)
    return {surface: extrude(each) for surface, each in prisms.items()}


def fingers(grip: Grip) -> list[Piece]:
    """The fingertips, which close along x."""
    pair = copies(
        slab(_FINGER, radius=MM), [(grip.middle + side * (grip.half_gap + _FINGER[0] / 2), 0.0) for side in (-1, 1)]
    )
    return [(Surface.FINGER, Prism(pair, -grip.distance - 0.045, -grip.distance))]


def _plug(connector: Connector, design: Design, bevel: float) -> list[Piece]:
    plug = coarse(connector.plug)
    length = design.exposed + (0.0 if design.housing else design.housing_length + 0.02)
    pieces = [(Surface.PLUG, Prism(plug, -length, -bevel))]
    if bevel:
        pieces.append((Surface.PLUG, Prism(plug, -bevel, 0.0, -bevel)))
    if design.housing:
        pieces.append((Surface.HOUSING, Prism(design.housing, -length - design.housing_length, -length)))
    return pieces


def _socket(rng: np.random.Generator, connector: Connector, design: Design, chamfer: float) -> list[Piece]:
    hole, depth = surround(connector.plug, connector.clearance), connector.depth
    mouth = surround(hole, chamfer) if chamfer else hole
    inner = surround(mouth, design.shell).intersection(design.body) if design.shell else mouth
    surface = Surface.SHELL if design.shell else Surface.SOCKET
    # Little light gets far into the hole.
    dark = chamfer + min(rng.exponential(1.5 * MM), depth / 2)
    pieces = [
        (Surface.SOCKET, Prism(design.body.difference(inner), 0.0, SOCKET_HEIGHT)),
        (Surface.SHELL, Prism(inner.difference(mouth), 0.0, SOCKET_HEIGHT)),
        (Surface.LINING, Prism(mouth, depth, SOCKET_HEIGHT)),
        (Surface.LINING, Prism(mouth.difference(hole.buffer(-0.02 * MM, join_style="mitre")), dark, depth)),
    ]
    if chamfer:
        pieces.append((surface, Prism(surround(mouth, 0.02 * MM).difference(mouth), 0.01 * MM, chamfer, chamfer)))
    if design.insert:
        pieces.append((Surface.INSERT, Prism(design.insert, rng.uniform(0.4, 2.5) * MM, depth)))
    return pieces


def _neighbours(rng: np.random.Generator, design: Design) -> Array:
    """The ports' positions, in pitches. The first is the socket's own."""
    positions = [(0, 0)]
    if design.pitch[0] and design.pitch[0] < size_of(design.body)[0] + MM:
        # Ports that touch are ganged, as a switch's are.
        positions = [(x, y) for x in (0, -1, 1, -2, 2) for y in range(rng.integers(1, 3))]
    elif design.proud is not None and rng.random() < (0.85 if any(design.pitch) else 0.45):
        near = (-1, 1, -2, 2) if size_of(design.body).max() < 0.015 else (-1, 1)
        columns, rows = ([0, *(step for step in near if rng.random() < 0.75)] for _ in range(2))
        kind = rng.random()
        positions = [(x, y) for x in (columns if kind < 0.75 else [0]) for y in (rows[:2] if kind > 0.5 else [0])]
    return np.array(positions, float)


def _fittings(rng: np.random.Generator, ports: Polygon, swept: Polygon, level: float) -> list[Piece]:
    """Screws, knobs, bosses and other ports, on the panel or the table at z = `level`."""
    pieces: list[Piece] = []
    for _ in range(rng.integers(9) * (rng.random() < 0.75)):
        size, position = rng.uniform(2, 16, 2) * MM, rng.uniform(-1, 1, 2) * (size_of(swept) / 2 + 0.018)
        outline = disc(size[0], position) if rng.random() < 0.5 else slab(size, rng.uniform(0, 2) * MM, position)
        top = level - rng.choice([0.05 * MM, rng.uniform(0, 3 * MM), rng.uniform(0, 14 * MM)])
        if outline.intersects(swept):
            top = max(top, min(level - 0.05 * MM, 0.0))
        if not outline.intersects(ports):
            middle = outline.buffer(-rng.uniform(0.3, 2) * MM) if rng.random() < 0.5 else Polygon()
            surface = (Surface.FITTING, Surface.SHELL, Surface.SOCKET, Surface.PANEL)[rng.integers(4)]
            pieces += [(surface, Prism(outline, top, level)), (Surface.LINING, Prism(middle, top - 0.02 * MM, top))]
    if level > 3 * MM and rng.random() < 0.3:
        # Steps round the socket, as on a turned or cast part.
        outline = ports.convex_hull
        for top in np.sort(rng.uniform(1.5 * MM, level, rng.integers(1, 4))):
            inner, outline = outline, surround(outline, rng.uniform(1, 7) * MM, True)
            pieces.append((Surface.SOCKET, Prism(outline.difference(inner), top, level)))
    return pieces


def _cable(rng: np.random.Generator, design: Design, thickness: float) -> Mesh:
    """A ribbed strain relief, and a cable that leaves between the fingers and droops."""
    top, radius = -design.exposed - design.housing_length, design.cable / 2
    ribs = np.linspace(radius + 0.5 * MM, max(0.45 * thickness, radius + MM), 6) - 0.4 * MM * (np.arange(6) % 2)
    relief = mesh.revolve(np.column_stack([ribs, top + np.linspace(-10 * MM, 0, 6)]), segments=8)
    bend, bearing = rng.uniform(15, 40) * MM, rng.choice([-1, 1]) * math.pi / 2 + rng.uniform(-0.5, 0.5)
    angles = np.linspace(0, rng.uniform(1, math.pi), 7)
    out, z = bend * (1 - np.cos(angles)), top - 10 * MM - bend * np.sin(angles)
    path = np.column_stack([out * math.cos(bearing), out * math.sin(bearing), z])
    path = np.vstack([path, path[-1] + 2 * (path[-1] - path[-2])])
    return mesh.merge([relief, mesh.tube(path, radius)])
