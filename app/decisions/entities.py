"""The events in which a field has a value, such as one card's."""

import msgspec

from app.core.errors import InvalidInputError
from app.features.encoders import key_cell, key_text
from app.registry.events import EventFilter
from app.registry.orm import Event, EventRow
from app.registry.registry import Registry
from app.rules.fields import with_id
from app.scoring.live_history import LiveHistory


def entity_events(
    where: str, selection: EventFilter, offset: int, limit: int, log: LiveHistory | None, registry: Registry
) -> tuple[list[Event], int]:
    """One page of the events that `FIELD:VALUE` names, newest first, and their total count.

    An entity of the model's history is found in its index. Any other field takes a pass over the selection.
    """
    field, _, value = where.partition(":")
    if not (field and key_text(value)):
        raise InvalidInputError("Give `where` as FIELD:VALUE, such as card_id:c123.", field="where")
    if log and (indexed := log.keys_of(field, key_cell(value))) is not None:
        keys = registry.search.among(indexed.tolist(), selection)
    else:
        found = registry.search.mentioning(key_text(value), selection)
        history = registry.models.get(selection.model).card.history
        rows = (
            (key, with_id(msgspec.json.decode(row), id_, history.id if history else None))
            for key, _, id_, row, _ in found
        )
        keys = [key for key, row in rows if has_value(row, field, value)]
    return registry.search.events(keys[offset : offset + limit]), len(keys)


def has_value(row: EventRow, field: str, value: str) -> bool:
    """As ids compare in rules."""
    own = row.get(field)
    return not isinstance(own, list | dict) and key_text(own) == key_text(value)
