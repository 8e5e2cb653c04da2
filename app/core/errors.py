"""The errors that users see. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

MAX_QUOTED_LENGTH = 80


class FieldError(NamedTuple):
    field: str  # a request's field or option, such as `validation.gap`, or a row's, such as `rows.3.amount`
    message: str


class OddsmithError(Exception):
    """Programs act on `code` and `errors`, so a code never changes. Messages may.

    Give `field` where one field is at fault, and `errors` where several are.
    """

    code = "error"

    def __init__(
        self, message: str, *, code: str | None = None, field: str | None = None, errors: Iterable[FieldError] = ()
    ) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.errors = [FieldError(field, message)] if field else list(errors)


class InvalidInputError(OddsmithError):
    code = "invalid_input"


class NotFoundError(OddsmithError):
    code = "not_found"


class ConflictError(OddsmithError):
    code = "conflict"


class TooLargeError(OddsmithError):
    code = "too_large"


class TooManyError(OddsmithError):
    code = "too_many"


class UnauthorizedError(OddsmithError):
    code = "unauthorized"


class ForbiddenError(OddsmithError):
    code = "forbidden"


class UnavailableError(OddsmithError):
    code = "unavailable"


def quoted(value: object) -> str:
    """A user's value in quotes, truncated to fit in a message."""
    text = repr(value)
    return text if len(text) <= MAX_QUOTED_LENGTH else text[: MAX_QUOTED_LENGTH - 3] + "..."


def format_list(values: Iterable[object], max_shown: int = 5) -> str:
    """The first few values, quoted, and a count of the rest: `'a', 'b' and 3 more`."""
    items = list(values)
    shown = ", ".join(map(quoted, items[:max_shown]))
    return shown if len(items) <= max_shown else f"{shown} and {len(items) - max_shown} more"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to follow the refusal of an unknown name: the closest known one, or else the choices."""
    choices = {choice.casefold(): choice for choice in known}
    if matches := get_close_matches(name.casefold(), choices, n=1):
        return f"Did you mean {quoted(choices[matches[0]])}?"
    return f"Choose from {format_list(choices.values(), max_shown=12)}." if choices else "There are none."
