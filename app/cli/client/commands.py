"""The client commands' flags. A parameter is named after the service's field, so that an error can name its flag."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from app.cli.client.arguments import (
    check_history_flags,
    column_names,
    drop_unset,
    history_of,
    labels_of,
    name_from,
    params_of,
    parse_value,
    validation_of,
)

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_DATA_DIR = Path("oddsmith-data")

cli = typer.Typer()


def _panel(title: str) -> Any:
    """A maker of options that `--help` lists under `title`."""

    def option(help: str, *flags: str, **settings: Any) -> Any:
        return typer.Option(*flags, help=help, rich_help_panel=title, **settings)

    return option


_service = _panel("Service")
_reading = _panel("Reading the file")
_model = _panel("Model")
_history = _panel("History, for a log of events")
_labels = _panel("Labels from a second file")
_validation = _panel("Validation")

Url = Annotated[str, _service("The service's address.", "--url", envvar="ODDSMITH_URL", metavar="URL")]
Key = Annotated[
    str | None, _service("An API key.", "--key", envvar="ODDSMITH_KEY", metavar="KEY", show_default="from --data-dir")
]
DataDir = Annotated[
    Path, _service("Where a service on this machine keeps its key.", envvar="ODDSMITH_DATA_DIR", readable=False)
]
AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="NAME for the live version, NAME@3 or NAME@ALIAS.")]
File = Annotated[typer.FileBinaryRead, typer.Argument(metavar="FILE", help="A table, or - for standard input.")]
Types = Annotated[list[str] | None, _reading("Such as zip:category. Repeatable.", "--type", metavar="COLUMN:TYPE")]
Format = Annotated[str | None, _reading("Such as tsv, to force tabs as the separator.")]
Encoding = Annotated[str | None, _reading("Such as cp1250.")]
Decimal = Annotated[Literal[".", ","] | None, _reading("The decimal mark.")]
DateOrder = Annotated[Literal["dmy", "mdy", "ymd"] | None, _reading("The order in dates such as 03/04/26.")]
SkipRows = Annotated[int | None, _reading("How many rows stand above the header.")]
Sheet = Annotated[str | None, _reading("Which sheet of a workbook.")]
Header = Annotated[Literal["true", "false"] | None, _reading("false if the first row is data, to number the columns.")]
Zones = Annotated[str | None, _reading("What zone names stand for, such as CST:-06:00,ET:America/New_York.")]


def _reading_options(context: typer.Context) -> dict[str, Any]:
    names = ("types", "format", "encoding", "decimal", "date_order", "skip_rows", "sheet", "header", "zones")
    return drop_unset(**{name: context.params[name] for name in names})


@cli.command()
def train(
    context: typer.Context,
    file: File,
    target: Annotated[
        str | None, typer.Option(help="What to predict. kmeans and pca take none.", metavar="COLUMN")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The model's name. The same again makes a version.", show_default="the file's")
    ] = None,
    dataset: Annotated[str | None, typer.Option(help="The upload's name.", show_default="the model's")] = None,
    promote: Annotated[bool, typer.Option("--promote", help="Make it live. A first version always is.")] = False,
    as_json: AsJson = False,
    labels: Annotated[
        typer.FileBinaryRead | None, _labels("Such as chargebacks. --target names the result.", metavar="FILE")
    ] = None,
    on: Annotated[str | None, _labels("The ids, in both files.", metavar="COLUMN", show_default="--id")] = None,
    legitimate_after: Annotated[
        str | None, _labels("The age at which a row with no label is good, such as 60d.", metavar="DURATION")
    ] = None,
    entities: Annotated[
        list[str] | None,
        _history("Whose past counts, such as card_id or card_id+zip. Repeatable.", "--entity", metavar="COLUMN"),
    ] = None,
    id: Annotated[str | None, _history("Each event's own id.", metavar="COLUMN", show_default="by its name")] = None,
    amount: Annotated[str | None, _history("What is summed.", metavar="COLUMN", show_default="by its name")] = None,
    label_delay: Annotated[
        str | None, _history("How late labels arrive.", metavar="DURATION", show_default="--gap, or 7d")
    ] = None,
    label_time: Annotated[str | None, _history("When each label arrived.", metavar="COLUMN")] = None,
    history_features: Annotated[
        list[str] | None, _history("Such as card_id.count.1h.", metavar="A,B", show_default="selected")
    ] = None,
    algorithm: Annotated[str | None, _model("Such as logistic, boosting or kmeans.", show_default="auto")] = None,
    params: Annotated[
        list[str] | None, _model("k=5 fixes a setting, k=3,5,9 searches. Repeatable.", "--param", metavar="NAME=VALUE")
    ] = None,
    features: Annotated[list[str] | None, _model("Use only these columns.", metavar="A,B")] = None,
    exclude: Annotated[list[str] | None, _model("Leave these columns out.", metavar="A,B")] = None,
    task: Annotated[str | None, _model("classification or regression.", show_default="by the target")] = None,
    positive_label: Annotated[str | None, _model("The class that the score is about.", metavar="LABEL")] = None,
    weight_column: Annotated[str | None, _model("How much each row counts.", metavar="COLUMN")] = None,
    base_rate: Annotated[float | None, _model("The real share of positives.", metavar="SHARE")] = None,
    metric: Annotated[str | None, _model("What tuning optimises.", show_default="log_loss or rmse")] = None,
    pca: Annotated[str | None, _model("Train on this many principal components.", metavar="COUNT")] = None,
    interval: Annotated[float | None, _model("What prediction intervals cover.", metavar="SHARE")] = None,
    uncalibrated: Annotated[bool, _model("Serve the algorithm's own probabilities.", "--no-calibrate")] = False,
    time_budget: Annotated[float | None, _model("By default 60 for auto.", metavar="SECONDS")] = None,
    seed: Annotated[int | None, _model("The same seed gives the same model.", show_default="0")] = None,
    folds: Annotated[
        int | None, _validation("How many folds. Alone, it asks for random ones.", show_default="5")
    ] = None,
    group: Annotated[str | None, _validation("Keep rows that share a value together.", metavar="COLUMN")] = None,
    time: Annotated[
        str | None, _validation("Test on later rows than were trained on. Also history's time.", metavar="COLUMN")
    ] = None,
    gap: Annotated[str | None, _validation("For time folds: how late labels arrive, such as 7d.")] = None,
    fold_column: Annotated[str | None, _validation("Each value is a fold.", metavar="COLUMN")] = None,
    holdout: Annotated[float | None, _validation("Test once, on this share of the rows.", metavar="SHARE")] = None,
    unvalidated: Annotated[bool, _validation("Hold nothing out, so measure nothing.", "--no-validation")] = False,
    learning_curve: Annotated[bool, _validation("Show whether more rows would help.", "--learning-curve")] = False,
    types: Types = None,
    format: Format = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    skip_rows: SkipRows = None,
    sheet: Sheet = None,
    header: Header = None,
    zones: Zones = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Upload a table, train a model on it and print the report."""
    from app.cli.client.session import connect
    from app.cli.client.training import train_on_file

    history_only = {
        "--id": id,
        "--amount": amount,
        "--label-delay": label_delay,
        "--label-time": label_time,
        "--history-features": history_features,
    }
    check_history_flags(entities, history_only)
    label_source = labels_of(labels is not None, on, id, legitimate_after)
    name = name or name_from(file.name)
    request = drop_unset(
        name=name,
        target=target,
        labels=label_source,
        algorithm=algorithm,
        params=params_of(params),
        features=column_names(features),
        exclude=column_names(exclude),
        history=history_of(
            entities,
            id=id,
            time=time,
            amount=amount,
            label_delay=label_delay or gap,  # both say how late labels arrive
            label_time=label_time,
            features=column_names(history_features),
        ),
        task=task,
        positive_label=positive_label,
        weight_column=weight_column,
        base_rate=base_rate,
        metric=metric,
        pca=pca and parse_value(pca),
        interval=interval,
        calibrate=not uncalibrated,
        time_budget=time_budget,
        seed=seed,
        promote=promote,
        learning_curve=learning_curve,
        validation=validation_of(
            folds=folds,
            group=group,
            time=time,
            gap=gap,
            fold_column=fold_column,
            holdout=holdout,
            validate=not unvalidated,
            has_history=bool(entities),
        ),
    )
    with connect(context, url, key, data_dir) as service:
        train_on_file(service, file, labels, {"name": dataset or name, **_reading_options(context)}, request, as_json)


