"""Compare the cracks of paired images, and describe each change with its sizes and previews."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fissura.comparison.before_after import find_focus, render_before_after
from fissura.comparison.changes import GROWTH_KINDS, Change, get_image_key
from fissura.comparison.epoch import EpochImage, ImageRef, SurveyEpoch
from fissura.comparison.observed_cracks import ObservedCrack, link_counterparts, observe_cracks
from fissura.comparison.pairing import ImagePairing, ProgressCallback
from fissura.comparison.verdicts import Verdict, choose_doubtful_verdicts, choose_verdicts
from fissura.geometry.homography import build_translation, project_points
from fissura.results import Crack

#: Limits on the changes that get before-and-after images: growth, and all others.
_MAX_PREVIEW_COUNTS = {True: 500, False: 200}
_LIGHT_NOTE = "A crack in these images reads narrower, so the light or moisture probably differs."


def detect_changes(
    pairings: dict[ImageRef, list[ImagePairing]], later: SurveyEpoch, track: ProgressCallback
) -> list[Change]:
    """Return the changes, given the pairings of every image of both visits."""
    changes, preview_counts = [], Counter[bool]()
    old_cracks: list[ObservedCrack] = []
    new_cracks: list[ObservedCrack] = []
    candidates: list[ObservedCrack] = []
    for image, is_last in track(_iter_connected(pairings), "Comparing cracks", len(pairings)):
        inspection, is_later = image.get_photo().inspection, image.epoch is later
        observed = observe_cracks(image, inspection.cracks, pairings[image])
        (new_cracks if is_later else old_cracks).extend(observed)
        if is_later and pairings[image]:
            candidates += observe_cracks(image, inspection.doubtful, pairings[image])
        if not is_last:
            continue
        link_counterparts(old_cracks + new_cracks)
        verdicts = [*choose_verdicts(old_cracks, new_cracks), *choose_doubtful_verdicts(candidates)]
        relit_images = {v.observed.image for v in verdicts if _indicates_other_light(v)}
        # Sorting by image decodes each once more at most.
        for verdict in sorted(verdicts, key=lambda v: (v.is_later, v.observed.image.photo_id)):
            is_growth = verdict.kind in GROWTH_KINDS
            preview_counts[is_growth] += 1
            has_previews = preview_counts[is_growth] <= _MAX_PREVIEW_COUNTS[is_growth]
            light_differs = verdict.observed.image in relit_images
            changes.append(_build_change(verdict, light_differs, has_previews))
        old_cracks, new_cracks, candidates = [], [], []
    return changes


def _iter_connected(
    pairings: dict[ImageRef, list[ImagePairing]],
) -> Iterator[tuple[ImageRef, bool]]:
    """Yield each image, and whether it is the last of its connected component.

    The order is depth first, so an image's paired images are usually still decoded.
    """
    discovered = set()
    for first in pairings:
        stack = [] if first in discovered else [first]
        discovered.add(first)
        while stack:
            image = stack.pop()
            stack += [p.other for p in pairings[image] if p.other not in discovered]
            discovered.update(pairing.other for pairing in pairings[image])
            yield image, not stack


def _indicates_other_light(verdict: Verdict) -> bool:
    is_narrower = verdict.width_change is not None and verdict.width_change.value_px < 0
    return is_narrower or verdict.observed.difference.has_opposite_changes


def _build_change(verdict: Verdict, light_differs: bool, has_previews: bool) -> Change:
    observed, kind, width_change = verdict.observed, verdict.kind, verdict.width_change
    centerline, observations = observed.centerline, observed.observations
    difference, photo = observed.difference, observed.image.get_photo()
    resized = width_change.mask if width_change else np.zeros_like(difference.unmatched)
    row, focus_xy = find_focus(
        centerline,
        (observations.covered_in_other | observations.covered_in_reference) & (kind == "covered"),
        difference.unmatched & (kind not in ("wider", "narrower")),
        resized,
        observations.in_view,
        ~observations.in_view,
    )
    pairing_index = observations.pairing_index[row]
    pairing = observed.pairings[pairing_index] if pairing_index >= 0 else None
    gained = (difference.unmatched | difference.is_wholly_unmatched) & verdict.is_later
    previews = None
    if has_previews:
        other = pairing and _get_other_view(
            pairing, centerline.points_xy[row], observations.other_xy[row]
        )
        images, widened = (observed.image.get_image(), other), resized & ("wider" in kind)
        previews = render_before_after(
            centerline, gained, widened, focus_xy, *images, verdict.is_later
        )
    counterparts = [(other.image, other.crack.crack_id) for other in observed.counterparts]
    pieces = list(dict.fromkeys(observed.pieces + counterparts))
    if difference.is_wholly_unmatched:
        pieces = []
    is_sized = kind not in ("covered", "not seen before", "not seen again")
    has_light_note = light_differs and is_sized and kind not in ("unchanged", "new")
    change = Change(
        kind,
        "new" if verdict.is_later else "old",
        photo.inspection.source,
        observed.crack,
        tuple(centerline.points_xy[row].tolist()),
        tuple(image.epoch.sources[image.photo_id] for image in observed.other_images),
        tuple((image.epoch.sources[image.photo_id], id_) for image, id_ in pieces),
        difference.compared,
        note=f"{verdict.note} {_LIGHT_NOTE}".strip() if has_light_note else verdict.note,
        previews=previews,
        other_crack=_combine_pieces(pieces),
        light_differs=light_differs,
        image_keys=(
            get_image_key(photo),
            get_image_key(pairing.other.get_photo()) if pairing else "",
        ),
    )
    return _add_sizes(change, verdict, gained) if is_sized else change


def _combine_pieces(pieces: list[tuple[ImageRef, int]]) -> Crack | None:
    """Return the widest piece, with the total length of the pieces in the image that shows most."""
    by_image = [
        [
            crack
            for crack in image.get_photo().inspection.cracks
            if (image, crack.crack_id) in pieces
        ]
        for image in dict(pieces)
    ]
    if not by_image:
        return None
    length_mm, length_px = max(
        (sum(crack.length_mm or 0 for crack in cracks), sum(crack.length_px for crack in cracks))
        for cracks in by_image
    )
    widest = max(chain(*by_image), key=lambda c: (c.width_max_mm or 0, c.width_max_px or 0))
    return replace(widest, length_px=length_px, length_mm=length_mm or None)


def _get_other_view(
    pairing: ImagePairing, point_xy: np.ndarray, other_xy: np.ndarray
) -> tuple[EpochImage, np.ndarray] | None:
    """Return the paired image, and a homography to it that maps `point_xy` to `other_xy`."""
    if (local := pairing.get_local_homography(point_xy)) is None:
        return None
    correction = build_translation(other_xy - project_points(local[0], point_xy))
    return pairing.other.get_image(), correction @ local[0]


def _add_sizes(change: Change, verdict: Verdict, gained: np.ndarray) -> Change:
    observed, crack, is_later = verdict.observed, change.crack, verdict.is_later
    centerline, scale = observed.centerline, observed.image.get_photo().inspection.scale
    widening_px = least_widening_px = None
    measured = np.ones_like(gained)
    if verdict.width_change:
        widening_px, least_widening_px, measured, _ = verdict.width_change
    elif width := observed.difference.width:
        widening_px = width.value_px if is_later else -width.value_px
        least_widening_px = width.error_px
    change = replace(
        change,
        length_gain_px=observed.compute_fraction(gained) * crack.length_px if is_later else None,
        widening_px=widening_px,
        least_widening_px=least_widening_px,
    )
    if scale is None or crack.length_mm is None:
        return change
    gained_fraction = float(np.average(gained, weights=centerline.compute_point_lengths_mm(scale)))
    mm_per_px = float(np.median(centerline.compute_width_scales(scale)[measured]))
    return replace(
        change,
        length_gain_mm=gained_fraction * crack.length_mm if is_later else None,
        widening_mm=widening_px and widening_px * mm_per_px,
        least_widening_mm=least_widening_px and least_widening_px * mm_per_px,
    )
