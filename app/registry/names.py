"""Names, and references such as `cards`, `cards@3` and `cards@challenger`."""

from typing import Annotated

from pydantic import AfterValidator, StringConstraints

LIVE, CHALLENGER = "live", "challenger"
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
LARGEST_VERSION = 2**31 - 1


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
    return name, min(int(suffix), LARGEST_VERSION) if suffix.isdigit() else suffix or None
