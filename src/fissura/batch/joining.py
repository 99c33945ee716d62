"""Stitch overlapping photos into maps, so that each crack is counted once."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

import numpy as np

from fissura.batch.jobs import Job
from fissura.batch.workers import LocalWorkers, Workers
from fissura.errors import PhotoError
from fissura.measure.scale import ScaleResult, find_camera, find_scale
from fissura.media.metadata import Metadata, read_metadata
from fissura.media.prefetch import prefetch_items, prefetch_photos
from fissura.pipeline.inspector import Inspector
from fissura.results import Inspection
from fissura.stitching.map_pages import inspect_section
from fissura.stitching.mosaic import StitchedMosaic
from fissura.stitching.scale_propagation import build_scale_anchors, estimate_map_scale
from fissura.stitching.sections import Section
from fissura.stitching.undistortion import undistort_view
from fissura.stitching.views import StitchView
from fissura.surface.detection import PhotoProperties
from fissura.survey.encoded_inspection import EncodedInspection, encode_inspection
from fissura.survey.join_status import UNJOINED_REMARK
from fissura.survey.mapping import Mapper
from fissura.survey.store import Failure, Part

#: Structure from motion is tried only if this many photos, and this fraction of all, overlap.
_MIN_3D_PHOTO_COUNT, _MIN_3D_PHOTO_FRACTION = 5, 0.25
#: Beyond this 90th percentile of a flat map's reprojection errors, its surface is not flat.
_MAX_FLAT_ERROR_PX = 4.0


@dataclass(frozen=True)
class NonPlanarGroup(Failure):
    """The first part of a joined job whose photos overlap, but form no single flat map."""

    #: The number of flat maps and single photos into which they fall.
    flat_group_count: int


def join_photos(inspector: Inspector, joined_job: Job, stop: Event) -> Iterator[Part]:
    """Yield a map for each group of overlapping photos, and the others as single photos.

    A `NonPlanarGroup` precedes them if a 3D join may do better; see `submit_join`.
    """
    source, failures = joined_job.input_file.source, []
    with Mapper() as mapper:
        view_inputs: dict[StitchView, tuple[Job, Metadata, ScaleResult]] = {}
        photos = prefetch_photos([file.path for file in joined_job.files])
        for job, photo in zip(joined_job.joined, photos, strict=True):
            if stop.is_set():
                return
            try:
                rgb, metadata = photo.result(), read_metadata(job.input_file.path)
            except PhotoError as error:
                failures.append(Failure(job.input_file.source, job.input_file.path, str(error)))
                continue
            scale_result, valid_mask = find_scale(rgb, metadata, job.scale), None
            camera = find_camera(metadata, (rgb.shape[1], rgb.shape[0]), job.scale)
            if camera and camera.has_distortion:
                rgb, valid_mask, scale_result = undistort_view(rgb, camera, scale_result)
            view = mapper.add(rgb, job.input_file.source, valid=valid_mask)
            view_inputs[view] = job, metadata, scale_result
        sections = mapper.finish()
        min_count = max(_MIN_3D_PHOTO_COUNT, _MIN_3D_PHOTO_FRACTION * len(view_inputs))
        flat_count = sum(map(_count_flat_groups, sections))
        if flat_count > 1 and mapper.count_overlapping_views() >= min_count:
            yield NonPlanarGroup(source, None, "its photos fit no plane", flat_count)
            if joined_job.stops_if_non_planar:
                return
        yield from failures
        stitched = (section for section in sections if len(section.views) > 1)
        for section_count, section in enumerate(stitched, 1):
            members, metadata_list, scale_results = zip(
                *(view_inputs[view] for view in section.views), strict=True
            )
            mosaic = StitchedMosaic.from_views(section.views)
            scale = estimate_map_scale(section, mosaic, build_scale_anchors(scale_results))
            problem = None if scale else next((f.problem for f in scale_results if f.problem), None)
            for page in inspect_section(inspector, section, mosaic, scale, problem):
                labels = ", ".join(view.label for view in page.mosaic.views)
                result = replace(
                    page.inspection,
                    source=f"{source}/section {section_count:03d}{page.inspection.source}",
                    remarks=(f"Joined from {labels}.", *page.inspection.remarks),
                )
                result = add_photo_metadata(result, members, metadata_list)
                yield encode_inspection(result, page.mosaic, keep_pixels=True)
    singles = [view_inputs[section.views[0]][0] for section in sections if len(section.views) == 1]
    with closing(LocalWorkers(inspector, None)) as workers:
        yield from inspect_unjoined(workers, [(job, ()) for job in singles])


def _count_flat_groups(section: Section) -> int:
    """Return 1 for a section whose photos fit one plane, and otherwise their number."""
    errors_px = section.reprojection_errors_px
    is_flat = not len(errors_px) or np.quantile(errors_px, 0.9) <= _MAX_FLAT_ERROR_PX
    return 1 if is_flat else len(section.views)


def add_photo_metadata(
    inspection: Inspection, jobs: Sequence[Job], photos: Sequence[Metadata | PhotoProperties]
) -> Inspection:
    """Return a map with the settings, position and capture time of the photos that form it."""
    return replace(
        inspection,
        scale_options=jobs[0].scale.keywords,
        element="; ".join(dict.fromkeys(job.element for job in jobs if job.element)),
        notes="; ".join(dict.fromkeys(job.notes for job in jobs if job.notes)),
        gps=next((photo.gps for photo in photos if photo.gps), None),
        taken_at=next((photo.taken_at for photo in photos if photo.taken_at), None),
    )


def inspect_unjoined(
    workers: Workers, photos: Sequence[tuple[Job, tuple[str, ...]]]
) -> Iterator[Part]:
    """Yield the result of each photo that is part of no map, marked so, with its remarks."""
    calls = (
        (job, workers.submit_call(_inspect_single_photo, job, job.input_file.path.absolute(), text))
        for job, text in photos
    )
    for job, wait_for_result in prefetch_items(calls, workers.capacity):
        try:
            yield wait_for_result()
        except PhotoError as error:
            cause = str(error).removeprefix(f"{job.input_file.path.absolute()}: ")
            yield Failure(job.input_file.source, job.path, cause)


def _inspect_single_photo(
    inspector: Inspector, job: Job, path: Path, reasons: tuple[str, ...]
) -> EncodedInspection:
    result = inspector.inspect(path, scale=job.scale)
    source, remarks = job.input_file.source, (*result.remarks, *reasons, UNJOINED_REMARK)
    return encode_inspection(
        replace(result, source=source, element=job.element, notes=job.notes, remarks=remarks)
    )
