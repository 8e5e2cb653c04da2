"""RIPPER (Cohen 1995): rules for each class in turn, rarest first. The commonest class takes what is left.

A rule is grown on two thirds of the uncovered rows and pruned on the rest (incremental reduced-error pruning).
Description length decides when to stop, whether an optimisation pass replaces or revises a rule, and which rules are
dropped.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.description_length import DescriptionLength
from app.core.algorithms.trees.foil import covered_rows, grow_rule
from app.core.algorithms.trees.rules import Rule, RulesModel, apply_rule
from app.core.algorithms.trees.settings import smoothing_setting
from app.core.algorithms.trees.training_set import EPSILON, TrainingSet, WeightedRows
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, setting, stateless_trainer
from app.core.sample import Sample

MAX_EXTRA_BITS = 64  # Cohen's: adding rules stops when the description is this much longer than the shortest so far


@dataclass(frozen=True)
class RipperSettings(Settings):
    passes: int = setting(2, "How many times every rule is reconsidered.", ge=0, le=20)
    smoothing: float = smoothing_setting()


class RuleSet:
    """The rules that tell one class from the other rows. Its counts are shaped (2,): negatives, then positives."""

    def __init__(self, data: TrainingSet, rows: WeightedRows, positive_class: int, rng: Generator) -> None:
        self._data = data
        self._rows = rows
        self._positive_class = positive_class
        self._rng = rng
        # A level gives one condition, and a number's value two.
        n_conditions = int(data.n_distinct.sum() + data.n_distinct[data.numbers].sum())
        self._description_length = DescriptionLength(n_conditions, self._counts(rows))
        self._rules: list[Rule] = []
        self._times_covered = np.zeros(len(data.y), np.int32)  # by how many rules, for each training row
        self._covered_counts = np.zeros(2)

    def learn(self, passes: int) -> list[Rule]:
        self._add_rules()
        if not passes:
            self._drop_rules()
        for _ in range(passes):
            self._optimise()
            self._add_rules()
            self._drop_rules()
        return self._rules

    def _add_rules(self) -> None:
        """Adds rules for the positives that are still uncovered."""
        extra_bits = 0.0  # above the shortest description so far
        while True:
            uncovered = self._uncovered(self._rows)
            _, uncovered_positives = self._counts(uncovered)
            if not uncovered_positives:
                return
            growing, pruning = self._grow_prune_split(uncovered)
            rule = grow_rule(self._data, growing, self._positive_class)
            negatives, positives = self._prefix_counts(pruning, rule)
            rule = _best_prefix(rule, (positives + 1) / (positives + negatives + 2))  # Laplace-corrected precision
            if not rule or not _is_mostly_positive(self._newly_covered_counts(rule)):
                return
            extra_bits = max(extra_bits + self._added_bits(rule), 0.0)
            if extra_bits > MAX_EXTRA_BITS:
                return
            self._rules.append(rule)
            self._add_coverage(rule)

    def _optimise(self) -> None:
        """Compares each rule with a revision, grown from it, and a replacement, grown from nothing.

        Both are pruned for the accuracy of the whole set, and the one with the shortest description stays.
        """
        remaining = self._rows
        for index, original in enumerate(self._rules):
            self._remove_coverage(original)
            growing, pruning = self._grow_prune_split(remaining)
            pruning = self._uncovered(pruning)
            variants = [original]
            for start in (original, ()):
                rule = grow_rule(self._data, growing, self._positive_class, start)
                negatives, positives = self._prefix_counts(pruning, rule)
                variants.append(_best_prefix(rule, positives - negatives))
            best = min((rule for rule in variants if rule), key=self._added_bits)
            self._rules[index] = best
            self._add_coverage(best)
            _, remaining = apply_rule(self._data, remaining, best)

    def _drop_rules(self) -> None:
        """Removes the rules that lengthen the description, last first. Each counts the rows no earlier rule covers."""
        remaining = self._rows
        rule_counts = []
        for rule in self._rules:
            rule_counts.append(self._counts(covered_rows(self._data, remaining, rule)))
            _, remaining = apply_rule(self._data, remaining, rule)
        covered_counts = self._covered_counts.copy()
        for index, counts in reversed(list(enumerate(rule_counts))):
            added_bits = self._description_length.added_bits(len(self._rules[index]), covered_counts - counts, counts)
            if added_bits >= 0 or not _is_mostly_positive(counts):
                self._remove_coverage(self._rules.pop(index))
                covered_counts -= counts

    def _add_coverage(self, rule: Rule) -> None:
        covered = covered_rows(self._data, self._rows, rule)
        self._covered_counts += self._counts(self._uncovered(covered))
        self._times_covered[covered.ids] += 1

    def _remove_coverage(self, rule: Rule) -> None:
        covered = covered_rows(self._data, self._rows, rule)
        self._times_covered[covered.ids] -= 1
        self._covered_counts -= self._counts(self._uncovered(covered))

    def _newly_covered_counts(self, rule: Rule) -> Floats:
        return self._counts(self._uncovered(covered_rows(self._data, self._rows, rule)))

    def _added_bits(self, rule: Rule) -> float:
        return self._description_length.added_bits(len(rule), self._covered_counts, self._newly_covered_counts(rule))

    def _uncovered(self, rows: WeightedRows) -> WeightedRows:
        return rows.take((self._times_covered[rows.ids] == 0).nonzero()[0])

    def _counts(self, rows: WeightedRows) -> Floats:
        is_positive = self._data.y[rows.ids] == self._positive_class
        return np.bincount(is_positive, rows.weights, 2).astype(np.float64, copy=False)

    def _prefix_counts(self, rows: WeightedRows, rule: Rule) -> Floats:
        """The counts that the rule's first 1, 2, ... conditions cover, shaped (2, conditions)."""
        counts = np.empty((2, len(rule)))
        for index, condition in enumerate(rule):
            rows = covered_rows(self._data, rows, (condition,))
            counts[:, index] = self._counts(rows)
        return counts

    def _grow_prune_split(self, rows: WeightedRows) -> tuple[WeightedRows, WeightedRows]:
        """The growing set, and the pruning set: a random third of the positives and of the negatives."""
        is_positive = self._data.y[rows.ids] == self._positive_class
        is_pruning = np.zeros(len(rows.ids), dtype=bool)
        for positions in (is_positive.nonzero()[0], (~is_positive).nonzero()[0]):
            is_pruning[self._rng.permutation(positions)[2::3]] = True
        return rows.take((~is_pruning).nonzero()[0]), rows.take(is_pruning.nonzero()[0])


