import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tests.api.protocols.shop import DTYPES, ROWS, error_of, infer, probabilities, tensor, try_infer, with_bytes
from tests.samples import QUICK, payments
from tests.service import succeeded

ROW = tensor("x", "FP64", [[12.5, 5411, 1]])
BINARY_ROW = tensor("x", "FP64", [[12.5, 5411, 1]], binary=True)
AMOUNT, CODE, PRESENT = (
    tensor("amount", "FP64", [1]),
    tensor("code", "INT64", [5411]),
    tensor("present", "BOOL", [True]),
)


def test_binary_and_json_columns_mix_in_any_order(server, mixed):
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    inputs = [
        tensor("at", "BYTES", columns["at"], binary=True),
        tensor("not a feature", "INT8", [1, 2], binary=True),
        tensor("present", "INT64", [[1], [0], [1]]),
        tensor("code", "FP32", columns["code"], binary=True),
        tensor("country", "BYTES", columns["country"]),
        tensor("amount", "FP64", columns["amount"]),
    ]
    assert infer(server, mixed, inputs)["predict_proba"] == probabilities(server, mixed, ROWS)


def test_data_is_flat_or_nested_and_long_codes_keep_their_digits(server, numeric):
    rows = [[100, 16777217, 0], [700, 5411, 1]]
    nested = tensor("x", "INT64", rows)
    for table in (nested, nested | {"data": rows[0] + rows[1]}, tensor("x", "INT64", rows, binary=True)):
        assert infer(server, numeric, [table])["predict_proba"] == probabilities(server, numeric, rows)


def test_an_unseen_code_is_scored_with_a_warning(server, numeric):
    answer = succeeded(try_infer(server, numeric, [tensor("x", "FP32", [[1, 7, 1]], binary=True)]))
    assert "never saw 7.0 in 'code'" in answer["parameters"]["warnings"]
    assert [answer["outputs"][1]["data"]] == probabilities(server, numeric, [[1, 7, 1]])


@pytest.mark.parametrize(
    ("request_", "fields"),
    [
        ({"algorithm": "linear", "target": "amount"}, {"predict": "value", "low": "low", "high": "high"}),
        ({"algorithm": "kmeans", "params": {"k": 3}}, {"predict": "cluster", "distance": "distance"}),
        ({"algorithm": "pca"}, {"predict": "components", "reconstruction_error": "reconstruction_error"}),
        ({"algorithm": "naive_bayes", "target": "country"}, {"predict": "label"}),
    ],
)
def test_each_task_answers_as_predict_does(server, shop, request_, fields):
    model = server.train(shop, features=["code", "y"], validation={"folds": 2}, **{"target": None, **request_})
    rows = [[5411, 0], [0.1, 1]]
    outputs, predictions = infer(server, model, [tensor("x", "FP64", rows, binary=True)]), server.predict(model, rows)
    for name, field in fields.items():
        invocation = {"inputs": rows, "params": {"predict_method": name}}
        invoked = succeeded(server.post(f"/v1/models/{model}/invocations", json=invocation))["predictions"]
        assert outputs[name] == invoked == [prediction[field] for prediction in predictions]
    listed = succeeded(server.get(f"/v2/models/{model}"))["outputs"]
    assert {out["name"]: out["shape"] for out in listed} == {n: [-1, *np.shape(v)[1:]] for n, v in outputs.items()}


def test_elo_may_leave_out_an_optional_feature_but_not_misspell_it(server):
    games = {"home": ["a", "b"], "away": ["b", "c"], "y": [1, 0], "neutral": [0, 1]}
    params = {"first": "home", "second": "away", "neutral": "neutral", "k": 20, "advantage": 100}
    model = server.train(games, algorithm="elo", params=params)
    sides = [tensor("home", "BYTES", ["a"], binary=True), tensor("away", "BYTES", ["b"])]
    [[p]] = map(dict.values, server.predict(model, [{"home": "a", "away": "b"}]))
    assert infer(server, model, sides) == {"predict": [p], "predict_proba": [[pytest.approx(1 - p), p]]}
    assert "'nuetral'" in error_of(try_infer(server, model, [*sides, tensor("nuetral", "BOOL", [True])]))


