"""Name the change of each crack from the evidence of both visits.

The evidence does not depend on the order of the visits, and every rule here treats gains and losses
alike, so swapping the visits mirrors the verdicts. Only where a crack has both a gain of one kind
and a loss of the other, such as length and width, is the gain named in either order.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from fissura.comparison.changes import ChangeKind
from fissura.comparison.observed_cracks import ObservedCrack

#: An old crack gets its own row unless new cracks lie along this fraction of it.
_MIN_RELISTED_FRACTION = 0.4
#: Below this compared fraction, and above this covered fraction, the note says so.
_NOTED_COMPARED_FRACTION, _NOTED_COVERED_FRACTION = 0.8, 0.2
#: Texture alone indicates a coating only along this fraction of the compared points, and this many.
_MIN_RESURFACED_FRACTION, _MIN_RESURFACED_COUNT = 0.6, 30
#: Cracks do not close, so a loss of length shows how much their visibility varies. A gain counts
#: only if it exceeds the loss by this factor, and the reverse.
_VISIBILITY_MARGIN = 1.5
_FAINT_NOTE = "What the old images lack is so faint that the old camera may have lost it."

#: The visit at which a band or a coating hides a crack, relative to that crack's own.
_CoveredVisit = Literal["own", "other"]
_MIRRORED_VISITS: dict[_CoveredVisit, _CoveredVisit] = {"own": "other", "other": "own"}


class WidthChange(NamedTuple):
    """A significant change in width, later minus earlier, in the pixels of the row's image."""

    value_px: float
    error_px: float
    #: (N,): the points of the row's crack that changed.
    mask: np.ndarray
    #: Whether it was read along a whole crack. That outranks any local change.
    is_overall: bool


@dataclass(frozen=True)
class Verdict:
    """One row of a comparison."""

    observed: ObservedCrack
    is_later: bool
    kind: ChangeKind
    note: str = ""
    width_change: WidthChange | None = None


def choose_verdicts(
    old_cracks: Sequence[ObservedCrack], new_cracks: Sequence[ObservedCrack]
) -> Iterator[Verdict]:
    """Yield a verdict on each new crack, and on each old crack that no new one replaces."""
    replaced = {crack for crack in old_cracks if _is_replaced(crack)}
    predecessors = defaultdict(list)
    for crack in filter(replaced.__contains__, old_cracks):
        for successor in _list_successors(crack):
            predecessors[successor].append(crack)
    for crack in new_cracks:
        yield _choose_verdict(crack, True, predecessors[crack])
    for crack in old_cracks:
        if crack not in replaced:
            yield _choose_verdict(crack, False, [])


def choose_doubtful_verdicts(candidates: Sequence[ObservedCrack]) -> Iterator[Verdict]:
    """Yield a verdict on each doubtful candidate of the new visit that the old visit lacks."""
    for candidate in candidates:
        if candidate.difference.unmatched.any():
            is_whole = candidate.difference.is_wholly_unmatched
            note = "" if is_whole else "Part of it was there before."
            yield Verdict(candidate, True, "possibly new", note)


def _list_successors(crack: ObservedCrack) -> list[ObservedCrack]:
    """Return the counterparts whose rows can report the changes of `crack`."""
    is_covered = _find_covered_visit(crack) is not None
    return [
        other
        for other in crack.counterparts
        if (_find_covered_visit(other) is not None) == is_covered
        and (is_covered or other.difference.is_known)
    ]


def _is_replaced(crack: ObservedCrack) -> bool:
    return crack.listed_fraction >= _MIN_RELISTED_FRACTION and bool(_list_successors(crack))


def _is_nearest(new: ObservedCrack, old: ObservedCrack, mask: np.ndarray) -> bool:
    """Return whether no successor of `old` is nearer than `new` to its points in the (N,) mask."""
    if not mask.any():
        return False
    points_xy = old.centerline.points_xy
    distances_px = KDTree(points_xy[mask]).query(points_xy)[0]
    nearest_px = {
        successor: distances_px[old.find_shared_points(successor)].min(initial=np.inf)
        for successor in _list_successors(old)
    }
    return bool(nearest_px[new] == min(nearest_px.values()))


def _find_covered_visit(crack: ObservedCrack) -> _CoveredVisit | None:
    """Return the visit that is covered, by the crack's own evidence or by its counterparts'."""
    if visit := _read_covered_visit(crack):
        return visit
    for visit, mirrored in _MIRRORED_VISITS.items():
        masks = [
            crack.find_shared_points(other)
            for other in crack.counterparts
            if _read_covered_visit(other) == mirrored
        ]
        if masks and crack.compute_fraction(np.any(masks, axis=0)) > _MIN_RELISTED_FRACTION:
            return visit
    return None


def _read_covered_visit(crack: ObservedCrack) -> _CoveredVisit | None:
    observations = crack.observations
    in_other = observations.covered_in_other
    is_changed = in_other | observations.resurfaced
    is_present = observations.present & observations.is_matched
    is_compared = is_changed | is_present | observations.absent
    if is_changed.sum() > max(_MIN_RESURFACED_FRACTION * is_compared.sum(), _MIN_RESURFACED_COUNT):
        in_other = is_changed
    own, other, present = map(
        crack.compute_fraction, (observations.covered_in_reference, in_other, is_present)
    )
    if max(own, other) <= max(present, _NOTED_COVERED_FRACTION):
        return None
    return "own" if own > other else "other"


