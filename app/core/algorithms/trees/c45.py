"""C4.5 (Quinlan 1993, with the 1996 treatment of numbers), with the choices that Weka's J48 makes.

Grow by gain ratio, collapse the subtrees that fix no training error, then apply pessimistic pruning. That may put a
leaf in a node's place (subtree replacement), or its largest branch (subtree raising).
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from numpy.random import Generator

from app.core.algorithms.trees.gain_ratio import GainRatioSplitter
from app.core.algorithms.trees.outcomes import LeafOutcomes, class_prior, m_estimate
from app.core.algorithms.trees.pessimistic_error import PRUNING_SLACK, PessimisticEstimator
from app.core.algorithms.trees.settings import confidence_setting, min_leaf_setting, smoothing_setting
from app.core.algorithms.trees.training_set import EPSILON, SplitTest, TrainingSet, WeightedRows
from app.core.algorithms.trees.trampoline import Recursive, trampoline
from app.core.algorithms.trees.tree import LEAF, TreeModel
from app.core.arrays import Floats
from app.core.contract import Learner, Settings, stateless_trainer
from app.core.sample import Sample

MIN_ERRORS_FIXED = 1e-3  # as in J48: a subtree that fixes fewer training errors is collapsed


@dataclass(frozen=True)
class C45Settings(Settings):
    confidence: float = confidence_setting([0.05, 0.25])
    min_leaf: int = min_leaf_setting([10, 2])
    smoothing: float = smoothing_setting()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    counts: Floats  # (classes,)
    errors: float  # of its leaves: on the training rows while growing, and estimated once pruned
    test: SplitTest | None = None  # None for a leaf
    children: dict[int, "Node"] = field(default_factory=dict)  # by branch


def _grow(splitter: GainRatioSplitter, rows: WeightedRows) -> Recursive[Node]:
    counts = splitter.data.class_counts(rows)
    leaf = Node(counts, counts.sum() - counts.max())
    test = splitter.best_test(rows, counts)
    if test is None:
        return leaf
    children = {}
    for branch, branch_rows in splitter.data.partition(rows, test).items():
        children[branch] = yield _grow(splitter, branch_rows)
    errors = sum(child.errors for child in children.values())
    return Node(counts, errors, test, children) if errors < leaf.errors - MIN_ERRORS_FIXED else leaf


@dataclass(frozen=True)
class Pruner:
    data: TrainingSet
    estimator: PessimisticEstimator

    def prune(self, node: Node | None, rows: WeightedRows) -> Recursive[Node]:
        """A pruned copy of the subtree, with the counts of `rows`.

        After subtree raising, rows may take a branch that has no node yet. `node` is then None, and becomes a leaf.
        """
        counts = self.data.class_counts(rows)
        leaf = Node(counts, self.estimator.errors(counts))
        if node is None or node.test is None:
            return leaf
        children = {}
        for branch, branch_rows in self.data.partition(rows, node.test).items():
            children[branch] = yield self.prune(node.children.get(branch), branch_rows)
        if len(children) < 2:
            return leaf

        subtree_errors = sum(child.errors for child in children.values())
        max_errors = subtree_errors + PRUNING_SLACK
        largest = _largest(list(children.values()))
        raised_errors = self._errors_if_raised(largest, rows, max_errors) if largest.test else leaf.errors
        if leaf.errors <= min(subtree_errors, raised_errors) + PRUNING_SLACK:
            return leaf
        if raised_errors <= max_errors:
            raised: Node = yield self.prune(largest, rows)
            return raised
        return Node(counts, subtree_errors, node.test, children)

    def _errors_if_raised(self, subtree: Node, parent_rows: WeightedRows, max_errors: float) -> float:
        """The subtree's estimated errors on all of its parent's rows. It may stop counting above `max_errors`."""
        # More rows only add errors, unless they shift the shares in which missing values are divided.
        can_only_rise = not self.data.has_missing.any()
        errors = subtree.errors
        stack: list[tuple[Node | None, WeightedRows]] = [(subtree, parent_rows)]
        while stack and not (can_only_rise and errors > max_errors):
            node, rows = stack.pop()
            counts = self.data.class_counts(rows)
            if node is None or node.test is None:
                errors += self.estimator.errors(counts) - (node.errors if node else 0)
            elif counts.tolist() != node.counts.tolist():  # some new row came this way
                branches = self.data.partition(rows, node.test)
                stack += [(node.children.get(branch), branch_rows) for branch, branch_rows in branches.items()]
        return errors


def _largest(nodes: list[Node]) -> Node:
    """The node with the most weight. Ties go to the last."""
    weights = [sum(node.counts.tolist()) for node in nodes]
    min_weight = max(weights) - EPSILON
    return [node for node, weight in zip(nodes, weights, strict=True) if weight >= min_weight][-1]


def _to_model(root: Node, smoothing: float) -> TreeModel:
    """Lays the nodes out breadth first, and smooths their class shares."""
    nodes = [root]
    parent_ids = [-1]
    branches = [0]
    for index, node in enumerate(nodes):  # the list grows as it is read
        nodes += node.children.values()
        parent_ids += [index] * len(node.children)
        branches += node.children.keys()
    parents = np.array(parent_ids)
    counts = np.array([node.counts for node in nodes])
    weights = counts.sum(axis=1)
    shares = weights / np.bincount(parents + 1, weights)[parents + 1]  # of the weight of a node and its siblings

    # Level by level, a node's prior is its parent's estimate. The root's parent, -1, is an extra last row.
    estimates = np.tile(class_prior(root.counts), (len(nodes) + 1, 1))
    start = 0
    while start < len(nodes):
        level = slice(start, int(parents.searchsorted(start)))
        estimates[level] = m_estimate(counts[level], estimates[parents[level]], smoothing)
        start = level.stop

    tests = [node.test or SplitTest(LEAF) for node in nodes]
    features, thresholds = map(np.array, zip(*tests, strict=True))
    outcomes = LeafOutcomes.of(counts, estimates[:-1], root.counts)
    return TreeModel(features, thresholds, parents, np.array(branches), shares, outcomes)


def fit(sample: Sample, candidates: Sequence[C45Settings], rng: Generator) -> list[TreeModel]:
    """Candidates share a grown tree, or a pruned one, where their settings allow."""
    data = TrainingSet(sample)

    @cache
    def grown(min_leaf: int) -> Node:
        return trampoline(_grow(GainRatioSplitter(data, min_leaf), data.rows))

    @cache
    def pruned(min_leaf: int, confidence: float) -> Node:
        return trampoline(Pruner(data, PessimisticEstimator(confidence)).prune(grown(min_leaf), data.rows))

    return [_to_model(pruned(settings.min_leaf, settings.confidence), settings.smoothing) for settings in candidates]


ALGORITHM = Learner(
    name="c45",
    summary="One pruned decision tree that can be read in full (C4.5, as in Weka's J48).",
    settings=C45Settings,
    tasks=("classification",),
    trainer=stateless_trainer(fit),
)
