"""Points an alias at a version, and carries the live policy over to a version that goes live without one."""

from app.core.errors import quoted
from app.decisions.policy import derive_policy
from app.registry.documents.card import Card
from app.registry.models import RegisteredModel, derived_policy_message
from app.registry.names import LIVE
from app.registry.orm import Policy
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.tables.profile import Notice
from app.training.classes import find_label


def move_alias(name: str, alias: str, version: int, registry: Registry) -> tuple[RegisteredModel, list[Notice]]:
    """Returns the model with its aliases as they are now, and warnings about what the move has changed."""
    ref = f"{name}@{version}"
    model = registry.models.get(ref)
    old_card = registry.models.get(name).card
    old_policy = registry.policies.in_force(name)
    new_policy = registry.policies.in_force(ref)
    derived = None
    if alias == LIVE and old_policy and not new_policy:  # `set_alias` refuses one that is stale by then
        derived = derive_policy(old_policy, model.card, registry.files.load(model.held_out_file, HeldOut), registry)
    registered = registry.models.set_alias(name, alias, version, derived)

    if alias != LIVE:
        return registered, []
    warnings = _positive_label_warnings(old_card, model.card)
    if derived:
        warnings.append(Notice(code="policy_derived", message=derived_policy_message(derived)))
    elif old_policy and new_policy:
        warnings += _older_policy_warnings(old_policy, new_policy)
    return registered, warnings


def _positive_label_warnings(old: Card, new: Card) -> list[Notice]:
    before = old.positive_label
    after = new.positive_label
    if before is None or after is None or find_label(before, new.classes) == new.classes.index(after):
        return []
    message = f"`score` was the probability of {quoted(before)}, and is now that of {quoted(after)}."
    return [Notice(code="positive_label", message=message)]


def _older_policy_warnings(old: Policy, new: Policy) -> list[Notice]:
    if new.number >= old.number or new.request == old.request:
        return []
    message = f"This version's own policy {new.number} is back in force, in place of the newer policy {old.number}."
    return [Notice(code="older_policy", message=message)]
