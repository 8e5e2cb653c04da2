"""What each rule really matched, as the events recorded it."""

from collections import Counter, defaultdict

import msgspec
import numpy as np

from app.core.arrays import Bools
from app.monitoring.results import Results
from app.registry.documents.rules import RuleResult
from app.registry.events import EventFilter
from app.registry.registry import Registry


def logged_rule_results(window: EventFilter, results: Results, registry: Registry) -> tuple[list[RuleResult], Bools]:
    """Each rule's results, and which payments a rule decided."""
    in_force = registry.rules.in_force(window.model)
    matches = defaultdict[str, list[int]](list, {rule.name: [] for rule in in_force.rules} if in_force else {})
    deciding = {}
    for key, rule, names in registry.events.matches(window) if in_force else ():
        for name in msgspec.json.decode(names or "[]"):
            matches[name].append(key)
        if rule:
            deciding[key] = rule
    keys = results.payments.keys
    is_ruled = np.isin(keys, list(deciding))
    decided = Counter(deciding[key] for key in keys[is_ruled].tolist())
    by_rule = [
        results.of_rule(name, np.flatnonzero(np.isin(keys, own)), decided[name]) for name, own in matches.items()
    ]
    return by_rule, is_ruled
