"""The worker's standing duties: shadow scores, retention, unfinished deletions, and the monitor's figures."""

import time
from collections.abc import Callable
from threading import Thread

from app.logs import log_failure
from app.monitoring.monitor import monitor
from app.monitoring.shadow import ShadowScorer
from app.processes import release_memory
from app.registry.events import EventFilter
from app.registry.overwriting import overwrite_deleted
from app.registry.registry import Registry
from app.registry.storage.files import Files
from app.settings import Settings

DAY = 86_400
RETRY_SECONDS, REVIEW_SECONDS, TIDY_SECONDS = 5, 5, 20
DELETION_SECONDS = 1
RETENTION_SECONDS = 5
# Labels take weeks, but drift should show within a day.
WINDOW_DAYS = {"1d": 1, "30d": 30}


def start_periodic_tasks(settings: Settings) -> None:
    registry = Registry(settings)
    shadow = ShadowScorer(registry)

    def score_shadows() -> None:
        while shadow.catch_up():
            time.sleep(0.02)

    due: dict[str, float] = {}

    def review_all() -> None:
        """Resting for a multiple of the time that a review took keeps their share of the processor small."""
        for name in (names := registry.policies.models()):
            if time.monotonic() >= due.get(name, 0):
                started = time.thread_time()
                try:
                    _review(name, registry)
                except Exception:  # one bad model must not stop the others' figures
                    log_failure("review failed", model=name)
                due[name] = time.monotonic() + max(REVIEW_SECONDS, 20 * len(names) * (time.thread_time() - started))

    _keep_doing(score_shadows, pause=0.2)
    _keep_doing(review_all, pause=1)
    _keep_doing(registry.retention.apply, RETENTION_SECONDS)
    start_finishing_deletions(registry)
    start_cleanup(registry.files)


def _review(name: str, registry: Registry) -> None:
    now = registry.database.now().timestamp()
    windows = {label: EventFilter(name, since=now - days * DAY) for label, days in WINDOW_DAYS.items()}
    figures = {label: monitor(window, registry) for label, window in windows.items()}
    registry.policies.note_figures(name, figures)


def start_finishing_deletions(registry: Registry) -> None:
    """Those that a kill cut short, or that a long reader held up."""

    def overwrite() -> None:
        overwrite_deleted(registry.database)

    _keep_doing(registry.models.purge_deleted, DELETION_SECONDS)
    _keep_doing(overwrite, DELETION_SECONDS)


def start_cleanup(files: Files) -> None:
    """Every machine has working folders and copies of its own, and every process its own heap."""
    _keep_doing(files.tidy, TIDY_SECONDS)
    _keep_doing(release_memory, TIDY_SECONDS)


def _keep_doing(duty: Callable[[], None], pause: float) -> None:
    def repeat() -> None:
        while True:
            try:
                duty()
            except Exception:
                log_failure("upkeep failed", duty=duty.__name__)
                time.sleep(RETRY_SECONDS)
            time.sleep(pause)

    Thread(target=repeat, daemon=True).start()
