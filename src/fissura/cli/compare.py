"""`fissura compare` and `fissura register`."""

from pathlib import Path
from typing import Annotated

import typer

from fissura.cli.console import track_progress


def compare(
    old: Annotated[Path, typer.Argument(help="The earlier survey, from `fissura inspect`.")],
    new: Annotated[Path, typer.Argument(help="The later survey of the same surface.")],
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The directory to write to, in place of NEW.")
    ] = None,
) -> None:
    """Find the cracks that are new, longer or wider since an earlier survey.

    Images are paired by what they show, not by name. It writes comparison.html and
    comparison.csv, and exits with status 1 if no images could be aligned.
    """
    from fissura.comparison.run import compare as find_changes

    comparison = find_changes(old, new, track=track_progress)
    page = comparison.save(out or comparison.new_directory)
    counts = [f"{count} {kind}" for kind, count in comparison.counts.items() if count]
    typer.echo(f"Earlier visit: {old}. Later visit: {new}.")
    typer.echo(f"Cracks: {', '.join(counts) or 'none in either survey'}.")
    typer.echo(
        f"Pairs of images aligned: {len(comparison.pairs)}. Not aligned: "
        f"{len(comparison.unpaired_old)} old, {len(comparison.unpaired_new)} new."
    )
    decisions = [change.decision.status for change in comparison.changes if change.decision]
    if decisions:
        confirmed_count = decisions.count("confirmed")
        typer.echo(f"Confirmed: {confirmed_count}. Dismissed: {len(decisions) - confirmed_count}.")
    typer.echo(f"Report: {page}")
    for warning in comparison.warnings:
        typer.echo(f"Note: {warning}", err=True)
    if not comparison.pairs:
        raise typer.Exit(1)


def register(
    surveys: Annotated[list[Path], typer.Argument(help="The surveys of one structure.")],
    out: Annotated[
        Path,
        typer.Option("--out", "-o", help="The register's directory. Reuse it to keep the ids."),
    ],
    date: Annotated[
        list[str] | None,
        typer.Option(help="YYYY-MM-DD, once for each survey, in place of its photos' dates."),
    ] = None,
) -> None:
    """Follow every crack over any number of visits, with lasting ids and growth rates.

    It writes register.html, register.csv and stations.csv.
    """
    from fissura.comparison.register.build import build_register
    from fissura.report.register import PAGE

    result = build_register(surveys, out, dates=date or (), track=track_progress)
    visits = (f"{visit.name} ({visit.date or 'no date'})" for visit in result.visits)
    typer.echo(f"Visits: {', '.join(visits)}.")
    widening_count = sum(crack.is_widening for crack in result.cracks)
    typer.echo(f"Cracks: {len(result.cracks)}. Widening: {widening_count}.")
    typer.echo(f"Register: {out / PAGE}")
    for warning in result.warnings:
        typer.echo(f"Note: {warning}", err=True)
