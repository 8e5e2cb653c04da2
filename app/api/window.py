"""The query options that choose a stretch of a model's events."""

import time
from typing import Annotated, Any

from pydantic import BaseModel, Field, PlainValidator, WithJsonSchema

from app.api.service import Service
from app.core.errors import InvalidInputError
from app.registry.documents.validation import parse_duration
from app.registry.events import EventFilter
from app.tables.parsing.datetimes import parse_instant


def _seconds(text: object) -> float:
    if not isinstance(text, str) or (seconds := parse_instant(text, "ymd")) is None or not text[:4].isdigit():
        raise ValueError("give a date, or a time such as 2026-03-01T14:30:00Z (a + in a URL is %2B)")
    return seconds


Moment = Annotated[float, PlainValidator(_seconds), WithJsonSchema({"type": "string", "format": "date-time"})]


class Window(BaseModel):
    since: Moment | None = Field(None, description="When events were decided. No zone means UTC.")
    until: Moment | None = Field(None, description="Not included.")
    window: str | None = Field(None, description="Such as `7d`, in place of `since`.")

    def of(self, name: str, service: Service, **filters: Any) -> EventFilter:
        since, until = self.since, self.until
        if self.window is not None:
            if since is not None or (length := parse_duration(self.window)) is None:
                raise InvalidInputError("Give `since`, or a `window` such as 36h or 7d.")
            since = max((until or time.time()) - length, 0)
        elif since is not None and until is not None and since > until:
            raise InvalidInputError("`since` is later than `until`.")
        return EventFilter(service.registry.models.registered(name).name, since, until, **filters)
