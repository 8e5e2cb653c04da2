"""Models: their versions, promotion and rollback, reports and monitoring."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response

from app.api.declarations import requires
from app.api.service import Service, ServiceDep
from app.api.window import Window
from app.console.pages import PAGE_SIZE, Offset, Refusal, noting_refusal, page, see
from app.console.report_page import boundary_picture, report_context
from app.decisions.promotion import move_alias
from app.monitoring.monitor import monitor
from app.registry.names import MAX_VERSION, Name, Ref
from app.reports.boundary import boundary

router = APIRouter()

CHANGES_SHOWN = 10


@router.get("/")
@requires("read")
def models_page(request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    families, total = service.registry.models.page(offset, PAGE_SIZE)
    live = service.registry.models.versions([(family.name, family.aliases["live"]) for family in families])
    return page(request, "models.html", live=live, total=total, offset=offset)


@router.get("/console")
@requires("read")
def home() -> Response:
    return see("/")


@router.get("/console/models/{name}")
@requires("read")
def versions_page(name: Name, request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    return _versions(name, request, service, offset)


@router.post("/console/models/{name}")
@requires("admin", body="form")
def alias_form(
    name: Name,
    alias: Annotated[Literal["live", "challenger"], Form()],
    version: Annotated[int, Form(ge=1, le=MAX_VERSION)],
    request: Request,
    service: ServiceDep,
) -> Response:
    with noting_refusal() as refusal:
        _, warnings = move_alias(name, alias, version, service.registry)
        done = f"Version {version} is now {'live' if alias == 'live' else 'the challenger'}."
        return see(f"/console/models/{name}", " ".join([done, *(warning.message for warning in warnings)]))
    return _versions(name, request, service, refusal=refusal)


@router.get("/console/models/{ref}/report")
@requires("read")
def report_page(ref: Ref, request: Request, service: ServiceDep) -> Response:
    model = service.registry.models.get(ref)
    return page(request, "report_page.html", **report_context(model, service.registry))


@router.get("/console/models/{ref}/boundary")
@requires("read")
def boundary_page(
    ref: Ref, request: Request, service: ServiceDep, x: str | None = None, y: str | None = None
) -> Response:
    model, grid = service.registry.models.get(ref), None
    with noting_refusal() as refusal:
        grid = boundary(model, x, y, service.registry)
        x, y = grid.x.feature, grid.y.feature
    picture = grid and boundary_picture(grid)
    return page(request, "boundary.html", refusal, model=model, grid=grid, picture=picture, x=x, y=y)


@router.get("/console/models/{name}/monitor")
@requires("read")
def monitor_page(name: Name, request: Request, service: ServiceDep, window: str = "30d") -> Response:
    figures = monitor(Window(window=None if window == "all" else window).of(name, service), service.registry)
    return page(request, "monitor.html", model=service.registry.models.get(name), monitor=figures, window=window)


def _versions(
    name: str, request: Request, service: Service, offset: int = 0, refusal: Refusal | None = None
) -> Response:
    models = service.registry.models
    family, (_, changes) = models.registered(name), models.history(name, 0, 0)
    return page(
        request,
        "versions.html",
        refusal,
        model=models.get(name),
        family=family,
        versions=models.versions([(name, number) for number in family.versions[::-1][offset:][:PAGE_SIZE]]),
        offset=offset,
        history=models.history(name, max(changes - CHANGES_SHOWN, 0), CHANGES_SHOWN)[0],
        policy=service.registry.policies.in_force(name),
    )
