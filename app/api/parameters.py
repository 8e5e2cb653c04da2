"""Query options and path parts that several routes share."""

from typing import Annotated, Generic, TypeVar

from fastapi import Path, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.openapi.models import Example
from pydantic import BaseModel, Field

from app.core.errors import InvalidInputError, quoted, suggestion
from app.registry.names import Name, Ref

Item = TypeVar("Item")


def example(value: object) -> dict[str, Example]:
    """Every example runs as it stands against `oddsmith serve --demo`; a test does so."""
    return {"demo": Example(summary="Against the demo", value=value)}


class Paging(BaseModel):
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(100, ge=0, le=10_000)


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int


Paged = Annotated[Paging, Query()]
Wait = Annotated[
    float, Query(ge=0, le=86_400, description="Seconds to wait for the job to finish.", openapi_examples=example(60))
]
ModelName = Annotated[Name, Path(openapi_examples=example("cards"))]
ModelRef = Annotated[
    Ref, Path(description="`NAME` for the live version, `NAME@3` or `NAME@ALIAS`.", openapi_examples=example("cards"))
]


async def refuse_unknown_options(request: Request) -> None:
    if not request.query_params:
        return
    declared = get_flat_params(request.scope["route"].dependant)
    known = {param.alias for param in declared} - request.path_params.keys()
    for name in request.query_params.keys() - known:
        raise InvalidInputError(f"This route has no option {quoted(name)}. {suggestion(name, sorted(known))}")
