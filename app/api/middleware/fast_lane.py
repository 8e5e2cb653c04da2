"""Answers small scoring requests for loaded models, at a fraction of FastAPI's overhead.

Everything else goes on to the routes.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from app.api.auth import may_decide_with
from app.api.deadline import while_caller_waits, within
from app.api.declarations import Answer, RouteTable, ScoringHandler
from app.api.errors import error_response
from app.api.middleware.capacity import Quota
from app.api.middleware.limits import body_limit
from app.api.middleware.request import prepend, record_request
from app.api.service import Service
from app.core.errors import OddsmithError
from app.registry.orm import KeyScope
from app.scoring.scorer import Scorer
from app.settings import MEGABYTE

JSON_CONTENT_TYPE = (b"content-type", b"application/json")
# A larger or slower body goes to the route, where the overhead no longer matters and the full limits apply.
MAX_BODY_BYTES = MEGABYTE
CHUNK_TIMEOUT_SECONDS = 1


class FastRoute(NamedTuple):
    path: str
    pattern: re.Pattern[str]
    scopes: tuple[KeyScope, ...]
    handler: ScoringHandler
    is_decision: bool
    max_bytes: int
    open_requests: Quota
    observe_success: Callable[[float], None]


class FastLane:
    def __init__(self, app: ASGIApp, service: Service, table: RouteTable) -> None:
        self._app = app
        self._service = service
        self._deadline_seconds = service.settings.deadline_seconds
        self._by_last_segment: dict[str, list[FastRoute]] = defaultdict(list)
        for route in table.routes:
            declaration = route.declaration
            if declaration.fast_lane:
                fast_route = FastRoute(
                    route.path,
                    route.pattern,
                    declaration.scopes,
                    declaration.fast_lane,
                    is_decision=declaration.pool == "decide",
                    max_bytes=min(body_limit(declaration.body, service.settings).max_bytes, MAX_BODY_BYTES),
                    open_requests=service.capacity[declaration.pool].requests,
                    observe_success=service.metrics.requests("POST", route.path, 200).observe,
                )
                self._by_last_segment[route.path.rpartition("/")[2]].append(fast_route)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "POST" and not scope["query_string"]:
            path = scope["path"]
            for route in self._by_last_segment.get(path.rpartition("/")[2], ()):
                if (match := route.pattern.match(path)) and route.open_requests.available:
                    route.open_requests.acquire()
                    try:
                        unanswered = await self._answer(route, "@".join(match.groups()), scope, receive, send)
                    finally:
                        route.open_requests.release()
                    if unanswered is None:
                        return
                    receive = unanswered
                    break
        await self._app(scope, receive, send)

    async def _answer(self, route: FastRoute, ref: str, scope: Scope, receive: Receive, send: Send) -> Receive | None:
        """Answers if the key is good, the model loaded and the body small. Otherwise returns the route's `receive`."""
        service = self._service
        started = perf_counter()
        scope["deadline"] = deadline = started + self._deadline_seconds
        try:
            snapshot = await service.lease.snapshot()  # it keeps the deadline by itself
            caller = service.authenticator.check(scope["headers"], route.scopes, snapshot)
        except OddsmithError:  # the route also takes a sign-in cookie, and otherwise refuses
            return receive
        key = snapshot.models.get(ref)
        scorer = service.models.get(key) if key else None
        if scorer is None or (caller.model and caller.model != scorer.key.name):
            return receive
        if route.is_decision and not may_decide_with(caller, ref, snapshot):
            return receive

        reading_since = perf_counter()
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
        deadline += perf_counter() - reading_since  # the time that a body takes is the caller's own
        if size > route.max_bytes or message.get("more_body") or message["type"] != "http.request":
            scope["deadline"] = deadline
            return prepend(messages, receive)
        if len(messages) > 1:
            body = b"".join(message["body"] for message in messages)

        try:
            work = route.handler(service, scorer, body, scope["headers"])
            answer, headers = await (while_caller_waits(deadline, work, receive) if route.is_decision else work)
        except Exception as error:
            response = error_response(error, scope)
            await response(scope, receive, send)
            record_request(service, "POST", route.path, response.status_code, perf_counter() - started)
            return None

        headers.append((b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        route.observe_success(perf_counter() - started)
        return None


async def load_scorer(ref: str, request: Request, service: Service) -> Scorer:
    """For a prediction: the deadline bounds the waits for the database and the bucket, but not a big model's load."""
    return await service.models.load(await within(request.scope["deadline"], service.models.fetch(ref)))


async def answer_with(handler: ScoringHandler, ref: str, request: Request, service: Service) -> Response:
    """What a prediction route does with the requests that the fast lane leaves to it."""
    scorer = await load_scorer(ref, request, service)
    return to_response(await handler(service, scorer, await request.body(), request.headers.raw))


def to_response(answer: Answer) -> Response:
    body, headers = answer
    return Response(body, headers={name.decode(): value.decode() for name, value in headers})
