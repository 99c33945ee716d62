"""The routes of one photo: its results, its pixels and its edits."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, Response

from fissura.errors import FissuraError
from fissura.media.raster import downscale_by_factor
from fissura.results import Crack, Inspection
from fissura.review.actions import Action, BatchEdit, CaliperRequest, MmPerPxEdit
from fissura.review.profiles import WidthProfile, compute_width_profile
from fissura.review.prompts import SamMask, SamPrompt
from fissura.review.views import (
    CaliperView,
    EvidenceView,
    LinkView,
    PhotoListItem,
    PhotoView,
    ViewBuilder,
    build_list_item,
)
from fissura.review.workspace import WorkspaceDependency
from fissura.survey.edits import Editor, ImplausibleScaleError
from fissura.survey.edits.log import get_active_edits
from fissura.survey.previews import OVERVIEW, decode_jpeg, encode_jpeg
from fissura.survey.ranks import Order
from fissura.survey.store import Survey

TILE_PX = 512
_THUMBNAIL_PX = 160
_MAX_WINDOW_PX, _WINDOW_QUALITY = 2048, 97
_JPEG_ROUTE_OPTIONS: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"image/jpeg": {}}}},
}
Id = Annotated[int, Path(ge=0, le=2**62)]
Side = Annotated[int, Path(ge=1, le=2**16)]
router = APIRouter(prefix="/api/photos")


@router.get("")
def list_photos(
    workspace: WorkspaceDependency,
    order: Order = "severity",
    offset: Annotated[int, Query(ge=0, le=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=2**62)] = 50,
    removed: Annotated[bool, Query(description="List the removed photos instead.")] = False,
) -> list[PhotoListItem]:
    """List photos and maps: by the widest crack, by the most uncertain detections, or by name."""
    with workspace.open_survey() as survey:
        details, ranks = survey.details, survey.list_ranks(order, offset, limit, removed=removed)
    return [build_list_item(rank, details) for rank in ranks]


@router.get("/{photo_id}")
def get_photo(workspace: WorkspaceDependency, photo_id: Id) -> PhotoView:
    """Return a photo's results with all edits. Its id changes when it is inspected again."""
    with workspace.open_survey() as survey:
        return _build_photo_view(survey, photo_id)


@router.post("/edits")
def edit_photos(workspace: WorkspaceDependency, batch: BatchEdit) -> list[PhotoListItem]:
    """Store one edit for each of many photos, or for none if any fails."""
    edit, photo_ids = batch.edit, list(dict.fromkeys(batch.photo_ids))
    with (
        workspace.open_survey() as survey,
        workspace.report_writer.track_change(),
        survey.transaction(durable=True),
    ):
        details, sizes = survey.details, set()
        for photo_id in photo_ids:
            _check_exists(survey, photo_id)
            editor = Editor(survey, photo_id, pixels=workspace.get_raster, reviewer=edit.reviewer)
            sizes.add(tuple(sorted(editor.inspection.size_hw, reverse=True)))
            if isinstance(edit, MmPerPxEdit) and not (edit.confirmed or batch.allow_mixed_sizes):
                _check_one_size(sizes)
            getattr(editor, edit.action)(**edit.get_arguments())
        return [build_list_item(survey.get_rank(photo_id), details) for photo_id in photo_ids]


@router.post("/{photo_id}/edits")
def edit_photo(
    workspace: WorkspaceDependency,
    photo_id: Id,
    edit: Action,
    changes_only: Annotated[bool, Query(description="List only the changed `cracks`.")] = False,
) -> PhotoView:
    """Store one edit. If the photo was edited since `after`, nothing is stored: status 409."""
    with workspace.open_survey() as survey:
        _check_exists(survey, photo_id)
        editor = Editor(
            survey, photo_id, after=edit.after, pixels=workspace.get_raster, reviewer=edit.reviewer
        )
        previous = editor.inspection if changes_only else None
        with workspace.report_writer.track_change():
            getattr(editor, edit.action)(**edit.get_arguments())
        return _build_photo_view(survey, photo_id, previous)


