"""The form that scores one row. Its fields are numbered, because features' names are users' text."""

import json
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.api.declarations import requires
from app.api.routes.predictions import handle_predict
from app.api.service import Service, ServiceDep
from app.console.pages import FormError, catch_form_error, page
from app.features.encoders import Encoder
from app.registry.names import Ref
from app.scoring.scorer import Scorer
from app.tables.parsing.values import to_text

router = APIRouter()


@router.get("/console/models/{ref}/try")
@requires("read")
async def try_page(ref: Ref, request: Request, service: ServiceDep) -> Response:
    scorer = await service.models.scorer(ref)
    model = await run_in_threadpool(service.registry.models.get, f"{scorer.key.name}@{scorer.key.version}")
    values = map(model.card.example["rows"][0].get, scorer.predictor.inputs.names)
    texts = ["" if value is None else to_text(value) for value in values]
    return await run_in_threadpool(_render, request, service, scorer, texts)


@router.post("/console/models/{ref}/try")
@requires("admin", body="form")
async def try_form(ref: Ref, request: Request, service: ServiceDep) -> Response:
    scorer = await service.models.scorer(ref)
    answer = None
    features = scorer.predictor.inputs.features
    form = await request.form(max_fields=len(features) + 1)
    texts = [str(form.get(f"f{index}", "")).strip() for index in range(len(features))]
    with catch_form_error() as error:
        body = {"rows": [list(map(_parse_value, features, texts))], "explain": True}
        content, _ = await handle_predict(service, scorer, json.dumps(body).encode(), ())
        answer = json.loads(content)
    return await run_in_threadpool(_render, request, service, scorer, texts, answer, error)


def _parse_value(feature: Encoder, text: str) -> float | str | None:
    """Text that is not a number is passed on as it is, so that scoring gives its usual error."""
    with suppress(ValueError):
        if feature.type == "number":
            return float(text)
    return text or None


def _render(
    request: Request,
    service: Service,
    scorer: Scorer,
    texts: list[str],
    answer: dict[str, Any] | None = None,
    error: FormError | None = None,
) -> Response:
    model = service.registry.models.get(f"{scorer.key.name}@{scorer.key.version}")
    fields = list(zip(scorer.predictor.inputs.features, texts, strict=True))
    return page(request, "try.html", error, model=model, fields=fields, answer=answer)
