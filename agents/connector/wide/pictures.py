"""Labelled pictures of posed plugs. Without physics, and with many of each design, they are quick."""

import cv2
import numpy as np
from shapely import Polygon

from twincell.agents.connector.collection import offset_labels, posed_offsets
from twincell.agents.dataset import join, stack
from twincell.encoders.image import SIZE
from twincell.encoders.offset import FOOTPRINT, size_labels
from twincell.encoders.storage import Arrays
from twincell.envs.connector.generator import random_connector
from twincell.envs.connector.outlines import corners
from twincell.envs.connector.plug import offset_pose
from twincell.envs.connector.projection import VIEW
from twincell.envs.connector.spec import CATALOGUE, Connector
from twincell.envs.connector.view import ConnectorView
from twincell.envs.connector.wide.generator import cap_on_a_post, wide_connector
from twincell.envs.connector.wide.view import WideView
from twincell.envs.geometry import Array
from twincell.envs.sim.camera import add_grain

_EACH = 20  # pictures of one design
_SHARES = {"paper": 0.06, "plain": 0.08, "cap": 0.05, "wide": 0.81}  # of each kind of scene
_TURNED = 0.35  # the share with an error of yaw
_FINE = 8  # times a footprint's resolution, for anti-aliasing


def pictures(count: int, rng: np.random.Generator) -> Arrays:
    """So many rows of what `OffsetVAE` learns from."""
    table = join([_of_one_design(rng) for _ in range(-(-count // _EACH))])
    return {key: rows[:count] for key, rows in table.items()}


def labelled(image: np.ndarray, projection: Array, offset: Array, connector: Connector) -> Arrays:
    """One row of `pictures`, for a plug at an offset of x, y (m) and yaw (rad)."""
    # A CAD plug may be several pins.
    whole = connector.plug if isinstance(connector.plug, Polygon) else connector.plug.convex_hull
    outline, plug = corners(whole), offset_pose(offset, 0.0)
    footprints = []
    for points in (outline @ plug[:2, :2].T, outline - offset[:2]):
        pixels = (points @ projection[:, :2].T / VIEW + 0.5) * FOOTPRINT * _FINE
        fine = cv2.fillPoly(np.zeros((FOOTPRINT * _FINE,) * 2, np.uint8), [pixels.astype(np.int32)], 255)
        footprints.append(cv2.resize(fine, (FOOTPRINT, FOOTPRINT), interpolation=cv2.INTER_AREA))
    labels = offset_labels(offset)
    labels = np.concatenate(
        [projection[:, :2] @ labels[:2], labels[2:], size_labels(connector.width, connector.height)]
    )
    return {"image": image, "labels": labels.astype(np.float32), "footprints": np.stack(footprints)}


def _of_one_design(rng: np.random.Generator) -> Arrays:
    kind = rng.choice(list(_SHARES), p=list(_SHARES.values()))
    if kind in ("paper", "plain"):
        view = ConnectorView(CATALOGUE["power"] if kind == "paper" else random_connector(rng), SIZE)
    else:
        connector = wide_connector(rng)
        view = WideView(rng, connector, SIZE, cap_on_a_post(rng, connector) if kind == "cap" else None)
    offsets = posed_offsets(rng, view.connector, _EACH)
    offsets[rng.random(_EACH) > _TURNED, 2] = 0.0
    rows = []
    for offset in offsets:
        image = view.pose(rng, offset)
        # Real cameras are often noisier than the simulated one.
        for _ in range(int(rng.random() ** 4 * 9)):
            add_grain(image, rng)
        rows.append(labelled(image, view.projection, offset, view.connector))
    return stack(rows)
