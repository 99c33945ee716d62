"""The result types of a comparison."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from fissura.results import Crack
from fissura.survey.details import SurveyDetails
from fissura.survey.not_inspected import NotInspected
from fissura.survey.store import StoredPhoto

ChangeKind = Literal[
    "new",
    "longer and wider",
    "longer",
    "wider",
    "possibly new",
    "covered",
    "narrower",
    "shorter",
    "not seen before",
    "not seen again",
    "unchanged",
]
#: In the order in which they are listed.
CHANGE_KINDS: tuple[ChangeKind, ...] = get_args(ChangeKind)
GROWTH_KINDS = CHANGE_KINDS[:4]
DecisionStatus = Literal["confirmed", "dismissed"]


@dataclass(frozen=True)
class Decision:
    """A reviewer's decision on a change. Field names are stored keys of `monitoring.json`."""

    status: DecisionStatus
    #: The kind of change that was decided on.
    kind: ChangeKind
    reviewer: str
    #: ISO 8601, with the time zone.
    decided_at: str
    note: str


@dataclass(frozen=True)
class BeforeAfter:
    """One window of the surface at both visits, from the same viewpoint."""

    size_wh: tuple[int, int]
    #: JPEG; None for a visit that has no view of the window.
    before: bytes | None = field(repr=False)
    after: bytes | None = field(repr=False)
    #: The crack in these pixels, as polylines that are each "same", "gained" or "widened".
    lines: tuple[tuple[str, np.ndarray], ...] = field(repr=False)
    #: The size of one of these pixels: in pixels of the crack's image, and horizontally in mm.
    zoom: float = 1.0
    mm_per_px: float | None = None


@dataclass(frozen=True)
class Change:
    """The verdict on one crack. Sizes are in the pixels and the scale of `source`."""

    kind: ChangeKind
    #: The survey that `crack` is from: the old one if the new one does not list it.
    survey: Literal["old", "new"]
    source: str
    crack: Crack
    #: A point on the crack, in the changed part if there is one.
    at_xy: tuple[float, float]
    #: The images of the other survey that show its position, and its pieces there by id.
    other_sources: tuple[str, ...] = ()
    other_cracks: tuple[tuple[str, int], ...] = ()
    #: The fraction of its length that could be compared.
    compared: float = 0.0
    length_gain_px: float | None = None
    length_gain_mm: float | None = None
    #: Of the part whose width changed, or else of the whole; None if no widths were paired.
    widening_px: float | None = None
    widening_mm: float | None = None
    #: The smallest widening of the whole crack that would have been significant.
    least_widening_px: float | None = None
    least_widening_mm: float | None = None
    note: str = ""
    previews: BeforeAfter | None = None
    #: Whether a crack in its image reads significantly narrower, as a change of light causes.
    light_differs: bool = False
    #: The widest of `other_cracks`, with their total length.
    other_crack: Crack | None = field(default=None, repr=False)
    #: `get_image_key` of its image, and of the other survey's image at `at_xy` ("" if none).
    image_keys: tuple[str, str] = field(default=("", ""), repr=False)
    decision: Decision | None = None
    #: The decision that was made on the same crack when the old survey was the new one.
    earlier_decision: Decision | None = None

    @property
    def old_crack(self) -> Crack | None:
        """The crack as the old survey lists it, if it does."""
        return self.crack if self.survey == "old" else self.other_crack

    @property
    def new_crack(self) -> Crack | None:
        """The crack as the new survey lists it, if it does."""
        return self.crack if self.survey == "new" else self.other_crack


@dataclass(frozen=True, repr=False)
class Comparison:
    """The changes between two surveys."""

    old_directory: Path
    new_directory: Path
    old_details: SurveyDetails
    new_details: SurveyDetails
    #: By kind, and the greatest growth first.
    changes: tuple[Change, ...]
    #: The names of each old and new image that were aligned.
    pairs: tuple[tuple[str, str], ...]
    #: Images that were aligned with none of the other survey.
    unpaired_old: tuple[str, ...]
    unpaired_new: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    #: The files and video intervals that each survey has no results for.
    not_inspected_old: tuple[NotInspected, ...] = ()
    not_inspected_new: tuple[NotInspected, ...] = ()

    @property
    def counts(self) -> dict[ChangeKind, int]:
        """The number of changes of each kind."""
        counts = Counter(change.kind for change in self.changes)
        return {kind: counts[kind] for kind in CHANGE_KINDS}

    def save(self, folder: str | Path) -> Path:
        """Write `comparison.html` and `comparison.csv` into `folder`; return the page's path."""
        from fissura.report.comparison import write_comparison

        return write_comparison(self, Path(folder))

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {kind}" for kind, count in self.counts.items() if count)
        return f"<Comparison: {counts or 'no cracks'}; pairs={len(self.pairs)}>"


def get_image_key(photo: StoredPhoto) -> str:
    """Return an identity that survives a new inspection and, for a photo, a rename."""
    is_photo = photo.inspection.kind == "photo"
    return photo.sha256 if is_photo and photo.sha256 else photo.inspection.source
