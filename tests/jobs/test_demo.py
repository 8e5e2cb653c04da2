import json
import re
import subprocess

import pytest

from app.jobs.demo import SUSPICIOUS_PAYMENT, write_payments
from tests.samples import QUICK
from tests.service import Server


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("demo"), "--demo") as server:
        yield server


@pytest.mark.slow
@pytest.mark.usefixtures("_curl")
def test_the_printed_command_scores_a_payment(demo):
    assert "synthetic" in demo.output
    [command] = re.findall(r"^curl .*", demo.output, re.MULTILINE)
    answer = json.loads(subprocess.run(command, shell=True, capture_output=True, check=True).stdout)
    assert answer["predictions"][0]["score"] > 0.5
    assert demo.report("cards")["metrics"]["roc_auc"]["low"] > 0.75


def example_of(part):
    return part["examples"]["demo"]["value"] if "examples" in part else (part["schema"] | part)["example"]


@pytest.mark.slow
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


def test_the_synthetic_payments_teach_a_model_to_suspect_the_example(server, tmp_path):
    write_payments(tmp_path / "payments.csv")
    name = server.train((tmp_path / "payments.csv").read_bytes(), target="fraud", **QUICK)
    typical = server.get(f"/v1/models/{name}").json()["example"]["rows"][0]
    suspicious_score, typical_score = server.scores(name, [SUSPICIOUS_PAYMENT, typical])
    assert suspicious_score > 5 * typical_score
