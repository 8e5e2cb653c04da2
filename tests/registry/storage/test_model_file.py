import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from app.core.algorithms.logistic.logistic import ALGORITHM
from app.core.contract import Model
from app.core.errors import UnavailableError
from app.core.stored import Stored
from app.registry.storage.model_file import FORMAT_VERSION, load_model, save_model
from app.reports.held_out import HeldOut
from app.scoring.predictor import Predictor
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
        load_model(path, Model)


def test_a_flipped_bit_is_noticed(path):
    data = bytearray(path.read_bytes())
    data[data.index(load_model(path, Model).affine.slopes[1].tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(UnavailableError, match="damaged"):
        load_model(path, Model)


def test_a_file_of_another_kind_is_refused(path):
    with pytest.raises(UnavailableError, match="damaged"):
        load_model(path, Predictor)


def test_the_format_has_not_changed_by_accident():
    """A renamed or removed tag or field needs a new format and a step in upgrade.py. A new field needs a default."""
    assert {Predictor.TAG, HeldOut.TAG} <= Stored.BY_TAG.keys()
    lines = [f"{tag}: {' '.join(field.name for field in fields(kind))}" for tag, kind in sorted(Stored.BY_TAG.items())]
    assert lines == Path(__file__).with_name(f"model_format_{FORMAT_VERSION}.txt").read_text().splitlines()


def test_a_process_that_imports_only_the_loader_knows_every_tag():
    script = (
        "import app.scoring.predictor, app.registry.storage.model_file; "
        "from app.core.stored import Stored; print(*Stored.BY_TAG)"
    )
    known = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert Stored.BY_TAG.keys() - known == {HeldOut.TAG}
