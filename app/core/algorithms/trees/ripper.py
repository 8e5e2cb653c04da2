"""RIPPER (Cohen 1995): rules for each class in turn, rarest first. The commonest class takes what is left.

A rule is grown on two thirds of the uncovered rows and pruned on the rest. Description length decides when
to stop, whether an optimisation pass replaces or revises a rule, and which rules are dropped.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.description_length import Code
from app.core.algorithms.trees.foil import grow, meeting
from app.core.algorithms.trees.rules import Rule, RulesModel, apply_rule
from app.core.algorithms.trees.settings import smoothing_setting
from app.core.algorithms.trees.table import NEAR, Rows, Table
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, setting, stateless_trainer
from app.core.sample import Sample

MAX_EXTRA_BITS = 64


@dataclass(frozen=True)
class RipperSettings(Settings):
    passes: int = setting(2, "How many times every rule is reconsidered.", ge=0, le=20)
    smoothing: float = smoothing_setting()


class RuleSet:
    """The rules that tell one class from the other rows."""

    def __init__(self, table: Table, rows: Rows, target: int, rng: Generator) -> None:
        self.table, self.rows, self.target, self.rng = table, rows, target, rng
        self.code = Code(int(table.distinct.sum() + table.distinct[table.numbers].sum()), self._tally(rows))
        self.rules: list[Rule] = []
        self.times_covered = np.zeros(len(table.y), np.int32)
        self.covered = np.zeros(2)

    def learn(self, passes: int) -> list[Rule]:
        self._extend()
        if not passes:
            self._drop()
        for _ in range(passes):
            self._optimise()
            self._extend()
            self._drop()
        return self.rules

    def _extend(self) -> None:
        """Adds rules for the positives that are still uncovered."""
        extra_bits = 0.0  # above the shortest description so far
        while self._tally(left := self._uncovered(self.rows))[1] > 0:
            growing, pruning = self._split(left)
            rule = grow(self.table, growing, self.target)
            negatives, positives = self._prefix_tallies(pruning, rule)
            rule = _best_prefix(rule, (positives + 1) / (positives + negatives + 2))
            if not rule or not _is_mostly_right(self._gained(rule)):
                return
            extra_bits = max(extra_bits + self._added_bits(rule), 0.0)
            if extra_bits > MAX_EXTRA_BITS:
                return
            self.rules.append(rule)
            self._enter(rule)

    def _optimise(self) -> None:
        """Sets each rule against a replacement and a revision, both pruned for the accuracy of the whole set."""
        left = self.rows
        for index, old in enumerate(self.rules):
            self._withdraw(old)
            growing, pruning = self._split(left)
            pruning = self._uncovered(pruning)
            rivals = [old]
            for start in (old, ()):
                rule = grow(self.table, growing, self.target, start)
                negatives, positives = self._prefix_tallies(pruning, rule)
                rivals.append(_best_prefix(rule, positives - negatives))
            self.rules[index] = best = min(filter(None, rivals), key=self._added_bits)
            self._enter(best)
            left = apply_rule(self.table, left, best)[1]

    def _drop(self) -> None:
        """Removes the rules that lengthen the description, last first. Each answers for the rows that it takes."""
        left, tallies = self.rows, []
        for rule in self.rules:
            tallies.append(self._tally(meeting(self.table, left, rule)))
            left = apply_rule(self.table, left, rule)[1]
        covered = self.covered.copy()
        for index, tally in reversed(list(enumerate(tallies))):
            if self.code.added_bits(len(self.rules[index]), covered - tally, tally) >= 0 or not _is_mostly_right(tally):
                self._withdraw(self.rules.pop(index))
                covered -= tally

    def _enter(self, rule: Rule) -> None:
        met = meeting(self.table, self.rows, rule)
        self.covered += self._tally(self._uncovered(met))
        self.times_covered[met.ids] += 1

    def _withdraw(self, rule: Rule) -> None:
        met = meeting(self.table, self.rows, rule)
        self.times_covered[met.ids] -= 1
        self.covered -= self._tally(self._uncovered(met))

    def _gained(self, rule: Rule) -> Floats:
        return self._tally(self._uncovered(meeting(self.table, self.rows, rule)))

    def _added_bits(self, rule: Rule) -> float:
        return self.code.added_bits(len(rule), self.covered, self._gained(rule))

    def _uncovered(self, rows: Rows) -> Rows:
        return rows.where((self.times_covered[rows.ids] == 0).nonzero()[0])

    def _tally(self, rows: Rows) -> Floats:
        """The weight of the negatives and of the positives."""
        return np.bincount(self.table.y[rows.ids] == self.target, rows.weights, 2).astype(np.float64, copy=False)

    def _prefix_tallies(self, rows: Rows, rule: Rule) -> Floats:
        tallies = np.empty((2, len(rule)))
        for index, condition in enumerate(rule):
            rows = meeting(self.table, rows, (condition,))
            tallies[:, index] = self._tally(rows)
        return tallies

    def _split(self, rows: Rows) -> tuple[Rows, Rows]:
        """Rows to grow on, and a random third of the positives and of the negatives to prune on."""
        is_positive, is_held = self.table.y[rows.ids] == self.target, np.zeros(len(rows.ids), dtype=bool)
        for places in (is_positive.nonzero()[0], (~is_positive).nonzero()[0]):
            is_held[self.rng.permutation(places)[2::3]] = True
        return rows.where((~is_held).nonzero()[0]), rows.where(is_held.nonzero()[0])


def _best_prefix(rule: Rule, worth: Floats) -> Rule:
    """Ties go to the shortest."""
    return rule and rule[: (worth >= worth.max() - NEAR).argmax() + 1]


def _is_mostly_right(tally: Floats) -> bool:
    return bool(tally[1] > tally[0] + NEAR)


def _cover(table: Table, passes: int, rng: Generator) -> tuple[list[Rule], Floats]:
    """The rules, and the weight of each class that each one takes."""
    rows, totals = table.rows, table.class_counts(table.rows)
    rules, counts = [], []
    for target in totals.round(6).argsort(kind="stable")[:-1].tolist():
        for rule in RuleSet(table, rows, target, rng).learn(passes):
            taken, left = apply_rule(table, rows, rule)
            if taken.any():
                rules.append(rule)
                counts.append(taken)
                rows = left
    return [*rules, ()], np.array([*counts, table.class_counts(rows)])


def fit(sample: Sample, candidates: Sequence[RipperSettings], rng: Generator) -> list[RulesModel]:
    table = Table(sample)

    @cache
    def covered(passes: int) -> tuple[list[Rule], Floats]:
        return _cover(table, passes, deepcopy(rng))  # the same draws, whatever the other candidates are

    return [RulesModel.of(*covered(each.passes), each.smoothing) for each in candidates]


ALGORITHM = Learner(
    name="ripper",
    summary="A short list of ordered if-then rules for the rarer classes (RIPPER, as in Weka's JRip).",
    settings=RipperSettings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
