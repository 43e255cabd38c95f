"""The `chaosjax` command."""

import functools
import io
import sys
from collections.abc import Callable
from typing import Any

import typer

from .commands.recordings import design, inspect
from .commands.reproduce import reproduce
from .core.checks import ChaosError

app = typer.Typer(
    add_completion=False, no_args_is_help=True, help="Control of chaotic systems with tiny nudges."
)


def _briefly_failing(command: Callable) -> Callable:
    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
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
    app.command()(_briefly_failing(_command))
