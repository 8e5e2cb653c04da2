"""Points an alias at a version, and sees to what that means for the model's policy."""

from app.core.errors import quoted
from app.decisions.policy import derive_policy
from app.registry.documents.card import Card
from app.registry.models import RegisteredModel, carried_over, check_same_classes
from app.registry.names import CHALLENGER, LIVE
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.tables.profile import Notice
from app.training.classes import find_label


def move_alias(name: str, alias: str, version: int, registry: Registry) -> tuple[RegisteredModel, list[Notice]]:
    derived, warnings = None, []
    model = registry.models.get(ref := f"{name}@{version}")
    live, own = map(registry.policies.in_force, (name, ref))
    if live and alias == CHALLENGER:
        check_same_classes(registry.models.get(name).card, model.card)
    if live and alias == LIVE and own is None:
        derived = derive_policy(live, model.card, registry.files.load(model.held_out_file, HeldOut), registry)
    if alias == LIVE:
        warnings += _positive_label_change(registry.models.get(name).card, model.card)
    family = registry.models.set_alias(name, alias, version, derived)
    if derived:
        warnings.append(Notice(code="policy_derived", message=carried_over(derived)))
    elif live and own and alias == LIVE and own.number < live.number and own.request != live.request:
        message = (
            f"This version's own policy {own.number} is back in force, in place of the newer policy {live.number}."
        )
        warnings.append(Notice(code="older_policy", message=message))
    return family, warnings


def _positive_label_change(live: Card, card: Card) -> list[Notice]:
    before, after = live.positive_label, card.positive_label
    if before is None or after is None or find_label(before, card.classes) == card.classes.index(after):
        return []
    message = f"`score` was the probability of {quoted(before)}, and is now that of {quoted(after)}."
    return [Notice(code="positive_label", message=message)]
