"""Erases the events in which a field has some value, and finds whatever else still holds that value."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from pydantic import BaseModel, Field, field_validator

from app.decisions.entities import has_value
from app.features.encoders import key_text
from app.registry.audit import audit
from app.registry.documents.rules import Text
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.registry.storage.model_file import texts_in
from app.rules.fields import to_number, with_id
from app.strict import StrictModel

ALL = 2**31 - 1


class ErasureRequest(StrictModel):
    field: Annotated[Text, Field(min_length=1, description="A field of the rows, or `event_id`.")]
    value: Text | int

    @field_validator("value")
    @classmethod
    def _check_value(cls, value: str | int) -> str | int:
        if not key_text(value):
            raise ValueError("give a value that is not blank")
        return value


class Erasure(BaseModel):
    """What was erased, and what still holds the value, in any field and any case."""

    erased: int = Field(description="Events, of all models.")
    erased_by_model: dict[str, int]
    datasets: list[str]
    models: list[str] = Field(description="Versions, such as one that has it as a category's level.")
    lists: list[str]
    rules: list[str] = Field(description="Revisions, as `MODEL@REVISION`.")
    other_events: dict[str, int] = Field(description="By model: those with it in another field, or in a review's note.")
    files: list[str] = Field(description="Those in the data directory that hold it, if only within a longer value.")
    pending: bool = Field(description="A long reader kept erased rows in the database's files. Repeat the call later.")


def erase(request: ErasureRequest, registry: Registry) -> Erasure:
    value = key_text(request.value)
    # As a word of its own, and also as JSON escapes it. RE2 and Python read this alike.
    spellings = {value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
    words = "|".join(re.sub(r"([^\w\s\x80-\U0010ffff])", r"\\\1", text) for text in spellings)
    word = re.compile(f"(?i)(^|[^a-z0-9])({words})([^a-z0-9]|$)")
    models = registry.models.versions(
        [(model.name, number) for model in registry.models.page(0, ALL)[0] for number in model.versions]
    )

    id_fields = {model.name: model.card.history.id for model in models if model.card.history}
    keys = []
    erased, others = Counter[str](), Counter[str]()
    for key, model, event_id, row, note in registry.search.mentioning(value):
        if has_value(with_id(msgspec.json.decode(row), event_id, id_fields.get(model)), request.field, value):
            keys.append(key)
            erased[model] += 1
        elif word.search(f"{event_id} {row} {note or ''}"):
            others[model] += 1
    registry.search.erase(keys, audit("value.erase", request.field, after={"events": dict(erased)}))

    datasets = dict(_datasets_with(word, request.field, value, registry))
    versions = dict(_versions_with(word, models, registry))
    items = registry.search.list_items(value)
    revisions = registry.search.rule_revisions()
    stale = re.compile(b"|".join(re.escape(text.encode().lower()) for text in spellings))
    is_scrubbed, database_files = registry.database.dialect.scrub(stale)
    files = [*datasets.values(), *versions.values(), *database_files]
    data_dir = registry.settings.data_dir.resolve()
    return Erasure(
        erased=len(keys),
        erased_by_model=erased,
        datasets=list(datasets),
        models=list(versions),
        lists=sorted({name for name, own, reason in items if word.search(f"{own} {reason or ''}")}),
        rules=[
            f"{revision.model}@{revision.revision}"
            for revision in revisions
            if any(word.search(rule.model_dump_json()) for rule in revision.rules)
        ],
        other_events=others,
        pending=not is_scrubbed,
        files=[str(path.relative_to(data_dir) if path.is_relative_to(data_dir) else path) for path in files],
    )


def _datasets_with(word: re.Pattern[str], field: str, value: str, registry: Registry) -> Iterator[tuple[str, Path]]:
    for dataset in registry.datasets.page(0, ALL)[0]:
        table = registry.datasets.table(dataset)
        if table.holds(word.pattern, field, to_number(value)):
            yield f"{dataset.name}@{dataset.version}", table.path


def _versions_with(word: re.Pattern[str], models: list[ModelVersion], registry: Registry) -> Iterator[tuple[str, Path]]:
    for model in models:
        path = registry.files.path(model.file)
        if any(map(word.search, texts_in(path))):
            yield f"{model.name}@{model.version}", path
