"""Query options and path parts that several routes share."""

from itertools import islice
from typing import Annotated, Generic, TypeVar

from fastapi import Path, Query, Request
from fastapi.dependencies.utils import get_flat_params
from fastapi.openapi.models import Example
from pydantic import BaseModel, Field

from app.core.errors import FieldError, InvalidInputError, did_you_mean, quoted
from app.registry.names import Name, Ref

MAX_UNKNOWN_OPTIONS = 100  # that are reported: each costs a search for a similar name

Item = TypeVar("Item")


def example(value: object) -> dict[str, Example]:
    """A value for `openapi_examples`. It must work against `oddsmith serve --demo`, and a test checks that."""
    return {"demo": Example(summary="Against the demo", value=value)}


class Paging(BaseModel):
    offset: int = Field(0, ge=0, le=2**31)
    limit: int = Field(100, ge=0, le=10_000)


class Page(BaseModel, Generic[Item]):
    """Each route has a subclass, to give its schema a plain name."""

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
    """FastAPI would ignore a misspelt query option."""
    if not request.query_params:
        return
    declared = get_flat_params(request.scope["route"].dependant)
    known = {param.alias for param in declared} - request.path_params.keys()
    errors = [
        FieldError(name, f"This route has no option {quoted(name)}. {did_you_mean(name, sorted(known))}")
        for name in islice((name for name in request.query_params if name not in known), MAX_UNKNOWN_OPTIONS)
    ]
    if errors:
        raise InvalidInputError(errors[0].message, code="unknown_option", errors=errors)
