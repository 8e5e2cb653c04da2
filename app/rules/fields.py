"""The values that rules compare: a row's fields, what a model derives from them, and their types."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from app.core.arrays import Floats
from app.features.encoders import BooleanEncoder, DatetimeEncoder, Encoder, key_text
from app.features.schema import Schema
from app.registry.documents.rules import FieldType
from app.registry.names import NUL
from app.scoring.logged_events import cells_or_blanks
from app.tables.parsing.values import BOOLEANS

SCORE = "score"
CALENDAR_PART = re.compile(r"(.+) \((hour|weekday)\)")
TEXT_TYPES: tuple[FieldType, ...] = ("text", "answer", "id")


class Reading(NamedTuple):
    """How a version reads rows."""

    inputs: Schema
    schema: Schema
    derived: dict[str, tuple[int, tuple[str, ...]]]  # see `derived_outputs`


class Fields:
    """Some rows, read a column at a time. A value that is absent, or not of its field's type, is missing."""

    def __init__(self, rows: Sequence[Mapping[str, Any]], computed: Mapping[str, Floats], reading: Reading) -> None:
        """`computed` has the score and the history features."""
        self.count = len(rows)
        self._rows = rows
        self._computed = computed
        self._inputs, self._schema, self._sources = reading
        self.numbers = cache(self._numbers)
        self.texts = cache(self._texts)

    def _numbers(self, name: str, field_type: FieldType) -> Floats:
        """NaN where it is missing."""
        if name == SCORE or field_type == "history":
            return self._computed.get(name, np.full(self.count, np.nan))
        if field_type == "derived":
            derived = self._derived(name)
            return derived[0] if derived else np.full(self.count, np.nan)
        if field_type == "number":
            return np.array([to_number(row.get(name)) for row in self._rows])
        return cells_or_blanks(encoder_of(name, field_type, self._inputs), [row.get(name) for row in self._rows])

    def _texts(self, name: str) -> list[str]:
        """Empty where it is missing."""
        if derived := self._derived(name):
            codes, levels = derived
            return ["" if math.isnan(code) else levels[int(code)] if levels else "" for code in codes.tolist()]
        values = (row.get(name) for row in self._rows)
        return ["" if isinstance(value, list | dict) else key_text(value).replace(NUL, " ") for value in values]

    def _derived(self, name: str) -> tuple[Floats, Sequence[str]] | None:
        """The values and levels of what the model makes of a field, such as `paid_at (hour)`."""
        schema = self._schema
        if name not in self._sources:
            if not (part := CALENDAR_PART.fullmatch(name)):
                return None
            encoder = DatetimeEncoder(part[1])  # any field has these, whatever the model reads
            position = [output.name for output in encoder.outputs].index(name)
            cells = cells_or_blanks(encoder, [row.get(encoder.name) for row in self._rows])
            return encoder.transform(cells)[position], encoder.outputs[position].levels
        position, sources = self._sources[name]
        cells = np.full((self.count, len(schema.features)), np.nan)
        for index, feature in enumerate(schema.features):
            if feature.name in sources:
                cells[:, index] = cells_or_blanks(feature, [row.get(feature.name) for row in self._rows])
        return schema.transform(cells)[:, position], schema.outputs[position].levels


def derived_outputs(schema: Schema) -> dict[str, tuple[int, tuple[str, ...]]]:
    """Each output that is not a field itself, with its position and the fields that it is made of."""
    sources: dict[str, tuple[str, ...]] = {o.name: (f.name,) for f in schema.features for o in f.outputs}
    sources |= {output.name: (joint.first, joint.second) for joint in schema.joints for output in joint.outputs}
    return {o.name: (i, sources[o.name]) for i, o in enumerate(schema.outputs) if o.name not in schema.names}


def encoder_of(name: str, field_type: FieldType, inputs: Schema) -> Encoder:
    """For a boolean or a datetime. The model's own knows the order of its dates."""
    own = (feature for feature in inputs.features if (feature.name, feature.type) == (name, field_type))
    return next(own, BooleanEncoder(name) if field_type == "boolean" else DatetimeEncoder(name))


def with_id(row: Mapping[str, Any], event_id: str, id_column: str | None) -> dict[str, Any]:
    """The row with its event's id, which a backend sends beside it. `id_column` is that of the model's history."""
    return {"event_id": event_id, **row, **({id_column: event_id} if id_column else {})}


def to_number(value: object) -> float:
    """A backend may send an extra field's number as text."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, int | float | str) and not isinstance(value, bool) and math.isfinite(float(value)):
            return float(value)
    return math.nan


def comparable(text: str, field_type: FieldType) -> str:
    """Equal for the texts that are one value of this type."""
    if field_type == "id":
        return text
    folded = text.casefold()
    return str(BOOLEANS[folded]) if field_type == "answer" and folded in BOOLEANS else folded
