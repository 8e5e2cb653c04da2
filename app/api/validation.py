"""Turns pydantic's errors into ours: one entry for each faulty field, named by its path in the request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError

from app.core.errors import FieldError, InvalidInputError

MAX_ERRORS = 1000
MAX_ERRORS_IN_DETAIL = 5
MAX_FIELD_LENGTH = 200

Model = TypeVar("Model", bound=BaseModel)
Path = tuple[str | int, ...]
PydanticError = Mapping[str, Any]


def validate(model: type[Model], data: object) -> Model:
    """For a route that reads its input itself. Raises `InvalidInputError`."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _invalid_input([item | {"loc": ("body", *item["loc"])} for item in error.errors()], data) from None


def from_request_error(error: RequestValidationError) -> InvalidInputError:
    return _invalid_input(error.errors(), error.body)


def _invalid_input(errors: Sequence[PydanticError], body: object) -> InvalidInputError:
    """Says where and what, but never echoes the input, which may not even be valid JSON."""
    if errors[0]["type"] == "json_invalid":
        message = f"The body is not valid JSON: {errors[0]['ctx']['error']} at character {errors[0]['loc'][1]}."
        return InvalidInputError(message, code="invalid_json")

    by_path: dict[Path, list[PydanticError]] = defaultdict(list)
    for error in errors:
        by_path[_field_path(error, body)].append(error)
        if len(by_path) == MAX_ERRORS:
            break
    # If a union's value has a fault inside, it matched one member, and the others' complaints are noise.
    parents = {path[:length] for path in by_path for length in range(len(path))}
    fields = []
    sentences = []
    for path, alternatives in by_path.items():
        if path in parents:
            continue
        field = ".".join(map(str, path))[:MAX_FIELD_LENGTH]
        message = _message(alternatives)
        if path:
            fields.append(FieldError(field, f"{message[:1].upper()}{message[1:]}."))
        separator = " is" if alternatives[0]["type"] == "extra_forbidden" else ":"
        sentences.append(f"`{field or 'body'}`{separator} {message}.")
    return InvalidInputError(" ".join(sentences[:MAX_ERRORS_IN_DETAIL]), errors=fields)


def _field_path(error: PydanticError, body: object) -> Path:
    source, *location = error["loc"]
    if source != "body":
        return tuple(location)
    missing = (location.pop(),) if location and error["type"] == "missing" else ()  # its input is the parent
    path = _path_to(error["input"], body, location)
    return (*(location if path is None else path), *missing)


def _path_to(value: object, data: Any, location: Sequence[str | int]) -> Path | None:
    """The parts of `location` that lead from `data` to `value`. The others are pydantic's tags for union members."""
    if not location:
        return () if data is value else None
    part, *rest = location
    is_key = isinstance(data, Mapping) and part in data
    is_index = isinstance(data, list) and isinstance(part, int) and part < len(data)
    if is_key or is_index:
        path = _path_to(value, data[part], rest)
        if path is not None:
            return (part, *path)
    return _path_to(value, data, rest)


def _message(alternatives: list[PydanticError]) -> str:
    """One message for a field. A union has an error for each member; those of the value's own type say the most."""
    relevant = [error for error in alternatives if not error["type"].endswith("_type")] or alternatives
    first, *others = dict.fromkeys(map(_reworded, relevant))
    return " or ".join([first, *(message.removeprefix("Input should be ") for message in others)])


def _reworded(error: PydanticError) -> str:
    match error["type"]:
        case "extra_forbidden":
            return f"not a known {'option' if error['loc'][0] == 'query' else 'field'}; /docs lists them"
        case "string_pattern_mismatch":
            return "a name is 1 to 64 letters, digits, '_', '.' or '-', and starts with a letter or digit"
        case "model_type" | "model_attributes_type":
            return "Input should be an object"
        case "value_error":
            return str(error["ctx"]["error"])
    return str(error["msg"])
