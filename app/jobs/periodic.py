"""The worker's periodic tasks: shadow scores, monitor snapshots, retention, unfinished deletions and cleanup."""

import time
from collections.abc import Callable
from threading import Thread

from app.logs import log_failure
from app.monitoring.monitor import monitor
from app.monitoring.shadow import ShadowScorer
from app.processes import release_memory
from app.registry.events import EventFilter
from app.registry.overwriting import overwrite_when_calm
from app.registry.registry import Registry
from app.registry.retention import DAY
from app.registry.storage.files import Files
from app.scoring.live_history import LiveHistories
from app.settings import Settings

# The pause after each run of a task.
SHADOW_SECONDS = 0.2
FOLLOW_SECONDS = 0.25
MONITOR_SECONDS = 1
RETENTION_SECONDS = 5
DELETION_SECONDS = 1
CHECKPOINT_SECONDS = 0.5
CLEANUP_SECONDS = 20
RETRY_SECONDS = 5  # added after a failure

SHADOW_BATCH_PAUSE_SECONDS = 0.02
MIN_SNAPSHOT_INTERVAL_SECONDS = 5
IDLE_SNAPSHOT_SECONDS = 55  # added while no event changes
MAX_MONITOR_CPU_SHARE = 0.05
# Labels take weeks, but drift should show within a day.
WINDOW_DAYS = {"1d": 1, "30d": 30}


def start_periodic_tasks(settings: Settings) -> None:
    registry = Registry(settings)
    histories = LiveHistories(registry)
    shadow_scorer = ShadowScorer(registry, histories)
    snapshots: dict[str, tuple[float, str]] = {}  # when each model's next is due, and the feed's end at its last

    def score_shadows() -> None:
        while shadow_scorer.catch_up():
            time.sleep(SHADOW_BATCH_PAUSE_SECONDS)

    def refresh_monitors() -> None:
        names = registry.policies.models()
        marker = registry.feed.position().marker
        for name in names:
            due_at, seen = snapshots.get(name, (0, ""))
            if time.monotonic() < due_at + (IDLE_SNAPSHOT_SECONDS if seen == marker else 0):
                continue
            started = time.thread_time()
            try:
                _save_monitor_snapshot(name, registry)
            except Exception:  # one bad model must not stop the others' snapshots
                log_failure("monitor snapshot failed", model=name)
            cpu_seconds = time.thread_time() - started
            interval = max(MIN_SNAPSHOT_INTERVAL_SECONDS, len(names) * cpu_seconds / MAX_MONITOR_CPU_SHARE)
            snapshots[name] = time.monotonic() + interval, marker

    _run_periodically(score_shadows, SHADOW_SECONDS)
    _run_periodically(refresh_monitors, MONITOR_SECONDS)
    _run_periodically(registry.retention.apply, RETENTION_SECONDS)
    _run_periodically(registry.lists.purge_expired, CLEANUP_SECONDS)
    start_following(histories)
    start_maintenance(registry)
    start_cleanup(registry.files)


def _save_monitor_snapshot(name: str, registry: Registry) -> None:
    now = registry.database.now().timestamp()
    windows = {label: EventFilter(name, since=now - days * DAY) for label, days in WINDOW_DAYS.items()}
    results = {label: monitor(window, registry) for label, window in windows.items()}
    registry.policies.save_monitor_snapshot(name, results)


def start_following(histories: LiveHistories) -> None:
    _run_periodically(histories.follow, FOLLOW_SECONDS)


def start_maintenance(registry: Registry) -> None:
    """Looks after the database's files, and finishes the deletions that a kill or a long reader held up."""

    def overwrite() -> None:
        overwrite_when_calm(registry.database)

    _run_periodically(registry.database.dialect.maintain, CHECKPOINT_SECONDS)
    _run_periodically(registry.feed.trim, CLEANUP_SECONDS)
    _run_periodically(registry.models.purge_deleted, DELETION_SECONDS)
    _run_periodically(overwrite, DELETION_SECONDS)


def start_cleanup(files: Files) -> None:
    """Frees this machine's old scratch folders and cached files, and this process's unused memory."""
    _run_periodically(files.clean_up, CLEANUP_SECONDS)
    _run_periodically(release_memory, CLEANUP_SECONDS)


def _run_periodically(task: Callable[[], None], pause_seconds: float) -> None:
    def repeat() -> None:
        while True:
            try:
                task()
            except Exception:
                log_failure("periodic task failed", task=task.__name__)
                time.sleep(RETRY_SECONDS)
            time.sleep(pause_seconds)

    Thread(target=repeat, daemon=True).start()
