"""Scoring over HTTP, beside FastAPI + ONNX Runtime and other model servers. Only ours checks a key."""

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
from benchmarks.servers import SERVERS, serving
from benchmarks.tables import header, row
from tests.service import Server, free_port

STRENGTH = 1e-3
PEERS = ["ONNX, tuned", "ONNX", *SERVERS, "ONNX, raw floats"]


def onnx_peer(onnx_model, folder):
    (folder / "peer.onnx").write_bytes(onnx_model.SerializeToString())
    port = free_port()
    return listening([sys.executable, "-m", "benchmarks.onnx_server", folder / "peer.onnx", str(port)], port)


def tensor(url, key, rows):
    """One binary tensor, as tritonclient sends it."""
    floats = rows.astype(np.float32).tobytes()
    about = {"name": "x", "shape": rows.shape, "datatype": "FP32", "parameters": {"binary_data_size": len(floats)}}
    text = json.dumps({"inputs": [about], "parameters": {"binary_data_output": True}}).encode()
    return Load(url, text + floats, key, {"Inference-Header-Content-Length": len(text)})


def compare(title, rows, ours, peers):
    rates = median_rates(ours | peers, connections=16 if len(rows) == 1 else 4)
    for style in ours:
        ratios = (f"{rates[style] / rates[peer]:.1f}x" if peer in peers else "" for peer in PEERS)
        row(title, f"{len(rows):,} {style}", f"{rates[style] * len(rows):,.0f}", *ratios)


def with_date_and_text(server, columns, y, key):
    """One row for a default model in which both matter. The peer has neither."""
    rng = np.random.default_rng(0)
    words = ["".join(word) for word in rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (2000, 6))]
    notes = rng.choice(words, (len(y), 8))
    notes[:, 0] = np.where(y & (rng.random(len(y)) < 0.3), "urgent", notes[:, 0])
    dates = np.datetime64("2024-01-01T00:00:00") + rng.integers(86_400 * 700, size=len(y))
    columns = columns | {"paid_at": np.char.add(dates.astype(str), "Z"), "note": np.array([*map(" ".join, notes)])}
    model = server.train(columns | {"y": y}, algorithm="auto")
    first = [values[0].item() for values in columns.values()]
    return Load(f"{server.base_url}/v1/models/{model}/predict", {"rows": [first]}, key)


def main(word):
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk: `apt-get install wrk` or `brew install wrk`.")
    x, y = make_classification(20_000, 30, n_informative=15, weights=[0.98], random_state=0)
    x, names = x.round(6), [f"feature_{index}" for index in range(30)]
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (STRENGTH * len(y)), tol=1e-8)).fit(x, y)
    linear = to_onnx(pipeline, x[:1].astype(np.float32), options={"zipmap": False})
    booster = LGBMClassifier(n_estimators=200, max_depth=6, reg_lambda=20, verbose=-1).fit(x, y)
    trees = convert_lightgbm(booster, initial_types=[("X", FloatTensorType([None, 30]))], zipmap=False)
    models = {  # our request, and the peers' models
        "logistic": ({"params": {"strength": STRENGTH}, "calibrate": False}, linear, "logistic"),
        "200 trees": ({"algorithm": "boosting", "params": {"trees": 200, "depth": 6}}, trees, "boosting"),
        "`auto`": ({"algorithm": "auto"}, trees, "boosting"),
    }

    header("Model", "Rows", "Oddsmith, rows/s", *PEERS)
    with (
        TemporaryDirectory() as folder,
        Server(Path(folder), admin_key="benchmark") as server,
        serving(SERVERS, x, y) as servers,
    ):
        key = server.cli("keys", "create", "benchmark", "--scope", "score")
        dataset = server.upload(dict(zip(names, x.T, strict=True)) | {"y": y})
        for title, (request, onnx_model, peers_model) in models.items():
            if word not in title:
                continue
            model = server.train(dataset, **request)
            with onnx_peer(onnx_model, Path(folder)) as onnx:
                if onnx_model is linear:
                    theirs = httpx.post(f"{onnx}/tuned", json={"rows": x[:500].tolist()}).json()["probabilities"]
                    scores = server.scores(model, x[:500].tolist())
                    np.testing.assert_allclose(scores, np.array(theirs)[:, 1], atol=1e-3)
                for rows in (x[:1], x[:1000]):
                    arrays, url = {"rows": rows.tolist()}, f"{server.base_url}/v1/models/{model}/predict"
                    named = {"rows": [dict(zip(names, values, strict=True)) for values in rows.tolist()]}
                    ours = {"array": Load(url, arrays, key), "named": Load(url, named, key)}
                    peers = {"ONNX, tuned": Load(f"{onnx}/tuned", arrays), "ONNX": Load(f"{onnx}/ordinary", arrays)}
                    peers |= {name: load(peers_model, rows) for name, load in servers.items()}
                    if len(rows) > 1:
                        ours["binary"] = tensor(f"{server.base_url}/v2/models/{model}/infer", key, rows)
                        peers["ONNX, raw floats"] = Load(f"{onnx}/raw", rows.astype(np.float32).tobytes())
                    compare(title, rows, ours, peers)
                if title == "`auto`":
                    rich = with_date_and_text(server, dict(zip(names, x.T, strict=True)), y, key)
                    peers = {"ONNX, tuned": Load(f"{onnx}/tuned", {"rows": x[:1].tolist()})}
                    compare("`auto`, with a date and a text", x[:1], {"array": rich}, peers)
