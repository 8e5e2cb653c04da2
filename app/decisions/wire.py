"""The JSON that `decide` takes and answers."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from app.core.decisions import Decision
from app.registry.names import MAX_EVENT_ID_LENGTH
from app.scoring.predictions import Reason
from app.scoring.rows import Row
from app.scoring.wire import WireStruct
from app.tables.profile import Notice

EVENT_ID_RULE = (
    f"An id is up to {MAX_EVENT_ID_LENGTH} characters, and has no space at either end and no dot at the start."
)

EventId = Annotated[str, Meta(pattern=r"\A(?![\s.])[^\x00-\x1f]*[^\x00-\x1f\s]\Z")] | int


class DecideRequest(WireStruct, forbid_unknown_fields=True):
    """A payment to decide."""

    event_id: Annotated[
        EventId, Meta(description=f"Yours. The same id and row again returns the first answer. {EVENT_ID_RULE}")
    ]
    row: Annotated[Row, Meta(description="As for `predict`. Extra fields are kept in the log.")]
    at: Annotated[
        str | float | None,
        Meta(description="When it happened: ISO 8601 or Unix time. By default now. With history, the row says."),
    ] = None


class DecideResponse(WireStruct):
    """A decision, as it was logged."""

    event_id: str
    model: str
    version: int
    policy: Annotated[int, Meta(description="The number of the policy in force.")]
    score: Annotated[float, Meta(description="The positive label's probability.")]
    decision: Decision
    rule: Annotated[str | None, Meta(description="The rule that decided. Null if the policy did.")]
    reasons: Annotated[list[Reason], Meta(description="The features that moved the score most, the largest first.")]
    warnings: list[Notice]


class StoredReasons(WireStruct):
    """The JSON in `Event.grounds`."""

    reasons: list[Reason]
    warnings: list[Notice]


_decode_reasons = msgspec.json.Decoder(StoredReasons, dec_hook=lambda model, fields: model(**fields)).decode


def decide_response(event: Mapping[str, Any]) -> DecideResponse:
    """From an event's columns. A first answer and its retries are all made here, so they cannot differ."""
    stored = _decode_reasons(event["grounds"])
    return DecideResponse(
        event_id=event["event_id"],
        model=event["model"],
        version=event["version"],
        policy=event["policy"],
        score=event["score"],
        decision=event["decision"],
        rule=event["rule"],
        reasons=stored.reasons,
        warnings=stored.warnings,
    )
