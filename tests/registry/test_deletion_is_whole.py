"""A deleted model's events, between the commit that hides them and the end of their purge."""

import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest
from sqlalchemy import select

from app.core.errors import ConflictError, NotFoundError
from app.registry import models
from app.registry.backup import back_up
from app.registry.events import EventFilter
from app.registry.orm import Event

ALL = EventFilter("model")


@pytest.fixture
def record_old(registry, new_model, monkeypatch):
    """Records under the lease of a model that was deleted, but whose purge never began."""
    record = new_model()
    record({"a": 1.0, "b": 2.0})
    with monkeypatch.context() as patch:
        patch.setattr(models.Models, "_purge", lambda *_: None)
        registry.models.delete("model", with_events=True)
    return record


def stored(registry):
    with registry.database.reading() as session:
        return sorted(session.execute(select(Event.event_id, Event.version)))


def test_a_new_model_of_that_name_sees_none_of_them(registry, record_old, new_model):
    record, events = new_model(), registry.events
    assert events.page(ALL, 0, 10) == ([], 0)
    assert list(events.scan(ALL, Event.id)) == []
    assert events.find("model", "a") is None
    assert events.label("model", {"a": "1"}).unknown == ["a"]
    assert record({"c": 3.0}) == [None]
    assert [bool(earlier) for earlier in record({"a": 4.0, "c": 4.0, "d": 4.0})] == [False, True, False]
    assert events.count(ALL) == 3
    registry.models.purge_deleted()
    assert stored(registry) == [("a", 2), ("c", 2), ("d", 2)]


def test_a_decision_under_an_old_lease_is_neither_stored_nor_repeated(registry, record_old, new_model):
    assert registry.events.find("model", "a") is None
    for step in (new_model, registry.models.purge_deleted, lambda: None):
        for event_id in ("a", "late"):
            with pytest.raises(NotFoundError):
                record_old({event_id: 3.0})
        step()
    assert stored(registry) == []


def test_a_backup_holds_none_of_them(registry, record_old, new_model, tmp_path):
    new_model()({"c": 3.0})
    back_up(registry, tmp_path / "backup.zip")
    with ZipFile(tmp_path / "backup.zip") as archive:
        copy = archive.extract("registry.db", tmp_path / "copy")
    with closing(sqlite3.connect(copy)) as database:
        assert database.execute("SELECT event_id FROM events").fetchall() == [("c",)]


def test_the_events_of_a_version_that_was_deleted_earlier_go_too(registry, new_model):
    new_model()
    new_model()({"a": 1.0})
    registry.models.delete_version("model@2")
    registry.models.delete("model", with_events=True)
    assert stored(registry) == []


def test_a_first_event_that_arrives_during_the_call_still_stops_it(registry, new_model, monkeypatch):
    record = new_model()
    commit = registry.database.commit
    monkeypatch.setattr(registry.database, "commit", lambda *writes, **options: record({"a": 1.0}) and commit(*writes))
    with pytest.raises(ConflictError, match="1 event,"):
        registry.models.delete("model")
    assert stored(registry) == [("a", 1)]


def test_a_new_model_of_that_name_has_imported_nothing(registry, new_model):
    new_model()
    registry.models.note_import("model", "hash")
    assert [registry.models.has_imported(name) for name in ("model", "MODEL", "mode")] == [True, False, False]
    registry.models.delete("model")
    new_model()
    assert not registry.models.has_imported("model")