def test_versions_and_aliases_choose_the_model_in_both_lanes(server):
    model, rows = server.train(payments(), **QUICK), [[600, 2]]
    server.train(payments(seed=1), name=model, **QUICK)
    for path, version in [("/versions/2", 2), ("/versions/2", 2), ("", 1), ("", 1), ("@2", 2), ("/versions/live", 1)]:
        answer = succeeded(try_infer(server, model + path, [tensor("x", "FP64", rows)]))
        assert answer["model_version"] == str(version)
        assert [answer["outputs"][1]["data"]] == probabilities(server, f"{model}@{version}", rows)
    assert succeeded(server.get(f"/v2/models/{model}/versions/2"))["versions"] == ["1", "2"]
    assert "no version 3" in error_of(try_infer(server, f"{model}/versions/3", [ROW]), 404)


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ([], "length >= 1"),
        ([ROW | {"shape": [3]}], "[rows, 3]"),
        ([ROW | {"shape": [3, 1]}], "[rows, 3]"),
        ([ROW | {"shape": [1, 3, 1]}], "[rows, 3]"),
        ([ROW | {"shape": [-1, 3]}], ">= 0"),
        ([ROW | {"shape": [0, 3], "data": []}], "no rows"),
        ([ROW | {"data": [1, 2]}], "has 2 values"),
        ([ROW | {"shape": [2, 3], "data": [[1, 1], [1, 1], [1, 1]]}], "not nested like"),
        ([ROW | {"data": None}], "either `data` or"),
        ([BINARY_ROW | {"data": [1, 1, 1]}], "either `data` or"),
        ([ROW | {"datatype": "fp64"}], "Did you mean 'FP64'"),
        ([ROW | {"datatype": "INT64"}], "does not fit the datatype INT64"),
        ([ROW | {"data": ["1", 1, 1]}], "does not fit the datatype FP64"),
        ([ROW | {"data": [np.inf, 1, 1]}], "Infinity"),
        ([BINARY_ROW | {"datatype": "FP32"}], "has 24 bytes, but [1, 3] of FP32 takes 12"),
        ([BINARY_ROW | {"bytes": bytes(25)}], "24 bytes, but 25 follow"),
        ([tensor("x", "FP32", [[1, 1, 1], [-np.inf, 1, 1]], binary=True)], "Row 1, field 'amount'"),
        ([tensor("x", "FP64", [[1e60, 1, 1]])], "Row 0, field 'amount'"),
        ([tensor("x", "FP64", [[1, 1, 1], [1, 1, 0], [1, 1, 0.5]])], "Row 2, field 'present'"),
        ([tensor("x", "FP32", [[1, 16777217, 1]], binary=True)], "INT64 or BYTES"),
        ([tensor("x", "BYTES", [["1,5", 1, 1]], binary=True)], "Row 0, field 'amount'"),
        ([tensor("amount", "BOOL", [True], binary=True), CODE, PRESENT], "Row 0, field 'amount'"),
        ([AMOUNT | {"name": "amuont"}, CODE, PRESENT], "lack 'amount'. The model has no feature 'amuont'"),
        ([AMOUNT, AMOUNT, CODE, PRESENT], "twice"),
        ([AMOUNT, tensor("code", "INT64", [1, 2]), PRESENT], "has 2 rows"),
        ([AMOUNT, tensor("code", "INT64", [[1, 2]]), PRESENT], "[rows] or [rows, 1]"),
        ([AMOUNT, with_bytes(tensor("code", "BYTES", [""], True), b"\1\0\0\0\xff"), PRESENT], "not UTF-8"),
        ([AMOUNT, CODE, with_bytes(tensor("present", "BOOL", [1], True), b"\2")], "0 or 1"),
    ],
)
def test_wrong_inputs_are_named(server, numeric, inputs, named):
    assert named in error_of(try_infer(server, numeric, inputs))


