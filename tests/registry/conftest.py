from contextlib import closing

import pytest

from app.registry.db.migrate import migrate
from app.registry.documents.card import Card, Lineage
from app.registry.documents.policy import DecisionFunction, PolicyRequest
from app.registry.documents.report import Report
from app.registry.documents.training_request import TrainingRequest
from app.registry.models import Draft
from app.registry.orm import Policy
from app.registry.registry import Registry
from app.settings import Settings
from app.tables.profile import Profile
from tests.marks import slow

REQUEST = TrainingRequest(name="model", dataset="table")
_MODEL = {"algorithm": "auto", "task": "classification", "target": "y", "classes": [0, 1], "positive_label": 1}
CARD = Card(
    **_MODEL,
    features=[],
    feature_types={},
    example={"rows": []},
    lineage=Lineage(
        dataset="table", dataset_version=1, dataset_sha256="", job="", request=REQUEST, params={}, seed=0, oddsmith=""
    ),
)
REPORT = Report(
    **_MODEL,
    chosen_algorithm="auto",
    rows=0,
    validation={"method": "none"},
    params={},
    metric="log_loss",
    calibrated=False,
    seconds=0,
    **dict.fromkeys(["weight_column", "base_rate", "prediction_interval"]),
    **{name: [] for name in ("warnings", "folds", "search", "leaderboard")},
)


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(data_dir=tmp_path, database_url=database_url(tmp_path))


@pytest.fixture(params=["sqlite", slow("postgres")])
def either_database(request, tmp_path):
    """Settings for a test that runs on both databases."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    return Settings(data_dir=tmp_path, database_url=url)


@pytest.fixture
def registry(settings, monkeypatch):
    monkeypatch.setattr("app.registry.snapshot.LEASE_SECONDS", 0)  # no service is running, so none holds a lease
    monkeypatch.setattr("app.registry.models.STALLED_PURGE_SECONDS", 0)
    migrate(settings)
    with closing(Registry(settings)) as opened:
        yield opened


@pytest.fixture
def submit(registry, tmp_path):
    (tmp_path / "table").touch()
    dataset = registry.datasets.add("table", tmp_path / "table", Profile(rows=0, columns=[], warnings=[]), "")
    return lambda: registry.jobs.submit("model", dataset, REQUEST)


@pytest.fixture
def publish(registry, tmp_path):
    def run(claim, report=REPORT):
        draft = Draft(tmp_path / "model.npz", tmp_path / "held_out.npz", CARD, report)
        draft.model.touch()
        draft.held_out.touch()
        registry.models.publish(claim, draft, promote=False)

    return run


@pytest.fixture
def new_model(registry, submit, publish):
    """Makes `model` with a policy. Returns what records an event of it for each (id, time)."""

    def make():
        submit()
        publish(claim := registry.jobs.claim())
        version = registry.jobs.finish(claim, None).version
        policy = registry.policies.set(
            Policy(model="model", version=version, request=PolicyRequest(decline_at=0.5), rule=DecisionFunction())
        )
        common = {"model": "model", "version": version, "policy": policy.number, "score": 0.5, "decision": "approve"}
        common |= dict.fromkeys(["label", "features", "rules_revision", "rule", "matches", "expected_loss"]) | {
            "row": "{}",
            "grounds": "{}",
        }
        return lambda times: registry.events.record(
            "model", [common | {"event_id": str(event_id), "at": at} for event_id, at in times.items()]
        )

    return make
