"""`fissura marker`."""

from pathlib import Path
from typing import Annotated

from typer import Option, echo

from fissura.errors import FissuraError


def marker(
    out: Annotated[Path, Option("--out", "-o", help="The PDF to write.")] = Path("marker.pdf"),
    paper: Annotated[
        str, Option(help="a4, letter, a3, tabloid, or card: a small one to cut out, for close-ups.")
    ] = "a4",
) -> None:
    """Make a sheet to print, which gives photos their scale.

    Fixed beside the crack, it also corrects a tilted view.
    """
    from fissura.report.marker_sheet import write_marker_sheet

    if out.suffix.lower() != ".pdf":
        raise FissuraError(f"The sheet is a PDF, but --out is {out}; give a name ending in .pdf.")
    write_marker_sheet(out, paper)
    echo(
        f"Wrote {out}. Print it at actual size, check that the bar measures 100 mm, and fix it "
        "flat beside the crack. `fissura inspect` finds it by itself."
    )
