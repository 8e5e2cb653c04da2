"""The limits on a request's body, applied as it arrives."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from app.api.declarations import BodyKind
from app.api.middleware.capacity import Capacity
from app.core.errors import InvalidInputError, TooLargeError
from app.settings import MEGABYTE, Settings

KILOBYTE = 1 << 10
UNCOUNTED_BYTES = 64 * KILOBYTE  # of each body, so that large requests never crowd out a small one
DEPTH_CHECK_BYTES = MEGABYTE // 8  # further into a body, the parsers' own limits apply
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_BRACKET_TO_STEP = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1, as int8
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


class BodyLimit(NamedTuple):
    max_bytes: int
    message: str


def body_limit(kind: BodyKind, settings: Settings) -> BodyLimit:
    if kind == "upload":
        megabytes = settings.max_upload_mb
        return BodyLimit(megabytes * MEGABYTE, f"The body is over {megabytes} MB (ODDSMITH_MAX_UPLOAD_MB).")
    if kind == "event":
        kilobytes = settings.max_event_kb
        message = f"The body is over {kilobytes} KB. Send fewer extra fields, or raise ODDSMITH_MAX_EVENT_KB."
        return BodyLimit(kilobytes * KILOBYTE, message)
    megabytes = settings.max_request_mb
    return BodyLimit(megabytes * MEGABYTE, f"The body is over {megabytes} MB (ODDSMITH_MAX_REQUEST_MB).")


@contextmanager
def limit_body(
    kind: BodyKind, scope: Scope, receive: Receive, settings: Settings, capacity: Capacity
) -> Iterator[Receive]:
    """Gives a `receive` that raises once the body is too large or too deep, or its pool is full.

    Starlette's own limit answers in plain text, and cannot say which setting to raise.
    """
    limit = body_limit(kind, settings)
    too_large = TooLargeError(limit.message, code="body_too_large")
    if int(Headers(scope=scope).get("content-length", 0)) > limit.max_bytes:
        raise too_large
    size = 0
    head = bytearray()

    async def limited_receive() -> Message:
        nonlocal size
        message = await receive()
        chunk = message.get("body", b"")
        size += len(chunk)
        if size > limit.max_bytes:
            raise too_large
        if kind != "upload" and size > UNCOUNTED_BYTES:  # an upload goes to disk
            capacity.body_bytes.acquire(len(chunk))
            acquired.callback(capacity.body_bytes.release, len(chunk))
        if kind in ("json", "form"):  # `decide` checks the depth itself, and predictions keep nothing of a body
            head.extend(chunk[: DEPTH_CHECK_BYTES - len(head)])
            if not message.get("more_body"):
                refuse_deep_json(bytes(head), settings.max_json_depth)
        return message

    with ExitStack() as acquired:
        if kind == "upload":
            acquired.enter_context(capacity.uploads.slot())
        yield limited_receive


def refuse_deep_json(text: bytes, max_depth: int) -> None:
    """Raises if arrays and objects nest deeper than `max_depth`. It counts the brackets outside strings.

    The parsers take far deeper JSON than can be validated, stored and shown again without overflowing the stack.
    """
    if text.count(b"[") + text.count(b"{") <= max_depth:
        return
    steps = np.frombuffer(_JSON_STRING.sub(b"", text).translate(_BRACKET_TO_STEP, _NOT_BRACKETS), np.int8)
    if steps.cumsum().max(initial=0) > max_depth:
        raise InvalidInputError(
            f"The JSON is nested over {max_depth} levels deep (ODDSMITH_MAX_JSON_DEPTH).", code="json_too_deep"
        )
