"""Reports every faulty field of a scoring request in one error. Only a request that fails pays for this."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec

from app.core.errors import FieldError, InvalidInputError, quoted

MAX_ERRORS = 100
MAX_ECHOED_CHARACTERS = 200


def raise_all(errors: Iterable[InvalidInputError]) -> None:
    """Raises one error with the first one's message and code, and the fields of all. Returns if there are none."""
    remaining = iter(errors)
    first = next(remaining, None)
    if first is None:
        return
    by_field: dict[str, FieldError] = {}
    for entry in chain(first.errors, (entry for error in remaining for entry in error.errors)):
        by_field.setdefault(entry.field, entry)
        if len(by_field) > MAX_ERRORS:
            break
    message = str(first)
    if len(by_field) > MAX_ERRORS:
        message += f" Over {MAX_ERRORS} fields are at fault."
    elif len(by_field) > len(first.errors):
        message += f" In all, {len(by_field)} fields are at fault."
    raise InvalidInputError(message, code=first.code, errors=list(by_field.values())[:MAX_ERRORS]) from None


def load_object(body: bytes, remedy: str) -> dict[str, Any]:
    """Parses a body that msgspec refused. Unlike msgspec, `json` reads NaN, so that an error can point to it."""
    try:
        document = json.loads(body)
    except ValueError as error:
        raise InvalidInputError(f"The body is not valid JSON: {error}. {remedy}", code="invalid_json") from None
    if not isinstance(document, dict):
        raise InvalidInputError(f"The body is not a JSON object. {remedy}", code="wrong_type")
    return document


def body_errors(
    document: Mapping[str, Any], shape: type[msgspec.Struct], remedy: str, *, skip: Collection[str] = ()
) -> Iterator[InvalidInputError]:
    """An error for each top-level field that does not fit `shape`. The caller checks the values of `skip`."""
    for field in msgspec.structs.fields(shape):
        name = field.name
        if name in document and name not in skip:
            try:
                msgspec.convert(document[name], field.type)
            except (msgspec.ValidationError, UnicodeError) as error:
                message = f"`{name}` is not valid: {_echoed(str(error))}. {remedy}"
                yield InvalidInputError(message, code="wrong_type", field=name)
        elif name not in document and field.required:
            yield InvalidInputError(f"The body lacks the field `{name}`. {remedy}", code="missing_field", field=name)
    for name in document:
        if name not in shape.__struct_fields__:
            message = f"The body has the unknown field {quoted(name)}. {remedy}"
            yield InvalidInputError(message, code="unknown_field", field=_echoed(name))


def _echoed(text: str) -> str:
    """Text from a request, cut short and without the lone surrogates that no answer can hold."""
    return text[:MAX_ECHOED_CHARACTERS].encode(errors="replace").decode()
