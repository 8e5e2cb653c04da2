"""The table of jobs, which is also their queue.

A worker holds a job for as long as it sends heartbeats. Each claim is a numbered attempt, and only the
latest attempt may write, so a worker that was given up for dead can do no harm.
"""

from datetime import timedelta
from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError, TooManyError, quoted
from app.registry.datasets import find_datasets
from app.registry.db.database import Database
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


class ClaimLostError(Exception):
    """The job was cancelled, or another worker has taken it over."""


class Jobs:
    def __init__(self, database: Database, max_queued: int) -> None:
        self._database = database
        self._max_queued = max_queued
        self._clock = database.dialect.clock

    def submit(self, model: str, dataset: Dataset, request: TrainingRequest, job_id: str | None = None) -> Job:
        job = Job(
            id=job_id or uuid4().hex,
            model=model,
            dataset=dataset.name,
            dataset_version=dataset.version,
            request=request,
        )
        with self._database.writing() as session:
            find_datasets(session, f"{dataset.name}@{dataset.version}", newest_only=True)  # raises if just deleted
            if _count(session, "queued") >= self._max_queued:
                raise TooManyError(
                    f"{self._max_queued:,} jobs are queued already (ODDSMITH_MAX_QUEUED_JOBS). Try later.",
                    code="queue_full",
                )
            session.add(job)
        return job

    def get(self, job_id: str) -> Job:
        with self._database.reading() as session:
            return _find(session, job_id)

    def page(self, offset: int, limit: int) -> tuple[list[Job], int]:
        return self._database.page(select(Job).order_by(Job.created_at.desc(), Job.id), offset, limit)

    def count(self, status: JobStatus) -> int:
        with self._database.reading() as session:
            return _count(session, status)

    def cancel(self, job_id: str) -> Job:
        with self._database.writing() as session:
            job = _find(session, job_id)
            if job.version is None and not job.finished_at:
                _finish(job, "cancelled")
        return job

    def claim(self) -> Claim | None:
        """Takes the oldest job that is queued, or whose worker has stopped sending heartbeats."""
        self._database.forbid_unit_of_work()
        with self._database.dialect.reader.connect() as connection:  # an idle worker does no more than this
            if not connection.scalar(_ANY_UNFINISHED):
                return None
        abandoned = (Job.status == "running") & (Job.heartbeat_at < self._clock() - ABANDONED_AFTER)
        claimable = select(Job).where((Job.status == "queued") | abandoned).order_by(Job.created_at).limit(1)
        with self._database.reading() as session:  # no write lock while other workers have all the jobs
            if not session.scalar(claimable.with_only_columns(Job.id)):
                return None
        with self._database.writing() as session:
            job = session.scalar(claimable)
            if job is None:
                return None
            crashes = job.attempt - job.releases
            if crashes >= MAX_ATTEMPTS and job.version is None:
                _finish(job, "failed", f"The worker died, or lost its database or storage, {crashes} times.")
                return None
            job.status = "running"
            job.stage = "starting"
            job.heartbeat_at = self._clock()
            job.attempt += 1
            return Claim(job.id, job.attempt)

    def heartbeat(self, claim: Claim) -> None:
        with self._database.writing() as session:
            claimed_job(session, claim).heartbeat_at = self._clock()

    def report_progress(self, claim: Claim, progress: float, stage: str) -> None:
        with self._database.writing() as session:
            job = claimed_job(session, claim)
            job.progress = progress
            job.stage = stage

    def release(self, claim: Claim) -> None:
        """Puts the job back in the queue, for a worker that is shutting down."""
        with self._database.writing() as session:
            job = claimed_job(session, claim)
            job.status = "queued"
            job.stage = "queued"
            job.progress = 0.0
            job.releases += 1

    def finish(self, claim: Claim, error: str | None, error_field: str | None = None) -> Job:
        """A job that has published its version has succeeded, whatever happened to its worker next."""
        with self._database.writing() as session:
            job = claimed_job(session, claim)
            if job.version is None:
                _finish(job, "failed", error)
                job.error_field = error_field
            else:
                _finish(job, "succeeded")
                job.progress = 1.0
                job.stage = "done"
        return job


def claimed_job(session: Session, claim: Claim) -> Job:
    """Raises `ClaimLostError` unless the claim is the running job's latest attempt."""
    job = _find(session, claim.job_id)
    if job.status != "running" or job.attempt != claim.attempt:
        raise ClaimLostError
    return job


def _count(session: Session, status: JobStatus) -> int:
    return session.execute(select(func.count()).where(Job.status == status)).scalar_one()


def _find(session: Session, job_id: str) -> Job:
    job = None if NUL in job_id else session.get(Job, job_id)
    if job is None:
        raise NotFoundError(f"There is no job {quoted(job_id)}. GET /v1/jobs lists them.", code="job_not_found")
    return job


def _finish(job: Job, status: JobStatus, error: str | None = None) -> None:
    job.status = status
    job.stage = status
    job.error = error
    job.finished_at = now()
