"""The catalogue of algorithms."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from app.api.declarations import requires
from app.api.middleware import reach
from app.api.parameters import Page, Paged
from app.core.algorithms.catalogue import CATALOGUE
from app.core.sample import Task
from app.training.params import params_model

router = APIRouter(tags=["Training"])


class AlgorithmOut(BaseModel):
    name: str
    summary: str
    tasks: tuple[Task, ...]
    params: dict[str, Any] = Field(description="The JSON schema of `params`. A default list is searched.")


class AlgorithmPage(Page[AlgorithmOut]):
    pass


@router.get("/v1/algorithms", summary="List the algorithms and their settings")
@requires("read", reach=reach.always)
def list_algorithms(paging: Paged) -> AlgorithmPage:
    items = [
        AlgorithmOut(
            name=name, summary=algorithm.summary, tasks=algorithm.tasks, params=params_model(name).model_json_schema()
        )
        for name, algorithm in CATALOGUE.items()
    ]
    return AlgorithmPage(items=items[paging.offset :][: paging.limit], total=len(items))
