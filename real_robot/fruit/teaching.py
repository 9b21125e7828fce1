"""What `twincell cell teach` records for the fruit task."""

from collections.abc import Iterator

from twincell.envs.errors import InputError
from twincell.envs.skills import moves
from twincell.real_robot import Cell, Changes, OperatorRequest, Station
from twincell.real_robot.commissioning import guiding
from twincell.real_robot.fruit.pile import MOST_REACH
from twincell.real_robot.fruit.survey import MARGIN
from twincell.real_robot.fruit.table import positions_of, room_around
from twincell.real_robot.settings import WorkspaceSettings

_REQUESTS = (
    OperatorRequest("area_low", "Guide the fingertips over one corner of the area to clear."),
    OperatorRequest("area_high", "Guide them over its opposite corner."),
    OperatorRequest("bin", "Guide them into the bin, to where they are to let go."),
)


def teach(station: Station, cell: Cell) -> Iterator[Changes]:
    """Yields `[fruit]`, and `[workspace]` if the file has none."""
    # The tool centre point lies between the open fingertips, and closed ones curl up from it.
    moves.grip(station, station.gripper.stroke, 0.0)
    *corners, release = guiding.visit(station, _REQUESTS).tolist()
    low, high = ([bound(corner[axis] for corner in corners) for axis in (0, 1)] for bound in (min, max))
    table = {"low": low, "high": high, "bin": release}
    workspace = cell.workspace or WorkspaceSettings(**guiding.teach_workspace(station))
    if not cell.workspace:
        yield {"workspace": workspace.model_dump(mode="json")}
    yield {"fruit": table}
    try:
        _, drop_off = positions_of(taught := cell.model_copy(update={"workspace": workspace, "fruit": table}))
    except InputError as error:
        raise InputError(f"{error}; correct it in the cell file, where the rest is saved, or teach again") from None
    if (room := room_around(drop_off.release[:3, 3], taught.control_limits())) < MOST_REACH:
        print(
            f"The bin lies {room:.2f} m inside the [workspace]. Fruit over {2 * (room - MARGIN):.2f} m long will be "
            f"refused, and a pile may need {MOST_REACH:.2f} m."
        )
