"""Scores a width network on real profiles with reference widths."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from fissura.geometry.ragged_polylines import RaggedPolylines
from fissura.measure.profile import OFFSETS, find_valleys
from fissura.measure.width.correction import decode_interval
from fissura.measure.width.network import predict_slices
from fissura.measure.width.strips import POINTS_PER_SLICE, sample_strips


@dataclass(frozen=True)
class ReferenceProfiles:
    """Real gray profiles with reference widths."""

    #: (N,) names, (N,) widths, and (N, 31) gray levels centered on each profile's valley.
    sites: np.ndarray
    width_px: np.ndarray
    gray_levels: np.ndarray

    @classmethod
    def read_csv(cls, path: Path) -> "ReferenceProfiles":
        """Read the columns `site`, `width_mm`, `mm_per_px` and `grey_levels` (space-separated)."""
        with path.open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        return cls(
            np.array([row["site"] for row in rows]),
            np.array([float(row["width_mm"]) / float(row["mm_per_px"]) for row in rows]),
            np.array(
                [_center_on_valley(np.array(row["grey_levels"].split(), float)) for row in rows]
            ),
        )

    def select(self, rows: np.ndarray) -> "ReferenceProfiles":
        """The profiles at an index array or a boolean mask."""
        return ReferenceProfiles(self.sites[rows], self.width_px[rows], self.gray_levels[rows])


class ProfileScores(NamedTuple):
    """Per profile, (N,): the signed error, and whether the 90% interval holds the reference."""

    error_px: np.ndarray
    is_covered: np.ndarray


def score_profiles(
    profiles: ReferenceProfiles, session: onnxruntime.InferenceSession | None = None
) -> ProfileScores:
    """Read each profile as a strip that repeats it, with a black level of zero.

    `session` replaces the shipped network.
    """
    count = len(profiles.sites)
    rgb = np.rint(profiles.gray_levels).astype(np.uint8)[..., None].repeat(3, axis=2)
    span_px = find_valleys(profiles.gray_levels.T.astype(np.float32, order="C")).span
    # Each image row is a line of one slice. That is its own neighbor, as if it were repeated.
    rows = np.arange(count).repeat(POINTS_PER_SLICE)
    strips = sample_strips(
        rgb,
        RaggedPolylines(np.full(count, POINTS_PER_SLICE)),
        np.column_stack([np.full(len(rows), -OFFSETS[0]), rows]),
        np.tile([1.0, 0.0], (len(rows), 1)),
        span_px[rows],
    )
    prediction = predict_slices(strips, np.zeros(3), session)
    width_px, low_px, high_px = decode_interval(
        prediction.opening, prediction.error, prediction.haze
    )
    is_covered = (low_px <= profiles.width_px) & (profiles.width_px <= high_px)
    return ProfileScores(width_px - profiles.width_px, is_covered)


def format_scores(profiles: ReferenceProfiles, scores: ProfileScores) -> str:
    """A Markdown table with a row for each site, for cracks over 3 px, and for all profiles."""
    groups = {str(site): profiles.sites == site for site in np.unique(profiles.sites)}
    groups |= {"over 3 px": profiles.width_px > 3, "all": profiles.width_px > 0}
    rows = [
        f"| {name} | {selected.sum()} | {np.abs(scores.error_px[selected]).mean():.3f} "
        f"| {scores.error_px[selected].mean():+.2f} | {scores.is_covered[selected].mean():.0%} |"
        for name, selected in groups.items()
        if selected.any()
    ]
    return "\n".join(["| Rows | Count | Mean error, px | Bias, px | Interval covers |", *rows])


def _center_on_valley(gray_levels: np.ndarray) -> np.ndarray:
    """Cut a stored profile as measuring cuts one: around the middle of its valley."""
    wall, half = np.median(gray_levels), len(OFFSETS) // 2
    proximity = 1 / (1 + ((np.arange(len(gray_levels)) - half) / 12) ** 2)
    darkest = np.argmax((wall - gray_levels) * proximity)
    is_bright = gray_levels >= (wall + gray_levels[darkest]) / 2
    bright = np.r_[-1, np.flatnonzero(is_bright), len(gray_levels)]
    middle = (bright[bright < darkest].max() + bright[bright > darkest].min()) // 2
    return np.pad(gray_levels, half, constant_values=wall)[middle : middle + 2 * half + 1]
