"""Reads the JSON that peers' clients write, in which a bare `NaN` is a missing value."""

import json
from typing import TypeVar

import msgspec

from app.core.errors import InvalidInputError

Payload = TypeVar("Payload")


def read_payload(text: bytes, kind: type[Payload], remedy: str) -> Payload:
    try:
        try:
            return msgspec.json.decode(text, type=kind)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            return msgspec.json.decode(json.dumps(json.loads(text, parse_constant=_missing)), type=kind)
    except (ValueError, msgspec.DecodeError) as error:
        raise InvalidInputError(f"The body cannot be read: {str(error)[:200]}. {remedy}") from None


def _missing(constant: str) -> None:
    if constant != "NaN":
        raise ValueError(f"{constant} is not a finite number")
