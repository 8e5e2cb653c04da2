"""Signing in with a key or a link, and out again."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.auth import SIGN_IN_COOKIE
from app.api.declarations import public
from app.api.service import Service, ServiceDep
from app.console.pages import FormError, catch_form_error, page, redirect
from app.core.errors import ForbiddenError, UnauthorizedError
from app.registry.keys import key_hash
from app.registry.orm import KeyScope

router = APIRouter()


@router.get("/console/sign-in")
@public()
async def sign_in_form(request: Request, service: ServiceDep, token: str = "") -> Response:
    """With a `token`, this is the link that `oddsmith serve` prints."""
    if not token:
        return page(request, "sign_in.html", next_url="/")
    keys = await _valid_keys(service)
    sign_ins = service.registry.sign_ins
    if hashed := await run_in_threadpool(sign_ins.use_link, token, keys):
        return await _start_session(request, service, hashed, "/")
    if await run_in_threadpool(sign_ins.find_key_hash, request.cookies.get(SIGN_IN_COOKIE, ""), keys):  # a second click
        return redirect("/")
    error = FormError(
        401, "That link has been used, or has expired. Give a key, or restart the service for a new link."
    )
    return page(request, "sign_in.html", error, next_url="/")


@router.post("/console/sign-in")
@public(body="form")
async def sign_in(
    request: Request,
    service: ServiceDep,
    key: Annotated[str, Form()] = "",
    next_url: Annotated[str, Form(alias="then")] = "/",
) -> Response:
    with catch_form_error() as error:
        hashed = key_hash(key.strip().encode())
        scope = (await _valid_keys(service)).get(hashed)
        if scope is None:
            raise UnauthorizedError("That key is unknown, or has been revoked.")
        if scope not in ("read", "admin"):
            raise ForbiddenError(f"That key has the scope `{scope}`. The console needs one with `read` or `admin`.")
        return await _start_session(request, service, hashed, next_url if next_url.startswith("/console/") else "/")
    return page(request, "sign_in.html", error, next_url=next_url)


@router.post("/console/sign-out")
@public(body="form")
async def sign_out(request: Request, service: ServiceDep) -> Response:
    await _end_session(request, service)
    response = redirect("/")
    response.delete_cookie(SIGN_IN_COOKIE)
    return response


async def _valid_keys(service: Service) -> dict[str, KeyScope]:
    return service.authenticator.scopes(await service.lease.snapshot())


async def _start_session(request: Request, service: Service, hashed: str, next_url: str) -> Response:
    await _end_session(request, service)  # the browser is about to forget that token, so could never sign it out
    token = await run_in_threadpool(service.registry.sign_ins.begin, hashed)
    is_behind_tls = any(request.headers.get(name, "").startswith("https") for name in ("origin", "x-forwarded-proto"))
    response = redirect(next_url)
    response.set_cookie(SIGN_IN_COOKIE, token, httponly=True, samesite="lax", secure=is_behind_tls)
    return response


async def _end_session(request: Request, service: Service) -> None:
    if token := request.cookies.get(SIGN_IN_COOKIE):
        keys = await _valid_keys(service)
        await run_in_threadpool(service.registry.sign_ins.end, token, keys)
