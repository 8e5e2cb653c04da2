"""Labelled events as a data set."""

import csv
import math
from typing import Any

import msgspec
from pydantic import Field

from app.core.errors import InvalidInputError, listed
from app.registry.events import Selection
from app.registry.files import file_sha256
from app.registry.names import Name
from app.registry.registry import Registry
from app.registry.tables import Dataset, Event
from app.scoring.predictor import Predictor
from app.tables.datetimes import spell_instant
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.schema import Feature
from app.tables.values import shown, spelling
from app.training.strict import Strict


class ExportRequest(Strict):
    dataset: Name
    columns: list[str] = Field([], description="More fields of the events' rows, or `decided_at`, to have as columns.")


def export_events(window: Selection, request: ExportRequest, registry: Registry) -> Dataset:
    """The event's id, the live version's features, the policy's amount, and the label under the target's name."""
    predictor: Predictor = registry.files.load(registry.models.get(window.model).file)
    features = {feature.name: feature for feature in predictor.schema.features}
    policy = registry.policies.in_force(window.model)
    names = dict.fromkeys(
        ["event_id", *features, policy.rule["amount_column"] if policy else None, *request.columns, predictor.target]
    )
    header = [name for name in names if name is not None]
    types = {"event_id": "id"} | {name: feature.type for name, feature in features.items()}
    if all(isinstance(label, str) for label in predictor.labels):
        types[str(predictor.target)] = "category"

    with registry.files.scratch() as folder:
        upload, parquet, rows, seen = folder / "upload", folder / "table.parquet", 0, set()
        with upload.open("w", encoding="utf-8", newline="") as file:
            (writer := csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL)).writerow(header)
            columns = Event.event_id, Event.at, Event.row, Event.label
            for event_id, at, text, label in registry.events.scan(window, *columns, oldest_first=True):
                own = {"event_id": event_id, "decided_at": spell_instant(at), predictor.target: label}
                row = msgspec.json.decode(text) | {name: value for name, value in own.items() if name not in features}
                writer.writerow([_cell(row.get(name), features.get(name)) for name in header])
                rows += 1
                seen |= row.keys()
        if not rows:
            raise InvalidInputError("No event in this window is labelled. Post labels first.")
        if unknown := [name for name in request.columns if name not in seen]:
            raise InvalidInputError(f"`columns`: no labelled event has the field {listed(unknown)}.")
        overrides = [f"{name}:{kind}" for name, kind in types.items()]
        options = ReadOptions(types=overrides, format="tsv", encoding="utf-8", decimal=".", skip_rows=0)
        return registry.datasets.add(
            request.dataset, parquet, ingest(upload, parquet, options, registry.settings), file_sha256(upload)
        )


def _cell(value: Any, feature: Feature | None) -> str:
    """Spelt so that reading it back gives what the model was given."""
    if value is None or isinstance(value, list | dict):
        return ""
    if feature is None or feature.type == "number":
        return spelling(value)
    try:
        cell = feature.cell(value)
    except ValueError:  # an earlier version took this field differently
        return ""
    if math.isnan(cell):
        return ""
    if feature.type == "category":
        return spelling(value) if cell == feature.unseen else feature.levels[int(cell)]
    return spelling(shown(cell, feature.type))
