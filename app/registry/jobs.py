"""The table of jobs, which is also their queue.

A worker holds a job for as long as it sends heartbeats. Each claim is a numbered attempt, and only the
latest attempt may write, so a worker that was given up for dead can do no harm.
"""

from datetime import timedelta
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import JsonValue
from sqlalchemy import ColumnElement, Update, exists, func, select, update
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError, TooManyError, quoted
from app.registry.audit import ACTOR, audit
from app.registry.datasets import guarded_datasets
from app.registry.db.database import Database
from app.registry.db.unit_of_work import retry_if_stale
from app.registry.documents.training_request import TrainingRequest
from app.registry.names import NUL
from app.registry.orm import Dataset, Job, JobStatus, now

ABANDONED_AFTER = timedelta(seconds=5)
MAX_ATTEMPTS = 3
_ANY_UNFINISHED = select(Job.id).where((Job.status == "queued") | (Job.status == "running")).limit(1)


class Claim(NamedTuple):
    """A worker's hold on a job."""

    job_id: str
    attempt: int

    @property
    def holds(self) -> ColumnElement[bool]:
        """The condition that finds the job for as long as this is its latest attempt."""
        return (Job.id == self.job_id) & (Job.status == "running") & (Job.attempt == self.attempt)


class ClaimLostError(Exception):
    """The job was cancelled, or another worker has taken it over."""


class Jobs:
    def __init__(self, database: Database, max_queued: int) -> None:
        self._database = database
        self._max_queued = max_queued
        self._clock = database.dialect.clock

    @retry_if_stale
    def submit(self, model: str, dataset: Dataset, request: TrainingRequest, job_id: str | None = None) -> Job:
        job = Job(
            id=job_id or uuid4().hex,
            model=model,
            dataset=dataset.name,
            dataset_version=dataset.version,
            request=request,
            submitted_by=ACTOR.get(),
        )
        with self._database.unit_of_work() as unit:
            guarded_datasets(unit, f"{dataset.name}@{dataset.version}")  # raises if just deleted
            if _count(unit.session, "queued") >= self._max_queued:
                raise TooManyError(
                    f"{self._max_queued:,} jobs are queued already (ODDSMITH_MAX_QUEUED_JOBS). Try later.",
                    code="queue_full",
                )
            unit.add(job)
            unit.write(audit("job.submit", model, after=_summary(job)))
        return job

    def get(self, job_id: str) -> Job:
        with self._database.reading() as session:
            return _find(session, job_id)

    def page(self, offset: int, limit: int) -> tuple[list[Job], int]:
        return self._database.page(select(Job).order_by(Job.created_at.desc(), Job.id), offset, limit)

    def count(self, status: JobStatus) -> int:
        with self._database.reading() as session:
            return _count(session, status)

    @retry_if_stale
    def cancel(self, job_id: str) -> Job:
        with self._database.unit_of_work() as unit:
            job = _find(unit.session, job_id)
            if job.version is None and job.finished_at is None:
                unit.write(_finish("cancelled", Job.id == job.id, Job.version.is_(None), Job.finished_at.is_(None)))
                unit.require(exists().where(Job.id == job.id, Job.status == "cancelled"))
                unit.write(audit("job.cancel", job.model, before=_summary(job)))
        return self.get(job_id)

    def claim(self) -> Claim | None:
        """Takes the oldest job that is queued, or whose worker has stopped sending heartbeats."""
        if not self._database.query(_ANY_UNFINISHED):  # an idle worker does no more than this
            return None
        abandoned = (Job.status == "running") & (Job.heartbeat_at < self._clock() - ABANDONED_AFTER)
        claimable = select(Job.id).where((Job.status == "queued") | abandoned).order_by(Job.created_at).limit(1)
        if not self._database.query(claimable):  # no write while other workers have all the jobs
            return None
        claimable = claimable.with_for_update(skip_locked=True).correlate(None)
        is_hopeless = (Job.attempt - Job.releases >= MAX_ATTEMPTS) & Job.version.is_(None)
        give_up = _finish("failed", Job.id == claimable.where(is_hopeless).scalar_subquery())
        take = (
            update(Job)
            .where(Job.id == claimable.where(~is_hopeless).scalar_subquery())
            .values(status="running", stage="starting", heartbeat_at=self._clock(), attempt=Job.attempt + 1)
        )
        taken = self._database.commit(
            give_up.values(error=f"The worker died, or lost its database or storage, {MAX_ATTEMPTS} times."),
            take.returning(Job.id, Job.attempt),
        )
        return Claim(*taken[0]) if taken else None

    def heartbeat(self, claim: Claim) -> None:
        self._update(claim, heartbeat_at=self._clock())

    def report_progress(self, claim: Claim, progress: float, stage: str) -> None:
        self._update(claim, progress=progress, stage=stage)

    def release(self, claim: Claim) -> None:
        """Puts the job back in the queue, for a worker that is shutting down."""
        self._update(claim, status="queued", stage="queued", progress=0.0, releases=Job.releases + 1)

    def finish(self, claim: Claim, error: str | None, error_field: str | None = None) -> Job:
        """A job that has published its version has succeeded, whatever happened to its worker next."""
        warning = f"The version is published, but the job then failed. {error}" if error else Job.warning
        self._database.commit(
            _finish("failed", claim.holds, Job.version.is_(None)).values(error=error, error_field=error_field),
            _finish("succeeded", claim.holds).values(progress=1.0, stage="done", warning=warning),
        )
        job = self.get(claim.job_id)
        if job.attempt != claim.attempt or job.status not in ("failed", "succeeded"):
            raise ClaimLostError
        return job

    def _update(self, claim: Claim, **values: Any) -> None:
        if not self._database.commit(update(Job).where(claim.holds).values(values).returning(Job.id)):
            raise ClaimLostError


def _summary(job: Job) -> JsonValue:
    asked = job.request.model_dump(include={"algorithm", "promote", "challenge"})
    return {"job": job.id, "dataset": f"{job.dataset}@{job.dataset_version}", **asked}


def _count(session: Session, status: JobStatus) -> int:
    return session.execute(select(func.count()).where(Job.status == status)).scalar_one()


def _find(session: Session, job_id: str) -> Job:
    job = None if NUL in job_id else session.get(Job, job_id)
    if job is None:
        raise NotFoundError(f"There is no job {quoted(job_id)}. GET /v1/jobs lists them.", code="job_not_found")
    return job


def _finish(status: JobStatus, *conditions: ColumnElement[bool]) -> Update:
    return update(Job).where(*conditions).values(status=status, stage=status, finished_at=now())
