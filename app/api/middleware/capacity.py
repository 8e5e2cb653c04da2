"""How much work one API process takes on at a time. Beyond that, callers get a 503.

Each pool of routes has a capacity of its own, so that calls which are stuck in one take nothing from another.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from app.core.errors import UnavailableError
from app.settings import MEGABYTE, Settings

MAX_OPEN_BODIES = 4  # of the largest size. Parsing one takes several times as much memory.

Pool = Literal["predict", "decide", "predict-file", "other"]


@dataclass(slots=True)
class Quota:
    """A semaphore that refuses where another would wait. Use it from the event loop only."""

    available: int
    reason: str

    def acquire(self, amount: int = 1) -> None:
        if amount > self.available:
            raise UnavailableError(f"The service is overloaded: {self.reason}. Try again shortly.", code="overloaded")
        self.available -= amount

    def release(self, amount: int = 1) -> None:
        self.available += amount

    @contextmanager
    def slot(self) -> Iterator[None]:
        self.acquire()
        try:
            yield
        finally:
            self.release()


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self.requests = Quota(
            settings.max_open_requests, f"{settings.max_open_requests:,} requests are open (ODDSMITH_MAX_OPEN_REQUESTS)"
        )
        self.uploads = Quota(
            settings.max_open_uploads, f"{settings.max_open_uploads:,} files are being read (ODDSMITH_MAX_OPEN_UPLOADS)"
        )
        self.body_bytes = Quota(
            MAX_OPEN_BODIES * settings.max_request_mb * MEGABYTE,
            f"open requests add up to {MAX_OPEN_BODIES} times ODDSMITH_MAX_REQUEST_MB",
        )
