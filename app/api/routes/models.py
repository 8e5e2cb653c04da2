"""Models, their versions and their aliases."""

from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Path, Query
from pydantic import BaseModel, ConfigDict, Field

from app.api.declarations import requires
from app.api.parameters import ModelName, ModelRef, Page, Paged, example
from app.api.service import ServiceDep
from app.core.errors import InvalidInputError
from app.decisions.promotion import move_alias
from app.registry.documents.card import Card
from app.registry.names import AliasName, Ref
from app.strict import StrictModel
from app.tables.profile import Notice

router = APIRouter(tags=["Models"])

AliasPath = Annotated[AliasName, Path(openapi_examples=example("challenger"))]


class RegisteredModelOut(BaseModel):
    name: str
    versions: list[int]
    aliases: dict[str, int]


class ModelVersionOut(Card, RegisteredModelOut):
    version: int
    created_at: datetime


class AliasUpdate(RegisteredModelOut):
    warnings: list[Notice]


class AliasTarget(StrictModel):
    version: int = Field(ge=1)


class AliasChangeOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    alias: str
    version: int | None = Field(description="Null where the alias was removed.")
    previous: int | None
    at: datetime


class ModelPage(Page[RegisteredModelOut]):
    pass


class AliasChangePage(Page[AliasChangeOut]):
    pass


@router.get("/v1/models", summary="List models")
@requires("read")
def list_models(paging: Paged, service: ServiceDep) -> ModelPage:
    models, total = service.registry.models.page(paging.offset, paging.limit)
    return ModelPage(items=[RegisteredModelOut(**registered._asdict()) for registered in models], total=total)


@router.get("/v1/models/{ref}", summary="Read a version's features and lineage")
@requires("read")
def get_model(ref: ModelRef, service: ServiceDep) -> ModelVersionOut:
    model = service.registry.models.get(ref)
    registered = service.registry.models.registered(model.name)
    return ModelVersionOut(
        **registered._asdict(), version=model.version, created_at=model.created_at, **dict(model.card)
    )


@router.put("/v1/models/{name}/aliases/{alias}", summary="Promote, roll back or name a version")
@requires("admin")
def set_alias(
    name: ModelName,
    alias: AliasPath,
    target: Annotated[AliasTarget, Body(openapi_examples=example({"version": 1}))],
    service: ServiceDep,
) -> AliasUpdate:
    """The alias `live` is what the bare name serves. Every request begun after this answer sees the change."""
    service.load_history(f"{name}@{target.version}")  # before it decides
    registered, warnings = move_alias(name, alias, target.version, service.registry)
    return AliasUpdate(**registered._asdict(), warnings=warnings)


@router.delete("/v1/models/{name}/aliases/{alias}", status_code=204, summary="Remove an alias")
@requires("admin")
def remove_alias(name: ModelName, alias: AliasPath, service: ServiceDep) -> None:
    service.registry.models.remove_alias(name, alias)


@router.get("/v1/models/{name}/history", summary="List alias changes, oldest first")
@requires("read")
def get_history(name: ModelName, paging: Paged, service: ServiceDep) -> AliasChangePage:
    changes, total = service.registry.models.history(name, paging.offset, paging.limit)
    return AliasChangePage(items=list(map(AliasChangeOut.model_validate, changes)), total=total)


@router.delete("/v1/models/{ref}", status_code=204, summary="Delete a version or a whole model")
@requires("admin")
def delete_model(
    ref: Annotated[Ref, Path(openapi_examples=example("cards-linear"))],
    service: ServiceDep,
    events: Annotated[
        Literal["delete"] | None,
        Query(description="Delete the model's events with it.", openapi_examples=example("delete")),
    ] = None,
) -> None:
    """`NAME@2` deletes one version, unless an alias holds it, and leaves its events.

    `NAME` deletes them all. That is a 409 while the model has events, unless `events` is `delete`.
    """
    if "@" not in ref:
        service.registry.models.delete(ref, with_events=events == "delete")
    elif events:
        raise InvalidInputError(
            "`events=delete` is for a whole model. A version's events stay when it is deleted.", field="events"
        )
    else:
        service.registry.models.delete_version(ref)
