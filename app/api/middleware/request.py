"""What every routed request passes through: the key check, the size limit, errors, the log and metrics."""

from asyncio import CancelledError
from collections.abc import Callable
from http import HTTPMethod
from time import perf_counter

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth import CONSOLE_PATH, SIGN_IN_COOKIE, is_from_own_page, needed_scopes, refuse_other_sites
from app.api.errors import problem_for
from app.api.middleware.limits import UPLOAD_PATH, limited
from app.api.service import Service
from app.core.errors import UnavailableError
from app.logs import log

UNLOGGED_ROUTES = {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}


class RequestMiddleware:
    def __init__(self, app: ASGIApp, service: Service, error_page: Callable[[Request, Exception], Response]) -> None:
        self._app = app
        self._service = service
        self._error_page = error_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, is_page = perf_counter(), 0, bool(CONSOLE_PATH.fullmatch(scope["path"]))

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if scope["path"] == "/docs" and "status" in message:  # a page that framed it could steal a click
                MutableHeaders(scope=message)["content-security-policy"] = "frame-ancestors 'none'"
            await send(message)

        try:
            await self._admit(Request(scope), is_page)
            if not (is_page or UPLOAD_PATH.fullmatch(scope["path"])):  # `curl -d` calls every body a form
                MutableHeaders(scope=scope)["content-type"] = "application/json"
            with limited(scope, receive, self._service.settings, self._service.capacity) as within_limits:
                await self._app(scope, within_limits, noting_status)
        except (Exception, CancelledError) as fault:  # the server cancels what is still open when it stops
            if status:
                raise
            error = fault if isinstance(fault, Exception) else UnavailableError("The service is stopping. Try again.")
            refusal = self._error_page(Request(scope), error) if is_page else problem_for(error, scope)
            await refusal(scope, receive, noting_status)
        finally:
            self._record(scope, status, perf_counter() - started)

    async def _admit(self, request: Request, is_page: bool) -> None:
        service, scope = self._service, request.scope
        if is_page and request.method == "POST":
            refuse_other_sites(request.headers)
        if not (needed := needed_scopes(request.method, scope["path"])):
            return
        snapshot, key = await service.lease.snapshot(), None
        # A cookie may follow any link, but changes things only from our own pages: the console and /docs.
        token = request.cookies.get(SIGN_IN_COOKIE)
        if token and (is_page or request.method == "GET" or is_from_own_page(request.headers)):
            key = await run_in_threadpool(service.registry.sign_ins.key_of, token, service.access.scopes(snapshot))
        scope["is_signed_in"] = key is not None
        scope["key_scope"] = service.access.check(scope["headers"], needed, snapshot, key)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's template, never the path or the query: those are the caller's text.
        route = getattr(scope.get("route"), "path", "other")
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        self._service.metrics.requests(method, route, status).observe(seconds)
        if route not in UNLOGGED_ROUTES:
            log("request", method=method, route=route, status=status, ms=round(seconds * 1000, 1))
