"""Reads a stored table as the labelled rows that a plan asks for."""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import Ints
from app.core.errors import listed, quoted
from app.core.sample import Sample
from app.tables.profile import Notice, Value
from app.tables.schema import Feature, Schema
from app.tables.table import Series, Table
from app.tables.values import shown, spelling
from app.training.plan import Plan, find_label


@dataclass(frozen=True)
class Examples:
    sample: Sample
    schema: Schema
    labels: tuple[Value, ...]
    typical_row: tuple[Value | None, ...]
    warnings: list[Notice]


def load_examples(table: Table, plan: Plan) -> Examples:
    request = plan.request
    target, *columns = table.series([request.target, *plan.features])
    warnings = []
    if blank := target.column.missing:
        labelled = ~np.isnan(target.values)
        target, *columns = (series._replace(values=series.values[labelled]) for series in (target, *columns))
        message = f"{blank:,} rows have no {quoted(request.target)} and were left out."
        warnings.append(Notice(code="missing_labels", message=message))

    stored, y, counts = np.unique(target.values, return_inverse=True, return_counts=True)
    labels = tuple(_value(target, value) for value in stored)
    if rare := [label for label, count in zip(labels, counts, strict=True) if count < request.validation.folds]:
        message = (
            f"The class {listed(rare)} has fewer rows than there are folds, so its figures say little. "
            "Collect more rows of it, or merge it with another class."
        )
        warnings.append(Notice(code="rare_class", message=message))

    schema = Schema(tuple(map(Feature.of, columns)))
    positive = _positive(request.positive_label, labels, counts)
    sample = Sample(schema.matrix(columns), schema.levels, y, np.ones(len(y)), len(labels), positive)
    return Examples(sample, schema, labels, tuple(map(_typical, columns)), warnings)


def _value(series: Series, stored: float) -> Value:
    return series.texts[int(stored)] if series.texts else shown(stored, series.column.type)


def _positive(wanted: Value | None, labels: tuple[Value, ...], counts: Ints) -> int | None:
    if len(labels) != 2:
        return None
    if wanted is None:
        wanted = next((label for label in labels if spelling(label) in ("1", "true")), None)
    return int(counts[1] <= counts[0]) if wanted is None else find_label(wanted, labels)


def _typical(series: Series) -> Value | None:
    """The commonest level, or a middling value."""
    known = series.values[~np.isnan(series.values)]
    if not len(known):
        return None
    if series.texts:
        return _value(series, float(np.bincount(known.astype(np.intp)).argmax()))
    some = np.sort(known[:: 1 + len(known) // 1000])
    return _value(series, some[len(some) // 2])
