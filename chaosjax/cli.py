"""The `chaosjax` command."""

import functools
import io
import sys
from collections.abc import Callable

import typer

from .commands.recordings import design, inspect
from .commands.reproduce import reproduce
from .core.checks import ChaosError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, help="Control of chaotic systems with tiny nudges."
)


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with a `ChaosError` shown as one message and exit status 1, not a traceback."""

    @functools.wraps(command)
    def wrapped(**arguments: object) -> None:
        # A file or a pipe may have a narrow encoding, in which a column's name cannot be written.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            command(**arguments)
        except ChaosError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(1) from None

    return wrapped


for _command in (reproduce, inspect, design):
    app.command()(_reporting_errors(_command))