def _choose_verdict(
    crack: ObservedCrack, is_later: bool, predecessors: list[ObservedCrack]
) -> Verdict:
    """`predecessors` are the old cracks that have no row because `crack` replaces them."""
    if verdict := _choose_unpaired_verdict(crack, is_later):
        return Verdict(crack, is_later, *verdict)
    difference, observations = crack.difference, crack.observations
    length_kind, length_note = _choose_length_kind(crack, is_later, predecessors)
    width_change = max(
        _iter_width_changes(crack, is_later, predecessors),
        key=lambda change: (change.is_overall, abs(change.value_px)),
        default=None,
    )
    kind = length_kind
    if width_change and width_change.value_px > 0:
        kind = "longer and wider" if length_kind == "longer" else "wider"
    elif width_change and length_kind != "longer":
        kind = "narrower"
    other = "old" if is_later else "new"
    covered = crack.compute_fraction(
        observations.covered_in_reference if is_later else observations.covered_in_other
    )
    covered = max(
        [
            covered,
            *(old.compute_fraction(old.observations.covered_in_other) for old in predecessors),
        ]
    )
    conditional_notes = [
        (not crack.pieces, f"The {other} images show it, though that survey does not list it."),
        (length_note, length_note),
        (
            any(
                new.image == crack.image
                for old in predecessors
                for new in old.counterparts
                if new is not crack
            ),
            "The old figures include other cracks of this image, which were listed with it as one.",
        ),
        (width_change and width_change.value_px < 0 and kind == "longer", "It reads narrower."),
        (difference.gap_px, f"A gap in the {other} line is not counted as a change in length."),
        (covered > _NOTED_COVERED_FRACTION, f"{covered:.0%} of its length is covered."),
        (
            difference.compared < _NOTED_COMPARED_FRACTION,
            f"Only {difference.compared:.0%} of its length could be compared.",
        ),
        (not (width_change or difference.width), "Its width could not be compared."),
    ]
    note = " ".join(note for condition, note in conditional_notes if condition)
    return Verdict(crack, is_later, kind, note, width_change)


def _choose_unpaired_verdict(crack: ObservedCrack, is_later: bool) -> tuple[ChangeKind, str] | None:
    """Return the kind and note of a crack that does not show at both visits; else None."""
    unseen_kind: ChangeKind = "not seen before" if is_later else "not seen again"
    other, difference = "old" if is_later else "new", crack.difference
    if covered_visit := _find_covered_visit(crack):
        if (covered_visit == "own") == is_later:
            return "covered", (
                "A band of another material lies over it, such as a repair, or its edges have "
                "broken away. Its width cannot be measured: check on site."
            )
        return unseen_kind, (
            "It was covered at the old visit and shows now. It may have broken through a repair."
        )
    if not difference.is_known:
        if crack.observations.in_view.mean() > 0.5:
            return unseen_kind, f"The {other} survey does not show its place well enough to tell."
        return unseen_kind, f"No aligned image of the {other} survey covers enough of its place."
    if not difference.is_wholly_unmatched:
        return None
    if is_later:
        return ("possibly new", _FAINT_NOTE) if difference.is_faint else ("new", "")
    return unseen_kind, (
        "The wall around it was seen, but the crack does not show. It may be closed, covered or "
        "repaired: check on site."
    )


def _choose_length_kind(
    crack: ObservedCrack, is_later: bool, predecessors: list[ObservedCrack]
) -> tuple[ChangeKind, str]:
    """Return the change in length, and a note on what that kind does not say."""
    lost_note = "Part of the old crack does not show any more."
    if not is_later:
        return ("shorter", lost_note) if crack.difference.unmatched.any() else ("unchanged", "")
    losses = [old for old in predecessors if _is_nearest(crack, old, old.difference.unmatched)]
    if not crack.difference.unmatched.any():
        return ("shorter", lost_note) if losses else ("unchanged", "")
    gain_px, loss_px = _measure_firm_excess(crack), sum(map(_measure_firm_excess, losses))
    if gain_px > _VISIBILITY_MARGIN * loss_px:
        return "longer", lost_note if losses else ""
    both_note = "One part shows only now and another only before, as in a different light."
    if loss_px > _VISIBILITY_MARGIN * gain_px:
        return "shorter", both_note
    return "possibly new", both_note if losses else _FAINT_NOTE


def _measure_firm_excess(crack: ObservedCrack) -> float:
    """Return the length that the other visit lacks, in common pixels; 0 if it is faint."""
    lengths_px = crack.centerline.point_lengths_px / crack.observations.pixel_px
    return 0.0 if crack.difference.is_faint else float(lengths_px[crack.difference.unmatched].sum())


def _iter_width_changes(
    crack: ObservedCrack, is_later: bool, predecessors: list[ObservedCrack]
) -> Iterator[WidthChange]:
    """Yield the changes read along the crack's centerline, and along those of `predecessors`."""
    for mask in crack.difference.list_width_masks():
        value_px, error_px = crack.difference.summarize_part(mask)
        is_overall = crack.difference.is_overall(mask)
        yield WidthChange(value_px if is_later else -value_px, error_px, mask, is_overall)
    for old in predecessors:
        for mask in old.difference.list_width_masks():
            if _is_nearest(crack, old, mask):
                value_px, error_px = old.difference.summarize_part(mask)
                zoom = float(np.median(old.observations.zoom[mask]))
                new_mask = np.zeros(len(crack.centerline.points_xy), bool)
                other_xy = old.observations.other_xy[mask]
                new_mask[KDTree(crack.centerline.points_xy).query(other_xy)[1]] = True
                new_mask = crack.centerline.polylines.smooth_values(new_mask * 1.0, 2) > 0
                is_overall = old.difference.is_overall(mask)
                yield WidthChange(-value_px * zoom, error_px * zoom, new_mask, is_overall)
