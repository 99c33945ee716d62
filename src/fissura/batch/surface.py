"""Inspect the photos of a reconstruction, so that each physical crack is listed once."""

import hashlib
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from zipfile import BadZipFile

import numpy as np

from fissura.batch.jobs import Job, SurfaceOptions
from fissura.batch.joining import add_photo_metadata, inspect_unjoined
from fissura.batch.surface_joining import join_in_3d
from fissura.batch.surface_matching import CameraMatches, format_names, match_cameras
from fissura.batch.workers import OnProgress, Workers
from fissura.errors import FissuraError, PhotoError, require_extra
from fissura.filesystem import compute_file_sha256
from fissura.geometry.camera import PosedCamera
from fissura.media.prefetch import prefetch_items
from fissura.media.raster import ArrayRaster
from fissura.pipeline.inspector import Inspector
from fissura.results.surface import SurfaceGeometry
from fissura.surface.consistency import check_photos, check_surface_in_view, check_without_matches
from fissura.surface.detection import PhotoDetections, detect_lines
from fissura.surface.elevations import build_elevation_inspection, build_surface_geometry
from fissura.surface.fitting import fit_surface
from fissura.surface.formats import read_reconstruction
from fissura.surface.layout import plan_pages
from fissura.surface.merging import merge_cracks
from fissura.surface.mesh import EXTRA, SurfaceMesh, read_mesh
from fissura.surface.reconstruction import Reconstruction
from fissura.surface.scale import find_model_scale
from fissura.surface.texturing import NO_PHOTO, locate_grid, render_elevation
from fissura.surface.views import PosedPhoto, Scene, adapt_camera, estimate_up, is_surface_in_view
from fissura.survey.encoded_inspection import encode_inspection
from fissura.survey.records import to_json
from fissura.survey.settings import InspectionSettings
from fissura.survey.store import Failure, Part

_LOGGER = logging.getLogger(__name__)
#: As fractions of a photo's longer side, and of the mesh's area or the cracks' length.
_MAX_SILENT_TRANSFER_ERROR, _MAX_SILENT_UNSEEN_FRACTION = 0.002, 0.01


def read_checked_reconstruction(options: SurfaceOptions, jobs: Sequence[Job]) -> Reconstruction:
    """Read `options.reconstruction`, and raise `FissuraError` if it cannot serve these photos."""
    assert options.reconstruction
    with require_extra(*EXTRA):
        import embreex  # noqa: F401

    reconstruction = read_reconstruction(options.reconstruction)
    path, matches = reconstruction.paths[0], match_cameras(reconstruction, jobs)
    if not matches.cameras:
        source, problem = next(iter(matches.problems.items()))
        raise FissuraError(
            f"None of the photos has a camera in {path}: {source} {problem}. Its cameras are "
            f"{format_names(list(reconstruction.cameras))}."
        )
    if not (options.mesh or reconstruction.mesh_path or len(reconstruction.points_xyz)):
        raise FissuraError(f"{path} holds no points. Export the mesh too, and give it with --mesh.")
    return reconstruction


