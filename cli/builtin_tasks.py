"""The flags and commands that belong to built-in tasks. Any other keyword of an env is given with `--env`."""

import contextlib
import itertools
import json
import math
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from twincell.cli.images import four_numbers, read_frame
from twincell.envs.connector.task import CONNECTOR_SEARCH
from twincell.envs.errors import InputError
from twincell.envs.files import refuse_existing, write_file
from twincell.envs.registration import find_task
from twincell.envs.tools.task import TOOL_SWEEP

PlugOption = Annotated[
    str | None,
    typer.Option(
        "--connector",
        metavar="SPEC",
        help="Another plug, in metres: a name such as usb-c or random; hdmi,clearance=0.0001; "
        "width=0.012,height=0.0045; diameter=0.01; outline=FILE.csv, with a row of x,y for each corner; "
        "or plug=FILE,socket=FILE for CAD parts.",
    ),
]
YawOption = Annotated[bool, typer.Option("--yaw", help="Start the plug up to 5° turned, and add an action for it.")]
ObjectsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="FILE...",
        help="Your own tools or fruit, as OBJ, STL, PLY or GLB. A file may carry settings: "
        "hammer.stl,units=mm,mass=0.665,friction=0.6,head=X:Y:Z,head_density=8.",
    ),
]
# An option takes one value, so the files after the first, as from a shell's `*.obj`, arrive as arguments.
MORE_OBJECTS = {"allow_extra_args": True}
PictureOption = Annotated[Path | None, typer.Option(metavar="PNG", help="Save the connector policy's view here.")]
ToolsOption = Annotated[bool, typer.Option("--tools", help="Teach the tool tasks, as ToolSweep-v0 for ENV does.")]
LabelsOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Fine-tune the fruit policy on a folder from `twincell label`.")
]


def task_keywords(
    env: str, plug: str | None, yaw: bool, objects: list[str] | None, more: list[str] | None
) -> dict[str, Any]:
    """The env's keywords for `--connector`, `--yaw` and `--objects`."""
    return plug_keywords(env, plug, yaw) | object_keywords(env, objects, more)


def task_flags(plug: str | None, yaw: bool, objects: list[str] | None, more: list[str]) -> list[str]:
    """The words of a command that gives those three."""
    words = ["--connector", plug] if plug else []
    return words + ["--yaw"] * yaw + (["--objects", *objects, *more] if objects else [])


def task_to_teach(env: str | None, tools: bool, picture: Path | None) -> str:
    """The task that `twincell cell teach` is asked for. With none named, it is the connector's."""
    if env and tools:
        raise InputError(f"--tools names a task, and so does {env}; leave one out")
    env = env or (TOOL_SWEEP if tools else CONNECTOR_SEARCH)
    if picture and env != CONNECTOR_SEARCH:
        raise InputError(f"--picture is of the connector's crop; leave it out with {'--tools' if tools else env}")
    return env


def plug_keywords(env: str, connector: str | None, yaw: bool = False) -> dict[str, Any]:
    """The env's keywords for `--connector` and `--yaw`."""
    keywords: dict[str, Any] = {"yaw": True} if yaw else {}
    if (yaw or connector is not None) and find_task(env).id != CONNECTOR_SEARCH:
        raise InputError(f"--{'yaw' if yaw else 'connector'} is for {CONNECTOR_SEARCH}, not {env}")
    if connector is not None:
        keywords["connector"] = _parse(connector) if "=" in connector else _name(connector)
    return keywords


def _name(text: str) -> str:
    from twincell.envs.connector.catalogue import OUTLINES
    from twincell.envs.connector.generator import RANDOM

    if (name := text.strip().lower()) not in (names := [*OUTLINES, RANDOM]):
        raise InputError(
            f"--connector must look like width=0.012,height=0.0045, or be one of {', '.join(names)}; not {text!r}"
        )
    return name


def _parse(text: str) -> dict[str, Any]:
    from twincell.envs.connector.catalogue import OUTLINES
    from twincell.envs.connector.outline_file import read_outline

    spec: dict[str, Any] = {}
    # A comma in a file's name is not followed by another setting.
    for part in re.split(r",(?=\s*\w+\s*=)" if re.search("outline|socket", text) else ",", text):
        name, equals, value = (each.strip() for each in part.partition("="))
        if not equals:
            name, value = "shape", name
        if name in spec:
            raise InputError(f"--connector gives {name} twice in {text!r}; write it like width=0.012,height=0.0045")
        if name == "outline":
            # The points go in the spec, so that a run folder records them and not a file that may change.
            spec[name] = read_outline(Path(value).expanduser())
            continue
        if name in ("plug", "socket") and value.lower() not in OUTLINES:
            spec[name] = str(Path(value).expanduser().absolute())
            continue
        try:
            is_point = name in ("opening", "axis", "plug_axis") and re.search(r"\d", value)
            is_word = name in ("shape", "plug", "socket", "units", "axis", "plug_axis")
            if is_point:
                spec[name] = [float(each) for each in re.split("[:,]", value.strip("()[]"))]
            else:
                spec[name] = value.lower() if is_word else float(value)
        except ValueError:
            raise InputError(f"--connector must look like width=0.012,height=0.0045, not {text!r}") from None
    return spec


