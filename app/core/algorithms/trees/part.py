"""PART (Frank and Witten 1998): each rule is the largest leaf of a partial C4.5 tree on the rows not yet covered.

A partial tree expands its branches in order of entropy, and stops at the first that pruning does not make a leaf.
One departure from the paper: a split with very many branches gives a rule for each of them at once. Taking them one
tree at a time would cost the square of their number.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.conditions import Condition
from app.core.algorithms.trees.gain_ratio import GainRatioSplitter, information
from app.core.algorithms.trees.pessimistic_error import PRUNING_SLACK, PessimisticEstimator
from app.core.algorithms.trees.rules import Rule, RulesModel, apply_rule
from app.core.algorithms.trees.settings import confidence_setting, min_leaf_setting, smoothing_setting
from app.core.algorithms.trees.training_set import EPSILON, TrainingSet, WeightedRows
from app.core.algorithms.trees.trampoline import Recursive, trampoline
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, stateless_trainer
from app.core.sample import Sample

MAX_BRANCHES_ONE_BY_ONE = 64  # a split with more gives all of its rules at once


@dataclass(frozen=True)
class PartSettings(Settings):
    confidence: float = confidence_setting([0.25])
    min_leaf: int = min_leaf_setting([20, 6, 2])
    smoothing: float = smoothing_setting()


class PartialTree(NamedTuple):
    """All that PART keeps of a subtree: the paths to its best leaves, and the weight in those leaves."""

    rules: list[Rule]
    weight: float

    @property
    def is_leaf(self) -> bool:
        return not self.rules[0]


def _grow_partial_tree(
    splitter: GainRatioSplitter, estimator: PessimisticEstimator, rows: WeightedRows, counts: Floats
) -> Recursive[PartialTree]:
    """`counts` are the class counts of `rows`."""
    leaf = PartialTree([()], float(counts.sum()))
    test = splitter.best_test(rows, counts)
    if test is None:
        return leaf
    branches, branch_rows = zip(*splitter.data.partition(rows, test).items(), strict=True)
    branch_counts = np.array([splitter.data.class_counts(part) for part in branch_rows])  # (branches, classes)
    weights = branch_counts.sum(axis=1)
    eligible = (weights >= splitter.min_leaf - EPSILON).nonzero()[0]
    entropies = information(branch_counts[eligible].T) / weights[eligible]
    is_wide = len(eligible) > MAX_BRANCHES_ONE_BY_ONE

    subtrees: dict[int, PartialTree] = {}
    for index in eligible[entropies.round(6).argsort(kind="stable")].tolist():
        subtrees[index] = yield _grow_partial_tree(splitter, estimator, branch_rows[index], branch_counts[index])
        if not (subtrees[index].is_leaf or is_wide):
            break
    if not subtrees:
        return leaf
    are_leaves = all(subtree.is_leaf for subtree in subtrees.values())
    if are_leaves and estimator.errors(counts) <= sum(map(estimator.errors, branch_counts)) + PRUNING_SLACK:
        return leaf  # subtree replacement

    largest_first = sorted(subtrees, key=lambda index: (-round(subtrees[index].weight, 6), index))
    chosen = largest_first if is_wide else largest_first[:1]
    rules = [
        (Condition.of(test, branches[index], if_missing=float(weights[index] / leaf.weight)), *rule)
        for index in chosen
        for rule in subtrees[index].rules
    ]
    return PartialTree(rules, sum(subtrees[index].weight for index in chosen))


def _sequential_covering(splitter: GainRatioSplitter, estimator: PessimisticEstimator) -> tuple[list[Rule], Floats]:
    """The rules, and the class counts of the rows that each one takes, shaped (rules, classes)."""
    data = splitter.data
    remaining = data.rows
    rules: list[Rule] = []
    counts = []
    while not rules or rules[-1]:  # until the default rule, which has no conditions
        tree = trampoline(_grow_partial_tree(splitter, estimator, remaining, data.class_counts(remaining)))
        for rule in tree.rules:
            rule_counts, remaining = apply_rule(data, remaining, rule)
            rules.append(rule)
            counts.append(rule_counts)
    return rules, np.array(counts)


def fit(sample: Sample, candidates: Sequence[PartSettings], rng: Generator) -> list[RulesModel]:
    data = TrainingSet(sample)

    @cache
    def learned(min_leaf: int, confidence: float) -> tuple[list[Rule], Floats]:
        return _sequential_covering(GainRatioSplitter(data, min_leaf), PessimisticEstimator(confidence))

    return [
        RulesModel.of(*learned(settings.min_leaf, settings.confidence), settings.smoothing) for settings in candidates
    ]


ALGORITHM = Learner(
    name="part",
    summary="Ordered if-then rules, each taken from a partial C4.5 tree.",
    settings=PartSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
