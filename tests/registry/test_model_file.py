import numpy as np
import pytest

from app.core.algorithms.logistic.logistic import ALGORITHM
from app.core.errors import UnavailableError
from app.registry.storage.model_file import FORMAT_VERSION, load_model, save_model
from tests.samples import fit_one, mixed_sample


@pytest.fixture
def path(tmp_path):
    save_model(fit_one(ALGORITHM, mixed_sample()), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def test_the_file_leads_with_its_format_and_holds_no_pickle(path):
    with np.load(path, allow_pickle=False) as archive:
        assert (archive.files[0], archive["format"]) == ("format", FORMAT_VERSION)
        assert not any(archive[name].dtype.hasobject for name in archive.files)


def test_a_newer_format_is_refused(path):
    np.savez(path, format=FORMAT_VERSION + 1)
    with pytest.raises(UnavailableError, match="newer Oddsmith"):
        load_model(path)


def test_a_flipped_bit_is_noticed(path):
    data = bytearray(path.read_bytes())
    data[data.index(load_model(path).affine.slopes[1].tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(UnavailableError, match="damaged"):
        load_model(path)