def test_wrong_outputs_and_headers_are_named(server, numeric):
    assert "'predict_proba'" in error_of(try_infer(server, numeric, [ROW], outputs=[{"name": "output0"}]))
    top_classes = [{"name": "predict_proba", "parameters": {"classification": 2}}]
    assert "classification" in error_of(try_infer(server, numeric, [ROW], outputs=top_classes))
    wrong = [("Inference-Header-Content-Length", length) for length in ("0", "-1", "9", "999", "x", "9" * 5000)]
    for name, value in [*wrong, ("Content-Encoding", "gzip"), ("Content-Encoding", "br")]:
        assert name in error_of(
            server.post(f"/v2/models/{numeric}/infer", json={"inputs": [ROW]}, headers={name: value})
        )


@given(st.data(), st.sampled_from(sorted(DTYPES.keys() - {"BOOL"})), st.integers(1, 5))
def test_any_bytes_of_the_right_size_score_as_their_numbers_or_are_out_of_range(
    server, payments_model, data, datatype, count
):
    content = data.draw(arrays(np.uint8, count * 2 * np.dtype(DTYPES[datatype]).itemsize)).tobytes()
    numbers = np.frombuffer(content, DTYPES[datatype]).reshape(count, 2).tolist()
    inputs = [with_bytes({"name": "x", "datatype": datatype, "shape": [count, 2]}, content)]
    if any(abs(number) > 1e50 for row in numbers for number in row):
        assert "finite number" in error_of(try_infer(server, payments_model, inputs))
    else:
        rows = [[None if np.isnan(number) else number for number in row] for row in numbers]
        assert infer(server, payments_model, inputs)["predict_proba"] == probabilities(server, payments_model, rows)


@given(st.lists(st.text() | st.just("5411"), min_size=1, max_size=5), st.integers(1, 8))
def test_any_texts_are_read_as_in_json_and_refused_with_a_byte_too_few_or_many(server, numeric, texts, change):
    others = [tensor("amount", "FP64", [1] * len(texts)), tensor("present", "BOOL", [True] * len(texts))]
    binary = tensor("code", "BYTES", texts, binary=True)
    as_json = succeeded(try_infer(server, numeric, [tensor("code", "BYTES", texts), *others]))
    assert succeeded(try_infer(server, numeric, [binary, *others])) == as_json
    for content in (binary["bytes"][:-change], binary["bytes"] + bytes(change)):
        assert "The input 'code'" in error_of(try_infer(server, numeric, [with_bytes(binary, content), *others]))


@given(st.sampled_from([*DTYPES, "BYTES"]), st.lists(st.integers(0, 3) | st.integers(), max_size=3), st.binary())
def test_no_tensor_is_a_server_error(server, numeric, datatype, shape, content):
    described = with_bytes({"name": "code", "datatype": datatype, "shape": shape}, content)
    for inputs in ([described], [described | {"shape": [*shape[:1], 3]}], [AMOUNT, described, PRESENT]):
        assert try_infer(server, numeric, inputs).status_code in (200, 413, 422)


def test_a_large_batch_scores_as_its_rows_do(server, payments_model):
    table = np.tile([[400.0, 1], [np.nan, 2], [800, 5]], (30_000, 1))
    inputs, request = [tensor("x", "FP64", table, binary=True)], {"outputs": [{"name": "predict_proba"}]}
    response = try_infer(server, payments_model, inputs, **request, parameters={"binary_data_output": True})
    answer = np.frombuffer(response.content[int(response.headers["Inference-Header-Content-Length"]) :])
    assert (answer.reshape(-1, 3, 2) == probabilities(server, payments_model, [[400, 1], [None, 2], [800, 5]])).all()


def test_the_documented_errors_are_the_protocols(server):
    for path, operations in succeeded(server.get("/openapi.json"))["paths"].items():
        for operation in operations.values() if path.startswith("/v2") else ():
            for status in ("4XX", "503"):
                schema = {"schema": {"$ref": "#/components/schemas/Error"}}
                assert operation["responses"][status]["content"] == {"application/json": schema}
