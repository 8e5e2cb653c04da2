"""Compares two versions on rows that neither was trained on."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import BaseModel, Field

from app.core.arrays import Bools, Floats
from app.core.errors import InvalidInputError, NotFoundError, format_list, quoted
from app.core.rounding import merge_rounded
from app.features.encoders import NumberEncoder
from app.registry.documents.metrics import Interval
from app.registry.documents.training_request import EvaluationRequest
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.scoring.predictor import Predictor
from app.tables.parsing.datetimes import parse_instant
from app.tables.table import Table
from app.training.classes import find_label
from app.training.data import TrainingData, load_evaluation_data
from app.training.history.log import ValuesOf
from app.training.targets import SUPERVISED_TASKS

HistoryOf = Callable[[ModelVersion], ValuesOf]  # how a version gets its history features

_refusal = partial(InvalidInputError, code="different_data", field="with")


class Comparison(BaseModel):
    rows: int
    dataset: str = Field(description="The data set that the rows are from, as `NAME@2`.")
    rows_used: str = Field(description="Which rows those are, in words.")
    metrics: dict[str, Interval] = Field(description="This version's value minus the other's.")


def compare_versions(model: ModelVersion, other: ModelVersion, registry: Registry, history_of: HistoryOf) -> Comparison:
    if model.card.lineage.dataset_sha256 == other.card.lineage.dataset_sha256:
        held_out = registry.files.load(model.held_out_file, HeldOut)
        others = registry.files.load(other.held_out_file, HeldOut)
        if (model.card.history or other.card.history) and np.isin(held_out.rows, others.rows).any():
            held_out, others = held_out.shared_with(others), others.shared_with(held_out)  # a warm-up moves the folds
        return _comparison(held_out, others, model, "The rows that both versions held out.")

    for newer, older in _newer_first(model, other, registry):
        if pair := _on_new_rows(newer, older, registry, history_of):
            held_out, others = pair if newer is model else pair[::-1]
            rows_used = f"The rows that {_ref(newer)} held out, less any that {_ref(older)} was trained on."
            return _comparison(held_out, others, newer, rows_used)
    raise _refusal(
        "The two versions were trained on different data, but the newer has no held-out row that is new to the other. "
        "`evaluate` each on other data."
    )


def _comparison(held_out: HeldOut, others: HeldOut, source: ModelVersion, rows_used: str) -> Comparison:
    metrics = {name: Interval(**estimate._asdict()) for name, estimate in held_out.minus(others).items()}
    rows = len(np.unique(held_out.rows))
    if estimated := len(held_out.rows) - rows:
        rows_used += f" The labels of {estimated:,} are estimates, which favour the version that scored them."
    return Comparison(rows=rows, dataset=_dataset_ref(source), rows_used=rows_used, metrics=metrics)


def _newer_first(
    model: ModelVersion, other: ModelVersion, registry: Registry
) -> list[tuple[ModelVersion, ModelVersion]]:
    """By the ends of their data. Where those do not tell, either may have the new rows: likelier the later version."""
    earlier, later = sorted((model, other), key=lambda version: (version.created_at, version.name, version.version))
    earlier_end, later_end = _end_of_data(earlier, registry), _end_of_data(later, registry)
    if earlier_end > later_end:
        return [(earlier, later)]
    if earlier_end < later_end:
        return [(later, earlier)]
    return [(later, earlier), (earlier, later)]


def _on_new_rows(
    newer: ModelVersion, older: ModelVersion, registry: Registry, history_of: HistoryOf
) -> tuple[HeldOut, HeldOut] | None:
    """The newer version's held-out predictions, and the older one's own, for the rows that the older never met."""
    class_order = _class_order(newer, older)
    held_out = registry.files.load(newer.held_out_file, HeldOut)
    if held_out.predictions is None:
        return None
    table = _training_table(newer, registry)
    if table is None:
        message = f"The two versions can only be compared on the rows of {_dataset_ref(newer)}, which was deleted."
        raise _refusal(f"{message} `evaluate` each on other data.", code="dataset_deleted")
    predictor = registry.files.load(older.file, Predictor)
    columns = table.profile.by_name()
    if lacking := [f.name for f in predictor.inputs.features if f.name not in columns and not f.optional]:
        raise _refusal(f"{_ref(older)} needs {format_list(lacking)}, which {_dataset_ref(newer)} lacks.")

    request = EvaluationRequest(dataset=_dataset_ref(newer))
    data = load_evaluation_data(table, predictor, request, None, None, history_of(older))
    is_new = ~_was_trained_on(data, registry.files.load(older.held_out_file, HeldOut))
    if (time := older.report.event_time) in columns and columns[time].type in ("datetime", "number"):
        # A later row is new, even if it looks like an old one.
        is_new |= table.series([str(time)])[0].values[data.file_rows] > _end_of_data(older, registry)
    is_kept = np.isin(held_out.rows, data.file_rows[is_new])
    if not is_kept.any():
        return None
    held_out = held_out.take(is_kept)
    output = predictor.model.scoring_output(data.sample.take(np.searchsorted(data.file_rows, held_out.rows)))
    return held_out, held_out.with_output(output[:, class_order] if class_order else output)


def _class_order(newer: ModelVersion, older: ModelVersion) -> list[int]:
    """Where each of the newer version's classes stands among the older one's. Refuses versions of different things."""
    new, old = newer.card, older.card
    if not {new.task, old.task} <= {*SUPERVISED_TASKS}:
        raise _refusal("The two versions were trained on different data. `evaluate` each on the same data.")
    found = [find_label(label, old.classes) for label in new.classes] if old.classes else []
    order = [index for index in found if index is not None]
    is_alike = (new.task, new.target) == (old.task, old.target) and len(new.classes) == len(old.classes) == len(
        {*order}
    )
    if is_alike and new.positive_label is not None:
        is_alike = old.classes[order[new.classes.index(new.positive_label)]] == old.positive_label
    if not is_alike:
        message = f"The two versions differ in their target {quoted(new.target)}, its classes or its positive label."
        raise _refusal(message, code="not_comparable")
    return order


def _was_trained_on(data: TrainingData, trained: HeldOut) -> Bools:
    """Whatever its class was then, since a late chargeback changes that, and also as training rounded its numbers."""
    sample = data.sample
    rounded: Floats = sample.x.copy()
    history_features = data.history.feature_names if data.history else ()
    for position, feature in enumerate(data.schema.features):
        if type(feature) is NumberEncoder and feature.name not in history_features:
            rounded[:, position] = merge_rounded(rounded[:, position])
    was_trained_on = np.zeros(len(sample), bool)
    for x in (sample.x, rounded):
        for y in [np.broadcast_to(index, len(sample)) for index in range(sample.classes)] or [sample.y]:
            was_trained_on |= np.isin(replace(data, sample=replace(sample.with_x(x), y=y)).hashes, trained.hashes)
    if data.history and sample.keys is not None and was_trained_on.any():  # its warm-up taught it, through history
        was_trained_on |= sample.keys < sample.keys[was_trained_on].min()
    return was_trained_on


def _training_table(version: ModelVersion, registry: Registry) -> Table | None:
    try:
        return registry.datasets.training_table(version.card)
    except NotFoundError:
        return None


def _end_of_data(version: ModelVersion, registry: Registry) -> float:
    """The last event time in its data set, as that is stored. NaN if it is not known."""
    table = _training_table(version, registry)
    column = table.profile.by_name().get(version.report.event_time or "") if table else None
    if column is None or column.max is None:
        return np.nan
    return (parse_instant(column.max, "ymd") or np.nan) if isinstance(column.max, str) else column.max


def _ref(version: ModelVersion) -> str:
    return f"{version.name}@{version.version}"


def _dataset_ref(version: ModelVersion) -> str:
    return f"{version.card.lineage.dataset}@{version.card.lineage.dataset_version}"
