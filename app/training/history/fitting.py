"""From a plan and the table's columns to a model's `History`, and the encoders on both sides of it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.core.arrays import Ints
from app.features.encoders import CategoryEncoder, Encoder, KeyEncoder, NumberEncoder, NumericDateEncoder, fit_encoder
from app.features.history.history import History, amount_unit
from app.features.numeric_dates import to_seconds
from app.features.schema import Schema
from app.tables.profile import TEXT_TYPES
from app.tables.table import Series
from app.training.history.candidates import CAPPED
from app.training.history.plan import HistoryPlan

STRAY_SHARE = 0.005  # of the rows at each end, which may have mistyped times
MAX_STRAY_STRETCH = 0.05  # those are believed if they lengthen the log by no more than this share

Columns = Mapping[str, Series]


class WarmUp(NamedTuple):
    end: float  # rows before this time are not trained on
    seconds: float
    rows: int  # the labelled ones
    features: int  # how many it is for

    def limits(self, history: History) -> dict[str, float]:
        """The caps of the features that have one."""
        return {feature.name: self.seconds for feature in history.features if feature.kind in CAPPED}


def fit_history(plan: HistoryPlan, features: list[str], columns: Columns, labelled: Ints) -> tuple[History, WarmUp]:
    """With every candidate feature. So far its `inputs` are only the events' columns."""
    time = columns[plan.time]
    times = to_seconds(time.values, plan.notation) if plan.notation else time.values
    first, start, end, last = np.nanquantile(times, [0, STRAY_SHARE, 1 - STRAY_SHARE, 1]).tolist()
    slack = MAX_STRAY_STRETCH * (end - start)
    start = first if start - first <= slack else start
    end = last if last - end <= slack else end
    candidates, seconds = plan.candidates(end - start)

    inputs = {name: _input_encoder(plan, name, columns, name in features) for name in plan.event_columns}
    label_time = plan.request.label_time
    history = History(
        inputs=Schema(tuple(inputs.values())),
        feature_names=tuple(feature.name for feature in candidates),
        id=plan.id,
        time=plan.time,
        entities=plan.request.keys,
        amount=plan.amount,
        label_delay=plan.request.delay_seconds,
        amount_unit=amount_unit(columns[plan.amount].values) if plan.amount else 1.0,
        notation=plan.notation,
        label_time=fit_encoder(columns[label_time]) if label_time and columns[label_time].column.distinct else None,
    )
    cold_rows = int(np.count_nonzero(times[labelled] < start + seconds))
    return history, WarmUp(start + seconds, seconds, cold_rows, len(candidates))


def fit_schema(history: History, features: list[str], columns: Columns) -> Schema:
    """What the model sees: the row's own features, and then history's."""
    inputs = {encoder.name: encoder for encoder in history.inputs.features}
    encoders = []
    for name in features:
        series = columns[name]
        encoder = inputs.get(name) or fit_encoder(series)
        if isinstance(encoder, KeyEncoder):  # read as ids, whose spellings stay apart as a key's do
            encoder = CategoryEncoder.fit(series._replace(column=series.column.model_copy(update={"type": "id"})))
        encoders.append(encoder)
    return Schema((*encoders, *map(NumberEncoder, history.feature_names)))


def with_inputs(history: History, schema: Schema, column_order: list[str]) -> History:
    """Adds the model's own features to the events' columns."""
    features = (feature for feature in schema.features if feature.name not in history.feature_names)
    encoders = {encoder.name: encoder for encoder in (*features, *history.inputs.features)}
    return replace(history, inputs=Schema(tuple(encoders[name] for name in column_order if name in encoders)))


def _input_encoder(plan: HistoryPlan, name: str, columns: Columns, is_feature: bool) -> Encoder:
    if name in plan.keys:
        return KeyEncoder(name, optional=name == plan.id)
    column = columns[name].column
    if name == plan.time and column.type == "number":
        return NumericDateEncoder(name, column.decimal, plan.notation or "unix_s")
    if name in (plan.time, plan.amount) or (is_feature and column.type not in TEXT_TYPES):
        return fit_encoder(columns[name])
    return KeyEncoder(name)