@cli.command()
def predict(
    context: typer.Context,
    model: Model,
    file: File,
    keep: Annotated[list[str] | None, typer.Option(help="Copy these columns to the answers.", metavar="A,B")] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="Write the CSV here.", dir_okay=False, readable=False, metavar="FILE")
    ] = Path("-"),
    as_json: AsJson = False,
    types: Types = None,
    format: Format = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    date_order: DateOrder = None,
    skip_rows: SkipRows = None,
    sheet: Sheet = None,
    header: Header = None,
    zones: Zones = None,
    url: Url = DEFAULT_URL,
    key: Key = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Score each row of a table, and print the answers as CSV."""
    from app.cli.client.predictions import predict_file
    from app.cli.client.session import connect

    with connect(context, url, key, data_dir) as service:
        predict_file(service, model, file, {"keep": column_names(keep), **_reading_options(context)}, output, as_json)


@cli.command()
def report(
    context: typer.Context,
    model: Model,
    html: Annotated[
        Path | None, typer.Option(help="Also save the full page.", dir_okay=False, readable=False, metavar="FILE")
    ] = None,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """Print how good a model is."""
    from app.cli.client.reports import show_report
    from app.cli.client.session import connect

    if as_json and str(html) == "-":
        raise typer.BadParameter("with --json, name a file.", param_hint="--html")
    with connect(context, url, key, data_dir) as service:
        show_report(service, model, html, as_json)


@cli.command()
def models(
    context: typer.Context,
    as_json: AsJson = False,
    url: Url = DEFAULT_URL,
    key: Key = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
) -> None:
    """List the models, with their versions and aliases."""
    from app.cli.client.listing import list_models
    from app.cli.client.session import connect

    with connect(context, url, key, data_dir) as service:
        list_models(service, as_json)
