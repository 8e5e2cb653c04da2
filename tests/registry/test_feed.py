"""The change feed, on both databases."""

import random
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select, update

from app.registry import feed
from app.registry.events import EventFilter
from app.registry.feed import FellBehindError
from app.registry.orm import Change, Event


@pytest.fixture
def settings(either_database):
    return either_database


def test_it_gives_one_models_changes_in_order_and_once(registry, new_model):
    record = new_model()
    record({"before": 1.0})
    start = registry.feed.position()
    record({"z": 1.0, "a": 1.0, "before": 1.0})
    z, a = (registry.events.get("model", event_id).id for event_id in "za")
    registry.events.label("model", {"a": "1", "unknown": "1"})
    registry.events.erase("model", "z")
    changes, end = registry.feed.read("model", start, Event.event_id)
    assert z < a
    assert changes == [("added", z, None), ("added", a, ("a",)), ("labelled", a, ("a",)), ("deleted", z, None)]
    assert registry.feed.read("model", end)[0] == []
    assert registry.feed.read("other", start)[0] == []


def test_it_skips_nothing_under_concurrent_writers(registry, new_model):
    record = new_model()
    position = registry.feed.position()
    keys = {}

    def write(writer):
        rng = random.Random(writer)
        for number in range(12):
            ids = [f"{writer}-{number}-{place}" for place in range(rng.choice([1, 1, 60]))]
            record(dict.fromkeys([*ids, *rng.sample(["all", "of", "us"], 3)], 1.0))
            found = registry.events.find_all("model", ids)
            keys.update({event.id: ["added", "labelled"] for event in found.values()})
            registry.events.label("model", dict.fromkeys(ids, "1"))
            registry.events.erase("model", ids[0])
            keys[found[ids[0]].id].append("deleted")

    seen = defaultdict(list)
    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, writer) for writer in range(6)]
        is_last_read = False
        while not is_last_read:
            is_last_read = all(writer.done() for writer in writers)
            answered = list(keys)
            changes, position = registry.feed.read("model", position)
            for kind, key, _ in changes:
                seen[key].append(kind)
            assert all(key in seen for key in answered)
    for writer in writers:
        writer.result()
    shared = registry.events.find_all("model", ["all", "of", "us"])
    assert seen == keys | {event.id: ["added"] for event in shared.values()}


def test_a_change_that_commits_late_is_neither_skipped_nor_waited_for(registry, new_model, settings):
    record = new_model()
    record({"slow": 1.0})
    slow = registry.events.get("model", "slow").id
    position = registry.feed.position()
    with registry.database.exclusive() as session:
        session.execute(update(Event).values(label="1"))
        overtaking = ["quick"] if settings.database_url else []  # SQLite has one writer at a time
        for event_id in overtaking:
            record({event_id: 1.0})
        changes, position = registry.feed.read("model", position)
        assert [change.kind for change in changes] == ["added"] * len(overtaking)
    assert registry.feed.read("model", position)[0] == [("labelled", slow, None)]


def test_old_changes_are_trimmed_and_a_follower_from_then_is_told(registry, new_model, monkeypatch):
    record = new_model()
    old = registry.feed.position()
    record(dict.fromkeys(range(100), 1.0))
    registry.feed.trim()
    registry.feed.trim()
    assert len(registry.feed.read("model", old)[0]) == 100

    monkeypatch.setattr(feed, "KEPT_SECONDS", 0)
    recent = registry.feed.position()
    record({"new": 1.0})
    registry.feed.trim()
    assert registry.database.query(select(func.count(Change.id))) == [(1,)]
    assert len(registry.feed.read("model", recent)[0]) == 1
    assert registry.events.count(EventFilter("model")) == 101
    with pytest.raises(FellBehindError):
        registry.feed.read("model", old._replace(taken_at=time.time() - 600))
