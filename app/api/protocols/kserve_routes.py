"""The Open Inference Protocol (KServe V2, REST). The fast lane answers most `infer` requests."""

from collections.abc import Iterable
from typing import Annotated, Any

from fastapi import APIRouter, Path, Request, Response
from pydantic import BaseModel, Field

from app.api.compression import decompressed
from app.api.declarations import Answer, Header, public, requires
from app.api.errors import PROBLEM_RESPONSES
from app.api.middleware import reach
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with, load_scorer
from app.api.openapi import BINARY_SCHEMA, json_body
from app.api.parameters import ModelName, ModelRef, example
from app.api.protocols import kserve
from app.api.protocols.kserve_wire import InferenceRequest, InferenceResponse, ModelMetadata
from app.api.service import Service, ServiceDep
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.registry.names import Name
from app.scoring.scorer import Scorer
from app.scoring.wire import as_model

BINARY_CONTENT_TYPE = (b"content-type", b"application/octet-stream")
JSON_LENGTH_HEADER = b"inference-header-content-length"

Version = Annotated[Name, Path(description="A version's number, or an alias.", openapi_examples=example("1"))]


class Error(BaseModel):
    error: str = Field(description="The cause and the remedy.")


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ServerLiveness(BaseModel):
    live: bool


class ServerReadiness(BaseModel):
    ready: bool


class ModelReadiness(BaseModel):
    name: str
    ready: bool


_DATATYPES = {str: "BYTES", float: "FP64", int: "INT64", bool: "BOOL"}
_EXAMPLE = {
    "inputs": [
        {"name": name, "shape": [1], "datatype": _DATATYPES[type(value)], "data": [value]}
        for name, value in SUSPICIOUS_PAYMENT.items()
    ]
}
_INFER_OPTIONS: dict[str, Any] = {
    "description": "With binary tensors, a request or a response is the JSON followed by their bytes, and its header "
    "`Inference-Header-Content-Length` gives the JSON's length. A request may be compressed with gzip or deflate.",
    "response_model": InferenceResponse,
    "responses": {200: {"content": {"application/octet-stream": {"schema": BINARY_SCHEMA}}}},
    "openapi_extra": json_body(as_model(InferenceRequest), _EXAMPLE, "application/octet-stream"),
}

router = APIRouter(
    tags=["KServe and MLflow"],
    responses={
        status: {"description": about["description"], "model": Error} for status, about in PROBLEM_RESPONSES.items()
    },
)


@router.get("/v2", summary="Open Inference Protocol: the server's metadata")
@requires("read", "score", reach=reach.always)
async def server_metadata(request: Request) -> ServerMetadata:
    return ServerMetadata(name="oddsmith", version=request.app.version, extensions=["binary_tensor_data"])


@router.get("/v2/health/live", summary="Is the process up?")
@public()
async def server_live() -> ServerLiveness:
    return ServerLiveness(live=True)


@router.get("/v2/health/ready", summary="Is it ready to decide?")
@public()
async def server_ready(service: ServiceDep) -> ServerReadiness:
    await service.check_ready()
    return ServerReadiness(ready=True)


@router.get("/v2/models/{ref}", summary="A model's input and output tensors", response_model_exclude_none=True)
@requires("read", "score")
async def model_metadata(ref: ModelRef, request: Request, service: ServiceDep) -> ModelMetadata:
    scorer = await load_scorer(ref, request, service)
    snapshot = await service.lease.snapshot()
    versions = sorted({key.version for key in snapshot.models.values() if key.name == scorer.key.name})
    return await kserve.model_metadata(scorer, versions)


@router.get("/v2/models/{ref}/ready", summary="Load a model, and say that it is ready")
@requires("read", "score")
async def model_ready(ref: ModelRef, request: Request, service: ServiceDep) -> ModelReadiness:
    return ModelReadiness(name=(await load_scorer(ref, request, service)).key.name, ready=True)


async def handle_infer(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    headers = dict(raw_headers)
    body = await decompressed(body, headers, service.settings.max_request_mb)
    answer, json_length, rows = await kserve.infer(scorer, body, headers.get(JSON_LENGTH_HEADER))
    service.metrics.predictions(scorer.key).inc(rows)
    if json_length:
        return answer, [BINARY_CONTENT_TYPE, (JSON_LENGTH_HEADER, b"%d" % json_length)]
    return answer, [JSON_CONTENT_TYPE]


@router.post("/v2/models/{ref}/infer", summary="Score tensors", **_INFER_OPTIONS)
@requires("score", body="prediction", fast_lane=handle_infer)
async def infer(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    return await answer_with(handle_infer, ref, request, service)


@router.get(
    "/v2/models/{name}/versions/{version}",
    summary="A version's input and output tensors",
    response_model_exclude_none=True,
)
@requires("read", "score")
async def version_metadata(name: ModelName, version: Version, request: Request, service: ServiceDep) -> ModelMetadata:
    return await model_metadata(f"{name}@{version}", request, service)


@router.get("/v2/models/{name}/versions/{version}/ready", summary="Load a version, and say that it is ready")
@requires("read", "score")
async def version_ready(name: ModelName, version: Version, request: Request, service: ServiceDep) -> ModelReadiness:
    return await model_ready(f"{name}@{version}", request, service)


@router.post("/v2/models/{name}/versions/{version}/infer", summary="Score tensors with a version", **_INFER_OPTIONS)
@requires("score", body="prediction", fast_lane=handle_infer)
async def infer_version(name: ModelName, version: Version, request: Request, service: ServiceDep) -> Response:
    return await infer(f"{name}@{version}", request, service)
