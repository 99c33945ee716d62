"""Link each new view into the pose graph: sequential matching, neighbors and loop closure."""

import copy
from collections.abc import Iterator

import numpy as np

from fissura.geometry.homography import (
    is_inside_image,
    project_points,
    project_points_batched,
    sample_frame_points,
)
from fissura.registration import Alignment, ImageFeatures, align_images, refine_alignment
from fissura.stitching.bundle_adjustment import LOG_ZOOM, PoseGraphEdge
from fissura.stitching.loop_closure import LoopClosureIndex
from fissura.stitching.pair_screening import CompactKeypoints, may_overlap
from fissura.stitching.pose_graph import PoseGraph
from fissura.stitching.sections import NO_MATCH, NOT_FLAT, ZOOMED, Section, finish_sections
from fissura.stitching.views import StitchView

_MAX_NEIGHBOR_COUNT, _MAX_LOOP_CANDIDATE_COUNT = 3, 3
_MIN_OVERLAP = 0.08
#: In image diagonals: the maximum error of a planar fit, and of a match against the prior.
_MAX_PLANE_ERROR, _MAX_PRIOR_ERROR = 0.03, 0.45
#: A loop closure may move a view by this fraction of the path length between the two views. Real
#: drift is far smaller, and a false match further along the wall would move it by the whole path.
_MAX_DRIFT_FRACTION = 0.25
#: A mosaic has one resolution, which cannot serve views whose zoom differs by more.
_MAX_ZOOM_RATIO = 6.0
#: A view is cached if others leave this fraction uncovered, or are less sharp by this factor.
_MAX_UNCOVERED_FRACTION, _SHARPNESS_RATIO = 0.006, 1.28
#: Number of a stream's latest views in each local bundle adjustment.
_LOCAL_WINDOW_SIZE = 4