def _best_prefix(rule: Rule, prefix_scores: Floats) -> Rule:
    """The rule, pruned to the prefix with the best score. Ties go to the shortest."""
    if not rule:
        return rule
    return rule[: (prefix_scores >= prefix_scores.max() - EPSILON).argmax() + 1]


def _is_mostly_positive(counts: Floats) -> bool:
    negatives, positives = counts
    return bool(positives > negatives + EPSILON)


def _sequential_covering(data: TrainingSet, passes: int, rng: Generator) -> tuple[list[Rule], Floats]:
    """The rules, and the class counts of the rows that each one takes, shaped (rules, classes)."""
    rarest_first = data.class_counts(data.rows).round(6).argsort(kind="stable")
    remaining = data.rows
    rules = []
    counts = []
    for positive_class in rarest_first[:-1].tolist():
        for rule in RuleSet(data, remaining, positive_class, rng).learn(passes):
            rule_counts, uncovered = apply_rule(data, remaining, rule)
            if rule_counts.any():
                rules.append(rule)
                counts.append(rule_counts)
                remaining = uncovered
    return [*rules, ()], np.array([*counts, data.class_counts(remaining)])


def fit(sample: Sample, candidates: Sequence[RipperSettings], rng: Generator) -> list[RulesModel]:
    data = TrainingSet(sample)

    @cache
    def learned(passes: int) -> tuple[list[Rule], Floats]:
        return _sequential_covering(data, passes, deepcopy(rng))  # the same draws, whatever the other candidates are

    return [RulesModel.of(*learned(settings.passes), settings.smoothing) for settings in candidates]


ALGORITHM = Learner(
    name="ripper",
    summary="A short list of ordered if-then rules for the rarer classes (RIPPER, as in Weka's JRip).",
    settings=RipperSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
