"""Builds the ASGI application from settings."""

import asyncio
import gc
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from types import FrameType

from fastapi import Depends, FastAPI
from fastapi_offline import FastAPIOffline
from starlette.types import ASGIApp

from app.api.declarations import RouteTable
from app.api.errors import PROBLEM_RESPONSES, disable_default_handlers
from app.api.middleware.fast_lane import FastLane
from app.api.middleware.request import RequestMiddleware
from app.api.openapi import extend_openapi
from app.api.parameters import refuse_unknown_options
from app.api.protocols import kserve_routes, mlflow_routes
from app.api.routes import (
    algorithms,
    audit,
    datasets,
    decisions,
    erasures,
    events,
    file_predictions,
    health,
    jobs,
    labelling,
    lists,
    models,
    monitoring,
    policies,
    predictions,
    reports,
    retraining,
    reviews,
    rules,
)
from app.api.service import Service
from app.console import site
from app.console.pages import error_page
from app.console.routes import downloads
from app.jobs.periodic import start_cleanup, start_following, start_maintenance
from app.settings import Settings

DESCRIPTION = """
Upload a table, train a named model, read its report and get calibrated probabilities.

The examples run as they stand, from top to bottom, against `oddsmith serve --demo`. To try them, open the
sign-in link that it printed, [sign in](/console/sign-in) with a key, or give one under Authorize.
"""
# In the order of the documentation, whose examples build on one another.
ROUTERS = (
    datasets,
    algorithms,
    jobs,
    predictions,
    file_predictions,
    mlflow_routes,
    kserve_routes,
    reports,
    downloads,
    policies,
    lists,
    rules,
    decisions,
    reviews,
    labelling,
    monitoring,
    retraining,
    events,
    erasures,
    models,
    audit,
    health,
)


def create_app(settings: Settings) -> ASGIApp:
    service = Service(settings)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        gc.freeze()  # the collector would otherwise rescan every imported object in the middle of a batch
        await service.decider.connect()
        refresh_task = asyncio.create_task(service.models.refresh_forever())
        start_cleanup(service.registry.files)
        start_maintenance(service.registry)
        start_following(service.histories)
        _flag_shutdown_on_signal(service)
        yield
        refresh_task.cancel()
        service.close()

    app = FastAPIOffline(
        title="Oddsmith",
        version=version("oddsmith"),
        description=DESCRIPTION,
        redoc_url=None,
        static_url="/docs/assets",
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        lifespan=lifespan,
        dependencies=[Depends(refuse_unknown_options)],
        responses=PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.service = service
    for module in ROUTERS:
        app.include_router(module.router)
    site.add_console(app)
    disable_default_handlers(app)
    table = RouteTable(
        [module.router for module in (*ROUTERS, *site.PAGES)],
        public_paths=["/docs", "/openapi.json"],
        public_folders=["/docs/assets", site.ASSETS_PATH],
    )
    app.add_middleware(RequestMiddleware, service=service, table=table, error_page=error_page)
    extend_openapi(app, table)
    return FastLane(app, service, table)


def _flag_shutdown_on_signal(service: Service) -> None:
    """Sets `service.is_stopping` on SIGTERM or SIGINT, so that requests which wait for a job return.

    The lifespan's shutdown would be too late, since uvicorn runs it only after all requests have ended.
    """
    uvicorn_handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def handle(number: int, frame: FrameType | None) -> None:
        service.is_stopping = True
        handler = uvicorn_handlers[signal.Signals(number)]
        if callable(handler):
            handler(number, frame)

    for number in uvicorn_handlers:
        signal.signal(number, handle)
