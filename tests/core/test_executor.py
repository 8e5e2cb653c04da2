import pickle

import pytest

from app.core import executor
from app.core.algorithms.catalogue import CATALOGUE
from app.core.algorithms.pca import PcaSettings
from app.core.algorithms.staged import PcaPipeline
from app.core.executor import Deadline
from tests.samples import mixed_sample


def test_a_deadline_keeps_its_seconds_on_a_machine_with_another_clock(monkeypatch):
    pickled = pickle.dumps(Deadline.after(60))
    monkeypatch.setattr(executor, "monotonic", lambda: -1e6)
    assert pickle.loads(pickled).seconds_left() == pytest.approx(60, abs=5)


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_algorithm_can_go_to_another_process(name):
    assert pickle.loads(pickle.dumps(CATALOGUE[name])).name == name


def test_grids_can_go_to_another_process_without_the_rows():
    sample = mixed_sample(5000)
    grids = PcaPipeline.of(CATALOGUE["auto"], PcaSettings(2)).grids({}, sample)
    assert len(pickle.dumps(grids)) < sample.y.nbytes
