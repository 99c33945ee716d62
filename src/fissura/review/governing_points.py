"""The route that lists cracks whose governing (graded) width awaits a reviewer's decision."""

from functools import cache
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from fissura.review.views import CrackView, EvidenceView, ViewBuilder
from fissura.review.workspace import WorkspaceDependency

_MAX_PAGE_SIZE = 200
router = APIRouter()


class GoverningPoint(BaseModel):
    photo_id: int
    source: str
    element: str
    last_edit: int = Field(description="Send this as `after` with the next edit of the photo.")
    size_hw: tuple[int, int]
    crack: CrackView
    evidence: EvidenceView


class GoverningPointPage(BaseModel):
    total: int
    items: list[GoverningPoint]


@router.get("/api/governing-points")
def list_governing_points(
    workspace: WorkspaceDependency,
    offset: Annotated[int, Query(ge=0, le=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=_MAX_PAGE_SIZE)] = 20,
) -> GoverningPointPage:
    """List the cracks whose width or grade nobody has decided, worst first."""
    with workspace.open_survey() as survey, survey.transaction(read_only=True):
        details, read_photo, items = survey.details, cache(survey.read_photo), []
        for photo_id, crack_id in survey.list_governing_points(offset, limit):
            inspection = read_photo(photo_id).inspection
            crack = next(crack for crack in inspection.cracks if crack.crack_id == crack_id)
            builder = ViewBuilder(inspection, details)
            items.append(
                GoverningPoint(
                    photo_id=photo_id,
                    source=inspection.source,
                    element=inspection.element,
                    last_edit=survey.get_last_edit_id(photo_id),
                    size_hw=inspection.size_hw,
                    crack=builder.build_crack_views([(crack, "cracks")])[0],
                    evidence=builder.build_evidence_view(photo_id, crack),
                )
            )
        return GoverningPointPage(total=survey.count_governing_points(), items=items)
