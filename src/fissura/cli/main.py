"""The `fissura` entry point: registers the commands."""

import atexit
import gc
from typing import Annotated

import typer

from fissura import __version__
from fissura.cli.command import Command, VerboseFlag, create_app, run_app
from fissura.cli.compare import compare, register
from fissura.cli.demo import demo
from fissura.cli.evaluate import evaluate
from fissura.cli.evaluate_screen import evaluate_screen
from fissura.cli.export import export
from fissura.cli.fly import fly
from fissura.cli.inspect import inspect
from fissura.cli.marker import marker
from fissura.cli.plan import plan
from fissura.cli.restore import restore
from fissura.cli.review import review
from fissura.cli.train import train

app = create_app()
_PRIMARY_COMMANDS = inspect, demo, review, export, compare, register, marker, plan, fly
for command in (*_PRIMARY_COMMANDS, restore, evaluate, evaluate_screen, train):
    app.command(cls=Command)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"fissura {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
    verbose: VerboseFlag = False,
) -> None:
    """Find, trace, measure and grade cracks in photos of structures, offline.

    Try `fissura demo`, then `fissura inspect photos/ --out survey/`.
    """


def main() -> None:
    """Run the `fissura` command line."""
    # Imports and tracing allocate many lists and few cycles, which the default 700 rescans often.
    gc.set_threshold(10_000)
    # The final garbage collection would traverse every imported module, for 0.1 s.
    atexit.register(gc.freeze)
    run_app(app, "fissura")
