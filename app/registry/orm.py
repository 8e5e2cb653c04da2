"""The registry's tables. A change here needs a migration; a test compares the two."""

from datetime import UTC, datetime
from typing import Any, ClassVar, Final, Literal, TypedDict

import msgspec
from pydantic import JsonValue, TypeAdapter
from sqlalchemy import (
    JSON,
    BigInteger,
    DateTime,
    Dialect,
    ForeignKeyConstraint,
    Index,
    Integer,
    MetaData,
    String,
    TypeDecorator,
    UniqueConstraint,
    text,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from app.core.decisions import Decision
from app.registry.documents.card import Card
from app.registry.documents.monitor import Monitor
from app.registry.documents.policy import DecisionFunction, PolicyOutcome, PolicyRequest
from app.registry.documents.report import Report
from app.registry.documents.rules import FieldType, Rule
from app.registry.documents.training_request import TrainingRequest
from app.tables.profile import Profile

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
KeyScope = Literal["score", "review", "metrics", "read", "admin"]
Verdict = Literal["fraud", "legitimate"]
ChangeKind = Literal["added", "labelled", "deleted"]
IMPORTED: Final = "imported"
EventDecision = Decision | Literal["imported"]
OPEN_REVIEW = "decision = 'review' AND label IS NULL AND verdict IS NULL"
JsonText = str
EventRow = dict[str, JsonValue]  # as the caller sent it, extra fields included
DOCUMENT_TYPES = Profile, TrainingRequest, Card, Report, PolicyRequest, DecisionFunction, PolicyOutcome
EVENT_KEY_TYPE = BigInteger().with_variant(Integer, "sqlite")  # SQLite autoincrements only an INTEGER


def now() -> datetime:
    return datetime.now(UTC)


def _partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


class UtcDateTime(TypeDecorator[datetime]):
    """Stored as UTC without a zone, which is all that SQLite keeps."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class TypedJson(TypeDecorator[Any]):
    """A JSON column that is read and written as a type that pydantic can validate."""

    impl = JSON
    cache_ok = True

    def __init__(self, document_type: Any) -> None:
        super().__init__()
        self.document_type = document_type  # SQLAlchemy's cache key is made from the arguments of __init__
        self._adapter = TypeAdapter(document_type)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        datetime: UtcDateTime,
        **{document_type: TypedJson(document_type) for document_type in DOCUMENT_TYPES},
        JobStatus: String,
        KeyScope: String,
        ChangeKind: String,
    }


class Counter(Base):
    """Named integers: each name's last version and policy, revisions, and other modules' markers."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"))


class Dataset(Base):
    __tablename__ = "datasets"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str]
    sha256: Mapped[str]
    profile: Mapped[Profile]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Job(Base):
    __tablename__ = "jobs"

    id: Mapped[str] = mapped_column(primary_key=True)
    model: Mapped[str]
    dataset: Mapped[str]
    dataset_version: Mapped[int]
    request: Mapped[TrainingRequest]
    submitted_by: Mapped[str] = mapped_column(server_default="oddsmith")  # a key's name, for the audit trail
    status: Mapped[JobStatus] = mapped_column(default="queued", index=True)
    stage: Mapped[str] = mapped_column(default="queued")
    progress: Mapped[float] = mapped_column(default=0.0)
    attempt: Mapped[int] = mapped_column(default=0)
    releases: Mapped[int] = mapped_column(default=0, server_default="0")  # attempts that a stopping worker handed back
    heartbeat_at: Mapped[datetime | None]
    version: Mapped[int | None]
    live: Mapped[bool] = mapped_column(default=False)
    error: Mapped[str | None]
    error_field: Mapped[str | None]  # of the request, if one was at fault
    warning: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=now)
    finished_at: Mapped[datetime | None]


