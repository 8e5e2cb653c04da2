"""PART (Frank and Witten 1998): each rule is the heaviest leaf of a partial C4.5 tree on the rows still left.

A partial tree expands its purest branches first, and stops at the first that pruning does not make a leaf.
One departure: a split with very many branches gives a rule for each of them at once. Taking them one tree
at a time would cost the square of their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.conditions import Condition
from app.core.algorithms.trees.gain_ratio import Chooser, information
from app.core.algorithms.trees.nesting import Step, run
from app.core.algorithms.trees.pessimistic_error import SLACK, Pessimist
from app.core.algorithms.trees.rules import Rule, RulesModel, apply_rule
from app.core.algorithms.trees.settings import confidence_setting, min_leaf_setting, smoothing_setting
from app.core.algorithms.trees.table import NEAR, Rows, Table
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, stateless_trainer
from app.core.sample import Sample

MANY_BRANCHES = 64


@dataclass(frozen=True)
class PartSettings(Settings):
    confidence: float = confidence_setting([0.25])
    min_leaf: int = min_leaf_setting([20, 6, 2])
    smoothing: float = smoothing_setting()


class Offer(NamedTuple):
    """What a partial tree offers: the paths to its best leaves, and the weight at their ends."""

    rules: list[Rule]
    weight: float

    @property
    def is_leaf(self) -> bool:
        return not self.rules[0]


def _explore(chooser: Chooser, pessimist: Pessimist, rows: Rows, counts: Floats) -> Step[Offer]:
    leaf = Offer([()], float(counts.sum()))
    if (test := chooser.choose(rows, counts)) is None:
        return leaf
    codes, branches = zip(*chooser.table.divide(rows, test).items(), strict=True)
    tallies = np.array([chooser.table.class_counts(branch) for branch in branches])
    weights = tallies.sum(axis=1)
    large = (weights >= chooser.min_leaf - NEAR).nonzero()[0]
    entropies = information(tallies[large].T) / weights[large]
    is_wide = len(large) > MANY_BRANCHES

    offers: dict[int, Offer] = {}
    for index in large[entropies.round(6).argsort(kind="stable")].tolist():
        offers[index] = yield _explore(chooser, pessimist, branches[index], tallies[index])
        if not (offers[index].is_leaf or is_wide):
            break
    are_leaves = all(offer.is_leaf for offer in offers.values())
    if not offers or (are_leaves and pessimist.errors(counts) <= sum(map(pessimist.errors, tallies)) + SLACK):
        return leaf

    ranked = sorted(offers, key=lambda index: (-round(offers[index].weight, 6), index))
    chosen = ranked if is_wide else ranked[:1]
    rules = [
        (Condition.of(test, codes[index], float(weights[index] / leaf.weight)), *rule)
        for index in chosen
        for rule in offers[index].rules
    ]
    return Offer(rules, sum(offers[index].weight for index in chosen))


def _cover(chooser: Chooser, pessimist: Pessimist) -> tuple[list[Rule], Floats]:
    """The rules, and the weight of each class that each one takes."""
    table, rows = chooser.table, chooser.table.rows
    rules: list[Rule] = []
    counts = []
    while not rules or rules[-1]:
        for rule in run(_explore(chooser, pessimist, rows, table.class_counts(rows))).rules:
            taken, rows = apply_rule(table, rows, rule)
            rules.append(rule)
            counts.append(taken)
    return rules, np.array(counts)


def fit(sample: Sample, candidates: Sequence[PartSettings], rng: Generator) -> list[RulesModel]:
    table = Table(sample)

    @cache
    def covered(min_leaf: int, confidence: float) -> tuple[list[Rule], Floats]:
        return _cover(Chooser(table, min_leaf), Pessimist(confidence))

    return [RulesModel.of(*covered(each.min_leaf, each.confidence), each.smoothing) for each in candidates]


ALGORITHM = Learner(
    name="part",
    summary="Ordered if-then rules, each taken from a partial C4.5 tree.",
    settings=PartSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
