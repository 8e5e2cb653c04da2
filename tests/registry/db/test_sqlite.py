"""The write-ahead log stays short, with checkpoints that cannot meet SQLite's WAL-reset bug."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from app.registry.db import sqlite
from app.registry.events import EventFilter
from app.settings import Settings


@pytest.fixture
def settings(tmp_path):
    return Settings(data_dir=tmp_path, database_url=None)


def test_the_log_is_restarted_under_constant_writing_and_nothing_is_lost(registry, new_model, monkeypatch, tmp_path):
    monkeypatch.setattr(sqlite, "RESTART_PAGES", 50)
    record = new_model()
    restarts = set()
    for first in range(0, 4000, 400):  # a crowded machine may need more than one round
        with ThreadPoolExecutor(2) as pool:
            writes = [pool.submit(record, {number: 1.0}) for number in range(first, first + 400)]
            while not writes[-1].done():
                registry.database.dialect.maintain()
                with (tmp_path / "registry.db-wal").open("rb") as wal:
                    restarts.add(wal.read(16)[12:])  # the header's checkpoint sequence number
        assert [write.result() for write in writes] == [[None]] * 400
        if len(restarts) > 1:
            break
    assert len(restarts) > 1
    assert registry.events.count(EventFilter("model")) == first + 400
    assert registry.database.query(text("PRAGMA integrity_check")) == [("ok",)]


def test_no_checkpoint_runs_unless_a_reader_pins_the_log_or_writers_are_kept_out(registry, new_model, monkeypatch):
    monkeypatch.setattr(sqlite, "RESTART_PAGES", 1)
    new_model()({"a": 1.0})
    dialect = registry.database.dialect
    guards = []

    def note_guard(statement):
        try:
            with sqlite.write_lock(registry.settings.data_dir / "registry.db-lock", 0, 0):
                guards.append("reader" if dialect.reader.pool.checkedout() else None)
        except sqlite.exc.TimeoutError:
            guards.append("lock")

    def connect():
        connection = sqlite3.connect(registry.settings.data_dir / "registry.db")
        connection.set_trace_callback(note_guard)
        return connection

    monkeypatch.setattr(dialect, "_connect", connect)
    dialect.maintain()
    assert dialect.truncate_wal()
    assert guards == ["reader", "lock", "reader", "lock"]
    assert registry.database.query(text("PRAGMA wal_autocheckpoint")) == [(0,)]
