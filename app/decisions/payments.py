"""Reads a window of the event log as arrays, and works out what its payments turned out to be."""

import math
from array import array
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from app.core.arrays import Bools
from app.core.truth import MAX_MISSING, Maturity, Payments, Shortfall, Truth, infer_truth
from app.registry.documents.card import Card
from app.registry.documents.validation import parse_duration
from app.registry.events import FETCH_SIZE, EventFilter
from app.registry.orm import JsonText, Policy
from app.registry.registry import Registry
from app.scoring.rows import is_number_or_null
from app.tables.parsing.values import to_text
from app.tables.profile import Notice

NEVER = "never"  # as `legitimate_after`, it says that the labels are a random part
_SHORTFALLS: dict[Shortfall, str] = {
    "no_labels": "No payment that went through has a label. Post labels. If only fraud gets one, also {set_age}.",
    "only_fraud": "Of the payments that went through, hardly any but frauds have labels. "
    "Say when the rest count as good: {set_age}.",
    "only_good": "No payment that went through is labelled as fraud, though the scores expect many. "
    "Post the chargebacks. If there were none, the model needs `base_rate`.",
    "not_random": "The labelled payments that went through differ from the rest, in their scores or their share of "
    'fraud. If every fraud gets a label, {set_age}. If they really are a random part, set that to "never".',
    "few_labels": "Too few of the payments that went through have labels. Label more, or choose a longer period. "
    "If every fraud gets a label, {set_age}.",
}


def read_payments(
    window: EventFilter,
    card: Card,
    registry: Registry,
    challenger: int | None = None,
    amount_field: str | None = None,
    one_in: int = 1,
) -> Payments:
    """`card` is the live version's. A label that is not one of its two classes counts as none."""
    fraud = to_text(card.positive_label) if card.positive_label is not None else ""
    good = next((text for text in map(to_text, card.classes) if text != fraud), "") if fraud else "?"
    events = registry.events.results(window, good, fraud, challenger, amount_field is not None, one_in)
    cells = array("d")
    while block := list(islice(events, FETCH_SIZE)):
        *numbers, rows = zip(*block, strict=True)
        amounts = [row and _amount(row, str(amount_field)) for row in rows]
        cells.frombytes(np.array([*numbers, amounts], float).T.tobytes())  # None becomes NaN
    matrix = np.asarray(cells).reshape(-1, 9)
    keys, times, versions, decisions, *others = matrix.T[:, np.lexsort((matrix[:, 0], matrix[:, 1]))]
    return Payments(keys.astype(np.intp), times, versions.astype(np.intp), decisions.astype(np.intp), *others)


class WholeLog(NamedTuple):
    """Decided and imported events together, in the order of their keys."""

    payments: Payments
    truth: Truth
    is_imported: Bools
    shortfall: Notice | None  # why the decided ones count only as they are labelled


def read_whole_log(window: EventFilter, card: Card, registry: Registry) -> WholeLog:
    maturity = find_maturity(window.model, card, registry)
    decided, imported = (read_payments(replace(window, imported=kind), card, registry) for kind in (False, True))
    truth = infer_truth(decided, maturity)
    shortfall = None
    if not isinstance(truth, Truth):
        shortfall = shortfall_notice(truth, window.model, decided, maturity) if len(decided) else None
        truth = _as_labelled(decided)
    elif maturity is None and np.nansum(decided.labels[~truth.is_covered]) <= MAX_MISSING:  # too few to mislead
        truth.weights[~truth.is_covered & ~np.isnan(decided.labels)] = 1
    payments = Payments(*map(np.concatenate, zip(vars(decided).values(), vars(imported).values(), strict=True)))
    truth = Truth(*(np.concatenate(parts) for parts in zip(truth, _imported_truth(imported, maturity), strict=True)))
    order = payments.keys.argsort()
    return WholeLog(payments.take(order), truth.take(order), order >= len(decided), shortfall)


def _imported_truth(imported: Payments, maturity: Maturity | None) -> Truth:
    """They have no scores, so the share of fraud among them stands in. Nor are they weighted up: a file is as it is."""
    scores = np.full(len(imported), np.nansum(imported.labels) / max(len(imported), 1))
    truth = infer_truth(replace(imported, scores=scores), maturity) if maturity else None
    if not isinstance(truth, Truth):
        return _as_labelled(imported)
    return truth._replace(weights=np.sign(truth.weights))


def _as_labelled(payments: Payments) -> Truth:
    has_label = ~np.isnan(payments.labels)
    return Truth(np.nan_to_num(payments.labels), has_label.astype(float), np.zeros_like(has_label), has_label)


def amount_column(card: Card, policy: Policy | None) -> str | None:
    return (policy and policy.rule.amount_column) or (card.history and card.history.amount) or None


def _amount(row: JsonText, column: str) -> float | None:
    value = msgspec.json.decode(row).get(column)
    return value if is_number_or_null(value) else None


def legitimate_after(name: str, card: Card, registry: Registry) -> tuple[str | None, bool]:
    """The duration in force, and whether it is only the default."""
    if duration := registry.policies.legitimate_after(name):
        return duration, False
    labels = card.lineage.request.labels
    return (labels and labels.legitimate_after) or (card.history.label_delay if card.history else None), True


def find_maturity(name: str, card: Card, registry: Registry) -> Maturity | None:
    duration, is_default = legitimate_after(name, card, registry)
    if duration is None:
        return None
    age = math.inf if duration == NEVER else parse_duration(duration) or 0
    return Maturity(registry.database.now().timestamp() - age, is_default)


def shortfall_notice(shortfall: Shortfall, name: str, payments: Payments, maturity: Maturity | None) -> Notice:
    if maturity and maturity.time > -math.inf and shortfall in ("no_labels", "only_fraud"):
        if payments.times.min(initial=math.inf) > maturity.time:
            message = "These payments are younger than `legitimate_after`, so their labels are yet to come."
            return Notice(code="too_young", message=f"{message} Choose an earlier period, or label the good ones too.")
        return Notice(code="no_labels", message="No chargebacks have been posted for these payments. Post labels.")
    set_age = f'PUT /v1/models/{name}/labelling {{"legitimate_after": "60d"}}'
    return Notice(code=shortfall, message=_SHORTFALLS[shortfall].format(set_age=set_age))
