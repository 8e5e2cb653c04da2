"""How a model's labels arrive."""

from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import AfterValidator, BaseModel, Field

from app.api.declarations import requires
from app.api.parameters import ModelName, example
from app.api.service import ServiceDep
from app.decisions.payments import NEVER, legitimate_after
from app.registry.documents.validation import check_duration
from app.strict import StrictModel

router = APIRouter(tags=["Decisions"])


def _check_age(age: str) -> str:
    return age if age == NEVER else check_duration(age)


class LabellingRequest(StrictModel):
    legitimate_after: Annotated[str, AfterValidator(_check_age)] | None = Field(
        description='A payment that went through and has no label by then counts as good. "never" says that the labels '
        "are a random part, and null restores the default."
    )


class LabellingOut(BaseModel):
    legitimate_after: str | None
    is_default: bool = Field(description="The default comes from the training request, such as its `label_delay`.")


@router.put("/v1/models/{name}/labelling", summary="Say when an unlabelled payment counts as good")
@requires("admin")
def set_labelling(
    name: ModelName,
    request: Annotated[LabellingRequest, Body(openapi_examples=example({"legitimate_after": "60d"}))],
    service: ServiceDep,
) -> LabellingOut:
    service.registry.policies.set_legitimate_after(name, request.legitimate_after)
    return get_labelling(name, service)


@router.get("/v1/models/{name}/labelling", summary="Read when an unlabelled payment counts as good")
@requires("read")
def get_labelling(name: ModelName, service: ServiceDep) -> LabellingOut:
    duration, is_default = legitimate_after(name, service.registry.models.get(name).card, service.registry)
    return LabellingOut(legitimate_after=duration, is_default=is_default)
