"""Reads the JSON that KServe's and MLflow's clients write, in which a bare `NaN` is a missing value."""

import json
from typing import TypeVar

import msgspec

from app.core.errors import InvalidInputError
from app.scoring.request_errors import MAX_ECHOED_CHARACTERS

Payload = TypeVar("Payload")


def read_payload(body: bytes, shape: type[Payload], remedy: str) -> Payload:
    try:
        return _decode(body, shape)
    except (ValueError, msgspec.DecodeError) as error:
        code = "wrong_type" if isinstance(error, msgspec.ValidationError) else "invalid_json"
        message = f"The body cannot be read: {str(error)[:MAX_ECHOED_CHARACTERS]}. {remedy}"
        raise InvalidInputError(message, code=code) from None


def _decode(body: bytes, shape: type[Payload]) -> Payload:
    try:
        return msgspec.json.decode(body, type=shape)
    except msgspec.ValidationError:  # a kind of DecodeError that no NaN causes
        raise
    except msgspec.DecodeError:  # msgspec refuses NaN, so `json` rewrites it as null
        return msgspec.json.decode(json.dumps(json.loads(body, parse_constant=_nan_to_null)), type=shape)


def _nan_to_null(constant: str) -> None:
    if constant != "NaN":
        raise ValueError(f"{constant} is not a finite number")
