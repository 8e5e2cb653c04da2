"""Retention deletes old events by the database's clock, but only while that clock is plausible.

A clock that is ahead makes every event look old. So it is believed only if it follows on, with no long gap, from the
time at which it was last believed. Events bridge a gap, as when the API ran without a worker. A long outage looks
just like a jump, so after either the operator has to confirm the clock.
"""

import math
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.logs import log, logger
from app.registry.db.database import Database
from app.registry.events import EventFilter, Events
from app.registry.orm import Counter, Event, Job, Policy

MINUTE = 60
HOUR = 3600
DAY = 86_400
MIN_GAP = HOUR
MAX_GAP = 7 * DAY
CLOCK_MARK = "clock"  # when the clock was last believed, in minutes since 1970
MARK_SECONDS = 10 * MINUTE


class Retention:
    def __init__(self, database: Database, events: Events, days: float | None) -> None:
        self._database = database
        self._events = events
        self._period = days * DAY if days else math.inf
        self._gap = min(max(self._period / 2, MIN_GAP), MAX_GAP)
        self._refused_at: dict[str, float] = {}

    def apply(self) -> None:
        """Follows the clock even where events are kept forever, so that a retention can be set later."""
        now = self._database.now().timestamp()
        with self._database.reading() as session:
            models = session.scalars(select(Policy.model).distinct()).all()
            if not models:
                return
            mark = session.get(Counter, CLOCK_MARK)
            believed = mark.value * MINUTE if mark else _last_submission(session)
            # Traffic that has lasted a whole period proves by itself that earlier events have expired.
            believed = self._follow_events(session, models, max(believed, now - self._period - self._gap), now)
        is_plausible = now - believed <= self._gap
        if is_plausible and (not mark or abs(now - mark.value * MINUTE) > MARK_SECONDS):
            self._believe(now)
        for model in models:
            if not self._is_due(model, now):
                continue
            if is_plausible:
                self._purge(model, now)
            else:
                self._refuse(model, now)

    def confirm_clock(self) -> datetime:
        now = self._database.now()
        self._believe(now.timestamp())
        log("clock confirmed", clock=_text(now.timestamp()))
        return now

    def _believe(self, now: float) -> None:
        with self._database.writing() as session:
            session.merge(Counter(name=CLOCK_MARK, value=int(now // MINUTE)))

    def _follow_events(self, session: Session, models: Sequence[str], reached: float, now: float) -> float:
        """How near to `now` the events lead, with no long gap between any two."""
        while now - reached > self._gap:
            newest = select(func.max(Event.at)).where(Event.at > reached, Event.at <= reached + self._gap)
            times = [at for model in models if (at := session.scalar(newest.where(Event.model == model)))]
            if not times:
                break
            reached = max(times)
        return reached

    def _is_due(self, model: str, now: float) -> bool:
        """A little late, so that a busy model is not purged every few seconds."""
        overdue = now - self._period - min(MINUTE, self._period / 100)
        return overdue > 0 and bool(list(self._events.scan(EventFilter(model, until=overdue), Event.id, most=1)))

    def _purge(self, model: str, now: float) -> None:
        expired = EventFilter(model, until=now - self._period)
        log("retention purge", model=model, count=self._events.count(expired), cutoff=_text(now - self._period))
        self._events.purge(*expired.conditions())

    def _refuse(self, model: str, now: float) -> None:
        if abs(now - self._refused_at.get(model, 0)) < HOUR:
            return
        self._refused_at[model] = now
        details = {
            "model": model,
            "count": self._events.count(EventFilter(model, until=now - self._period)),
            "cutoff": _text(now - self._period),
            "clock": _text(now),
            "detail": (
                f"Nothing was deleted: the database's clock jumped ahead, or the service was down, by over "
                f"{self._gap / HOUR:.0f} hours. Correct the clock or, if it is right, POST /v1/retention/confirm-clock."
            ),
        }
        logger.error("retention purge refused", extra={"details": details})


def _last_submission(session: Session) -> float:
    """Stands in for the first mark. An API process stamped it, so it is not the worker's word for its own clock."""
    submitted = session.scalar(select(func.max(Job.created_at)))
    return submitted.timestamp() if submitted else 0


def _text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
