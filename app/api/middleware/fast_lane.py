"""Answers small scoring requests for loaded models, at a fraction of FastAPI's overhead.

Everything else goes on to the routes. Since all requests pass through here, this also counts the open ones.
"""

import asyncio
import re
from collections import defaultdict, deque
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from fastapi import Request, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.declarations import RouteTable, ScoringHandler
from app.api.errors import error_response
from app.api.middleware.limits import body_limit
from app.api.middleware.request import record_request
from app.api.service import Service
from app.core.errors import OddsmithError, UnavailableError
from app.registry.faults import TRANSIENT_ERRORS
from app.registry.orm import KeyScope
from app.scoring.scorer import Scorer
from app.settings import MEGABYTE

JSON_CONTENT_TYPE = (b"content-type", b"application/json")
LIVENESS_PATHS = ("/healthz", "/v2/health/live")  # never refused: a busy process is alive
# A larger or slower body goes to the route, where the overhead no longer matters and the full limits apply.
MAX_BODY_BYTES = MEGABYTE
CHUNK_TIMEOUT_SECONDS = 1


class FastRoute(NamedTuple):
    path: str
    pattern: re.Pattern[str]
    scopes: tuple[KeyScope, ...]
    handler: ScoringHandler
    max_bytes: int
    observe_success: Callable[[float], None]


class FastLane:
    def __init__(self, app: ASGIApp, service: Service, table: RouteTable) -> None:
        self._app = app
        self._service = service
        self._open_requests = service.capacity.requests
        self._by_last_segment: dict[str, list[FastRoute]] = defaultdict(list)
        for route in table.routes:
            declaration = route.declaration
            if declaration.fast_lane:
                max_bytes = min(body_limit(declaration.body, service.settings).max_bytes, MAX_BODY_BYTES)
                seconds = service.metrics.requests("POST", route.path, 200)
                self._by_last_segment[route.path.rpartition("/")[2]].append(
                    FastRoute(
                        route.path, route.pattern, declaration.scopes, declaration.fast_lane, max_bytes, seconds.observe
                    )
                )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in LIVENESS_PATHS:
            return await self._app(scope, receive, send)
        try:
            self._open_requests.acquire()
        except UnavailableError as error:
            self._service.metrics.requests("other", "other", 503).observe(0)
            return await error_response(error, scope)(scope, receive, send)
        try:
            return await self._answer(scope, receive, send)
        finally:
            self._open_requests.release()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        admitted = await self._admit(scope)
        if admitted is None:
            return await self._app(scope, receive, send)
        route, scorer = admitted

        message = await receive()
        messages = [message]
        body = message.get("body", b"")
        size = len(body)
        while message.get("more_body") and size <= route.max_bytes:
            try:
                async with asyncio.timeout(CHUNK_TIMEOUT_SECONDS):
                    message = await receive()
            except TimeoutError:
                break
            messages.append(message)
            size += len(message.get("body", b""))
        if size > route.max_bytes or message.get("more_body") or message["type"] != "http.request":
            return await self._app(scope, _prepend(messages, receive), send)
        if len(messages) > 1:
            body = b"".join(message["body"] for message in messages)

        try:
            answer, headers = await route.handler(self._service, scorer, body, scope["headers"])
        except Exception as error:
            response = error_response(error, scope)
            await response(scope, receive, send)
            return record_request(self._service, "POST", route.path, response.status_code, perf_counter() - started)

        headers.append((b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        return route.observe_success(perf_counter() - started)

    async def _admit(self, scope: Scope) -> tuple[FastRoute, Scorer] | None:
        """The route and its model, if the route has a fast lane, the key is good and the model is loaded."""
        if scope["method"] != "POST" or scope["query_string"]:
            return None
        path = scope["path"]
        for route in self._by_last_segment.get(path.rpartition("/")[2], ()):
            if match := route.pattern.match(path):
                break
        else:
            return None
        try:
            snapshot = await self._service.lease.snapshot()
            await self._service.authenticator.check(scope["headers"], route.scopes, snapshot)
        except (OddsmithError, *TRANSIENT_ERRORS):  # the route also takes a sign-in cookie, and otherwise refuses
            return None
        key = snapshot.models.get("@".join(match.groups()))
        scorer = self._service.models.by_key.get(key) if key else None
        return None if scorer is None else (route, scorer)


async def answer_with(handler: ScoringHandler, ref: str, request: Request, service: Service) -> Response:
    """What a scoring route does with the requests that the fast lane leaves to it."""
    scorer = await service.models.scorer(ref)
    answer, headers = await handler(service, scorer, await request.body(), request.headers.raw)
    return Response(answer, headers={name.decode(): value.decode() for name, value in headers})


def _prepend(received: list[Message], receive: Receive) -> Receive:
    """A `receive` that first gives the messages that were already read."""
    pending = deque(received)

    async def receive_all() -> Message:
        return pending.popleft() if pending else await receive()

    return receive_all
