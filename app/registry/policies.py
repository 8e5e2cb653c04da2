"""Decision policies. Each belongs to one model version, and a version's newest is in force."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.registry.db.database import Database, increment
from app.registry.documents.monitor import Monitor
from app.registry.orm import MonitorSnapshot, Policy
from app.registry.snapshot import changing_snapshot, find_version, read_snapshot


class Policies:
    def __init__(self, database: Database) -> None:
        self._database = database

    def set(self, policy: Policy) -> Policy:
        """Stores the policy under its model's next number, which puts it in force for its version."""
        with changing_snapshot(self._database) as session:
            read_snapshot(session).resolve(f"{policy.model}@{policy.version}")
            add_policy(session, policy)
        return policy

    def in_force(self, ref: str) -> Policy | None:
        with self._database.reading() as session:
            key = find_version(session, ref)
            if key is None:
                return None
            name, version = key
            query = select(Policy).where(Policy.model == name, Policy.version == version)
            return session.scalar(query.order_by(Policy.number.desc()).limit(1))

    def models(self) -> list[str]:
        """The names that have ever had a policy, and so may have events."""
        with self._database.reading() as session:
            return list(session.scalars(select(Policy.model).distinct()))

    def save_monitor_snapshot(self, model: str, windows: dict[str, Monitor]) -> None:
        with self._database.writing() as session:
            if session.scalar(select(Policy.number).where(Policy.model == model).limit(1)):  # not deleted since
                session.merge(MonitorSnapshot(model=model, windows=windows))

    def monitor_snapshots(self) -> list[MonitorSnapshot]:
        with self._database.reading() as session:
            return list(session.scalars(select(MonitorSnapshot)))

    def page(self, model: str, offset: int, limit: int) -> tuple[list[Policy], int]:
        return self._database.page(select(Policy).where(Policy.model == model).order_by(Policy.number), offset, limit)


def add_policy(session: Session, policy: Policy) -> None:
    policy.number = increment(session, f"policy:{policy.model}")
    session.add(policy)
