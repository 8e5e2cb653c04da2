"""`oddsmith report`."""

from pathlib import Path

from app.cli.client.connection import Connection, model_path
from app.cli.client.output import STANDARD_OUTPUT, open_output
from app.cli.client.report_text import print_report
from app.cli.client.terminal import Document, print_json, print_message


def fetch_report(service: Connection, ref: str) -> Document:
    report = service.call("GET", f"{model_path(ref)}/report")
    return report | {"url": f"{service.address}/console/models/{report['model']}@{report['version']}/report"}


def show_report(service: Connection, ref: str, html: Path | None, as_json: bool) -> None:
    report = fetch_report(service, ref)
    if html:
        with open_output(html) as file, service.download(_page_path(report)) as page:
            file.writelines(page.iter_bytes())
        if html == STANDARD_OUTPUT:
            return
        print_message(f"Saved the page as {html}.")
    (print_json if as_json else print_report)(report)


def _page_path(report: Document) -> str:
    """Names the version, so that the page stays the same after a promotion."""
    return f"{model_path(report['model'])}@{report['version']}/report.html"
