"""Data sets: their list and profiles, and the forms that upload one and train on one."""

import json
import shutil
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel

from app.api.declarations import requires
from app.api.routes.datasets import DatasetOut, UploadOptions, store_dataset
from app.api.service import Service, ServiceDep
from app.console.pages import PAGE_SIZE, Offset, Refusal, noting_refusal, page, see
from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError
from app.jobs.training import submit
from app.registry.documents.training_request import TrainingRequest
from app.registry.names import Ref

router = APIRouter()

ROWS_SHOWN, COLUMNS_SHOWN = 5, 30


class TrainingForm(BaseModel):
    """Every field as it was typed; `TrainingRequest` does the checking."""

    name: str = ""
    target: str = ""
    algorithm: str = "auto"
    exclude: list[str] = []
    method: str = ""
    column: str = ""
    gap: str = ""
    time_budget: str = ""
    params: str = ""
    learning_curve: bool = False
    promote: bool = False

    def request(self, dataset: str) -> TrainingRequest:
        fields = self.model_dump(include={"name", "target", "algorithm", "exclude", "learning_curve", "promote"})
        fields |= {"time_budget": _typed(self.time_budget), "params": _typed(self.params)}
        if self.method:
            fields["validation"] = _filled({"method": self.method, "column": self.column, "gap": _typed(self.gap)})
        elif self.column or self.gap:
            raise InvalidInputError("A column or a gap needs a way to hold rows out. Choose one.")
        return TrainingRequest(dataset=dataset, **_filled(fields))


def _typed(text: str) -> Any:
    """A number or an object if that is what was typed, and otherwise the text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip()


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value != ""}


@router.get("/console/datasets")
@requires("read")
def datasets_page(request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    return _list(request, service, offset, {})


@router.post("/console/datasets")
@requires("admin", body="upload")
async def upload_form(request: Request, file: UploadFile, service: ServiceDep) -> Response:
    typed = {name: text.strip() for name, text in (await request.form()).items() if isinstance(text, str)}
    with noting_refusal() as refusal:
        types = [line.strip() for line in typed.get("types", "").splitlines() if line.strip()]
        options = UploadOptions(**_filled(typed | {"types": types}))
        async with contextmanager_in_threadpool(service.registry.files.scratch()) as folder:
            with (upload := folder / "upload").open("wb") as saved:
                await run_in_threadpool(shutil.copyfileobj, file.file, saved)
            dataset = await store_dataset(upload, options, service)
        return see(f"/console/datasets/{dataset.name}@{dataset.version}")
    return await run_in_threadpool(_list, request, service, 0, typed, refusal)


@router.get("/console/datasets/{ref}")
@requires("read")
def dataset_page(ref: Ref, request: Request, service: ServiceDep) -> Response:
    return _profile(ref, request, service, TrainingForm())


@router.post("/console/datasets/{ref}/train")
@requires("admin", body="form")
def training_form(ref: Ref, form: Annotated[TrainingForm, Form()], request: Request, service: ServiceDep) -> Response:
    with noting_refusal() as refusal:
        return see(f"/console/jobs/{submit(form.request(ref), service.registry).id}")
    return _profile(ref, request, service, form, refusal)


def _list(
    request: Request, service: Service, offset: int, form: dict[str, str], refusal: Refusal | None = None
) -> Response:
    datasets, total = service.registry.datasets.page(offset, PAGE_SIZE)
    return page(request, "datasets.html", refusal, datasets=datasets, total=total, offset=offset, form=form)


def _profile(
    ref: str, request: Request, service: Service, form: TrainingForm, refusal: Refusal | None = None
) -> Response:
    dataset = service.registry.datasets.get(ref)
    return page(
        request,
        "dataset.html",
        refusal,
        dataset=DatasetOut.of(dataset),
        rows=service.registry.datasets.table(dataset).rows(0, ROWS_SHOWN),
        COLUMNS_SHOWN=COLUMNS_SHOWN,
        algorithms=CATALOGUE,
        form=form,
    )
