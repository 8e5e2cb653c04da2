"""A training job, from its submission to the published version."""

from contextlib import AbstractContextManager, nullcontext, suppress
from time import monotonic

from app.core.errors import ConflictError, NotFoundError, UnavailableError
from app.core.executor import Executor
from app.core.model_selection.cross_validation import Progress, cross_validate
from app.core.sample import Sample
from app.decisions.policy import derive_policy
from app.decisions.warming import check_same_log, retention_warnings, warm_log
from app.jobs.labelled_dataset import labelled_dataset, log_listed_positives
from app.jobs.parallel import local_executor
from app.jobs.sample_source import SampleSource
from app.processes import release_memory
from app.registry.audit import acting_as
from app.registry.documents.training_request import TrainingRequest
from app.registry.faults import TRANSIENT_ERRORS
from app.registry.jobs import Claim
from app.registry.models import Draft
from app.registry.orm import Job
from app.registry.registry import Registry
from app.registry.snapshot import wait_for_leases
from app.registry.storage.model_file import save_model
from app.reports.building import build_report
from app.reports.card import build_card
from app.reports.held_out import HeldOut
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables.profile import Profile
from app.training.classes import Classes
from app.training.packing import pack_predictor
from app.training.plan import make_plan

PROGRESS_SECONDS = 0.1


def submit(request: TrainingRequest, registry: Registry, job_id: str | None = None) -> Job:
    def check(profile: Profile) -> None:
        check_same_log(request.name, make_plan(request, profile, registry.settings), registry)

    if request.labels:
        with labelled_dataset(request, _live_classes(request.name, registry), check, registry) as dataset:
            return registry.jobs.submit(request.name, dataset, request, job_id)
    dataset = registry.datasets.get(request.dataset)
    check(dataset.profile)
    return registry.jobs.submit(request.name, dataset, request, job_id)


def train(claim: Claim, registry: Registry) -> None:
    job = registry.jobs.get(claim.job_id)
    with acting_as(job.submitted_by):
        _train(job, claim, registry)


def _train(job: Job, claim: Claim, registry: Registry) -> None:
    started = monotonic()
    request = job.request
    dataset = registry.datasets.get(f"{job.dataset}@{job.dataset_version}")
    if job.version is not None:  # an earlier attempt published it, and died before it could say so
        if request.history:
            predictor = registry.files.load(registry.models.get(f"{job.model}@{job.version}").file, Predictor)
            warm_log(job.model, dataset, predictor, registry)
            log_listed_positives(request, dataset, predictor, registry)
        wait_for_leases()
        return
    table = registry.datasets.table(dataset)
    plan = make_plan(request, table.profile, registry.settings)
    source = SampleSource(table, registry.settings.storage_url, plan, _live_classes(job.model, registry))
    plan, data = source.load()

    release_memory()
    progress = _progress_recorder(claim, registry)
    with _open_executor(source, data.sample, registry.settings) as executor:
        cv = cross_validate(data.sample, plan.search, request.seed, progress, executor)
        data = data.prepared(cv.preparation)
        predictor = pack_predictor(plan, data, cv)
        held_out = HeldOut.of(cv, data, plan.search.validation)
        report = build_report(plan, data, cv, predictor, executor, started)
    report.warnings += retention_warnings(predictor, registry.settings)
    if request.labels:  # the join's own warnings say why rows have no label
        report.warnings = dataset.profile.warnings + [w for w in report.warnings if w.code != "missing_labels"]
    card = build_card(job, dataset, predictor, data, report)
    with registry.files.scratch() as folder:
        draft = Draft(folder / "model.npz", folder / "held_out.npz", card, report)
        save_model(predictor, draft.model)
        save_model(held_out, draft.held_out)
        if request.promote and (live := registry.policies.in_force(job.model)):
            try:
                draft = draft._replace(policy=derive_policy(live, draft.card, held_out, registry))
            except ConflictError as error:
                draft = draft._replace(policy_error=str(error))
        if predictor.history:
            progress(1.0, "filling the event log")
        if source.live_classes is not None:  # before the version can go live
            warm_log(job.model, dataset, predictor, registry)
        registry.models.publish(claim, draft, promote=request.promote)
    warm_log(job.model, dataset, predictor, registry)  # a new name has a log only now, but no policy to decide by yet
    log_listed_positives(request, dataset, predictor, registry)


def _open_executor(source: SampleSource, sample: Sample, settings: Settings) -> AbstractContextManager[Executor]:
    if not settings.dask_url:
        return nullcontext(local_executor(sample, settings))
    try:
        from app.jobs.dask_executor import dask_executor
    except ModuleNotFoundError:
        raise UnavailableError("ODDSMITH_DASK_URL needs Dask. Install `oddsmith[dask]`, or unset it.") from None
    return dask_executor(source, settings)


def _live_classes(name: str, registry: Registry) -> Classes | None:
    try:
        card = registry.models.get(name).card
    except NotFoundError:
        return None
    positive = None if card.positive_label is None else card.classes.index(card.positive_label)
    return Classes(tuple(card.classes), positive)


def _progress_recorder(claim: Claim, registry: Registry) -> Progress:
    """Records progress, but not so often that a small job would spend its time on that."""
    last = 0.0

    def record(share: float, stage: str) -> None:
        nonlocal last
        if monotonic() - last > PROGRESS_SECONDS:
            with suppress(*TRANSIENT_ERRORS):
                registry.jobs.report_progress(claim, round(share, 3), stage)
            last = monotonic()

    return record
