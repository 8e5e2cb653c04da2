"""The two API routes that are rendered by the console's code: the report's page and the boundary's picture."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from app.api.declarations import requires
from app.api.parameters import ModelRef
from app.api.routes.reports import AxisFeature
from app.api.service import ServiceDep
from app.console.report_page import boundary_picture, report_context
from app.console.templating import PAGE_HEADERS, render
from app.reports.boundary import boundary

router = APIRouter(tags=["Reports"])


@router.get("/v1/models/{ref}/report.html", summary="The report as a page", response_class=HTMLResponse)
@requires("read")
def get_report_page(ref: ModelRef, service: ServiceDep) -> HTMLResponse:
    """One file that needs nothing else, so it can be mailed."""
    page = render("report_file.html", **report_context(service.registry.models.get(ref), service.registry))
    return HTMLResponse(page, headers=PAGE_HEADERS)


# The media type is only described, because client generators drop a response that declares an image.
@router.get(
    "/v1/models/{ref}/boundary.svg",
    summary="A decision boundary as a picture",
    response_class=Response,
    response_description="An `image/svg+xml` document.",
)
@requires("read")
def get_boundary_svg(ref: ModelRef, service: ServiceDep, x: AxisFeature = None, y: AxisFeature = None) -> Response:
    grid = boundary(service.registry.models.get(ref), x, y, service.registry)
    return Response(boundary_picture(grid), headers=PAGE_HEADERS, media_type="image/svg+xml")
