"""What task a target sets, and whether its classes can be learnt."""

from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError, format_list, quoted
from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.core.sample import Task
from app.registry.documents.training_request import TrainingRequest
from app.settings import Settings
from app.tables.profile import Column
from app.training.classes import find_label, merge_classes
from app.training.feature_selection import has_one_value

SUPERVISED_TASKS: tuple[Task, ...] = ("classification", "regression")
MAX_NUMERIC_CLASSES = 20  # a target with more distinct whole numbers is a quantity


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
    is_quantity = target.type == "number" and not (target.whole and target.distinct <= MAX_NUMERIC_CLASSES)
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
