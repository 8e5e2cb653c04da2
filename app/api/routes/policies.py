"""Decision policies."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Body
from pydantic import BaseModel, ConfigDict, Field, field_validator

from app.api.declarations import requires
from app.api.parameters import ModelName, ModelRef, Page, Paged, example
from app.api.service import ServiceDep
from app.core.decisions import Costs
from app.core.errors import NotFoundError
from app.decisions.policy import build_policy
from app.jobs.demo import POLICY
from app.registry.documents.policy import PolicyOutcome, PolicyRequest
from app.registry.orm import Policy

router = APIRouter(tags=["Decisions"])


class ThresholdsOut(BaseModel):
    """A threshold that no score can reach is null."""

    model_config = ConfigDict(from_attributes=True)

    review_at: float | None
    decline_at: float | None

    @field_validator("review_at", "decline_at")
    @classmethod
    def _unreachable_as_null(cls, threshold: float | None) -> float | None:
        return None if threshold is None or threshold > 1 else threshold


class DecisionFunctionOut(BaseModel):
    """What `decide` applies."""

    model_config = ConfigDict(from_attributes=True)

    thresholds: ThresholdsOut | None
    costs: Costs | None
    amount_column: str | None
    usual_amount: float


class PolicyOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    model: str
    version: int
    policy: int | None = Field(validation_alias="number", description="Its number. A preview has none.")
    request: PolicyRequest
    rule: DecisionFunctionOut
    derived_from: int | None = Field(description="The policy that a promotion derived this one from.")
    outcome: PolicyOutcome | None
    created_at: datetime | None


class PolicyPage(Page[PolicyOut]):
    pass


@router.put("/v1/models/{ref}/policy", summary="Set or preview a version's policy", response_model=PolicyOut)
@requires("admin")
def set_policy(
    ref: ModelRef,
    request: Annotated[PolicyRequest, Body(openapi_examples=example(POLICY))],
    service: ServiceDep,
    preview: bool = False,
) -> Policy:
    policy = build_policy(ref, request, service.registry)
    if preview:
        return policy
    service.load_history(ref)  # before it decides
    return service.registry.policies.set(policy)


@router.get("/v1/models/{ref}/policy", summary="Read the policy in force", response_model=PolicyOut)
@requires("read")
def get_policy(ref: ModelRef, service: ServiceDep) -> Policy:
    model = service.registry.models.get(ref)
    if policy := service.registry.policies.in_force(ref):
        return policy
    raise NotFoundError(f"Version {model.version} has no policy. Set one with PUT.", code="no_policy")


@router.get("/v1/models/{name}/policies", summary="List every policy, oldest first")
@requires("read")
def list_policies(name: ModelName, paging: Paged, service: ServiceDep) -> PolicyPage:
    model = service.registry.models.registered(name)
    policies, total = service.registry.policies.page(model.name, paging.offset, paging.limit)
    return PolicyPage(items=list(map(PolicyOut.model_validate, policies)), total=total)
