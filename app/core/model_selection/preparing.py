"""What is made of the features from a fold's training rows, before any model is fitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.sample import Sample
from app.core.stored import Stored


@dataclass(frozen=True)
class Preparation:
    values: Sequence[tuple[Ints, Floats]] = ()  # the learnt columns, and every row's values in them
    fitted: Sequence[Stored | None] = ()  # by each of the sample's learners
    blank: Ints = field(default_factory=lambda: np.arange(0))  # the derived columns that tell nothing, and are zero
    columns: Ints | None = None  # the features that were selected, if any were

    def apply(self, sample: Sample) -> Sample:
        if self.values or len(self.blank):
            x = sample.x.copy()
            for columns, values in self.values:
                x[:, columns] = values
            x[:, self.blank] = 0
            sample = sample.with_x(x)
        return sample if self.columns is None else sample.with_columns(self.columns)


def prepare(
    select: Callable[[Generator, Sample], Ints] | None, rows: Ints | None, rng: Generator, sample: Sample
) -> Preparation:
    """From those rows alone. None means all."""
    rows = np.arange(len(sample)) if rows is None else rows
    preparation = Preparation()
    if derived := sample.derived:
        learnt = [learner.learn(sample, rows, rng) for learner in derived.learners]
        preparation = Preparation(
            [(learner.columns, own.values) for learner, own in zip(derived.learners, learnt, strict=True)],
            [own.fitted for own in learnt],
            np.array([column for own in learnt for column in own.blank], np.intp),
        )
        noise = derived.find_noise(preparation.apply(sample).take(rows), rng)
        preparation = replace(preparation, blank=np.union1d(preparation.blank, noise))
    return replace(preparation, columns=select(rng, preparation.apply(sample).take(rows))) if select else preparation
