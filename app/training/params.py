"""Validation and JSON schemas for `params`, derived from each algorithm's settings."""

from dataclasses import fields
from functools import cache
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from app.core.algorithms.catalogue import CATALOGUE
from app.core.contract import Params
from app.core.errors import InvalidInputError, quoted, suggestion


@cache
def params_model(algorithm: str) -> type[BaseModel]:
    settings = CATALOGUE[algorithm].settings
    definitions: dict[str, Any] = {}
    for item in fields(settings):
        one: Any = Annotated[get_type_hints(settings)[item.name], Field(**item.metadata["bounds"])]
        search = item.metadata["search"]
        definitions[item.name] = (
            one | Annotated[list[one], Field(min_length=1)],
            Field(search if len(search) > 1 else search[0], description=item.metadata["description"]),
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
        return model.model_validate(params).model_dump(exclude_unset=True)
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        # The first complaint is about the single value and the second about the list.
        complaint = error.errors()[isinstance(params[name], list)]["msg"]
        raise InvalidInputError(f"params.{name}: {complaint}.") from None
