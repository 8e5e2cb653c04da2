import json
import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service import Server, refused


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "--demo") as server:
        yield server


@pytest.mark.usefixtures("_curl")
def test_the_printed_command_scores_a_payment(demo):
    assert "synthetic" in demo.output
    [command] = re.findall(r"^curl .*", demo.output, re.MULTILINE)
    answer = json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)
    assert answer["predictions"][0]["score"] > 0.5
    assert demo.report("cards")["metrics"]["roc_auc"]["low"] > 0.75


def example_of(part):
    return part["examples"]["demo"]["value"] if "examples" in part else (part["schema"] | part)["example"]


def test_the_documented_examples_run_as_they_stand(demo):
    for path, operations in demo.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            needed = [
                parameter
                for parameter in operation.get("parameters", [])
                if "examples" in parameter or parameter["required"]
            ]
            url = path.format(**{p["name"]: example_of(p) for p in needed if p["in"] == "path"})
            request = {"params": {p["name"]: example_of(p) for p in needed if p["in"] == "query"}}
            if "requestBody" in operation:
                body = example_of(next(iter(operation["requestBody"]["content"].values())))
                request["content" if isinstance(body, str) else "json"] = body
            response = demo.request(method, url, **request)
            assert response.is_success, (method, url, response.text)
            assert str(response.status_code) in operation["responses"]


def test_the_documentation_page_needs_no_other_host(demo):
    page = demo.get("/docs").text
    assert "//" not in page
    assert [demo.get(asset).status_code for asset in re.findall(r'(?:src|href)="(.*?)"', page)] == [200] * 3


def test_metrics_count_both_lanes(demo):
    def samples():
        families = text_string_to_metric_families(demo.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before, example = samples(), demo.get("/v1/models/cards").json()["example"]["rows"]
    for rows in (example, example * 3, [{}]):
        demo.try_predict("cards", rows)
    counted = {key: value - before.get(key, 0) for key, value in samples().items()}
    assert counted["oddsmith_predictions_total", "cards", "1"] == 4
    for status, count in [("200", 2), ("422", 1)]:
        assert counted["oddsmith_request_seconds_count", "POST", "/v1/models/{ref}/predict", status] == count
    assert before["oddsmith_jobs", "succeeded"] >= 1


def test_unknown_routes_and_methods_are_problems(demo):
    refused(demo.get("/v1/nothing"), 404)
    refused(demo.patch("/v1/models"), 405)
