"""Answers MLflow's scoring payloads, by rewriting them as the rows that `predict` reads."""

from collections.abc import Sequence
from typing import Annotated, Any

from msgspec import Meta

from app.api.protocols.outputs import output_arrays, select_output
from app.api.protocols.payload import read_payload
from app.core.errors import FieldError, InvalidInputError, format_list, quoted
from app.scoring.request_errors import body_errors, raise_all
from app.scoring.rows import ParsedRows, Row, RowReader, Scalar
from app.scoring.scorer import Scorer
from app.scoring.threads import run, run_parser
from app.scoring.wire import WireStruct, encode_json
from app.tables.profile import Notice, Value

MAX_INLINE_BYTES = 1 << 16  # a payload is parsed twice, so less of it fits in a millisecond
_FORMS = ("dataframe_split", "dataframe_records", "instances", "inputs")
_REMEDY = "Send JSON with exactly one of `dataframe_split`, `dataframe_records`, `instances` and `inputs`."
_REMEDY_IF_EMPTY = "Send at least one."

Columns = dict[str, list[Any] | Scalar]
RowsOrColumns = Annotated[
    list[Row | Scalar] | Columns | None, Meta(description="An array of rows, or an object of columns by their names.")
]


class DataframeSplit(WireStruct, forbid_unknown_fields=True):
    """A table as pandas writes it with `orient="split"`."""

    data: Annotated[list[list[Any]], Meta(description="An array of values for each row.")]
    columns: Annotated[list[str | int] | None, Meta(description="By default, the model's features in order.")] = None
    index: Annotated[Any, Meta(description="Ignored.")] = None


class InvocationParams(WireStruct, forbid_unknown_fields=True):
    predict_method: Annotated[str, Meta(description="The output to answer with, such as `predict_proba`.")] = "predict"


class InvocationRequest(WireStruct, forbid_unknown_fields=True):
    """Exactly one of `dataframe_split`, `dataframe_records`, `instances` and `inputs`."""

    dataframe_split: DataframeSplit | None = None
    dataframe_records: Annotated[list[Row] | None, Meta(description="Rows, as for `predict`.")] = None
    instances: RowsOrColumns = None
    inputs: RowsOrColumns = None
    params: InvocationParams | None = None


class InvocationResponse(WireStruct):
    """The output that `predict_method` names."""

    predictions: Annotated[list[Value | list[float] | None], Meta(description="One for each row.")]
    model: str
    version: int
    warnings: list[Notice]
    classes: Annotated[list[Value] | None, Meta(description="For a classifier: the columns of `predict_proba`.")] = None


async def invoke(scorer: Scorer, body: bytes) -> tuple[bytes, int]:
    """The `InvocationResponse` to an `InvocationRequest`, both as JSON, and the number of rows."""
    rows, params = await run_parser(_read_request, scorer, body, inline=len(body) <= MAX_INLINE_BYTES)
    return await run(_answer, scorer, rows, params.predict_method, inline=len(rows.cells) <= scorer.max_inline_cells)


def _read_request(scorer: Scorer, body: bytes) -> tuple[ParsedRows, InvocationParams]:
    try:
        request = read_payload(body, InvocationRequest, _REMEDY)
    except InvalidInputError:
        if isinstance(document := read_payload(body, object, _REMEDY), dict):
            raise_all(body_errors(document, InvocationRequest, _REMEDY))
        raise
    forms = [name for name in _FORMS if getattr(request, name) is not None]
    if not forms:
        raise InvalidInputError(_REMEDY, code="missing_field")
    if len(forms) > 1:
        raise InvalidInputError(_REMEDY, code="conflicting_fields", errors=[FieldError(f, _REMEDY) for f in forms])

    reader = scorer.reader
    field = forms[0]
    rows: Sequence[Row]
    match getattr(request, field):
        case DataframeSplit() as split:
            field = "dataframe_split.data"
            reader.check_count(len(split.data), _REMEDY_IF_EMPTY, field)
            rows = _rows_of_split(split, scorer.predictor.inputs.names)
        case dict() as columns:
            rows = _rows_of_columns(columns, reader, field)
        case items:
            reader.check_count(len(items), _REMEDY_IF_EMPTY, field)
            rows = [item if isinstance(item, dict | list) else [item] for item in items]
    return reader.read_rows(rows, f"{field}.{{index}}"), request.params or InvocationParams()


def _rows_of_split(split: DataframeSplit, features: list[str]) -> Sequence[Row]:
    names = [str(column) for column in split.columns or []]
    is_unnamed = split.columns == list(range(len(names))) and not set(features) <= set(names)  # pandas counts from 0
    if not names or names == features or is_unnamed:
        return split.data
    if repeated := [name for name in features if names.count(name) > 1]:
        message = f"`columns` names {format_list(repeated)} more than once."
        raise InvalidInputError(message, code="duplicate_column", field="dataframe_split.columns")
    raise_all(
        InvalidInputError(
            f"Row {index} has {len(row):,} values, but `columns` names {len(names):,}.",
            code="wrong_length",
            field=f"dataframe_split.data.{index}",
        )
        for index, row in enumerate(split.data)
        if len(row) != len(names)
    )
    return [dict(zip(names, row, strict=True)) for row in split.data]


def _rows_of_columns(columns: Columns, reader: RowReader, field: str) -> Sequence[Row]:
    """A single value stands for a column of one row."""
    lists = {name: values if isinstance(values, list) else [values] for name, values in columns.items()}
    count = max(map(len, lists.values()), default=0)
    reader.check_count(count, _REMEDY_IF_EMPTY, field)
    raise_all(
        InvalidInputError(
            f"The column {quoted(name)} has {len(values):,} of the {count:,} values.",
            code="wrong_length",
            field=f"{field}.{name}",
        )
        for name, values in lists.items()
        if len(values) != count
    )
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _answer(scorer: Scorer, rows: ParsedRows, method: str) -> tuple[bytes, int]:
    predictor = scorer.predictor
    arrays = output_arrays(predictor, scorer.with_history(scorer.reader.matrix(rows.cells)))
    predictions = select_output(arrays, method, field="params.predict_method").tolist()
    response = InvocationResponse(predictions, scorer.key.name, scorer.key.version, rows.warnings)
    if predictor.task == "classification":
        response.classes = list(predictor.labels)
    return encode_json(response), len(predictions)
