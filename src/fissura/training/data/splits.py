"""Validate a recipe's photos, and split them so that no held-out photo leaks into training."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fissura.datasets import DatasetListing, Sample
from fissura.datasets.classification import ClassificationSample
from fissura.datasets.duplicates import DuplicateIndex
from fissura.datasets.validation import ValidatedSample, validate_samples
from fissura.errors import FissuraError
from fissura.training.recipe import Recipe

#: Shows progress: takes the steps, a description and how many there are, and yields the steps.
ProgressCallback = Callable[[Iterable[Any], str, int], Iterable[Any]]

_MAX_HELD_OUT_COUNT = 40


def ignore_progress(steps: Iterable[Any], _description: str, _total: int) -> Iterable[Any]:
    """Return `steps` unchanged: a `ProgressCallback` that shows nothing."""
    return steps


@dataclass(frozen=True)
class DatasetSplits:
    """The training and held-out samples of each source of a recipe."""

    #: One list for each of the recipe's sources.
    training: list[list[Sample]]
    held_out: list[list[Sample]]
    #: Sentences on what was left out or assumed.
    notes: list[str]
    #: Whether any training photo has a rejected line or was given as crack-free.
    has_lookalikes: bool
    #: For the tile classifier, the images with class labels: by source, and those held out.
    classified: list[list[ClassificationSample]]
    classified_held_out: list[ClassificationSample]


def prepare_splits(
    recipe: Recipe,
    root: Path = Path(),
    *,
    skip_bad: bool = False,
    track: ProgressCallback = ignore_progress,
) -> DatasetSplits:
    """Decode and validate every sample of `recipe` below `root`, and split them.

    Raises:
        FissuraError: Naming every unusable file, unless `skip_bad` leaves those out.
    """
    report = DatasetListing()
    photos: list[ValidatedSample] = []
    sources: list[int] = []
    classified: list[list[ClassificationSample]] = []
    classified_held_out: list[ClassificationSample] = []
    for index, source in enumerate(recipe.sources):
        training_samples, held_out_samples = (
            source.read_class_directories(root) if recipe.screen else ([], [])
        )
        classified.append(
            _filter_readable(
                track(training_samples, f"Checking {source.folder}", len(training_samples)), report
            )
        )
        classified_held_out += _filter_readable(held_out_samples, report)
        if training_samples or held_out_samples:
            continue
        if recipe.deblurrer:  # Deblurring needs no labels.
            source = source.list_unlabelled(root)
        listing = source.list_samples(root)
        report.merge_listing(listing)
        samples = track(listing.samples, f"Checking {source.folder}", len(listing.samples))
        photos += validate_samples(samples, report, crack_free=source.crack_free)
        sources += [index] * (len(photos) - len(sources))
    has_usable_samples = bool(photos) or any(classified)
    if not (skip_bad and has_usable_samples):
        report.require_valid_samples(
            "\nRepair or remove these, or give --skip-bad." if has_usable_samples else ""
        )
    report.notes += [f"Left out: {problem}" for problem in report.problems]
    needs_cracks = not (recipe.deblurrer or any(classified))
    if needs_cracks and not any(photo.has_cracks or photo.has_rejections for photo in photos):
        cause = "No label holds a crack; give at least one directory of labelled cracks."
        raise FissuraError("\n".join([cause, *report.notes]))

    training, held_out = (
        _split_indices(photos, sources, recipe, report) if photos else (set(), set())
    )
    if needs_cracks and not any(
        photos[index].has_cracks or photos[index].has_rejections for index in training
    ):
        cause = "Every labelled crack is held out; none is left to learn."
        raise FissuraError("\n".join([cause, *report.notes]))

    def group_by_source(indices: set[int]) -> list[list[Sample]]:
        ordered = sorted(indices)
        return [
            [photos[index].sample for index in ordered if sources[index] == source]
            for source in range(len(recipe.sources))
        ]

    lookalikes = (
        photos[index].has_rejections or recipe.sources[sources[index]].crack_free
        for index in training
    )
    splits = group_by_source(training), group_by_source(held_out)
    return DatasetSplits(*splits, report.notes, any(lookalikes), classified, classified_held_out)


def _filter_readable(
    samples: Iterable[ClassificationSample], report: DatasetListing
) -> list[ClassificationSample]:
    readable = []
    for sample in samples:
        try:
            sample.read_image()
            readable.append(sample)
        except FissuraError as error:
            report.problems.append(str(error))
    return readable


def _split_indices(
    photos: list[ValidatedSample], sources: list[int], recipe: Recipe, report: DatasetListing
) -> tuple[set[int], set[int]]:
    val, test = (
        {index for index, photo in enumerate(photos) if photo.sample.split == split}
        for split in ("val", "test")
    )
    training = set(range(len(photos))) - val - test
    duplicates = DuplicateIndex([photo.signature for photo in photos])

    def find_leaks(indices: set[int], description: str) -> dict[int, set[int]]:
        duplicates_by_index = {
            index: matches
            for index in sorted(indices)
            if (matches := duplicates.find_duplicates(index) & training)
        }
        names = [
            f"{photos[index].sample.name} = {photos[min(matches)].sample.name}"
            for index, matches in duplicates_by_index.items()
        ]
        report.add_note(description, names, max_name_count=20)
        return duplicates_by_index

    duplicates_by_index = find_leaks(
        test, "Test photos with a duplicate in training, which is left out"
    )
    training.difference_update(*duplicates_by_index.values())
    duplicates_by_index = find_leaks(
        val, "Validation photos with a duplicate in training, not scored"
    )
    held_out = val - duplicates_by_index.keys()
    if not held_out and recipe.is_fine_tuning:  # Fine-tuning selects nothing on held-out data.
        held_out = test
    elif test:
        report.notes.append(f"Test photos, left for `fissura evaluate`: {len(test)}")
    if held_out or not recipe.hold_out_share:
        return training, held_out

    strata = defaultdict(list)
    for index in np.random.default_rng(recipe.phases[0].seed).permutation(sorted(training)):
        strata[sources[index], photos[index].has_cracks].append(int(index))
    for indices in strata.values():
        # Hold out at most half of a stratum, so that a small one stays in the training split.
        held_out_count = min(
            round(recipe.hold_out_share * len(indices)), len(indices) // 2, _MAX_HELD_OUT_COUNT
        )
        candidate_duplicates = {
            index: duplicates.find_duplicates(index) for index in indices[: 4 * held_out_count]
        }
        removable_count = len(training) / 2
        for index in sorted(
            candidate_duplicates, key=lambda index: len(candidate_duplicates[index])
        )[:held_out_count]:
            if (
                removable_count := removable_count - 1 - len(candidate_duplicates[index] & training)
            ) >= 0:
                held_out.add(index)
    training -= held_out
    duplicates_by_index = find_leaks(
        held_out, "Held-out photos with a duplicate in training, which is left out"
    )
    return training.difference(*duplicates_by_index.values()), held_out
