"""Refuses a job that plainly cannot fit its limits. The estimates are low, so that none is refused that might."""

import math
import os

from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError
from app.processes import usable_memory
from app.registry.documents.training_request import TrainingRequest
from app.settings import MEGABYTE, Settings

MIN_COPIES = 2  # of the table as float64


def job_cores(settings: Settings) -> int:
    return settings.job_cores or len(os.sched_getaffinity(0))


def job_memory_mb(settings: Settings) -> int:
    return settings.max_job_memory_mb or default_memory_mb()


def default_memory_mb() -> int:
    return int(0.8 * usable_memory() / MEGABYTE)


def check_size(request: TrainingRequest, rows: int, features: int, folds: int, settings: Settings) -> None:
    table = f"{rows:,} rows of {features:,} features"
    megabytes = MIN_COPIES * 8 * rows * features / MEGABYTE
    if megabytes > job_memory_mb(settings):
        raise InvalidInputError(
            f"Training on {table} takes at least {megabytes:,.0f} MB; the limit is {job_memory_mb(settings):,} "
            "(ODDSMITH_MAX_JOB_MEMORY_MB). Use fewer rows or features.",
            code="job_too_large",
        )
    width = min(request.pca, features) if isinstance(request.pca, int) else features
    # The served model is one more fit. A cluster may have a core for each.
    rounds = 1 if settings.dask_url else math.ceil((folds + 1) / job_cores(settings))
    min_seconds = CATALOGUE[request.algorithm].min_seconds
    seconds = rounds * min_seconds(rows, width) if min_seconds else 0
    if seconds > settings.max_job_seconds:
        raise InvalidInputError(
            f"`{request.algorithm}` cannot cope with {table}: it would take at least {seconds:,.0f} seconds, and the "
            f"limit is {settings.max_job_seconds:g} (ODDSMITH_MAX_JOB_SECONDS). Use fewer rows, or `boosting`.",
            code="job_too_large",
            field="algorithm",
        )
    if (request.time_budget or 0) > settings.max_job_seconds:
        message = f"`time_budget` is over {settings.max_job_seconds:g} (ODDSMITH_MAX_JOB_SECONDS)."
        raise InvalidInputError(message, code="job_too_large", field="time_budget")
