"""Answers well-formed scoring requests for loaded models, at a fraction of a route's overhead.

Everything else, errors included, goes on to the route that documents it.
"""

from collections import deque
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.access import PREDICT_PATH
from app.api.service import Service
from app.core.errors import OddsmithError
from app.scoring.scorer import Scorer
from app.settings import MEGABYTE

ROUTE = "/v1/models/{ref}/predict"
JSON = (b"content-type", b"application/json")


class FastLane:
    def __init__(self, routes: ASGIApp, service: Service) -> None:
        self._routes, self._service = routes, service
        self._most_bytes = service.settings.max_request_mb * MEGABYTE
        self._seconds = service.metrics.requests("POST", ROUTE, 200)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = perf_counter()
        if (scorer := await self._scorer_for(scope)) is None:
            return await self._routes(scope, receive, send)

        messages = [message := await receive()]
        size = len(body := message.get("body", b""))
        while message.get("more_body") and size <= self._most_bytes:
            messages.append(message := await receive())
            size += len(message.get("body", b""))
        if size > self._most_bytes or message["type"] != "http.request":
            return await self._routes(scope, _replaying(messages, receive), send)
        if len(messages) > 1:
            body = b"".join(message["body"] for message in messages)
        try:
            answer = await self._service.predict(scorer, body)
        except Exception:
            return await self._routes(scope, _replaying(messages, receive), send)

        headers = [JSON, (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})
        return self._seconds.observe(perf_counter() - started)

    async def _scorer_for(self, scope: Scope) -> Scorer | None:
        if (
            scope.get("method") != "POST"
            or scope["query_string"]
            or not (path := PREDICT_PATH.fullmatch(scope["path"]))
        ):
            return None
        try:
            directory = await self._service.lease.directory()
            self._service.access.check(scope["headers"], "score", directory)
        except OddsmithError:
            return None
        entry = directory.models.get(path[1])
        return self._service.models.by_entry.get(entry) if entry else None


def _replaying(received: list[Message], receive: Receive) -> Receive:
    waiting = deque(received)

    async def replay() -> Message:
        return waiting.popleft() if waiting else await receive()

    return replay
