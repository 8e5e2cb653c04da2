"""A psycopg connection that gives up on a server which has stopped answering, but keeps its sockets open.

No time-out of libpq or of the server covers that. A checkout connection gives up after the deadline. Any other may be
running a long query, so it gives up only once a checkout connection has, and no other has heard anything meanwhile.
"""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from time import monotonic
from typing import Any, NoReturn, Self, TypeVar

import psycopg
from psycopg.rows import TupleRow

POLL_SECONDS = 0.1

T = TypeVar("T")
Steps = Generator[Any, Any, T]  # psycopg's I/O: it yields what it waits for, and is sent 0 every 0.1 s until then


class _Server:
    """As this process knows it."""

    heard_at = 0.0
    is_silent = False


class WatchfulConnection(psycopg.Connection[TupleRow]):
    deadline_seconds: float | None = None  # set for checkout

    @classmethod
    def open(cls, deadline_seconds: float | None, **options: Any) -> Self:
        """Checkout never gives up connecting, since a URL with several hosts may take a while to find the live one."""
        thread = ThreadPoolExecutor(1)
        connecting = thread.submit(cls.connect, **options)
        thread.shutdown(wait=False)
        while not wait([connecting], POLL_SECONDS).done:
            if _Server.is_silent and not deadline_seconds:
                raise _timeout()
        connection = connecting.result()
        connection.deadline_seconds = deadline_seconds
        return connection

    def wait(self, gen: Steps[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(self._watch(gen), *args, **kwargs)

    def _watch(self, steps: Steps[T]) -> Steps[T]:
        heard_at = monotonic()
        try:
            wanted = next(steps)
            while True:
                ready = yield wanted
                if ready:
                    heard_at = _Server.heard_at = monotonic()
                    _Server.is_silent = False
                elif self._is_overdue(monotonic() - heard_at):
                    self._give_up()
                wanted = steps.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _is_overdue(self, waited: float) -> bool:
        return waited > self.deadline_seconds if self.deadline_seconds else _Server.is_silent

    def _give_up(self) -> NoReturn:
        if self.deadline_seconds:
            _Server.is_silent = monotonic() - _Server.heard_at > self.deadline_seconds / 2
            with suppress(psycopg.Error):  # or a query that waits for a lock would keep its backend
                self.cancel_safe(timeout=POLL_SECONDS)
        self.close()
        raise _timeout()


def _timeout() -> psycopg.OperationalError:
    return psycopg.errors.ConnectionTimeout("The database does not answer.")
