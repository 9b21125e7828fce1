"""Turns the marks that `twincell label` saves into the form in which trials store theirs."""

from pathlib import Path

import numpy as np

from twincell.agents.fruit import patches, trials
from twincell.agents.fruit.patches import ANGLES, STEP
from twincell.encoders.storage import Arrays
from twincell.envs.errors import InputError
from twincell.envs.fruit.spec import MOST_DEPTH
from twincell.envs.fruit.table_map import TableMap
from twincell.envs.images.captures import Captures
from twincell.envs.table import NoTable

# The paper calls every angle but the marked one wrong. Near ones nearly work, so here an angle's worth falls smoothly.
_AROUND_A_GOOD_ANGLE = 0.5 + 0.5 * np.cos(4 * STEP * np.arange(ANGLES))


def read_labels(folder: Path) -> Arrays:
    """Every mark in a folder of captures."""
    captures, marks = Captures(folder), []
    for name, labels in captures.marked().items():
        try:
            table = TableMap(*captures.frame(name), captures.intrinsics)
        except NoTable as error:
            raise InputError(f"frame {name} in {folder}: {error}; remove its marks") from None
        layers = patches.layers_of(table)
        for label in labels:
            place, angle = table.locate(label.u, label.v, label.angle or 0.0)
            depth = min(label.depth or 0.0, MOST_DEPTH) if label.good else np.nan
            marks.append(trials.mark(patches.keep(layers, place), angle, _AROUND_A_GOOD_ANGLE * label.good, depth))
    return trials.stack(marks)
