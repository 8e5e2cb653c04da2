"""Runs a job's tasks on a Dask cluster. `dask_worker` is the other end."""

import concurrent.futures
import pickle
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker

from app.core.errors import OddsmithError, UnavailableError
from app.core.executor import Executor, Result, Task
from app.jobs.dask_worker import ClusterJob, run_task
from app.jobs.sample_source import SampleSource
from app.logs import log_failure
from app.settings import Settings

POLL_SECONDS = 1
RETRIES = 1  # of a task whose fork died. Dask itself reruns one whose worker did.


@contextmanager
def dask_executor(source: SampleSource, settings: Settings) -> Iterator[Executor]:
    """Each job has a client of its own, so that its work on the cluster ends with its connection."""
    with _translating_errors():
        client = Client(settings.dask_url, set_as_default=False)
    with client:
        yield _DaskExecutor(client, ClusterJob(client.id, version("oddsmith"), source, settings.max_job_memory_mb))


class _DaskExecutor(Executor):
    """Tasks and outcomes go as bytes, so Dask neither looks into them nor takes a task's error for its own."""

    def __init__(self, client: Client, job: ClusterJob) -> None:
        self._client = client
        self._pool = client.get_executor(pure=False, retries=RETRIES)
        self._job = pickle.dumps(job)
        self._futures: dict[Future[bytes], Future[Any]] = {}  # from Dask's to the caller's
        with _translating_errors():
            self._count_cores()

    def submit(self, task: Task[Result]) -> Future[Result]:
        future: Future[Result] = Future()
        pickled_task = pickle.dumps(task)
        with _translating_errors():
            self._futures[self._pool.submit(run_task, self._job, pickled_task)] = future
        return future

    def wait(self, futures: Collection[Future[Any]]) -> None:
        with _translating_errors():
            while not (done := concurrent.futures.wait(self._futures, POLL_SECONDS, FIRST_COMPLETED).done):
                self._count_cores()
            outcomes = {self._futures.pop(remote): remote.result() for remote in done}
        for future, outcome in outcomes.items():
            future.set_result(pickle.loads(outcome).result())

    def _count_cores(self) -> None:
        """Workers come and go. If there is none, it waits as long as Dask would for a connection."""
        seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        while not (cores := sum(self._client.nthreads().values())):
            try:
                self._client.wait_for_workers(1, seconds)
            except TimeoutError:
                raise UnavailableError(
                    f"The Dask cluster (ODDSMITH_DASK_URL) has had no workers for {seconds:g} seconds. "
                    "Start one with `dask worker`."
                ) from None
        self.cores = cores


@contextmanager
def _translating_errors() -> Iterator[None]:
    try:
        yield
    except OddsmithError:
        raise
    except KilledWorker:
        raise UnavailableError("A task's Dask workers kept dying. Is their memory short?") from None
    except (OSError, CancelledError):
        raise UnavailableError("The Dask scheduler cannot be reached. Start it, or check ODDSMITH_DASK_URL.") from None
    except Exception as error:
        log_failure("the Dask cluster failed")
        raise UnavailableError(
            f"The Dask cluster failed ({type(error).__name__}). "
            f"Its scheduler and workers all need oddsmith[dask] {version('oddsmith')}."
        ) from None
