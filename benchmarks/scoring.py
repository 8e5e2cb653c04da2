"""Scoring over HTTP, beside FastAPI + ONNX Runtime. One process each; ours checks a key and keeps metrics."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.load import Load
from benchmarks.tables import header, row, verdict
from tests.service import Server, eventually, free_port

ROUNDS, SECONDS = 3, 2
STRENGTH = 1e-3
# Rows in a request, connections, and the target against each of the peer's routes.
SHAPES = [(1, 16, {"tuned": 2}), (1000, 4, {"ordinary": 2, "tuned": None})]


@contextmanager
def onnx_peer(onnx_model, folder):
    (folder / "peer.onnx").write_bytes(onnx_model.SerializeToString())
    port = free_port()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, "-m", "benchmarks.onnx_server", folder / "peer.onnx", str(port)]) as peer:
        try:
            eventually(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            peer.terminate()


def compare(title, ours_url, key, peer_url, x, names):
    for count, connections, targets in SHAPES:
        arrays = x[:count].tolist()
        loads = {route: Load(f"{peer_url}/{route}", arrays) for route in targets}
        loads["array"] = Load(ours_url, arrays, key)
        loads["named"] = Load(ours_url, [dict(zip(names, values, strict=True)) for values in arrays], key)
        # Taking turns spreads the machine's slow spells over every contender.
        rounds = [[load.requests_per_second(connections, SECONDS) for load in loads.values()] for _ in range(ROUNDS)]
        rates = dict(zip(loads, np.median(rounds, axis=0) * count, strict=True))
        for route, target in targets.items():
            for style in ("array", "named"):
                figures = f"{rates[style]:,.0f}", f"{route}: {rates[route]:,.0f}"
                row(title, f"{count:,} {style}", *figures, *verdict(rates[style] / rates[route], target))


def main(word):
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk: `apt-get install wrk` or `brew install wrk`.")
    x, y = make_classification(20_000, 30, n_informative=15, weights=[0.98], random_state=0)
    x, names = x.round(6), [f"feature_{index}" for index in range(30)]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (STRENGTH * len(y)), tol=1e-8)).fit(x, y)
    onnx_model = to_onnx(pipeline, x[:1].astype(np.float32), options={"zipmap": False})

    header("Model", "Rows in a request", "Oddsmith, rows/s", "ONNX Runtime, rows/s", "Ratio", "Target")
    with TemporaryDirectory() as folder, Server(Path(folder), admin_key="benchmark") as server:
        key = server.cli("keys", "create", "benchmark", "--scope", "score")
        table = dict(zip(names, x.T, strict=True)) | {"y": y}
        model = server.train(table, params={"strength": STRENGTH}, calibrate=False)
        with onnx_peer(onnx_model, Path(folder)) as peer_url:
            theirs = httpx.post(f"{peer_url}/tuned", json={"rows": x[:500].tolist()}).json()["probabilities"]
            np.testing.assert_allclose(server.scores(model, x[:500].tolist()), np.array(theirs)[:, 1], atol=1e-3)
            compare("logistic", f"{server.base_url}/v1/models/{model}/predict", key, peer_url, x, names)
