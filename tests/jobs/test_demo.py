import csv
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from app.jobs.demo import TRAINING
from app.jobs.demo_log import SUSPICIOUS_PAYMENT, write_payments
from tests.service import Server, succeeded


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
    [prediction] = answer["predictions"]
    assert prediction["score"] > 0.5
    assert prediction["reasons"][0]["description"] == "payments on this card in the last hour"
    assert demo.scores("cards", [SUSPICIOUS_PAYMENT | {"card_id": "card-007"}])[0] < 0.1


@pytest.mark.slow
def test_history_clearly_beats_the_raw_columns(demo):
    validation = {"method": "time", "gap": "7d"}
    succeeded(demo.try_train(**TRAINING | {"name": "raw", "history": None, "validation": validation}))
    with_history, without = (demo.report(name)["metrics"]["average_precision"] for name in ("cards", "raw"))
    assert with_history["low"] > 1.5 * without["high"]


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


def test_the_log_ends_with_frauds_on_the_examples_card(tmp_path):
    write_payments(tmp_path / "payments.csv")
    *_, last = csv.DictReader((tmp_path / "payments.csv").read_text().splitlines())
    assert (last["card_id"], last["fraud"]) == (SUSPICIOUS_PAYMENT["card_id"], "1")
    ended, paid = (datetime.fromisoformat(row["paid_at"]) for row in (last, SUSPICIOUS_PAYMENT))
    assert paid - timedelta(minutes=10) < ended < paid < datetime.now(UTC)
