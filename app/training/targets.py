"""What task a target sets, and whether its classes can be learnt."""

from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError, listed, quoted
from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.core.sample import Task
from app.registry.documents.training_request import TrainingRequest
from app.settings import Settings
from app.tables.profile import Column
from app.training.classes import find_label, merge_classes
from app.training.feature_selection import has_one_value

MAX_NUMERIC_CLASSES = 20


def task_of(request: TrainingRequest, target: Column | None) -> Task:
    tasks = CATALOGUE[request.algorithm].tasks
    if tasks[0] in ("classification", "regression"):
        if target is None:
            raise InvalidInputError("Name the `target` column to predict. With no labels, use `kmeans` or `pca`.")
        return _supervised_task(request, target)
    if request.task not in (None, *tasks) or request.learning_curve or request.pca:
        raise InvalidInputError(f"`{request.algorithm}` does {tasks[0]}, with no `learning_curve` or `pca` step.")
    if target and tasks[0] in UNSUPERVISED_TASKS:
        raise InvalidInputError(f"`{request.algorithm}` takes no `target`. To leave a column out, use `exclude`.")
    return tasks[0]


def _supervised_task(request: TrainingRequest, target: Column) -> Task:
    name, tasks = quoted(target.name), CATALOGUE[request.algorithm].tasks
    if target.type in ("datetime", "id"):
        raise InvalidInputError(f"The target {name} has the type {target.type}, which cannot be predicted.")
    if has_one_value(target):
        raise InvalidInputError(f"The target {name} has fewer than two classes or values: there is nothing to learn.")
    is_quantity = target.type == "number" and not (target.whole and target.distinct <= MAX_NUMERIC_CLASSES)
    task = request.task or ("regression" if is_quantity else "classification")
    if request.task is None and len(tasks) == 1 and (target.whole or not is_quantity):
        task = tasks[0]
    if task not in tasks:
        able = [other for other, algorithm in CATALOGUE.items() if task in algorithm.tasks]
        raise InvalidInputError(
            f"Predicting {name} is {task}, which `{request.algorithm}` does not do. "
            f"Set `task`, or use one of {listed(able, most=20)}."
        )
    if task == "regression" and target.type != "number":
        raise InvalidInputError(f"Regression needs a number as its target, but {name} has the type {target.type}.")
    return task


def check_classes(request: TrainingRequest, target: Column, settings: Settings) -> int:
    """Returns how many there are, as far as the profile shows."""
    labels = merge_classes({entry.value: entry.rows for entry in target.common})
    classes = target.distinct - len(target.common) + len(labels)
    count = f"The target {quoted(target.name)} has {classes:,} classes"
    if classes > settings.max_classes:
        raise InvalidInputError(f"{count}; the limit is {settings.max_classes} (ODDSMITH_MAX_CLASSES).")
    if classes > (most := CATALOGUE[request.algorithm].max_classes or classes):
        raise InvalidInputError(
            f'{count}, but `{request.algorithm}` takes {most}. If it is a quantity, set "task": "regression".'
        )
    if request.positive_label is not None and classes == 2 and find_label(request.positive_label, labels) is None:
        raise InvalidInputError(
            f"`positive_label` {quoted(request.positive_label)} is not one of the classes {listed(labels)}."
        )
    return classes
