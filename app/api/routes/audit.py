"""The audit trail, which can only be read."""

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field

from app.api.declarations import requires
from app.api.parameters import Page, Paging
from app.api.service import ServiceDep
from app.api.window import Timestamp
from app.registry.audit import AuditFilter, read_trail

router = APIRouter(tags=["Operations"])

_LATEST = 2e11  # in the year 8307. With its zone, a later time may not fit a `datetime`


class AuditQuery(Paging):
    key: str | None = Field(None, description="A key's name.")
    action: str | None = Field(None, description="Such as `alias.set`, or `alias` for all that begin so.")
    subject: str | None = None
    since: Timestamp | None = Field(None, description="No zone means UTC.")
    until: Timestamp | None = Field(None, description="Not included.")


class AuditRecordOut(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    at: datetime
    key: str = Field(description="The key's name, `command line`, or `oddsmith` for the service itself.")
    action: str
    subject: str = Field(description="The name of the model, data set, list or key.")
    before: Any
    after: Any


class AuditPage(Page[AuditRecordOut]):
    pass


@router.get("/v1/audit", summary="List who changed what, newest first")
@requires("read")
def list_audit_records(query: Annotated[AuditQuery, Query()], service: ServiceDep) -> AuditPage:
    selection = AuditFilter(query.key, query.action, query.subject, _datetime(query.since), _datetime(query.until))
    records, total = read_trail(service.registry.database, selection, query.offset, query.limit)
    return AuditPage(items=list(map(AuditRecordOut.model_validate, records)), total=total)


def _datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(min(max(seconds, 0), _LATEST), UTC)
