"""The statistic that reduces a crack's local widths to the one that sets its grade.

The governing width is the winsorized mean of the crack's widest stretches, taken until they add up
to a required length of clean opening. It changes little when a short piece is traced or missed, and
not at all when a junction splits a line in two.
"""

from typing import NamedTuple

import numpy as np

from fissura.geometry.ragged_polylines import RaggedPolylines

#: The required length in pixels, as an intercept and a multiple of the width; the shorter applies.
#: It grows with the width, so that resizing a photo changes little.
_FINE_LENGTH, _WIDE_LENGTH = (10, 12), (40, 6)
#: A line has a readable width if it has this mean weight, or this weighted length in widths, or
#: this whole length in widths. Any other is a short, indistinct blot.
_MIN_MEAN_WEIGHT, _MIN_WEIGHTED_WIDTHS, _MIN_TOTAL_WIDTHS = 0.4, 10, 100
#: In the mean of the widest stretches, none counts as more than this many times their narrowest.
_MAX_EXCESS = 1.15
#: The governing point is sought where the local width is within about this factor of the
#: governing width, as a logarithm.
_LOCATION_TOLERANCE = 0.15
#: Added to the weight of a governing point that was found earlier. Its width counts as sustained,
#: so that an edit which keeps the point keeps the figure.
PINNED_WEIGHT = 2.0


class SustainedWidths(NamedTuple):
    """The result for C cracks of N points in all."""

    #: (C,): the sustained width and the weighted median; NaN for a crack without weight.
    width: np.ndarray
    median: np.ndarray
    #: (C,): whether the crack has the whole required length. Otherwise its wider half is used.
    is_sustained: np.ndarray
    #: (C,): False where there is too little clear opening for any width.
    is_readable: np.ndarray
    #: (C,): the row in the middle of the best stretch of that width.
    row: np.ndarray
    #: (N,): each row's part in the stretches that reach that width. A crack's parts sum to 1.
    contribution: np.ndarray


def remove_pin(weight: np.ndarray) -> np.ndarray:
    """Return (N,) weights from 0 to 1, without any `PINNED_WEIGHT`."""
    return weight - PINNED_WEIGHT * (weight >= PINNED_WEIGHT)


def find_sustained_widths(
    cracks: RaggedPolylines,
    branches: RaggedPolylines,
    width: np.ndarray,
    width_px: np.ndarray,
    weight: np.ndarray,
    length_px: np.ndarray,
) -> SustainedWidths:
    """Find the greatest width that each crack sustains.

    Args:
        cracks: The rows of each crack. `branches` gives the rows of each branch.
        width: (N,) in any unit, NaN where unknown. `width_px` is the same width in pixels.
        weight: (N,), the fraction of each point's length that counts, plus any `PINNED_WEIGHT`.
        length_px: (N,), the length of line that each point stands for.
    """
    is_pinned = weight >= PINNED_WEIGHT
    weight = np.where(width > 0, remove_pin(weight) + 1e-9 * is_pinned, 0)
    width, weighted_px = np.where(weight > 0, width, 0), weight * length_px
    order = np.argsort(cracks.line_indices - width / (2 * width.max() + 1))
    cumulative_px = weighted_px[order].cumsum()
    cumulative_px -= (cumulative_px - weighted_px[order])[cracks.first_rows][cracks.line_indices]
    total_px = cumulative_px[cracks.last_rows]
    sorted_px = np.fmax(width_px[order], 0)
    required_px = np.minimum(*(a + b * sorted_px for a, b in (_FINE_LENGTH, _WIDE_LENGTH)))
    half_px = total_px[cracks.line_indices] / 2

    def find_first_index(condition: np.ndarray) -> np.ndarray:
        candidates = np.where(condition, cracks.rows, cracks.last_rows[cracks.line_indices])
        return np.minimum.reduceat(candidates, cracks.first_rows)

    is_reached = cumulative_px >= np.minimum(required_px, half_px)
    index = find_first_index(is_reached | is_pinned[order])
    sustained, median = width[order[[index, find_first_index(cumulative_px >= half_px)]]]
    ratio = (width + 1e-9) / (sustained[cracks.line_indices] + 1e-9)
    contribution = (weighted_px + 1e12 * is_pinned) * (ratio >= 1) + 1e-12
    contribution /= np.add.reduceat(contribution, cracks.first_rows)[cracks.line_indices]
    score = weight * np.exp(-((np.log(ratio) / _LOCATION_TOLERANCE - 0.3) ** 2) / 2)
    row = cracks.find_max_rows(
        (branches.smooth_values(score, 6) * score + is_pinned + 1e-12) * (ratio >= 1)
    )
    excess = np.add.reduceat(contribution * np.minimum(ratio, _MAX_EXCESS), cracks.first_rows)
    sustained = np.where(is_pinned[row], width[row], sustained * excess)
    sustained, median = np.where(sustained > 0, [sustained, median], np.nan)
    is_sustained = total_px >= required_px[index]
    known_px = np.add.reduceat(length_px * (weight > 0), cracks.first_rows)
    is_readable = is_pinned[row] | (total_px > _MIN_MEAN_WEIGHT * known_px)
    is_readable |= total_px > _MIN_WEIGHTED_WIDTHS * width_px[row]
    is_readable |= known_px > _MIN_TOTAL_WIDTHS * width_px[row]
    return SustainedWidths(sustained, median, is_sustained, is_readable, row, contribution)
