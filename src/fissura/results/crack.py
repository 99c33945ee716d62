"""The result for one physical crack."""

from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from fissura.results.decisions import Attribution, ExcludedStretch, GradeDecision, WidthDecision

CrackType = Literal["single", "multi-branched"]
#: `upper_bound`: too fine for the photo, so every width is "at most". `lower_bound`: a wider
#: stretch is sealed, so the governing width is "at least". `unknown`: no opening is visible.
WidthKind = Literal["measured", "lower_bound", "upper_bound", "unknown"]
#: What a stretch of a traced line shows. Only `clean` and `filled` stretches show both edges of the
#: crack's own opening. `sealed` is covered by something paler than the wall; `blank` shows no line.
StretchClass = Literal["clean", "filled", "chipped", "stained", "sealed", "ink", "joint", "blank"]
STRETCH_CLASSES: tuple[StretchClass, ...] = get_args(StretchClass)
Review = Literal["", "accepted", "edited", "added", "rejected"]
#: An unreviewed crack with a lower confidence sets no headline and no worst grade.
MIN_HEADLINE_CONFIDENCE = 0.7


@dataclass(frozen=True, eq=False)
class Branch:
    """A centerline between two endpoints or junctions. Every array has one row per point."""

    #: (N, 2), in pixels.
    points_xy: np.ndarray
    #: The local width, smoothed along the line; NaN where it is unknown.
    width_px: np.ndarray
    #: The thickness of the crack in the mask; never NaN.
    body_px: np.ndarray
    #: As `width_px`; None without a scale.
    width_mm: np.ndarray | None = None
    #: The upper end of the 90% interval of `width_mm`, the scale's error included.
    width_high_mm: np.ndarray | None = None
    #: From 0 to 1: how much each point counts towards the governing width. This and the next two
    #: are None in results that version 0.1 stored.
    weight: np.ndarray | None = None
    #: The width of all that is visible on the line, such as a chip, a stain or a pen stroke.
    apparent_px: np.ndarray | None = None
    #: Indices into `STRETCH_CLASSES`, as floats.
    class_index: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Crack:
    """A measured crack.

    Widths are None where unknown, and every `_mm` field is None without a scale.
    """

    #: From 1, unique in its photo among cracks and doubtful candidates together.
    crack_id: int
    type: CrackType
    confidence: float
    branches: tuple[Branch, ...] = field(repr=False)
    #: Side branches off the main line: 0 for a single crack.
    branch_count: int
    #: The total length of all branches.
    length_px: float
    #: The main axis, 0 to 180: 0 is horizontal, 45 rises to the right, 90 is vertical.
    orientation_deg: float
    width_kind: WidthKind
    width_mean_px: float | None = None
    #: The governing width, which sets the grade: a robust maximum of the crack's own opening.
    width_max_px: float | None = None
    #: The governing point, where that width was measured.
    width_max_xy: tuple[float, float] | None = None
    #: The 90% interval of the governing width.
    width_low_px: float | None = None
    width_high_px: float | None = None
    area_px2: float | None = None
    length_mm: float | None = None
    width_mean_mm: float | None = None
    width_max_mm: float | None = None
    #: The 90% interval of the governing width, the scale's error included.
    width_low_mm: float | None = None
    width_high_mm: float | None = None
    area_mm2: float | None = None
    #: In a map from video: the time spans in which it was in view, in seconds from the start.
    seen_s: tuple[tuple[float, float], ...] = ()
    #: In a map: the frame or photo that shows it best, such as "0:12.4" or "IMG_0007.jpg".
    best_view: str = ""
    #: The reviewer's action; empty if it has not been reviewed.
    review: Review = ""
    note: str = ""
    #: The width that a person read from a gauge on the wall.
    gauge_mm: float | None = None
    #: The median width of the crack's own opening. None in results that version 0.1 stored.
    width_typical_px: float | None = None
    width_typical_mm: float | None = None
    #: The class, apparent width and position of the widest stretch that was excluded from the
    #: governing width. None unless that stretch is wider than the governing width.
    excluded_class: StretchClass | None = None
    excluded_width_px: float | None = None
    excluded_width_mm: float | None = None
    excluded_xy: tuple[float, float] | None = None
    #: Who last set `review`, and when. None in edits that version 0.1 stored.
    attribution: Attribution | None = None
    #: With one, the `width_max`, `width_low` and `width_high` fields hold the decided width.
    width_decision: WidthDecision | None = None
    grade_decision: GradeDecision | None = None
    excluded_stretches: tuple[ExcludedStretch, ...] = ()
    #: This crack as measured, if a reviewer has decided its width or grade. It is not stored.
    measured: "Crack | None" = field(default=None, repr=False, metadata={"stored": False})

    @property
    def has_measured_width(self) -> bool:
        """Whether `width_max_px` is a reading with an interval, not an upper bound or unknown."""
        return self.width_kind in ("measured", "lower_bound")

    @property
    def is_unconfirmed(self) -> bool:
        """Whether its confidence is low and nobody has reviewed it."""
        return self.confidence < MIN_HEADLINE_CONFIDENCE and not self.review

    @property
    def box_xyxy(self) -> tuple[float, float, float, float]:
        """The bounding box of the centerline, in pixels."""
        # NumPy is slow along an axis of length two, so each coordinate is reduced alone.
        xs, ys = np.concatenate([branch.points_xy for branch in self.branches]).T
        return float(xs.min()), float(ys.min()), float(xs.max()), float(ys.max())
