"""Model servers that users would otherwise pick. Each serves scikit-learn's `logistic` and `boosting`.

Their pins conflict with ours and with each other's, so each gets an environment of its own.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import numpy as np

from benchmarks.load import Load, listening
from tests.service import eventually, free_port

MODELS = ("logistic", "boosting")
QUIET = {"DO_NOT_TRACK": "true", "MLFLOW_DISABLE_TELEMETRY": "true", "BENTOML_DO_NOT_TRACK": "True"}
TRAINING = """
import joblib, numpy, sklearn.ensemble, sklearn.linear_model
x, y = numpy.load("table.npz").values()
trees = sklearn.ensemble.HistGradientBoostingClassifier(max_iter=200, max_depth=6, early_stopping=False)
models = {"logistic": sklearn.linear_model.LogisticRegression().fit(x, y), "boosting": trees.fit(x, y)}
for name, model in models.items():
    joblib.dump(model, f"{name}/model.joblib")
"""
MLFLOW_SAVING = """
import mlflow.sklearn
options = {"pyfunc_predict_fn": "predict_proba", "pip_requirements": [], "serialization_format": "cloudpickle"}
for name, model in models.items():
    mlflow.sklearn.save_model(model, f"{name}/saved", **options)
"""
BENTO_SERVICE = """
import bentoml, joblib, numpy

@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Peer:
    models = {name: joblib.load(f"{name}/model.joblib") for name in ("logistic", "boosting")}

    @bentoml.api
    async def predict(self, model: str, rows: numpy.ndarray) -> numpy.ndarray:
        return self.models[model].predict_proba(rows)
"""
FASTAPI_SERVICE = """
import fastapi, joblib, numpy, pydantic

app = fastapi.FastAPI(telemetry={"tracing": False, "metrics": False, "logs": False})
models = {name: joblib.load(f"{name}/model.joblib") for name in ("logistic", "boosting")}

class Request(pydantic.BaseModel):
    model: str
    rows: list[list[float]]

@app.post("/predict")
async def predict(request: Request):
    return models[request.model].predict_proba(numpy.array(request.rows)).tolist()
"""


class Peer:
    def __init__(self, stack, name, packages, x, y, saving=""):
        home = Path(sys.prefix, "peers", name)
        if not (home / "ready").exists():
            uv = [sys.executable, "-m", "uv", "--quiet"]
            subprocess.run([*uv, "venv", "--clear", "--python", sys.executable, home], check=True)
            subprocess.run([*uv, "pip", "install", "--python", home, *packages], check=True)
            (home / "ready").touch()
        self._stack, self.folder = stack, Path(stack.enter_context(TemporaryDirectory()))
        environment = os.environ | QUIET | {"PATH": f"{home}/bin:{os.environ['PATH']}", "HOME": str(self.folder)}
        self._how = {"cwd": self.folder, "env": environment, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        for model in MODELS:
            (self.folder / model).mkdir()
        np.savez(self.folder / "table.npz", x, y)
        subprocess.run(["python", "-c", TRAINING + saving], check=True, **self._how)

    def serve(self, command, port=None):
        port = port or free_port()
        return self._stack.enter_context(listening(command.format(port=port).split(), port, **self._how))


def _mlserver(stack, x, y):
    peer = Peer(stack, "mlserver", ["mlserver==1.7.1", "mlserver-sklearn==1.7.1", "uvloop<0.22", "httptools"], x, y)
    for name in MODELS:
        model = {"name": name, "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "model.joblib"}}
        (peer.folder / name / "model-settings.json").write_text(json.dumps(model))
    ports = {name: free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports}
    (peer.folder / "settings.json").write_text(json.dumps(settings))
    url = peer.serve("mlserver start .", ports["http_port"])

    def load(model, rows):  # it has no binary tensors over HTTP
        tensor = {"name": "x", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
        return Load(f"{url}/v2/models/{model}/infer", {"inputs": [tensor], "outputs": [{"name": "predict_proba"}]})

    return load


def _mlflow(stack, x, y):
    peer = Peer(stack, "mlflow", ["mlflow==3.19.*", "uvicorn[standard]"], x, y, MLFLOW_SAVING)
    command = "mlflow models serve --env-manager local --host 127.0.0.1 --port {port} --model-uri "
    urls = {model: peer.serve(f"{command}{model}/saved") for model in MODELS}
    return lambda model, rows: Load(f"{urls[model]}/invocations", {"inputs": rows.tolist()})


def _bentoml(stack, x, y):
    peer = Peer(stack, "bentoml", ["bentoml==1.4.*", "scikit-learn", "uvicorn[standard]"], x, y)
    (peer.folder / "service.py").write_text(BENTO_SERVICE)
    url = peer.serve("bentoml serve service:Peer --host 127.0.0.1 --port {port}")
    return lambda model, rows: Load(f"{url}/predict", {"model": model, "rows": rows.tolist()})


def _fastapi(stack, x, y):
    peer = Peer(stack, "fastapi", ["fastapi==0.170.*", "scikit-learn", "uvicorn[standard]"], x, y)
    (peer.folder / "service.py").write_text(FASTAPI_SERVICE)
    url = peer.serve("uvicorn service:app --host 127.0.0.1 --port {port} --no-access-log")
    return lambda model, rows: Load(f"{url}/predict", {"model": model, "rows": rows.tolist()})


SERVERS = {"MLServer": _mlserver, "BentoML": _bentoml, "MLflow": _mlflow, "FastAPI + scikit-learn": _fastapi}


@contextmanager
def serving(names, x, y):
    """For each server, what makes the load that has a model score some rows."""

    def answers(load):
        with suppress(httpx.TransportError):
            return httpx.post(load.url, json=load.body, trust_env=False).is_success

    with ExitStack() as stack:
        loads = {name: SERVERS[name](stack, x, y) for name in names}
        eventually(lambda: all(answers(load(model, x[:1])) for load in loads.values() for model in MODELS), 120)
        yield loads
