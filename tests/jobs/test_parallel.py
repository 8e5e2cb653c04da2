import os
import signal
import time

import numpy as np
import pytest

from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError, UnavailableError
from app.core.model_selection.cross_validation import cross_validate
from app.core.model_selection.search import SearchConfig
from app.core.model_selection.splits import StratifiedFolds
from app.jobs.parallel import LocalExecutor
from tests.marks import slow
from tests.samples import mixed_sample


@pytest.mark.parametrize(("name", "params"), [("boosting", {"trees": [5, 10], "depth": 2}), slow("auto", {})])
def test_the_cores_change_no_result(name, params):
    sample = mixed_sample(100)
    config = SearchConfig(CATALOGUE[name], params, StratifiedFolds(2))
    alone = cross_validate(sample, config, 1)
    shared = cross_validate(sample, config, 1, executor=LocalExecutor(sample, 4, max_forks=2))
    assert [fold.choice for fold in alone.folds] == [fold.choice for fold in shared.folds]
    np.testing.assert_array_equal(alone.held_out.output, shared.held_out.output)
    np.testing.assert_array_equal(alone.served.model.predict(sample.x), shared.served.model.predict(sample.x))


def test_auto_keeps_more_cores_busy_than_it_has_folds():
    class Counting(LocalExecutor):
        most = 0

        def wait(self, futures):
            self.most = max(self.most, len(futures))
            super().wait(futures)

    sample = mixed_sample(60)
    executor = Counting(sample, 8, max_forks=0)
    cross_validate(sample, SearchConfig(CATALOGUE["auto"], {}, StratifiedFolds(2), seconds=1), 0, executor=executor)
    assert executor.most > 3


@pytest.mark.slow
@pytest.mark.parametrize("cores", [1, 2, 8])
def test_the_time_budget_holds_on_any_number_of_cores(cores):
    sample = mixed_sample(3000)
    started = time.monotonic()
    config = SearchConfig(CATALOGUE["boosting"], {"trees": 20_000, "depth": 2}, seconds=1)
    result = cross_validate(sample, config, 0, executor=LocalExecutor(sample, cores, cores - 1))
    assert time.monotonic() - started < 3  # without the budget it takes minutes
    assert result.served.choice.hit_time_budget


def refuse(sample):
    raise InvalidInputError("no", field="target")


def die(sample):
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize("max_forks", [0, 1])
def test_an_error_on_another_core_reaches_the_caller(max_forks):
    with pytest.raises(InvalidInputError, match="no") as raised:
        LocalExecutor(mixed_sample(), 2, max_forks).map([refuse, len])
    assert raised.value.errors[0].field == "target"


def test_a_fork_that_dies_is_reported():
    with pytest.raises(UnavailableError, match="A training process died"):
        LocalExecutor(mixed_sample(), 2, max_forks=1).map([die])
