"""The history features that rules name, which the model need not use."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from app.core.arrays import Floats
from app.features.encoders import KeyEncoder, key_cells
from app.features.history.history import History
from app.features.history.names import Feature, parse_feature
from app.features.schema import Schema


def find_feature(name: str) -> Feature | None:
    """What the name stands for, whichever its entity is."""
    return parse_feature(name, (name[:position] for position, letter in enumerate(name) if letter == "."))


def columns_of(feature: Feature, history: History) -> tuple[str, ...]:
    """Those of its entity."""
    declared = dict(zip(history.entity_names, history.entities, strict=True))
    return declared.get(feature.entity) or tuple(feature.entity.split("+"))


def extend(history: History, names: Iterable[str]) -> History:
    """With these features last. It shares the model's index, unless it adds an entity or a counted column."""
    features = [feature for name in names if name not in history.feature_names and (feature := find_feature(name))]
    if not features:
        return history
    entities = tuple(dict.fromkeys([*history.entities, *(columns_of(feature, history) for feature in features)]))
    extended = replace(history, feature_names=(*history.feature_names, *(f.name for f in features)), entities=entities)
    encoders = {encoder.name: encoder for encoder in history.inputs.features if encoder.name in history.event_columns}
    return replace(extended, inputs=Schema(tuple(encoders.get(n) or KeyEncoder(n) for n in extended.event_columns)))


def event_columns(
    own: History, extended: History, cells: Floats, rows: Sequence[Mapping[str, Any]]
) -> dict[str, Floats]:
    """The cells of `extended`'s columns, for rows whose `cells` are those of the model's `own` history."""
    added = [name for name in extended.event_columns if name not in own.event_columns]
    return own.columns(cells) | {name: key_cells([row.get(name) for row in rows]) for name in added}
