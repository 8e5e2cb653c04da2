"""`oddsmith worker`: training jobs, with the periodic tasks beside them."""

import os

from threadpoolctl import threadpool_limits

from app.jobs.periodic import start_periodic_tasks
from app.jobs.worker import process_jobs
from app.settings import Settings

NICENESS = 10


def run_worker(settings: Settings) -> None:
    os.nice(NICENESS)  # scoring comes first; threads and children that start later inherit this
    threadpool_limits(1)
    start_periodic_tasks(settings)
    process_jobs(settings)
