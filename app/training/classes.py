"""A target's classes: which spellings are one class, and which class `score` is about."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from app.features.levels import choose_matching, group_spellings, level_key
from app.tables.parsing.values import BOOLEANS, to_text
from app.tables.profile import Value

_POSITIVE = re.compile(
    r"ja|oui|s[ií]|pos(itive)?|(is.|confirmed.)?fraud\w*|chargeback|scam|spam|bad|churn(ed)?|default(ed)?"
    r"|anomal(y|ous)|malicious|suspicious"
)
_NEGATIVE = re.compile(r"false|no|nein|non|neg(ative)?|legit\w*|genuine|good|normal|ok|ham|benign")


class Classes(NamedTuple):
    labels: tuple[Value, ...]
    positive: int | None


def merge_classes(rows: Mapping[Value, int]) -> list[Value]:
    """Each class in its commonest spelling. `rows` counts the target's values."""
    texts = {value: count for value, count in rows.items() if isinstance(value, str)}
    if not texts:
        return list(rows)
    return [*sorted(group[0] for group in group_spellings(texts, choose_matching("", texts)))]


def find_label(value: Value, labels: Sequence[Value]) -> int | None:
    """The class that a value names: 1, "1.0" and "yes" are one class, and so are "Fraud" and "fraud"."""
    names = [to_text(label) for label in labels]
    text = to_text(value)
    if text not in names and not isinstance(labels[0], str):
        with suppress(ValueError):
            text = to_text(float(text))
    if text in names:
        return names.index(text)
    matching = choose_matching("", names)
    keys = [level_key(name, matching) for name in names]
    key = level_key(text, matching)
    return keys.index(key) if keys.count(key) == 1 else None


def choose_classes(rows: Mapping[Value, int], positive_label: Value | None, live: Classes | None) -> Classes:
    """A retrained model keeps the live version's spellings and positive label, since callers act on both."""
    labels = tuple(merge_classes(rows))
    if live and _are_same(labels, live.labels):
        if positive_label is None and live.positive is not None:
            positive_label = live.labels[live.positive]
        if isinstance(labels[0], str) and isinstance(live.labels[0], str):
            labels = live.labels
    if len(labels) != 2:
        return Classes(labels, None)
    if positive_label is not None:
        return Classes(labels, find_label(positive_label, labels))
    first, second = map(_positiveness, labels)
    if first != second:
        return Classes(labels, int(second > first))
    second_rows = sum(count for value, count in rows.items() if find_label(value, labels) == 1)
    return Classes(labels, int(2 * second_rows <= sum(rows.values())))


def _are_same(labels: Sequence[Value], others: Sequence[Value]) -> bool:
    """Whether each class of either is a class of the other, however it is spelt."""
    everything = set(range(len(labels)))
    return (
        len(labels) == len(others)
        and {find_label(label, others) for label in labels} == everything
        and {find_label(label, labels) for label in others} == everything
    )


def _positiveness(label: Value) -> int:
    """1 for a word such as "fraud", -1 for one such as "legit", and otherwise 0."""
    word = to_text(label).casefold()
    if _POSITIVE.fullmatch(word) or BOOLEANS.get(word) == 1:
        return 1
    return -1 if _NEGATIVE.fullmatch(word) else 0
