"""An export holds the events' values, whatever they would look like in a file."""

import json
from contextlib import closing

import pytest
from sqlalchemy import update

from app.registry.db.database import Database
from app.registry.orm import Event
from app.settings import Settings
from tests.samples import QUICK, payments
from tests.service import refused, succeeded


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(payments() | {"w": [0.5, 2] * 100, "shop": ["NA", "007", "x", "y"] * 50})


@pytest.fixture
def model(server, dataset):
    server.set_policy(name := server.train(dataset, features=["z", "shop"], **QUICK), decline_at=0.5)
    return name


def log(server, model, rows):
    for event_id, row in rows.items():
        server.decide(model, event_id, {"z": None, "shop": None} | row)
    server.label(model, dict.fromkeys(rows, 1))


def export(server, model, *columns):
    """The data set, and its values by column."""
    made = succeeded(server.post(f"/v1/models/{model}/events/export", json={"dataset": model, "columns": columns}))
    rows = succeeded(server.get(f"/v1/datasets/{model}/rows"))["items"]
    return made, {name: [row[name] for row in rows] for name in rows[0]}


def test_a_value_that_does_not_fit_a_later_feature_is_missing_and_counted(server, dataset, model):
    values = ["high", "1,234", "12%", True, [1], 10**400, 1e300, 2.5, "12", None]
    log(server, model, {f"e{index}": {"w": value} for index, value in enumerate(values)})
    server.train(dataset, name=model, features=["z", "w"], promote=True, **QUICK)
    made, columns = export(server, model)
    assert columns["w"] == [None] * 7 + [2.5, 12, None]
    [warning] = made["warnings"]
    assert warning["code"] == "wrong_type"
    assert "7 of 10 events, 'w' is not a number" in warning["message"]


def test_ids_and_levels_stay_text(server, model):
    ids = ["007", "7", "NA", "1,234", "12%", "event_id", "e\N{COMBINING ACUTE ACCENT}", '"', "=1+1", "#", "sum"]
    shops = ["007", "NA", "1,234", "12%", 'a\t"b"', "a\r\nb", "a\0b", "null", "\\N", "shop", None]
    log(server, model, {event_id: {"shop": shop} for event_id, shop in zip(ids, shops, strict=True)})
    made, columns = export(server, model)
    assert columns == {"event_id": ids, "z": [None] * 11, "shop": shops, "y": [1] * 11}
    assert [column["type"] for column in made["columns"]] == ["id", "number", "category", "number"]
    assert made["warnings"] == []


def test_an_extra_field_has_the_type_of_its_values(server, model):
    fields = {
        "fee": ("number", [0.1 + 0.2, 1234], None),
        "is_new": ("boolean", [True, None], None),
        "paid_at": ("datetime", ["2026-03-01T10:00:00Z", "2026-03-02T10:00:00.250000Z"], None),
        "price": ("category", ["1,234", "12%"], None),
        "day": ("category", ["03/04/26", "04/04/26"], None),
        "blank": ("category", [None, None], None),
        "mixed": ("category", [3, "high"], ["3", "high"]),
        "card": ("category", [9999999999999999, 4], ["9999999999999999", "4"]),
        "shop_id": ("category", [5, 6], ["5", "6"]),
        "basket": ("category", [{"a": [1]}, None], ['{"a":[1]}', None]),
    }
    log(server, model, {f"e{n}": {name: sent[n] for name, (_, sent, _) in fields.items()} for n in range(2)})
    made, columns = export(server, model, *fields)
    types = {column["name"]: column["type"] for column in made["columns"]}
    for name, (kind, sent, stored) in fields.items():
        assert (types[name], columns[name]) == (kind, stored or sent)
    misspelt = {"dataset": model, "columns": ["fees"]}
    assert "'fees'" in refused(server.post(f"/v1/models/{model}/events/export", json=misspelt))


def test_an_event_from_before_the_size_limit_is_exported_whole(server, model):
    log(server, model, {"large": {}})
    row = {"z": 1, "shop": "s" * 3_000_000, "note": "n" * 3_000_000}
    settings = Settings(data_dir=server.data_dir, database_url=server.database_url)
    with closing(Database(settings)) as database, database.exclusive() as session:
        session.execute(update(Event).where(Event.model == model).values(row=json.dumps(row)))
    _, columns = export(server, model, "note")
    assert {name: columns[name][0] for name in row} == row


@pytest.mark.parametrize("labels", [(False, True), ("007", "NA"), (-1, 2)])
def test_labels_keep_their_type(server, labels):
    server.set_policy(model := server.train(payments(labels=labels), **QUICK), decline_at=0.5)
    for event_id in "ab":
        server.decide(model, event_id, [500, 1])
    server.label(model, dict(zip("ab", labels, strict=True)))
    assert json.dumps(export(server, model)[1]["y"]) == json.dumps(labels)
