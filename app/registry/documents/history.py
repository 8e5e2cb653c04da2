"""The `history` part of a training request, and what a version's card and report say of it."""

from typing import Annotated

from pydantic import BaseModel, Field

from app.registry.documents.validation import Duration, parse_duration
from app.strict import StrictModel

MAX_ENTITIES = 10
MAX_KEY_COLUMNS = 5
MAX_FEATURES = 200

Entity = str | Annotated[list[str], Field(min_length=1, max_length=MAX_KEY_COLUMNS)]


class HistoryRequest(StrictModel):
    entities: list[Entity] = Field(
        min_length=1,
        max_length=MAX_ENTITIES,
        description="The columns whose past counts, such as the card. A list within the list is one compound key.",
    )
    id: str | None = Field(None, description="The column of each event's own id. By default it is found by its name.")
    time: str | None = Field(None, description="A column of dates, or of seconds. By default the table's event time.")
    amount: str | None = Field(None, description="By default it is found by its name, if there is one.")
    label_delay: Duration = Field("7d", description='How long a label takes to arrive, such as "7d" or "36h".')
    label_time: str | None = Field(None, description="A column that says when each label arrived.")
    features: list[str] | None = Field(
        None,
        min_length=1,
        max_length=MAX_FEATURES,
        description="Such as `card_id.count.1h`. By default they are selected from many candidates.",
    )

    @property
    def delay_seconds(self) -> float:
        return parse_duration(self.label_delay) or 0.0

    @property
    def keys(self) -> tuple[tuple[str, ...], ...]:
        """Each entity's columns."""
        return tuple((entity,) if isinstance(entity, str) else tuple(entity) for entity in self.entities)

    @property
    def entity_columns(self) -> list[str]:
        return list(dict.fromkeys(name for key in self.keys for name in key))


class HistorySummary(BaseModel):
    """As in a training request, with what was found and selected."""

    id: str
    time: str
    entities: list[Entity]
    amount: str | None
    label_delay: str
    label_time: str | None
    features: dict[str, str] = Field(description="The history features that the model uses, each with its meaning.")
    raw_features: list[str] = Field(description="The columns that it also learns from as they are.")
    candidates: int = Field(description="How many history features it could choose from.")
    warm_up_seconds: float = Field(description="The start of the log that only filled the windows.")
    warm_up_rows: int = Field(description="The labelled rows in it, which were not trained on.")
