"""How every command ends: a user's mistake is one line on standard error, and never a traceback."""

import sys
from collections.abc import Callable
from typing import Annotated

import typer

from twincell.envs.errors import CellFault, InputError

RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on the Ray cluster at this HOST:PORT.")]


def run_script(main: Callable[..., None]) -> None:
    """`run_command` for a module that is one command."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(main)
    run_command(app)


def run_command(app: typer.Typer) -> None:
    """Runs `app` on the process's arguments, and exits."""
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        problem = f"{error.format_message().rstrip('.')}; see --help"
    except (InputError, OSError) as error:
        problem = str(error)
    except CellFault as fault:
        problem = f"{type(fault).__name__}: {fault}"
    sys.exit(f"error: {' '.join(problem.splitlines())}")
