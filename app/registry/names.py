"""Names, references such as `cards`, `cards@3` and `cards@challenger`, and events' ids."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints

from app.core.errors import InvalidInputError, quoted

LIVE = "live"
CHALLENGER = "challenger"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
MAX_VERSION = 2**31 - 1
MAX_EVENT_ID_LENGTH = 200
NUL = "\0"  # PostgreSQL cannot store it in text, or even look it up


def _check_alias(alias: str) -> str:
    if alias.isdigit():
        raise ValueError("an alias of digits alone would read as a version number")
    return alias


Name = Annotated[str, StringConstraints(pattern=f"^{_NAME}$")]
AliasName = Annotated[Name, AfterValidator(_check_alias)]
Ref = Annotated[str, StringConstraints(pattern=f"^{_NAME}(@{_NAME})?$")]


def split_ref(ref: str) -> tuple[str, int | str | None]:
    """The name, and the version number or alias if there is one."""
    name, _, suffix = ref.partition("@")
    if suffix.isdigit():
        return name, min(int(suffix), MAX_VERSION)
    return name, suffix or None


def event_id_text(event_id: str | int) -> str:
    """An id that is a number stands for its digits."""
    text = str(event_id)
    if len(text) > MAX_EVENT_ID_LENGTH:
        raise InvalidInputError(
            f"The `event_id` {quoted(event_id)} is over {MAX_EVENT_ID_LENGTH} characters long.",
            code="invalid_event_id",
            field="event_id",
        )
    return text
