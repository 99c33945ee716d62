"""The dark valley in a gray profile across a crack: its position, its edges and a first width.

Blur spreads a crack's darkness but does not change its total. So a crack that is finer than the
blur is as wide as the area of its valley divided by the contrast of its unseen interior, which is
the idea of the rectangle transform (Benz and Rodehorst, MVA 2021). A crack that is wider than the
blur shows both its edges, and is measured between them however bright its bottom is. This reading
follows the tone curve; the width network corrects it.

Profiles are (K, N) float32 arrays: one column for each profile, sampled at `OFFSETS`.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

#: Where a profile is sampled, in steps from the centerline.
OFFSETS = np.arange(-15, 16, dtype=np.float32)
#: The contrast of a fine crack's interior with the wall, fitted on real profiles.
INTERIOR_CONTRAST = 0.82

_LAST_INDEX = len(OFFSETS) - 1
_INDEX = np.arange(len(OFFSETS), dtype=np.int8)[:, None]
_HALF_PROFILE_KERNEL = np.ones((_LAST_INDEX // 2 + 1, 1), np.uint8)
_SIDES = np.array([[-1], [1]])
#: Five samples of the wall at each end of a profile.
_BACKGROUND_ROWS = np.array([[k, _LAST_INDEX - k] for k in (0, 2, 3, 5, 6)])
#: Of two valleys, the one nearer the traced line is chosen.
_PROXIMITY_WEIGHTS = 1 / (1 + (OFFSETS[:, None] / 4.5) ** 4)
#: The samples around an edge, counted outwards from the first that lies beyond it.
_INNER_SAMPLES = 4
_PADDED_EDGE_OFFSETS = _INNER_SAMPLES + np.arange(-_INNER_SAMPLES, 5)[:, None, None] * _SIDES
#: A lit bottom is this much darker than the wall all over, and more so just inside its edge.
_BOTTOM_CONTRAST, _LIP_CONTRAST = 0.13, 0.28


@dataclass(frozen=True)
class ProfileValleys:
    """The dark valley near the middle of each profile. Fields are (N,); lengths are in steps."""

    offset: np.ndarray
    #: The distance between the edges: the width, widened by the blur.
    span: np.ndarray
    #: In gray levels: the wall beside the valley, the wall's texture, and the valley's depth.
    background: np.ndarray
    noise: np.ndarray
    depth: np.ndarray
    #: (7, 2, N): the rise through each edge, from 0 inside to 1 on the wall.
    flanks: np.ndarray

    @cached_property
    def flank_lengths(self) -> np.ndarray:
        """(2, N): how far each edge takes to make the steep part of its rise."""
        return _find_crossing(self.flanks, 0.75) - _find_crossing(self.flanks, 0.2)

    @property
    def signal_to_noise(self) -> np.ndarray:
        """The depth in units of the wall's texture."""
        return self.depth / self.noise


