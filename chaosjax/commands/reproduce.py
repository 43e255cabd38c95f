"""`chaosjax reproduce`: the paper's experiments."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypedDict

import typer
from rich.console import Console
from rich.table import Column, Table

from ..core.atomic import replacing
from ..core.progress import progress_bar
from ..paper.experiments import EXPERIMENTS, STARTS, STEPS
from ..paper.figure import figure


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(help=f"Any of {', '.join(EXPERIMENTS)}. The default is all of them."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder for the figures and summary.json.")
    ] = Path("results"),
    seed: Annotated[
        int, typer.Option(min=0, max=2**31 - 1, help="Chooses the recordings and the starts.")
    ] = 0,
) -> None:
    """Run the paper's experiments at the paper's sizes."""
    names = list(dict.fromkeys(name.lower() for name in names or EXPERIMENTS))
    for name in names:
        if name not in EXPERIMENTS:
            raise typer.BadParameter(f"{name!r} is none of {', '.join(EXPERIMENTS)}.")
    path = output / "summary.json"
    try:
        output.mkdir(parents=True, exist_ok=True)
        # The entries of experiments that are not run again stay, like their figures.
        summaries = {**json.loads(path.read_text())} if path.exists() else {}
    except (OSError, TypeError, ValueError) as error:
        raise typer.BadParameter(f"cannot use {path}: {error}", param_hint="--output") from None

    with progress_bar(len(names), "experiments") as advance:
        for name in names:
            experiment = EXPERIMENTS[name]
            outcome = experiment.run(seed, lambda stage, name=name: advance(f"{name}: {stage}", 0))
            figure(outcome, experiment.title).savefig(output / f"{name}.png", dpi=110)
            summaries[name] = experiment.summary(outcome, seed)
            with replacing(path) as file:
                file.write(json.dumps(summaries, indent=2).encode() + b"\n")
            advance("")

    Console().print(_table({name: summaries[name] for name in names}))
    typer.echo(f"Figures and summary.json are in {output}")


class _Compared(TypedDict):
    """The part of an experiment's summary that the table shows."""

    learned: dict[str, float | None]
    hold_alone: dict[str, float | None]


def _table(summaries: Mapping[str, _Compared]) -> Table:
    measures = (Column(name, justify="right") for name in ("held", "mean capture", "peak kick"))
    caption = f"{STARTS:,} fresh starts, {STEPS} steps. The peak is the median over starts."
    table = Table("experiment", "controller", *measures, caption=caption)
    for name, summary in summaries.items():
        rows = (name, "learned", summary["learned"]), ("", "hold alone", summary["hold_alone"])
        for shown, controller, s in rows:
            mean = "never" if s["capture_mean"] is None else f"{s['capture_mean']:.1f}"
            figures = f"{s['held']:.1%}", mean, f"{s['peak_median']:.3g}"
            table.add_row(shown, controller, *figures, end_section=not shown)
    return table