@router.post("/{photo_id}/caliper")
def preview_caliper(
    workspace: WorkspaceDependency, photo_id: Id, request: CaliperRequest
) -> CaliperView:
    """Return the edges and the width that `set_caliper` would give. Nothing is stored."""
    with workspace.open_survey() as survey:
        _check_exists(survey, photo_id)
        editor = Editor(survey, photo_id, pixels=workspace.get_raster)
        caliper = editor.measure_caliper(request.crack_id, request.points_xy, request.snap)
        return ViewBuilder(editor.inspection, survey.details).build_caliper_view(caliper)


@router.get("/{photo_id}/cracks/{crack_id}/profile")
def get_width_profile(workspace: WorkspaceDependency, photo_id: Id, crack_id: int) -> WidthProfile:
    """Return the width along a crack."""
    with workspace.open_survey() as survey:
        _check_exists(survey, photo_id)
        inspection = survey.read_photo(photo_id).inspection
    return compute_width_profile(_get_crack(inspection, crack_id), inspection.scale)


@router.get("/{photo_id}/cracks/{crack_id}/evidence")
def get_width_evidence(workspace: WorkspaceDependency, photo_id: Id, crack_id: int) -> EvidenceView:
    """Return a crack's governing point, its measured edges and the address of its close-up."""
    with workspace.open_survey() as survey:
        _check_exists(survey, photo_id)
        inspection, details = survey.read_photo(photo_id).inspection, survey.details
    crack = _get_crack(inspection, crack_id)
    return ViewBuilder(inspection, details).build_evidence_view(photo_id, crack)


@router.get("/{photo_id}/cracks/{crack_id}/link/{other_id}")
def preview_link(
    workspace: WorkspaceDependency, photo_id: Id, crack_id: int, other_id: int
) -> LinkView | None:
    """Return the line that `join` would add, or null if the cracks touch. Nothing is stored."""
    with workspace.open_survey() as survey:
        _check_exists(survey, photo_id)
        editor = Editor(survey, photo_id, pixels=workspace.get_raster)
        link = editor.trace_link(crack_id, other_id)
        if link is None:
            return None
        return ViewBuilder(editor.inspection, survey.details).build_link_view(link)


@router.post("/{photo_id}/masks")
def prompt_sam(workspace: WorkspaceDependency, photo_id: Id, prompt: SamPrompt) -> list[SamMask]:
    """Return SAM's masks for points or a box, best first. Nothing is stored."""
    return workspace.prompter.predict_masks(photo_id, workspace.get_raster(photo_id), prompt)


