"""Models: their versions, promotion and rollback, reports and monitoring."""

from typing import Annotated, Literal

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.auth import CallerDep
from app.api.declarations import requires
from app.api.middleware import reach
from app.api.service import Service, ServiceDep
from app.api.window import Window
from app.console.pages import PAGE_SIZE, FormError, Offset, catch_form_error, page, redirect
from app.console.report_page import boundary_picture, report_context
from app.decisions.promotion import move_alias
from app.monitoring.monitor import monitor
from app.registry.names import MAX_VERSION, Name, Ref
from app.reports.boundary import boundary

router = APIRouter()

MAX_RECENT_CHANGES = 10


@router.get("/")
@requires("read", reach=reach.always)
def models_page(request: Request, caller: CallerDep, service: ServiceDep, offset: Offset = 0) -> Response:
    if caller.model:
        return redirect(f"/console/models/{caller.model}")
    models, total = service.registry.models.page(offset, PAGE_SIZE)
    live = service.registry.models.versions([(model.name, model.aliases["live"]) for model in models])
    return page(request, "models.html", live=live, total=total, offset=offset)


@router.get("/console")
@requires("read", reach=reach.always)
def home() -> Response:
    return redirect("/")


@router.get("/console/models/{name}")
@requires("read")
def versions_page(name: Name, request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    return _render_versions(name, request, service, offset)


@router.post("/console/models/{name}")
@requires("admin", body="form")
def alias_form(
    name: Name,
    alias: Annotated[Literal["live", "challenger"], Form()],
    version: Annotated[int, Form(ge=1, le=MAX_VERSION)],
    request: Request,
    service: ServiceDep,
) -> Response:
    with catch_form_error() as error:
        service.load_history(f"{name}@{version}")  # before it decides
        _, warnings = move_alias(name, alias, version, service.registry)
        message = f"Version {version} is now {'live' if alias == 'live' else 'the challenger'}."
        return redirect(f"/console/models/{name}", " ".join([message, *(warning.message for warning in warnings)]))
    return _render_versions(name, request, service, error=error)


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
    model = service.registry.models.get(ref)
    grid = None
    with catch_form_error() as error:
        grid = boundary(model, x, y, service.registry)
        x, y = grid.x.feature, grid.y.feature
    picture = grid and boundary_picture(grid)
    return page(request, "boundary.html", error, model=model, grid=grid, picture=picture, x=x, y=y)


@router.get("/console/models/{name}/monitor")
@requires("read")
async def monitor_page(name: Name, request: Request, service: ServiceDep, window: str = "30d") -> Response:
    events = await run_in_threadpool(Window(window=None if window == "all" else window).event_filter, name, service)
    results = await service.bulk.run(monitor, events)
    model = await run_in_threadpool(service.registry.models.get, name)
    return await run_in_threadpool(page, request, "monitor.html", model=model, monitor=results, window=window)


def _render_versions(
    name: str, request: Request, service: Service, offset: int = 0, error: FormError | None = None
) -> Response:
    models = service.registry.models
    registered = models.registered(name)
    _, total_changes = models.history(name, 0, 0)
    return page(
        request,
        "versions.html",
        error,
        model=models.get(name),
        registered=registered,
        versions=models.versions([(name, number) for number in registered.versions[::-1][offset:][:PAGE_SIZE]]),
        offset=offset,
        history=models.history(name, max(total_changes - MAX_RECENT_CHANGES, 0), MAX_RECENT_CHANGES)[0],
        policy=service.registry.policies.in_force(name),
    )
