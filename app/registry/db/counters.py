"""Statements on the table of counters. They are text, because that is the same for both databases."""

from sqlalchemy import TextClause, select, text
from sqlalchemy.orm import Session

from app.registry.orm import Counter

_UPSERT = "INSERT INTO counters (name, value) VALUES (:name, :value) ON CONFLICT (name) DO UPDATE SET value = "


def read_counter(session: Session, name: str) -> int:
    """0 for a counter that was never set."""
    return session.scalar(select(Counter.value).where(Counter.name == name)) or 0


def set_counter(name: str, value: int) -> TextClause:
    return text(_UPSERT + "excluded.value").bindparams(name=name, value=value)


def increment(name: str) -> TextClause:
    return text(_UPSERT + "counters.value + 1").bindparams(name=name, value=1)


def advance(name: str, at_least: int, step: int) -> TextClause:
    """Raises a counter to `at_least` if it is lower, and then adds `step`."""
    larger = "CASE WHEN counters.value + :step > excluded.value THEN counters.value + :step ELSE excluded.value END"
    return text(_UPSERT + larger).bindparams(name=name, value=at_least + step, step=step)
