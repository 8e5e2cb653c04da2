"""The limits on a request's body, applied as it arrives."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from app.api.middleware.capacity import Capacity
from app.settings import MEGABYTE, Settings

KILOBYTE = 1 << 10
UPLOAD_PATH = re.compile(r"/(v1|console)/datasets|/v1/models/[^/]+/(labels|predict-file)")
DECIDE_PATH = re.compile(r"/v1/models/[^/]+/decide")
# These keep nothing of a body, and skip the fields that they ignore. The fast lane could not afford a search for depth.
_PREDICTION_PATH = re.compile(r"/v1/models/[^/]+/(predict|invocations)|/v2/models/.+/infer")
SILENT_SECONDS = 60  # so that a caller who has vanished does not keep its place
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_STEP = bytes(set(range(256)) - set(b"[{]}"))


@contextmanager
def limited(scope: Scope, receive: Receive, settings: Settings, capacity: Capacity) -> Iterator[Receive]:
    """Starlette's own limit answers in plain text, and cannot say which setting to raise."""
    is_upload = scope["method"] == "POST" and UPLOAD_PATH.fullmatch(scope["path"])
    if is_upload:
        max_bytes = settings.max_upload_mb * MEGABYTE
        limit = f"{settings.max_upload_mb} MB (ODDSMITH_MAX_UPLOAD_MB)."
    elif DECIDE_PATH.fullmatch(scope["path"]):
        max_bytes = settings.max_event_kb * KILOBYTE
        limit = f"{settings.max_event_kb} KB. Send fewer extra fields, or raise ODDSMITH_MAX_EVENT_KB."
    else:
        max_bytes = settings.max_request_mb * MEGABYTE
        limit = f"{settings.max_request_mb} MB (ODDSMITH_MAX_REQUEST_MB)."
    too_large = HTTPException(413, f"The body is over {limit}")
    size, start, is_whole = 0, bytearray(), False
    if int(Headers(scope=scope).get("content-length", 0)) > max_bytes:
        raise too_large

    async def counting() -> Message:
        nonlocal size, is_whole
        try:
            message = await asyncio.wait_for(receive(), None if is_whole else SILENT_SECONDS)
        except TimeoutError:
            raise HTTPException(408, f"None of the body arrived for {SILENT_SECONDS} seconds.") from None
        is_whole = not message.get("more_body")
        size += len(chunk := message.get("body", b""))
        if size > max_bytes:
            raise too_large
        if not is_upload:
            capacity.body_bytes.take(len(chunk))
            held.callback(capacity.body_bytes.give_back, len(chunk))
            start.extend(chunk[: MEGABYTE // 8 - len(start)])  # further in, the parsers' own limits serve
            if is_whole and not _PREDICTION_PATH.fullmatch(scope["path"]):
                refuse_deep_json(bytes(start), settings.max_json_depth)
        return message

    with ExitStack() as held:
        if is_upload:
            capacity.uploads.take()
            held.callback(capacity.uploads.give_back)
        yield counting


def refuse_deep_json(text: bytes, most: int) -> None:
    if text.count(b"[") + text.count(b"{") > most:
        steps = np.frombuffer(_STRING.sub(b"", text).translate(_STEPS, _NO_STEP), np.int8)
        if steps.cumsum().max(initial=0) > most:
            raise HTTPException(422, f"The JSON is nested over {most} levels deep (ODDSMITH_MAX_JSON_DEPTH).")
