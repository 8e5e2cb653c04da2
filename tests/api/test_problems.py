"""Every problem has a code and names its faulty fields, and the OpenAPI document describes it once."""

import json
import re

import pytest

from app.api.openapi import COMPONENTS
from app.server import ROUTERS  # noqa: F401  (declaring the routes fills COMPONENTS)
from tests.cli.client.test_commands import QUICK, run
from tests.samples import payments
from tests.service import csv_text

TRAINING = {"name": "m", "dataset": "absent", "target": "y"}


def fields(response):
    assert response.status_code == 422, response.text
    return {error["field"]: error["message"] for error in response.json()["errors"]}


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "code"),
    [
        ("GET", "/nowhere", None, 404, "route_not_found"),
        ("PUT", "/healthz", None, 405, "method_not_allowed"),
        ("POST", "/v1/models", b"{", 422, "invalid_json"),
        ("POST", "/v1/models", b"[]", 422, "invalid_input"),
        ("POST", "/v1/models", b'"\xff"', 422, "unreadable_body"),
        ("POST", "/v1/models", b"[" * 40 + b"]" * 40, 422, "json_too_deep"),
        ("POST", "/v1/models/m/decide", b" " * 300_000, 413, "body_too_large"),
        ("GET", "/v1/jobs/a%00b", None, 422, "nul_character"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_frameworks_errors_have_codes(server, method, path, content, status, code):
    problem = server.request(method, path, content=content).json()
    assert (problem["status"], problem["code"]) == (status, code)
    assert problem.keys() == {"type", "title", "status", "code", "detail"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"validation": {"method": "time", "gap": []}}, {"validation.gap": "a valid string or a valid number"}),
        ({"validation": {"method": "time", "gap": -1}}, {"validation.gap": "Input should be greater than or equal"}),
        ({"validation": {"method": "column"}}, {"validation.column": "Field required"}),
        ({"validation": {"method": "column", "column": "c", "x": 1}}, {"validation.x": "Not a known field"}),
        ({"validation": {"method": "holdout", "train": 0.9, "test": 0.9}}, {"validation": "add up to 1"}),
        ({"pca": {"components": "x"}}, {"pca.components": "a valid integer or a valid number"}),
        ({"name": "a b", "features": ["a", 1]}, {"name": "A name is", "features.1": "a valid string"}),
    ],
)
def test_fields_are_named_without_union_tags(server, body, expected):
    errors = fields(server.post("/v1/models", json=TRAINING | body))
    assert errors.keys() == expected.keys()
    assert all(expected[field] in message for field, message in errors.items()), errors


def test_every_faulty_field_is_listed(server):
    response = server.post("/v1/models/m/labels", json={"labels": [{"event_id": [], "label": 1}] * 20})
    assert list(fields(response)) == [f"labels.{index}.event_id" for index in range(20)]
    assert list(fields(server.get("/v1/jobs?limit=-1&offset=x"))) == ["offset", "limit"]
    assert list(fields(server.get("/v1/jobs?limt=1&ofset=1"))) == ["limt", "ofset"]
    assert list(fields(server.post("/v1/datasets?name=d&sheet=a%00"))) == ["sheet"]


def test_the_fast_lane_answers_errors_as_the_route_does(server):
    name = server.train(payments(20))
    server.predict(name, [[500, 1]])
    for path, keys in [(f"/v1/models/{name}/predict", {"code", "detail"}), (f"/v2/models/{name}/infer", {"error"})]:
        fast = server.post(path, content=b"{}")
        routed = server.post(path, content=b"{}" + b" " * 2**20)
        assert fast.status_code == routed.status_code == 422
        assert fast.json() == routed.json()
        assert fast.json().keys() >= keys


def test_the_command_line_names_the_flags_of_faulty_fields(server, tmp_path):
    table = tmp_path / "faulty.csv"
    table.write_text(csv_text(payments(20)))
    _, stderr = run(server.base_url, "train", table, *QUICK, "--group", "a", "--folds", "1", "--seed", "-1", code=1)
    assert "use `--folds`, `--seed`." in stderr


def test_bodies_and_problems_are_named_components(server):
    document = server.get("/openapi.json").json()
    schemas = document["components"]["schemas"]
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document))) == schemas.keys()
    for name, model in COMPONENTS.items():  # no other model has taken its name
        assert schemas[name].get("properties", {}).keys() == model.model_json_schema().get("properties", {}).keys()
    for path, operations in document["paths"].items():
        for operation in operations.values():
            for content in operation.get("requestBody", {}).get("content", {}).values():
                assert "$ref" in content["schema"] or content["schema"]["format"] == "binary", path
            [error] = operation["responses"]["503"]["content"].values()
            assert path.startswith("/v2") or error["schema"] == {"$ref": "#/components/schemas/Problem"}
