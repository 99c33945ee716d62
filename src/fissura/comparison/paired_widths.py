"""The difference in a crack's width between two images, from profiles at the same points."""

from typing import NamedTuple

import numpy as np

from fissura.comparison.profiles import PairedProfiles
from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.profile import (
    INTERIOR_CONTRAST,
    OFFSETS,
    ProfileValleys,
    estimate_valley_widths,
    find_valleys,
)

#: The width, in samples, of the surface on each side of a valley that gives its background.
_BACKGROUND_SAMPLES = 4


class PairedWidths(NamedTuple):
    """Readings in reference pixels at N points, NaN where unknown."""

    #: (2, N): (reference, other), known where both images show the same valley.
    widths_px: np.ndarray
    #: (N,): reference minus other, known at the same points.
    difference_px: np.ndarray
    #: (N,): the same from the valley's area alone, known where either image shows a valley.
    area_difference_px: np.ndarray

    @classmethod
    def from_stored(cls, reference_px: np.ndarray, other_px: np.ndarray) -> "PairedWidths":
        """Use the (N,) widths that two surveys stored."""
        unknown = np.full(len(reference_px), np.nan)
        return cls(np.array([reference_px, other_px]), reference_px - other_px, unknown)


def measure_paired_widths(polylines: RaggedPolylines, paired: PairedProfiles) -> PairedWidths:
    """Measure both images' profiles.

    The width estimate blends a valley's area with the distance between its edges, by its shape. A
    slight change of blur or light can tip that blend by several pixels, so the difference is
    bounded by the differences in area and in edge distance, which each compare like with like.
    """
    profiles = polylines.smooth_values(paired.profiles, 2, axis=2)
    joint = find_valleys(profiles.mean(axis=0))
    has_valley = (joint.signal_to_noise > 2.5) & (np.abs(joint.offset) < 2 + joint.span / 6)
    is_shared, widths, spans = has_valley.copy(), [], []
    for image_profiles in profiles:
        valleys = find_valleys(image_profiles)
        is_shared &= np.abs(valleys.offset - joint.offset) < 1.5 + joint.span / 6
        widths.append(estimate_valley_widths(image_profiles, valleys, paired.step))
        spans.append(valleys.span * paired.step)
    areas = _measure_areas(profiles, joint) * paired.step / INTERIOR_CONTRAST
    readings_px = np.array([widths, spans, areas]) * paired.pixel_px
    differences_px = readings_px[:, 0] - readings_px[:, 1]
    return PairedWidths(
        np.where(is_shared, readings_px[0], np.nan),
        np.where(is_shared, np.median(differences_px, axis=0), np.nan),
        np.where(has_valley, differences_px[2], np.nan),
    )


def _measure_areas(profiles: np.ndarray, joint: ProfileValleys) -> np.ndarray:
    """Return the (2, N) integral of relative darkness over one window for both images, in steps."""
    radius = np.minimum(0.5 * joint.span + 2, OFFSETS[-1] - 1)
    distances = np.abs(OFFSETS[:, None] - joint.offset) - radius
    is_background = (distances > 0) & (distances < _BACKGROUND_SAMPLES)
    backgrounds = (profiles * is_background).sum(axis=1) / np.maximum(is_background.sum(axis=0), 1)
    darkness = 1 - profiles / np.maximum(backgrounds, 1)[:, None]
    return (darkness * (-distances).clip(0, 1)).sum(axis=1)
