"""Runs the real service for tests and benchmarks, on a free loopback port, and calls its API."""

import csv
import io
import json
import os
import re
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from uuid import uuid4

import httpx
import psutil

ODDSMITH = Path(sys.executable).with_name("oddsmith")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=30):
    """Calls `condition` until its result is true, and returns that result. Fails after `seconds`."""
    started = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - started
        assert waited < seconds, "timed out"
        time.sleep(min(0.02 + waited / 50, 0.2))  # a long wait should not keep a core busy
    return result


@contextmanager
def repeating(*calls, pause=0.002):
    """Makes each call again and again, in a thread of its own. Yields the list that their results go to."""
    results = []
    stop = Event()

    def repeat(call):
        while not stop.wait(pause):
            results.append(call())

    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(repeat, call) for call in calls]
        try:
            yield results
        finally:
            stop.set()
    for future in futures:
        future.result()


def csv_text(columns):
    """A CSV file with a header, from a dict of each column's values."""
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return text.getvalue()


def new_name():
    """A name for a model or a data set that no other test uses."""
    return f"n{uuid4().hex[:12]}"


def succeeded(response):
    """Asserts a 2xx status, and returns the JSON body."""
    assert response.is_success, response.text
    return response.json()


def refused(response, status=422):
    """Asserts a problem document with this status, and returns its `detail`."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def bearer(key):
    """The header that sends an API key."""
    return {"Authorization": f"Bearer {key}"}


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Server(httpx.Client):
    """An `oddsmith serve` process that runs for the length of a `with` block, and a client of it.

    `folder` gets its data directory and its output. `flags` go to the command, `variables` to its environment, and
    `settings` become ODDSMITH_* variables. Requests carry `admin_key`, or else the key that the service printed.

    A method named `try_*` returns the response as it is. The same method without `try_` asserts success, and returns
    the useful part of the answer.
    """

    # Gives a folder its database URL, or None for SQLite. `pytest --postgres` replaces it.
    database_of = staticmethod(lambda folder: None)

    def __init__(self, folder, *flags, command=(ODDSMITH,), variables=None, **settings):
        folder.mkdir(exist_ok=True)
        # A crowded machine can miss the default deadline.
        settings = {"database_url": self.database_of(folder) or "", "deadline_seconds": 10} | settings
        self.port = free_port()
        key = settings.get("admin_key")
        super().__init__(
            base_url=f"http://127.0.0.1:{self.port}", headers=bearer(key) if key else {}, timeout=600, trust_env=False
        )
        self.folder = folder
        self.data_dir = folder / "data"
        self.database_url = settings["database_url"] or None
        self._command = command
        self._flags = flags
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(("ODDSMITH_", "AWS_"))
        }
        self.environment |= variables or {}
        self.environment |= {f"ODDSMITH_{name.upper()}": str(value) for name, value in settings.items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self.close()

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def start(self):
        """Returns once the service is ready. It can be started again after `stop` or `kill`."""
        command = [*self._command, "serve", "--port", str(self.port), "--data-dir", self.data_dir, *self._flags]
        with (self.folder / "stdout").open("a") as out, (self.folder / "stderr").open("a") as err:
            self.process = subprocess.Popen(command, stdout=out, stderr=err, env=self.environment, cwd=self.folder)
        eventually(self._is_ready, 300)
        if printed_keys := re.findall(r"Bearer odd_[\w-]+", self.output):
            self.headers.setdefault("Authorization", printed_keys[-1])

    def _is_ready(self):
        assert self.process.poll() is None, self.log
        try:
            return self.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        """`kill -9`. Returns once the children have noticed and ended too."""
        children = self.descendants()
        self.process.kill()
        self.process.wait()
        eventually(lambda: not any(map(is_alive, children)))

    @property
    def output(self):
        """The standard output of every start so far."""
        return (self.folder / "stdout").read_text()

    @property
    def authorization(self):
        """The Authorization header, for another client to send."""
        return {"Authorization": self.headers.get("Authorization", "")}

    @property
    def link(self):
        """The sign-in link of the latest start."""
        return re.findall(r"http\S+token=\S+", self.output)[-1]

    @property
    def log(self):
        """The standard error of every start so far, as JSON lines."""
        return (self.folder / "stderr").read_text()

    def cli(self, *arguments):
        """Runs an `oddsmith` command on this service's data directory, and returns its standard output."""
        result = self.try_cli(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def try_cli(self, *arguments):
        command = [*self._command, *arguments, "--data-dir", self.data_dir]
        return subprocess.run(command, capture_output=True, text=True, env=self.environment)

    def worker(self):
        """The latest worker process that the service has started."""
        started = eventually(lambda: [line for line in self.log.splitlines() if "worker started" in line])
        return psutil.Process(json.loads(started[-1])["pid"])

    @contextmanager
    def separate_worker(self, folder):
        """Runs `oddsmith worker` with this service's settings, on the data directory `folder`. Logs to `folder/log`."""
        folder.mkdir()
        command = [*self._command, "worker", "--data-dir", folder]
        with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log, env=self.environment) as worker:
            try:
                eventually(lambda: "worker started" in (folder / "log").read_text())
                yield worker
            finally:
                worker.terminate()

    def try_upload(self, table, **options):
        content = csv_text(table) if isinstance(table, dict) else table
        return self.post("/v1/datasets", params={"name": new_name(), **options}, content=content)

    def upload(self, table, **options):
        """Uploads a dict of columns or a file's content, and returns the data set's name."""
        return succeeded(self.try_upload(table, **options))["name"]

    def try_train(self, dataset, wait=600, **request):
        request = {"name": new_name(), "dataset": dataset, "target": "y", "algorithm": "logistic", **request}
        return self.post("/v1/models", params={"wait": wait}, json=request)

    def train(self, table, **request):
        """Trains on a data set's name, or on anything that `upload` takes, and returns the model's name.

        Unless the request says otherwise, the model is a logistic regression of the column `y`, under a new name.
        """
        is_name = isinstance(table, str) and "\n" not in table
        dataset = table if is_name else self.upload(table)
        job = succeeded(self.try_train(dataset, **request))
        assert job["status"] == "succeeded"
        return job["model"]

    def report(self, ref):
        return succeeded(self.get(f"/v1/models/{ref}/report"))

    def evaluate(self, ref, dataset, **request):
        return succeeded(self.post(f"/v1/models/{ref}/evaluate", json={"dataset": dataset, **request}))

    def try_predict(self, ref, rows, **options):
        return self.post(f"/v1/models/{ref}/predict", json={"rows": rows}, **options)

    def predict(self, ref, rows):
        return succeeded(self.try_predict(ref, rows))["predictions"]

    def scores(self, ref, rows):
        return [prediction["score"] for prediction in self.predict(ref, rows)]

    def set_policy(self, ref, **policy):
        return succeeded(self.put(f"/v1/models/{ref}/policy", json=policy))

    def try_decide(self, ref, event_id, row):
        return self.post(f"/v1/models/{ref}/decide", json={"event_id": event_id, "row": row})

    def decide(self, ref, event_id, row):
        return succeeded(self.try_decide(ref, event_id, row))

    def decide_all(self, ref, rows, connections=16, at=None):
        """Decides each (event id, row) over several connections, and returns the answers by event id.

        `at` has their times by id. It uses http.client, which costs less per request than httpx.
        """
        rows = list(rows)
        answers = {}

        def send(part):
            with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
                for event_id, row in part:
                    body = json.dumps({"event_id": event_id, "row": row} | ({"at": at[event_id]} if at else {}))
                    connection.request("POST", f"/v1/models/{ref}/decide", body.encode(), self.authorization)
                    response = connection.getresponse()
                    answers[event_id] = json.load(response)
                    assert response.status == 200, answers[event_id]

        with ThreadPoolExecutor(connections) as pool:
            list(pool.map(send, (rows[start::connections] for start in range(connections))))
        return answers

    def label(self, name, labels):
        """Sends a dict of labels by event id."""
        body = {"labels": [{"event_id": event_id, "label": label} for event_id, label in labels.items()]}
        return succeeded(self.post(f"/v1/models/{name}/labels", json=body))

    def monitor(self, name, **window):
        return succeeded(self.get(f"/v1/models/{name}/monitor", params=window))
