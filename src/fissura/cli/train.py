"""`fissura train`."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, echo

from fissura.cli.console import track_progress
from fissura.cli.options import LABELLED_HELP, CrackClasses, CrackFree
from fissura.errors import FissuraError, require_extra


def train(
    folders: Annotated[list[Path] | None, Argument(help=LABELLED_HELP)] = None,
    out: Annotated[
        Path | None, Option("--out", "-o", help="The directory for the model and checkpoints.")
    ] = None,
    crack_free: CrackFree = None,
    val: Annotated[
        Path | None,
        Option(
            help="A labelled directory to score before and after, in place of a fifth of "
            "the photos."
        ),
    ] = None,
    label: CrackClasses = None,
    check: Annotated[bool, Option("--check", help="Check the data, and do not train.")] = False,
    skip_bad: Annotated[
        bool, Option("--skip-bad", help="Leave out the files that cannot be used.")
    ] = False,
    recipe: Annotated[
        str,
        Option(
            metavar="NAME|FILE",
            help="`fine-tune` adapts the shipped weights; `default` remakes them. "
            "`deblurrer`, `screen` and `sam` train those stages, and `width` the width network.",
        ),
    ] = "fine-tune",
    data_root: Annotated[
        Path | None,
        Option(
            help="Where the recipe's own directories are. Without it, yours replace those of "
            "a built-in recipe."
        ),
    ] = None,
    decks: Annotated[
        bool, Option("--decks", help="For a screen: read SDNET2018's bridge decks too.")
    ] = False,
    start: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Start from this model's weights.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Steps for each phase.")] = None,
    seed: Annotated[int | None, Option(min=0, help="In place of the recipe's seed.")] = None,
) -> None:
    """Train a model on your reviewed surveys or labels, for `fissura inspect --model`.

    Checks the data, fine-tunes the shipped weights, and scores both on photos that were held out.
    If the run is stopped, the same command resumes it.
    """
    if out is None and not check:
        raise FissuraError(
            "Give --out, a directory for the model; or --check to only check the data."
        )
    from fissura.training.data.splits import prepare_splits
    from fissura.training.recipe import Source, read_recipe

    # The photos of one site vary little in scale, so the zoom range is narrower than the default.
    build_source = partial(Source, classes=tuple(label or ()), zoom=(0.8, 1.25), decks=decks)
    sources = [build_source(folder=str(directory.resolve())) for directory in folders or []]
    if val:
        sources.append(build_source(folder=str(val.resolve()), hold_out=("*",)))
    sources += [
        build_source(folder=str(directory.resolve()), crack_free=True, weight=0.4)
        for directory in crack_free or []
    ]
    run_recipe = read_recipe(recipe)
    if sources and data_root is None and not Path(recipe).is_file():
        run_recipe = run_recipe.model_copy(update={"sources": ()})
    run_recipe = run_recipe.apply_overrides(sources, start=start, steps=steps, seed=seed)
    if not run_recipe.sources:
        raise FissuraError("Give a reviewed survey or a labelled directory to learn from.")
    if not check:
        with require_extra("Training", ".[train]"):
            from fissura.training import run, stage_run, width_run

    splits = prepare_splits(
        run_recipe, data_root or Path(), skip_bad=skip_bad, track=_track_nonempty
    )
    for note in splits.notes:
        echo(note, err=True)
    training_count = sum(map(len, splits.training)) + sum(map(len, splits.classified))
    held_out_count = sum(map(len, splits.held_out)) + len(splits.classified_held_out)
    echo(f"Photos to learn from: {training_count}. Held out: {held_out_count}.")
    if check or out is None:
        return
    try:
        if config := run_recipe.width:
            root, track = data_root or Path(), _track_nonempty
            echo(width_run.train_width_network(run_recipe, config, splits, root, out, track))
            return
        if run_recipe.stage:
            echo(stage_run.train_stage(run_recipe, splits, out, track=_track_nonempty))
            return
        model = run.train_model(run_recipe, splits, out, track=_track_nonempty)
        comparison = run_recipe.start and run.compare_models(
            run_recipe.start, model, splits, track=_track_nonempty
        )
    except KeyboardInterrupt:
        echo("Stopped. The same command resumes the run.", err=True)
        raise Exit(130) from None
    echo(f"Wrote the model to {out}.")
    if comparison:
        echo(str(comparison))
    if not (comparison and comparison.gains_and_losses[1]):
        echo(f"Use it with: fissura inspect PHOTOS --out SURVEY --model {out}")


def _track_nonempty(steps: Iterable[Any], description: str, total: int) -> Iterable[Any]:
    return track_progress(steps, description, total) if total else steps
