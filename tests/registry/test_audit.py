"""What no route shows of the audit trail: its transactions, retention's records, and backups."""

from contextlib import closing

import pytest
from sqlalchemy import insert
from sqlalchemy.exc import IntegrityError

from app.core.errors import NotFoundError
from app.registry.audit import AuditFilter, acting_as, read_trail
from app.registry.backup import back_up, restore
from app.registry.db.migrate import migrate
from app.registry.events import EventFilter
from app.registry.orm import IMPORTED, AuditRecord, Event, NewEvent, now
from app.registry.registry import Registry
from app.registry.retention import DAY, Retention
from app.settings import Settings


def trail(registry, action=None):
    records, _ = read_trail(registry.database, AuditFilter(action=action), 0, 100)
    return [(record.key, record.action, record.subject) for record in records]


def imported(event_id, version=1):
    event = {"model": "model", "event_id": event_id, "at": 1.5, "version": version, "policy": 0, "score": 0.0}
    return dict.fromkeys(NewEvent.__annotations__) | event | {"decision": IMPORTED, "row": "{}", "grounds": ""}


def test_bulk_work_changes_nothing_if_its_record_cannot_be_stored(registry, new_model, monkeypatch):
    new_model()({"a": 1.0})
    monkeypatch.setattr("app.registry.events.audit", lambda *_, **__: insert(AuditRecord).values(key=None).inline())
    with pytest.raises(IntegrityError):
        registry.events.add("model", [imported("b"), imported("c")], [])
    with pytest.raises(IntegrityError):
        registry.events.label("model", {"a": "1"})
    assert list(registry.events.scan(EventFilter("model"), Event.label)) == [(None,)]


def test_an_import_has_one_record_for_many_chunks_and_needs_its_version(registry, new_model):
    new_model()
    events = [imported(str(number)) for number in range(100)]
    assert [registry.events.add("model", events, []) for _ in range(2)] == [100, 0]
    assert len(trail(registry, "events.import")) == 2
    with pytest.raises(NotFoundError):
        registry.events.add("model", [imported("late", version=2)], [])
    assert registry.events.count(EventFilter("model")) == 100


def test_a_purge_has_one_record_under_the_services_own_name(registry, new_model):
    new_model()(dict.fromkeys(range(100), now().timestamp() - 31 * DAY))
    for _ in range(2):
        Retention(registry.database, registry.events, 30).apply()
    assert trail(registry, "retention") == [("oddsmith", "retention.purge", "model")]


def test_a_restore_keeps_both_trails_and_adds_its_own_record(registry, tmp_path, database_url):
    with acting_as("kim"):
        registry.keys.create("lee", "read")
    back_up(registry, tmp_path / "saved.zip")
    settings = Settings(data_dir=tmp_path / "new", database_url=database_url(tmp_path / "new"))
    migrate(settings)
    with closing(Registry(settings)) as started:
        started.keys.ensure_admin(lambda key: None)
        restore(tmp_path / "saved.zip", started)
        assert trail(started) == [
            ("command line", "backup.restore", "saved.zip"),
            ("oddsmith", "key.create", "first start"),
            ("kim", "key.create", "lee"),
        ]


def test_an_admin_key_for_one_model_does_not_stand_in_for_the_first_key(registry):
    registry.keys.create("team", "admin", "model")
    made = []
    assert registry.keys.ensure_admin(made.append) == []
    assert len(made) == 1