@router.get("/{photo_id}/{size}.jpg", **_JPEG_ROUTE_OPTIONS)
def get_overview(
    workspace: WorkspaceDependency, photo_id: Id, size: Literal["overview", "thumbnail"]
) -> Response:
    """Return the stored overview of the image, at up to 2,000 px, or a 160 px thumbnail."""
    with workspace.open_survey() as survey:
        preview = survey.read_previews(photo_id).get(OVERVIEW)
    if preview is None:
        raise HTTPException(404, f"There is no overview of photo {photo_id}.")
    if size == "overview":
        return _build_jpeg_response(preview.jpeg)
    rgb = decode_jpeg(preview.jpeg)
    downscale_factor = 1 << ((max(rgb.shape) - 1) // _THUMBNAIL_PX).bit_length()
    return _build_jpeg_response(encode_jpeg(downscale_by_factor(rgb, downscale_factor), 80))


@router.get("/{photo_id}/tiles/{level}/{column}/{row}.jpg", **_JPEG_ROUTE_OPTIONS)
def get_tile(
    workspace: WorkspaceDependency,
    photo_id: Id,
    level: Annotated[int, Path(ge=0, le=20)],
    column: Id,
    row: Id,
) -> Response:
    """Return a 512 px tile of the image, downscaled by 2 to the power of `level`."""
    pixels, side = workspace.get_raster(photo_id), TILE_PX << level
    (height, width), left, top = pixels.size_hw, column * side, row * side
    if left >= width or top >= height or (level and side >= 2 * max(width, height)):
        raise HTTPException(404, f"Tile {level}/{column}/{row} is outside the image.")
    box = left, top, min(side, width - left), min(side, height - top)
    return _build_jpeg_response(encode_jpeg(pixels.read(box, 1 << level), 93))


@router.get("/{photo_id}/windows/{x}/{y}/{width}/{height}.jpg", **_JPEG_ROUTE_OPTIONS)
def get_window(
    workspace: WorkspaceDependency, photo_id: Id, x: Id, y: Id, width: Side, height: Side
) -> Response:
    """Return a window of the image or, if its file is missing, of a stored close-up."""
    box_xywh = x, y, width, height
    try:
        pixels = workspace.get_raster(photo_id)
    except FissuraError:
        with workspace.open_survey() as survey:
            previews = survey.read_previews(photo_id)
        close_ups = (preview for key, preview in previews.items() if key != OVERVIEW)
        if (close_up := next((c for c in close_ups if c.contains_box(box_xywh)), None)) is None:
            raise
        return _build_jpeg_response(encode_jpeg(close_up.read_window(box_xywh), _WINDOW_QUALITY))
    if x + width > pixels.size_hw[1] or y + height > pixels.size_hw[0]:
        raise HTTPException(404, f"The window {box_xywh} is not inside the image.")
    downscale_factor = 1 << ((max(width, height) - 1) // _MAX_WINDOW_PX).bit_length()
    rgb = pixels.read(box_xywh, downscale_factor)
    return _build_jpeg_response(encode_jpeg(rgb, _WINDOW_QUALITY))


def _build_jpeg_response(data: bytes) -> Response:
    # A photo's id is never used again in a survey, and the app adds a key for the survey.
    return Response(data, 200, {"Cache-Control": "private, max-age=86400"}, "image/jpeg")


def _check_exists(survey: Survey, photo_id: int) -> None:
    try:
        survey.get_rank(photo_id)
    except FissuraError as error:
        raise HTTPException(
            404, f"There is no photo {photo_id}; a run may have replaced it."
        ) from error


def _get_crack(inspection: Inspection, crack_id: int) -> Crack:
    for crack in (*inspection.cracks, *inspection.doubtful, *inspection.rejected):
        if crack.crack_id == crack_id:
            return crack
    raise HTTPException(404, f"{inspection.source} has no crack {crack_id}.")


def _check_one_size(sizes: set[tuple[int, ...]]) -> None:
    if len(sizes) > 1:
        listing = " and ".join(f"{long} x {short}" for long, short in sorted(sizes))
        raise ImplausibleScaleError(
            f"These photos have different sizes, such as {listing} px, so one scale is unlikely "
            "to hold for all. Select the photos of one camera and distance, or confirm it."
        )


def _build_photo_view(
    survey: Survey, photo_id: int, previous: Inspection | None = None
) -> PhotoView:
    with survey.transaction(read_only=True):
        _check_exists(survey, photo_id)
        inspection, edits = survey.read_photo(photo_id).inspection, survey.list_edits(photo_id)
        rank, details = survey.get_rank(photo_id), survey.details
    active_edits, undone_edits = get_active_edits(edits)
    return PhotoView(
        **vars(ViewBuilder(inspection, details).build_inspection_view(previous)),
        photo_id=photo_id,
        row=build_list_item(rank, details),
        last_edit=edits[-1].edit_id if edits else 0,
        can_undo=active_edits[-1].record["action"] if active_edits else None,
        can_redo=undone_edits[-1].record["action"] if undone_edits else None,
        own_scale=inspection.scale_attribution is not None,
        edited_at=inspection.edited_at,
        reviewed_at=inspection.reviewed_at,
        check_attribution=inspection.check_attribution,
        scale_attribution=inspection.scale_attribution,
    )
