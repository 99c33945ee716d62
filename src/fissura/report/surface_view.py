"""The interactive 3D view of the HTML report: textured elevations with their cracks."""

import os
from base64 import b64encode
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from jinja2 import Environment
from markupsafe import Markup
from PIL import Image

from fissura.measure.focus import get_focus_xy
from fissura.report import formatting, palette, photo_blocks
from fissura.report.data import ReportData
from fissura.report.graded import GradedPhoto
from fissura.report.surface_exports import SpatialCrack, iter_elevations, locate_cracks
from fissura.results.surface import SurfaceGeometry
from fissura.survey.previews import OVERVIEW

_MAX_TEXTURE_PX, _MAX_GRID_SIDE = 1536, 96
_LIBRARY_FILES = ("three.min.js", "OrbitControls.js")


def render_surface_view(report_data: ReportData, templates: Environment, *, embed: bool) -> Markup:
    """Return the HTML of the 3D view; empty if the survey has no unrolled elevation.

    Unless `embed` is set, the page lies in the survey directory and links to the original photos.
    """
    if not report_data.survey.list_elevation_ids():
        return Markup()
    photo_urls = {} if embed else _list_photo_urls(report_data)
    models: dict[str, dict[str, Any]] = {}
    for photo, surface in iter_elevations(report_data):
        model = models.setdefault(
            surface.model_name,
            {"name": surface.model_name, "up": surface.up_xyz, "elevations": [], "cracks": []},
        )
        model.setdefault("viewDirection", _choose_view_direction(photo, surface))
        previews = report_data.read_previews(photo)
        if OVERVIEW in previews:
            model["elevations"].append(_describe_elevation(photo, surface, previews[OVERVIEW].jpeg))
        for crack in locate_cracks(photo, surface):
            preview = previews.get(crack.graded.crack.crack_id)
            model["cracks"].append(
                _describe_crack(report_data, crack)
                | {"photoUrl": photo_urls.get(crack.graded.crack.best_view)}
                | {"closeUpUrl": preview and _encode_data_url(preview.jpeg)}
            )
    if not models:
        return Markup()
    vendor = files("fissura.report") / "vendor/three"
    library = "\n".join((vendor / name).read_text(encoding="utf-8") for name in _LIBRARY_FILES)
    template = templates.get_template("surface_view.html")
    return Markup(template.render(models=list(models.values()), library=Markup(library)))


def _list_photo_urls(report_data: ReportData) -> dict[str, str]:
    """Return relative URLs by source. An absolute one would put the user's paths in the report."""
    directory, urls = report_data.survey.directory.resolve(), {}
    for stored in report_data.survey.inputs.select_inputs("recording_id NOT NULL"):
        if stored.path and stored.path.is_relative_to(directory.parent.parent):
            relative_path = Path(os.path.relpath(stored.path, directory))
            urls[stored.source] = quote(os.fsencode(relative_path.as_posix()))
    return urls


def _choose_view_direction(photo: GradedPhoto, surface: SurfaceGeometry) -> list[float]:
    """Return the optical axis of the best photo of the worst crack, or else of any photo."""
    source = photo.graded_cracks[0].crack.best_view if photo.graded_cracks else ""
    views = sorted(surface.views, key=lambda view: view.source != source)
    return views[0].camera.axes[2].tolist() if views else [0.0, 1.0, 0.0]


def _encode_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{b64encode(jpeg).decode()}"


def _describe_elevation(
    photo: GradedPhoto, surface: SurfaceGeometry, jpeg: bytes
) -> dict[str, Any]:
    """The texture is embedded, since WebGL may not read a linked file from a `file:` page."""
    image, buffer = Image.open(BytesIO(jpeg)), BytesIO()
    image.thumbnail((_MAX_TEXTURE_PX, _MAX_TEXTURE_PX))
    image.save(buffer, "JPEG", quality=70)
    rows, columns = (
        np.linspace(0, side - 1, min(side, _MAX_GRID_SIDE)).round().astype(int)
        for side in surface.arrays.is_seen.shape
    )
    nodes, (height, width) = np.ix_(rows, columns), photo.inspection.size_hw
    return {
        "u": (columns * surface.grid_step_px / width).round(5).tolist(),
        "v": (1 - rows * surface.grid_step_px / height).round(5).tolist(),
        "positions": b64encode(surface.arrays.grid_xyz[nodes].astype("<f4").tobytes()).decode(),
        "isSeen": "".join(np.where(surface.arrays.is_seen[nodes].ravel(), "1", "0")),
        "textureUrl": _encode_data_url(buffer.getvalue()),
    }


def _describe_crack(report_data: ReportData, spatial: SpatialCrack) -> dict[str, Any]:
    (graded, surface, polylines_xyz), units = spatial, report_data.units
    crack, lines = graded.crack, []
    for points_xyz in polylines_xyz:
        vertices = np.vstack([points_xyz[:-1:4], points_xyz[-1:]]).astype("<f4")
        lines.append(b64encode(vertices.tobytes()).decode())
    focus_xyz, marker = surface.locate_points(np.array([get_focus_xy(crack)]))[0], None
    direction = None
    for view in surface.views:
        if view.source == crack.best_view:
            fraction_xy = view.camera.project(focus_xyz)[0] / view.camera.intrinsics.size_wh
            marker = np.nan_to_num(fraction_xy).round(4).tolist()
            direction = view.camera.axes[2].round(4).tolist()
    return {
        "title": f"{graded.inspection.source}, no. {crack.crack_id}",
        "text": f"{formatting.format_crack_width(crack, units)} wide, "
        f"{formatting.format_length(crack.length_mm, crack.length_px, units)} long",
        "anchor": f"#{photo_blocks.get_photo_anchor(graded.stored.photo_id)}",
        "color": palette.WIDTH_COLORS[palette.classify_width_band(crack, units)],
        "photoName": crack.best_view,
        "marker": marker,
        "focus": focus_xyz[0].tolist(),
        "viewDirection": direction,
        "lines": lines,
    }
