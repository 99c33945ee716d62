"""`fissura-yolo`: training and data commands. The pipelines themselves run through `fissura`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from fissura import FissuraError
from fissura.plugin.cli import (
    Command,
    CrackFree,
    OutputGuard,
    create_app,
    require_extra,
    run_app,
    track_progress,
)

app = create_app("Train the lca-yolo and yolov10-vit pipelines, and prepare data for them.")

OutputDirectory = Annotated[
    Path, Option("--out", "-o", help="The directory for the model and its checkpoint.")
]
PlotFile = Annotated[Path | None, Option(help="A PNG file for the scores as plots.")]
DataRoot = Annotated[Path, Option(help="Where the recipe's own directories are.")]


@app.command(cls=Command)
def train(
    network: Annotated[
        str, Argument(help="lca-yolo, yolov8n-seg, yolov10n, or another that the README lists.")
    ],
    out: OutputDirectory,
    folders: Annotated[
        list[Path] | None, Argument(help="Labelled datasets, in place of the recipe's own.")
    ] = None,
    crack_free: CrackFree = None,
    recipe: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="shipped, fine-tune, lca-paper or yolov10-paper. Left out: fine-tune if datasets "
            "are given, else shipped.",
        ),
    ] = None,
    data_root: DataRoot = Path(),
    start: Annotated[
        Path | None,
        Option(
            "--from",
            help="A model directory or an ultralytics .pt file, such as COCO's. The fine-tune "
            "recipe otherwise starts from the shipped weights.",
        ),
    ] = None,
    images: Annotated[int | None, Option(min=1, help="The budget, in images seen.")] = None,
    accept: Annotated[
        float | None,
        Option(
            min=0.01,
            max=0.99,
            help="The confidence from which a detection is a crack. Left out: 0.3, or 0.03 for "
            "YOLOv10, whose boxes are one of three votes.",
        ),
    ] = None,
) -> None:
    """Train a YOLO network. If the run is stopped, the same command resumes it."""
    with require_extra("This command", "./plugins/yolo[train]"):
        from fissura.plugin.training import read_named_recipe
        from fissura_yolo.training import networks, run
        from fissura_yolo.training.recipe import RECIPE_DIRECTORY, YoloRecipe, YoloSource
    from fissura_yolo.shipped_weights import get_shipped_finder_directory

    recipe = recipe or ("fine-tune" if folders else "shipped")
    settings = read_named_recipe(YoloRecipe, recipe, RECIPE_DIRECTORY)
    if source_fields := _build_source_fields(folders, crack_free):
        settings = settings.replace_sources(
            {name: YoloSource(**fields) for name, fields in source_fields.items()}
        )
    if images:
        settings = settings.scale_image_budget(images)
    if recipe == "fine-tune":
        start = start or get_shipped_finder_directory(network)
        if not start and network in networks.VARIANTS:
            raise FissuraError(
                f"{network} has no shipped weights; give --from or another --recipe."
            )
    is_box_detector = network.startswith("yolov10")
    accept = accept or (0.03 if is_box_detector else 0.3)
    run.train_finder(
        network, settings, data_root, out, accept=accept, start=start, track=track_progress
    )
    pipeline = "yolov10-vit" if is_box_detector else "lca-yolo"
    echo(f"Wrote the model. Use it with: fissura inspect --pipeline {pipeline} --model {out}")


@app.command(cls=Command)
def train_vit(
    out: OutputDirectory,
    folders: Annotated[
        list[Path] | None,
        Argument(help="Class directories or labelled datasets, in place of the recipe's."),
    ] = None,
    crack_free: CrackFree = None,
    recipe: Annotated[str, Option(metavar="NAME|FILE", help="shipped or paper.")] = "shipped",
    data_root: DataRoot = Path(),
) -> None:
    """Train the ViT that types cracks. If the run is stopped, the same command resumes it.

    The first run fetches the ImageNet weights from Hugging Face, unless the recipe says not to.
    """
    with require_extra("This command", "./plugins/yolo[train]"):
        from fissura.plugin.training import read_named_recipe
        from fissura_yolo.training import run
        from fissura_yolo.training.recipe import RECIPE_DIRECTORY
        from fissura_yolo.training.vit import TypedSource, VitRecipe

    settings = read_named_recipe(VitRecipe, recipe, RECIPE_DIRECTORY / "vit")
    if source_fields := _build_source_fields(folders, crack_free):
        sources = {name: TypedSource(**fields) for name, fields in source_fields.items()}
        settings = settings.model_copy(update={"sources": sources})
    run.train_type_classifier(settings, data_root, out, track=track_progress)
    echo(f"Wrote the model. Use it with: fissura inspect --pipeline yolov10-vit --model {out}")


@app.command(cls=Command)
def score_types(
    folders: Annotated[
        list[Path], Argument(help="Class directories, or labelled datasets to type by rule.")
    ],
    model: Annotated[Path | None, Option(help="A directory from `train` or `train-vit`.")] = None,
    plot: PlotFile = None,
) -> None:
    """Score none / single / multi-branched typing. Prints a line of JSON for each method."""
    with require_extra("This command", "./plugins/yolo[train]"):
        from fissura_yolo.training import type_scores, typed_crops

    _check_plot_path(plot)
    crops = [crop for directory in folders for crop in typed_crops.read_for_scoring(directory)]
    for scores in type_scores.score_types(track_progress(crops, "Typing", len(crops)), model, plot):
        echo(json.dumps(scores))


@app.command(cls=Command)
def score_boxes(
    directories: Annotated[list[Path], Argument(help="Labelled datasets, scored together.")],
    model: Annotated[
        str,
        Option(
            metavar="NAME|DIRECTORY",
            help="lca-yolo, yolov8n-seg, yolov10n, or a directory from `train`.",
        ),
    ] = "lca-yolo",
    plot: PlotFile = None,
) -> None:
    """Score a detector's boxes. Prints JSON with their mAP, and the confidence of the best F1.

    The plots show precision, recall and F1 against confidence.
    """
    with require_extra("This command", "./plugins/yolo[train]"):
        from fissura_yolo.training import box_scores
    from fissura.plugin.datasets import read_dataset
    from fissura_yolo.finder import YoloFinder
    from fissura_yolo.shipped_weights import get_shipped_finder_directory

    _check_plot_path(plot)
    finder = YoloFinder(get_shipped_finder_directory(model) or Path(model))
    samples = [sample for directory in directories for sample in read_dataset(directory)]
    scores = box_scores.score_boxes(finder, track_progress(samples, "Scoring", len(samples)), plot)
    echo(json.dumps({"model": finder.weights.label, "images": len(samples), **scores}))


@app.command(cls=Command)
def convert(
    folder: Annotated[Path, Argument(help="A directory of LabelMe files, with their photos.")],
    out: Annotated[Path, Option("--out", "-o", help="A new directory for the YOLO set.")],
) -> None:
    """Convert LabelMe files to a YOLO segmentation set."""
    from fissura_yolo.convert import convert_labelme_to_yolo

    count, ignored = convert_labelme_to_yolo(folder, out)
    if ignored:
        echo(f"YOLO has no __ignore__; such areas in {ignored} files are background.", err=True)
    noun = "photo" if count == 1 else "photos"
    echo(f"Wrote {count} labelled {noun} to {out}.")


def _check_plot_path(plot: Path | None) -> None:
    if plot is None:
        return
    if plot.suffix.lower() != ".png" or not plot.parent.is_dir():
        raise FissuraError(f"--plot is {plot}; give a .png file in an existing directory.")
    OutputGuard(plot.parent).check_paths(plot)


def _build_source_fields(
    directories: list[Path] | None, crack_free: list[Path] | None
) -> dict[str, dict[str, Any]]:
    if crack_free and not directories:
        raise FissuraError("Give a dataset with cracks too, not only a --crack-free one.")
    entries = [(path, False) for path in directories or []] + [
        (path, True) for path in crack_free or []
    ]
    return {
        f"{index}-{path.resolve().name}": {
            "folder": str(path.resolve()),
            "crack_free": is_crack_free,
        }
        for index, (path, is_crack_free) in enumerate(entries, 1)
    }


def main() -> None:
    run_app(app, "fissura-yolo")
