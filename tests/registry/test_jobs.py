from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy.exc import StatementError

from app.core.errors import ConflictError, NotFoundError
from app.registry import jobs
from app.registry.jobs import MAX_ATTEMPTS, ClaimLostError


@pytest.fixture
def _workers_go_silent(monkeypatch):
    monkeypatch.setattr(jobs, "ABANDONED_AFTER", timedelta(0))


def test_each_job_is_claimed_once(registry, submit):
    submitted = [submit().id for _ in range(10)]
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda _: registry.jobs.claim(), range(30)))
    assert sorted(claim.job_id for claim in claims if claim) == sorted(submitted)


@pytest.mark.usefixtures("_workers_go_silent")
def test_a_worker_given_up_for_dead_cannot_publish(registry, submit, publish):
    submit()
    first, second = registry.jobs.claim(), registry.jobs.claim()
    with pytest.raises(ClaimLostError):
        publish(first)
    publish(second)
    assert registry.models.registered("model").versions == [1]


@pytest.mark.usefixtures("_workers_go_silent")
def test_a_job_that_keeps_killing_workers_fails_with_a_reason(registry, submit):
    job = submit()
    assert [bool(registry.jobs.claim()) for _ in range(MAX_ATTEMPTS + 1)] == [True] * MAX_ATTEMPTS + [False]
    assert "worker died" in registry.jobs.get(job.id).error


def test_a_worker_that_handed_its_job_back_cannot_publish_as_well(registry, submit, publish):
    submit()
    registry.jobs.release(first := registry.jobs.claim())
    second = registry.jobs.claim()
    with pytest.raises(ClaimLostError):
        publish(first)
    publish(second)
    assert registry.models.registered("model").versions == [1]


def test_a_job_publishes_once_however_often_it_is_told_to(registry, submit, publish, tmp_path):
    submit()
    publish(first := registry.jobs.claim())
    publish(first)
    registry.jobs.release(first)
    publish(second := registry.jobs.claim())
    assert registry.jobs.finish(second, None).version == 1
    assert registry.models.registered("model").versions == [1]
    assert len(list(tmp_path.rglob("*.npz"))) == 2


@pytest.mark.usefixtures("_workers_go_silent")
def test_handing_a_job_back_does_not_count_against_it(registry, submit):
    job = submit()
    for _ in range(MAX_ATTEMPTS + 1):
        registry.jobs.release(registry.jobs.claim())
    assert [bool(registry.jobs.claim()) for _ in range(MAX_ATTEMPTS + 1)] == [True] * MAX_ATTEMPTS + [False]
    assert f"{MAX_ATTEMPTS} times" in registry.jobs.get(job.id).error


def test_a_version_appears_whole_or_not_at_all(registry, submit, publish, tmp_path):
    job = submit()
    with pytest.raises((StatementError, TypeError)):
        publish(registry.jobs.claim(), {"cannot be stored": object()})
    with pytest.raises(NotFoundError):
        registry.models.registered("model")
    assert registry.jobs.get(job.id).version is None
    assert not list(tmp_path.rglob("*.npz"))


def test_a_published_job_can_no_longer_be_cancelled_or_fail(registry, submit, publish):
    job = submit()
    publish(claim := registry.jobs.claim())
    registry.jobs.cancel(job.id)
    assert registry.jobs.finish(claim, "the process died").status == "succeeded"


def test_a_data_set_stays_while_a_job_needs_it(registry, submit):
    job = submit()
    with pytest.raises(ConflictError, match=job.id):
        registry.datasets.delete("table")
    registry.jobs.cancel(job.id)
    registry.datasets.delete("table")