class ModelVersion(Base):
    __tablename__ = "model_versions"

    name: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int] = mapped_column(primary_key=True)
    file: Mapped[str]
    held_out_file: Mapped[str]
    card: Mapped[Card]
    report: Mapped[Report] = mapped_column(deferred=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class DeletedModel(Base):
    """A tombstone, kept until the events and files are purged. A new model of that name has only later versions."""

    __tablename__ = "deleted_models"

    name: Mapped[str] = mapped_column(primary_key=True)
    last_version: Mapped[int] = mapped_column(primary_key=True)
    files: Mapped[list[str]] = mapped_column(JSON)


class Alias(Base):
    __tablename__ = "aliases"
    __table_args__ = (ForeignKeyConstraint(["model", "version"], ["model_versions.name", "model_versions.version"]),)

    model: Mapped[str] = mapped_column(primary_key=True)
    alias: Mapped[str] = mapped_column(primary_key=True)
    version: Mapped[int]
    cursor: Mapped[int] = mapped_column(EVENT_KEY_TYPE, server_default="0")  # a challenger scores later events


class AliasChange(Base):
    __tablename__ = "alias_changes"

    id: Mapped[int] = mapped_column(primary_key=True)
    model: Mapped[str] = mapped_column(index=True)
    alias: Mapped[str]
    version: Mapped[int | None]
    previous: Mapped[int | None]
    at: Mapped[datetime] = mapped_column(default=now)


class ApiKey(Base):
    __tablename__ = "api_keys"

    id: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str]
    scope: Mapped[KeyScope]
    model: Mapped[str | None]  # the only one that it reaches
    sha256: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    revoked_at: Mapped[datetime | None]


class SignIn(Base):
    __tablename__ = "sign_ins"

    proof: Mapped[str] = mapped_column(primary_key=True)  # an HMAC of the key's hash, keyed by the token
    expires_at: Mapped[datetime]


class Policy(Base):
    __tablename__ = "policies"

    model: Mapped[str] = mapped_column(primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)
    version: Mapped[int]
    request: Mapped[PolicyRequest]
    rule: Mapped[DecisionFunction]
    outcome: Mapped[PolicyOutcome | None]
    derived_from: Mapped[int | None]
    created_at: Mapped[datetime] = mapped_column(default=now)


class Labelling(Base):
    __tablename__ = "labellings"

    model: Mapped[str] = mapped_column(primary_key=True)
    legitimate_after: Mapped[str]


class RuleRevision(Base):
    """A model's rules. The newest revision is in force."""

    __tablename__ = "rule_revisions"

    model: Mapped[str] = mapped_column(primary_key=True)
    revision: Mapped[int] = mapped_column(primary_key=True)
    rules: Mapped[list[Rule]] = mapped_column(TypedJson(list[Rule]))
    field_types: Mapped[dict[str, FieldType]] = mapped_column(JSON)  # of the fields that they name
    created_at: Mapped[datetime] = mapped_column(default=now)


