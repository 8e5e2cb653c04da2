"""History values against their brute-force definition, for a table alone and beside a log that changes."""

import random
from contextlib import nullcontext

import numpy as np
import pytest

from app.features.encoders import KeyEncoder, NumberEncoder, key_cell, key_cells
from app.features.history.events import EntityIndex
from app.features.history.history import History, amount_unit
from app.features.history.names import WINDOWLESS, parse_feature
from app.features.schema import Schema
from tests.features.history.reference import expected

ENTITIES = ["card", "card+shop"]
WINDOWED = ["count", "sum", "mean", "ratio", "frauds", "fraud_rate", "distinct_shop"]
KINDS = [*WINDOWLESS, *(f"{kind}.{window}" for kind in WINDOWED for window in ("3s", "12s"))]
NAMES = tuple(f"{entity}.{kind}" for entity in ENTITIES for kind in KINDS)
INPUTS = Schema(
    (KeyEncoder("id"), NumberEncoder("time"), NumberEncoder("amount"), KeyEncoder("card"), KeyEncoder("shop"))
)


def history_of(delay):
    entities = (("card",), ("card", "shop"))
    return History(INPUTS, NAMES, "id", "time", entities, "amount", delay, 1e-8, label_time=NumberEncoder("known_at"))


def random_rows(rng, count, has_late_labels=True):
    fraud_rate = rng.choice([0.2, 0.8])
    return [
        {
            "id": rng.getrandbits(60),
            "time": rng.randrange(30),
            "amount": rng.choice([None, 0, 0.1, -0.1, 19.99, 1e6 + 0.01]),
            "card": rng.choice(["a", "a", "a", "b", 7, None]),
            "shop": rng.choice(["x", "x", "y", "z", None]),
            "fraud": rng.random() < fraud_rate,
            "known_at": rng.choice([None, rng.randrange(40)]) if has_late_labels else None,
        }
        for _ in range(count)
    ]


def to_events(history, rows):
    columns = {f.name: np.array([f.cell(row[f.name]) for row in rows], float) for f in INPUTS.features}
    is_fraud = np.array([row["fraud"] for row in rows], bool)
    return history.events(columns, is_fraud, np.array([row["known_at"] for row in rows], float))


def assert_as_defined(values, rows, others, delay):
    truth = np.array([expected(NAMES, ENTITIES, row, others, delay) for row in rows], float)
    for name, ours, theirs in zip(NAMES, values.T, truth.T, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-7, err_msg=name)


@pytest.mark.parametrize("seed", range(6))
def test_a_table_has_the_defined_values_whatever_its_order(seed):
    rng = random.Random(seed)
    history = history_of(delay := [0, 2, 5][seed % 3])
    rows = random_rows(rng, 60, seed > 2)
    assert_as_defined(history.table_values(to_events(history, rows + rows[:5])), rows + rows[:5], rows, delay)


@pytest.mark.parametrize("seed", range(8))
def test_rows_beside_a_changing_log_have_the_defined_values(seed):
    rng = random.Random(seed)
    history = history_of(delay := [0, 2, 5][seed % 3])
    indexes = {entity: EntityIndex(entity, history.amount_unit, history.counted) for entity in ENTITIES}
    log = {}
    for step in range(12):
        added = dict(enumerate(random_rows(rng, rng.choice([1, 12]), seed % 2), 100 * step))
        added |= dict(rng.sample(list(log.items()), min(len(log), 1)))  # the feed may repeat what a load has read
        log |= added
        relabelled = {key: log[key] | {"fraud": rng.random() < 0.6} for key in rng.sample(list(log), len(log) // 4)}
        log |= relabelled
        erased = rng.sample(list(log), len(log) // 8)
        log = {key: event for key, event in log.items() if key not in erased}
        for index in indexes.values():
            index.add(to_events(history, added.values()), np.array(list(added)))
            index.relabel(to_events(history, relabelled.values()), np.array(list(relabelled), int))
            index.remove(np.array(erased, int))
            if step % 5 == 4:
                index.events.compact()
                index.frauds.compact()
        new = random_rows(rng, rng.choice([1, 8]), seed % 2)
        rows = new + rng.sample(list(log.values()), min(len(log), step % 3))
        values = history.place(to_events(history, rows), indexes, nullcontext).values()
        assert_as_defined(values, rows, [*log.values(), *new], delay)


def test_a_large_tables_shortcuts_change_no_value(monkeypatch):
    history = history_of(2)
    events = to_events(history, random_rows(random.Random(0), 250))
    plain = history.table_values(events)
    monkeypatch.setattr("app.features.history.timeline.MANY", 2)
    monkeypatch.setattr("app.features.history.events.BLOCK_ROWS", 16)
    np.testing.assert_array_equal(history.table_values(events), plain)


def test_no_later_event_and_no_label_younger_than_the_delay_changes_a_value():
    rng = random.Random(0)
    history = history_of(5)
    rows = random_rows(rng, 300)
    before = history.table_values(to_events(history, rows))
    for now in (8, 15, 22):
        changed = [row | {"fraud": not row["fraud"]} if row["time"] > now - 5 else row for row in rows]
        changed = [row | {"amount": 5, "card": "a"} if row["time"] > now else row for row in changed]
        is_now = np.array([row["time"] == now for row in rows])
        np.testing.assert_array_equal(history.table_values(to_events(history, changed))[is_now], before[is_now])


def test_rounding_does_not_pile_up_along_a_table():
    amounts = np.concatenate([np.full(20_000, 999_999.99), [0.01, 0.02, 0]])
    columns = {"id": np.full(len(amounts), np.nan), "time": np.arange(len(amounts), dtype=float), "amount": amounts}
    columns["card"] = np.ones(len(amounts))
    history = History(INPUTS, ("card.sum.3s",), "id", "time", (("card",),), "amount", 1, amount_unit(amounts))
    assert history.table_values(history.events(columns))[-1, 0] == 0.03


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("card_id.count.1h", "payments on this card in the last hour"),
        ("card_id+zip.mean.1.5d", "average amount on this card and zip in the last 1.5 days"),
        ("ip.v4.distinct_card_id.30m", "different values of card on this ip.v4 in the last 30 minutes"),
        ("card_id.since_fraud", "seconds since the last known fraud on this card"),
        *((wrong, None) for wrong in ("card_id.count", "card_id.count.0h", "card_id.since_last.1h", "zip.count.1h")),
    ],
)
def test_names_are_said_in_words(name, words):
    feature = parse_feature(name, ["card_id", "card_id+zip", "ip.v4"])
    assert (feature and feature.description) == words


@pytest.mark.parametrize(
    "values",
    [[7, -1], ["7", "a"], ["7.0", "a"], ["+7"], ["1.10", "a"], [" a", "b"], ["a", ""], ["e\u0301"], [7.0, None, True]],
)
def test_keys_are_the_same_one_by_one_and_together(values):
    np.testing.assert_array_equal(key_cells(values), list(map(key_cell, values)))
    assert key_cell(7) == key_cell("7") == key_cell("7.0") == key_cell("+7") != key_cell("007")
    assert key_cell(10.1) == key_cell("10.10") != key_cell("10.10.0")
