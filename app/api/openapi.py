"""What FastAPI cannot put in the OpenAPI document by itself."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.declarations import RouteTable

REF_TEMPLATE = "#/components/schemas/{model}"
_BINARY = {"type": "string", "format": "binary"}
_BODY_MODELS: list[type[BaseModel]] = []  # filled by `json_body`, as the routes are declared


def json_body(model: type[BaseModel], example: object, *file_types: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its body itself. `model` becomes a named component."""
    content: dict[str, Any] = {
        "application/json": {"schema": {"$ref": REF_TEMPLATE.format(model=model.__name__)}, "example": example}
    }
    content |= {media_type: {"schema": _BINARY} for media_type in file_types}
    _BODY_MODELS.append(model)
    return {"requestBody": {"required": True, "content": content}}


def extend_openapi(app: FastAPI, table: RouteTable) -> None:
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema([(model, "validation") for model in _BODY_MODELS], ref_template=REF_TEMPLATE)
        document["components"]["schemas"] = schemas["$defs"] | document["components"]["schemas"]
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        scopes = {route.operation_id: route.declaration.scopes for route in table.routes}
        for operations in document["paths"].values():
            for operation in operations.values():
                if allowed := scopes[operation["operationId"]]:
                    operation["security"] = [{"key": [scope]} for scope in allowed]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
