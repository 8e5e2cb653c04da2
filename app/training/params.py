"""Validation and JSON schemas for `params`, derived from each algorithm's settings."""

from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from app.core.algorithms.catalogue import CATALOGUE
from app.core.contract import Params
from app.core.errors import InvalidInputError, quoted, suggestion

MAX_LAYERS = 8


@cache
def params_model(algorithm: str) -> type[BaseModel]:
    settings = CATALOGUE[algorithm].settings
    definitions: dict[str, Any] = {}
    for item in fields(settings):
        kind, search = get_type_hints(settings)[item.name], item.metadata["search"]
        is_layers = get_origin(kind) is tuple
        one: Any = Annotated[int if is_layers else kind, Field(**item.metadata["bounds"])]
        # A list always means a search, so several layers are a list within the list.
        entry: Any = one | Annotated[list[one], Field(min_length=1, max_length=MAX_LAYERS)] if is_layers else one
        definitions[item.name] = (
            one | Annotated[list[entry], Field(min_length=1)],
            Field(search if is_layers or len(search) > 1 else search[0], description=item.metadata["description"]),
        )
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return create_model(f"{algorithm}_params", __config__=config, **definitions)


def checked_params(algorithm: str, params: Params) -> Params:
    model = params_model(algorithm)
    if params and not model.model_fields:
        raise InvalidInputError(f"`{algorithm}` takes no `params`. To choose settings, name another `algorithm`.")
    for name in params.keys() - model.model_fields.keys():
        raise InvalidInputError(
            f"`{algorithm}` has no setting {quoted(name)} in `params`. {suggestion(name, model.model_fields)}"
        )
    try:
        checked = model.model_validate(params).model_dump(exclude_unset=True)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        # The first complaint is about the single value and the second about the list.
        complaint = error.errors()[isinstance(params[name], list)]["msg"]
        raise InvalidInputError(f"params.{name}: {complaint}.") from None
    kinds = get_type_hints(CATALOGUE[algorithm].settings)
    return {name: _as_layers(value) if get_origin(kinds[name]) is tuple else value for name, value in checked.items()}


def _as_layers(value: int | list[int | list[int]]) -> list[tuple[int, ...]]:
    return [
        tuple(entry) if isinstance(entry, list) else (entry,)
        for entry in (value if isinstance(value, list) else [value])
    ]
