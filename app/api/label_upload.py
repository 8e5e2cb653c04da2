"""The body of a label post: `{"labels": [...]}`, or a file."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import msgspec
from pydantic import ValidationError

from app.api.validation import MAX_ERRORS, validate
from app.core.errors import InvalidInputError, TooLargeError
from app.decisions.labels import Label, LabelOptions, LabelResult, Labels, apply_label_file, apply_labels
from app.registry.names import event_id_text
from app.registry.registry import Registry
from app.settings import MEGABYTE
from app.strict import StrictModel
from app.tables.readers.formats import is_compressed

MAX_SMALL_BYTES = 16_384  # some hundreds of labels, which take a few milliseconds of Python

_LABELS_JSON_START = re.compile(rb'\s*\{\s*("labels"|\})')  # other JSON is a file of records


class _RawLabels(msgspec.Struct, forbid_unknown_fields=True):
    """`Labels` with each entry still as JSON, which takes a tenth of the memory."""

    labels: list[msgspec.Raw]


class _LabelsByPosition(StrictModel):
    """Some entries of `Labels`. Their errors have the same paths as in the whole list."""

    labels: dict[int, Label]


def is_small(upload: Path) -> bool:
    return upload.stat().st_size <= MAX_SMALL_BYTES and not is_compressed(upload)


def apply_upload(name: str, upload: Path, options: LabelOptions, registry: Registry) -> LabelResult:
    """`upload` must lie in a scratch folder, which also takes the working files."""
    with upload.open("rb") as file:
        is_file = options.format or not _LABELS_JSON_START.match(file.peek(1).removeprefix(BOM_UTF8))
    if is_file:
        return apply_label_file(name, upload, options, registry)
    if upload.stat().st_size > registry.settings.max_request_mb * MEGABYTE:
        raise TooLargeError(
            "The JSON is over ODDSMITH_MAX_REQUEST_MB. Send the labels as a CSV file.", code="body_too_large"
        )
    labels = _read_json(upload.read_bytes().removeprefix(BOM_UTF8))
    return apply_labels(name, ((event_id_text(entry.event_id), entry.label) for entry in labels), registry)


def _read_json(body: bytes) -> Iterator[Label]:
    """Validates the whole body, and then gives its entries one at a time."""
    try:
        entries = msgspec.json.decode(body, type=_RawLabels).labels
    except (ValueError, RecursionError):  # read it again, to say what is wrong
        return iter(validate(Labels, parse_json(body)).labels)
    faulty = {}
    for position, raw in enumerate(entries):
        entry = parse_json(bytes(raw))
        try:
            Label.model_validate(entry)
        except ValidationError:
            faulty[position] = entry
            if len(faulty) == MAX_ERRORS:
                break
    validate(_LabelsByPosition, {"labels": faulty})
    return (Label.model_validate(parse_json(bytes(raw))) for raw in entries)


def parse_json(text: bytes) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInputError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
