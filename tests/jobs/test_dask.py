"""Training on a real Dask cluster: a scheduler and two worker processes on loopback."""

import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from distributed import Client

from tests.samples import payments, slow_request
from tests.service import Server, eventually, free_port, is_alive, new_name, refused, succeeded
from tests.training.test_history import raw_log

pytestmark = pytest.mark.slow

DASK = Path(sys.executable).with_name("dask")
PRIVATE = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
IMPATIENT = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
AUTO = {"algorithm": "auto", "validation": {"folds": 2}, "time_budget": 600}
ROWS = [[300, 0], [600, 2], [900, 5]]


class Cluster(ExitStack):
    """Starts Dask's processes, and kills them at the end of the `with` block."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.port = free_port()
        self.url = f"tcp://127.0.0.1:{self.port}"

    def start_scheduler(self):
        return self._start("Scheduler at", ["scheduler", "--port", str(self.port)], {})

    def start_worker(self, *flags, variables=None):
        arguments = ["worker", self.url, "--nthreads", "1", "--local-directory", self.folder, *flags]
        return self._start("Registered to", arguments, variables or {})

    def _start(self, ready, arguments, variables):
        log = self.folder / f"{new_name()}.log"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | variables
        with log.open("w") as file:
            process = subprocess.Popen([DASK, *arguments, *PRIVATE], stderr=file, env=environment, cwd=self.folder)
        self.enter_context(process)
        self.callback(process.kill)
        eventually(lambda: ready in log.read_text(), 60)
        return psutil.Process(process.pid)


def running_task(worker):
    """The fork in which a worker without a nanny runs its task, if it has one."""
    with suppress(psutil.NoSuchProcess):
        return next((child for child in worker.children() if child.cmdline() == worker.cmdline()), None)


def samples_kept(cluster):
    """How many jobs' samples each worker holds."""
    with Client(cluster.url, set_as_default=False) as client:
        return list(client.run(lambda: len(sys.modules["app.jobs.dask_worker"]._samples)).values())


def finished(server, job):
    return succeeded(server.get(f"/v1/jobs/{job['id']}", params={"wait": 120}))


def model_of(server, name):
    return server.report(name) | {"model": None, "seconds": None}, server.scores(name, ROWS)


def test_auto_trains_on_two_workers_and_outlives_one(server, tmp_path):
    table = payments(100)
    expected = model_of(server, server.train(table, **AUTO))
    with Cluster(tmp_path) as cluster, Server(tmp_path, dask_url=cluster.url) as service:
        scheduler = cluster.start_scheduler()
        workers = [cluster.start_worker("--no-nanny") for _ in range(2)]
        dataset = service.upload(table)

        def start(**request):
            """Returns the job, once each worker has been seen at work on it."""
            job = succeeded(service.try_train(dataset, wait=0, **request))
            return job, [eventually(lambda worker=worker: running_task(worker)) for worker in workers]

        job, _ = start(**AUTO)
        assert model_of(service, finished(service, job)["model"]) == expected

        job, tasks = start(**slow_request())
        assert succeeded(service.post(f"/v1/jobs/{job['id']}/cancel"))["status"] == "cancelled"
        eventually(lambda: not any(map(is_alive, tasks)), 10)
        assert samples_kept(cluster) == [0, 0]

        job, _ = start(**AUTO)
        eventually(lambda: running_task(workers[0]))
        workers[0].kill()
        job = finished(service, job)
        assert job["status"] == "succeeded"
        assert model_of(service, job["model"]) == expected

        job = succeeded(service.try_train(dataset, wait=0, **slow_request()))
        task = eventually(lambda: running_task(workers[1]))
        scheduler.kill()
        assert "The Dask scheduler cannot be reached" in finished(service, job)["error"]
        eventually(lambda: not is_alive(task), 10)


def test_history_gives_the_same_model_on_a_cluster(server, tmp_path):
    """A worker hashes the entities differently, and selects features by itself."""
    request = {"history": {"entities": ["card_id", ["card_id", "shop"]], "label_delay": "1d"}}
    expected = server.report(server.train(raw_log(), **request))
    with Cluster(tmp_path) as cluster, Server(tmp_path, dask_url=cluster.url) as service:
        cluster.start_scheduler()
        cluster.start_worker("--no-nanny")
        report = service.report(service.train(raw_log(), **request))
    assert (report["history"], report["metrics"]) == (expected["history"], expected["metrics"])


def test_a_job_says_what_the_cluster_lacks_and_then_reads_from_the_bucket(tmp_path, s3):
    settings = {"storage_url": f"s3://models/{new_name()}", "variables": s3 | IMPATIENT}
    with Cluster(tmp_path) as cluster, Server(tmp_path, dask_url=cluster.url, **settings) as service:
        dataset = service.upload(payments())
        assert "The Dask scheduler cannot be reached" in refused(service.try_train(dataset))
        cluster.start_scheduler()
        assert "has had no workers" in refused(service.try_train(dataset))

        stranger = cluster.start_worker("--no-nanny", variables=s3 | {"AWS_SECRET_ACCESS_KEY": "wrong"})
        assert "cannot read the table" in refused(service.try_train(dataset))
        stranger.kill()

        cluster.start_worker(variables=s3)
        assert service.report(service.train(dataset))["metrics"]["roc_auc"]["value"] > 0.8


def test_a_job_says_that_the_extra_is_missing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['distributed'] = None")
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with Server(tmp_path, dask_url=f"tcp://127.0.0.1:{free_port()}", variables=variables) as service:
        assert "Install `oddsmith[dask]`" in refused(service.try_train(service.upload(payments())))
