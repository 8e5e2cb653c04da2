"""The peer MLServer, serving scikit-learn's models as `logistic` and `boosting`."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from benchmarks.load import listening
from tests.service import eventually, free_port

MODELS = ("logistic", "boosting")
# MLServer's pins conflict with ours, so it gets an environment of its own.
PEER_ENVIRONMENT = Path(sys.prefix, "peers", "mlserver")
PEER_TRAINING = """
import joblib, numpy, sklearn.ensemble, sklearn.linear_model
x, y = numpy.load("table.npz").values()
joblib.dump(sklearn.linear_model.LogisticRegression().fit(x, y), "logistic/model.joblib")
trees = sklearn.ensemble.HistGradientBoostingClassifier(max_iter=200, max_depth=6, early_stopping=False)
joblib.dump(trees.fit(x, y), "boosting/model.joblib")
"""


@contextmanager
def mlserver(folder, x, y):
    if not (PEER_ENVIRONMENT / "bin/mlserver").exists():
        subprocess.run(
            [sys.executable, "-m", "uv", "venv", "--quiet", "--clear", "--python", sys.executable, PEER_ENVIRONMENT],
            check=True,
        )
        packages = ["mlserver==1.7.1", "mlserver-sklearn==1.7.1", "uvloop<0.22", "httptools"]
        subprocess.run(
            [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", PEER_ENVIRONMENT, *packages],
            check=True,
        )
    for name in MODELS:
        model = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
        (folder / name).mkdir()
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    np.savez(folder / "table.npz", x, y)
    subprocess.run([PEER_ENVIRONMENT / "bin/python", "-c", PEER_TRAINING], cwd=folder, check=True)
    ports = {name: free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    (folder / "settings.json").write_text(
        json.dumps({"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports})
    )
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with listening(
        [PEER_ENVIRONMENT / "bin/mlserver", "start", folder], ports["http_port"], cwd=folder, **quiet
    ) as url:
        eventually(lambda: all(httpx.get(f"{url}/v2/models/{name}/ready").is_success for name in MODELS))
        yield url


def json_request(rows):
    """MLServer has no binary tensors over HTTP."""
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
    return {"inputs": [tensor], "outputs": [{"name": "predict_proba"}]}
