"""Answers MLflow's scoring payloads, by rewriting them as the rows that `predict` reads."""

from collections.abc import Sequence
from typing import Any

import msgspec

from app.api.protocols.outputs import chosen, outputs
from app.api.protocols.payload import read_payload
from app.core.errors import InvalidInputError, listed, quoted
from app.scoring.rows import ParsedRows, RowReader, Scalar
from app.scoring.scorer import Scorer, parse, run

INLINE_BYTES = 1 << 16  # a payload is parsed twice, so less of it fits in a millisecond
_REMEDY = "Send JSON with exactly one of `dataframe_split`, `dataframe_records`, `instances` and `inputs`."

_Row = dict[str, Any] | list[Any]
_Columns = dict[str, list[Any] | Scalar]


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    data: list[list[Any]]
    columns: list[str | int] | None = None
    index: msgspec.Raw = msgspec.Raw()


class _Params(msgspec.Struct, forbid_unknown_fields=True):
    predict_method: str = "predict"


class _Payload(msgspec.Struct, forbid_unknown_fields=True):
    dataframe_split: _Split | None = None
    dataframe_records: list[_Row] | None = None
    instances: list[_Row | Scalar] | _Columns | None = None
    inputs: list[_Row | Scalar] | _Columns | None = None
    params: _Params | None = None


async def invoke(scorer: Scorer, body: bytes) -> tuple[bytes, int]:
    """The JSON answer to a request's body, and how many rows it had."""
    rows, params = await parse(len(body) <= INLINE_BYTES, _read, scorer, body)
    return await run(len(rows.cells) <= scorer.inline_cells, _answer, scorer, rows, params.predict_method)


def _read(scorer: Scorer, body: bytes) -> tuple[ParsedRows, _Params]:
    payload, reader = read_payload(body, _Payload, _REMEDY), scorer.reader
    forms = (payload.dataframe_split, payload.dataframe_records, payload.instances, payload.inputs)
    rows: Sequence[_Row]
    match [form for form in forms if form is not None]:
        case [_Split() as split]:
            _check_count(reader, split.data)
            rows = _split_rows(split, scorer.predictor.schema.names)
        case [dict() as columns]:
            rows = _column_rows(columns, reader)
        case [list() as items]:
            _check_count(reader, items)
            rows = [item if isinstance(item, dict | list) else [item] for item in items]
        case _:
            raise InvalidInputError(_REMEDY)
    return reader.read(msgspec.json.encode({"rows": rows})), payload.params or _Params()


def _check_count(reader: RowReader, rows: list[Any]) -> None:
    reader.check_count(len(rows), "Send at least one.")


def _split_rows(split: _Split, features: list[str]) -> Sequence[_Row]:
    names = [str(column) for column in split.columns or []]
    is_unnamed = split.columns == list(range(len(names))) and not set(features) <= set(names)  # pandas counts from 0
    if not names or names == features or is_unnamed:
        return split.data
    if repeated := [name for name in features if names.count(name) > 1]:
        raise InvalidInputError(f"`columns` names {listed(repeated)} more than once.")
    for index, row in enumerate(split.data):
        if len(row) != len(names):
            raise InvalidInputError(f"Row {index} has {len(row):,} values, but `columns` names {len(names):,}.")
    return [dict(zip(names, row, strict=True)) for row in split.data]


def _column_rows(columns: _Columns, reader: RowReader) -> Sequence[_Row]:
    lists = {name: values if isinstance(values, list) else [values] for name, values in columns.items()}
    _check_count(reader, longest := max(lists.values(), key=len, default=[]))
    for name, values in lists.items():
        if len(values) != len(longest):
            raise InvalidInputError(f"The column {quoted(name)} has {len(values):,} of the {len(longest):,} values.")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _answer(scorer: Scorer, rows: ParsedRows, method: str) -> tuple[bytes, int]:
    predictor, (name, version, _) = scorer.predictor, scorer.entry
    predictions = chosen(outputs(predictor, scorer.reader.matrix(rows.cells)), method).tolist()
    answer = {"predictions": predictions, "model": name, "version": version, "warnings": rows.warnings}
    if predictor.task == "classification":
        answer["classes"] = predictor.labels
    return msgspec.json.encode(answer), len(predictions)
