"""`twincell cell`: set up a real cell, or run a virtual one."""

import contextlib
import math
import re
from pathlib import Path
from typing import Annotated

import typer

from twincell.cli.builtin_tasks import PictureOption, PlugOption, ToolsOption, plug_keywords, task_to_teach
from twincell.cli.keywords import KeywordsOption, parse_keywords

app = typer.Typer(help="Set up a real cell, or run a virtual one.")

CellArgument = Annotated[Path, typer.Argument(metavar="[FILE]", help="The cell file.")]
CellOption = Annotated[Path, typer.Option("--cell", metavar="FILE", help="The cell file.")]
CameraOption = Annotated[str, typer.Option(metavar="NAME", help="That of [cameras.NAME], in place of [camera].")]
_CELL_FILE = Path("cell.toml")


@app.command()
def init(path: CellArgument = _CELL_FILE) -> None:
    """Write a commented cell file to fill in."""
    from twincell.envs.files import write_file
    from twincell.real_robot.cell import template

    write_file(path, template().encode())
    print(f"Wrote {path}. Fill in its empty values, then run `twincell cell check {path}`.")


@app.command()
def check(
    path: CellArgument = _CELL_FILE,
    camera: Annotated[str | None, typer.Option(metavar="NAME", help="Try only this camera.")] = None,
) -> None:
    """Try each device without moving anything, and say what to fix."""
    from twincell.envs import CellFault
    from twincell.real_robot import load_cell
    from twincell.real_robot.commissioning import check

    cell, failed = load_cell(path), []
    for device, works, text in check.check(cell, camera):
        print(f"{'ok' if works else 'FAILED':6} {device:12} {text}", flush=True)
        failed += [] if works else [device]
    if failed:
        raise CellFault(f"the cell is not ready: fix the {', '.join(failed)} as listed, and check again")
    for step in check.next_steps(cell):
        print(step)


@app.command()
def board(path: Annotated[Path, typer.Argument(metavar="[PDF]")] = Path("board.pdf")) -> None:
    """Write the calibration board, to print."""
    from twincell.envs import checks
    from twincell.envs.files import write_file
    from twincell.real_robot.commissioning.board import Board

    checks.choice("the board's file type", path.suffix.lower(), [".pdf"])
    write_file(path, Board().pdf())
    print(f"Wrote {path}. Print it at 100% and glue it to something flat. Each square should measure 30 mm.")


@app.command()
def calibrate(
    path: CellArgument = _CELL_FILE,
    poses: Annotated[int, typer.Option(help="How many views of the board to take.")] = 15,
    square: Annotated[float, typer.Option(help="The side of a square as printed, in metres.")] = 0.03,
    camera: CameraOption = "main",
) -> None:
    """Find a camera's pose and fit its depth while you guide the arm by hand, and write them into the cell file."""
    from twincell.real_robot.commissioning.board import Board
    from twincell.real_robot.commissioning.calibrate import calibrate
    from twincell.real_robot.settings import camera_key

    result = calibrate(path, Board(square), poses, print, camera)
    print(
        f"Wrote {camera_key(camera)}.pose to {path}. Held-out error: {result.error * 1000:.2f} mm and "
        f"{math.degrees(result.angle_error):.2f}° RMS."
    )


@app.command()
def teach(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ENV] [FILE]", help="The task, and the cell file.")
    ] = None,
    path: CellOption = _CELL_FILE,
    picture: PictureOption = None,
    tools: ToolsOption = False,
    contact: Annotated[bool, typer.Option("--contact", help="Only measure the stiffness and latency again.")] = False,
) -> None:
    """Record the workspace and a task's own poses while you guide the arm by hand."""
    from twincell.envs import InputError
    from twincell.envs.registration import find_task
    from twincell.real_robot.commissioning.teach import teach, teach_contact

    envs = [each for each in arguments or [] if re.fullmatch(r"(.+:)?[\w/.-]+-v\d+|.+\.py:.+", each)]
    files = [Path(each) for each in arguments or [] if each not in envs]
    if len(envs) > 1 or len(files) > 1:
        raise InputError(f"teach takes one task and one cell file, not {' '.join(arguments or [])}")
    path = next(iter(files), path)
    if not contact:
        task = find_task(task_to_teach(next(iter(envs), None), tools, picture))
        teach(path, task, **({"picture": picture} if picture else {}))
    elif envs or tools or picture:
        raise InputError("--contact is the same for every task; leave out the task, --tools and --picture")
    else:
        teach_contact(path)