def find_valleys(profiles: np.ndarray) -> ProfileValleys:
    """Locate both edges of the valley in each of (K, N) profiles, to a fraction of a step."""
    count = profiles.shape[1]
    columns = np.arange(count)
    outer_samples = profiles.take(_BACKGROUND_ROWS, axis=0)
    outer_background = _compute_median_of_five(*outer_samples)
    noise = 1 + 0.45 * np.minimum(*outer_samples.max(axis=0) - outer_samples.min(axis=0))

    # The lower of the maxima on either side of each sample, so a shadow's edge has no depth.
    level = np.minimum(
        cv2.dilate(profiles, _HALF_PROFILE_KERNEL, anchor=(0, 0)),
        cv2.dilate(profiles, _HALF_PROFILE_KERNEL, anchor=(0, _LAST_INDEX // 2)),
    )
    np.minimum(level, np.maximum(*outer_background), out=level)
    score = (level - profiles) * _PROXIMITY_WEIGHTS
    darkest = ((score == score.max(axis=0)) * _INDEX).max(axis=0)
    darkest_indices = darkest.astype(np.intp) * count + columns
    floor, fill_level = profiles.take(darkest_indices), level.take(darkest_indices)

    levels = np.array([floor + 0.42 * (fill_level - floor), fill_level * (1 - _BOTTOM_CONTRAST)])
    core, outer = _find_first_outside(profiles > levels[:, None], darkest < _INDEX)
    # A dim band that ends in a sharp step is either a lit bottom or a shadow beside the crack.
    # It is the bottom if that puts the crack's middle nearer to the traced line.
    lip = profiles.take((outer - 2 * _SIDES) * count + columns, mode="clip")
    outer = np.where(lip < fill_level * (1 - _LIP_CONTRAST), outer, core)
    is_better_centered = np.abs(outer[0] + outer[1] - _LAST_INDEX) + 2 < np.abs(
        core[0] + core[1] - _LAST_INDEX
    )
    outside_rows = np.where(is_better_centered, outer, core)

    # Past either end of a profile, its last sample repeats.
    padded = cv2.copyMakeBorder(profiles, *(_INNER_SAMPLES,) * 2, 0, 0, cv2.BORDER_REPLICATE)
    edge_samples = padded.take(outside_rows * count + columns + _PADDED_EDGE_OFFSETS * count)
    flanks = edge_samples[: _INNER_SAMPLES + 3].copy()
    for k in range(_INNER_SAMPLES - 1, 0, -1):
        np.minimum(flanks[k - 1], flanks[k], out=flanks[k - 1])
    for k in range(_INNER_SAMPLES, _INNER_SAMPLES + 2):
        np.maximum(flanks[k + 1], flanks[k], out=flanks[k + 1])
    # Where a shadow begins just beyond the crack, only the bright strip between is its wall.
    backgrounds = np.maximum(
        _compute_median_of_five(*edge_samples[-4:], outer_background), 0.92 * flanks[-1]
    )
    flanks = (flanks - flanks[0]) / np.maximum(backgrounds - flanks[0], 1e-3)
    left, right = outside_rows + _SIDES * (_find_crossing(flanks, 0.5) - _INNER_SAMPLES)
    return ProfileValleys(
        offset=(left + right - _LAST_INDEX) / 2,
        span=np.maximum(right - left, 1),
        background=np.maximum((backgrounds[0] + backgrounds[1]) / 2, 1),
        noise=noise,
        depth=np.maximum(np.minimum(backgrounds[0], backgrounds[1]) - floor, 0),
        flanks=flanks,
    )


def estimate_valley_widths(
    profiles: np.ndarray,
    valleys: ProfileValleys,
    step_px: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Estimate the width of each valley in pixels, (N,), for samples `step_px` apart."""
    radius = valleys.span / 2 + np.minimum(0.4 * valleys.span, 1.5) + 0.5
    window = radius.astype(np.float32) - np.abs(
        OFFSETS[:, None] - valleys.offset.astype(np.float32)
    )
    darkness = np.einsum("kn,kn->n", window.clip(0, 1, out=window), valleys.background - profiles)
    area_px = darkness / valleys.background * step_px
    contrast = valleys.depth / valleys.background
    by_area = area_px / np.maximum(contrast, INTERIOR_CONTRAST)

    # A blurred hairline has a bell's shape, whose span is 2.3 times its flanks; a box has more.
    flank = np.maximum(valleys.flank_lengths.sum(axis=0) / 2, 0.5)
    span_px = valleys.span * step_px
    boxiness = (
        apply_ramp(valleys.span / flank, 2.2, 2.9)
        * apply_ramp(area_px, 1.4, 2.2)
        * apply_ramp(span_px, 2.4, 3.4)
    )
    resolved = np.maximum(boxiness, apply_ramp(span_px, 3, 5.5) * apply_ramp(contrast, 0.6, 0.75))
    # Edges that blur into each other seem further apart than they are.
    by_edges = span_px - np.maximum(3.1 * flank - valleys.span, 0) * step_px / 2
    return np.maximum(by_area + resolved * (np.maximum(by_edges, area_px) - by_area), 0.1)


def apply_ramp(values: np.ndarray, zero: float, one: float) -> np.ndarray:
    """Map `values` to 0 up to `zero`, to 1 from `one` on, and linearly between."""
    return np.minimum(np.maximum((values - zero) * (1 / (one - zero)), 0), 1)


def _find_first_outside(outside: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(L, K, N) -> (L, 2, N): the nearest sample outside on each side, or the profile's end."""
    left = (outside * (~after * _INDEX)).max(axis=1)
    right = _LAST_INDEX - (outside * (after * _INDEX[::-1])).max(axis=1)
    return np.array([left, right], np.intp).swapaxes(0, 1)


def _find_crossing(rising: np.ndarray, level: float) -> np.ndarray:
    """The fractional index along the first axis at which rising values pass `level`."""
    fractions = (level - rising[:-1]) / np.maximum(rising[1:] - rising[:-1], 1e-6)
    return fractions.clip(0, 1, out=fractions).sum(axis=0)


def _compute_median_of_five(*arrays: np.ndarray) -> np.ndarray:
    """The element-wise median of five arrays, by comparisons that are far quicker than a sort."""
    a, b, c, d, e = arrays
    # The minimum and the maximum of four values cannot be the median of five.
    f = np.maximum(np.minimum(a, b), np.minimum(c, d))
    g = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.maximum(np.minimum(f, g), np.minimum(np.maximum(f, g), e))
