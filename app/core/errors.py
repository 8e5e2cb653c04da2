"""The errors that users see. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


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
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(values: Iterable[object], most: int = 5) -> str:
    everything = list(values)
    shown = ", ".join(map(quoted, everything[:most]))
    return shown if len(everything) <= most else f"{shown} and {len(everything) - most} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """What to say after refusing an unknown name."""
    by_folded = {choice.casefold(): choice for choice in known}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {quoted(by_folded[close[0]])}?"
    return f"Choose from {listed(by_folded.values(), most=12)}." if by_folded else "There are none."
