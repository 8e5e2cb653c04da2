"""The base model of every request body. It refuses unknown fields, values of the wrong type, NaN and infinity."""

from pydantic import BaseModel, ConfigDict


class StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def is_none(value: object) -> bool:
    """For `exclude_if`, to leave a field out where it has no value."""
    return value is None
