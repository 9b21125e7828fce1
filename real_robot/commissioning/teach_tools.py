"""`twincell cell teach --tools`: a person guides the arm to each place that the tool tasks need."""

import math
from collections.abc import Callable
from pathlib import Path

from twincell.envs.errors import GripperFault, InputError
from twincell.envs.tools.spec import GRIP_FORCE, GRIPPER_RADIUS, MAP_SPAN
from twincell.real_robot.cell import load_cell, update_cell
from twincell.real_robot.commissioning import guiding
from twincell.real_robot.operators import Chore
from twincell.real_robot.tools import PARK_HEIGHT, RealToolScene, places_of

_AREA = (
    Chore("area", "Point the gripper straight down, and touch the table in the middle of where tools will be laid."),
    Chore("edge", "Touch the nearest point of the table's edge that the targets will stand by."),
)
# Side by side, since the corners of a workspace with room for a long tool are beyond the arm's reach.
_BOUNDS = (
    *(
        Chore(f"side {way}", f"Guide the fingertips as far along the base's {way} axis as they or a tool may go.")
        for way in ("-x", "-y", "+x", "+y")
    ),
    Chore("side +z", "Guide the fingertips as high as they may go."),
)
_PARK = Chore(
    "park",
    f"Guide the gripper to where it will wait: over {100 * PARK_HEIGHT:.0f} cm up, {100 * GRIPPER_RADIUS:.0f} cm "
    f"inside those sides, and outside the tool area, which reaches {50 * MAP_SPAN:.0f} cm each way from its middle, "
    "on the half away from the edge.",
)


def teach_tools(path: Path, say: Callable[[str], None]) -> None:
    """Records `[workspace]` and `[tools]` in the cell file at `path`, and tells `say` what has been written."""
    cell = load_cell(path)
    RealToolScene.needs.check(cell)
    with cell.connect() as station:
        assert station.gripper is not None
        # The tool centre point lies between the closed fingertips, and open ones draw back from it.
        station.gripper.move(0.0, GRIP_FORCE)
        if station.gripper.state().holding:
            raise station.halt(GripperFault("the gripper holds something; take it out, opening it at the pendant"))
        with station.hand_guiding():
            (middle, edge), bounds = guiding.visit(station, _AREA), guiding.visit(station, _BOUNDS)
            (park,) = guiding.visit(station, [_PARK])
        guiding.check_sensor_axes(station)

    # Apart from [tools], which can be refused, so that the person's work is kept.
    update_cell(path, {"workspace": guiding.workspace(float(middle[2]), bounds)})
    say(f"Wrote [workspace] to {path}.")
    x, y, _ = edge - middle
    area = [*middle[:2].tolist(), round(math.atan2(y, x), 4)]
    update_cell(path, {"tools": {"area": area, "edge": round(math.hypot(x, y), 4), "park": park.tolist()}})
    try:
        places_of(load_cell(path))
    except InputError as error:
        raise InputError(f"{error}; correct it in {path}, where the rest is saved, or teach again") from None
    say(f"Wrote [tools] to {path}.")
