"""What task a target sets, and whether its classes can be learnt."""

import re

import numpy as np

from app.core.algorithms.catalogue import CATALOGUE
from app.core.arrays import Floats
from app.core.errors import InvalidInputError, format_list, quoted
from app.core.metrics.tasks import PREDICTIONS_BY_TASK, UNSUPERVISED_TASKS
from app.core.sample import Task
from app.registry.documents.training_request import TrainingRequest
from app.settings import Settings
from app.tables.profile import Column
from app.training.classes import find_label, merge_classes
from app.training.event_time import name_words
from app.training.feature_selection import has_one_value

SUPERVISED_TASKS: tuple[Task, ...] = ("classification", "regression")
MAX_NUMERIC_CLASSES = 20  # a target with more distinct whole numbers is a quantity
MIN_COUNT_VALUES = 6  # fewer cannot show the shape of counts
MAX_DIGITS = 10
THIN_TAIL = 0.2  # of the commonest value's rows
ROOT_NOISE = 2.0  # between the square roots of two frequencies, this is about three standard deviations
_COUNT_NAME = re.compile(r"\b(count|counts|cnt|qty|quantity|number of)\b|^(n|num) ")
_CLASS_NAME = re.compile(r"\b(class|label|category|type|code|id|digit|cluster|group|segment)$")


def infer_task(request: TrainingRequest, target: Column | None) -> Task:
    task = CATALOGUE[request.algorithm].tasks[0]
    if task in SUPERVISED_TASKS:
        if target is None:
            message = "Name the `target` column to predict. With no labels, use `kmeans` or `pca`."
            raise InvalidInputError(message, code="missing_field", field="target")
        return _supervised_task(request, target)
    if request.task not in (None, task) or request.learning_curve or request.pca:
        message = f"`{request.algorithm}` does {task}, with no `learning_curve` or `pca` step."
        raise InvalidInputError(message, code="wrong_task", field="algorithm")
    if target and task in UNSUPERVISED_TASKS:
        message = f"`{request.algorithm}` takes no `target`. To leave a column out, use `exclude`."
        raise InvalidInputError(message, code="wrong_task", field="target")
    return task


def _supervised_task(request: TrainingRequest, target: Column) -> Task:
    name = quoted(target.name)
    if target.type in ("datetime", "id") or (target.type == "text" and not target.common):
        message = f"The target {name} has the type {target.type}, which cannot be predicted."
        raise InvalidInputError(message, code="wrong_type", field="target")
    if has_one_value(target):
        message = f"The target {name} has fewer than two classes or values: there is nothing to learn."
        raise InvalidInputError(message, code="constant_target", field="target")

    supported = CATALOGUE[request.algorithm].tasks
    has_few_whole_values = target.whole and target.distinct <= MAX_NUMERIC_CLASSES
    is_quantity = target.type == "number" and (not has_few_whole_values or _is_count(request, target))
    task = request.task or ("regression" if is_quantity else "classification")
    if request.task is None and len(supported) == 1 and (target.whole or not is_quantity):
        task = supported[0]
    if task not in supported:
        alternatives = [other for other, algorithm in CATALOGUE.items() if task in algorithm.tasks]
        raise InvalidInputError(
            f"Predicting {name} is {task}, which `{request.algorithm}` does not do. "
            f"Set `task`, or use one of {format_list(alternatives, 20)}.",
            code="wrong_task",
            field="task",
        )
    if task == "regression" and target.type != "number":
        message = f"Regression needs a number as its target, but {name} has the type {target.type}."
        raise InvalidInputError(message, code="wrong_type", field="target")
    return task


def _is_count(request: TrainingRequest, target: Column) -> bool:
    """Whether a few whole numbers count something, or are codes of classes: by the metric, the name or their shape."""
    if target.distinct <= 2:
        return False
    if request.metric:
        return request.metric in PREDICTIONS_BY_TASK["regression"].RANGES
    words = name_words(target.name)
    return not _CLASS_NAME.search(words) and bool(_COUNT_NAME.search(words) or _has_shape_of_counts(target))


def _has_shape_of_counts(target: Column) -> bool:
    """Counts lie close together, and their frequencies rise to one peak and then thin out. Those of codes do not."""
    values, rows = np.array(sorted((float(entry.value), entry.rows) for entry in target.common)).T
    if len(values) < MIN_COUNT_VALUES or values[0] < 0 or np.median(np.diff(values)) > 1:
        return False
    if len(values) > MAX_DIGITS:  # the ends may be heaped: with zeros, and with "so many or more"
        return _thins_out(rows) or _thins_out(rows[1:-1])
    return _thins_out(rows)


def _thins_out(rows: Floats) -> bool:
    """Whether these frequencies have one peak and a thin upper tail, allowing for chance."""
    roots = np.sqrt(rows)
    peak = int(roots.argmax())
    has_one_peak = all(
        np.max(side - np.minimum.accumulate(side)) < ROOT_NOISE for side in (roots[peak::-1], roots[peak:])
    )
    return bool(has_one_peak and rows[-1] <= THIN_TAIL * rows[peak] and roots[peak] - roots[-1] >= ROOT_NOISE)


def check_classes(request: TrainingRequest, target: Column, settings: Settings) -> int:
    """Returns how many there are, as far as the profile shows."""
    labels = merge_classes({entry.value: entry.rows for entry in target.common})
    classes = target.distinct - len(target.common) + len(labels)
    too_many = f"The target {quoted(target.name)} has {classes:,} classes"
    if classes > settings.max_classes:
        message = f"{too_many}; the limit is {settings.max_classes} (ODDSMITH_MAX_CLASSES)."
        raise InvalidInputError(message, code="too_many_classes", field="target")
    max_classes = CATALOGUE[request.algorithm].max_classes
    if max_classes and classes > max_classes:
        raise InvalidInputError(
            f"{too_many}, but `{request.algorithm}` takes {max_classes}. "
            'If it is a quantity, set "task": "regression".',
            code="too_many_classes",
            field="task",
        )
    if request.positive_label is not None and classes == 2 and find_label(request.positive_label, labels) is None:
        message = f"`positive_label` {quoted(request.positive_label)} is not one of the classes {format_list(labels)}."
        raise InvalidInputError(message, code="unknown_label", field="positive_label")
    return classes
