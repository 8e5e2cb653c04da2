"""The one evaluator of rules, for live decisions and for previews."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.decisions import DECISIONS
from app.features.encoders import key_text
from app.features.schema import Schema
from app.registry.documents.rules import Condition, FieldType, Operand, Rule
from app.registry.lists import Lists
from app.rules.fields import CALENDAR_PART, TEXT_TYPES, Fields, Reading, comparable, derived_outputs, encoder_of
from app.rules.history import extend
from app.scoring.predictor import Predictor

NO_RULE = -1
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NEGATIONS = ("!=", "not_in", "not_in_list")


class _Test(NamedTuple):
    condition: Condition
    field_type: FieldType
    operands: frozenset[float | str]  # as the field's values are compared

    def holds(self, fields: Fields, listed: Mapping[str, set[str]]) -> Bools:
        condition = self.condition
        operands = self.operands
        if condition.list_name:
            operands = frozenset(comparable(value, self.field_type) for value in listed[condition.list_name])
        if condition.list_name or self.field_type in TEXT_TYPES:
            texts = fields.texts(condition.feature)
            is_missing = np.array([not text for text in texts])
            is_met: Bools = np.array([comparable(text, self.field_type) in operands for text in texts])
        else:
            numbers = fields.numbers(condition.feature, self.field_type)
            compare = _COMPARISONS.get(condition.operator)
            is_met = compare(numbers, *operands) if compare else np.array([n in operands for n in numbers.tolist()])
            if compare and not condition.if_missing:  # NaN compares as false by itself
                return is_met
            is_missing = np.isnan(numbers)
        return np.where(is_missing, condition.if_missing >= 0.5, is_met != (condition.operator in _NEGATIONS))


class Rulebook:
    """Rules that have been checked, as one version of their model reads rows."""

    def __init__(self, rules: Sequence[Rule], field_types: Mapping[str, FieldType], predictor: Predictor) -> None:
        self.rules = rules
        derived = derived_outputs(predictor.schema)
        self.history_features = [name for name, kind in field_types.items() if kind == "history"]
        self.underived = [
            name
            for name, kind in field_types.items()
            if kind == "derived" and name not in derived and not CALENDAR_PART.fullmatch(name)
        ]
        self.history = predictor.history and extend(predictor.history, self.history_features)
        self._reading = Reading(predictor.inputs, replace(predictor.schema, blank=()), derived)
        self._tests = [[_compile(c, field_types[c.feature], predictor.inputs) for c in rule.when] for rule in rules]
        self._lookups = {(c.list_name, c.feature) for rule in rules for c in rule.when if c.list_name}
        self._may_decide = np.array([not rule.shadow for rule in rules], bool)
        self.decisions: Ints = np.array([DECISIONS.index(rule.decision) for rule in rules], np.intp)

    def match(self, rows: Sequence[Mapping[str, Any]], computed: Mapping[str, Floats], lists: Lists) -> Bools:
        """Shaped (rules, rows). `computed` has the rows' score and history features."""
        fields = Fields(rows, computed, self._reading)
        listed = lists.look_up({(name, text) for name, field in self._lookups for text in fields.texts(field) if text})
        matches = np.ones((len(self.rules), len(rows)), bool)
        for is_match, tests in zip(matches, self._tests, strict=True):
            for test in tests:
                is_match &= test.holds(fields, listed)
        return matches

    def decide(self, matches: Bools, otherwise: Ints) -> tuple[Ints, Ints]:
        """Each row's decision, and the position of the rule that made it, or `NO_RULE`."""
        deciding = matches & self._may_decide[:, None]
        if not deciding.any():
            return otherwise, np.full(len(otherwise), NO_RULE)
        first = np.where(deciding.any(axis=0), deciding.argmax(axis=0), NO_RULE)
        return np.where(first == NO_RULE, otherwise, self.decisions[first]), first


def _compile(condition: Condition, field_type: FieldType, inputs: Schema) -> _Test:
    values = [] if condition.list_name else condition.value if isinstance(condition.value, list) else [condition.value]
    return _Test(
        condition, field_type, frozenset(read_operand(v, condition.feature, field_type, inputs) for v in values)
    )


def read_operand(value: Operand, name: str, field_type: FieldType, inputs: Schema) -> float | str:
    """Raises `ValueError` with what was expected, if the value is not of the field's type."""
    if field_type in TEXT_TYPES:
        if not (text := key_text(value)):
            raise ValueError("text that is not blank")
        return comparable(text, field_type)
    if field_type in ("boolean", "datetime"):
        if np.isnan(cell := encoder_of(name, field_type, inputs).cell(value)):
            raise ValueError(f"a {field_type}")
        return cell
    if field_type == "derived" and isinstance(value, str) and value.isdecimal():  # as a learnt rule spells an hour
        return float(value)
    if isinstance(value, bool | str) or abs(value) > 1e300:
        raise ValueError("a number")
    return float(value)
