"""The query options that choose a stretch of a model's events."""

import time
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel, Field

from app.api.service import Service
from app.core.errors import InvalidInputError
from app.registry.events import Selection
from app.training.validation import seconds_in


class Window(BaseModel):
    since: datetime | None = Field(None, description="When events were decided. No zone means UTC.")
    until: datetime | None = Field(None, description="Not included.")
    window: str | None = Field(None, description="Such as `7d`, in place of `since`.")

    def of(self, name: str, service: Service, **filters: Any) -> Selection:
        since, until = (
            moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
            for moment in (self.since, self.until)
        )
        if self.window is not None:
            if since is not None or (length := seconds_in(self.window)) is None:
                raise InvalidInputError("Give `since`, or a `window` such as 36h or 7d.")
            since = max((until or time.time()) - length, 0)
        return Selection(service.registry.models.family(name).name, since, until, **filters)
