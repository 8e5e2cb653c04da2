import numpy as np
import pytest

from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError
from app.core.model_selection.cross_validation import Executor, cross_validate
from app.core.model_selection.search import SearchConfig
from app.jobs.parallel import _in_forks, _in_threads
from tests.samples import mixed_sample


@pytest.mark.parametrize("run", [_in_forks, _in_threads])
def test_the_cores_change_no_result(run):
    sample, recipe = mixed_sample(), SearchConfig(CATALOGUE["boosting"], {"trees": [5, 10], "depth": 2})
    alone, shared = (cross_validate(sample, recipe, 1, executor=cores) for cores in (None, Executor(3, run)))
    assert [fold.choice for fold in alone.folds] == [fold.choice for fold in shared.folds]
    np.testing.assert_array_equal(alone.held_out.output, shared.held_out.output)
    np.testing.assert_array_equal(*(own.served.model.predict(sample.x) for own in (alone, shared)))


@pytest.mark.parametrize("run", [_in_forks, _in_threads])
def test_an_error_on_another_core_reaches_the_caller(run):
    def refuse():
        raise InvalidInputError("no")

    with pytest.raises(InvalidInputError, match="no"):
        run([int, refuse])
