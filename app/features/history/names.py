"""History features' names, such as `card_id.count.1h`: what they stand for, and how to say them in words."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, cast, get_args

from app.registry.documents.validation import parse_duration

Kind = Literal[
    "count", "sum", "mean", "ratio", "fraud_rate", "frauds", "distinct",
    "since_last", "since_first", "since_fraud", "since_good", "fraud_streak"
]  # fmt: skip

WINDOWLESS: tuple[Kind, ...] = ("since_last", "since_first", "since_fraud", "since_good", "fraud_streak")
NEED_AMOUNT: tuple[Kind, ...] = ("sum", "mean", "ratio")
NEED_LABELS: tuple[Kind, ...] = ("fraud_rate", "frauds", "since_fraud", "since_good", "fraud_streak")

_WINDOWED = "|".join(kind for kind in get_args(Kind) if kind not in (*WINDOWLESS, "distinct"))
_AFTER_ENTITY = re.compile(
    rf"(?P<windowless>{'|'.join(WINDOWLESS)})"
    rf"|(?:(?P<kind>{_WINDOWED})|distinct_(?P<column>.+?))\.(?P<window>[0-9]+(?:\.[0-9]+)?[smhdw])",
    re.DOTALL,
)
_UNITS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week"}
_WORDS: dict[Kind, str] = {
    "count": "payments on this {entity} in the last {window}",
    "sum": "total amount on this {entity} in the last {window}",
    "mean": "average amount on this {entity} in the last {window}",
    "ratio": "this amount over the average on this {entity} in the last {window}",
    "fraud_rate": "share of fraud on this {entity} in the last {window} with known labels",
    "frauds": "frauds on this {entity} in the last {window} with known labels",
    "distinct": "different values of {column} on this {entity} in the last {window}",
    "since_last": "seconds since the last payment on this {entity}",
    "since_first": "seconds since the first payment on this {entity}",
    "since_fraud": "seconds since the last known fraud on this {entity}",
    "since_good": "seconds since the last payment on this {entity} that is known to be good",
    "fraud_streak": "known frauds in a row on this {entity}",
}


class Feature(NamedTuple):
    name: str
    entity: str
    kind: Kind
    window: float = 0.0  # in seconds
    column: str | None = None  # whose distinct values are counted

    @property
    def description(self) -> str:
        """Such as "payments on this card in the last hour"."""
        window = ""
        if match := self.window and re.search(r"\.([0-9]+(?:\.[0-9]+)?)([smhdw])$", self.name):
            window = _UNITS[match[2]] if match[1] == "1" else f"{match[1]} {_UNITS[match[2]]}s"
        entity = " and ".join(map(_noun, self.entity.split("+")))
        return _WORDS[self.kind].format(entity=entity, window=window, column=_noun(self.column or ""))


def entity_name(columns: Iterable[str]) -> str:
    return "+".join(columns)


def parse_feature(name: str, entities: Iterable[str]) -> Feature | None:
    """None if the name is not that of a feature of these entities."""
    for entity in entities:
        match = name.startswith(f"{entity}.") and _AFTER_ENTITY.fullmatch(name, len(entity) + 1)
        if match and match["windowless"]:
            return Feature(name, entity, cast(Kind, match["windowless"]))
        if match and (window := parse_duration(match["window"])):
            return Feature(name, entity, cast(Kind, match["kind"] or "distinct"), window, match["column"])
    return None


def _noun(column: str) -> str:
    """`card_id` is a card."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", column).lower()
    return re.sub(r"(?<=.) (id|no|number|hash|key)$", "", words)
