"""Validation and JSON schemas for `params`, derived from each algorithm's settings."""

import math
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from app.core.algorithms.catalogue import CATALOGUE
from app.core.contract import Params
from app.core.errors import FieldError, InvalidInputError, did_you_mean, quoted
from app.settings import Settings

MAX_LAYERS = 8


@cache
def params_model(algorithm: str) -> type[BaseModel]:
    """Each setting takes one value, which fixes it, or a list, which searches it."""
    settings = CATALOGUE[algorithm].settings
    types = get_type_hints(settings)
    definitions: dict[str, Any] = {}
    for setting in fields(settings):
        is_layers = get_origin(types[setting.name]) is tuple
        value: Any = Annotated[int if is_layers else types[setting.name], Field(**setting.metadata["bounds"])]
        candidate: Any = value
        if is_layers:  # a list always means a search, so several layers are a list within the list
            candidate = value | Annotated[list[value], Field(min_length=1, max_length=MAX_LAYERS)]
        search = setting.metadata["search"]
        default = search if is_layers or len(search) > 1 else search[0]
        definitions[setting.name] = (
            value | Annotated[list[candidate], Field(min_length=1)],
            Field(default, description=setting.metadata["description"]),
        )
    config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)
    return create_model(f"{algorithm}_params", __config__=config, **definitions)


def checked_params(algorithm: str, params: Params) -> Params:
    """The settings that were given, in the types that the algorithm takes."""
    model = params_model(algorithm)
    if params and not model.model_fields:
        message = f"`{algorithm}` takes no `params`. To choose settings, name another `algorithm`."
        raise InvalidInputError(message, code="invalid_params", field="params")
    try:
        checked = model.model_validate(params).model_dump(exclude_unset=True)
    except ValidationError as error:
        faulty = dict.fromkeys(str(detail["loc"][0]) for detail in error.errors())
        errors = [FieldError(f"params.{name}", _error_message(algorithm, name, params[name], error)) for name in faulty]
        message = " ".join(field.message for field in errors[:5])
        raise InvalidInputError(message, code="invalid_params", errors=errors) from None
    types = get_type_hints(CATALOGUE[algorithm].settings)
    return {name: _as_layers(value) if get_origin(types[name]) is tuple else value for name, value in checked.items()}


def check_search_size(algorithm: str, params: Params, settings: Settings) -> None:
    searched = (params.get(item.name, item.metadata["search"]) for item in fields(CATALOGUE[algorithm].settings))
    size = math.prod(len(values) for values in searched if isinstance(values, list))
    if size > settings.max_candidates:
        raise InvalidInputError(
            f"`params` makes {size:,} combinations; the limit is {settings.max_candidates} (ODDSMITH_MAX_CANDIDATES).",
            code="too_many_candidates",
            field="params",
        )


def _error_message(algorithm: str, name: str, value: object, error: ValidationError) -> str:
    known = params_model(algorithm).model_fields
    if name not in known:
        return f"`{algorithm}` has no setting {quoted(name)} in `params`. {did_you_mean(name, known)}"
    # pydantic first complains of it as a single value, and then as a list.
    as_value, as_list, *_ = (detail["msg"] for detail in error.errors() if detail["loc"][0] == name)
    return f"params.{name}: {as_list if isinstance(value, list) else as_value}."


def _as_layers(value: int | list[int | list[int]]) -> list[tuple[int, ...]]:
    candidates = value if isinstance(value, list) else [value]
    return [tuple(candidate) if isinstance(candidate, list) else (candidate,) for candidate in candidates]
