"""`chaosjax inspect` and `chaosjax design`: from a file to its orbits, and to a controller."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

from .. import plot
from ..core.atomic import replacing
from ..core.checks import ChaosError
from ..files.read import Recording, read
from ..files.saved import save
from ..models.identify import fit_model
from ..planning.design import design as design_controller
from ..rollout.simulate import simulate
from ..signals import reconstruct
from ..signals.recurrences import RecordedOrbit, orbits_from_series
from ..systems.actuators import Kick, Knob

File = Annotated[Path, typer.Argument(help="A CSV, TSV or whitespace table, or a .npy file.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", "-c", help="A measured column. The default is all but the knob."),
]
KnobColumn = Annotated[str | None, typer.Option(help="The column of the knob, which was jiggled.")]
Peaks = Annotated[
    bool | None,
    typer.Option(help="Use the signal's peaks. The default is to do so if it oscillates."),
]
Decimal = Annotated[str | None, typer.Option(help="'.' or ',', if the file could have either.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite existing files.")]


def inspect(
    file: File,
    columns: Columns = None,
    knob: KnobColumn = None,
    peaks: Peaks = None,
    periods: Annotated[int, typer.Option(min=1, max=8, help="The longest period to look for.")] = 2,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The figure. The default is NAME-map.png.")
    ] = None,
    decimal: Decimal = None,
    force: Force = False,
) -> None:
    """Show what a recording holds, find its orbits, and draw its return map."""
    output = output or Path(f"{file.stem}-map.png")
    _require_free([output], file, force)
    measured, _, heights = _measured(read(file, decimal=decimal), columns, knob, peaks)
    states = _states(heights or measured)
    orbits = [
        orbit for period in range(1, periods + 1) for orbit in orbits_from_series(states, period)
    ]
    for orbit in orbits:
        typer.echo(_described(orbit, len(measured.names)))
    if not orbits:
        typer.echo(
            f"No orbit of period up to {periods}: the data pass close to none, or too noisily."
        )

    page = Figure(figsize=(12, 4.6), layout="constrained")
    left, right = page.subplots(1, 2, width_ratios=[3, 2])
    longest = max(measured, key=len)[:, 0]
    shown = 30 * sum(map(len, measured)) // sum(map(len, heights or measured)) + 120
    left.plot(longest[:shown], color=plot.style.BLUE, linewidth=1)
    left.set(
        xlabel="sample",
        ylabel=plot.style.verbatim(_label(measured)),
        title="The beginning of the signal",
    )
    plot.return_map(states, orbits, ax=right).set_title(
        "Return map" + " of the peaks" * bool(heights)
    )
    _write(page, output)


def design(
    file: File,
    bound: Annotated[
        float, typer.Option(help="The largest shift of the knob, or else the largest kick.")
    ],
    columns: Columns = None,
    knob: KnobColumn = None,
    peaks: Peaks = None,
    period: Annotated[int, typer.Option(min=1, max=8, help="The period of the goal.")] = 1,
    near: Annotated[
        float | None,
        typer.Option(
            "--goal", help="Take the orbit nearest to this first component, and not the best known."
        ),
    ] = None,
    delay: Annotated[int, typer.Option(min=0, help="Steps between a command and its effect.")] = 0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The controller. The default is NAME-controller.npz."),
    ] = None,
    decimal: Decimal = None,
    force: Force = False,
) -> None:
    """Design a controller from a recording, and save it with a report figure."""
    output = output or Path(f"{file.stem}-controller.npz")
    report = output.with_name(f"{output.stem}-report.png")
    _require_free([output, report], file, force)
    measured, settings, heights = _measured(read(file, decimal=decimal), columns, knob, peaks)
    series = heights or measured
    states = _states(series)
    orbits = orbits_from_series(states, period)
    if not orbits:
        raise ChaosError(
            f"The recording shows no orbit of period {period}. Try `chaosjax inspect`."
        )
    goal = (
        orbits[0]
        if near is None
        else min(orbits, key=lambda o: np.abs(o.points[:, 0] - near).min())
    )
    typer.echo(f"Goal: {_described(goal, len(measured.names))}")

    page = Figure(figsize=(12, 4.6), layout="constrained")
    left, right = page.subplots(1, 2)
    plot.return_map(states, [goal], ax=left).set_title("The goal")
    if settings is None:
        if heights or delay:
            raise ChaosError("Peaks, or a delay, need a knob: name its column with --knob.")
        controller = design_controller(states, goal, Kick(bound))
        plot.steps_to_go(controller, states, ax=right).set_title("Expected steps to capture")
    else:
        # A knob that was recorded by its value, and not by its shift, is centred.
        every = np.concatenate(settings)
        usual = every.mean() if abs(every.mean()) > 0.2 * every.std() else 0.0
        model = fit_model(series, settings, str(knob), usual=usual, delay=delay)
        typer.echo(f"{model}. The controller returns the knob's shift from {usual:.6g}.")
        controller = design_controller(model, goal.points[:, :1], Knob(str(knob), bound))
        # It sees the model's whole state, which the saved controller keeps up for itself.
        inner, made = controller.inner.inner, controller.report  # type: ignore[attr-defined]
        trial = simulate(
            model,
            inner,
            model.states[:2000],
            steps=500,
            tol=made.tol,
            process_noise=made.process_noise,
        )
        typer.echo(f"On that model:\n{trial}")
        plot.capture_times(trial, ax=right).set_title("Capture, on the fitted model")
    save(output, controller)
    typer.echo(f"Wrote {output}")
    _write(page, report)


def _measured(
    recording: Recording, columns: list[str] | None, knob: str | None, peaks: bool | None
) -> tuple[Recording, list | None, list | None]:
    """The measured columns, the knob's value after each step, and any peaks that are steps."""
    typer.echo(recording)
    settings: list | None = None if knob is None else recording.select(knob)
    others = [
        i
        for i, name in enumerate(recording.names)
        if knob is None or name != recording.select(knob).names[0]
    ]
    if not others:
        raise ChaosError("The file has no column beside the knob's.")
    measured = recording.select(*(columns or others))
    signal = measured.select(0)
    if not (reconstruct.oscillates(signal) if peaks is None else peaks):
        return measured, settings, None
    heights, places = reconstruct.peaks(signal, places=True)
    typer.echo(f"It oscillates: using the {sum(map(len, heights)):,} peaks of {_label(measured)}.")
    if settings is not None:
        # The knob is read halfway to the next peak, so the last peak of a stretch has none.
        halves = [np.rint((at[1:] + at[:-1]) / 2).astype(int) for at in places]
        settings = [part[half] for part, half in zip(settings, halves, strict=True) if len(half)]
        heights = [part[:-1] for part in heights]
    return signal, settings, [part for part in heights if len(part)]


