"""Train the segmenter and the verifier from a recipe, and write a model directory."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from fissura.errors import FissuraError
from fissura.models.provenance import strip_absolute_paths
from fissura.models.record import compute_weights_sha256
from fissura.models.registry import (
    MODEL_RECORD_NAME,
    SEGMENTER_NAME,
    TRAINABLE_WEIGHTS_NAME,
    SegmenterRecord,
    load_model,
)
from fissura.models.runtime import OnnxSegmenter
from fissura.pipeline.inspector import Inspector
from fissura.stages.verify.verifier import Verifier
from fissura.training.comparison import ModelComparison
from fissura.training.data.crops import CropSampler
from fissura.training.data.examples import load_sources
from fissura.training.data.splits import DatasetSplits, ProgressCallback, ignore_progress
from fissura.training.data.verifier_views import TracedView, ViewTracer, list_views
from fissura.training.export.segmenter import export_onnx
from fissura.training.networks.segmenter import Segmenter
from fissura.training.phases import check_model_is_resumable, train_phases
from fissura.training.recipe import Recipe
from fissura.training.tasks.segmenter import SegmenterTask
from fissura.training.tasks.verifier import (
    UNFITTED_VERIFIER,
    adapt_verifier,
    calibrate_verifier,
    fit_verifier,
    score_out_of_fold,
    select_thresholds,
)
from fissura.training.trainer import to_image_tensor

COMPARISON_NAME = "comparison.json"
_CHECKPOINT_STEM = "phase"
_TRACING_THRESHOLD = 0.15
#: The number of batches that set the activation ranges of the int8 network.
_CALIBRATION_BATCH_COUNT = 8
_STATISTICS_BATCH_COUNT = 60


def train_model(
    recipe: Recipe, splits: DatasetSplits, out: Path, *, track: ProgressCallback = ignore_progress
) -> SegmenterRecord:
    """Train, export and record a model in the directory `out`, resuming from its checkpoints."""
    start = load_model(recipe.start) if recipe.start else None
    check_model_is_resumable(out / MODEL_RECORD_NAME, out / _CHECKPOINT_STEM)
    if start and out.resolve() == start.directory.resolve():
        raise FissuraError(f"{out} holds the model to start from; choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    network, sampler = _train_segmenter(recipe, splits, out, start, track)
    for _ in track([network], "Exporting", 1):
        _save_segmenter(network, sampler, out)
    return _write_record(recipe, splits, out, start, track)


def compare_models(
    start: str,
    model: SegmenterRecord,
    splits: DatasetSplits,
    *,
    track: ProgressCallback = ignore_progress,
) -> ModelComparison:
    """Score the model named `start` and `model` on the held-out photos, and save the scores."""
    samples = [sample for source_samples in splits.held_out for sample in source_samples]
    before, after = Inspector(model=start), Inspector(model=model.directory)
    comparison = ModelComparison.from_inspectors(
        before, after, track(samples, "Comparing", len(samples))
    )
    record = strip_absolute_paths(asdict(comparison))
    (model.directory / COMPARISON_NAME).write_text(json.dumps(record, indent=1) + "\n")
    return comparison


def load_network(path: Path) -> Segmenter:
    """Load a segmenter in evaluation mode from the safetensors file `path`."""
    network = Segmenter()
    network.load_state_dict(load_file(path))
    return network.eval()


def _train_segmenter(
    recipe: Recipe,
    splits: DatasetSplits,
    output_directory: Path,
    start: SegmenterRecord | None,
    track: ProgressCallback,
) -> tuple[Segmenter, CropSampler]:
    """Run every phase. Return the network, and the sampler of the last phase."""
    examples = load_sources(recipe.sources, splits.training, output_directory, track)
    torch.manual_seed(recipe.phases[0].seed)
    start_path = start.get_verified_path(TRAINABLE_WEIGHTS_NAME) if start else None
    network = load_network(start_path) if start_path else Segmenter()

    def build_task(network: Segmenter, sampler: CropSampler) -> SegmenterTask:
        # Batch statistics from one site would shift every layer's inputs on all other sites.
        network.train(not recipe.is_fine_tuning)
        return SegmenterTask(network, sampler)

    origin = start.label if start else ""
    samplers = [CropSampler(phase, recipe.sources, examples) for phase in recipe.phases]
    checkpoint_stem = output_directory / _CHECKPOINT_STEM
    network = train_phases(network, samplers, build_task, checkpoint_stem, origin, track).network
    if start_path and recipe.start_weight:
        _interpolate_weights(network, load_network(start_path), recipe.start_weight)
        if recipe.refit:
            _update_batch_statistics(network, samplers[-1])
    return network, samplers[-1]


@torch.no_grad()
def _interpolate_weights(network: Segmenter, start: Segmenter, start_weight: float) -> None:
    """Move the parameters of `network` back towards those of `start` (Wortsman et al. 2022)."""
    for tuned, original in zip(network.parameters(), start.parameters(), strict=True):
        tuned.lerp_(original, start_weight)


def _update_batch_statistics(network: Segmenter, sampler: CropSampler) -> None:
    """Recompute the running statistics of `network`, which interpolated weights invalidate."""
    batches = (
        to_image_tensor([crop.rgb for crop in sampler.sample_batch(step)]).cpu()
        for step in range(min(_STATISTICS_BATCH_COUNT, sampler.phase.steps))
    )
    torch.optim.swa_utils.update_bn(batches, network)


def _save_segmenter(network: Segmenter, sampler: CropSampler, output_directory: Path) -> None:
    """Write the float16 weights, and the int8 ONNX file calibrated on the sampler's crops."""
    state = {
        name: (tensor.half() if tensor.is_floating_point() else tensor).contiguous()
        for name, tensor in network.state_dict().items()
    }
    weights_path = output_directory / TRAINABLE_WEIGHTS_NAME
    weights_path.write_bytes(save(state))
    steps = range(min(_CALIBRATION_BATCH_COUNT, sampler.phase.steps))
    crops = [crop.rgb for step in steps for crop in sampler.sample_batch(step)]
    export_onnx(load_network(weights_path), crops, output_directory / SEGMENTER_NAME)


