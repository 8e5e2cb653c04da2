"""A model's report, as a person wants to read it on a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from app.cli.client.terminal import Document, stdout, table
from app.wording import MISSING_TEXT, format_number, validation_text

MAX_ROWS = 20
MAX_CONFUSION_CLASSES = 10
MAX_LOADINGS = 3


def print_report(report: Document) -> None:
    stdout.print(f"{report['model']}@{report['version']}: {_task_text(report)}", style="bold", soft_wrap=True)
    for section in _sections(report):
        stdout.print()
        stdout.print(section)
    for warning in report["warnings"]:
        stdout.print()
        stdout.print(f"Warning ({warning['code']}): {warning['message']}", style="yellow", soft_wrap=True)
    stdout.print()
    stdout.print(f"Full report: {report['url']}", soft_wrap=True)


def _task_text(report: Document) -> str:
    return f"{report['task']} of {report['target']}" if report["target"] else str(report["task"])


def _sections(report: Document) -> Iterator[RenderableType]:
    yield " ".join(report["verdict"])
    yield _facts(report)
    if report["metrics"]:
        yield _metrics(report["metrics"])
    if len(report["per_class"]) > 2:
        yield from _truncated_table(
            ["Class", "Rows", "Precision", "Recall", "F1"],
            [
                [_text(entry["label"]), *(format_number(entry[name]) for name in ("rows", "precision", "recall", "f1"))]
                for entry in report["per_class"]
            ],
        )
    if 0 < len(report["confusion"]) <= MAX_CONFUSION_CLASSES and report["task"] == "classification":
        labels = list(map(_text, report["classes"]))
        rows = [[label, *map(format_number, row)] for label, row in zip(labels, report["confusion"], strict=True)]
        yield table(["Actual \\ predicted", *labels], rows)
    if history := report.get("history"):  # an older service sends no such field
        yield from _truncated_table(
            ["History feature", "Meaning"], list(map(list, history["features"].items())), left=(0, 1)
        )
    yield from _truncated_table(
        ["Cluster", "Rows"],
        [[str(index), format_number(entry["rows"])] for index, entry in enumerate(report["clusters"])],
    )
    yield from _truncated_table(
        ["Component", "Variance", "Largest loadings"],
        [
            [str(number), f"{entry['explained_variance_ratio']:.1%}", _largest_loadings(entry["loadings"])]
            for number, entry in enumerate(report["components"], 1)
        ],
        left=(0, 2),
    )


def _facts(report: Document) -> Table:
    is_in_sample = report["clusters"] or report["components"]  # their metrics are of all rows, not of the folds
    facts = {
        "Algorithm": _algorithm(report),
        "Settings": ", ".join(f"{name}={_text(value)}" for name, value in report["params"].items() if value != ""),
        "Rows": format_number(report["rows"]),
        "Positive label": _text(report["positive_label"]),
        "Validation": "" if is_in_sample else validation_text(report["validation"]),
        "Interval": _prediction_interval(report["prediction_interval"]),
        "Trained in": f"{report['seconds']:,.1f} s",
    }
    grid = Table.grid(padding=(0, 3))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, fact in facts.items():
        if fact:
            grid.add_row(name, fact)
    return grid


def _algorithm(report: Document) -> str:
    name: str = report["algorithm"]
    if members := [entry for entry in report["leaderboard"] if entry["weight"] and entry["algorithm"] != "blend"]:
        name += f" ({', '.join('{weight:.0%} {algorithm}'.format_map(member) for member in members)})"
    return f"{name}, calibrated" if report["calibrated"] else name


def _prediction_interval(interval: Document | None) -> str:
    if not interval:
        return ""
    below = format_number(interval["below"])
    above = format_number(interval["above"])
    varies = ", but the width follows the row" if interval.get("by_value") or interval.get("by_features") else ""
    return f"{interval['level']:.0%} of true values lie {below} to {above} from the prediction{varies}"


def _metrics(metrics: dict[str, Document]) -> Table:
    rows = []
    for name, metric in metrics.items():
        interval = (
            MISSING_TEXT
            if metric["low"] is None
            else f"{format_number(metric['low'])} to {format_number(metric['high'])}"
        )
        rows.append([name, format_number(metric["value"]), interval, format_number(metric["baseline"])])
    return table(["Metric", "Value", "95% interval", "Baseline"], rows)


def _truncated_table(headers: list[str], rows: list[list[str]], left: tuple[int, ...] = (0,)) -> Iterator[Table]:
    if rows:
        rest = [[f"and {len(rows) - MAX_ROWS:,} more"]] if len(rows) > MAX_ROWS else []
        yield table(headers, rows[:MAX_ROWS] + rest, left=left)


def _largest_loadings(loadings: dict[str, float]) -> str:
    names = sorted(loadings, key=lambda name: -abs(loadings[name]))[:MAX_LOADINGS]
    return ", ".join(f"{name} {loadings[name]:+.2f}" for name in names)


def _text(value: object) -> str:
    """A label or a setting, with booleans in lower case, as in the API."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
    return str(value)
