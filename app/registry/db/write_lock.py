"""The lock that SQLite's writers take in turn, across threads and processes.

SQLite's own lock would do for writing. But its waiters sleep for up to 100 ms at a time, whoever they are, and a
checkpoint cannot be run under it.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import exc


@contextmanager
def write_lock(path: Path, timeout: float, poll_seconds: float) -> Iterator[None]:
    """Whoever polls more often usually goes first."""
    deadline = time.monotonic() + timeout
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o600)
    try:
        while not _try_lock(descriptor):
            if time.monotonic() > deadline:
                raise exc.TimeoutError("Another writer holds the database.")
            time.sleep(poll_seconds)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not release it if a fork had the descriptor too
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
