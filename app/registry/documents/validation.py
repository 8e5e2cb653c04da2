"""The `validation` part of a training request."""

import re
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from app.core.errors import InvalidInputError, quoted
from app.core.model_selection import splits
from app.strict import StrictModel
from app.tables.profile import Column

MAX_FOLDS = 100
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_refusal = partial(InvalidInputError, code="invalid_validation")

Folds = Annotated[int, Field(ge=2, le=MAX_FOLDS)]
Share = Annotated[float, Field(ge=0, lt=1)]


def parse_duration(duration: str) -> float | None:
    """The seconds in a text such as "7d" or "1.5h", or None if it is none."""
    parts = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])", duration)
    return float(parts[1]) * _SECONDS[parts[2]] if parts else None


def check_duration(duration: str) -> str:
    if parse_duration(duration) is None:
        raise ValueError('give a number and a unit (s, m, h, d or w), as in "7d"')
    return duration


Duration = Annotated[str, AfterValidator(check_duration)]


class KFold(StrictModel):
    """Stratified random folds."""

    method: Literal["kfold"] = "kfold"
    folds: Folds = 5

    def build(self, columns: dict[str, Column]) -> splits.Splitter:
        return splits.StratifiedFolds(self.folds)


class Group(StrictModel):
    """Rows with the same value in `column`, such as one card's, stay in one fold."""

    method: Literal["group"]
    column: str
    folds: Folds = 5

    def build(self, columns: dict[str, Column]) -> splits.Splitter:
        column = columns[self.column]
        if column.distinct + column.missing < self.folds:
            raise _refusal(
                f"Column {quoted(self.column)} has {column.distinct} groups, too few for {self.folds} `folds`.",
                code="too_few_groups",
                field="validation.folds",
            )
        return splits.GroupFolds(self.folds)


class Time(StrictModel):
    """Each fold tests on a later stretch of time than it trains on."""

    method: Literal["time"]
    column: str | None = Field(None, description="By default the table's event time, which then stays a feature.")
    folds: int = Field(5, ge=1, le=MAX_FOLDS)
    gap: str | Annotated[float, Field(ge=0)] = Field(
        0, description='How late labels arrive: such as "7d" or "36h", or a number if the column holds numbers.'
    )

    def build(self, columns: dict[str, Column]) -> splits.TimeFolds:
        if self.column is None:
            raise _refusal(
                "No column is plainly the time of each row. Name one in `validation.column`.", field="validation.column"
            )
        name = quoted(self.column)
        kind = columns[self.column].type
        if kind not in ("datetime", "number"):
            raise _refusal(
                f"Time folds need dates or numbers, but column {name} has the type {kind}.", field="validation.column"
            )
        if self.gap in (0, "0", "0d"):
            return splits.TimeFolds(self.folds)
        if kind == "number":
            if isinstance(self.gap, str):
                raise _refusal(
                    f"Column {name} holds numbers, so give `gap` as a number in the same unit.", field="validation.gap"
                )
            return splits.TimeFolds(self.folds, self.gap)
        if (gap := parse_duration(str(self.gap))) is None:
            raise _refusal(
                f'Column {name} holds dates, so give `gap` a unit (s, m, h, d or w), as in "7d".',
                field="validation.gap",
            )
        return splits.TimeFolds(self.folds, gap)


class Holdout(StrictModel):
    """One stratified split. Shares that are left out take what remains, in the ratio 3 : 1 : 1."""

    method: Literal["holdout"]
    train: Share = 0.6
    development: Share = 0.2
    test: Share = 0.2

    @model_validator(mode="after")
    def _fill_in_shares(self) -> Self:
        shares = self.model_dump(exclude={"method"})
        given = sum(share for name, share in shares.items() if name in self.model_fields_set)
        left_out = {name: share for name, share in shares.items() if name not in self.model_fields_set}
        for name, share in left_out.items():
            setattr(self, name, round(max(1 - given, 0) * share / sum(left_out.values()), 9))
        if abs(self.train + self.development + self.test - 1) > 1e-6 or not (self.train and self.test):
            raise ValueError("`train`, `development` and `test` must add up to 1, with some rows to train and test")
        return self

    def build(self, columns: dict[str, Column]) -> splits.Splitter:
        return splits.HoldoutSplit(development_share=self.development, test_share=self.test)


class GivenFolds(StrictModel):
    """Each value of `column` is a fold."""

    method: Literal["column"]
    column: str

    def build(self, columns: dict[str, Column]) -> splits.Splitter:
        column = columns[self.column]
        if column.distinct + bool(column.missing) < 2 or column.distinct > MAX_FOLDS:
            raise _refusal(
                f"Column {quoted(self.column)} has {column.distinct:,} values, but must name 2 to {MAX_FOLDS} folds. "
                "To keep groups together, use the method `group`.",
                field="validation.column",
            )
        return splits.PredefinedFolds()


class NoValidation(StrictModel):
    """Nothing is held out, so the report has no metrics."""

    method: Literal["none"]

    def build(self, columns: dict[str, Column]) -> splits.Splitter:
        return splits.NoFolds()


def _method(value: Any) -> str | None:
    method = value.get("method", "kfold") if isinstance(value, dict) else getattr(value, "method", None)
    return method if isinstance(method, str) else None


Validation = Annotated[
    Annotated[KFold, Tag("kfold")]
    | Annotated[Group, Tag("group")]
    | Annotated[Time, Tag("time")]
    | Annotated[Holdout, Tag("holdout")]
    | Annotated[GivenFolds, Tag("column")]
    | Annotated[NoValidation, Tag("none")],
    Discriminator(
        _method,
        custom_error_type="method",
        custom_error_message="give an object whose `method` is kfold, group, time, holdout, column or none",
    ),
]
