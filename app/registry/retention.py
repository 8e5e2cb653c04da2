"""Retention deletes old events by the database's clock, but only while that clock is plausible.

A clock that is ahead makes every event look old. So it is trusted only if it follows on, with no long gap, from the
time at which it was last trusted. Events bridge a gap, as when the API ran without a worker. A long outage looks
just like a jump, so after either the operator has to confirm the clock.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import Executable, func, select
from sqlalchemy.orm import Session

from app.logs import log, logger
from app.registry.audit import audit
from app.registry.db.counters import set_counter
from app.registry.db.database import Database
from app.registry.events import EventFilter, Events
from app.registry.orm import Counter, Event, Job, ModelVersion
from app.registry.snapshot import read_snapshot

MINUTE = 60
HOUR = 3600
DAY = 86_400
# Earlier times than this, in 1999, are counts of seconds from some other origin. They age by the latest of them.
FIRST_DATE = 0.94e9
MIN_GAP = HOUR
MAX_GAP = 7 * DAY
CLOCK_MARKER = "clock"  # when the clock was last trusted, in minutes since 1970
MARKER_INTERVAL = 10 * MINUTE


class Retention:
    def __init__(self, database: Database, events: Events, days: float | None) -> None:
        self._database = database
        self._events = events
        self._period = days * DAY if days else math.inf
        self._max_gap = min(max(self._period / 2, MIN_GAP), MAX_GAP)
        self._refused_at: dict[str, float] = {}

    def apply(self) -> None:
        """Purges the events that have expired.

        It follows the clock even where events are kept forever, so that a retention period can be set later.
        """
        self._database.forbid_unit_of_work()
        now = self._database.now().timestamp()
        with self._database.reading() as session:
            models = session.scalars(select(ModelVersion.name).distinct()).all()
            if not models:
                return
            marker = session.get(Counter, CLOCK_MARKER)
            trusted_at = marker.value * MINUTE if marker else _last_submission(session)
            # Traffic that has lasted a whole period proves by itself that earlier events have expired.
            trusted_at = max(trusted_at, now - self._period - self._max_gap)
            trusted_at = self._follow_events(session, models, trusted_at, now)
        is_plausible = now - trusted_at <= self._max_gap
        if is_plausible and (not marker or abs(now - marker.value * MINUTE) > MARKER_INTERVAL):
            self._trust_clock(now)
        for model in models if self._period < math.inf else ():
            if self._is_due(expired := EventFilter(model, since=FIRST_DATE, until=now - self._period)):
                if is_plausible:
                    self._purge(expired)
                else:
                    self._log_refusal(expired, now)
            for (latest,) in list(self._events.scan(EventFilter(model, until=FIRST_DATE), Event.at, limit=1)):
                if self._is_due(expired := EventFilter(model, until=latest - self._period)):
                    self._purge(expired)

    def confirm_clock(self) -> datetime:
        now = self._database.now()
        clock = _isoformat(now.timestamp())
        self._trust_clock(now.timestamp(), audit("retention.confirm_clock", "clock", after={"clock": clock}))
        log("clock confirmed", clock=clock)
        return now

    def _trust_clock(self, now: float, *records: Executable) -> None:
        self._database.commit(set_counter(CLOCK_MARKER, int(now // MINUTE)), *records)

    def _follow_events(self, session: Session, models: Sequence[str], reached: float, now: float) -> float:
        """The latest time that events lead to from `reached`, with no long gap between any two."""
        while now - reached > self._max_gap:
            newest = select(func.max(Event.at)).where(Event.at > reached, Event.at <= reached + self._max_gap)
            latest = max(session.scalar(newest.where(Event.model == model)) or 0 for model in models)
            if not latest:
                break
            reached = latest
        return reached

    def _is_due(self, expired: EventFilter) -> bool:
        """Whether an event expired a little while ago. The delay spares a busy model a purge every few seconds."""
        overdue = replace(expired, until=(expired.until or 0) - min(MINUTE, self._period / 100))
        return bool(list(self._events.scan(overdue, Event.id, limit=1)))

    def _purge(self, expired: EventFilter) -> None:
        model = expired.model
        count = self._events.count(expired)
        cutoff = _isoformat(expired.until or 0)
        details = {"count": count, "cutoff": cutoff}
        with self._database.reading() as session:
            if model in read_snapshot(session).with_history:
                details["detail"] = "These events leave the model's history. Its monitor names the features affected."
        log("retention purge", model=model, **details)
        record = audit("retention.purge", model, before={"events": count, "until": cutoff})
        self._events.purge(*expired.conditions(), first=[record])

    def _log_refusal(self, expired: EventFilter, now: float) -> None:
        model = expired.model
        if abs(now - self._refused_at.get(model, 0)) < HOUR:
            return
        self._refused_at[model] = now
        details = {
            "model": model,
            "count": self._events.count(expired),
            "cutoff": _isoformat(now - self._period),
            "clock": _isoformat(now),
            "detail": (
                f"Nothing was deleted: the database's clock jumped ahead, or the service was down, by over "
                f"{self._max_gap / HOUR:.0f} hours. Correct the clock or, if it is right, "
                "POST /v1/retention/confirm-clock."
            ),
        }
        logger.error("retention purge refused", extra={"details": details})


def _last_submission(session: Session) -> float:
    """When the newest job was submitted. It stands in for the first marker, as the worker's clock did not set it."""
    submitted = session.scalar(select(func.max(Job.created_at)))
    return submitted.timestamp() if submitted else 0


def _isoformat(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
