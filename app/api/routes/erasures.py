"""Erasure by a field's value."""

from typing import Annotated

from fastapi import APIRouter, Body

from app.api.declarations import requires
from app.api.parameters import example
from app.api.service import ServiceDep
from app.decisions.erasure import Erasure, ErasureRequest, erase

router = APIRouter(tags=["Decisions"])


@router.post("/v1/erasures", summary="Erase every event that has a value")
@requires("admin")
async def erase_value(
    request: Annotated[ErasureRequest, Body(openapi_examples=example({"field": "card_id", "value": "card-007"}))],
    service: ServiceDep,
) -> Erasure:
    """From the logs of all models, and so from their history. It is safe to repeat."""
    return await service.bulk.run(erase, request)
