"""How much work one API process takes on at a time. Beyond that, callers are told to come back."""

from dataclasses import dataclass

from app.core.errors import UnavailableError
from app.settings import MEGABYTE, Settings

OPEN_BODIES = 4  # of the largest size. Reading one takes several times as much memory.


@dataclass(slots=True)
class Allowance:
    """Used from the event loop only."""

    left: int
    refusal: str

    def take(self, amount: int = 1) -> None:
        if amount > self.left:
            raise UnavailableError(f"The service is overloaded: {self.refusal}. Try again shortly.")
        self.left -= amount

    def give_back(self, amount: int = 1) -> None:
        self.left += amount


class Capacity:
    def __init__(self, settings: Settings) -> None:
        requests, uploads = settings.max_open_requests, settings.max_open_uploads
        self.requests = Allowance(requests, f"{requests:,} requests are open (ODDSMITH_MAX_OPEN_REQUESTS)")
        self.uploads = Allowance(uploads, f"{uploads:,} files are being read (ODDSMITH_MAX_OPEN_UPLOADS)")
        self.body_bytes = Allowance(
            OPEN_BODIES * settings.max_request_mb * MEGABYTE,
            f"open requests add up to {OPEN_BODIES} times ODDSMITH_MAX_REQUEST_MB",
        )
