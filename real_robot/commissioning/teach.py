"""`twincell cell teach`: a person guides the arm to each pose that the cell file records."""

from pathlib import Path
from typing import Any

from twincell.envs.errors import InputError
from twincell.envs.registration import Task, resolve
from twincell.real_robot.cell import Changes, load_cell, update_cell
from twincell.real_robot.commissioning import guiding
from twincell.real_robot.commissioning.calibrate import fit_to_table
from twincell.real_robot.commissioning.plant import measure_plant


def teach(path: Path, task: Task, **options: Any) -> None:
    """Writes a task's table, the workspace, the force sensor's bias and `[contact]` into the cell file at `path`.

    The task's own `teach` takes the station, the cell and the `options`. If it gives no workspace and the file has
    none, that is taught after it. Nothing is written unless the force sensor's axes prove right. Last, each fixed
    camera's depth is fitted to the table.
    """
    cell = load_cell(path)
    task.require("real_scene", "run on a cell").needs.check(cell)
    taught: list[Changes] = []
    refusal = None
    with cell.connect() as station:
        try:
            for changes in resolve(task.teach)(station, cell, **options) if task.teach else ():
                taught.append(changes)
        except InputError as error:
            # The person's work so far is kept.
            if not taught:
                raise
            refusal = error
        if cell.workspace is None and not any("workspace" in changes for changes in taught):
            taught.insert(0, {"workspace": guiding.teach_workspace(station)})
        bias = station.measure_bias()
        guiding.check_sensor_axes(station)
    if cell.force_sensor.kind != "builtin":
        taught.insert(0, {"force_sensor": {"bias": bias.round(3).tolist()}})
    for changes in taught:
        _write(path, changes)
    if refusal:
        raise refusal
    fit_to_table(path, cell.all_cameras, print)
    teach_contact(path)


def teach_contact(path: Path) -> None:
    """Measures `[contact]` with gentle taps, and writes it into the cell file at `path`."""
    with load_cell(path).connect() as station:
        plant = measure_plant(station)
    if plant is None:
        raise InputError(
            "the tool felt no surface, so [contact] alone is not written; run `twincell cell teach --contact`"
        )
    _write(path, {"contact": plant._asdict()})
    print(f"The cell is as stiff as {plant.stiffness / 1000:.0f} N/mm, with {plant.latency * 1000:.0f} ms of latency.")


def _write(path: Path, changes: Changes) -> None:
    update_cell(path, changes)
    print(f"Wrote {', '.join(f'{name}.{key}' for name, table in changes.items() for key in table)} to {path}.")
