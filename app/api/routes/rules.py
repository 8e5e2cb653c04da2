"""Rules, which decide before the policy does."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Body, Query
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from app.api.declarations import requires
from app.api.middleware import reach
from app.api.parameters import ModelName, Page, Paged, example
from app.api.service import ServiceDep
from app.api.window import Window
from app.monitoring.rule_preview import Preview, preview_rules
from app.registry.documents.rules import Rule, RulesRequest
from app.rules.checking import check_rules

router = APIRouter(tags=["Rules and lists"])

_EXAMPLE = {
    "rules": [
        {
            "name": "burst",
            "when": [
                {"feature": "card_id.count.1h", "operator": ">=", "value": 10},
                {"feature": "amount", "operator": "<", "value": 5},
            ],
            "decision": "decline",
        }
    ]
}


class RulesQuery(Window):
    preview: bool = Field(False, description="Store nothing, and replay the event log, or a window of it.")


class RulesOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    model: str
    revision: int = Field(description="0 if the model has never had rules.")
    rules: list[Rule]
    created_at: datetime | None = None


class RulesPage(Page[RulesOut]):
    pass


@router.put("/v1/models/{name}/rules", summary="Set or preview a model's rules")
@requires("admin", reach=reach.own_rules)
async def set_rules(
    name: ModelName,
    request: Annotated[RulesRequest, Body(openapi_examples=example(_EXAMPLE))],
    query: Annotated[RulesQuery, Query()],
    service: ServiceDep,
) -> RulesOut | Preview:
    """They replace the earlier ones, and outlive promotions."""
    if query.preview:
        window = await run_in_threadpool(query.event_filter, name, service)
        return await service.bulk.run(preview_rules, window, request.rules)
    revision = await run_in_threadpool(check_rules, name, request.rules, service.registry)
    await run_in_threadpool(service.registry.rules.set, revision)
    await service.rules.prepare(await service.models.scorer(name), await service.lease.snapshot())
    return RulesOut.model_validate(revision)


@router.get("/v1/models/{name}/rules", summary="Read the rules in force")
@requires("read")
def get_rules(name: ModelName, service: ServiceDep) -> RulesOut:
    in_force = service.registry.rules.in_force(service.registry.models.registered(name).name)
    return RulesOut.model_validate(in_force) if in_force else RulesOut(model=name, revision=0, rules=[])


@router.get("/v1/models/{name}/rules/revisions", summary="List every revision of the rules, oldest first")
@requires("read")
def list_rule_revisions(name: ModelName, paging: Paged, service: ServiceDep) -> RulesPage:
    model = service.registry.models.registered(name)
    revisions, total = service.registry.rules.page(model.name, paging.offset, paging.limit)
    return RulesPage(items=list(map(RulesOut.model_validate, revisions)), total=total)
