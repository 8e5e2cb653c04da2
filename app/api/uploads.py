"""Streams an uploaded file to disk."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import anyio
from fastapi import Request
from starlette.datastructures import UploadFile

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


async def save_upload(request: Request, path: Path) -> None:
    """Takes the raw body, or the multipart field `file`."""
    async with await anyio.open_file(path, "wb") as file:
        async for chunk in _chunks(request):
            await file.write(chunk)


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
