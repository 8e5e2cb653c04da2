"""Decision policies. Each belongs to one model version, and a version's newest is in force."""

from contextlib import suppress
from dataclasses import asdict

from pydantic import JsonValue
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.registry.audit import audit
from app.registry.db.database import Database
from app.registry.db.unit_of_work import StaleError, UnitOfWork, retry_if_stale
from app.registry.documents.monitor import Monitor
from app.registry.orm import Labelling, MonitorSnapshot, Policy
from app.registry.snapshot import changing_snapshot, find_version, read_snapshot


class Policies:
    def __init__(self, database: Database) -> None:
        self._database = database

    @retry_if_stale
    def set(self, policy: Policy) -> Policy:
        """Stores the policy under its model's next number, which puts it in force for its version."""
        with changing_snapshot(self._database, policy.model) as unit:
            read_snapshot(unit.session).resolve(f"{policy.model}@{policy.version}")
            add_policy(unit, policy)
        return policy

    def in_force(self, ref: str) -> Policy | None:
        with self._database.reading() as session:
            key = find_version(session, ref)
            return _in_force(session, *key) if key else None

    @retry_if_stale
    def set_legitimate_after(self, model: str, duration: str | None) -> None:
        with self._database.unit_of_work() as unit:
            unit.guard(f"model:{model}")
            read_snapshot(unit.session).resolve(model)
            before = unit.session.scalar(select(Labelling.legitimate_after).where(Labelling.model == model))
            unit.write(audit("labelling.set", model, {"legitimate_after": before}, {"legitimate_after": duration}))
            unit.write(delete(Labelling).where(Labelling.model == model))
            if duration is not None:
                unit.add(Labelling(model=model, legitimate_after=duration))

    def legitimate_after(self, model: str) -> str | None:
        with self._database.reading() as session:
            return session.scalar(select(Labelling.legitimate_after).where(Labelling.model == model))

    def models(self) -> list[str]:
        """The names that have ever had a policy, and so may have decided."""
        with self._database.reading() as session:
            return list(session.scalars(select(Policy.model).distinct()))

    def save_monitor_snapshot(self, model: str, windows: dict[str, Monitor]) -> None:
        """Does nothing if the model has been deleted, or if another worker is saving one too."""
        policies = select(Policy.number).where(Policy.model == model).with_for_update(read=True, key_share=True)
        with suppress(StaleError), self._database.unit_of_work() as unit:
            unit.require(policies.exists())
            unit.write(delete(MonitorSnapshot).where(MonitorSnapshot.model == model))
            unit.add(MonitorSnapshot(model=model, windows=windows))

    def monitor_snapshots(self) -> list[MonitorSnapshot]:
        with self._database.reading() as session:
            return list(session.scalars(select(MonitorSnapshot)))

    def page(self, model: str, offset: int, limit: int) -> tuple[list[Policy], int]:
        return self._database.page(select(Policy).where(Policy.model == model).order_by(Policy.number), offset, limit)


def add_policy(unit: UnitOfWork, policy: Policy) -> None:
    policy.number = unit.next_number(f"policy:{policy.model}")
    unit.add(policy)
    before = _in_force(unit.session, policy.model, policy.version)
    unit.write(audit("policy.set", policy.model, _summary(before) if before else None, _summary(policy)))


def _in_force(session: Session, model: str, version: int) -> Policy | None:
    query = select(Policy).where(Policy.model == model, Policy.version == version)
    return session.scalar(query.order_by(Policy.number.desc()).limit(1))


def _summary(policy: Policy) -> JsonValue:
    summary = {"policy": policy.number, "version": policy.version, **policy.request.model_dump()}
    if policy.derived_from:
        summary["derived_from"] = policy.derived_from
        if thresholds := policy.rule.thresholds:  # they have moved from the request's. One above 1 stands for none
            summary |= {name: float(value) if value <= 1 else None for name, value in asdict(thresholds).items()}
    return summary
