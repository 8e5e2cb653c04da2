"""A retry is compared with its event by feature."""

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
    more = {"new": [True, False] * 100, "shop": ["7", "x", "y", "z"] * 50, "at": ["2026-03-01", "2026-03-02"] * 100}
    return server.upload(payments() | more)


def deciding(server, dataset, *features):
    server.set_policy(name := server.train(dataset, features=features, **QUICK), decline_at=0.5)
    return name


def test_an_array_is_read_in_the_order_of_the_version_that_decided(server, dataset):
    model = deciding(server, dataset, "z", "a")
    firsts = {"object": server.decide(model, "object", {"a": 3, "z": 640})}
    firsts["array"] = server.decide(model, "array", [640, 3])

    def check():
        for event_id, first in firsts.items():
            for same in ([640, 3], [640.0, 3.0], {"z": 640, "a": 3}, {"a": 3, "z": 640}):
                assert server.decide(model, event_id, same) == first
            for other in ([3, 640], [640], [640, 3, 1], [640, "3"], {"z": 640}):
                assert "another row" in refused(server.try_decide(model, event_id, other), 409)

    check()
    server.train(dataset, name=model, features=["a", "z"], promote=True, **QUICK)
    assert server.get(f"/v1/models/{model}").json()["features"] == ["a", "z"]
    check()
    assert server.delete(f"/v1/models/{model}@1").is_success
    check()


def test_an_event_that_was_stored_in_its_senders_order_is_compared_by_feature(server, dataset):
    model, row = deciding(server, dataset, "z", "a"), {"a": 3, "z": 640}
    first = server.decide(model, "old", row)
    settings = Settings(data_dir=server.data_dir, database_url=server.database_url)
    with closing(Database(settings)) as database, database.exclusive() as session:
        session.execute(update(Event).where(Event.model == model).values(row=json.dumps(row)))
    server.train(dataset, name=model, features=["a", "z"], promote=True, **QUICK)
    assert server.decide(model, "old", [640, 3]) == first
    refused(server.try_decide(model, "old", [3, 640]), 409)


def test_features_are_compared_as_they_are_read_and_other_fields_as_json(server, dataset):
    model = deciding(server, dataset, "a", "new", "shop", "at")
    row = {"a": 1, "new": True, "shop": "7", "at": "2026-03-01T10:00:00Z", "card": {"tries": 1, "tags": [0, "x"]}}
    first = server.decide(model, "e", row)
    same = {"a": 1.0, "new": 1, "shop": 7, "at": "2026-03-01T11:00:00+01:00", "card": {"tags": [0.0, "x"], "tries": 1}}
    assert succeeded(server.try_decide(model, "e", same | {"note": None})) == first
    changes = [
        ("a", True),
        ("a", None),
        ("new", False),
        ("shop", "x"),
        ("shop", ["7"]),
        ("at", "2026-03-08T10:00:00Z"),
        ("card", {"tries": True, "tags": [0, "x"]}),
        ("card", None),
        ("note", "more"),
    ]
    for name, value in changes:
        assert f"differs in '{name}'." in refused(server.try_decide(model, "e", row | {name: value}), 409)
    server.decide(model, "unseen", row | {"shop": "one"})
    refused(server.try_decide(model, "unseen", row | {"shop": "another"}), 409)
