"""Data sets and their immutable versions."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pydantic import JsonValue
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.core.errors import ConflictError, NotFoundError, did_you_mean, quoted
from app.registry.audit import audit
from app.registry.db.database import Database
from app.registry.db.unit_of_work import UnitOfWork, retry_if_stale
from app.registry.documents.card import Card
from app.registry.names import split_ref
from app.registry.orm import Dataset, Job
from app.registry.storage.files import Files, file_sha256
from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.profile import Profile
from app.tables.table import Table


class Datasets:
    def __init__(self, database: Database, files: Files, settings: Settings) -> None:
        self._database = database
        self._files = files
        self._settings = settings

    def ingest(self, name: str, upload: Path, options: ReadOptions) -> Dataset:
        """Parses an uploaded file and stores it as the next version of `name`.

        `upload` must lie in a scratch folder, which also takes the working files.
        """
        parquet = upload.with_name("table.parquet")
        with ThreadPoolExecutor(1) as pool:
            sha256 = pool.submit(file_sha256, upload)
            profile = ingest(upload, parquet, options, self._settings)
        return self.add(name, parquet, profile, sha256.result())

    def add(self, name: str, parquet: Path, profile: Profile, sha256: str) -> Dataset:
        """Stores a Parquet file from a scratch folder as the next version of `name`."""
        with self._files.adding(parquet) as file:
            return self._add_version(Dataset(name=name, file=file, sha256=sha256, profile=profile))

    @retry_if_stale
    def _add_version(self, dataset: Dataset) -> Dataset:
        with self._database.unit_of_work() as unit:
            dataset.version = unit.next_number(f"dataset:{dataset.name}")
            unit.add(dataset)
            unit.write(audit("dataset.add", dataset.name, after=_summary(dataset)))
        return dataset

    def get(self, ref: str) -> Dataset:
        with self._database.reading() as session:
            return _find_datasets(session, ref, newest_only=True)[0]

    def table(self, dataset: Dataset) -> Table:
        return Table(self._files.path(dataset.file), dataset.profile)

    def training_table(self, card: Card) -> Table:
        """The table that a model version was trained on."""
        return self.table(self.get(f"{card.lineage.dataset}@{card.lineage.dataset_version}"))

    def page(self, offset: int, limit: int) -> tuple[list[Dataset], int]:
        return self._database.page(select(Dataset).order_by(Dataset.name, Dataset.version), offset, limit)

    @retry_if_stale
    def delete(self, ref: str) -> None:
        """Deletes one version, or all of them for a bare name. Models trained on it keep working."""
        self._files.check()
        with self._database.unit_of_work() as unit:
            unit.frees_space = True
            for dataset in guarded_datasets(unit, ref):
                uses_dataset = (Job.dataset == dataset.name) & (Job.dataset_version == dataset.version)
                if job_id := unit.session.scalar(select(Job.id).where(uses_dataset, Job.finished_at.is_(None))):
                    raise ConflictError(
                        f"Job {job_id} is training on {quoted(ref)}. Wait for it, or cancel it.", code="dataset_in_use"
                    )
                unit.write(delete(Dataset).where(Dataset.name == dataset.name, Dataset.version == dataset.version))
                unit.write(audit("dataset.delete", dataset.name, before=_summary(dataset)))
                self._files.delete_after_commit(dataset.file)


def _summary(dataset: Dataset) -> JsonValue:
    return {"version": dataset.version, "rows": dataset.profile.rows}


def guarded_datasets(unit: UnitOfWork, ref: str) -> list[Dataset]:
    """The versions that `ref` names, guarded so that none is deleted just as a job is submitted on it."""
    unit.guard(f"dataset:{split_ref(ref)[0]}")
    return _find_datasets(unit.session, ref, newest_only=False)


def _find_datasets(session: Session, ref: str, *, newest_only: bool) -> list[Dataset]:
    """The versions that `ref` names, newest first. Raises if there are none."""
    name, version = split_ref(ref)
    query = select(Dataset).where(Dataset.name == name).order_by(Dataset.version.desc())
    if version is not None:  # data sets have no aliases, and no version 0
        query = query.where(Dataset.version == (version if isinstance(version, int) else 0))
    if datasets := list(session.scalars(query.limit(1 if newest_only else None))):
        return datasets
    known = session.execute(select(Dataset.name, Dataset.version).order_by(Dataset.version))
    refs = [f"{other}@{number}" if other == name else other for other, number in known]
    raise NotFoundError(f"There is no data set {quoted(ref)}. {did_you_mean(ref, refs)}", code="dataset_not_found")
