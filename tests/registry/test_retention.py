"""Days are counted from the one on which the model was trained. Events are named by their day."""

from datetime import timedelta

import pytest

from app.registry.events import EventFilter
from app.registry.orm import Event, now
from app.registry.retention import Retention


@pytest.fixture
def log(registry, new_model, monkeypatch):
    record, start = new_model(), now()

    class Log:
        def decide(self, *days):
            record({day: (start + timedelta(days=day)).timestamp() for day in days})

        def kept_on(self, day, retention=30):
            monkeypatch.setattr(registry.database, "now", lambda: start + timedelta(days=day))
            Retention(registry.database, registry.events, retention).apply()
            return sorted(float(name) for (name,) in registry.events.scan(EventFilter("model"), Event.event_id))

    return Log()


@pytest.mark.parametrize("has_run", [False, True])
@pytest.mark.parametrize("future", [[], [5], [330], [365], [364.7, 364.8, 364.9, 365]])
def test_a_clock_that_is_a_year_ahead_deletes_nothing(log, caplog, has_run, future):
    if has_run:
        log.kept_on(0)
    log.decide(-29, 0, *future)
    assert log.kept_on(365) == log.kept_on(366) == [-29, 0, *future]
    assert "retention purge refused" in caplog.text
    assert log.kept_on(2) == [0, *future]


@pytest.mark.parametrize(("retention", "ahead"), [(30, 8), (1, 1), (730, 365)])
def test_so_does_any_jump_that_is_large_for_the_retention(log, retention, ahead):
    log.decide(oldest := 0.5 - retention)
    assert log.kept_on(0, retention) == log.kept_on(ahead, retention) == [oldest]


def test_a_retention_that_is_newly_set_applies_to_a_long_log(log):
    log.decide(-900, -400, -31, -29)
    assert len(log.kept_on(0, None)) == 4
    assert log.kept_on(0) == [-29]


def test_an_idle_models_last_events_expire(log):
    log.decide(0)
    assert [log.kept_on(day) for day in range(5, 40, 6)] == [[0]] * 5 + [[]]


def test_a_short_outage_needs_no_confirmation(log):
    log.decide(-29, 0)
    log.kept_on(0)
    assert log.kept_on(6) == [0]


def test_events_vouch_for_the_time_in_which_no_worker_ran(log):
    log.decide(-20, *range(0, 20, 3))
    assert log.kept_on(20) == list(range(0, 20, 3))


def test_after_a_long_outage_a_whole_period_of_events_vouches_for_the_clock(log):
    log.decide(0, *range(200, 229))
    assert log.kept_on(229)[0] == 0
    assert log.kept_on(231.5)[0] == 202


def test_a_wrong_clock_that_was_confirmed_is_not_believed_again_once_corrected(log, registry):
    log.kept_on(365)
    registry.retention.confirm_clock()
    log.decide(0)
    assert log.kept_on(0) == log.kept_on(365) == [0]
