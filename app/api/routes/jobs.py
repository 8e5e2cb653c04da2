"""Training, and the jobs that do it."""

import asyncio
from datetime import datetime
from time import monotonic
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from app.api.declarations import requires
from app.api.errors import problem, problem_response
from app.api.middleware import reach
from app.api.parameters import Page, Paged, Wait, example
from app.api.service import Service, ServiceDep
from app.jobs.training import submit
from app.registry.documents.training_request import TrainingRequest
from app.registry.orm import Job, JobStatus

router = APIRouter(tags=["Training"])

MAX_POLL_SECONDS = 0.25
JobId = Annotated[str, Path(openapi_examples=example("demo"))]
_EXAMPLE = {
    "name": "cards-linear",
    "dataset": "payments",
    "target": "fraud",
    "algorithm": "logistic",
    "history": {"entities": ["card_id", "terminal_id"]},
}


class JobOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: str
    status: JobStatus
    progress: float
    stage: str
    model: str
    version: int | None
    live: bool = Field(description="Whether the job made its version the live one.")
    error: str | None
    warning: str | None = Field(description="What a promotion did about the policy, or why there was none.")
    created_at: datetime
    finished_at: datetime | None


class JobPage(Page[JobOut]):
    pass


JOB_ANSWERS: dict[str, Any] = {
    "status_code": 201,
    "response_model": JobOut,
    "response_description": "The job succeeded within `wait`.",
    "responses": {202: {"model": JobOut, "description": "The job is not finished yet."}},
}


@router.post("/v1/models", summary="Train a model", **JOB_ANSWERS)
@requires("admin")
async def train_model(
    request: Annotated[TrainingRequest, Body(openapi_examples=example(_EXAMPLE))],
    response: Response,
    service: ServiceDep,
    wait: Wait = 0,
) -> Job | Response:
    return await answer_with_job(await run_in_threadpool(submit, request, service.registry), wait, response, service)


async def answer_with_job(job: Job, wait: float, response: Response, service: Service) -> Job | Response:
    job = await _wait_for(job, wait, service)
    if job.error:
        errors = [{"field": job.error_field, "message": job.error}] if job.error_field else []
        return problem_response(problem(422, "job_failed", job.error, errors=errors, job=job.id))
    if job.status == "cancelled":
        return problem_response(problem(409, "job_cancelled", "The job was cancelled.", job=job.id))
    response.status_code = 201 if job.status == "succeeded" else 202
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/v1/jobs", summary="List jobs, newest first")
@requires("read")
def list_jobs(paging: Paged, service: ServiceDep) -> JobPage:
    jobs, total = service.registry.jobs.page(paging.offset, paging.limit)
    return JobPage(items=list(map(JobOut.model_validate, jobs)), total=total)


@router.get("/v1/jobs/{id}", summary="Read or wait for a job", response_model=JobOut)
@requires("read", reach=reach.own_job)
async def get_job(id: JobId, service: ServiceDep, wait: Wait = 0) -> Job:
    return await _wait_for(await run_in_threadpool(service.registry.jobs.get, id), wait, service)


@router.post("/v1/jobs/{id}/cancel", summary="Cancel a job", response_model=JobOut)
@requires("admin", reach=reach.own_job)
def cancel_job(id: JobId, service: ServiceDep) -> Job:
    """A job that has already finished is left as it is: read `status` in the answer."""
    return service.registry.jobs.cancel(id)


async def _wait_for(job: Job, timeout: float, service: Service) -> Job:
    """The job's latest state, once it has finished, the time is up or the service is stopping."""
    started = monotonic()
    while not (job.finished_at or service.is_stopping):
        waited = monotonic() - started
        if waited >= timeout:
            break
        await asyncio.sleep(min(0.01 + waited / 200, MAX_POLL_SECONDS, timeout - waited))
        job = await run_in_threadpool(service.registry.jobs.get, job.id)
    return job
