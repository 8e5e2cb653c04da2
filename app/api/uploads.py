"""Streams an uploaded file to disk."""

import csv
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import Request
from fastapi.concurrency import contextmanager_in_threadpool
from pydantic import BaseModel, RootModel, WithJsonSchema
from starlette.datastructures import UploadFile

from app.api.openapi import BINARY_SCHEMA, component, json_body
from app.api.service import Service
from app.core.errors import InvalidInputError
from app.settings import MEGABYTE
from app.tables.profile import Value


class Record(RootModel[dict[str, Value | None]]):
    """A table of one row, by column name. Send a larger table as a file."""


class FileForm(BaseModel):
    file: Annotated[bytes, WithJsonSchema(BINARY_SCHEMA)]


def file_body(example_csv: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes a table.

    The format is detected from the content, so CSV is listed as bytes: client generators cannot send `text/csv`.
    The example's first row is shown as JSON, which /docs can send with no file to choose.
    """
    extra = json_body(Record, next(csv.DictReader(example_csv.splitlines())), "application/octet-stream")
    extra["requestBody"]["content"]["multipart/form-data"] = {"schema": component(FileForm)}
    return extra


@asynccontextmanager
async def received(request: Request, service: Service) -> AsyncIterator[Path]:
    """Saves the request's file in a scratch folder. A thread removes it afterwards, since that can take a while."""
    async with contextmanager_in_threadpool(service.registry.files.scratch()) as folder:
        upload = folder / "upload"
        await _save(request, upload)
        yield upload


async def _save(request: Request, path: Path) -> None:
    async with await anyio.open_file(path, "wb") as file:
        buffer = bytearray()
        async for chunk in _chunks(request):
            buffer += chunk
            if len(buffer) >= MEGABYTE:  # each write is a trip to a thread
                await file.write(buffer)
                buffer.clear()
        await file.write(buffer)


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    """The raw body, or the multipart field `file`."""
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async for chunk in request.stream():
            yield chunk
        return
    async with request.form() as form:
        file = form.get("file")
        if len(form.multi_items()) != 1 or not isinstance(file, UploadFile):
            raise InvalidInputError(
                "The form must hold just one file, in the field `file` (curl -F file=@table.csv). "
                "Options go in the query string.",
                field="file",
            )
        while chunk := await file.read(MEGABYTE):
            yield chunk
