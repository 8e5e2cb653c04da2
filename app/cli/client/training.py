"""`oddsmith train`: the upload, the job and its report."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import httpx

from app.cli.client.arguments import MAX_NAME_LENGTH
from app.cli.client.connection import TIMEOUT, UPLOAD_TIMEOUT, Connection
from app.cli.client.failure import CommandError, ExitCode
from app.cli.client.report_text import print_report
from app.cli.client.reports import fetch_report
from app.cli.client.terminal import Document, escape_controls, print_json, print_message, print_warnings, progress_bar
from app.core.errors import format_list

POLL_SECONDS = 0.25
MAX_COLUMNS_LISTED = 60
LABELS_SUFFIX = "-labels"
SHARED_OPTIONS = ("encoding", "decimal", "date_order", "zones")  # the other read options are about one file's layout


def train_on_file(
    service: Connection, file: BinaryIO, labels: BinaryIO | None, upload: Document, request: Document, as_json: bool
) -> None:
    with ExitStack() as uploads:
        dataset = uploads.enter_context(_uploaded(service, file, upload))
        if labels:
            options = {name: value for name, value in upload.items() if name in SHARED_OPTIONS}
            name = upload["name"][: MAX_NAME_LENGTH - len(LABELS_SUFFIX)] + LABELS_SUFFIX
            listed = uploads.enter_context(_uploaded(service, labels, options | {"name": name}))
            request = request | {"labels": request["labels"] | {"dataset": _ref(listed)}}
        job = _submit(service, dataset, request)
    job = _wait_for(service, job)
    ref = f"{job['model']}@{job['version']}"
    report = fetch_report(service, ref)
    if as_json:
        print_json(report | {"job": job, "dataset": dataset})
    else:
        print_report(report)
    if job["warning"]:
        print_warnings([{"message": job["warning"]}])
    if job["live"]:
        print_message(f"{ref} is live. Score a file with: oddsmith predict {job['model']} FILE")
    else:
        hint = "" if request["promote"] else " Train with --promote to replace the live version."
        print_message(f"{ref} is not live, so call it by that full name.{hint}")


def _ref(dataset: Document) -> str:
    return f"{dataset['name']}@{dataset['version']}"


@contextmanager
def _uploaded(service: Connection, file: BinaryIO, query: Document) -> Iterator[Document]:
    """The data set is removed again if the block is refused, or each corrected attempt would leave one more copy."""
    response = service.upload("/v1/datasets", file, query)
    response.read()
    dataset = response.json()
    print_message(f"Uploaded {_ref(dataset)}: {dataset['rows']:,} rows, {len(dataset['columns']):,} columns.")
    print_warnings(dataset["warnings"])
    try:
        yield dataset
    except CommandError as error:
        if error.exit_code == ExitCode.REFUSED:
            with suppress(CommandError):
                service.call("DELETE", f"/v1/datasets/{_ref(dataset)}")
                error.add_note(f"Nothing was trained, and {_ref(dataset)} was removed again.")
        raise


def _submit(service: Connection, dataset: Document, request: Document) -> Document:
    try:
        body = request | {"dataset": _ref(dataset)}
        return service.call("POST", "/v1/models", body, timeout=UPLOAD_TIMEOUT if "labels" in request else TIMEOUT)
    except CommandError as error:
        columns = [column["name"] for column in dataset["columns"]]
        if "target" in error.fields and "labels" not in request and request.get("target") not in columns:
            error.add_note(f"The file's columns are {format_list(columns, MAX_COLUMNS_LISTED)}.")
        raise


def _wait_for(service: Connection, job: Document) -> Document:
    path = f"/v1/jobs/{job['id']}"
    try:
        print_message(f"Training {job['model']} as job {job['id']}. Ctrl-C cancels it.")
        with progress_bar() as bar:
            task = bar.add_task("", total=1)
            while not job["finished_at"]:
                stage = "waiting for a worker" if job["status"] == "queued" else escape_controls(job["stage"])
                bar.update(task, completed=job["progress"], description=stage)
                job = service.call("GET", path, wait=POLL_SECONDS)
    except KeyboardInterrupt:
        version = service.call("POST", f"{path}/cancel")["version"]
        print_message(
            f"Too late to cancel: {job['model']}@{version} is trained." if version else "The job was cancelled."
        )
        raise
    except httpx.RequestError as error:
        failure = service.network_error(error)
        failure.add_note(f"The job survives a restart of the service. Follow it at {service.address}{path}")
        raise failure from None
    if job["status"] != "succeeded":
        raise CommandError(job["error"] or "The job was cancelled.", ExitCode.JOB_FAILED)
    return job
