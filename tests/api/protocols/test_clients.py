"""Peers' own clients, unmodified."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient, InferInput, InferRequestedOutput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

from tests.api.protocols.shop import NUMERIC, ROWS, probabilities
from tests.samples import payments

pytestmark = pytest.mark.slow

KSERVE = Path(sys.prefix, "peers", "kserve")


@pytest.fixture
def triton(server):
    with InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


def triton_input(name, array, **options):
    return InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array, **options)


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_tritonclient_follows_the_metadata_to_the_probabilities_of_predict(server, triton, mixed, compression):
    assert (triton.is_server_live(), triton.is_server_ready(), triton.is_model_ready(mixed)) == (True, True, True)
    assert triton.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    inputs = [
        triton_input(name, np.array([row[name] for row in ROWS], triton_to_np_dtype(datatype)))
        for name, datatype, _ in map(dict.values, triton.get_model_metadata(mixed)["inputs"])
    ]
    result = triton.infer(
        mixed, inputs, request_compression_algorithm=compression, response_compression_algorithm=compression
    )
    assert result.as_numpy("predict_proba").tolist() == probabilities(server, mixed, ROWS)
    assert "binary_data_size" in result.get_output("predict_proba")["parameters"]
    assert "parameters" not in result.get_response()  # None was read as missing, not as an unseen level


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, object])
def test_tritonclient_sends_one_table(server, triton, numeric, dtype, binary):
    table = np.array([[row[name] for name in NUMERIC] for row in ROWS], float).astype(dtype)
    outputs = [InferRequestedOutput("predict_proba", binary), InferRequestedOutput("predict", not binary)]
    result = triton.infer(numeric, [triton_input("x", table, binary_data=binary)], "1", outputs, "r-1")
    assert result.as_numpy("predict_proba").tolist() == probabilities(server, numeric, ROWS)
    assert result.as_numpy("predict").tolist() == [row["label"] for row in server.predict(numeric, ROWS)]
    assert {"id": "r-1", "model_name": numeric, "model_version": "1"}.items() <= result.get_response().items()
    assert ["data" in output for output in result.get_response()["outputs"]] == [not binary, binary]


@pytest.mark.parametrize(
    ("labels", "datatype", "expected"),
    [
        (("fine", "Betrüger"), "BYTES", [b"fine", "Betrüger".encode()]),
        (("false", "true"), "BOOL", [False, True]),
        ((0.5, 2), "FP64", [0.5, 2]),
    ],
)
def test_labels_keep_their_type(server, triton, labels, datatype, expected):
    model = server.train(payments(labels=labels), task="classification")
    result = triton.infer(model, [triton_input("x", np.array([[300, 0], [900, 5]]))])
    assert (result.get_output("predict")["datatype"], result.as_numpy("predict").tolist()) == (datatype, expected)
    assert json.loads(result.get_output("predict_proba")["parameters"]["classes"]) == server.report(model)["classes"]


def test_tritonclient_shows_errors(triton, numeric):
    assert not triton.is_model_ready(numeric, "2")
    with pytest.raises(InferenceServerException, match=r"^\[422\] The input 'x' has the shape \[1, 2\]"):
        triton.infer(numeric, [triton_input("x", np.zeros((1, 2)))])


@pytest.mark.skipif(not (KSERVE / "installed").exists(), reason="scripts/install-kserve has not been run")
def test_kserve_gets_the_probabilities_of_predict(server, mixed):
    command = [KSERVE / "bin/python", Path(__file__).with_name("kserve_client.py")]
    given = json.dumps([str(server.base_url), mixed, ROWS])
    run = subprocess.run(command, input=given, capture_output=True, text=True, env={})  # so, with no proxy
    assert run.returncode == 0, run.stderr
    got = json.loads(run.stdout)
    assert got["health"] == [True] * 3
    assert got["probabilities"] == [probabilities(server, mixed, ROWS)] * 3
    assert got["error"].startswith("The inputs lack 'amount'.")
