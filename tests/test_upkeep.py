from types import SimpleNamespace

import pytest

from app.monitoring import upkeep


def test_the_wait_after_a_failure_is_not_counted_as_work(monkeypatch):
    sleeps, outcomes = [], iter([RuntimeError, SystemExit])
    monkeypatch.setattr(upkeep, "time", SimpleNamespace(monotonic=lambda: sum(sleeps), sleep=sleeps.append))

    def duty():
        raise next(outcomes)

    with pytest.raises(SystemExit):
        upkeep._repeat(duty, pause=0.2, idle_ratio=20)
    assert sum(sleeps) == 5