def object_keywords(env: str, objects: list[str] | None, more: list[str] | None) -> dict[str, Any]:
    """The env's keywords for `--objects`."""
    if not objects:
        if more:
            raise InputError(f"got an unexpected argument, {more[0]}; see --help")
        return {}
    if find_task(env).id == CONNECTOR_SEARCH:
        raise InputError(f"--objects is for the tool and fruit tasks; {env} takes --connector")
    return {"objects": [entry for text in objects + (more or []) for entry in _entries(text)]}


def _entries(text: str) -> list[dict[str, Any]]:
    """The files in a comma-separated list, each with the settings that follow it. A path may hold commas too."""
    from twincell.envs.objects.spec import SUFFIXES

    entries: list[dict[str, Any]] = []
    path: list[str] = []
    for piece in text.split(","):
        name, equals, value = (part.strip() for part in piece.partition("="))
        if piece.lower().endswith(SUFFIXES):
            entries.append(_entry([*path, piece]))
            path = []
        elif equals and (entries or path) and name.isidentifier():
            entries, path = entries + [_entry(path)] * bool(path), []
            entries[-1][name] = value.split(":") if name == "head" else value
        else:
            path.append(piece)
    # What is left is no mesh, which the loader will say.
    return entries + [_entry(path)] * bool(path)


def _entry(pieces: list[str]) -> dict[str, Any]:
    # Absolute, so that a run resumes from any folder.
    return {"file": str(Path(",".join(pieces).strip()).expanduser().absolute())}


def detect(
    env: Annotated[str, typer.Argument(metavar="ENV", help="FruitGrasp-v0, ToolSweep-v0 or ToolHammer-v0.")],
    depth: Annotated[
        Path, typer.Option(metavar="FILE", help="16-bit PNG, TIFF or NPY, in mm or m; or a RealSense recording.")
    ],
    color: Annotated[Path | None, typer.Option(metavar="FILE", help="The colour image of the same view.")] = None,
    intrinsics: Annotated[
        str | None,
        typer.Option(
            metavar="FX,FY,CX,CY", help="In pixels; or a JSON or YAML file. By default the intrinsics.json beside it."
        ),
    ] = None,
    roi: Annotated[str | None, typer.Option(metavar="X0,Y0,X1,Y1", help="Grasp only within these pixels.")] = None,
    depth_unit: Annotated[
        float | None, typer.Option(help="Metres for each count; by default 1 or 0.001, if no other is plausible.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A run folder; by default the shipped one.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option("--picture", "--out", metavar="PNG", help="By default a new NAME-grasps.png here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON alone.")] = False,
) -> None:
    """Find grasps in your own image, and draw them."""
    import cv2

    from twincell.agents import detection
    from twincell.envs.perception.table import NoTable

    region = None if roi is None else [round(value) for value in four_numbers("--roi", "x0,y0,x1,y1", roi)]
    if picture:
        if picture.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise InputError(f"the picture's name must end in .png or .jpg, not be {picture}")
        refuse_existing(picture)
    image, metres, camera_intrinsics, distortion, depth_unit, note = read_frame(depth, color, intrinsics, depth_unit)
    try:
        grasps = detection.detect(
            env, metres, camera_intrinsics, image, roi=region, policy=policy, distortion=distortion
        )
    except NoTable as error:
        raise InputError(f"{depth}{f', in units of {depth_unit:g} m' if depth_unit else ''}: {error}") from None
    print(note, file=sys.stderr)

    names = (Path(f"{depth.stem}-grasps{f'-{n}' if n > 1 else ''}.png") for n in itertools.count(1))
    picture = picture or next(name for name in names if not name.exists())
    drawn = detection.draw(env, grasps, metres, camera_intrinsics, image)
    write_file(picture, cv2.imencode(picture.suffix, drawn[..., ::-1])[1].tobytes())
    if as_json:
        print(json.dumps({"grasps": [grasp._asdict() for grasp in grasps], "picture": str(picture)}))
        return
    for u, v, angle, below, quality in grasps:
        print(
            f"u {u:4}  v {v:4}  angle {math.degrees(angle):+4.0f}°  depth {below * 1000:2.0f} mm  quality {quality:.2f}"
        )
    print(f"See {picture}." if grasps else f"Found no grasp on anything that lies on the table. See {picture}.")


def label(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="From `twincell cell capture`.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; by default the folder's usual one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Whether to open the page.")] = True,
) -> None:
    """Label good and bad grasps on your own images, in a browser. Each label is saved as it is made."""
    import threading
    import webbrowser

    from twincell.agents.fruit.labelling import open_labelling

    with open_labelling(folder, port) as server:
        print(f"Label grasps at {server.url} and press Ctrl-C here when you are done.", flush=True)
        if browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
        count = sum(len(frame["marks"]) for frame in server.folder.overview()["frames"])
    print(f"\n{count} labels are in {folder}. To train on them, pass it to `twincell train FruitGrasp-v0 --labels`.")
