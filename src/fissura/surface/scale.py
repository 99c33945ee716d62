"""The scale of a reconstruction: given, measured in its photos, or from its georeference."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import pdist

from fissura.results import Scale
from fissura.surface.reconstruction import Reconstruction
from fissura.surface.views import PosedPhoto, Scene, compute_footprints

#: From the strongest. `--metres-per-unit` outranks them all.
_PRECEDENCE = ("two_points", "rectangle", "marker", "given", "distance", "georeference")
#: An allowance for the error of the surface's depth and normals.
_SURFACE_ERROR = 0.01
_PATH_POINT_COUNT = 17
_NO_SCALE = (
    "the reconstruction has no scale; give --metres-per-unit, or a known distance in one photo "
    "(x1, y1, x2, y2 and known_mm in --photo-csv)"
)


def find_model_scale(
    scene: Scene, reconstruction: Reconstruction, metres_per_unit: float | None
) -> tuple[Scale | None, str | None]:
    """Return a scale whose `mm_per_px` is millimetres per model unit, or else why there is none."""
    if metres_per_unit:
        note = f"The 3D model, at {metres_per_unit:g} m per unit as given."
        return Scale(1000 * metres_per_unit, "given", _SURFACE_ERROR, note), None
    estimates: dict[str, list[tuple[float, Scale]]] = defaultdict(list)
    off_surface: dict[str, str] = {}
    for photo in scene.photos:
        if not (scale := photo.detections.summary.scale):
            continue
        if (ratio := _measure_mm_per_unit(scene, photo, scale)) > 0:
            error = scale.relative_error + _measure_tape_excess(scene, photo, scale)
            estimates[scale.source].append((ratio, replace(scale, relative_error=error)))
        elif scale.reference:
            off_surface[scale.source] = photo.source
    references = [scale.reference for _, scale in estimates["two_points"]]
    if len(set(references)) < len(references):
        return None, "--two-points does not say in which photo; give its row in --photo-csv"
    for source in (*_PRECEDENCE, "laser_range"):
        if source == "georeference" and reconstruction.metres_per_unit:
            error = float(np.hypot(reconstruction.scale_error, _SURFACE_ERROR))
            note = "The 3D model, at its own scale."
            return Scale(1000 * reconstruction.metres_per_unit, "georeference", error, note), None
        if estimates[source]:
            return _combine_estimates(estimates[source]), None
        if source in off_surface:
            return None, (
                f"a point of the known distance in {off_surface[source]} is not on the 3D surface; "
                "choose points on the structure"
            )
    problems = (photo.detections.summary.scale_problem for photo in scene.photos)
    return None, next(filter(None, problems), _NO_SCALE)


def _measure_mm_per_unit(scene: Scene, photo: PosedPhoto, scale: Scale) -> float:
    """Compare the photo's own scale with the model. NaN if its points are not on the surface."""
    if scale.reference:
        points_xy = np.reshape(scale.reference[: 4 if scale.source == "two_points" else 8], (-1, 2))
    elif scale.source == "marker":
        points_xy = photo.detections.marker_outline_xy
    else:
        center_xy = np.array([photo.camera.intrinsics.principal_xy])
        sizes, _ = compute_footprints(
            photo.camera, *scene.mesh.cast_pixels(photo.camera, center_xy)
        )
        return scale.mm_per_px / float(sizes[0])
    points_xyz = scene.mesh.cast_pixels(photo.camera, points_xy)[0]
    return float(pdist(scale.to_mm(points_xy)).sum() / pdist(points_xyz).sum())


def _measure_tape_excess(scene: Scene, photo: PosedPhoto, scale: Scale) -> float:
    """Return by what fraction a tape on the surface exceeds the straight line between two points.

    A known distance is taken as straight, but may have been measured around a curve.
    """
    if scale.source != "two_points" or not scale.reference:
        return 0.0
    path_xy = np.linspace(scale.reference[:2], scale.reference[2:4], _PATH_POINT_COUNT)
    path_xyz = scene.mesh.cast_pixels(photo.camera, path_xy)[0]
    path_xyz = path_xyz[np.isfinite(path_xyz).all(axis=1)]
    tape_length = np.linalg.norm(np.diff(path_xyz, axis=0), axis=1).sum()
    return float(tape_length / np.linalg.norm(path_xyz[-1] - path_xyz[0]) - 1)


def _combine_estimates(estimates: list[tuple[float, Scale]]) -> Scale:
    """Return the median, with the disagreement between the photos added to its error."""
    ratios = np.array([ratio for ratio, _ in estimates])
    mm_per_unit = float(np.median(ratios))
    spread = np.quantile(np.abs(ratios / mm_per_unit - 1), 0.9)
    photo_error = np.median([scale.relative_error for _, scale in estimates])
    photos = "1 photo" if len(ratios) == 1 else f"{len(ratios)} photos"
    return Scale(
        mm_per_unit,
        estimates[0][1].source,
        float(np.linalg.norm([spread, photo_error, _SURFACE_ERROR])),
        f"The 3D model, scaled from {photos} to {mm_per_unit / 1000:.6g} m per unit.",
    )
