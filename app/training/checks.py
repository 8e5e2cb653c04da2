"""Checks of a request against a data set's profile, which training and evaluation share."""

from collections.abc import Mapping, Sequence

from app.core.errors import FieldError, InvalidInputError, did_you_mean, format_list, quoted
from app.registry.documents.training_request import EvaluationRequest
from app.tables.profile import Column

ColumnsByField = Mapping[str, Sequence[str | None]]


def check_columns(field: str, names: Sequence[str | None], columns: Mapping[str, Column]) -> None:
    check_fields_name_columns({field: names}, columns)


def check_fields_name_columns(named: ColumnsByField, columns: Mapping[str, Column]) -> None:
    """Refuses with every field that names a column which the data set lacks."""
    errors = []
    for field, names in named.items():
        if unknown := [name for name in names if name is not None and name not in columns]:
            message = (
                f"`{field}`: the data set has no column {format_list(unknown)}. {did_you_mean(unknown[0], columns)}"
            )
            errors.append(FieldError(field, message))
    if errors:
        raise InvalidInputError(" ".join(error.message for error in errors), code="unknown_column", errors=errors)


def evaluation_columns(request: EvaluationRequest) -> dict[str, list[str | None]]:
    """The columns that say how rows are counted, by the field that names them."""
    top_k = request.precision_at_k
    return {"weight_column": [request.weight_column], "precision_at_k": [top_k.day, top_k.entity] if top_k else []}


def check_evaluation_request(request: EvaluationRequest, columns: Mapping[str, Column], classes: int) -> None:
    check_fields_name_columns(evaluation_columns(request), columns)
    if request.weight_column is not None:
        weight = columns[request.weight_column]
        if weight.type != "number" or weight.missing or float(weight.min or 0) < 0 or not weight.max:
            raise InvalidInputError(
                f"`weight_column` {quoted(weight.name)} must hold numbers, none blank or negative and not all zero.",
                code="wrong_type",
                field="weight_column",
            )
    if request.precision_at_k:
        day = columns[request.precision_at_k.day]
        if day.type != "datetime" and not day.whole:
            raise InvalidInputError(
                f"`precision_at_k.day` {quoted(day.name)} must hold dates or whole day numbers.",
                code="wrong_type",
                field="precision_at_k.day",
            )
    errors = [
        FieldError(field, f"`{field}` needs a target with two classes.")
        for field in ("base_rate", "precision_at_k", "positive_label")
        if classes != 2 and getattr(request, field, None) is not None
    ]
    if errors:
        raise InvalidInputError(errors[0].message, code="needs_two_classes", errors=errors)
