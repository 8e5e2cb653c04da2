"""A table with every type of feature, and requests in the Open Inference Protocol."""

import json
import struct

import numpy as np

from tests.service import succeeded

ROWS = [
    {"amount": 12.5, "country": "DE", "code": 5411, "present": True, "at": "2026-03-01T03:12:00Z"},
    {"amount": 900.25, "country": "Türkiye", "code": 0.1, "present": False, "at": "2026-03-02T15:00:00Z"},
    {"amount": None, "country": None, "code": None, "present": True, "at": None},
]
NUMERIC = ["amount", "code", "present"]
DTYPES = {"FP16": "<f2", "FP32": "<f4", "FP64": "<f8", "INT8": "i1", "INT64": "<i8", "UINT32": "<u4", "BOOL": "?"}


def upload_shop(server, rows=300):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.4

    def levels(*names):
        return np.array(names)[rng.integers(len(names) - 1, size=rows) + y]

    table = {
        "amount": rng.normal(300 + 200 * y, 150).round(2),
        "country": levels("DE", "FR", "Türkiye"),
        "code": levels("5411", "16777217", "0.1"),
        "present": levels("true", "true", "false", "false"),
        "at": np.datetime_as_string(np.datetime64("2026-01-05T00:00:00") + rng.integers(10**6, size=rows)),
        "y": y.astype(int),
    }
    return server.upload(table, types="code:category")


def probabilities(server, model, rows):
    return [list(prediction["probabilities"].values()) for prediction in server.predict(model, rows)]


def tensor(name, datatype, values, binary=False):
    """`shape` comes from the values. A binary tensor keeps its bytes under `bytes`, for `try_infer` to send."""
    described = {"name": name, "datatype": datatype, "shape": list(np.array(values, object).shape)}
    if not binary:
        return described | {"data": values}
    if datatype == "BYTES":
        texts = [str(value).encode() for value in np.array(values, object).flat]
        return with_bytes(described, b"".join(struct.pack("<I", len(text)) + text for text in texts))
    return with_bytes(described, np.array(values, DTYPES[datatype]).tobytes())


def with_bytes(described, content):
    return described | {"parameters": {"binary_data_size": len(content)}, "bytes": content}


def try_infer(server, model, inputs, **request):
    parts = [part["bytes"] for part in inputs if "bytes" in part]
    inputs = [{key: value for key, value in part.items() if key != "bytes"} for part in inputs]
    text = json.dumps({"inputs": inputs, **request}).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))} if parts else {}
    return server.post(f"/v2/models/{model}/infer", content=b"".join([text, *parts]), headers=headers)


def infer(server, model, inputs, **request):
    outputs = succeeded(try_infer(server, model, inputs, **request))["outputs"]
    return {out["name"]: np.array(out["data"], object).reshape(out["shape"]).tolist() for out in outputs}


def error_of(response, status=422):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json"), response.text
    assert list(response.json()) == ["error"]
    return response.json()["error"]
