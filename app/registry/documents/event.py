"""The two documents of an event: the row that was decided, and the explanation that was answered."""

from pydantic import BaseModel, JsonValue

from app.tables.profile import Notice, Value

EventRow = dict[str, JsonValue]  # as the caller sent it, extra fields included


class Reason(BaseModel):
    feature: str
    value: Value | None
    contribution: float


class Explanation(BaseModel):
    reasons: list[Reason]
    warnings: list[Notice]
