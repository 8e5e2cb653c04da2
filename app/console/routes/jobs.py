"""Jobs and their progress."""

from fastapi import APIRouter, Request, Response

from app.api.declarations import requires
from app.api.middleware import reach
from app.api.service import ServiceDep
from app.console.pages import PAGE_SIZE, Offset, page, redirect

router = APIRouter()


@router.get("/console/jobs")
@requires("read")
def jobs_page(request: Request, service: ServiceDep, offset: Offset = 0) -> Response:
    jobs, total = service.registry.jobs.page(offset, PAGE_SIZE)
    return page(request, "jobs.html", jobs=jobs, total=total, offset=offset)


@router.get("/console/jobs/{id}")
@requires("read", reach=reach.own_job)
def job_page(id: str, request: Request, service: ServiceDep) -> Response:
    return page(request, "job.html", job=service.registry.jobs.get(id))


@router.post("/console/jobs/{id}/cancel")
@requires("admin", body="form", reach=reach.own_job)
def cancel_form(id: str, service: ServiceDep) -> Response:
    return redirect(f"/console/jobs/{service.registry.jobs.cancel(id).id}")
