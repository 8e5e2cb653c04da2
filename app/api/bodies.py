"""The limits on a request's body, applied as it arrives."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope

from app.api.capacity import Capacity
from app.settings import MEGABYTE, Settings

UPLOAD_PATH = re.compile(r"/(v1|console)/datasets|/v1/models/[^/]+/(labels|predict-file)")
SILENT_SECONDS = 60  # so that a caller who has vanished does not keep its place
_NOT_PLAIN_JSON = ("content-encoding", "inference-header-content-length")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_NO_STEP = bytes(set(range(256)) - set(b"[{]}"))


@contextmanager
def limited(scope: Scope, receive: Receive, settings: Settings, capacity: Capacity) -> Iterator[Receive]:
    """Starlette's own limit answers in plain text, and cannot say which setting to raise."""
    is_upload = scope["method"] == "POST" and UPLOAD_PATH.fullmatch(scope["path"])
    setting, headers = "max_upload_mb" if is_upload else "max_request_mb", Headers(scope=scope)
    most_mb, size, start, is_whole = getattr(settings, setting), 0, bytearray(), False
    too_large = HTTPException(413, f"The body is over {most_mb} MB (ODDSMITH_{setting.upper()}).")
    if int(headers.get("content-length", 0)) > most_mb * MEGABYTE:
        raise too_large

    async def counting() -> Message:
        nonlocal size, is_whole
        try:
            message = await asyncio.wait_for(receive(), None if is_whole else SILENT_SECONDS)
        except TimeoutError:
            raise HTTPException(408, f"None of the body arrived for {SILENT_SECONDS} seconds.") from None
        is_whole = not message.get("more_body")
        size += len(chunk := message.get("body", b""))
        if size > most_mb * MEGABYTE:
            raise too_large
        if not is_upload:
            capacity.body_bytes.take(len(chunk))
            held.callback(capacity.body_bytes.give_back, len(chunk))
            start.extend(chunk[: MEGABYTE // 8 - len(start)])  # further in, the parsers' own limits serve
            if is_whole and not any(name in headers for name in _NOT_PLAIN_JSON):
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