class ValueList(Base):
    __tablename__ = "lists"

    name: Mapped[str] = mapped_column(primary_key=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class ListItem(Base):
    __tablename__ = "list_items"
    __table_args__ = (
        _partial_index("ix_list_items_expires_at", "expires_at", where="expires_at IS NOT NULL"),
        {"sqlite_with_rowid": False},
    )

    list_name: Mapped[str] = mapped_column(primary_key=True)
    folded: Mapped[str] = mapped_column(primary_key=True)  # the value without its case, by which it is looked up
    value: Mapped[str] = mapped_column(primary_key=True)
    reason: Mapped[str | None]
    added_at: Mapped[float]
    expires_at: Mapped[float | None]


class AuditRecord(Base):
    __tablename__ = "audit_records"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(EVENT_KEY_TYPE, primary_key=True)
    at: Mapped[datetime] = mapped_column(index=True)
    key: Mapped[str]  # its name
    action: Mapped[str]
    subject: Mapped[str]
    before: Mapped[JsonValue] = mapped_column(JSON, nullable=True)
    after: Mapped[JsonValue] = mapped_column(JSON, nullable=True)


class Event(Base):
    """One payment. Times are seconds since 1970 and documents are JSON text, which spares `decide` any conversion.

    One that was `IMPORTED` was never decided. Its `version` is any that its model had then, and its `policy`, `score`
    and `grounds` mean nothing.
    """

    __tablename__ = "events"
    __table_args__ = (
        UniqueConstraint("model", "event_id"),
        Index("ix_events_time", "model", "at", "version"),
        Index("ix_events_decision", "model", "decision", "at"),
        _partial_index("ix_events_matched", "model", "at", where="matches IS NOT NULL"),
        # Without `decision` in it, SQLite may prefer ix_events_decision, and read every review.
        _partial_index("ix_events_open_reviews", "model", "decision", "expected_loss", "id", where=OPEN_REVIEW),
        _partial_index("ix_events_closed_reviews", "model", "closed_at", where="closed_at IS NOT NULL"),
        {"sqlite_autoincrement": True},  # cursors rely on ids never being reused
    )

    id: Mapped[int] = mapped_column(EVENT_KEY_TYPE, primary_key=True)
    model: Mapped[str]
    event_id: Mapped[str]
    at: Mapped[float]
    version: Mapped[int]
    policy: Mapped[int]
    score: Mapped[float]
    decision: Mapped[EventDecision] = mapped_column(String)
    label: Mapped[str | None]
    labelled_at: Mapped[float | None]  # None for a label that was imported
    shadow_version: Mapped[int | None]
    shadow_score: Mapped[float | None]
    row: Mapped[JsonText]
    grounds: Mapped[JsonText]  # the reasons and warnings that were answered; the name is as released
    features: Mapped[JsonText | None]  # the history values that were served. If it is set, `at` is the row's own time
    rules_revision: Mapped[int | None]
    rule: Mapped[str | None]  # the one that decided
    matches: Mapped[JsonText | None]  # the names of all that matched, shadow rules included
    expected_loss: Mapped[float | None]  # of a review: its score, times its amount if it has one
    claimed_by: Mapped[str | None]
    claimed_until: Mapped[float | None]
    verdict: Mapped[Verdict | None] = mapped_column(String)
    verdict_label: Mapped[str | None]  # the verdict as a class, which stands in for `label`
    verdict_note: Mapped[str | None]
    verdict_by: Mapped[str | None]
    verdict_at: Mapped[float | None]
    closed_at: Mapped[int | None] = mapped_column(BigInteger)  # of a review, in microseconds: see `closing_times`

    @property
    def parsed_row(self) -> EventRow:
        row: EventRow = msgspec.json.decode(self.row)
        return row

    def is_claimed(self, now: float) -> bool:
        return self.closed_at is None and (self.claimed_until or 0) > now


class NewEvent(TypedDict):
    """The columns of an `Event` that a new one has. Building ORM objects would take as long as deciding does."""

    model: str
    event_id: str
    at: float
    version: int
    policy: int
    score: float
    decision: EventDecision
    label: str | None
    row: JsonText
    grounds: JsonText
    features: JsonText | None
    rules_revision: int | None
    rule: str | None
    matches: JsonText | None
    expected_loss: float | None


class Change(Base):
    """An entry of the change feed. Triggers on `events` write these."""

    __tablename__ = "changes"
    __table_args__ = (
        Index("ix_changes_txid", "txid", sqlite_where=text("txid IS NOT NULL")),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(EVENT_KEY_TYPE, primary_key=True)
    txid: Mapped[int | None] = mapped_column(BigInteger)  # PostgreSQL's transaction
    model: Mapped[str]
    event: Mapped[int] = mapped_column(EVENT_KEY_TYPE)
    kind: Mapped[ChangeKind]


class MonitorSnapshot(Base):
    """A model's latest monitoring results by window, which the worker leaves here for /metrics."""

    __tablename__ = "figures"  # as released

    model: Mapped[str] = mapped_column(primary_key=True)
    windows: Mapped[dict[str, Monitor]] = mapped_column(TypedJson(dict[str, Monitor]))
