"""Streams an uploaded file to disk."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from fastapi import Request
from fastapi.concurrency import contextmanager_in_threadpool
from starlette.datastructures import UploadFile

from app.api.service import Service
from app.core.errors import InvalidInputError
from app.settings import MEGABYTE


def file_body(example: str) -> dict[str, Any]:
    """Documents the body of a route that takes a file."""
    file = {"type": "string", "format": "binary"}
    content = {
        "text/csv": {"schema": {"type": "string"}, "example": example},
        "application/octet-stream": {"schema": file},
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": file}, "required": ["file"]}},
    }
    return {"requestBody": {"required": True, "content": content}}


@asynccontextmanager
async def received(request: Request, service: Service) -> AsyncIterator[Path]:
    """The request's file, in a scratch folder. Removing large files takes a while, so a thread does it."""
    async with contextmanager_in_threadpool(service.registry.files.scratch()) as folder:
        await save_upload(request, upload := folder / "upload")
        yield upload


async def save_upload(request: Request, path: Path) -> None:
    """Takes the raw body, or the multipart field `file`."""
    async with await anyio.open_file(path, "wb") as file:
        waiting = bytearray()
        async for chunk in _chunks(request):
            waiting += chunk
            if len(waiting) >= MEGABYTE:  # each write is a trip to a thread
                await file.write(waiting)
                waiting.clear()
        await file.write(waiting)


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async for chunk in request.stream():
            yield chunk
        return
    async with request.form() as form:
        if [name for name, _ in form.multi_items()] != ["file"] or not isinstance(file := form["file"], UploadFile):
            raise InvalidInputError(
                "The form must hold just one file, in the field `file` (curl -F file=@table.csv). "
                "Options go in the query string."
            )
        while chunk := await file.read(MEGABYTE):
            yield chunk
