from tests.samples import payments
from tests.service import refused


def test_a_job_that_fails_on_the_data_names_the_field_at_fault(server):
    dataset = server.upload(payments() | {"day": [row // 20 for row in range(200)]})
    answer = server.try_train(dataset, validation={"method": "time", "column": "day", "gap": 50})
    assert "Shorten the gap" in refused(answer)
    assert answer.json()["code"] == "job_failed"
    assert [error["field"] for error in answer.json()["errors"]] == ["validation.gap"]
