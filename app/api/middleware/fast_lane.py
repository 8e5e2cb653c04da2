"""Answers well-formed scoring requests for loaded models, at a fraction of a route's overhead.

Everything else goes on to the route that documents it, and so does every error but a 503. Since all requests pass
through here, this also keeps count of the open ones.
"""

import asyncio
import re
from collections import deque
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.errors import problem_for
from app.api.middleware.limits import KILOBYTE
from app.api.service import JSON, Service
from app.core.errors import OddsmithError, UnavailableError
from app.scoring.scorer import Scorer
from app.settings import MEGABYTE

ROUTES = {action: f"/v1/models/{{ref}}/{action}" for action in ("predict", "decide")} | {
    "infer": "/v2/models/{ref}/infer",
    "infer_version": "/v2/models/{name}/versions/{version}/infer",
}
# A larger or slower body goes to the route: its overhead is lost in that, and the gate applies the limits.
MAX_BYTES, MAX_SECONDS = MEGABYTE, 1
SCORING_PATH = re.compile(r"/v1/models/([^/]+)/(predict|decide)")
INFERENCE_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")


class FastLane:
    def __init__(self, routes: ASGIApp, service: Service) -> None:
        self._routes, self._service = routes, service
        self._open = service.capacity.requests
        self._max_event_bytes = min(service.settings.max_event_kb * KILOBYTE, MAX_BYTES)
        self._seconds = {action: service.metrics.requests("POST", route, 200) for action, route in ROUTES.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in ("/healthz", "/v2/health/live"):  # a busy process is alive
            return await self._routes(scope, receive, send)
        try:
            self._open.take()
        except UnavailableError as error:
            self._service.metrics.requests("other", "other", 503).observe(0)
            return await problem_for(error, scope)(scope, receive, send)
        try:
            return await self._answer(scope, receive, send)
        finally:
            self._open.give_back()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        call = scope["method"] == "POST" and not scope["query_string"] and _ref_and_action(scope["path"])
        if not call or (scorer := await self._scorer_for(scope, call[0])) is None:
            return await self._routes(scope, receive, send)

        max_bytes = self._max_event_bytes if call[1] == "decide" else MAX_BYTES
        messages = [message := await receive()]
        size = len(body := message.get("body", b""))
        while message.get("more_body") and size <= max_bytes:
            try:
                async with asyncio.timeout(MAX_SECONDS):
                    messages.append(message := await receive())
            except TimeoutError:
                break
            size += len(message.get("body", b""))
        if size > max_bytes or message.get("more_body") or message["type"] != "http.request":
            return await self._routes(scope, _replaying(messages, receive), send)
        if len(messages) > 1:
            body = b"".join(message["body"] for message in messages)
        action, headers = call[1], [JSON]
        try:
            if action == "predict":
                answer = await self._service.predict(scorer, body)
            elif action == "decide":
                answer = await self._service.decide(scorer, body)
            else:
                answer, headers = await self._service.infer(scorer, body, scope["headers"])
        except UnavailableError as error:  # trying again would only double the wait
            self._service.metrics.requests("POST", ROUTES[action], 503).observe(perf_counter() - started)
            return await problem_for(error, scope)(scope, receive, send)
        except Exception:
            return await self._routes(scope, _replaying(messages, receive), send)

        headers.append((b"content-length", b"%d" % len(answer)))
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        return self._seconds[action].observe(perf_counter() - started)

    async def _scorer_for(self, scope: Scope, ref: str) -> Scorer | None:
        try:
            snapshot = await self._service.lease.snapshot()
            self._service.access.check(scope["headers"], ("score",), snapshot)
        except OddsmithError:
            return None
        entry = snapshot.models.get(ref)
        return self._service.models.by_entry.get(entry) if entry else None


def _ref_and_action(path: str) -> tuple[str, ...] | None:
    if parts := SCORING_PATH.fullmatch(path):
        return parts.groups()
    if parts := INFERENCE_PATH.fullmatch(path):
        return (f"{parts[1]}@{parts[2]}", "infer_version") if parts[2] else (parts[1], "infer")
    return None


def _replaying(received: list[Message], receive: Receive) -> Receive:
    waiting = deque(received)

    async def replay() -> Message:
        return waiting.popleft() if waiting else await receive()

    return replay
