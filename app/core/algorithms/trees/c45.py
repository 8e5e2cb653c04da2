"""C4.5 (Quinlan 1993, with the 1996 treatment of numbers), with the choices that Weka's J48 makes.

Grow by gain ratio, collapse the subtrees that fix no training error, then prune by estimated errors. Pruning
may replace a node with a leaf, or raise its heaviest branch into its place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.gain_ratio import Chooser
from app.core.algorithms.trees.nesting import Step, run
from app.core.algorithms.trees.outcomes import Outcomes, overall_shares, smoothed
from app.core.algorithms.trees.pessimistic_error import SLACK, Pessimist
from app.core.algorithms.trees.settings import confidence_setting, min_leaf_setting, smoothing_setting
from app.core.algorithms.trees.table import NEAR, Rows, Table, Test
from app.core.algorithms.trees.tree import LEAF, TreeModel
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, stateless_trainer
from app.core.sample import Sample

MIN_ERRORS_FIXED = 1e-3


@dataclass(frozen=True)
class C45Settings(Settings):
    confidence: float = confidence_setting([0.05, 0.25])
    min_leaf: int = min_leaf_setting([10, 2])
    smoothing: float = smoothing_setting()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    counts: Floats
    errors: float  # of its leaves: on the training rows while growing, and estimated once pruned
    test: Test | None = None
    children: dict[int, "Node"] = field(default_factory=dict)


def _grow(chooser: Chooser, rows: Rows) -> Step[Node]:
    counts = chooser.table.class_counts(rows)
    leaf = Node(counts, counts.sum() - counts.max())
    if (test := chooser.choose(rows, counts)) is None:
        return leaf
    children = {}
    for code, branch in chooser.table.divide(rows, test).items():
        children[code] = yield _grow(chooser, branch)
    errors = sum(child.errors for child in children.values())
    return Node(counts, errors, test, children) if errors < leaf.errors - MIN_ERRORS_FIXED else leaf


@dataclass(frozen=True)
class Pruner:
    table: Table
    pessimist: Pessimist

    def prune(self, node: Node | None, rows: Rows) -> Step[Node]:
        """A pruned copy that counts `rows`. After raising, they may take branches that have no node yet."""
        counts = self.table.class_counts(rows)
        leaf = Node(counts, self.pessimist.errors(counts))
        if node is None or node.test is None:
            return leaf
        children = {}
        for code, branch in self.table.divide(rows, node.test).items():
            children[code] = yield self.prune(node.children.get(code), branch)
        if len(children) < 2:
            return leaf
        errors = sum(child.errors for child in children.values())
        heaviest = _heaviest(list(children.values()))
        raised = self._errors_if_raised(heaviest, rows, errors + SLACK) if heaviest.test else leaf.errors
        if leaf.errors <= min(errors, raised) + SLACK:
            return leaf
        if raised <= errors + SLACK:
            pruned: Node = yield self.prune(heaviest, rows)
            return pruned
        return Node(counts, errors, node.test, children)

    def _errors_if_raised(self, top: Node, all_rows: Rows, limit: float) -> float:
        """The estimate for `top` once all rows go through it. It is exact only up to `limit`."""
        # More rows only add errors, unless they shift the shares in which missing values are divided.
        can_only_rise = not self.table.has_missing.any()
        errors = top.errors
        waiting: list[tuple[Node | None, Rows]] = [(top, all_rows)]
        while waiting and not (can_only_rise and errors > limit):
            node, rows = waiting.pop()
            counts = self.table.class_counts(rows)
            if node is None or node.test is None:
                errors += self.pessimist.errors(counts) - (node.errors if node else 0)
            elif counts.tolist() != node.counts.tolist():  # some new row came this way
                branches = self.table.divide(rows, node.test)
                waiting += [(node.children.get(code), branch) for code, branch in branches.items()]
        return errors


def _heaviest(nodes: list[Node]) -> Node:
    """Ties go to the last."""
    weights = [sum(node.counts.tolist()) for node in nodes]
    enough = max(weights) - NEAR
    return [node for node, weight in zip(nodes, weights, strict=True) if weight >= enough][-1]


def _flatten(root: Node, smoothing: float) -> TreeModel:
    nodes, parents, branches = [root], [-1], [0]
    for index, node in enumerate(nodes):
        nodes += node.children.values()
        parents += [index] * len(node.children)
        branches += node.children
    tests = [node.test or Test(LEAF) for node in nodes]
    counts, above = np.array([node.counts for node in nodes]), np.array(parents)
    weights = counts.sum(axis=1)
    shares = weights / np.bincount(above + 1, weights)[above + 1]

    # Each level leans on the estimates of the level above. The root's parent is the last row.
    estimates = np.tile(overall_shares(root.counts), (len(nodes) + 1, 1))
    start = 0
    while start < len(nodes):
        level = slice(start, int(above.searchsorted(start)))
        estimates[level] = smoothed(counts[level], estimates[above[level]], smoothing)
        start = level.stop
    features, thresholds = map(np.array, zip(*tests, strict=True))
    outcomes = Outcomes.of(counts, estimates[:-1], root.counts)
    return TreeModel(features, thresholds, above, np.array(branches), shares, outcomes)


def fit(sample: Sample, candidates: Sequence[C45Settings], rng: Generator) -> list[TreeModel]:
    table = Table(sample)

    @cache
    def grown(min_leaf: int) -> Node:
        return run(_grow(Chooser(table, min_leaf), table.rows))

    @cache
    def pruned(min_leaf: int, confidence: float) -> Node:
        return run(Pruner(table, Pessimist(confidence)).prune(grown(min_leaf), table.rows))

    return [_flatten(pruned(each.min_leaf, each.confidence), each.smoothing) for each in candidates]


ALGORITHM = Learner(
    name="c45",
    summary="One pruned decision tree that can be read in full (C4.5, as in Weka's J48).",
    settings=C45Settings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