@app.command()
def capture(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="New frames go after any that it holds.")],
    path: CellOption = _CELL_FILE,
    frames: Annotated[int, typer.Option(min=1, max=10_000, help="How many to save.")] = 1,
    recording: Annotated[Path | None, typer.Option(help="Read a RealSense recording, in place of a cell.")] = None,
    camera: CameraOption = "main",
) -> None:
    """Save a camera's colour, depth and intrinsics."""
    from twincell.real_robot import load_cell
    from twincell.real_robot.commissioning.capture import capture
    from twincell.real_robot.drivers import kinds
    from twincell.real_robot.drivers.realsense import RealSense

    cell = None if recording else load_cell(path)
    with contextlib.closing(kinds.open_camera(cell, camera) if cell else RealSense.play(recording or path)) as source:
        for saved in capture(source, folder, frames, cell.camera_named(camera).model if cell else None):
            print(saved)


@app.command()
def virtual(
    env: Annotated[str, typer.Argument(help="The task whose parts are on the table, as an id or file.py:Id.")],
    write: Annotated[Path, typer.Option(metavar="FILE", help="Its cell file, which appears when it is ready.")],
    arm: Annotated[str, typer.Option(help="UR3, UR5, UR10, UR3e, UR5e, UR10e, UR16e or UR20.")] = "UR5",
    polyscope_x: Annotated[bool, typer.Option("--polyscope-x", help="Give an e-Series that software.")] = False,
    sensor: Annotated[str, typer.Option(help="netft, or an e-Series' builtin.")] = "netft",
    gripper: Annotated[str | None, typer.Option(help="2f-85 (robotiq), 2f-140, hand-e or pneumatic.")] = None,
    camera: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]MOUNT:MODEL",
            help="wrist or fixed; D405, D415, D435 or D455; or both, as wrist:d405. By default a D435 "
            "that suits the task. Each NAME=, as in side=fixed:d455, adds a camera.",
        ),
    ] = None,
    stiffness: Annotated[float, typer.Option(metavar="N_PER_M", help="In contact, from 10000 to 150000.")] = 20000.0,
    latency: Annotated[float, typer.Option(metavar="SECONDS", help="Of the force loop, from 0.02 to 0.06.")] = 0.036,
    seed: Annotated[int, typer.Option(help="Draws the layout, the colours and the light.")] = 0,
    plug: PlugOption = None,
    keywords: KeywordsOption = None,
    lock_step: Annotated[bool, typer.Option("--lock-step", help="Keep to the control loop, not real time.")] = False,
) -> None:
    """Run a virtual cell on loopback until interrupted."""
    from twincell.real_robot.virtual.options import VirtualCellOptions
    from twincell.real_robot.virtual.server import serve

    cameras = {name or "main": text for name, _, text in (each.rpartition("=") for each in camera or [])}
    if len(cameras) < len(camera or []):
        raise typer.BadParameter(
            "give each further camera a name of its own, as in side=fixed:d455", param_hint="--camera"
        )
    options = VirtualCellOptions(
        env=env,
        arm=arm,
        polyscope_x=polyscope_x,
        sensor=sensor,
        gripper=gripper,
        camera=cameras.pop("main", None),
        cameras=cameras,
        stiffness=stiffness,
        latency=latency,
        seed=seed,
        lock_step=lock_step,
        keywords=plug_keywords(env, plug) | parse_keywords(keywords),
    )
    if keywords:
        from twincell.agents.environments import make_env

        # For its one-line errors.
        make_env(env, options.keywords).close()
    serve(
        options, write, lambda at: print(f"A virtual cell is running at {at}; see {write}. Ctrl-C ends it.", flush=True)
    )


@app.command()
def fault(
    name: Annotated[str, typer.Argument(help="Such as protective_stop or stalled_camera; or clear, to end them all.")],
    path: CellOption = _CELL_FILE,
) -> None:
    """Inject a fault into a running virtual cell."""
    from twincell.envs import InputError
    from twincell.real_robot import load_cell
    from twincell.real_robot.virtual.client import FAULTS, VirtualCellClient

    virtual = load_cell(path).virtual
    if virtual is None:
        raise InputError(f"{path} is not a virtual cell's file; start one with `twincell cell virtual`")
    if name == "clear":
        VirtualCellClient(virtual.address).clear()
    else:
        VirtualCellClient(virtual.address).inject(name)
    print(FAULTS.get(name, "Every fault has been cleared."))
