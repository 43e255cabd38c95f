"""A progress bar, on standard error or in a notebook."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(total: int, title: str, shown: bool = True) -> Iterator[Callable[..., None]]:
    """Show a bar, and yield the function `advance(note, count=1)` that moves it.

    The note appears beside the bar as it is, and is never read as markup.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    note = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), note
    console = Console(stderr=True, force_jupyter=False, emoji=False)
    with Progress(*columns, console=console, disable=not shown, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda note, count=1: bar.update(task, advance=count, description=note)
