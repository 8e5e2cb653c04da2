"""Data sets."""

from datetime import datetime
from typing import Annotated, Self

from fastapi import APIRouter, Path, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from app.api.declarations import requires
from app.api.parameters import Page, Paged, example
from app.api.service import ServiceDep
from app.api.uploads import file_body, received
from app.registry.names import Name, Ref
from app.registry.orm import Dataset
from app.tables.options import ReadOptions
from app.tables.profile import Profile, Value

router = APIRouter(tags=["Data sets"])

DatasetRef = Annotated[
    Ref, Path(description="`NAME` for the newest version, or `NAME@2`.", openapi_examples=example("payments"))
]
_EXAMPLE = "amount,country,fraud\n12.5,DE,0\n"


class UploadOptions(ReadOptions):
    name: Name = Field(description="The same name again makes a new version.", json_schema_extra={"example": "tiny"})


class DatasetVersion(BaseModel):
    name: str
    version: int
    sha256: str
    created_at: datetime


class DatasetOut(Profile, DatasetVersion):
    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        return cls(**dict(DatasetVersion.model_validate(dataset, from_attributes=True)), **dict(dataset.profile))


class DatasetPage(Page[DatasetOut]):
    pass


class RowPage(Page[dict[str, Value | None]]):
    pass


@router.post("/v1/datasets", status_code=201, summary="Upload a table", openapi_extra=file_body(_EXAMPLE))
@requires("admin", body="upload")
async def upload_dataset(
    options: Annotated[UploadOptions, Query()], request: Request, service: ServiceDep
) -> DatasetOut:
    """CSV, TSV, JSON records, JSON Lines, Parquet or xlsx, plain or gzipped: the raw body, or the form field `file`."""
    async with received(request, service) as upload:
        dataset = await run_in_threadpool(service.registry.datasets.ingest, options.name, upload, options)
    return DatasetOut.of(dataset)


@router.get("/v1/datasets", summary="List every version of every data set")
@requires("read")
def list_datasets(paging: Paged, service: ServiceDep) -> DatasetPage:
    datasets, total = service.registry.datasets.page(paging.offset, paging.limit)
    return DatasetPage(items=list(map(DatasetOut.of, datasets)), total=total)


@router.get("/v1/datasets/{ref}", summary="Read a data set's profile")
@requires("read")
def get_dataset(ref: DatasetRef, service: ServiceDep) -> DatasetOut:
    return DatasetOut.of(service.registry.datasets.get(ref))


@router.get("/v1/datasets/{ref}/rows", summary="Read rows as they were understood")
@requires("read")
def get_rows(ref: DatasetRef, paging: Paged, service: ServiceDep) -> RowPage:
    table = service.registry.datasets.table(service.registry.datasets.get(ref))
    return RowPage(items=table.rows(paging.offset, paging.limit), total=table.profile.rows)


@router.delete("/v1/datasets/{ref}", status_code=204, summary="Delete a data set")
@requires("admin")
def delete_dataset(ref: Annotated[Ref, Path(openapi_examples=example("tiny"))], service: ServiceDep) -> None:
    """`NAME@2` deletes one version and `NAME` all of them. Models trained on it keep working."""
    service.registry.datasets.delete(ref)