def _states(series: list) -> list:
    if series[0].shape[1] > 1:
        return series
    states = reconstruct.embed(series, delay=1)
    typer.echo(
        f"A state is the last {states[0].shape[1]} of them."
        if states[0].shape[1] > 1
        else "One value is a state."
    )
    return states


def _label(measured: Recording) -> str:
    name = measured.names[0]
    return f"column {name}" if name.isdigit() else name


def _described(orbit: RecordedOrbit, size: int) -> str:
    pairs = zip(orbit.points[:, :size], orbit.uncertainty[:, :size], strict=True)
    points = " -> ".join(", ".join(map("{:.5g} ± {:.1g}".format, *pair)) for pair in pairs)
    largest = np.real_if_close(np.asarray(orbit.multipliers)[0]).item()
    error = orbit.multiplier_uncertainty[0]
    return f"period {orbit.period}: {points}; largest multiplier {largest:.3g} ± {error:.1g}"


def _require_free(paths: list[Path], source: Path, force: bool) -> None:
    for path in paths:
        if path.resolve() == source.resolve():
            raise ChaosError(f"{path} is the recording itself: choose another --output.")
        if path.exists() and not force:
            raise ChaosError(f"{path} exists: pass --force to overwrite it, or another --output.")
        if not path.parent.is_dir():
            raise ChaosError(f"There is no folder {path.parent}.")


def _write(page: Figure, path: Path) -> None:
    kind = path.suffix[1:].lower()
    with replacing(path) as file:
        page.savefig(file, format=kind if kind in ("pdf", "svg") else "png", dpi=110)
    typer.echo(f"Wrote {path}")
