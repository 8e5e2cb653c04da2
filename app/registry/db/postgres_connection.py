"""A psycopg connection that gives up on a server which has stopped answering, but keeps its sockets open.

No time-out of libpq or of the server covers that. A checkout connection gives up after the deadline. Any other may be
running a long query, so it gives up only once a checkout connection of this process has.
"""

from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor, wait
from time import monotonic
from typing import Any, Self, TypeVar

import psycopg
from psycopg.rows import TupleRow

POLL_SECONDS = 0.1

T = TypeVar("T")
Steps = Generator[Any, Any, T]  # psycopg's I/O: it yields what it waits for, and is sent 0 every 0.1 s until then


class _Server:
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
                    heard_at = monotonic()
                    _Server.is_silent = False
                elif self._should_give_up(monotonic() - heard_at):
                    _Server.is_silent = True
                    self.close()
                    raise _timeout()
                wanted = steps.send(ready)
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _should_give_up(self, waited: float) -> bool:
        return waited > self.deadline_seconds if self.deadline_seconds else _Server.is_silent


def _timeout() -> psycopg.OperationalError:
    return psycopg.errors.ConnectionTimeout("The database does not answer.")
