"""What a job's tasks do on a Dask worker: load the job's sample once, and run on it for as long as the job lives.

Dask cannot stop a task that has begun. So each runs in a fork, which is killed once the job's client has left the
scheduler, whether the job ended, was cancelled, ran out of time or lost its machine.
"""

import multiprocessing
import pickle
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread

import psutil
from distributed import Client, get_client, get_worker
from threadpoolctl import threadpool_limits

from app.core.errors import OddsmithError, UnavailableError
from app.core.sample import Sample
from app.jobs.fork import Fork, Outcome
from app.jobs.sample_source import SampleSource
from app.processes import release_memory
from app.settings import MEGABYTE
from app.training.size import default_memory_mb

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class ClusterJob:
    """What goes with each of a job's tasks. It holds no rows and no secret."""

    client_id: str
    release: str
    source: SampleSource
    max_memory_mb: int | None


_samples: dict[str, Sample] = {}  # of the jobs that are under way, by client id
_lock = Lock()  # one thread loads for all, and a fork must not inherit a lock that loading holds


def run_task(pickled_job: bytes, pickled_task: bytes) -> bytes:
    """Returns the pickled `Outcome`. It raises only if the fork died, and then Dask tries again."""
    job: ClusterJob = pickle.loads(pickled_job)
    task = pickle.loads(pickled_task)  # first, so that loading counts against the task's deadline
    with _lock:
        try:
            sample = _sample(job)
        except OddsmithError as error:
            return pickle.dumps(Outcome(error=error))
        multiprocessing.current_process().daemon = False  # a nanny's worker is a daemon, which may have no children
        fork = Fork(sample)
    with closing(fork):
        fork.send(task)
        while not fork.pipe.poll(POLL_SECONDS):
            if reason := _reason_to_stop(job, fork):
                return pickle.dumps(Outcome(error=UnavailableError(reason)))
        return pickle.dumps(fork.receive())


def _sample(job: ClusterJob) -> Sample:
    sample = _samples.get(job.client_id)
    if sample is None:
        sample = _samples[job.client_id] = _load(job)
        threadpool_limits(1)  # the cores go to the tasks, and more threads would round differently
        release_memory()
        Thread(target=_keep_while_connected, args=(job.client_id, get_client()), daemon=True).start()
    return sample


def _load(job: ClusterJob) -> Sample:
    worker = get_worker()
    if job.release != version("oddsmith"):
        raise UnavailableError(
            f"The Dask worker {worker.address} has Oddsmith {version('oddsmith')}. Install {job.release} there."
        )
    try:
        with TemporaryDirectory(dir=worker.local_directory) as folder:
            _, data = job.source.fetched(Path(folder)).load()
    except (OSError, UnavailableError) as error:
        raise UnavailableError(
            f"The Dask worker {worker.address} cannot read the table. Give it the bucket's AWS_* variables, or else "
            f"the data directory at the same path. {error}"
        ) from error
    return data.sample


def _keep_while_connected(client_id: str, workers_client: Client) -> None:
    """The scheduler logs a client's coming and going under its id."""
    try:
        with suppress(OSError):  # without a scheduler, there is no job either
            while events := workers_client.get_events(client_id):
                if any(event.get("action") == "remove-client" for _, event in events):
                    break
                time.sleep(POLL_SECONDS)
    finally:
        del _samples[client_id]
        release_memory()


def _reason_to_stop(job: ClusterJob, fork: Fork) -> str | None:
    if job.client_id not in _samples:
        return f"The Dask worker {get_worker().address} lost touch with the job."
    max_mb = job.max_memory_mb or default_memory_mb()
    with suppress(psutil.NoSuchProcess):
        if psutil.Process(fork.process.pid).memory_info().rss > max_mb * MEGABYTE:
            return (
                f"The job took over {max_mb:,} MB (ODDSMITH_MAX_JOB_MEMORY_MB) on the Dask worker "
                f"{get_worker().address}. Use fewer rows or features."
            )
    return None
