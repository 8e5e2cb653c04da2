import json

import pytest

from tests.api.protocols.shop import ROWS, probabilities
from tests.service import refused, succeeded

NAMES, ARRAYS = list(ROWS[0]), [list(row.values()) for row in ROWS]
COLUMNS = {name: [row[name] for row in ROWS] for name in NAMES}


def try_invoke(server, model, payload):
    return server.post(f"/v1/models/{model}/invocations", content=json.dumps(payload))


@pytest.mark.parametrize(
    "payload",
    [
        {"dataframe_split": {"columns": NAMES, "data": ARRAYS, "index": [7, 8, 9]}},
        {"dataframe_split": {"columns": ["id", *NAMES[::-1]], "data": [["p", *row[::-1]] for row in ARRAYS]}},
        {"dataframe_split": {"columns": [0, 1, 2, 3, 4], "data": ARRAYS}},
        {"dataframe_split": {"data": ARRAYS}},
        {"dataframe_records": ROWS},
        {"dataframe_records": [*ROWS[:2], ROWS[2] | {"amount": float("nan"), "country": float("nan")}]},
        {"instances": ROWS},
        {"instances": ARRAYS},
        {"inputs": ARRAYS},
        {"inputs": COLUMNS},
    ],
)
def test_each_payload_scores_as_predict_does(server, mixed, payload):
    labels = [prediction["label"] for prediction in server.predict(mixed, ROWS)]
    answer = succeeded(try_invoke(server, mixed, payload))
    assert answer == {"predictions": labels, "classes": [0, 1], "model": mixed, "version": 1, "warnings": []}
    answer = succeeded(try_invoke(server, f"{mixed}@1", payload | {"params": {"predict_method": "predict_proba"}}))
    assert answer["predictions"] == probabilities(server, mixed, ROWS)


def test_inputs_may_be_one_row_and_an_unseen_level_is_warned_of(server, mixed):
    answer = succeeded(try_invoke(server, mixed, {"inputs": ROWS[0] | {"country": "Atlantis"}}))
    assert len(answer["predictions"]) == 1
    assert [warning["code"] for warning in answer["warnings"]] == ["unseen_category"]


@pytest.mark.parametrize(
    ("payload", "named"),
    [
        (ROWS, "exactly one of"),
        ({"rows": ROWS}, "exactly one of"),
        ({"inputs": ROWS, "instances": ROWS}, "exactly one of"),
        ({"inputs": []}, "no rows"),
        ({"inputs": {}}, "no rows"),
        ({"inputs": [1, 2, 3, 4, 5]}, "the model has 5 features"),
        ({"inputs": COLUMNS | {"code": [1]}}, "'code' has 1 of the 3 values"),
        ({"inputs": [ROWS[0], ROWS[0] | {"amount": "12"}]}, "Row 1, field 'amount'"),
        ({"inputs": [ROWS[0] | {"amount": float("inf")}]}, "Infinity"),
        ({"inputs": [ROWS[0] | {"amount": 10**400}]}, "Row 0, field 'amount'"),
        ({"dataframe_split": {"columns": ["amuont", *NAMES[1:]], "data": ARRAYS}}, "lacks the field 'amount'"),
        ({"dataframe_split": {"colums": NAMES, "data": ARRAYS}}, "colums"),
        ({"dataframe_split": {"columns": [*NAMES, "id"], "data": ARRAYS}}, "`columns` names 6"),
        ({"dataframe_split": {"columns": [*NAMES, "code"], "data": ARRAYS}}, "'code' more than once"),
        ({"inputs": ROWS, "params": {"predict_method": "transform"}}, "'predict_proba'"),
        ({"inputs": ROWS, "params": {"threshold": 0.2}}, "threshold"),
    ],
)
def test_mistakes_are_named(server, mixed, payload, named):
    assert named in refused(try_invoke(server, mixed, payload))
