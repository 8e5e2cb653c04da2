"""Signing in with a key, and out again."""

from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.access import SIGN_IN_COOKIE
from app.api.console.pages import noting_refusal, page, see
from app.api.service import Running
from app.core.errors import ForbiddenError, UnauthorizedError
from app.registry.keys import key_hash

router = APIRouter()


@router.get("/console/sign-in")
def sign_in_form(request: Request) -> Response:
    return page(request, "sign_in.html", then="/")


@router.post("/console/sign-in")
async def sign_in(
    request: Request, service: Running, key: Annotated[str, Form()] = "", then: Annotated[str, Form()] = "/"
) -> Response:
    with noting_refusal() as refusal:
        hashed = key_hash(key.strip().encode())
        if (scope := service.access.scopes(await service.lease.directory()).get(hashed)) is None:
            raise UnauthorizedError("That key is unknown, or has been revoked.")
        if scope == "score":
            raise ForbiddenError("That key can only score. The console needs one with the scope `read` or `admin`.")
        response = see(then if then.startswith("/console/") else "/")
        token = await run_in_threadpool(service.registry.sign_ins.begin, hashed)
        is_behind_tls = request.headers.get("origin", "").startswith("https:")
        response.set_cookie(SIGN_IN_COOKIE, token, httponly=True, samesite="lax", secure=is_behind_tls)
        return response
    return page(request, "sign_in.html", refusal, then=then)


@router.post("/console/sign-out")
async def sign_out(request: Request, service: Running) -> Response:
    keys = service.access.scopes(await service.lease.directory())
    await run_in_threadpool(service.registry.sign_ins.end, request.cookies.get(SIGN_IN_COOKIE, ""), keys)
    (response := see("/")).delete_cookie(SIGN_IN_COOKIE)
    return response
