"""Scoring over HTTP, beside FastAPI + ONNX Runtime and MLServer. One process each; only ours checks a key."""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from lightgbm import LGBMClassifier
from onnxmltools import convert_lightgbm
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.load import Load, listening, median_rates
from benchmarks.mlserver_peer import json_request, mlserver
from benchmarks.tables import header, row, verdict
from tests.service import Server, free_port

STRENGTH = 1e-3


def onnx_peer(onnx_model, folder):
    (folder / "peer.onnx").write_bytes(onnx_model.SerializeToString())
    port = free_port()
    return listening([sys.executable, "-m", "benchmarks.onnx_server", folder / "peer.onnx", str(port)], port)


def compare(title, shapes, ours_url, key, peer_url, x, names):
    """Each shape is the rows in a request, the connections, and the target against each of the peer's routes."""
    for count, connections, targets in shapes:
        arrays = x[:count].tolist()
        named = [dict(zip(names, values, strict=True)) for values in arrays]
        loads = {route: Load(f"{peer_url}/{route}", {"rows": arrays}) for route in targets}
        loads |= {"array": Load(ours_url, {"rows": arrays}, key), "named": Load(ours_url, {"rows": named}, key)}
        rates = {name: rate * count for name, rate in median_rates(loads, connections).items()}
        for route, target in targets.items():
            for style in ("array", "named"):
                figures = f"{rates[style]:,.0f}", f"{route}: {rates[route]:,.0f}"
                row(title, f"{count:,} {style}", *figures, *verdict(rates[style] / rates[route], target))


def compare_tensors(title, ours_url, key, onnx_url, mlserver_url, rows, target):
    """One binary tensor, as tritonclient sends it, beside each peer's ways of taking the same rows."""
    floats = rows.astype(np.float32).tobytes()
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32", "parameters": {"binary_data_size": len(floats)}}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    peers = {
        "tuned": Load(f"{onnx_url}/tuned", {"rows": rows.tolist()}),
        "raw floats": Load(f"{onnx_url}/raw", floats),
        "MLServer": Load(mlserver_url, json_request(rows)),
    }
    ours = Load(ours_url, text + floats, key, {"Inference-Header-Content-Length": len(text)})
    rates = {name: rate * len(rows) for name, rate in median_rates(peers | {"ours": ours}, 4).items()}
    for peer in peers:
        figures = f"{rates['ours']:,.0f}", f"{peer}: {rates[peer]:,.0f}"
        row(title, f"{len(rows):,} binary", *figures, *verdict(rates["ours"] / rates[peer], target))


def main(word):
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk: `apt-get install wrk` or `brew install wrk`.")
    x, y = make_classification(20_000, 30, n_informative=15, weights=[0.98], random_state=0)
    x, names = x.round(6), [f"feature_{index}" for index in range(30)]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (STRENGTH * len(y)), tol=1e-8)).fit(x, y)
    linear = to_onnx(pipeline, x[:1].astype(np.float32), options={"zipmap": False})
    booster = LGBMClassifier(n_estimators=200, max_depth=6, reg_lambda=20, verbose=-1).fit(x, y)
    trees = convert_lightgbm(booster, initial_types=[("X", FloatTensorType([None, 30]))], zipmap=False)
    models = {  # our request, the peer's model, and the target for one row
        "logistic": ({"params": {"strength": STRENGTH}, "calibrate": False}, linear, 2),
        "200 boosted trees": ({"algorithm": "boosting", "params": {"trees": 200, "depth": 6}}, trees, 2),
        "auto, beside 200 trees": ({"algorithm": "auto"}, trees, 1),
    }

    header("Model", "Rows in a request", "Oddsmith, rows/s", "Peer, rows/s", "Ratio", "Target")
    with (
        TemporaryDirectory() as folder,
        TemporaryDirectory() as mlserver_folder,
        Server(Path(folder), admin_key="benchmark") as server,
        mlserver(Path(mlserver_folder), x, y) as mlserver_url,
    ):
        key = server.cli("keys", "create", "benchmark", "--scope", "score")
        dataset = server.upload(dict(zip(names, x.T, strict=True)) | {"y": y})
        for title, (request, onnx_model, target) in models.items():
            if not title.startswith(word):
                continue
            model = server.train(dataset, **request)
            with onnx_peer(onnx_model, Path(folder)) as peer_url:
                if onnx_model is linear:
                    theirs = httpx.post(f"{peer_url}/tuned", json={"rows": x[:500].tolist()}).json()["probabilities"]
                    np.testing.assert_allclose(
                        server.scores(model, x[:500].tolist()), np.array(theirs)[:, 1], atol=1e-3
                    )
                batch_target = 2 if target == 2 else None
                shapes = [(1, 16, {"tuned": target}), (1000, 4, {"ordinary": batch_target, "tuned": None})]
                compare(title, shapes, f"{server.base_url}/v1/models/{model}/predict", key, peer_url, x, names)
                ours_url = f"{server.base_url}/v2/models/{model}/infer"
                theirs_url = f"{mlserver_url}/v2/models/{'logistic' if onnx_model is linear else 'boosting'}/infer"
                compare_tensors(title, ours_url, key, peer_url, theirs_url, x[:1000], batch_target)
