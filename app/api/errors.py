"""Every error becomes an RFC 9457 problem document with a stable `code`."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from operator import not_
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from app.api.declarations import is_under
from app.api.openapi import component
from app.api.validation import MAX_ERRORS, from_request_error
from app.core import errors
from app.logs import log_failure
from app.registry.faults import DISK_IS_FULL, TRANSIENT_ERRORS, is_disk_full

MEDIA_TYPE = "application/problem+json"
_STATUS_OF = {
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


class FieldError(BaseModel):
    field: str = Field(description="A query option, or a path in the body such as `validation.gap` or `rows.3.amount`.")
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="For programs to act on, such as `no_policy`. It never changes.")
    detail: str = Field(description="The cause and the remedy, for people. Its wording may change.")
    errors: list[FieldError] = Field(
        default_factory=list, exclude_if=not_, description=f"Each field that is at fault, up to {MAX_ERRORS:,}."
    )
    job: str | None = Field(None, exclude_if=not_, description="The id of the job that failed or was cancelled.")


PROBLEM_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": component(Problem)}}}
    for status, description in [
        ("4XX", "The request was refused."),
        ("500", "An unexpected error."),
        ("503", "Try again shortly."),
    ]
}


def problem(status: int, code: str, detail: str, **members: Any) -> Problem:
    return Problem(title=HTTPStatus(status).phrase, status=status, code=code, detail=detail, **members)


def problem_for(error: Exception) -> Problem:
    """Also logs an error that is not the caller's fault, so call it while handling the error."""
    match error:
        case errors.OddsmithError():
            status = next(status for kind, status in _STATUS_OF.items() if isinstance(error, kind))
            fields = [item._asdict() for item in error.errors[:MAX_ERRORS]]
            return problem(status, error.code, str(error), errors=fields)
        case RequestValidationError():
            return problem_for(from_request_error(error))
        case HTTPException(__cause__=HTTPException() | errors.OddsmithError() as cause):  # FastAPI was reading the body
            return problem_for(cause)
        case HTTPException():
            return _framework_problem(error)
        case ClientDisconnect():
            return problem(400, "incomplete_body", "The connection closed before the whole body had arrived.")
    log_failure("request failed")
    if is_disk_full(error):
        return problem(503, "disk_full", DISK_IS_FULL)
    if isinstance(error, TRANSIENT_ERRORS):
        detail = "The registry's database cannot be used just now. Try again shortly."
        return problem(503, "database_unavailable", detail)
    return problem(500, "internal_error", "An unexpected error occurred. The service's log says where.")


def _framework_problem(error: HTTPException) -> Problem:
    match error.status_code:
        case 400:
            detail = "The body cannot be read. Send JSON in UTF-8, or a well-formed multipart form."
            return problem(422, "unreadable_body", detail)
        case 404:
            return problem(404, "route_not_found", "There is no such route. /docs lists them.")
        case 405:
            return problem(405, "method_not_allowed", "This route does not take that method. /docs lists the routes.")
        case 408:
            return problem(408, "request_timeout", error.detail)
    return problem(error.status_code, "http_error", error.detail)


def problem_response(document: Problem, headers: Mapping[str, str] | None = None) -> Response:
    headers = headers or _HEADERS.get(document.status)
    return Response(json.dumps(document.model_dump()), document.status, headers, MEDIA_TYPE)


def error_response(error: Exception, scope: Scope) -> Response:
    """A problem document, except under /v2: the Open Inference Protocol has an error format of its own."""
    document = problem_for(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    if is_under("/v2", scope["path"]):
        headers = headers or _HEADERS.get(document.status)
        return Response(json.dumps({"error": document.detail}), document.status, headers, "application/json")
    return problem_response(document, headers)


def disable_default_handlers(app: FastAPI) -> None:
    """Lets FastAPI's own errors reach `RequestMiddleware`, like all others."""
    for kind in (RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _reraise)


async def _reraise(request: Request, error: Exception) -> Response:
    raise error
