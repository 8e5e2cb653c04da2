"""Checks a request's `history` against the data set's profile, and fills in what it left out."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.core.errors import FieldError, InvalidInputError, did_you_mean, format_list, quoted
from app.core.model_selection.splits import TimeFolds
from app.features.history.names import NEED_AMOUNT, Feature, entity_name, parse_feature
from app.features.numeric_dates import Notation, find_notation, to_seconds
from app.registry.documents.history import HistoryRequest
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import NoValidation, Time, parse_duration
from app.tables.parsing.datetimes import parse_instant
from app.tables.profile import Column, Notice, Profile
from app.training.checks import check_columns, check_fields_name_columns
from app.training.history.candidates import generate_candidates, warm_up_seconds
from app.training.history.columns import WINDOW_NAME, find_amounts, find_entities, find_ids, find_time
from app.wording import age_text

MIN_DELAYS_AFTER_WARM_UP = 1.25  # one is the gap, and the rest is to learn from and to test on
MIN_DISTINCT_IDS = 0.5  # as a share of the rows that have one

Columns = Mapping[str, Column]
_refusal = partial(InvalidInputError, code="invalid_history")


@dataclass(frozen=True)
class HistoryPlan:
    request: HistoryRequest
    id: str
    time: str
    amount: str | None
    notation: Notation | None  # of a time that is a number, unless it is one of seconds
    named_features: list[Feature]  # empty if they are to be selected

    @property
    def entity_names(self) -> list[str]:
        return list(map(entity_name, self.request.keys))

    @property
    def keys(self) -> list[str]:
        """The columns that are no features unless `features` names them."""
        return [self.id, *self.request.entity_columns]

    @property
    def counted(self) -> list[str]:
        return [feature.column for feature in self.named_features if feature.column]

    @property
    def event_columns(self) -> list[str]:
        return [*self.keys, self.time, *([self.amount] if self.amount else []), *self.counted]

    def columns_to_read(self, profile: Profile) -> list[str | None]:
        """Ids are slow to read, and tell training nothing unless some are blank or repeated."""
        needs_ids = profile.by_name()[self.id].distinct < profile.rows or self.id in self.counted
        return [name for name in (*self.event_columns, self.request.label_time) if name != self.id or needs_ids]

    def candidates(self, span: float) -> tuple[list[Feature], float]:
        """The features for a log of `span` seconds, and their warm-up. Refuses a log that is too short."""
        delay = self.request.delay_seconds
        features = self.named_features or generate_candidates(self.entity_names, bool(self.amount), delay, span)
        warm_up = warm_up_seconds(features, delay, span)
        if span - warm_up > MIN_DELAYS_AFTER_WARM_UP * delay:
            return features, warm_up
        is_window_at_fault = self.named_features and warm_up > 2 * delay
        remedy = "name shorter windows" if is_window_at_fault else "shorten `history.label_delay` if labels come sooner"
        raise InvalidInputError(
            f"The log covers {age_text(span, True)}. It needs over {age_text(warm_up, True)} to warm the windows up, "
            f"and then {age_text(MIN_DELAYS_AFTER_WARM_UP * delay, True)} to be tested after the label delay. "
            f"Upload a longer period, or {remedy}.",
            code="log_too_short",
            field="history.features" if is_window_at_fault else "history.label_delay",
        )

    def validation(self, requested: object) -> tuple[Time | NoValidation, TimeFolds]:
        """Always forward in time, with at least the label delay as the gap."""
        delay = self.request.delay_seconds
        if isinstance(requested, NoValidation):
            return requested, TimeFolds(0, delay)
        requested = requested or Time(method="time")
        if not isinstance(requested, Time):
            raise InvalidInputError(
                "With `history`, a row's features hold earlier rows' labels, so only later rows can test a model. "
                "Leave `validation` out, or use the method `time`.",
                code="invalid_validation",
                field="validation.method",
            )
        if requested.column not in (None, self.time):
            message = f"With `history`, the folds go by its time, {quoted(self.time)}. Leave `validation.column` out."
            raise InvalidInputError(message, code="invalid_validation", field="validation.column")
        gap = requested.gap or self.request.label_delay
        seconds = parse_duration(gap) if isinstance(gap, str) else gap
        if seconds is None or seconds < delay:
            raise InvalidInputError(
                f'`validation.gap` must be at least the label delay, "{self.request.label_delay}". Leave it out.',
                code="invalid_validation",
                field="validation.gap",
            )
        validation = requested.model_copy(update={"column": self.time, "gap": gap})
        return validation, TimeFolds(requested.folds, seconds, tunes_every_fold=True)

    def check_features(self, features: list[str]) -> None:
        """`features` are the columns that the model learns from as they are."""
        if self.request.label_time in features:
            message = f"{quoted(self.request.label_time)} is known only with the label, so it cannot be a feature."
            raise InvalidInputError(message, code="conflicting_fields", field="features")
        inputs = dict.fromkeys([*features, *self.event_columns])
        if taken := [name for name in inputs if parse_feature(name, self.entity_names)]:
            message = f"The column {format_list(taken)} has a history feature's name. Rename it, or leave it out."
            raise InvalidInputError(message, code="conflicting_fields", field="history.entities")

    def warnings(self) -> Iterator[Notice]:
        if not (self.amount or self.named_features):
            message = (
                "No column is plainly the amount, so history has no sums or averages. Name it in `history.amount`."
            )
            yield Notice(code="no_amount", message=message)


def plan_history(request: TrainingRequest, history: HistoryRequest, profile: Profile, classes: int) -> HistoryPlan:
    if classes != 2:
        raise InvalidInputError("`history` needs a target with two classes.", code="needs_two_classes", field="history")
    columns = profile.by_name()
    time = history.time or (request.validation_column if isinstance(request.validation, Time) else None)
    named: dict[str, list[str | None]] = {
        "history.id": [history.id],
        "history.time": [time],
        "history.amount": [history.amount],
        "history.label_time": [history.label_time],
        "history.entities": [*history.entity_columns],
    }
    check_fields_name_columns(named, columns)
    taken = _check_one_role_each({"target": [request.target], **named})
    _check_entities(history, columns)

    free = [column for column in profile.columns if column.name not in taken]
    time = time or find_time(free, profile.rows)
    free = [column for column in free if column.name != time]
    ids = [history.id] if history.id else find_ids(free, profile.rows)
    amounts = [history.amount] if history.amount else find_amounts(c for c in free if c.name not in request.exclude)
    errors = []
    if len(ids) != 1:
        errors.append(_not_plain("id", "each event's own id", ids))
    if time is None:
        errors.append(_not_plain("time", "the time of each event, as a date or in seconds", []))
    if len(amounts) > 1:
        errors.append(_not_plain("amount", "the amount", amounts))
    if errors or time is None:
        raise InvalidInputError(" ".join(error.message for error in errors), code="missing_field", errors=errors)

    amount = amounts[0] if amounts else None
    features = _parse_features(request, history, amount, columns)
    plan = HistoryPlan(history, ids[0], time, amount, find_notation(columns[time]), features)
    _check_types(plan, columns, profile.rows)
    plan.candidates(log_span(plan, columns))
    return plan


def log_span(plan: HistoryPlan, columns: Columns) -> float:
    """In seconds, from the first time to the last."""
    time = columns[plan.time]
    if time.type == "datetime":
        return float(np.ptp([parse_instant(str(end), "ymd") or 0.0 for end in (time.min, time.max)]))
    ends = np.array([time.min, time.max], float)
    return float(np.ptp(to_seconds(ends, plan.notation or "unix_s")))


def unused_history_warning(columns: list[Column], rows: int) -> Iterator[Notice]:
    """For a table of two classes that is trained without `history`. `columns` leave the target out."""
    has_own_history = any(WINDOW_NAME.search(column.name) for column in columns)
    if not has_own_history and (entities := find_entities(columns, rows)) and find_time(columns, rows):
        example = ", ".join(f'"{name}"' for name in entities[:5])
        message = (
            f"This looks like a log of events in which {format_list(entities)} come again. What each did before often "
            f'tells more than the row itself. To learn from that, add `"history": {{"entities": [{example}]}}` to the '
            "request, or `--entity` for each on the command line."
        )
        yield Notice(code="no_history", message=message)


def _not_plain(field: str, meaning: str, found: list[str]) -> FieldError:
    doubt = f"Each of {format_list(found)} could be" if found else "No column is plainly"
    return FieldError(f"history.{field}", f"{doubt} {meaning}. Name one in `history.{field}`.")


def _check_one_role_each(named: Mapping[str, list[str | None]]) -> set[str]:
    """Returns the columns that have a role."""
    roles: dict[str, str] = {}
    for field, names in named.items():
        for name in filter(None, names):
            if roles.setdefault(name, field) != field:
                message = f"The column {quoted(name)} cannot be both in `{roles[name]}` and in `{field}`."
                raise InvalidInputError(message, code="conflicting_fields", field=field)
    return set(roles)


def _check_entities(history: HistoryRequest, columns: Columns) -> None:
    keys = history.keys
    is_repeated = len(set(map(frozenset, keys))) < len(keys) or len(set(map(entity_name, keys))) < len(keys)
    if is_repeated or any(len(set(key)) < len(key) for key in keys):
        raise _refusal("`history.entities` names an entity or a key's column twice.", field="history.entities")
    for name in history.entity_columns:
        if not columns[name].distinct:
            raise _refusal(f"The entity {quoted(name)} is blank in every row.", field="history.entities")
        _check_key_type(columns[name], "history.entities")


def _check_key_type(column: Column, field: str) -> None:
    """A key is compared as text, and a date or a boolean has many spellings."""
    if column.type in ("datetime", "boolean"):
        raise InvalidInputError(
            f"{quoted(column.name)} has the type {column.type}, which cannot be a key. "
            f"Upload it with `types={column.name}:category`.",
            code="wrong_type",
            field=field,
        )


def _check_types(plan: HistoryPlan, columns: Columns, rows: int) -> None:
    def refusal(field: str, column: Column, expected: str) -> InvalidInputError:
        message = f"`history.{field}` {quoted(column.name)} must hold {expected}."
        return InvalidInputError(message, code="wrong_type", field=f"history.{field}")

    time = columns[plan.time]
    if time.type not in ("datetime", "number") or not time.distinct:
        raise refusal("time", time, "dates, or numbers of seconds")
    if plan.amount and (columns[plan.amount].type != "number" or not columns[plan.amount].distinct):
        raise refusal("amount", columns[plan.amount], "numbers")
    ids = columns[plan.id]
    _check_key_type(ids, "history.id")
    if not ids.distinct or ids.distinct < MIN_DISTINCT_IDS * (rows - ids.missing):
        raise refusal("id", ids, f"a different id for each event, but has {ids.distinct:,} in {rows:,} rows")
    if plan.request.label_time and (arrivals := columns[plan.request.label_time]).distinct:
        if time.type == "number" and not plan.notation:
            is_like_time = arrivals.type == "number"
        else:
            is_like_time = arrivals.type == "datetime" or find_notation(arrivals) == (plan.notation or "unix_s")
        if not is_like_time:
            raise refusal("label_time", arrivals, f"times like those of {quoted(plan.time)}")


def _parse_features(
    request: TrainingRequest, history: HistoryRequest, amount: str | None, columns: Columns
) -> list[Feature]:
    refusal = partial(_refusal, field="history.features")
    names = history.features or []
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise refusal(f"`history.features` names {format_list(repeated)} twice.")
    entities = list(map(entity_name, history.keys))
    features = []
    for name in names:
        feature = parse_feature(name, entities)
        if feature is None:
            usual = (candidate.name for candidate in generate_candidates(entities, True, 0, np.inf))
            message = f"{quoted(name)} is no history feature of {format_list(entities)}. {did_you_mean(name, usual)}"
            raise refusal(message, code="unknown_feature")
        if feature.kind in NEED_AMOUNT and not amount:
            raise refusal(f"{quoted(name)} needs an amount. Name its column in `history.amount`.")
        check_columns("history.features", [feature.column], columns)
        if feature.column and feature.column in (request.target, history.label_time):
            raise refusal(f"{quoted(name)} counts a column that is not known when an event is decided.")
        features.append(feature)
    return features
