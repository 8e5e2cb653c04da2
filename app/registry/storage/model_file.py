"""Model files: an npz archive of a format version, a JSON manifest and arrays. No pickle."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from app.core import blending, calibration
from app.core.algorithms import catalogue, staged
from app.core.errors import UnavailableError
from app.core.metrics import tasks
from app.core.stored import Stored, UnknownClassError, pack, unpack
from app.registry.storage.upgrade import upgrade_manifest

FORMAT_VERSION = 2
# Importing a class registers its tag. These and the class that a caller asks for lead to all that a file can hold.
_TAGGED_MODULES = catalogue, staged, blending, calibration, tasks

StoredT = TypeVar("StoredT", bound=Stored)


def save_model(model: Stored, path: Path) -> None:
    arrays: dict[str, Any] = {}
    manifest = np.frombuffer(json.dumps(pack(model, arrays)).encode(), np.uint8)
    np.savez(path, allow_pickle=False, format=FORMAT_VERSION, manifest=manifest, **arrays)


def load_model(path: Path, kind: type[StoredT]) -> StoredT:
    with _open_archive(path) as archive:
        version = int(archive["format"])
        if version > FORMAT_VERSION:
            raise UnavailableError(
                f"The model's file has format {version}, which needs a newer Oddsmith.", code="model_too_new"
            )
        manifest = upgrade_manifest(json.loads(archive["manifest"].tobytes()), version)
        try:
            loaded = unpack(manifest, archive)
        except UnknownClassError as tag:
            message = f"The model's file holds a kind of `{tag}` that needs a newer Oddsmith."
            raise UnavailableError(message, code="model_too_new") from None
        if not isinstance(loaded, kind):
            raise ValueError(f"The file holds no {kind.__name__}.")
        return loaded


def texts_in(path: Path) -> list[str]:
    """Every text of the manifest, as JSON spells it. Arrays hold only numbers."""
    with _open_archive(path) as archive:
        return re.findall(r'"((?:[^"\\]|\\.)*)"', archive["manifest"].tobytes().decode())


def check_model(path: Path) -> None:
    """Raises unless every member of the archive matches its checksum."""
    with _open_archive(path) as archive:
        assert archive.zip
        if member := archive.zip.testzip():
            raise BadZipFile(member)


@contextmanager
def _open_archive(path: Path) -> Iterator[NpzFile]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            yield archive
    except (OSError, EOFError, BadZipFile, KeyError, ValueError) as error:
        raise UnavailableError(
            f"The model's file {path.name} is missing or damaged. Restore it, or promote another version.",
            code="damaged_file",
        ) from error
