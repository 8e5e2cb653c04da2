"""Turns what was typed into the parts of a request."""

import csv
import io
import json
import re
import unicodedata
from pathlib import PurePath
from typing import Any

import typer

MAX_NAME_LENGTH = 64


def drop_unset(**fields: Any) -> dict[str, Any]:
    """The fields that have a value, so that the others take the service's defaults."""
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def name_from(file_name: str) -> str:
    """`Café sales (2026).csv.gz` gives `Cafe-sales-2026`."""
    stem = PurePath(re.sub(r"(?i)\.gz$", "", file_name)).stem
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", stem) if not unicodedata.combining(char))
    return re.sub(r"[^A-Za-z0-9_.]+", "-", unaccented).strip("_.-")[:MAX_NAME_LENGTH] or "table"


def column_names(lists: list[str] | None) -> list[str]:
    """Each list reads as a line of CSV, so a name with a comma goes in double quotes."""
    lines = io.StringIO("\n".join(lists or []), newline="")
    return [name for names in csv.reader(lines, skipinitialspace=True) for name in names]


def parse_value(text: str) -> Any:
    """Reads the text as JSON if it can, else as a list if it has commas, else as itself."""
    try:
        return json.loads(text)
    except ValueError:
        return [parse_value(part.strip()) for part in text.split(",")] if "," in text else text


def params_of(assignments: list[str] | None) -> dict[str, Any]:
    params = {}
    for assignment in assignments or []:
        name, _, value = assignment.partition("=")
        if not (name and value):
            raise typer.BadParameter("write NAME=VALUE, such as k=5 or k=3,5,9.", param_hint="--param")
        params[name] = parse_value(value)
    return params


def history_of(entities: list[str] | None, **fields: Any) -> dict[str, Any]:
    """The request's `history`, from the flags. `card_id+zip` is a compound key, and `"a+b"` in quotes one column."""
    if not entities:
        return {}
    keys = [next(csv.reader(io.StringIO(entity, newline=""), delimiter="+"), [""]) for entity in entities]
    return drop_unset(entities=[key[0] if len(key) == 1 else key for key in keys], **fields)


def check_history_flags(entities: list[str] | None, flags: dict[str, Any]) -> None:
    if not entities and (given := list(drop_unset(**flags))):
        raise typer.BadParameter("it needs --entity, such as --entity card_id.", param_hint=given)


def labels_of(has_file: bool, on: str | None, event_id: str | None, legitimate_after: str | None) -> dict[str, Any]:
    """The request's `labels`, but for the data set, which is yet to be uploaded."""
    if not has_file:
        if given := list(drop_unset(**{"--on": on, "--legitimate-after": legitimate_after})):
            raise typer.BadParameter("it needs --labels, such as --labels chargebacks.csv.", param_hint=given)
        return {}
    if not (on or event_id):
        raise typer.BadParameter("it needs --on, such as --on payment_id.", param_hint="--labels")
    return drop_unset(on=on or event_id, legitimate_after=legitimate_after)


def validation_of(
    *,
    folds: int | None,
    group: str | None,
    time: str | None,
    gap: str | None,
    fold_column: str | None,
    holdout: float | None,
    validate: bool,
    has_history: bool = False,
) -> dict[str, Any]:
    """The request's `validation`, from the flags. It is empty if none was given."""
    if has_history:
        time = None  # the folds go by history's own time
    methods: dict[str, dict[str, Any] | None] = {
        "--group": {"method": "group", "column": group} if group else None,
        "--time": drop_unset(method="time", column=time) if time or gap else None,
        "--fold-column": {"method": "column", "column": fold_column} if fold_column else None,
        "--holdout": None if holdout is None else {"method": "holdout", "test": holdout},
        "--no-validation": None if validate else {"method": "none"},
    }
    chosen = {flag: method for flag, method in methods.items() if method}
    if len(chosen) > 1:
        raise typer.BadParameter("choose one way to validate.", param_hint=list(chosen))
    if folds is not None and chosen and not (group or time or gap):
        raise typer.BadParameter(f"it does not go with {next(iter(chosen))}.", param_hint="--folds")
    default = {"method": "time"} if has_history and folds is not None else {}
    return next(iter(chosen.values()), default) | drop_unset(folds=folds, gap=gap and parse_value(gap))
