"""What every routed request passes through: its slot, the key check, the body's limits, errors, the log and metrics."""

from asyncio import CancelledError
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from http import HTTPMethod
from time import perf_counter

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.auth import SIGN_IN_COOKIE, is_same_origin, may_decide_with, refuse_cross_origin
from app.api.deadline import within
from app.api.declarations import Declaration, RouteTable, is_under
from app.api.errors import error_response
from app.api.middleware.limits import limit_body
from app.api.middleware.reach import Reach, without_suggestions
from app.api.service import Service
from app.core.errors import FieldError, ForbiddenError, InvalidInputError, UnavailableError
from app.logs import log
from app.registry.audit import ACTOR, acting_as
from app.registry.names import NUL
from app.registry.snapshot import Caller

HEALTH_ROUTES = {"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"}  # they take no slot
UNLOGGED_ROUTES = {*HEALTH_ROUTES, "/metrics"}


class RequestMiddleware:
    def __init__(
        self, app: ASGIApp, service: Service, table: RouteTable, error_page: Callable[[Request, Exception], Response]
    ) -> None:
        self._app = app
        self._service = service
        self._table = table
        self._error_page = error_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = perf_counter()
        service = self._service
        request = Request(scope)
        is_console = scope["path"] == "/" or is_under("/console", scope["path"])
        status = 0  # until the response begins
        caller = None

        async def send_wrapper(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            if scope["path"] == "/docs" and "status" in message:  # a page that framed it could steal a click
                MutableHeaders(scope=message)["content-security-policy"] = "frame-ancestors 'none'"
            await send(message)

        try:
            declaration, parameters = self._table.find(request.method, scope["path"])
            if declaration.pool in ("predict", "decide"):  # the fast lane may have set it, and used some of it
                scope.setdefault("deadline", started + service.settings.deadline_seconds)
            capacity = service.capacity[declaration.pool]
            with nullcontext() if scope["path"] in HEALTH_ROUTES else capacity.requests.slot():
                if is_console and request.method == "POST":
                    refuse_cross_origin(request.headers)
                if declaration.scopes:
                    checking = self._authenticate(request, declaration, parameters, is_console)
                    caller = await within(scope.get("deadline"), checking)
                _refuse_nul(request)
                if declaration.body not in ("form", "upload"):  # `curl -d` calls every body a form
                    MutableHeaders(scope=scope)["content-type"] = "application/json"
                with (
                    limit_body(declaration.body, scope, receive, service.settings, capacity) as limited_receive,
                    acting_as(caller.name if caller else ACTOR.get()),
                ):
                    if caller and caller.model:
                        routed = {**scope, "path_params": parameters}
                        limited_receive = await self._check_reach(
                            declaration.reach, caller.model, routed, limited_receive
                        )
                    await self._app(scope, limited_receive, send_wrapper)
        except (Exception, CancelledError) as caught:
            if status:
                raise
            if isinstance(caught, Exception):
                error = without_suggestions(caught, caller.model) if caller and caller.model else caught
            else:  # the server cancels what is still open when it stops
                error = UnavailableError("The service is stopping. Try again.", code="stopping")
            response = self._error_page(request, error) if is_console else error_response(error, scope)
            await response(scope, receive, send_wrapper)
        finally:
            # The route's template, never the path or the query: those are the caller's text.
            route = getattr(scope.get("route"), "path", "other")
            method = request.method if request.method in HTTPMethod.__members__ else "other"
            record_request(service, method, route, status, perf_counter() - started)

    async def _authenticate(
        self, request: Request, declaration: Declaration, parameters: dict[str, str], is_console: bool
    ) -> Caller:
        """Sets `request.state.caller` and `request.state.is_signed_in`, or raises."""
        service = self._service
        snapshot = await service.lease.snapshot()
        signed_in_hash = None
        # A cookie may follow any link, but changes things only from our own pages: the console and /docs.
        token = request.cookies.get(SIGN_IN_COOKIE)
        if token and (is_console or request.method == "GET" or is_same_origin(request.headers)):
            valid_keys = service.authenticator.scopes(snapshot)
            signed_in_hash = await run_in_threadpool(service.registry.sign_ins.find_key_hash, token, valid_keys)
        request.state.is_signed_in = signed_in_hash is not None
        caller = service.authenticator.check(request.headers.raw, declaration.scopes, snapshot, signed_in_hash)
        if declaration.pool == "decide" and not may_decide_with(caller, parameters["ref"], snapshot):
            message = "A key with the scope `score` decides with the live version only. Use the model's bare name."
            raise ForbiddenError(message, code="live_version_only")
        request.state.caller = caller
        return caller

    async def _check_reach(self, reach: Reach, model: str, scope: Scope, receive: Receive) -> Receive:
        """Returns the route's `receive`, since the check may have read the body."""
        received: list[Message] = []

        async def receive_and_keep() -> Message:
            received.append(await receive())
            return received[-1]

        await reach(Request(scope, receive_and_keep), model, self._service)
        return prepend(received, receive)


def prepend(received: list[Message], receive: Receive) -> Receive:
    """A `receive` that first gives the messages that were already read."""
    pending = deque(received)

    async def receive_all() -> Message:
        return pending.popleft() if pending else await receive()

    return receive_all


def _refuse_nul(request: Request) -> None:
    """PostgreSQL can neither store nor look up text with a NUL character."""
    if NUL in request.scope["path"]:
        raise InvalidInputError("The path holds a NUL character.", code="nul_character")
    if b"%00" in request.scope["query_string"]:
        message = "The query holds a NUL character."
        names = dict.fromkeys(name for name, value in request.query_params.multi_items() if NUL in name + value)
        raise InvalidInputError(message, code="nul_character", errors=[FieldError(name, message) for name in names])


def record_request(service: Service, method: str, route: str, status: int, seconds: float) -> None:
    service.metrics.requests(method, route, status).observe(seconds)
    if route not in UNLOGGED_ROUTES:
        log("request", method=method, route=route, status=status, ms=round(seconds * 1000, 1))
