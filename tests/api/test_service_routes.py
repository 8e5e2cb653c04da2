"""What the service answers beside its features: the documentation page, metrics and unknown routes."""

import re

from prometheus_client.parser import text_string_to_metric_families

from tests.service import refused


def test_the_documentation_page_needs_no_other_host(server):
    page = server.get("/docs").text
    assert "//" not in page
    assert [server.get(asset).status_code for asset in re.findall(r'(?:src|href)="(.*?)"', page)] == [200] * 3


def test_metrics_count_both_lanes(server, payments_model):
    def samples():
        families = text_string_to_metric_families(server.get("/metrics").text)
        return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}

    before, example = samples(), server.get(f"/v1/models/{payments_model}").json()["example"]["rows"]
    for rows in (example, example * 3, [{}]):
        server.try_predict(payments_model, rows)
    counted = {key: value - before.get(key, 0) for key, value in samples().items()}
    assert counted["oddsmith_predictions_total", payments_model, "1"] == 4
    for status, count in [("200", 2), ("422", 1)]:
        assert counted["oddsmith_request_seconds_count", "POST", "/v1/models/{ref}/predict", status] == count
    assert before["oddsmith_jobs", "succeeded"] >= 1


def test_unknown_routes_and_methods_are_problems(server):
    refused(server.get("/v1/nothing"), 404)
    refused(server.patch("/v1/models"), 405)
