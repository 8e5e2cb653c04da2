"""Rules, and what they came to on logged events."""

from collections import Counter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, model_validator

from app.core.decisions import Decision
from app.registry.documents.metrics import MetricValue
from app.registry.names import NUL
from app.strict import StrictModel

MAX_RULES = 200
MAX_CONDITIONS = 50
MAX_VALUES = 1000  # of `in`. More belong in a list
MAX_TEXT_LENGTH = 500

Operator = Literal["==", "!=", "<", "<=", ">", ">=", "in", "not_in", "in_list", "not_in_list"]
# How a field's values compare. Case matters only in an `id`, and an `answer` takes Yes and true for the same.
FieldType = Literal["number", "history", "derived", "datetime", "boolean", "text", "answer", "id"]


def _check_text(text: str) -> str:
    if NUL in text:
        raise ValueError("text cannot hold a NUL character")
    return text


Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(_check_text)]
Operand = bool | int | FiniteFloat | Text


class Condition(StrictModel):
    """As in a model's `explanation`."""

    feature: Text = Field(description="A field of the row, a history feature, or `score`.")
    operator: Operator
    value: Operand | Annotated[list[Operand], Field(min_length=1, max_length=MAX_VALUES)] = Field(
        description="An array for `in` and `not_in`, and a list's name for `in_list` and `not_in_list`."
    )
    if_missing: bool | Annotated[float, Field(ge=0, le=1)] = Field(
        False, description="Whether a missing value meets it. A share counts as true from 0.5."
    )

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if isinstance(self.value, list) != (self.operator in ("in", "not_in")):
            raise ValueError("`in` and `not_in` take an array as their `value`, and the other operators one value")
        return self

    @property
    def list_name(self) -> str | None:
        return str(self.value) if self.operator in ("in_list", "not_in_list") else None


class Rule(StrictModel):
    name: Annotated[Text, Field(min_length=1, max_length=100)]
    when: list[Condition] = Field(min_length=1, max_length=MAX_CONDITIONS, description="All must hold.")
    decision: Decision
    shadow: bool = Field(False, description="Record its matches, and decide nothing.")


class RulesRequest(StrictModel):
    rules: list[Rule] = Field(max_length=MAX_RULES, description="The first that matches decides.")

    @model_validator(mode="before")
    @classmethod
    def _take_an_answer_back(cls, body: Any) -> Any:
        """So that what GET gave can be edited and sent."""
        if not isinstance(body, dict):
            return body
        return {name: value for name, value in body.items() if name not in ("model", "revision", "created_at")}

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if repeated := [name for name, count in Counter(rule.name for rule in self.rules).items() if count > 1]:
            raise ValueError(f"two rules have the name {repeated[0]!r}")
        return self


class RuleResult(BaseModel):
    name: str
    matches: int
    decided: int = Field(description="Its matches that no earlier rule took. A shadow rule decides none.")
    labelled: int = Field(description="Of its matches.")
    fraud: float = Field(description="Among its matches. Where labels cannot support an estimate, the known ones.")
    estimated_share: MetricValue = Field(description="Of `fraud`.")
    amount: MetricValue = Field(description="Of all its matches.")
    fraud_amount: MetricValue


def lists_in(rules: list[Rule]) -> set[str]:
    return {name for rule in rules for condition in rule.when if (name := condition.list_name)}
