"""The query options that choose a time range of a model's events."""

import time
from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainValidator, WithJsonSchema

from app.api.service import Service
from app.core.errors import InvalidInputError
from app.registry.documents.validation import parse_duration
from app.registry.events import EventFilter
from app.tables.parsing.datetimes import parse_timestamp


def _parse_timestamp(text: object) -> float:
    seconds = parse_timestamp(text) if isinstance(text, str) else None
    if seconds is None:
        raise ValueError("give a date, or a time such as 2026-03-01T14:30:00Z (a + in a URL is %2B)")
    return seconds


Timestamp = Annotated[
    float, PlainValidator(_parse_timestamp), WithJsonSchema({"type": "string", "format": "date-time"})
]


class Window(BaseModel):
    since: Timestamp | None = Field(None, description="When events happened. No zone means UTC.")
    until: Timestamp | None = Field(None, description="Not included.")
    window: str | None = Field(None, description="Such as `7d`, in place of `since`.")

    def event_filter(self, name: str, service: Service, **filters: Any) -> EventFilter:
        """The events of the model `name` in this window that also match `filters`."""
        since = self._start()
        return EventFilter(service.registry.models.registered(name).name, since, self.until, **filters)

    def _start(self) -> float | None:
        if self.window is None:
            if self.since is not None and self.until is not None and self.since > self.until:
                raise InvalidInputError("`since` is later than `until`.", field="since")
            return self.since
        seconds = parse_duration(self.window)
        if self.since is not None or seconds is None:
            raise InvalidInputError("Give `since`, or a `window` such as 36h or 7d.", field="window")
        return max((self.until or time.time()) - seconds, 0)
