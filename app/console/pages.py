"""What the console's routes share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError

from app.api.errors import status_and_detail
from app.console.templating import PAGE_HEADERS, render
from app.core.errors import OddsmithError

PAGE_SIZE = 50
NEWS_COOKIE = "oddsmith_news"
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
    caller = getattr(request.state, "caller", None)
    text = render(
        template,
        path=request.scope["path"],
        scope=caller.scope if caller else None,
        is_signed_in=getattr(request.state, "is_signed_in", False),
        refusal=refusal.detail,
        news=unquote(request.cookies.get(NEWS_COOKIE, "")),
        PAGE_SIZE=PAGE_SIZE,
        **context,
    )
    challenge = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else {}
    response = HTMLResponse(text, refusal.status, PAGE_HEADERS | challenge)
    if NEWS_COOKIE in request.cookies:
        response.delete_cookie(NEWS_COOKIE)
    return response


def error_page(request: Request, error: Exception) -> HTMLResponse:
    status, detail = status_and_detail(error)
    if status == 401:
        wanted = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
        return page(request, "sign_in.html", Refusal(401), then=wanted if request.method == "GET" else "/")
    return page(request, "error.html", Refusal(status, detail), title=HTTPStatus(status).phrase)


def see(path: str, news: str = "") -> RedirectResponse:
    """Every form that changes something ends here, so that reloading the page cannot do it again."""
    response = RedirectResponse(path, 303)
    if news:
        response.set_cookie(NEWS_COOKIE, quote(news), max_age=60, httponly=True)
    return response
