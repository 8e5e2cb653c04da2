"""A data set's profile: the type and summary statistics of each column."""

from typing import Literal

from pydantic import BaseModel, Field

ColumnType = Literal["number", "category", "boolean", "datetime", "id", "text"]
FeatureType = Literal["number", "category", "boolean", "datetime", "text"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
Value = bool | int | float | str

TEXT_TYPES = ("category", "id", "text")  # the other types are stored as doubles
MAX_COMMON_VALUES = 20


class Notice(BaseModel):
    """A warning: something worth knowing that did not stop the work."""

    code: str
    message: str


class Count(BaseModel):
    value: Value
    rows: int


class Column(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int
    min: Value | None = None
    max: Value | None = None
    mean: float | None = None
    spread: float | None = Field(None, description="From the first quartile to the third. For dates, in seconds.")
    ascending: bool = Field(False, description="Whether the rows are in this column's order.")
    whole: bool = Field(False, description="Whether these are numbers without fractions.")
    counter: bool = Field(False, description="Whether the column just numbers the rows.")
    common: list[Count] = Field([], description="The commonest values. Numbers list them only if few.")
    decimal: DecimalMark | None = Field(None, description="The decimal mark that the file used.")
    date_order: DateOrder | None = Field(None, description="How the file spelt dates such as 03/04/26.")
    zones: str | None = Field(None, description="What the names of time zones were said to stand for.")


class Profile(BaseModel):
    rows: int
    columns: list[Column]
    warnings: list[Notice]

    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}
