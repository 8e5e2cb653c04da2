"""What FastAPI cannot put in the OpenAPI document by itself: keys, and the schemas that it never handles."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.declarations import RouteTable

REF_TEMPLATE = "#/components/schemas/{model}"
BINARY_SCHEMA = {"type": "string", "format": "binary"}
COMPONENTS: dict[str, type[BaseModel]] = {}  # filled by `component`, as the routes are declared


def component(model: type[BaseModel]) -> dict[str, str]:
    """Adds a model to the document's components, and returns a reference to it."""
    COMPONENTS[model.__name__] = model
    return {"$ref": REF_TEMPLATE.format(model=model.__name__)}


def json_body(model: type[BaseModel], example: object, *binary_types: str) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its body itself: JSON, or else bytes of one of `binary_types`."""
    content: dict[str, Any] = {"application/json": {"schema": component(model), "example": example}}
    content |= {media_type: {"schema": BINARY_SCHEMA} for media_type in binary_types}
    return {"requestBody": {"required": True, "content": content}}


def extend_openapi(app: FastAPI, table: RouteTable) -> None:
    generate = app.openapi
    scopes = {route.operation_id: route.declaration.scopes for route in table.routes}

    def openapi() -> dict[str, Any]:
        document = generate()
        components = document["components"]
        _, schemas = models_json_schema(
            [(model, "validation") for model in COMPONENTS.values()], ref_template=REF_TEMPLATE
        )
        components["schemas"] = dict(sorted((schemas["$defs"] | components["schemas"]).items()))
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for operations in document["paths"].values():
            for operation in operations.values():
                if allowed := scopes[operation["operationId"]]:
                    operation["security"] = [{"key": [scope]} for scope in allowed]
        return document

    app.openapi = openapi  # type: ignore[method-assign]
