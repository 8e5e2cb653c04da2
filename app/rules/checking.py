"""Checks rules when they are set, so that none can fail, or silently never match, when it meets a payment."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from app.core.errors import FieldError, InvalidInputError, NotFoundError, did_you_mean, quoted
from app.features.encoders import CategoryEncoder, Encoder
from app.features.history.names import NEED_AMOUNT
from app.registry.documents.card import Card
from app.registry.documents.rules import Condition, FieldType, Rule
from app.registry.events import EventFilter
from app.registry.orm import Event, RuleRevision
from app.registry.registry import Registry
from app.rules.fields import SCORE, TEXT_TYPES, derived_outputs
from app.rules.history import columns_of, find_feature
from app.rules.rulebook import read_operand
from app.scoring.predictor import Predictor
from app.tables.parsing.datetimes import parse_timestamp
from app.tables.parsing.types import ID_NAME

ROW_TYPES: tuple[FieldType, ...] = ("number", "datetime", "boolean", *TEXT_TYPES)
SAMPLED_EVENTS = 1000  # the newest, whose extra fields rules may name


def check_rules(name: str, rules: list[Rule], registry: Registry) -> RuleRevision:
    """The revision that they would be, without its number. Raises with every condition that is at fault."""
    model = registry.models.get(name)
    predictor = registry.files.load(model.file, Predictor)
    if predictor.positive is None:
        raise InvalidInputError("Rules need a model of two classes.", code="needs_two_classes")
    known = known_fields(name, model.card, predictor, registry)
    lists = registry.lists.names()
    field_types = {}
    errors = []
    for rule_index, rule in enumerate(rules):
        for index, condition in enumerate(rule.when):
            try:
                field_type = field_types[condition.feature] = _type_of(condition.feature, known, predictor)
                _check_comparison(condition, field_type, predictor, lists)
            except InvalidInputError as error:
                field = f"rules.{rule_index}.when.{index}.{error.errors[0].field}"
                errors.append((error.code, FieldError(field, f"Rule {quoted(rule.name)}: {error}")))
    if errors:
        code, first = errors[0]
        raise InvalidInputError(first.message, code=code, errors=[error for _, error in errors])
    return RuleRevision(model=name, rules=rules, field_types=field_types)


def known_fields(name: str, card: Card, predictor: Predictor, registry: Registry) -> dict[str, FieldType]:
    """Those that the rules in force name, that events hold, that the training data had, or that the model reads."""
    in_force = registry.rules.in_force(name)
    known = dict(_logged_fields(name, registry))
    known |= {field: kind for field, kind in (in_force.field_types if in_force else {}).items() if kind in ROW_TYPES}
    with suppress(NotFoundError):
        for column in registry.datasets.get(f"{card.lineage.dataset}@{card.lineage.dataset_version}").profile.columns:
            if column.name != card.target and column.distinct:
                known[column.name] = "text" if column.type == "category" else column.type
    for field, kind in known.items():
        if kind in ("text", "number") and ID_NAME.search(field):
            known[field] = "id"
    known |= {encoder.name: _type_of_input(encoder) for encoder in predictor.inputs.features}
    parts = [f"{field} ({part})" for field in known if known[field] == "datetime" for part in ("hour", "weekday")]
    for field in (*parts, *derived_outputs(predictor.schema)):
        known[field] = "text" if field.endswith("(weekday)") else "derived"
    return known | {"event_id": known.get("event_id", "id"), SCORE: "number"}


def _logged_fields(name: str, registry: Registry) -> Iterator[tuple[str, FieldType]]:
    seen = defaultdict[str, set[FieldType]](set)
    for (row,) in registry.events.scan(EventFilter(name), Event.row, SAMPLED_EVENTS):
        for field, value in msgspec.json.decode(row).items():
            match value:
                case bool() | "true" | "false":
                    seen[field].add("boolean")
                case str() if re.fullmatch(r"-?(0|[1-9][0-9]{0,9})(\.[0-9]+)?", value):
                    seen[field].add("number")
                case int() | float():
                    seen[field].add("number")
                case str() if value:
                    seen[field].add("datetime" if value[4:5] == "-" and parse_timestamp(value) else "text")
    return ((field, types.pop() if len(types) == 1 else "text") for field, types in seen.items())


def _type_of_input(encoder: Encoder) -> FieldType:
    if isinstance(encoder, CategoryEncoder):
        return "id" if encoder.matching == "exact" else "answer" if encoder.matching == "yes_no" else "text"
    return "id" if encoder.type == "category" else encoder.type  # a key of history


def _type_of(name: str, known: Mapping[str, FieldType], predictor: Predictor) -> FieldType:
    if name in known:
        return known[name]
    history = predictor.history
    feature = find_feature(name)
    hint = "A field is known if the training data had it, or if one of the newest events does."
    if feature and not history:
        problem = f"{quoted(name)} needs a model with `history`."
    elif feature and history:
        lacking = [
            n
            for n in (*columns_of(feature, history), feature.column)
            if n == SCORE or (n is not None and n not in known)
        ]
        if lacking:
            problem = f"there is no field {quoted(lacking[0])}. {did_you_mean(lacking[0], known)} {hint}"
        elif feature.kind in NEED_AMOUNT and not history.amount:
            problem = f"{quoted(name)} needs `history.amount`."
        else:
            return "history"
    else:
        problem = f"there is no field or history feature {quoted(name)}. {did_you_mean(name, known)} {hint}"
    raise InvalidInputError(problem, code="unknown_field", field="feature")


def _check_comparison(condition: Condition, field_type: FieldType, predictor: Predictor, lists: list[str]) -> None:
    name = quoted(condition.feature)
    if condition.list_name:
        if field_type not in (*TEXT_TYPES, "number") or condition.feature == SCORE:
            raise InvalidInputError(f"a list cannot hold values of {name}.", code="wrong_type", field="operator")
        if condition.list_name not in lists:
            message = f"there is no list {quoted(condition.list_name)}. {did_you_mean(condition.list_name, lists)}"
            raise InvalidInputError(message, code="list_not_found", field="value")
        return
    if condition.operator[0] in "<>" and field_type in (*TEXT_TYPES, "boolean"):
        message = f"the values of {name} have no order, so `{condition.operator}` cannot compare them. Use `in`."
        raise InvalidInputError(message, code="wrong_type", field="operator")
    for value in condition.value if isinstance(condition.value, list) else [condition.value]:
        try:
            if field_type == "text" and not isinstance(value, str) and not _has_numeric_levels(condition, predictor):
                raise ValueError("text")
            operand = read_operand(value, condition.feature, field_type, predictor.inputs)
            is_share = condition.feature == SCORE or (field_type == "history" and ".fraud_rate." in condition.feature)
            if is_share and not 0 <= float(operand) <= 1:
                raise ValueError("a share from 0 to 1")
        except ValueError as expected:
            message = f"{name} must be compared with {expected}, not {quoted(value)}."
            raise InvalidInputError(message, code="wrong_type", field="value") from None


def _has_numeric_levels(condition: Condition, predictor: Predictor) -> bool:
    """As postcodes do."""
    outputs = (output for output in predictor.schema.outputs if output.name == condition.feature)
    return any(level.isdigit() for output in outputs for level in output.levels)
