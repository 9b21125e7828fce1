"""What the commands share. A user's mistake is one line on standard error, and never a traceback."""

import atexit
import gc
import sys
import threading
from typing import Annotated

import typer

from twincell.envs.errors import CellFault, InputError

_START_UP = 5.0  # s
_THRESHOLDS = gc.get_threshold()  # Python's own

RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on the Ray cluster at this HOST:PORT.")]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; may be repeated.")
]


def parse_settings(pairs: list[str] | None) -> dict[str, str]:
    """The values of a `SetOption`, by name."""
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in pairs or [])}


def run_command(app: typer.Typer) -> None:
    """Runs `app` on the process's arguments, and exits."""
    # The interpreter's last collections would take half a second to go through torch's objects.
    atexit.register(gc.freeze)
    # At the usual threshold, going through them again and again while they are imported would take nearly as long.
    # Later it must be back, or garbage that holds large arrays would pile up.
    restore = threading.Timer(_START_UP, gc.set_threshold, _THRESHOLDS)
    restore.daemon = True
    restore.start()
    gc.set_threshold(20_000)
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}; see --help"
    except (InputError, OSError) as error:
        problem = str(error)
    except CellFault as fault:
        problem = f"{type(fault).__name__}: {fault}"
    sys.exit(f"error: {' '.join(problem.splitlines())}")
