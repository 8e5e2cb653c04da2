"""The worker: takes jobs from the queue and runs each in a warm child process that can be killed."""

import os
import signal
import time
from concurrent.futures import wait
from contextlib import suppress
from functools import cache
from threading import Event

from pebble import ProcessExpired, ProcessPool
from threadpoolctl import threadpool_limits

from app.core.errors import OddsmithError
from app.logs import configure_logging, log, log_failure
from app.processes import SPAWN, end_with_parent
from app.registry.jobs import Claim, ClaimLostError, Jobs
from app.registry.registry import Registry
from app.settings import Settings
from app.training.job import train

POLL_SECONDS = 0.03
HEARTBEAT_SECONDS = 0.25


def take_jobs(settings: Settings) -> None:
    configure_logging()
    stopping = Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    end_with_parent()
    pool = ProcessPool(1, initializer=_warm_up, initargs=(settings,), context=SPAWN)
    try:
        pool.schedule(os.getpid)  # starts the child before any job needs it
        jobs = Registry(settings).jobs
        log("worker started", pid=os.getpid())
        while not stopping.is_set():
            if claim := jobs.claim():
                with suppress(ClaimLostError):
                    _see_through(claim, jobs, pool, settings, stopping)
            else:
                time.sleep(POLL_SECONDS)
    finally:
        pool.stop()
        pool.join()


def _see_through(claim: Claim, jobs: Jobs, pool: ProcessPool, settings: Settings, stopping: Event) -> None:
    log("job started", job=claim.job_id, attempt=claim.attempt)
    future = pool.schedule(_train, (claim, settings))
    try:
        while not wait([future], HEARTBEAT_SECONDS).done and not stopping.is_set():
            jobs.heartbeat(claim)
        if stopping.is_set():
            jobs.release(claim)
            return
        error = future.result()
    except ProcessExpired as death:
        error = f"The training process died (exit code {death.exitcode}). Is memory short?"
    finally:
        future.cancel()
    log("job finished", job=claim.job_id, status=jobs.finish(claim, error).status)


def _warm_up(settings: Settings) -> None:
    configure_logging()
    end_with_parent(signal.SIGKILL)
    threadpool_limits(max((os.cpu_count() or 1) - 1, 1))  # a core is left for scoring
    _registry(settings)


@cache
def _registry(settings: Settings) -> Registry:
    return Registry(settings)


def _train(claim: Claim, settings: Settings) -> str | None:
    """Runs in the child. Returns why the job failed, if it did."""
    try:
        train(claim, _registry(settings), settings)
    except ClaimLostError:
        raise
    except OddsmithError as error:
        return str(error)
    except MemoryError:
        return "Training ran out of memory. Use fewer rows or features, or a larger machine."
    except Exception as error:
        log_failure("job failed", job=claim.job_id)
        return f"Training failed unexpectedly ({type(error).__name__}). The worker's log says where."
    return None