def _write_record(
    recipe: Recipe,
    splits: DatasetSplits,
    output_directory: Path,
    start: SegmenterRecord | None,
    track: ProgressCallback,
) -> SegmenterRecord:
    """Fit or adapt the verifier for the segmenter in `output_directory`, and save the record."""
    verifier, threshold = UNFITTED_VERIFIER, _TRACING_THRESHOLD
    if start and recipe.is_fine_tuning:
        verifier, threshold = Verifier.from_record(start.verifier), start.threshold
    segmenter = OnnxSegmenter(output_directory / SEGMENTER_NAME)
    tracer = ViewTracer(recipe, segmenter, threshold, verifier)
    if not recipe.is_fine_tuning:
        verifier = _build_verifier(recipe, tracer.trace_views(list_views(recipe, splits), track))
    elif splits.has_lookalikes:
        verifier = adapt_verifier(verifier, tracer.trace_views(list_views(recipe, splits), track))
    checksums = {
        name: compute_weights_sha256(output_directory / name)
        for name in (SEGMENTER_NAME, TRAINABLE_WEIGHTS_NAME)
    }
    recipe_record = strip_absolute_paths(recipe.model_dump(mode="json"))
    recipe_record["start"] = start.label if start else None
    model = SegmenterRecord(
        output_directory, recipe.name, checksums, threshold, verifier.to_record(), recipe_record
    )
    model.save()
    return model


def _build_verifier(recipe: Recipe, views: list[TracedView]) -> Verifier:
    seed = recipe.phases[0].seed
    verifier, scored_views = fit_verifier(views, seed), score_out_of_fold(views, seed)
    if recipe.thresholds:
        verifier = replace(verifier, **recipe.thresholds.model_dump())
    elif scored_views:
        verifier = select_thresholds(verifier, scored_views)
    return calibrate_verifier(verifier, scored_views)
