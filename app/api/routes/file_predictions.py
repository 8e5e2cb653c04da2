"""Scoring a whole file."""

import json
from collections.abc import Iterator
from typing import Annotated, BinaryIO

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from app.api.options import ModelRef
from app.api.routes.reports import CsvResponse
from app.api.service import Running
from app.api.uploads import file_body, save_upload
from app.scoring.file_scoring import score_file
from app.settings import MEGABYTE
from app.tables.options import ReadOptions
from app.tables.profile import Notice
from app.tables.values import spelling
from app.training.demo import SUSPICIOUS_PAYMENT

router = APIRouter(tags=["Prediction"])

MOST_WARNING_BYTES = 3000  # nginx by default takes 4 kB of headers in all
_EXAMPLE = f"payment_id,{','.join(SUSPICIOUS_PAYMENT)}\n007,{','.join(map(spelling, SUSPICIOUS_PAYMENT.values()))}\n"
_HEADERS = {
    "Oddsmith-Model": {"description": "`NAME@VERSION` of the model that scored.", "schema": {"type": "string"}},
    "Oddsmith-Warnings": {"description": 'A JSON list of `{"code", "message"}`.', "schema": {"type": "string"}},
}


class FileOptions(ReadOptions):
    keep: list[str] = Field([], description="A column to copy into the answer. Repeat it for several.")


@router.post(
    "/v1/models/{ref}/predict-file",
    summary="Score a file",
    status_code=200,
    response_class=CsvResponse,
    responses={200: {"headers": _HEADERS}},
    openapi_extra=file_body(_EXAMPLE),
)
async def predict_file(
    ref: ModelRef, options: Annotated[FileOptions, Query()], request: Request, service: Running
) -> CsvResponse:
    """Takes any file that a data set can be. Answers `row` (from 0), the kept columns, then the predictions."""
    scorer = await service.models.scorer(ref)
    with service.registry.files.scratch() as folder:
        upload, answer = folder / "upload", folder / "answer.csv"
        await save_upload(request, upload)
        rows, warnings = await run_in_threadpool(
            score_file, upload, answer, scorer.predictor, options.keep, options, service.settings
        )
        headers = {
            "Content-Length": str(answer.stat().st_size),
            "Oddsmith-Model": f"{scorer.entry.name}@{scorer.entry.version}",
            "Oddsmith-Warnings": _header_of(warnings),
        }
        file = answer.open("rb")
    service.metrics.predictions(scorer.entry).inc(rows)
    return CsvResponse(_chunks(file), headers=headers)


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(MEGABYTE), b"")


def _header_of(warnings: list[Notice]) -> str:
    """As many as fit, and then one that counts the rest."""
    fitting: list[dict[str, str]] = []
    for warning in warnings:
        if len(json.dumps([*fitting, dict(warning)])) <= MOST_WARNING_BYTES:
            fitting.append(dict(warning))
    if left_out := len(warnings) - len(fitting):
        fitting.append({"code": "more_warnings", "message": f"{left_out:,} more did not fit in this header."})
    return json.dumps(fitting)
