"""Changes that commit together, under optimistic concurrency control.

A unit reads without locks and collects its writes, which all go to the database in one call. So a process that stops
half way holds up nobody. The commit checks that what was read still holds; if not, the work is done again.
"""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps
from typing import ParamSpec, TypeVar

from sqlalchemy import ColumnDefault, ColumnElement, Executable, Integer, cast, exists, insert, literal, null, select
from sqlalchemy.orm import Session

from app.core.errors import UnavailableError
from app.registry.db.counters import increment, read_counter
from app.registry.orm import Base, Counter

RETRY_SECONDS = 10
MAX_PAUSE_SECONDS = 0.02

Action = Callable[[], object]
P = ParamSpec("P")
T = TypeVar("T")


class StaleError(UnavailableError):
    """Another change came between a unit's reads and its commit. Nothing was written."""

    code = "write_conflict"


class UnitOfWork:
    """`session` reads one snapshot, which does not hold the unit's own writes."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.statements: list[Executable] = []
        self.after_commit: list[Action] = []
        self.after_rollback: list[Action] = []
        self.frees_space = False  # as for `Database.commit`
        self.error: Exception | None = None  # of an inner block, which cannot be undone alone
        self._counters: set[str] = set()

    def write(self, *statements: Executable) -> None:
        self.statements += statements

    def add(self, row: Base) -> None:
        """Inserts a row, and fills in its defaults."""
        values = {}
        for column in row.__table__.columns:
            if getattr(row, column.key) is None and isinstance(default := column.default, ColumnDefault):
                setattr(row, column.key, default.arg(None) if default.is_callable else default.arg)
            if getattr(row, column.key) is not None:
                values[column.key] = getattr(row, column.key)
        self.write(insert(type(row)).values(values).inline())

    def require(self, condition: ColumnElement[bool]) -> None:
        """The unit is stale unless this is true once the writes so far are done.

        Plain SQL cannot raise an error, so this breaks a NOT NULL constraint.
        """
        violation = select(literal("stale"), cast(null(), Integer)).where(~condition)
        self.write(insert(Counter).from_select(["name", "value"], violation))

    def next_number(self, counter: str) -> int:
        """Adds one to a counter, by compare-and-swap, and returns its new value. The first is 1."""
        if counter in self._counters:
            raise RuntimeError(f"A unit cannot read its own writes, so it can change {counter} only once.")
        self._counters.add(counter)
        number = read_counter(self.session, counter) + 1
        self.write(increment(counter))
        self.require(exists().where(Counter.name == counter, Counter.value == number))
        return number

    def guard(self, subject: str) -> None:
        """The unit is stale if another that guards the same subject commits first. Call this before any write."""
        self.next_number(f"revision:{subject}")


def retry_if_stale(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator for a function that is one unit of work."""

    @wraps(function)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            try:
                return function(*args, **kwargs)
            except StaleError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(random.uniform(0, MAX_PAUSE_SECONDS))

    return retrying


def run_all(actions: list[Action]) -> None:
    """Runs them in order. If one raises, the rest still run."""
    with ExitStack() as stack:
        for action in reversed(actions):
            stack.callback(action)
