"""The errors that users see. Each message names the cause and, where there is one, the remedy."""

from collections.abc import Iterable
from difflib import get_close_matches


class OddsmithError(Exception):
    pass


class InvalidInputError(OddsmithError):
    pass


class NotFoundError(OddsmithError):
    pass


class ConflictError(OddsmithError):
    pass


class TooLargeError(OddsmithError):
    pass


class TooManyError(OddsmithError):
    pass


class UnauthorizedError(OddsmithError):
    pass


class ForbiddenError(OddsmithError):
    pass


class UnavailableError(OddsmithError):
    pass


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