class ViewLinker:
    """Build a pose graph from the views of any number of streams. Not thread-safe."""

    def __init__(self, focal_px: float | None) -> None:
        self._graph = PoseGraph(focal_px)
        self._loop_closure_index = LoopClosureIndex()
        #: By stream: the indices of its views, and the features of the last.
        self._views_by_stream: dict[str, list[int]] = {}
        self._latest_features: dict[str, ImageFeatures] = {}
        self._start_reasons: dict[int, str] = {}
        self._prior_centers_xy: dict[int, np.ndarray] = {}
        #: For photos only, by view index.
        self._keypoints: dict[int, CompactKeypoints] = {}
        #: The photos for which `may_overlap` has held with another.
        self._screened_views: set[int] = set()

    def copy(self) -> "ViewLinker":
        """Return a copy on which `build_sections` does not affect this linker."""
        linker = copy.copy(self)
        linker._graph, linker._start_reasons = self._graph.copy(), dict(self._start_reasons)
        return linker

    def build_sections(self) -> list[Section]:
        """Return the bundle-adjusted sections, oldest first."""
        if len(self._views_by_stream) > 1:
            self._link_across_streams()
        return finish_sections(self._graph, self._start_reasons)

    def add_view(
        self,
        view: StitchView,
        rgb: np.ndarray,
        features: ImageFeatures,
        to_previous: np.ndarray | None,
    ) -> None:
        """Link `view`, estimate its pose, and cache its pixels `rgb` if they add coverage."""
        is_photo = view.time_s is None
        view_index = self._graph.add_view(view)
        if is_photo:
            self._keypoints[view_index] = CompactKeypoints.from_image(rgb, view.valid)
        earlier = self._views_by_stream.setdefault(view.stream, [])
        if earlier:
            self._link_to_previous(earlier[-1], view_index, features, to_previous)
        earlier.append(view_index)
        self._latest_features[view.stream] = features
        self._link_to_neighbors(view_index, features)
        if self._close_loops(view_index, features):
            self._link_to_neighbors(view_index, features)
        section = self._graph.section_by_view[view_index]
        recent = [
            index
            for index in earlier[-_LOCAL_WINDOW_SIZE:]
            if self._graph.section_by_view[index] == section
        ]
        self._graph.optimize_poses(recent, 3)
        view.to_section = self._graph.compute_homographies(view_index)
        if is_photo or self._adds_coverage(view_index):
            view.cache_slot = view.disk_cache.write(rgb)
            self._loop_closure_index.add_view(view_index, features.orb_keypoints[1])
            if view.position_prior is not None:
                self._prior_centers_xy[view_index] = view.project_center(view.position_prior)

    def count_overlapping_views(self) -> int:
        """Count the views that are linked to another, or that keypoints relate to another."""
        return sum(
            index in self._screened_views or bool(self._graph.edges_by_view[index])
            for index in range(len(self._graph.views))
        )

    def find_overlapping_views(self, view: StitchView) -> list[tuple[StitchView, np.ndarray]]:
        """Return each cached view that overlaps `view`, with the homography into its pixels."""
        graph = self._graph
        view_index = len(graph.views) - 1 - graph.views[::-1].index(view)
        return [
            (graph.views[index], graph.compute_relative_homography(view_index, index))
            for index, _ in self._iter_overlaps(view_index)
        ]

    def _link_to_previous(
        self,
        previous: int,
        view_index: int,
        features: ImageFeatures,
        to_previous: np.ndarray | None,
    ) -> None:
        graph, other_features = (
            self._graph,
            self._latest_features[self._graph.views[view_index].stream],
        )
        self._start_reasons[view_index] = NO_MATCH
        if to_previous is None:
            alignment = align_images(other_features, features, quick=True)
            if alignment is None and self._may_overlap(previous, view_index):
                alignment = align_images(other_features, features)
            if alignment:
                self._try_add_edge(previous, view_index, alignment)
            return
        initial_homography = np.linalg.inv(to_previous)
        alignment = refine_alignment(
            other_features, features, initial_homography, min_agreement=0.35
        )
        if alignment := alignment or align_images(other_features, features, quick=True):
            self._try_merge_sections(
                graph.build_matched_edge(previous, view_index, alignment, True),
                alignment.homography,
            )
        else:
            self._try_merge_sections(
                graph.build_tracked_edge(previous, view_index, initial_homography),
                initial_homography,
            )

    def _link_to_neighbors(self, view_index: int, features: ImageFeatures) -> None:
        """Link a view to cached views that its pose overlaps, each covering another part of it."""
        graph = self._graph
        overlaps = dict(self._iter_overlaps(view_index))
        linked = {edge.first for edge in graph.edges_by_view[view_index]}
        # The preceding views are already linked; only views from another pass add information.
        if graph.views[view_index].time_s is not None:
            linked.update(self._views_by_stream[graph.views[view_index].stream][-3:])
        overlaps = {
            other: overlap_mask for other, overlap_mask in overlaps.items() if other not in linked
        }
        for _ in range(_MAX_NEIGHBOR_COUNT):
            other = max(overlaps, key=lambda index: overlaps[index].sum(), default=None)
            if other is None or overlaps[other].mean() < _MIN_OVERLAP:
                return
            overlap_mask, other_features = overlaps.pop(other), graph.views[other].get_features()
            alignment = refine_alignment(
                other_features, features, graph.compute_relative_homography(other, view_index)
            )
            alignment = alignment or self._align_features(
                other_features, features, view_index, use_sift=False
            )
            if alignment and self._try_add_edge(other, view_index, alignment):
                overlaps = {
                    index: sample_points & ~overlap_mask
                    for index, sample_points in overlaps.items()
                }

    def _close_loops(self, view_index: int, features: ImageFeatures) -> bool:
        """Run loop closure: link similar views in other sections or at other estimated poses."""
        graph, view = self._graph, self._graph.views[view_index]
        is_isolated, has_joined = not graph.edges_by_view[view_index], False
        excluded = {edge.first for edge in graph.edges_by_view[view_index]}
        excluded |= {
            other
            for other, overlap_mask in self._iter_overlaps(view_index)
            if overlap_mask.mean() > _MIN_OVERLAP
        }
        for edge in graph.edges_by_view[view_index]:
            excluded |= {
                end
                for second_edge in graph.edges_by_view[edge.first]
                for end in (second_edge.first, second_edge.second)
            }
        candidates = self._loop_closure_index.find_candidates(features.orb_keypoints[1])
        candidates = [index for index in candidates if index not in excluded][
            :_MAX_LOOP_CANDIDATE_COUNT
        ]
        prior_candidates = self._find_prior_candidates(view_index)
        candidates += prior_candidates
        if is_isolated:
            earlier = self._views_by_stream[view.stream][-8 if view.time_s is None else -4 : -2]
            candidates += [index for index in earlier if graph.views[index].cache_slot]
        for other in dict.fromkeys(candidates):
            is_other_section = graph.section_by_view[other] != graph.section_by_view[view_index]
            if (has_joined and not is_other_section) or not self._may_overlap(other, view_index):
                continue
            # Another camera's viewpoint may differ by more than ORB can match.
            use_sift = is_other_section and other in prior_candidates
            use_sift |= is_isolated and not has_joined and other == candidates[0]
            alignment = self._align_features(
                graph.views[other].get_features(), features, view_index, use_sift
            )
            has_joined |= bool(alignment and self._try_add_edge(other, view_index, alignment))
        return has_joined

    def _find_prior_candidates(self, view_index: int) -> list[int]:
        """Return the nearest views of other sections that overlap by their position priors."""
        graph, view = self._graph, self._graph.views[view_index]
        if view.position_prior is None or not self._prior_centers_xy:
            return []
        view_indices = np.array(list(self._prior_centers_xy))
        distances = np.hypot(
            *(list(self._prior_centers_xy.values()) - view.project_center(view.position_prior)).T
        )
        distances[graph.section_by_view[view_indices] == graph.section_by_view[view_index]] = np.inf
        radius = view.compute_zoom(view.position_prior) * max(view.size_hw)
        return [
            int(view_indices[index])
            for index in distances.argsort()[:2]
            if distances[index] < radius
        ]

    def _link_across_streams(self) -> None:
        """Add edges between streams, whose single join would leave the rest of the seam open."""
        graph = self._graph
        for view_index, view in enumerate(graph.views):
            ends = {
                end for edge in graph.edges_by_view[view_index] for end in (edge.first, edge.second)
            }
            if not view.cache_slot or any(graph.views[end].stream != view.stream for end in ends):
                continue
            overlaps = [
                (s.mean(), index)
                for index, s in self._iter_overlaps(view_index)
                if graph.views[index].stream != view.stream
            ]
            fraction, other = max(overlaps, default=(0, view_index))
            if fraction >= _MIN_OVERLAP:
                other_features, view_features = (
                    graph.views[other].get_features(),
                    view.get_features(),
                )
                alignment = refine_alignment(
                    other_features,
                    view_features,
                    graph.compute_relative_homography(other, view_index),
                )
                if alignment := alignment or align_images(other_features, view_features):
                    self._try_add_edge(other, view_index, alignment)

    def _may_overlap(self, first: int, second: int) -> bool:
        keypoints = self._keypoints
        if first not in keypoints or second not in keypoints:
            return True
        if is_possible := may_overlap(keypoints[first], keypoints[second]):
            self._screened_views.update((first, second))
        return is_possible

    def _align_features(
        self,
        other_features: ImageFeatures,
        features: ImageFeatures,
        view_index: int,
        use_sift: bool,
    ) -> Alignment | None:
        alignment = align_images(other_features, features, quick=True)
        if alignment is None and (use_sift or self._graph.views[view_index].time_s is None):
            return align_images(other_features, features)
        return alignment

    def _try_add_edge(self, other: int, view_index: int, alignment: Alignment) -> bool:
        """Add an edge unless the position priors or the existing edges contradict it."""
        graph = self._graph
        first, second = graph.views[other], graph.views[view_index]
        diagonal = np.hypot(*second.size_hw)

        def compute_median_error(homography: np.ndarray) -> float:
            errors_xy = project_points(homography, alignment.first_xy) - alignment.second_xy
            return float(np.median(np.hypot(*errors_xy.T)))

        if first.position_prior is not None and second.position_prior is not None:  # noqa: SIM102
            if (
                compute_median_error(np.linalg.solve(second.position_prior, first.position_prior))
                > _MAX_PRIOR_ERROR * diagonal
            ):
                return False
        edge = graph.build_matched_edge(other, view_index, alignment, False)
        if graph.section_by_view[other] != graph.section_by_view[view_index]:
            return self._try_merge_sections(edge, alignment.homography)
        if (
            drift_px := compute_median_error(graph.compute_relative_homography(other, view_index))
        ) < 0.015 * diagonal:
            graph.add_edge(edge)
            return True
        path_px = graph.compute_path_length(other, view_index) / np.exp(
            graph.poses[view_index, LOG_ZOOM]
        )
        if not drift_px < 0.02 * diagonal + _MAX_DRIFT_FRACTION * path_px:
            return False
        graph.add_edge(edge)
        graph.optimize_poses(graph.members[graph.section_by_view[view_index]], 8)
        return True

    def _try_merge_sections(self, edge: PoseGraphEdge, homography: np.ndarray) -> bool:
        pose, plane_error = self._graph.estimate_pose(edge, homography)
        if not plane_error < _MAX_PLANE_ERROR:
            self._start_reasons[edge.second] = NOT_FLAT
        elif self._graph.compute_zoom_ratio(edge, pose) > _MAX_ZOOM_RATIO:
            self._start_reasons[edge.second] = ZOOMED
        else:
            self._graph.add_edge(edge, pose)
            return True
        return False

    def _iter_overlaps(self, view_index: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each overlapping cached view of the section, with the sample points it shows."""
        graph = self._graph
        radius = np.exp(graph.poses[:, LOG_ZOOM]) * np.hypot(*graph.intrinsics[:, :2].T)
        distances = np.hypot(*(graph.poses[:, :2] - graph.poses[view_index, :2]).T)
        close = (distances < radius + radius[view_index]) & (
            graph.section_by_view == graph.section_by_view[view_index]
        )
        others = [
            index
            for index in np.flatnonzero(close).tolist()
            if graph.views[index].cache_slot and index != view_index
        ]
        if others:
            to_others = np.linalg.solve(
                graph.compute_homographies(others), graph.compute_homographies(view_index)
            )
            sample_points = project_points_batched(
                to_others, sample_frame_points(graph.views[view_index].size_hw)
            )
            for other, other_xy in zip(others, sample_points, strict=True):
                if (overlap_mask := is_inside_image(other_xy, graph.views[other].size_hw)).any():
                    yield other, overlap_mask

    def _adds_coverage(self, view_index: int) -> bool:
        graph = self._graph

        def compute_sharpness(index: int) -> float:
            return float(graph.views[index].sharpness / np.exp(graph.poses[index, LOG_ZOOM]))

        overlap_mask = [
            s
            for index, s in self._iter_overlaps(view_index)
            if _SHARPNESS_RATIO * compute_sharpness(index) >= compute_sharpness(view_index)
        ]
        return not overlap_mask or (~np.any(overlap_mask, axis=0)).mean() > _MAX_UNCOVERED_FRACTION
