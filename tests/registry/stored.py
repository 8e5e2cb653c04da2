"""Reaches a service's stored data beside it, as its own commands do."""

from contextlib import closing

from app.registry.db.migrate import migrate
from app.registry.registry import Registry
from app.settings import Settings


def registry_of(server):
    migrate(settings := Settings(data_dir=server.data_dir, database_url=server.database_url))
    return closing(Registry(settings))


def add_events(registry, name, times, text=""):
    """An event for each (id, time), as the live version might have decided it."""
    policy = registry.policies.in_force(name)
    common = {"model": name, "version": policy.version, "policy": policy.number, "score": 0.1, "decision": "approve"}
    common |= dict.fromkeys(["label", "features", "rules_revision", "rule", "matches", "expected_loss"]) | {
        "row": f'{{"z": 500, "a": 1, "note": "{text}"}}',
        "grounds": '{"reasons": [], "warnings": []}',
    }
    registry.events.record(name, [common | {"event_id": str(event_id), "at": at} for event_id, at in times.items()])
