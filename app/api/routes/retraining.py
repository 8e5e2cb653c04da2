"""Training on the event log."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import RootModel

from app.api.declarations import requires
from app.api.parameters import ModelName, Wait, example
from app.api.routes.jobs import JOB_ANSWERS, answer_with_job
from app.api.service import ServiceDep
from app.api.validation import validate
from app.jobs.retraining import repeated_request, retrain
from app.registry.documents.training_request import TrainingRequest
from app.registry.orm import Job

router = APIRouter(tags=["Decisions"])


class Overrides(RootModel[dict[str, Any]]):
    """Fields of a training request, which replace those of the live version's."""

    root: dict[str, Any] = {}


@router.post("/v1/models/{name}/retrain", summary="Train a challenger on the event log", **JOB_ANSWERS)
@requires("admin")
async def retrain_model(
    name: ModelName,
    response: Response,
    service: ServiceDep,
    overrides: Annotated[
        Overrides, Body(default_factory=Overrides, openapi_examples=example({"algorithm": "logistic"}))
    ],
    wait: Wait = 0,
) -> Job | Response:
    """Repeats the live version's request, on its training data and the events since whose outcome is known."""
    live = await run_in_threadpool(service.registry.models.get, name)
    request = validate(TrainingRequest, repeated_request(live, overrides.root))
    job_id = await service.bulk.run(retrain, live.version, request)
    return await answer_with_job(await run_in_threadpool(service.registry.jobs.get, job_id), wait, response, service)
