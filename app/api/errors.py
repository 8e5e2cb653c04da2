"""Every error becomes an RFC 9457 problem document."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from sqlalchemy.exc import DataError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from app.core import errors
from app.logs import log_failure
from app.registry.faults import DISK_IS_FULL, TRANSIENT_ERRORS, is_disk_full

MEDIA_TYPE = "application/problem+json"
STATUS = {
    errors.UnauthorizedError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.InvalidInputError: 422,
    errors.TooManyError: 429,
    errors.UnavailableError: 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "10"}, 503: {"Retry-After": "1"}}
_FRAMEWORK_DETAILS = {
    400: "The body cannot be read. Send JSON in UTF-8, or a well-formed multipart form.",
    404: "There is no such route. /docs lists them.",
    405: "This route does not take that method. /docs lists the routes.",
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause and the remedy.")


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, description in [("4XX", "The request was refused."), ("503", "Try again shortly.")]
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None, **extras: object) -> Response:
    document = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail).model_dump() | extras
    return Response(json.dumps(document), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def problem_for(error: Exception, scope: Scope) -> Response:
    """The Open Inference Protocol has an error format of its own."""
    status, detail = status_and_detail(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    if scope["path"].split("/")[1:2] == ["v2"]:
        return Response(json.dumps({"error": detail}), status, headers or _HEADERS.get(status), "application/json")
    return problem(status, detail, headers)


def status_and_detail(error: Exception) -> tuple[int, str]:
    match error:
        case errors.OddsmithError():
            return next(status for kind, status in STATUS.items() if isinstance(error, kind)), str(error)
        case RequestValidationError():
            return 422, " ".join(map(_complaint, error.errors()[:5]))
        case HTTPException(__cause__=HTTPException() | errors.OddsmithError() as cause):  # FastAPI was reading the body
            return status_and_detail(cause)
        case HTTPException():
            status = 422 if error.status_code == 400 else error.status_code
            return status, _FRAMEWORK_DETAILS.get(error.status_code, error.detail)
        case ClientDisconnect():
            return 400, "The connection closed before the whole body had arrived."
        case DataError() if "NUL" in str(error):
            return 422, "An id or a label holds a NUL character, which PostgreSQL cannot store."
    log_failure("request failed")
    if is_disk_full(error):
        return 503, DISK_IS_FULL
    if isinstance(error, TRANSIENT_ERRORS):
        return 503, "The registry's database cannot be used just now. Try again shortly."
    return 500, "An unexpected error occurred. The service's log says where."


def leave_errors_to_the_gate(app: FastAPI) -> None:
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _raise)


async def _raise(request: Request, error: Exception) -> Response:
    raise error


def _complaint(error: Mapping[str, Any]) -> str:
    """Says where and what, but never echoes the input, which may not even be valid JSON."""
    source, *path = error["loc"]
    place = ".".join(map(str, path))[:200] or source
    match error["type"]:
        case "json_invalid":
            return f"The body is not valid JSON: {error['ctx']['error']} at character {place}."
        case "extra_forbidden":
            return f"`{place}` is not a known {'option' if source == 'query' else 'field'}; /docs lists them."
        case "string_pattern_mismatch":
            return f"`{place}`: a name is 1 to 64 letters, digits, '_', '.' or '-', and starts with a letter or digit."
    return f"`{place}`: {error['msg'].removeprefix('Value error, ')}."
