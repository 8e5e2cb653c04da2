"""Scoring a whole file."""

import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, Query, Request
from pydantic import Field
from starlette.requests import ClientDisconnect

from app.api.declarations import requires
from app.api.parameters import ModelRef
from app.api.routes.reports import CsvResponse
from app.api.service import ServiceDep
from app.api.uploads import file_body, received
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.scoring.files import score_file
from app.settings import MEGABYTE
from app.tables.options import ReadOptions
from app.tables.profile import Notice

router = APIRouter(tags=["Prediction"])

MAX_WARNING_BYTES = 3000  # nginx by default takes 4 kB of headers in all
_EXAMPLE = f"payment_id,{','.join(SUSPICIOUS_PAYMENT)}\n007,{','.join(map(str, SUSPICIOUS_PAYMENT.values()))}\n"
_HEADERS = {
    "Oddsmith-Model": {"description": "`NAME@VERSION` of the model that scored.", "schema": {"type": "string"}},
    "Oddsmith-Warnings": {"description": 'A JSON list of `{"code", "message"}`.', "schema": {"type": "string"}},
}


class FileOptions(ReadOptions):
    keep: list[str] = Field([], description="A column to copy into the answer. Repeat it for several.")


async def _response_exit_stack() -> AsyncIterator[AsyncExitStack]:
    """FastAPI unwinds this once the answer has been sent, or the client has gone."""
    async with AsyncExitStack() as stack:
        yield stack


@router.post(
    "/v1/models/{ref}/predict-file",
    summary="Score a file",
    status_code=200,
    response_class=CsvResponse,
    responses={200: {"headers": _HEADERS}},
    openapi_extra=file_body(_EXAMPLE),
)
@requires("score", body="upload")
async def predict_file(
    ref: ModelRef,
    options: Annotated[FileOptions, Query()],
    request: Request,
    service: ServiceDep,
    exit_stack: Annotated[AsyncExitStack, Depends(_response_exit_stack)],
) -> CsvResponse:
    """Takes any file that a data set can be. Answers `row` (from 0), the kept columns, then the predictions.

    The whole file is scored before the answer begins, so a 200 is always complete."""

    def stop_if_disconnected() -> None:
        if anyio.from_thread.run(request.is_disconnected):
            raise ClientDisconnect

    scorer = await service.models.scorer(ref)
    async with received(request, service) as upload:
        score = partial(score_file, upload, scorer.predictor, scorer.log, options.keep, options, service.settings)
        scored = await anyio.to_thread.run_sync(score, stop_if_disconnected, limiter=service.file_scoring_threads)
        headers = {
            "Content-Length": str(scored.path.stat().st_size),
            "Oddsmith-Model": f"{scorer.key.name}@{scorer.key.version}",
            "Oddsmith-Warnings": _warnings_header(scored.warnings),
        }
        # The open file outlives its folder, which is deleted as this block ends.
        file = await exit_stack.enter_async_context(await anyio.open_file(scored.path, "rb"))
    service.metrics.predictions(scorer.key).inc(scored.rows)
    return CsvResponse(iter(partial(file.wrapped.read, MEGABYTE), b""), headers=headers)


def _warnings_header(warnings: list[Notice]) -> str:
    """A JSON list of as many warnings as fit, and then one that counts the rest."""
    fitting: list[dict[str, str]] = []
    for warning in warnings:
        if len(json.dumps([*fitting, dict(warning)])) <= MAX_WARNING_BYTES:
            fitting.append(dict(warning))
    if omitted := len(warnings) - len(fitting):
        fitting.append({"code": "more_warnings", "message": f"{omitted:,} more did not fit in this header."})
    return json.dumps(fitting)
