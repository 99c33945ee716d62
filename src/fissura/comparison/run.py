"""Compare two surveys of one surface."""

import os
from collections import Counter
from pathlib import Path

from fissura.comparison.changes import CHANGE_KINDS, Change, Comparison, get_image_key
from fissura.comparison.crack_comparison import detect_changes
from fissura.comparison.decisions import ManualPair, attach_decisions, read_monitoring_state
from fissura.comparison.epoch import ImageRef, SurveyEpoch
from fissura.comparison.manual_pairing import add_manual_pairings
from fissura.comparison.pairing import (
    ImagePairing,
    ProgressCallback,
    find_pairings,
    invert_pairings,
    no_progress,
)
from fissura.survey.not_inspected import list_not_inspected
from fissura.survey.store import Survey


def compare(
    old: str | os.PathLike[str],
    new: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    track: ProgressCallback = no_progress,
) -> Comparison:
    """Find the cracks that changed between two surveys. No model runs.

    Args:
        old: The directory that `fissura inspect` wrote for the earlier visit.
        new: The same for the later visit.
        out: A directory for `comparison.html` and `comparison.csv`.
        track: Wraps each pass over the images, given its description and length.

    Raises:
        FissuraError: If a directory is not a survey, or has no image.
    """
    with Survey.open(Path(old)) as old_survey, Survey.open(Path(new)) as new_survey:
        before, after = SurveyEpoch(old_survey), SurveyEpoch(new_survey)
        state, old_state = map(read_monitoring_state, (new_survey.directory, old_survey.directory))
        pairings = _pair_images(before, after, state.pairs, track)
        changes = [
            attach_decisions(change, state, old_state)
            for change in detect_changes(pairings, after, track)
        ]
        pairs = [(pairing.other, image) for image in after.images for pairing in pairings[image]]
        paired = {image for pair in pairs for image in pair}
        unpaired_old, unpaired_new = (
            tuple(name for id_, name in epoch.sources.items() if (epoch, id_) not in paired)
            for epoch in (before, after)
        )
        comparison = Comparison(
            old_survey.directory,
            new_survey.directory,
            old_survey.details,
            new_survey.details,
            tuple(sorted(changes, key=_get_sort_key)),
            tuple((before.sources[a.photo_id], after.sources[b.photo_id]) for a, b in pairs),
            unpaired_old,
            unpaired_new,
            _list_warnings(before, after, pairs, changes),
            tuple(list_not_inspected(old_survey)),
            tuple(list_not_inspected(new_survey)),
        )
    if out is not None:
        comparison.save(Path(out))
    return comparison


def _pair_images(
    before: SurveyEpoch, after: SurveyEpoch, manual_pairs: list[ManualPair], track: ProgressCallback
) -> dict[ImageRef, list[ImagePairing]]:
    """Return the pairings of every image of both visits, the new visit's first.

    Registration is not symmetric, so it runs in an order that the surveys' content sets. Swapping
    the visits then gives the same alignments.
    """
    indexed, queried = sorted((before, after), key=_compute_content_key)
    pairings = find_pairings(indexed.images, queried.images, track)
    pairings |= invert_pairings(pairings)
    new_pairings = {image: pairings.get(image, []) for image in after.images}
    if manual_pairs:
        add_manual_pairings(new_pairings, before.images, manual_pairs)
        pairings = invert_pairings(new_pairings)
    return new_pairings | {image: pairings.get(image, []) for image in before.images}


def _compute_content_key(epoch: SurveyEpoch) -> list[tuple[str, tuple[int, int], float]]:
    photos = (image.get_photo() for image in epoch.images)
    return sorted(
        (get_image_key(p), p.inspection.size_hw, sum(c.length_px for c in p.inspection.cracks))
        for p in photos
    )


def _get_sort_key(change: Change) -> tuple[int, float, float]:
    """Millimeters and pixels cannot be ranked together, so cracks with a scale come first."""
    sizes = change.crack.width_max_mm, change.crack.width_max_px
    if "wider" in change.kind:
        sizes = change.widening_mm, change.widening_px
    elif change.kind == "longer":
        sizes = change.length_gain_mm, change.length_gain_px
    return CHANGE_KINDS.index(change.kind), -(sizes[0] or 0), -(sizes[1] or 0)


def _list_warnings(
    before: SurveyEpoch,
    after: SurveyEpoch,
    pairs: list[tuple[ImageRef, ImageRef]],
    changes: list[Change],
) -> tuple[str, ...]:
    warnings = []
    if not pairs:
        warnings.append(
            "No image of one survey could be aligned with one of the other, so nothing was "
            "compared. They need to overlap, and to show the surface's texture."
        )
    dates = [[image.get_photo().inspection.taken_at for image in pair] for pair in pairs]
    if sum(bool(old and new and old > new) for old, new in dates) > len(pairs) / 2:
        warnings.append(
            "By the cameras' clocks, the old survey is the later one. Give the earlier one first."
        )
    warnings += list_epoch_warnings(before, "old") + list_epoch_warnings(after, "new")
    if count := len({change.source for change in changes if change.light_differs}):
        warnings.append(
            f"A crack reads significantly narrower in {count} of the images. The light, moisture "
            "or temperature probably differs between the visits, which can also widen a crack."
        )
    return tuple(warnings)


def list_epoch_warnings(epoch: SurveyEpoch, name: str) -> list[str]:
    """Return sentences on what the survey called `name` lacks. Call it after reading its images."""
    warnings = []
    if count := len(epoch.missing_original_ids):
        warnings.append(
            f"The file is gone, changed or unreadable for {count} of the {name} survey's "
            "images. Their stored overviews and widths were used, which show less."
        )
    if count := len(epoch.unassessable_ids):
        warnings.append(
            f"Not assessable, and so not compared: {count} of the {name} survey's images."
        )
    statuses = Counter(entry.status for entry in list_not_inspected(epoch.survey))
    if count := statuses["failed"] + statuses["not inspected"]:
        warnings.append(
            f"The {name} survey could not inspect {count} of its files or stretches of video."
        )
    if count := statuses["queued"]:
        warnings.append(f"The {name} survey is incomplete: {count} of its files are queued.")
    return warnings
