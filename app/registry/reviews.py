"""The review queue: the events that were decided `review`, with their claims and verdicts.

A review is open until it has a verdict or a label. A claim only keeps it from the next `claim`: anyone may close it.
"""

from typing import Any

from pydantic import JsonValue
from sqlalchemy import func, select, text, update
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, NotFoundError, quoted
from app.registry.audit import audit
from app.registry.db.database import Database
from app.registry.db.unit_of_work import UnitOfWork, retry_if_stale
from app.registry.events import EventFilter, closing_times, visible
from app.registry.orm import OPEN_REVIEW, Event, Verdict

_IS_OPEN = text(OPEN_REVIEW)  # word for word, so that the partial index applies
_BY_EXPECTED_LOSS = Event.expected_loss.desc(), Event.id
_NO_CLAIM = {"claimed_by": None, "claimed_until": None}


class Reviews:
    def __init__(self, database: Database) -> None:
        self._database = database

    def open(self, model: str, offset: int, limit: int) -> tuple[list[Event], int]:
        """One page of the open reviews, largest expected loss first, and their total count."""
        return self._page(model, _IS_OPEN, _BY_EXPECTED_LOSS, offset, limit)

    def closed(self, model: str, since: int, offset: int, limit: int) -> tuple[list[Event], int]:
        """Likewise for those whose `closed_at` is `since` or later, in that order."""
        return self._page(model, Event.closed_at >= since, (Event.closed_at,), offset, limit)

    def _page(
        self, model: str, condition: Any, order: tuple[Any, ...], offset: int, limit: int
    ) -> tuple[list[Event], int]:
        with self._database.reading() as session:
            keys = select(Event.id).where(*visible(session, EventFilter(model)), condition)
            total = session.execute(select(func.count()).select_from(keys.subquery())).scalar_one()
            on_page = keys.order_by(*order).offset(offset).limit(limit).correlate(None)  # from the index alone
            return list(session.scalars(select(Event).where(Event.id.in_(on_page)).order_by(*order))), total

    @retry_if_stale
    def claim(self, model: str, analyst: str, seconds: float) -> str | None:
        """Claims the first open review that nobody holds. Returns its event id, or None if there is none."""
        now = self._now()
        is_free = _IS_OPEN, func.coalesce(Event.claimed_until, 0) <= now
        with self._database.unit_of_work() as unit:
            query = select(Event.id, Event.event_id).where(*visible(unit.session, EventFilter(model)), *is_free)
            first = unit.session.execute(query.order_by(*_BY_EXPECTED_LOSS).limit(1)).first()
            if first is None:
                return None
            key, event_id = first
            _update_if(unit, key, *is_free, claimed_by=analyst, claimed_until=now + seconds)
            unit.write(audit("review.claim", model, after={"seconds": seconds}))
        return event_id

    @retry_if_stale
    def release(self, model: str, event_id: str, analyst: str, *, of_anyone: bool) -> None:
        """Ends the analyst's claim. It does nothing if nobody holds the review."""
        now = self._now()
        with self._database.unit_of_work() as unit:
            review = _get(unit.session, model, event_id)
            if not review.is_claimed(now):
                return
            if review.claimed_by != analyst and not of_anyone:
                raise ConflictError(
                    f"The review {quoted(event_id)} is claimed by {quoted(review.claimed_by)}. "
                    "Only that key or an admin's can give it back.",
                    code="claimed_by_another",
                )
            _update_if(unit, review.id, Event.claimed_until == review.claimed_until, **_NO_CLAIM)
            unit.write(audit("review.release", model, before={"claimed_by": review.claimed_by}))

    @retry_if_stale
    def set_verdict(
        self, model: str, event_id: str, analyst: str, verdict: Verdict, label: str, note: str | None, *, replace: bool
    ) -> None:
        """`label` is the class that the verdict stands for. Any event can have one, but only a review is closed."""
        now = self._now()
        with self._database.unit_of_work() as unit:
            review = _get(unit.session, model, event_id)
            if review.verdict and not replace:
                raise ConflictError(
                    f"The review {quoted(event_id)} already has the verdict {quoted(review.verdict)}, "
                    f'by {quoted(review.verdict_by)}. To replace it, send "replace": true.',
                    code="verdict_exists",
                )
            closed_at = None
            if review.decision == "review":
                take_time, closed_at = closing_times(model, [review.id])
                unit.write(take_time)
            _update_if(
                unit,
                review.id,
                Event.verdict_at.is_not_distinct_from(review.verdict_at),
                verdict=verdict,
                verdict_label=label,
                verdict_note=note,
                verdict_by=analyst,
                verdict_at=now,
                closed_at=closed_at,
                label=Event.label,  # setting it puts the event on the change feed
                **_NO_CLAIM,
            )
            before: JsonValue = {"verdict": review.verdict, "by": review.verdict_by} if review.verdict else None
            unit.write(audit("review.verdict", model, before, {"verdict": verdict, "by": analyst}))

    def _now(self) -> float:
        """By the database's clock, so that all replicas agree on when a claim ends."""
        return self._database.now().timestamp()


def _get(session: Session, model: str, event_id: str) -> Event:
    query = select(Event).where(*visible(session, EventFilter(model)), Event.event_id == event_id)
    event = session.scalar(query)
    if event is None:
        raise NotFoundError(f"Model {quoted(model)} has no event {quoted(event_id)}.", code="event_not_found")
    return event


def _update_if(unit: UnitOfWork, key: int, *conditions: Any, **values: Any) -> None:
    """Compare-and-swap: the unit is stale unless the event still meets the conditions once it is locked."""
    unit.require(select(Event.id).where(Event.id == key, *conditions).with_for_update().exists())
    unit.write(update(Event).where(Event.id == key).values(values))
