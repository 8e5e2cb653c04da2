"""A refused scoring request has a stable `code`, and its `errors` name every faulty field."""

import json

import pytest

from tests.samples import payments
from tests.service import refused

ROW = {"z": 500, "a": 1, "vip": True}
NAN = float("nan")


@pytest.fixture(scope="module")
def model(server):
    name = server.train(payments() | {"vip": ["true", "false"] * 100, "amount": [20] * 200}, features=list(ROW))
    server.set_policy(name, amount_column="amount", false_decline_cost=15, review_cost=3)
    return name


def fault(server, model, route, body, status=422):
    """The problem's code, and the fields in its `errors`."""
    response = server.post(f"/v1/models/{model}/{route}", content=json.dumps(body))
    refused(response, status)
    errors = response.json().get("errors", [])
    assert all(error["message"] for error in errors)
    return response.json()["code"], [error["field"] for error in errors]


@pytest.mark.parametrize(
    ("body", "code", "fields"),
    [
        ({"rows": [ROW, {"z": 1}]}, "missing_field", ["rows.1.a", "rows.1.vip"]),
        ({"rows": [{"z": "1", "vip": "eh"}]}, "missing_field", ["rows.0.a", "rows.0.z", "rows.0.vip"]),
        ({"rows": [[NAN, 1, True], ROW, [1, True, [1]]]}, "wrong_type", ["rows.0.z", "rows.2.a", "rows.2.vip"]),
        ({"rows": [ROW | {"vip": "eh"}, ROW, [1, 1, 7]]}, "wrong_type", ["rows.0.vip", "rows.2.vip"]),
        ({"rows": [[1], 7]}, "wrong_length", ["rows.0", "rows.1"]),
        ({"rows": [ROW | {"z": "1"}], "explain": 1, "x": 1}, "wrong_type", ["explain", "x", "rows.0.z"]),
        ({"rows": [ROW], "\ud800": 1}, "unknown_field", ["?"]),
        ({"row": ROW}, "missing_field", ["rows", "row"]),
        ({"rows": []}, "no_rows", ["rows"]),
    ],
)
def test_predict_lists_every_faulty_field(server, model, body, code, fields):
    assert fault(server, model, "predict", body) == (code, fields)


def test_the_list_of_errors_is_bounded(server, model):
    _, fields = fault(server, model, "predict", {"rows": [ROW | {"z": "1"}] * 5000})
    assert fields == [f"rows.{index}.z" for index in range(100)]


def test_too_many_rows(server, model):
    body = {"rows": [[1, 1, True]] * 10_001, "explain": True}
    assert fault(server, model, "predict", body, 413) == ("too_many_rows", ["rows"])


@pytest.mark.parametrize(
    ("body", "code", "fields"),
    [
        ({"event_id": "e", "row": ROW}, "missing_field", ["row.amount"]),
        ({"event_id": "e", "row": ROW | {"vip": "eh", "amount": "9"}}, "wrong_type", ["row.vip", "row.amount"]),
        ({"event_id": "e", "row": [1]}, "wrong_length", ["row"]),
        ({"event_id": " e", "row": ROW | {"z": NAN, "amount": 9}}, "invalid_event_id", ["event_id", "row.z"]),
        ({"event_id": "e" * 201, "row": ROW}, "invalid_event_id", ["event_id", "row.amount"]),
        ({"id": "e", "row": 7}, "missing_field", ["event_id", "row", "id"]),
    ],
)
def test_decide_lists_every_faulty_field(server, model, body, code, fields):
    assert fault(server, model, "decide", body) == (code, fields)


def test_each_conflict_of_decide_has_its_own_code(server, model, payments_dataset, payments_model):
    server.decide(model, "twice", ROW | {"amount": 9})
    body = {"event_id": "twice", "row": ROW | {"amount": 10}}
    regression = server.train(payments_dataset, algorithm="linear", target="z")
    assert fault(server, model, "decide", body, 409) == ("event_conflict", ["event_id"])
    assert fault(server, payments_model, "decide", body, 409) == ("no_policy", [])
    assert fault(server, regression, "decide", body, 409) == ("needs_two_classes", [])
    assert fault(server, "nope", "decide", body, 404) == ("model_not_found", [])


@pytest.mark.parametrize(
    ("body", "code", "fields"),
    [
        ({"instances": [ROW | {"z": "1"}, {"z": 1, "a": 1}]}, "wrong_type", ["instances.0.z", "instances.1.vip"]),
        ({"dataframe_split": {"data": [[1, "1", True]]}}, "wrong_type", ["dataframe_split.data.0.a"]),
        ({"inputs": {"z": [1, 2], "a": [1], "vip": []}}, "wrong_length", ["inputs.a", "inputs.vip"]),
        ({"inputs": 7, "parameters": {}}, "wrong_type", ["inputs", "parameters"]),
        ({"inputs": [ROW], "instances": [ROW]}, "conflicting_fields", ["instances", "inputs"]),
        ({"inputs": [ROW], "params": {"predict_method": "x"}}, "unknown_output", ["params.predict_method"]),
    ],
)
def test_invocations_names_fields_as_the_payload_has_them(server, model, body, code, fields):
    assert fault(server, model, "invocations", body) == (code, fields)
