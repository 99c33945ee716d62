"""A thread-safe front end to the pose graph, which owns the disk cache of its views."""

import copy
import threading
from typing import Self

import numpy as np

from fissura.stitching.sections import Section
from fissura.stitching.view_linking import ViewLinker
from fissura.stitching.views import FrameDiskCache, StitchView


class Stitcher:
    """Stitch photos or keyframes into sections. Keep it open while its views are in use."""

    def __init__(self, focal_px: float | None = None) -> None:
        self._disk_cache = FrameDiskCache()
        self._linker = ViewLinker(focal_px)
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._disk_cache.close()

    def add(
        self,
        rgb: np.ndarray,
        label: str,
        *,
        stream: str = "",
        time_s: float | None = None,
        valid: np.ndarray | None = None,
        position_prior: np.ndarray | None = None,
        to_previous: np.ndarray | None = None,
    ) -> StitchView:
        """Add an (H, W, 3) uint8 photo, or a keyframe with its `time_s`, and return its view.

        Args:
            valid: A small uint8 mask that spans the image, zero where it is not the surface.
            position_prior: As in `FrameStream.add`.
            to_previous: (3, 3) homography to the stream's last view, if tracking connects them.
        """
        view = StitchView.from_image(
            rgb, valid, self._disk_cache, stream, label, time_s, position_prior
        )
        features = view.get_features(rgb)
        with self._lock:
            self._linker.add_view(view, rgb, features, to_previous)
        return view

    def finish(self) -> list[Section]:
        """Return the sections so far, oldest first, and set each view's `to_section`."""
        with self._lock:
            return self._linker.build_sections()

    def take_snapshot(self) -> Self:
        """Return a copy to call `finish` on while this stitcher goes on taking frames.

        The copy shares the disk cache. No `FrameStream.add` may run during this call.
        """
        with self._lock:
            snapshot = copy.copy(self)
            snapshot._linker, snapshot._lock = self._linker.copy(), threading.Lock()
            return snapshot

    def count_overlapping_views(self) -> int:
        """Count the views that appear to overlap another, even if no plane fits the two."""
        with self._lock:
            return self._linker.count_overlapping_views()

    def find_overlapping_views(self, view: StitchView) -> list[tuple[StitchView, np.ndarray]]:
        """Return each cached view that overlaps `view`, with the homography into its pixels."""
        with self._lock:
            return self._linker.find_overlapping_views(view)
