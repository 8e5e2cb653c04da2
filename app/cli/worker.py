"""`oddsmith worker`: training jobs, with the periodic tasks beside them."""

import sys

from threadpoolctl import threadpool_limits

from app.processes import importing
from app.settings import Settings

SWITCH_SECONDS = 0.0005


def run_worker(settings: Settings) -> None:
    """Decisions wait while this process writes to SQLite, so only its training child has a lower priority."""
    with importing():
        from app.jobs.periodic import start_periodic_tasks
        from app.jobs.worker import process_jobs

    sys.setswitchinterval(SWITCH_SECONDS)  # a thread that holds the write lock gets the GIL back sooner
    threadpool_limits(1)
    start_periodic_tasks(settings)
    process_jobs(settings)
