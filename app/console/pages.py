"""What the console's routes share: rendering a page, showing an error, and redirecting after a form."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote, unquote

from fastapi import Query, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from app.api.errors import problem_for
from app.console.templating import PAGE_HEADERS, render
from app.core.errors import OddsmithError

PAGE_SIZE = 50
FLASH_COOKIE = "oddsmith_news"  # a message for the page that follows a redirect
Offset = Annotated[int, Query(ge=0, le=2**31)]


@dataclass
class FormError:
    """Why a form was refused. The defaults mean that it was not."""

    status: int = 200
    detail: str | None = None


@contextmanager
def catch_form_error() -> Iterator[FormError]:
    """Catches a refusal, so that the route can show the form again, as it was filled in, with the reason."""
    form_error = FormError()
    try:
        yield form_error
    except OddsmithError as error:
        problem = problem_for(error)
        form_error.status = problem.status
        form_error.detail = problem.detail


def page(request: Request, template: str, error: FormError | None = None, **context: object) -> HTMLResponse:
    error = error or FormError()
    caller = getattr(request.state, "caller", None)  # there is none on a public page, or if the key was refused
    text = render(
        template,
        path=request.scope["path"],
        scope=caller.scope if caller else None,
        is_limited=bool(caller and caller.model),
        is_signed_in=getattr(request.state, "is_signed_in", False),
        error=error.detail,
        flash=unquote(request.cookies.get(FLASH_COOKIE, "")),
        PAGE_SIZE=PAGE_SIZE,
        **context,
    )
    challenge = {"WWW-Authenticate": "Bearer"} if error.status == 401 else {}
    response = HTMLResponse(text, error.status, PAGE_HEADERS | challenge)
    if FLASH_COOKIE in request.cookies:
        response.delete_cookie(FLASH_COOKIE)
    return response


def error_page(request: Request, error: Exception) -> HTMLResponse:
    problem = problem_for(error)
    if problem.status == 401:
        url = f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".removesuffix("?")
        return page(request, "sign_in.html", FormError(401), next_url=url if request.method == "GET" else "/")
    return page(request, "error.html", FormError(problem.status, problem.detail), title=problem.title)


def redirect(path: str, flash: str = "") -> RedirectResponse:
    """Every form that changes something ends here, so that reloading the page cannot do it again."""
    response = RedirectResponse(path, 303)
    if flash:
        response.set_cookie(FLASH_COOKIE, quote(flash), max_age=60, httponly=True)
    return response
