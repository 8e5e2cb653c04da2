"""Lists of values that rules look up."""

from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path as FilePath
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from app.api.declarations import requires
from app.api.label_upload import is_small
from app.api.list_upload import ItemOptions, Items, ListChange, add_items, remove_items
from app.api.middleware import reach
from app.api.openapi import json_body
from app.api.parameters import Page, Paged, Paging, example
from app.api.service import Service, ServiceDep
from app.api.uploads import received
from app.features.encoders import key_text
from app.registry.names import Name
from app.registry.registry import Registry

router = APIRouter(tags=["Rules and lists"])

ListName = Annotated[Name, Path(alias="list", openapi_examples=example("bad-cards"))]
Options = Annotated[ItemOptions, Query()]


class ItemQuery(Paging):
    value: str | None = Field(None, description="Only this one, in any case.")


class ListOut(BaseModel):
    name: str
    items: int
    created_at: datetime


class ItemOut(BaseModel):
    value: str
    reason: str | None
    added_at: datetime
    expires_at: datetime | None


class ListPage(Page[ListOut]):
    pass


class ItemPage(Page[ItemOut]):
    pass


@router.post(
    "/v1/lists/{list}/items",
    summary="Add values to a list",
    openapi_extra=json_body(
        Items, {"items": [{"value": "card-007", "reason": "stolen", "expires_in": "30d"}]}, "application/octet-stream"
    ),
)
@requires("review", body="upload", reach=reach.own_list)
async def add_to_list(name: ListName, options: Options, request: Request, service: ServiceDep) -> ListChange:
    """JSON, or a file with the column `value`, and optionally `reason` and `expires_in`. A new name makes a list."""
    return await _change(add_items, name, options, request, service)


@router.get("/v1/lists", summary="List the lists")
@requires("read", "review")
def list_lists(paging: Paged, service: ServiceDep) -> ListPage:
    lists, total = service.registry.lists.page(paging.offset, paging.limit)
    return ListPage(items=[ListOut(**summary._asdict()) for summary in lists], total=total)


@router.get("/v1/lists/{list}/items", summary="Read a list, in the order of its values")
@requires("read", "review", reach=reach.own_list)
def list_items(name: ListName, query: Annotated[ItemQuery, Query()], service: ServiceDep) -> ItemPage:
    value = query.value and key_text(query.value)
    items, total = service.registry.lists.items(name, value, query.offset, query.limit)
    return ItemPage(
        items=[
            ItemOut(
                value=item.value,
                reason=item.reason,
                added_at=datetime.fromtimestamp(item.added_at, UTC),
                expires_at=None if item.expires_at is None else datetime.fromtimestamp(item.expires_at, UTC),
            )
            for item in items
        ],
        total=total,
    )


@router.post(
    "/v1/lists/{list}/items/remove",
    summary="Remove values from a list",
    openapi_extra=json_body(Items, {"items": [{"value": "card-007"}]}, "application/octet-stream"),
)
@requires("review", body="upload", reach=reach.own_list)
async def remove_from_list(name: ListName, options: Options, request: Request, service: ServiceDep) -> ListChange:
    return await _change(remove_items, name, options, request, service)


@router.delete("/v1/lists/{list}", status_code=204, summary="Delete a list that no rule uses")
@requires("admin")
def delete_list(name: ListName, service: ServiceDep) -> None:
    service.registry.lists.delete(name)


async def _change(
    change: Callable[[str, FilePath, ItemOptions, Registry], ListChange],
    name: str,
    options: ItemOptions,
    request: Request,
    service: Service,
) -> ListChange:
    async with received(request, service) as upload:
        if is_small(upload):
            return await run_in_threadpool(change, name, upload, options, service.registry)
        return await service.bulk.run(change, name, upload, options)
