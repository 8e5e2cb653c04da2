"""What a key that is limited to a model can reach, besides what its scope allows.

Each route has one of these checks, and the middleware runs it. Data sets, lists and jobs are shared by all models.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from app.api.label_upload import parse_json
from app.api.service import Service
from app.api.validation import validate
from app.core.errors import ForbiddenError, NotFoundError, format_list, quoted
from app.registry.documents.rules import RulesRequest, lists_in

Reach = Callable[[Request, str, Service], Awaitable[None]]  # takes the key's model, and raises if the call goes beyond

_MODEL_FOLDERS = ("/v1/models/", "/v2/models/", "/console/models/")


async def own_model(request: Request, model: str, service: Service) -> None:
    """The default: only paths under the key's model."""
    path: str = request.scope["path"]
    refs = [path.removeprefix(folder).partition("/")[0] for folder in _MODEL_FOLDERS if path.startswith(folder)]
    if not (refs and _are_of(model, refs)):
        raise _refusal(model)


async def never(request: Request, model: str, service: Service) -> None:
    """For a route under a model's path that also reads or writes what is shared."""
    raise _refusal(model, "It cannot use data sets, which all models share.")


async def always(request: Request, model: str, service: Service) -> None:
    """For a route that tells nothing of any model."""


async def own_versions(request: Request, model: str, service: Service) -> None:
    await own_model(request, model, service)
    if not _are_of(model, request.query_params.getlist("with")):
        raise _refusal(model)


async def own_job(request: Request, model: str, service: Service) -> None:
    with suppress(NotFoundError):
        if (await run_in_threadpool(service.registry.jobs.get, request.path_params["id"])).model == model:
            return
    raise _refusal(model)


async def own_list(request: Request, model: str, service: Service) -> None:
    """It reads the lists that its model's rules use, and edits those of them on which no other model decides."""
    name = request.path_params["list"]
    users = await _users_of(name, service)
    if model not in users:
        raise _refusal(model, f"That model's rules do not use a list {quoted(name)}.")
    if request.method == "POST" and users != {model}:
        raise _refusal(model, f"It cannot change the list {quoted(name)}, which another model's rules use too.")


async def own_rules(request: Request, model: str, service: Service) -> None:
    """Naming a list in a rule would open that list to the key."""
    await own_model(request, model, service)
    named = lists_in(validate(RulesRequest, parse_json(await request.body())).rules)
    if new := [name for name in sorted(named) if model not in await _users_of(name, service)]:
        raise _refusal(model, f"It cannot bring a list into the rules, and they do not use {format_list(new)} yet.")


async def _users_of(list_name: str, service: Service) -> set[str]:
    revisions = (await service.lease.snapshot()).rules.values()
    return {revision.model for revision in revisions if list_name in lists_in(revision.rules)}


def _are_of(model: str, refs: list[str]) -> bool:
    return all(ref.partition("@")[0] == model for ref in refs)


def _refusal(model: str, reason: str = "This call needs one that is not.") -> ForbiddenError:
    return ForbiddenError(f"This key is limited to the model {quoted(model)}. {reason}", code="key_limited")


def without_suggestions(error: Exception, model: str) -> Exception:
    """The refusal of an unknown name suggests the known ones, which a limited key must not learn."""
    if isinstance(error, NotFoundError) and error.code == "model_not_found":
        return NotFoundError(f"There is no model {quoted(model)}.", code=error.code)
    if isinstance(error, NotFoundError) and error.code == "dataset_not_found":
        return NotFoundError("A data set that this call needs has been deleted.", code=error.code)
    return error
