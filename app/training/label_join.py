"""Gives a table its target from a second one, such as a file of chargebacks."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.errors import InvalidInputError, did_you_mean, format_list, quoted
from app.registry.documents.training_request import TrainingRequest
from app.tables.joins import match_rows, write_with_columns
from app.tables.parsing.values import BOOLEANS, fold_name, to_text
from app.tables.profile import Column, Notice, Profile, Value
from app.tables.table import Series, Table
from app.training.checks import check_columns
from app.training.classes import Classes, choose_classes, merge_classes
from app.training.maturity import find_young_rows

_OPPOSITES = {"1": "0", "yes": "no", "y": "n", "true": "false", "t": "f"}


class Listing(NamedTuple):
    """What a file of labels says of a table's rows."""

    rows: Ints  # for each of the table's, the last row of the file that has its id, or -1
    labels: Series | None  # of the file's rows, unless it only lists ids
    unknown: int  # how many of the file's ids the table lacks

    @property
    def is_of_positives(self) -> bool:
        """Whether to be listed is to be positive, as in a file of chargebacks."""
        classes = merge_classes(self.labels.value_counts()) if self.labels else [1]
        return len(classes) == 1 and not _is_negative(classes[0])

    def spread(self, values: Floats) -> Floats:
        """From a value for each of the file's rows to one for each of the table's."""
        return np.append(values, np.nan)[self.rows]


def read_listing(request: TrainingRequest, table: Table, file: Table, scratch: Path) -> Listing:
    assert request.labels
    on = request.labels.on
    if request.target in (None, on):
        message = "With `labels`, `target` is the name that the label gets, such as `fraud`. It cannot be the id."
        raise InvalidInputError(message, code="missing_field", field="target")
    check_columns("labels.on", [on], table.profile.by_name())
    key = _find_column(file, on, "event_id", "column_1")
    if key is None:
        message = f"`labels.on`: the labels have no column {quoted(on)}. {did_you_mean(on, file.profile.by_name())}"
        raise InvalidInputError(message, code="unknown_column", field="labels.on")
    label = _find_column(file, str(request.target), "label")
    label = label if label and label.distinct else None

    rows, unknown = match_rows(table, on, file, key.name, label.name if label else None, scratch)
    if rows.max() < 0:
        theirs, ours = ([row[name] for row in source.rows(0, 2)] for source, name in ((file, key.name), (table, on)))
        raise InvalidInputError(
            f"No id in {quoted(request.labels.dataset)} matches a row's {quoted(on)}. Its ids are like "
            f"{format_list(theirs)}, and the rows' like {format_list(ours)}. Are they of the same kind and period?",
            code="no_labels_matched",
            field="labels.on",
        )
    return Listing(rows, file.series([label.name])[0] if label else None, unknown)


def join_labels(
    request: TrainingRequest, table: Table, file: Table, live: Classes | None, parquet: Path
) -> tuple[Profile, str]:
    """Writes the table with its target to `parquet`, in a scratch folder. The target is blank where it is unsure.

    Returns the profile, whose warnings say what was matched and left out, and a hash of what was added.
    """
    assert request.labels
    target = str(request.target)
    listing = read_listing(request, table, file, parquet.parent)
    is_listed = listing.rows >= 0
    own = table.series([target])[0] if target in table.profile.by_name() else None
    own_counts = own.value_counts() if own else {}
    file_counts = listing.labels.value_counts() if listing.labels else {}
    is_of_positives = listing.is_of_positives
    is_rest_negative = is_of_positives or request.labels.legitimate_after is not None

    values: dict[Value, int] = {}

    def code(value: Value) -> int:
        return values.setdefault(value, len(values))

    codes = own.map(code) if own else np.full(table.profile.rows, np.nan)
    if listing.labels and not is_of_positives:
        codes[is_listed] = listing.spread(listing.labels.map(code))[is_listed]
    rest = np.isnan(codes) & ~is_listed
    message = f"{is_listed.sum():,} of {len(codes):,} rows are listed in {quoted(request.labels.dataset)}"
    if is_rest_negative:
        if is_of_positives:
            negative, positive = _two_classes(own_counts, list(file_counts), request.positive_label, live)
            codes[is_listed] = code(positive)
            message += f", and count as {quoted(positive)}"
        else:
            negative, _ = _two_classes(file_counts | own_counts, [], request.positive_label, live)
        codes[rest] = code(negative)
        message += f". The {rest.sum():,} with no label count as {quoted(negative)}"
    elif rest.any():
        message += (
            f". It has several labels, so the {rest.sum():,} rows with none were left out. "
            "To count them as legitimate, set `labels.legitimate_after`"
        )
    _check_classes(values, own_counts, file_counts, is_rest_negative, target)
    notices = [Notice(code="labels_matched", message=f"{message}."), *_doubts(listing, file)]

    if is_rest_negative and table.profile.by_name()[request.labels.on].missing:
        is_nameless = rest & np.isnan(table.series([request.labels.on])[0].values)
        codes[is_nameless] = np.nan
        message = f"{is_nameless.sum():,} rows have no {quoted(request.labels.on)} to look up, and were left out."
        notices.append(Notice(code="unmatched_rows", message=message))
    is_young, age_notices = find_young_rows(request, table, file, listing.rows, is_rest_negative)
    codes[is_young] = np.nan
    if is_rest_negative and len(np.unique(codes[~np.isnan(codes)])) < 2:
        said = " ".join(notice.message for notice in notices + age_notices)
        raise InvalidInputError(f"{said} That leaves fewer than two classes.", code="constant_target", field="labels")

    added = [_decoded(target, codes, list(values))]
    label_time = request.history.label_time if request.history else None
    if label_time and label_time not in table.profile.by_name() and (column := _find_column(file, label_time)):
        [times] = file.series([column.name])
        added.append(Series(column.model_copy(update={"name": label_time}), listing.spread(times.values), times.texts))
    profile = write_with_columns(table, added, parquet)
    digest = hashlib.sha256(profile.model_dump_json().encode() + b"".join(new.values.tobytes() for new in added))
    return profile.model_copy(update={"warnings": notices + age_notices}), digest.hexdigest()


