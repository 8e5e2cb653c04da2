"""The body of a change to a list: `{"items": [...]}`, or a file. Every item is checked before any is stored."""

import re
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, field_validator

from app.api.label_upload import parse_json
from app.api.validation import validate
from app.core.errors import InvalidInputError, TooLargeError, format_list, quoted
from app.features.encoders import key_text
from app.registry.documents.rules import MAX_TEXT_LENGTH, Text
from app.registry.documents.validation import Duration, parse_duration
from app.registry.lists import BLOCK_SIZE, NewItem
from app.registry.names import NUL
from app.registry.registry import Registry
from app.settings import MEGABYTE
from app.strict import StrictModel
from app.tables.options import ReadOptions
from app.tables.parsing.staging import StagedTable
from app.tables.profile import Notice
from app.tables.readers.formats import open_table

LATEST = 2e11  # in the year 8307
_ITEMS_JSON_START = re.compile(rb'\s*\{\s*("items"|"values"|\})')  # other JSON is a file of records


class Item(StrictModel):
    value: Text | int
    reason: Text | None = None
    expires_in: Duration | None = Field(None, description='Such as "30d". By default it never expires.')

    @field_validator("value")
    @classmethod
    def _check_value(cls, value: str | int) -> str | int:
        if not 0 < len(key_text(value)) <= MAX_TEXT_LENGTH:
            raise ValueError(f"give a value of 1 to {MAX_TEXT_LENGTH} characters")
        return value


def _as_item(entry: Any) -> Any:
    return entry if isinstance(entry, dict) else {"value": entry}


class Items(StrictModel):
    items: list[Annotated[Item, BeforeValidator(_as_item)]] = Field(
        validation_alias=AliasChoices("items", "values"), description="An entry may also be a bare value."
    )


class ItemOptions(ReadOptions):
    column: str | None = Field(None, description="The file's column of values. By default `value`.")
    reason: Text | None = Field(None, description="For the items that give none.")
    expires_in: Duration | None = Field(None, description="Likewise.")


class ListChange(BaseModel):
    list_name: str = Field(serialization_alias="list")
    added: int = Field(0, description="Values that were listed already count too: they get the new reason and expiry.")
    removed: int = 0
    warnings: list[Notice] = []


class _Upload(NamedTuple):
    entries: Iterator[tuple[str, str | None, str | None]]  # each value, reason and `expires_in`
    size: int
    warnings: list[Notice]


def add_items(name: str, upload: Path, options: ItemOptions, registry: Registry) -> ListChange:
    now = time.time()

    def new_item(value: str, reason: str | None, expires_in: str | None) -> NewItem:
        lifetime = parse_duration(expires_in or options.expires_in or "")
        return NewItem(
            key_text(value), reason or options.reason, None if lifetime is None else min(now + lifetime, LATEST)
        )

    with _read(upload, options, registry) as (entries, size, warnings):
        registry.lists.add(name, (new_item(*entry) for entry in entries), size)
    return ListChange(list_name=name, added=size, warnings=warnings)


def remove_items(name: str, upload: Path, options: ItemOptions, registry: Registry) -> ListChange:
    with _read(upload, options, registry) as (entries, size, warnings):
        removed = registry.lists.remove(name, (key_text(value) for value, _, _ in entries), size)
    return ListChange(list_name=name, removed=removed, warnings=warnings)


@contextmanager
def _read(upload: Path, options: ItemOptions, registry: Registry) -> Iterator[_Upload]:
    with upload.open("rb") as file:
        is_file = options.format or not _ITEMS_JSON_START.match(file.peek(1).removeprefix(BOM_UTF8))
    if is_file:
        with _read_file(upload, options, registry) as read:
            yield read
        return
    if upload.stat().st_size > registry.settings.max_request_mb * MEGABYTE:
        raise TooLargeError("The JSON is over ODDSMITH_MAX_REQUEST_MB. Send a CSV file.", code="body_too_large")
    items = validate(Items, parse_json(upload.read_bytes().removeprefix(BOM_UTF8))).items
    yield _Upload(((str(item.value), item.reason, item.expires_in) for item in items), len(items), [])


@contextmanager
def _read_file(upload: Path, options: ItemOptions, registry: Registry) -> Iterator[_Upload]:
    """Blank values are skipped. The rest come sorted, which makes a large list much quicker to store."""
    names = [options.column or ("value" if options.header else "column_1"), "reason", "expires_in"]
    with open_table(upload, options, registry.settings, expected=names) as source:
        found = source.find(names)
        if names[0] not in found:  # to guess that the first line is a header could lose a value
            raise InvalidInputError(
                f"The file has no column {quoted(names[0])}: its first line is {format_list(source.names)}. "
                "Name the column of values with `column=`, or pass `header=false` if that line is a value too.",
                code="unknown_column",
                field="column",
            )
        unread = [name for index, name in enumerate(source.names) if index not in found.values()]
        if "expires_at" in unread or (unread and not (options.header or options.column)):
            remedy = "Give `expires_in` in its place." if options.header else "Name the one with `column=column_1`."
            message = f"The file's columns {format_list(unread)} would be lost. {remedy}"
            raise InvalidInputError(message, code="unknown_column", field="column")
        staged = StagedTable.load(source, upload.with_name("cells"), options, registry.settings, [*found.values()])
        value, reason, expires_in = (f"c{found[name]}" if name in found else "NULL::VARCHAR" for name in names)
        rows = f"FROM {staged.table} WHERE {value} IS NOT NULL"
        database = source.database
        checks = f"count(*), max(greatest(length({value}), length({reason}))), list(DISTINCT {expires_in})"
        has_nul = f"bool_or(contains(concat({value}, {reason}), chr({ord(NUL)})))"
        [(size, longest, lifetimes, holds_nul)] = database.execute(f"SELECT {checks}, {has_nul} {rows}").fetchall()
        if not size:
            raise InvalidInputError(f"The file's column {quoted(names[0])} is blank.", code="no_rows")
        if longest > MAX_TEXT_LENGTH or holds_nul:
            message = f"A value or a reason is over {MAX_TEXT_LENGTH} characters long, or holds a NUL character."
            raise InvalidInputError(message, code="invalid_item")
        if bad := [text for text in lifetimes or [] if text and parse_duration(text) is None]:
            message = f'`expires_in` must be a number and a unit, as in "30d", not {quoted(bad[0])}.'
            raise InvalidInputError(message, code="invalid_item")
        result = database.execute(f"SELECT {value}, {reason}, {expires_in} {rows} ORDER BY lower({value})")
        yield _Upload(chain.from_iterable(iter(lambda: result.fetchmany(BLOCK_SIZE), [])), size, staged.warnings)
