"""The worker: takes jobs from the queue and runs each in a warm child process that can be killed."""

import os
import signal
import time
from concurrent.futures import wait
from contextlib import suppress
from threading import Event

from pebble import ProcessExpired, ProcessPool

from app.core.errors import OddsmithError
from app.jobs.parallel import share_one_heap
from app.jobs.training import train
from app.logs import configure_logging, log, log_failure
from app.processes import (
    SPAWN,
    children_exceed_memory,
    end_with_parent,
    initialise_child,
    lower_priority,
    release_memory,
)
from app.registry.faults import DISK_IS_FULL, TRANSIENT_ERRORS, is_disk_full
from app.registry.jobs import Claim, ClaimLostError, Jobs
from app.registry.registry import Registry, process_registry
from app.settings import MEGABYTE, Settings
from app.training.size import job_memory_mb

POLL_SECONDS = 0.04
HEARTBEAT_SECONDS = 0.25
RETRY_SECONDS = 1


def process_jobs(settings: Settings) -> None:
    """Runs jobs one after another, until SIGTERM or SIGINT."""
    configure_logging()
    stopping = Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopping.set())
    end_with_parent()
    pool = ProcessPool(1, initializer=_initialise_child, initargs=(settings,), context=SPAWN)
    try:
        pool.schedule(os.getpid)  # starts the child before any job needs it
        jobs = Registry(settings).jobs
        log("worker started", pid=os.getpid())
        while not stopping.is_set():
            try:
                if claim := jobs.claim():
                    with suppress(ClaimLostError):
                        run_job(claim, jobs, pool, settings, stopping)
                else:
                    time.sleep(POLL_SECONDS)
            except TRANSIENT_ERRORS:  # a job that this leaves without heartbeats is taken up again
                log_failure("the registry cannot be used")
                stopping.wait(RETRY_SECONDS)
    finally:
        pool.stop()
        pool.join()


def run_job(claim: Claim, jobs: Jobs, pool: ProcessPool, settings: Settings, stopping: Event) -> None:
    """Trains in the pool's child, and meanwhile sends heartbeats and watches its memory. Then records the result."""
    log("job started", job=claim.job_id, attempt=claim.attempt)
    future = pool.schedule(_train, (claim, settings), timeout=settings.max_job_seconds)
    error = None
    error_field = None
    try:
        while not wait([future], HEARTBEAT_SECONDS).done and not stopping.is_set():
            error = memory_limit_error(settings)
            if error:
                break
            with suppress(*TRANSIENT_ERRORS):  # the fit need not be lost for that
                jobs.heartbeat(claim)
        if stopping.is_set():
            jobs.release(claim)
            return
        error = error or future.result()
    except OddsmithError as refusal:
        if isinstance(refusal, TRANSIENT_ERRORS):
            raise
        error = str(refusal)
        error_field = refusal.errors[0].field if refusal.errors else None
    except TimeoutError:
        error = (
            f"The job ran for over {settings.max_job_seconds:g} seconds (ODDSMITH_MAX_JOB_SECONDS). "
            "Use fewer rows, folds or settings, or a quicker algorithm."
        )
    except ProcessExpired as expired:
        error = f"The training process died (exit code {expired.exitcode}). Is memory short?"
    finally:
        future.cancel()
        pool.schedule(release_memory)
    job = jobs.finish(claim, error, error_field)
    log("job finished", job=job.id, status=job.status)


def memory_limit_error(settings: Settings) -> str | None:
    max_mb = job_memory_mb(settings)
    if children_exceed_memory(max_mb * MEGABYTE):
        return f"The job took over {max_mb:,} MB (ODDSMITH_MAX_JOB_MEMORY_MB). Use fewer rows or features."
    return None


def _initialise_child(settings: Settings) -> None:
    lower_priority()
    share_one_heap()
    initialise_child()
    process_registry(settings)


def _train(claim: Claim, settings: Settings) -> str | None:
    """Runs in the child. Raises a refusal or a passing fault, and returns any other cause of failure."""
    try:
        train(claim, process_registry(settings))
    except Exception as error:
        if is_disk_full(error):
            return DISK_IS_FULL
        if isinstance(error, (OddsmithError, ClaimLostError, *TRANSIENT_ERRORS)):
            raise
        if isinstance(error, MemoryError):
            return "Training ran out of memory. Use fewer rows or features, or a larger machine."
        log_failure("job failed", job=claim.job_id)
        return f"Training failed unexpectedly ({type(error).__name__}). The worker's log says where."
    return None