@dataclass
class SurfaceRun:
    """The inspection of one job's photos. Call `build_scene`, then iterate `iter_parts`."""

    inspector: Inspector
    job: Job
    reconstruction: Reconstruction
    workers: Workers
    stop: Event
    on_progress: OnProgress | None = None
    #: Whether the cameras are for upright copies of any size, as those of `--join` are.
    has_upright_cameras: bool = False
    _remarks: list[str] = field(default_factory=list)
    #: By source: why a photo is inspected singly.
    _problems: dict[str, str] = field(default_factory=dict)
    _failures: list[Failure] = field(default_factory=list)
    _transfer_error: float = 0.0

    def build_scene(self) -> Scene:
        """Find the lines in each photo, and check that photos, cameras and surface agree.

        Raises:
            FissuraError: If they do not, or once `stop` is set.
        """
        reconstruction, options = self.reconstruction, self.job.surface or SurfaceOptions()
        matches = match_cameras(reconstruction, self.job.joined)
        self._problems = dict(matches.problems)
        if matches.missing_names:
            self._add_remark(
                "Photos of the reconstruction that are not among the inputs: "
                f"{format_names(matches.missing_names)}."
            )
        cameras = list(matches.cameras.values())
        if options.mesh:
            mesh, name = read_mesh(options.mesh, reconstruction), f"the mesh {options.mesh.name}"
        else:
            mesh = fit_surface(reconstruction, self._find_up(cameras))
            name = "the surface fitted to the sparse points"
        check_surface_in_view(mesh, cameras, name)
        photos = self._pose_photos(matches, mesh, name)
        report = check_photos(mesh, photos, name) if photos else None
        for index in report.rejected_indices if report else ():
            problem = f"does not agree with its neighbors, through its camera and {name}"
            self._problems[photos[index].source] = problem
        photos = [photo for photo in photos if photo.source not in self._problems]
        if report is None or not photos:
            causes = [f"{source} {problem}" for source, problem in self._problems.items()]
            causes += [f"{failure.source}: {failure.cause}" for failure in self._failures]
            raise FissuraError(f"No photo fits the reconstruction: {format_names(causes)}.")
        self._transfer_error = report.transfer_error or 0.0
        if report.transfer_error is None:
            check_without_matches(mesh, reconstruction, len(photos) / len(cameras), name)
            self._add_remark(f"No two photos could be matched, so they do not confirm {name}.")
        elif report.transfer_error > _MAX_SILENT_TRANSFER_ERROR:
            error_px = report.transfer_error * max(photos[0].camera.intrinsics.size_wh)
            self._add_remark(
                f"Photos disagree by about {error_px:.0f} px on {name}, so positions are less "
                "exact than usual, and cracks that close together may be merged."
            )
        scene = Scene(mesh, photos, self._find_up([photo.camera for photo in photos]))
        if (
            options.mesh
            and (unseen := scene.estimate_unseen_fraction()) > _MAX_SILENT_UNSEEN_FRACTION
        ):
            self._add_remark(
                f"No photo shows {unseen:.0%} of {name} clearly; that is not inspected."
            )
        off_counts, counts = scene.count_points_off_surface().T
        if off_counts.sum() > _MAX_SILENT_UNSEEN_FRACTION * counts.sum():
            worst = np.argsort(-off_counts)[: np.count_nonzero(off_counts)]
            self._add_remark(
                f"{off_counts.sum() / counts.sum():.0%} of the crack length in the photos is not "
                f"on {name}, so it is not reported. If it is on the structure, give a complete "
                f"mesh. See {format_names([photos[index].source for index in worst])}."
            )
        return scene

    def iter_parts(self, scene: Scene) -> Iterator[Part]:
        """Yield the elevations, then each photo that is not on them, inspected singly."""
        options, source = self.job.surface or SurfaceOptions(), self.job.input_file.source
        jobs = {job.input_file.source: job for job in self.job.joined}
        scale, scale_problem = find_model_scale(scene, self.reconstruction, options.metres_per_unit)
        cracks, points = merge_cracks(scene, self._transfer_error)
        origin_xyz, up_xyz = scene.points_xyz.mean(axis=0).round(3), scene.up_xyz
        template = SurfaceGeometry(
            *(source, tuple(origin_xyz.tolist()), tuple(up_xyz.tolist()), self.reconstruction.crs),
            *(scale.mm_per_px / 1000 if scale else None, 0, (), ""),
        )
        pages = plan_pages(scene, cracks, points)
        unlisted = {photo.source: index for index, photo in enumerate(scene.photos)}
        for page_count, page in enumerate(pages, 1):
            self._report_progress(0.8 + 0.2 * (page_count - 1) / len(pages))
            grid = locate_grid(scene, page)
            inspection = build_elevation_inspection(
                self.inspector, scene, page, grid, points, scale, scale_problem
            )
            # Every photo gets a mask, so the last page lists those that see no page.
            extra_indices = unlisted.values() if page is pages[-1] else ()
            surface = build_surface_geometry(scene, page, grid, points, template, extra_indices)
            for view in surface.views:
                unlisted.pop(view.source, None)
            indices = np.unique(grid.photo_indices[grid.photo_indices != NO_PHOTO])
            photos = [scene.photos[index] for index in indices] or scene.photos[:1]
            origin = f"Unrolled from {format_names([photo.source for photo in photos])}."
            inspection = add_photo_metadata(
                replace(
                    inspection,
                    source=f"{source}/{page.name}",
                    remarks=(origin, *(self._remarks if page_count == 1 else ())),
                    surface=surface,
                ),
                [jobs[photo.source] for photo in photos],
                [photo.detections.summary for photo in photos],
            )
            with tempfile.TemporaryFile() as spool:
                pixels = ArrayRaster(render_elevation(scene, grid, inspection.size_hw, spool))
                encoded = encode_inspection(inspection, pixels, keep_pixels=True)
                del pixels
            yield encoded
        for source, problem in self._problems.items():
            _LOGGER.warning("%s %s, so it is inspected singly.", source, problem)
        singles = [(jobs[key], (f"This photo {text}.",)) for key, text in self._problems.items()]
        for part in inspect_unjoined(self.workers, singles):
            self._report_progress(1)
            yield part
        yield from self._failures

    def _find_up(self, cameras: Sequence[PosedCamera]) -> np.ndarray:
        up_xyz = self.reconstruction.known_up_xyz
        return estimate_up(cameras) if up_xyz is None else up_xyz

    def _add_remark(self, remark: str) -> None:
        _LOGGER.warning("%s", remark)
        self._remarks.append(remark)

    def _report_progress(self, fraction: float) -> None:
        if self.stop.is_set():
            raise FissuraError("the run was stopped before its end")
        if self.on_progress:
            self.on_progress(fraction, 1)

    def _pose_photos(
        self, matches: CameraMatches, mesh: SurfaceMesh, name: str
    ) -> list[PosedPhoto]:
        jobs = [job for job in self.job.joined if job.input_file.source in matches.cameras]
        photos, resized_sources = [], []
        for job, detections in self._iter_detections(jobs):
            source, summary = job.input_file.source, detections.summary
            stored = matches.cameras[source]
            try:
                camera = adapt_camera(
                    stored,
                    replace(summary, orientation=None) if self.has_upright_cameras else summary,
                )
            except PhotoError as error:
                self._problems[source] = str(error)
                continue
            if not is_surface_in_view(mesh, camera):
                self._problems[source] = f"does not show {name}"
                continue
            if max(stored.intrinsics.size_wh) != max(summary.size_wh):
                resized_sources.append(source)
            photos.append(
                PosedPhoto(source, job.input_file.path, camera, detections, job.duplicates)
            )
        if resized_sources and not self.has_upright_cameras:
            self._add_remark(
                "Resized since the reconstruction, so their cameras were scaled to match: "
                f"{format_names(resized_sources)}."
            )
        return photos

    def _iter_detections(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, PhotoDetections]]:
        """Yield each photo's lines, from the cache or else from the workers."""
        calls = prefetch_items(map(self._submit_detection, jobs), self.workers.capacity)
        for index, (job, wait_for_result) in enumerate(zip(jobs, calls, strict=True)):
            self._report_progress(0.8 * index / len(jobs))
            try:
                yield job, wait_for_result()
            except PhotoError as error:
                self._failures.append(Failure(job.input_file.source, job.path, str(error)))

    def _submit_detection(self, job: Job) -> Callable[[], PhotoDetections]:
        """Start on a photo, unless it is cached. Calling the result waits for it, and caches it."""
        path = self._get_cache_path(job)
        if cached := _load_cached(path):
            return lambda: cached
        call = self.workers.submit_call(detect_lines, job.input_file.path.absolute(), job.scale)

        def wait_for_result() -> PhotoDetections:
            detections = call()
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                detections.save(path)
            return detections

        return wait_for_result

    def _get_cache_path(self, job: Job) -> Path | None:
        pipeline, directory = self.inspector.pipeline, self.job.cache_directory
        settings = InspectionSettings(pipeline.name, pipeline.model, job.scale.keywords)
        key = to_json([compute_file_sha256(job.path), settings])
        return directory and directory / "lines" / f"{hashlib.sha256(key.encode()).hexdigest()}.npz"


def _load_cached(path: Path | None) -> PhotoDetections | None:
    try:
        return PhotoDetections.load(path) if path else None
    except (OSError, ValueError, TypeError, EOFError, BadZipFile):
        return None


def inspect_surface(
    inspector: Inspector, job: Job, workers: Workers, stop: Event, on_progress: OnProgress | None
) -> Iterator[Part]:
    """Yield the results of a job with `surface` set."""
    assert job.surface
    if not job.surface.reconstruction:
        yield from join_in_3d(inspector, job, workers, stop, on_progress)
        return
    reconstruction = read_checked_reconstruction(job.surface, job.joined)
    run = SurfaceRun(inspector, job, reconstruction, workers, stop, on_progress)
    yield from run.iter_parts(run.build_scene())
