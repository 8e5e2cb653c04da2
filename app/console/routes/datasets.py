"""Data sets: their list and profiles, and the forms that upload one and train on one."""

import json
import shutil
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response, UploadFile
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import BaseModel

from app.api.declarations import requires
from app.api.routes.datasets import DatasetOut, UploadOptions
from app.api.service import Service, ServiceDep
from app.api.validation import validate
from app.console.pages import PAGE_SIZE, FormError, Offset, catch_form_error, page, redirect
from app.core.algorithms.catalogue import CATALOGUE
from app.core.errors import InvalidInputError
from app.jobs.training import submit
from app.registry.documents.training_request import TrainingRequest
from app.registry.names import Ref

router = APIRouter()

MAX_PREVIEW_ROWS = 5
MAX_PREVIEW_COLUMNS = 30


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

    def to_request(self, dataset: str) -> TrainingRequest:
        fields = self.model_dump(include={"name", "target", "algorithm", "exclude", "learning_curve", "promote"})
        fields |= {"time_budget": _json_or_text(self.time_budget), "params": _json_or_text(self.params)}
        if self.method:
            fields["validation"] = _without_blanks(
                {"method": self.method, "column": self.column, "gap": _json_or_text(self.gap)}
            )
        elif self.column or self.gap:
            raise InvalidInputError("A column or a gap needs a way to hold rows out. Choose one.")
        return validate(TrainingRequest, {"dataset": dataset, **_without_blanks(fields)})


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text.strip()


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value != ""}


@router.get("/console/datasets")
@requires("read")
def datasets_page(request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    return _render_list(request, service, offset, {})


@router.post("/console/datasets")
@requires("admin", body="upload")
async def upload_form(request: Request, file: UploadFile, service: ServiceDep) -> Response:
    form = {name: text.strip() for name, text in (await request.form()).items() if isinstance(text, str)}
    with catch_form_error() as error:
        types = [line.strip() for line in form.get("types", "").splitlines() if line.strip()]
        options = validate(UploadOptions, _without_blanks(form | {"types": types}))
        async with contextmanager_in_threadpool(service.registry.files.scratch()) as folder:
            upload = folder / "upload"
            with upload.open("wb") as saved:
                await run_in_threadpool(shutil.copyfileobj, file.file, saved)
            dataset = await run_in_threadpool(service.registry.datasets.ingest, options.name, upload, options)
        return redirect(f"/console/datasets/{dataset.name}@{dataset.version}")
    return await run_in_threadpool(_render_list, request, service, 0, form, error)


@router.get("/console/datasets/{ref}")
@requires("read")
def dataset_page(ref: Ref, request: Request, service: ServiceDep) -> Response:
    return _render_profile(ref, request, service, TrainingForm())


@router.post("/console/datasets/{ref}/train")
@requires("admin", body="form")
def training_form(ref: Ref, form: Annotated[TrainingForm, Form()], request: Request, service: ServiceDep) -> Response:
    with catch_form_error() as error:
        job = submit(form.to_request(ref), service.registry)
        return redirect(f"/console/jobs/{job.id}")
    return _render_profile(ref, request, service, form, error)


def _render_list(
    request: Request, service: Service, offset: int, form: dict[str, str], error: FormError | None = None
) -> Response:
    datasets, total = service.registry.datasets.page(offset, PAGE_SIZE)
    return page(request, "datasets.html", error, datasets=datasets, total=total, offset=offset, form=form)


def _render_profile(
    ref: str, request: Request, service: Service, form: TrainingForm, error: FormError | None = None
) -> Response:
    dataset = service.registry.datasets.get(ref)
    return page(
        request,
        "dataset.html",
        error,
        dataset=DatasetOut.of(dataset),
        rows=service.registry.datasets.table(dataset).rows(0, MAX_PREVIEW_ROWS),
        MAX_PREVIEW_COLUMNS=MAX_PREVIEW_COLUMNS,
        algorithms=CATALOGUE,
        form=form,
    )
