"""Read options: what a caller can say about a file whose content is ambiguous."""

from typing import Annotated, Literal, cast, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from app.tables.parsing.zones import parse_zone, split_zones
from app.tables.profile import ColumnType, DateOrder, DecimalMark


def _check_type(override: str) -> str:
    name, _, column_type = override.rpartition(":")
    if not name or column_type not in get_args(ColumnType):
        raise ValueError(f"write COLUMN:TYPE, where TYPE is one of {', '.join(get_args(ColumnType))}")
    return override


def _check_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("no such text encoding; try utf-8, utf-16, cp1252 or cp1250") from None
    return name


def _check_zones(zones: str) -> str:
    if not all(name.isalpha() and parse_zone(zone) for name, zone in split_zones(zones).items()):
        raise ValueError("write NAME:ZONE, with commas between several, such as CST:-06:00,ET:America/New_York")
    return zones


class ReadOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    types: list[Annotated[str, AfterValidator(_check_type)]] = Field(
        [], description="`COLUMN:TYPE`, such as `zip:category`. Repeat it for several columns."
    )
    format: Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"] | None = Field(
        None, description="Told from the content by default. `tsv` forces tabs as the separator."
    )
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = Field(
        None, description="Needed unless the file is UTF-8, UTF-16 or Windows-1252."
    )
    decimal: DecimalMark | None = Field(None, description="The decimal mark.")
    date_order: DateOrder | None = Field(None, description="The order in dates such as 03/04/26.")
    zones: Annotated[str, Field(max_length=200), AfterValidator(_check_zones)] | None = Field(
        None, description="What the names of time zones stand for, such as `CST:-06:00,ET:America/New_York`."
    )
    header: bool = Field(True, description="`false` if no row names the columns. They become `column_1` and so on.")
    skip_rows: int | None = Field(None, ge=0, le=10_000, description="How many rows stand above the header.")
    sheet: str | None = Field(None, description="A workbook's sheet, by name. By default the first with a table.")

    @property
    def type_of(self) -> dict[str, ColumnType]:
        """`types` by column name."""
        overrides = (override.rpartition(":") for override in self.types)
        return {name: cast(ColumnType, column_type) for name, _, column_type in overrides}
