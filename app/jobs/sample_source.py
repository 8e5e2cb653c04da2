"""Loads a job's rows. The job and each Dask worker do so by this same code, and so get the same sample."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np

from app.core.algorithms.ensembles.selection import select_by_gain
from app.core.model_selection.splits import GroupFolds, TimeFolds
from app.core.sample import Sample
from app.registry.documents.validation import KFold
from app.registry.storage.bucket import Bucket
from app.tables.table import Table
from app.training.classes import Classes
from app.training.data import TrainingData, load_training_data
from app.training.plan import Plan
from app.training.ranges import with_wild_values_tamed


@dataclass(frozen=True)
class SampleSource:
    """All that loading needs. It goes to Dask workers, which have no database, so it must pickle and hold no secret."""

    table: Table  # its file is named by its key in the storage
    storage_url: str | None
    plan: Plan
    live_classes: Classes | None

    def load(self) -> tuple[Plan, TrainingData]:
        """The rows, and the plan as it stands once they have been seen."""
        plan = self.plan
        data = with_wild_values_tamed(load_training_data(self.table, plan, self.live_classes))
        if plan.history and not plan.history.named_features:
            candidates = range(len(plan.features), len(data.schema.features))
            plan = replace(plan, search=replace(plan.search, select=partial(select_by_gain, candidates)))
        may_go_random = plan.request.validation is None and plan.fold_column and not plan.history
        if may_go_random and not _can_split_by_time(data.sample):
            plan, data = plan.with_random_folds(), replace(data, sample=replace(data.sample, keys=None))
        if (
            isinstance(plan.validation, KFold) and not np.diff(data.file_rows).all()
        ):  # keep an estimate's halves together
            plan = replace(plan, search=replace(plan.search, validation=GroupFolds(plan.validation.folds)))
            data = replace(data, sample=replace(data.sample, keys=data.file_rows.astype(float)))
        return plan, data

    def fetched(self, folder: Path) -> Self:
        """For another machine: with a copy from the bucket in `folder`, or else the shared data directory's file."""
        path = self.table.path
        if self.storage_url:
            Bucket(self.storage_url).fetch(path.name, folder / path.name)
            path = folder / path.name
        return replace(self, table=Table(path.resolve(strict=True), self.table.profile))


def _can_split_by_time(sample: Sample) -> bool:
    """The profile cannot show that the labelled rows are all of one moment, or that only one class has dates."""
    splits = TimeFolds().split(sample, 5, np.random.default_rng(0))
    return bool(splits) and np.ptp(sample.y[np.concatenate(splits[-1])]) > 0
