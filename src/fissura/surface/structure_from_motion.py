"""Compute a reconstruction from photos alone, by structure from motion (SfM) with pycolmap."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fissura.errors import FissuraError, PhotoError, require_extra
from fissura.filesystem import atomic_write
from fissura.measure.scale import ScaleOptions, find_camera
from fissura.media.metadata import get_camera_group, read_metadata
from fissura.media.photos import read_photo
from fissura.registration.features import downscale_to_max_side
from fissura.surface.formats import read_reconstruction
from fissura.surface.reconstruction import Reconstruction

_WORKING_PX, _MAX_KEYPOINTS = 1600, 4096
#: With more photos, each is matched only to those near it in the order of their names.
_MAX_EXHAUSTIVE_COUNT = 100
#: Plausible focal lengths: as a multiple of the longer side, and of the length in the metadata.
_FOCAL_SIDE_RANGE, _FOCAL_PRIOR_RANGE = (0.35, 8.0), (0.8, 1.25)
_MAX_K1, _MAX_ERROR_PX = 0.5, 1.5


def reconstruct_photos(
    photos: Mapping[str, tuple[Path, ScaleOptions]],
    directory: Path,
    on_step: Callable[[int, int], None],
) -> Reconstruction:
    """Return upright cameras, by the keys of `photos`, and sparse points, without a scale.

    Features, matches and the model are stored in `directory`, which belongs to exactly these
    photos, so that a later call resumes. `on_step` gets the finished and total number of steps,
    and may raise to stop.

    Raises:
        FissuraError: If there is no solution, or only an implausible one.
    """
    with require_extra("Joining photos of a curved surface", ".[sfm]"):
        import pycolmap

    pycolmap.logging.minloglevel = int(pycolmap.logging.FATAL)
    (directory / "images").mkdir(parents=True, exist_ok=True)
    sources = {f"{index:05d}.jpg": source for index, source in enumerate(photos)}
    groups: dict[tuple[str, tuple[int, int], float | None], list[str]] = defaultdict(list)
    for index, (name, source) in enumerate(sources.items()):
        on_step(index, 4 * len(photos))
        with suppress(PhotoError):  # It stays unaligned, and its own inspection gives the cause.
            groups[_prepare_image(*photos[source], directory / "images" / name)].append(name)
    if not (directory / "model").exists():
        _run_colmap(pycolmap, directory, groups, on_step)
    if not any((directory / "model").iterdir()):
        raise FissuraError("too few of the photos overlap")
    reconstruction = read_reconstruction(directory / "model")
    _check_plausibility(reconstruction, {n: key[2] for key, names in groups.items() for n in names})
    cameras = {sources[name]: camera for name, camera in reconstruction.cameras.items()}
    unaligned = {source: "could not be aligned" for source in photos if source not in cameras}
    return replace(reconstruction, cameras=cameras, unaligned=unaligned, observations={})


def _prepare_image(
    path: Path, options: ScaleOptions, target: Path
) -> tuple[str, tuple[int, int], float | None]:
    """Write an upright, downscaled copy. Return its camera's name, size and prior focal length."""
    rgb, metadata = read_photo(path), read_metadata(path)
    small = Image.fromarray(downscale_to_max_side(rgb, _WORKING_PX))
    if not target.exists():
        with atomic_write(target) as temporary_path:
            small.convert("L").save(temporary_path, "JPEG", quality=95)
    camera = find_camera(metadata, (rgb.shape[1], rgb.shape[0]), options)
    focal_px = camera.resize(small.size).focal_px if camera else None
    return get_camera_group(metadata), small.size, focal_px


def _run_colmap(
    pycolmap: Any,
    directory: Path,
    groups: Mapping[tuple[str, tuple[int, int], float | None], list[str]],
    on_step: Callable[[int, int], None],
) -> None:
    """Write `model/`, empty if there is no solution. COLMAP skips work that its database holds."""
    database, images, cpu = directory / "database.db", directory / "images", pycolmap.Device.cpu
    count = sum(map(len, groups.values()))
    extraction = pycolmap.FeatureExtractionOptions()
    # Concrete has faint texture, and upsampling would triple the memory.
    extraction.sift.first_octave, extraction.sift.peak_threshold = 0, 0.002
    extraction.sift.max_num_features = _MAX_KEYPOINTS
    for (_, (width, height), focal_px), names in groups.items():
        on_step(count, 4 * count)
        reader = pycolmap.ImageReaderOptions(camera_model="RADIAL")
        if focal_px:
            reader.camera_params = f"{focal_px},{width / 2},{height / 2},0,0"
        pycolmap.extract_features(
            *(database, images, names, pycolmap.CameraMode.SINGLE),
            reader_options=reader,
            extraction_options=extraction,
            device=cpu,
        )
    on_step(2 * count, 4 * count)
    is_small = count <= _MAX_EXHAUSTIVE_COUNT
    (pycolmap.match_exhaustive if is_small else pycolmap.match_sequential)(database, device=cpu)
    on_step(3 * count, 4 * count)
    partial_directory = directory / "partial"
    shutil.rmtree(partial_directory, ignore_errors=True)
    partial_directory.mkdir()
    options = pycolmap.IncrementalPipelineOptions(random_seed=0, extract_colors=False)
    steps = iter(range(3 * count + 1, 4 * count))
    pycolmap.incremental_mapping(
        *(database, images, partial_directory, options),
        next_image_callback=lambda: on_step(next(steps, 4 * count - 1), 4 * count),
    )
    on_step(4 * count, 4 * count)
    partial_directory.rename(directory / "model")


def _check_plausibility(
    reconstruction: Reconstruction, priors_px: Mapping[str, float | None]
) -> None:
    """A low reprojection error proves little: a flat scene fits almost any focal length."""
    if (error_px := np.median(reconstruction.compute_reprojection_errors())) > _MAX_ERROR_PX:
        raise FissuraError(f"the solution's reprojection error is {error_px:.1f} px")
    for name, camera in reconstruction.cameras.items():
        lens, prior_px = camera.intrinsics, priors_px[name]
        reference_px = prior_px or max(lens.size_wh)
        low_px, high_px = np.multiply(
            _FOCAL_PRIOR_RANGE if prior_px else _FOCAL_SIDE_RANGE, reference_px
        )
        if not low_px <= lens.focal_px <= high_px or abs(lens.radial[0]) > _MAX_K1:
            raise FissuraError(
                f"the solution is implausible, with a focal length of {lens.focal_px:.0f} px and "
                f"k1 = {lens.radial[0]:.2f}; expected {low_px:.0f} to {high_px:.0f} px and "
                f"|k1| under {_MAX_K1}"
            )