def _find_column(file: Table, *names: str) -> Column | None:
    """The first of these that the file has, if need be in another case or with spaces for underscores."""
    exact = file.profile.by_name()
    folded = {fold_name(name): column for name, column in exact.items()}
    return next(filter(None, (exact.get(name) or folded.get(fold_name(name)) for name in names)), None)


def _is_negative(label: Value) -> bool:
    """Whether it is a word such as 0 or "legit", which is not the positive label even where it is the rarer."""
    labels, positive = choose_classes({to_text(label): 1, "?": 2}, None, None)
    return BOOLEANS.get(to_text(label).lower()) == 0 or labels[positive or 0] == "?"


def _two_classes(
    rows: dict[Value, int], listed: list[Value], positive_label: Value | None, live: Classes | None
) -> tuple[Value, Value]:
    """The negative and the positive class: as `rows` or the live version spell them, and else as the file does."""
    seen = merge_classes(rows)
    known = choose_classes(rows, positive_label, live) if len(seen) == 2 else None if seen else live
    if known and known.positive is not None:
        return known.labels[1 - known.positive], known.labels[known.positive]
    asked = [] if positive_label is None else [positive_label]
    positive = next(label for label in (*seen, *asked, *listed, 1) if not _is_negative(label))
    opposite = _OPPOSITES.get(positive.lower(), "legitimate") if isinstance(positive, str) else type(positive)(0)
    return next(filter(_is_negative, seen), opposite), positive


def _check_classes(
    values: dict[Value, int], own: dict[Value, int], listed: dict[Value, int], needs_two: bool, target: str
) -> None:
    """The two tables must mean the same classes."""
    if not (needs_two or any(isinstance(value, str) for value in values)):
        return
    classes = merge_classes(dict.fromkeys(map(to_text, values), 1))
    if len(classes) > 2 and (needs_two or max(len(merge_classes(own)), len(merge_classes(listed))) <= 2):
        raise InvalidInputError(
            f"The target {quoted(target)} would have the classes {format_list(classes)}. "
            "Use two, and spell them alike in both data sets.",
            code="needs_two_classes",
            field="labels",
        )


def _doubts(listing: Listing, file: Table) -> Iterator[Notice]:
    if listing.unknown:
        yield Notice(code="unknown_ids", message=f"{listing.unknown:,} ids among the labels match no row.")
    flags = [
        column.name
        for column in file.profile.columns
        if column.distinct == 2 and any(_is_negative(count.value) for count in column.common)
    ]
    if flags and not listing.labels:
        message = f"The labels' column {format_list(flags)} was not read. If it is the label, name it as the `target`."
        yield Notice(code="unread_label", message=message)


def _decoded(name: str, codes: Floats, values: list[Value]) -> Series:
    """The column whose rows hold those of `values` that `codes` point to."""
    if any(isinstance(value, str) for value in values):
        return Series(Column(name=name, type="category", missing=0, distinct=0), codes, tuple(map(to_text, values)))
    is_boolean = all(isinstance(value, bool) for value in values)
    numbers = np.array([*values, np.nan], float)[np.nan_to_num(codes, nan=-1).astype(np.intp)]
    return Series(Column(name=name, type="boolean" if is_boolean else "number", missing=0, distinct=0), numbers, ())
