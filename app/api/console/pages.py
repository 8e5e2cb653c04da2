"""What the console's routes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated

from fastapi import Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from app.api.problems import status_and_detail
from app.core.errors import OddsmithError
from app.web.templating import PAGE_HEADERS, render

PAGE_SIZE = 50
Offset = Annotated[int, Query(ge=0, le=2**31)]


@dataclass
class Refusal:
    """Why a form was not accepted, if it was not."""

    status: int = 200
    detail: str | None = None


@contextmanager
def noting_refusal() -> Iterator[Refusal]:
    """Lets a route show the form again, as it was filled in, with the reason."""
    refusal = Refusal()
    try:
        yield refusal
    except OddsmithError as error:
        refusal.status, refusal.detail = status_and_detail(error)
    except ValidationError as error:
        complaints = [item | {"loc": ("form", *item["loc"])} for item in error.errors()]
        refusal.status, refusal.detail = status_and_detail(RequestValidationError(complaints))


def page(request: Request, template: str, refusal: Refusal | None = None, **context: object) -> HTMLResponse:
    refusal = refusal or Refusal()
    text = render(
        template,
        path=request.scope["path"],
        scope=request.scope.get("key_scope"),
        is_signed_in=request.scope.get("is_signed_in", False),
        refusal=refusal.detail,
        PAGE_SIZE=PAGE_SIZE,
        **context,
    )
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    return HTMLResponse(text, refusal.status, PAGE_HEADERS | challenge)


def error_page(request: Request, error: Exception) -> HTMLResponse:
    status, detail = status_and_detail(error)
    if status == 401:
        return page(
            request, "sign_in.html", Refusal(401), then=request.scope["path"] if request.method == "GET" else "/"
        )
    return page(request, "error.html", Refusal(status, detail), title=HTTPStatus(status).phrase)


def see(path: str) -> RedirectResponse:
    return RedirectResponse(path, 303)
