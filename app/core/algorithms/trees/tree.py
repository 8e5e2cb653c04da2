"""A fitted tree, as arrays over its nodes in breadth-first order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.algorithms.trees.conditions import Condition, condition_text, outcome_text
from app.core.algorithms.trees.outcomes import Assignments, LeafOutcomes
from app.core.algorithms.trees.training_set import SplitTest
from app.core.arrays import Bools, Floats, Ints
from app.core.contract import Model
from app.core.terms import Explanation, Vocabulary

LEAF = -1
MAX_ROWS_ONE_BY_ONE = 24  # up to here, plain Python beats NumPy's overhead
MAX_INDENT = 40  # deeper nodes show their depth as a number, so that the text grows no faster than the tree
MISSING_VALUES = (
    "A row that lacks a tested value goes down every branch, each in the share `if_missing`. Its label is the "
    "class with the greatest sum of share times `frequencies` over the nodes where it ends. A level without a "
    "branch ends at the node that tests it."
)


@dataclass(frozen=True, eq=False)
class TreeModel(Model, tag="tree"):
    features: Ints  # what each node tests, or LEAF
    thresholds: Floats  # NaN unless that is a number
    parents: Ints  # -1 for the root
    branches: Ints  # the branch of its parent's test that leads to each node
    shares: Floats  # how much of a row follows that branch when the value is missing
    outcomes: LeafOutcomes

    def predict(self, x: Floats) -> Floats:
        if len(x) <= MAX_ROWS_ONE_BY_ONE:
            nodes = [self._walk(row) for row in x.tolist()]
            if None not in nodes:
                return self.outcomes.probabilities.take(np.array(nodes, dtype=np.intp), axis=0)
        batches = self.outcomes.batches(x)
        return np.concatenate([self.outcomes.predict(self._route(batch), len(batch)) for batch in batches])

    @cached_property
    def _first_children(self) -> Ints:
        """Shaped (nodes + 1,). A node's children run from its entry up to the next node's."""
        return self.parents.searchsorted(np.arange(len(self.parents) + 1))

    @cached_property
    def _edge_keys(self) -> Ints:
        """Each node's parent and branch packed into one key. They ascend, so a binary search finds a child."""
        return (self.parents.astype(np.int64) << 32) + self.branches

    @cached_property
    def _nodes(self) -> list[tuple[int, float, dict[float, int]]]:
        """Each node's feature, threshold and children by branch, as plain Python values."""
        children: list[dict[float, int]] = [{} for _ in self.parents]
        for node in range(1, len(children)):
            children[self.parents[node]][int(self.branches[node])] = node
        return list(zip(self.features.tolist(), self.thresholds.tolist(), children, strict=True))

    def _walk(self, row: list[float]) -> int | None:
        """The node where the row ends, or None if a missing value divides it."""
        nodes = self._nodes
        node = 0
        while True:
            feature, threshold, children = nodes[node]
            if feature == LEAF:
                return node
            value = row[feature]
            if math.isnan(value):
                return None
            child = children.get(value if math.isnan(threshold) else value > threshold)
            if child is None:
                return node
            node = child

    def _route(self, x: Floats) -> Assignments:
        """The nodes where the rows end. All rows move down together, a level at a time."""
        flat_x = x.ravel()
        active = Assignments(np.arange(len(x)), np.zeros(len(x), np.intp), np.ones(len(x)))
        finished = []
        while True:
            rows, nodes, shares = active
            features = self.features[nodes]
            values = flat_x[rows * x.shape[1] + features]  # what is read at a leaf is not used
            is_inner = features != LEAF
            is_missing = np.isnan(values)
            is_divided = is_inner & is_missing
            children = self._children(nodes, values, is_inner & ~is_missing)
            ending = ((children < 0) & ~is_divided).nonzero()[0]
            moving = (children >= 0).nonzero()[0]
            finished.append(Assignments(rows[ending], nodes[ending], shares[ending]))
            active = Assignments(rows[moving], children[moving], shares[moving])
            if is_divided.any():
                fractions = self._to_all_children(rows[is_divided], nodes[is_divided], shares[is_divided])
                active = Assignments.concatenate([active, fractions])
            if not len(active.rows):
                return Assignments.concatenate(finished)

    def _children(self, nodes: Ints, values: Floats, is_tested: Bools) -> Ints:
        """The child that each value leads to, or -1 where it is not tested or its level has no branch."""
        thresholds = self.thresholds[nodes]
        children = np.where(is_tested, self._first_children[nodes] + (values > thresholds), -1)
        categorical = (is_tested & np.isnan(thresholds)).nonzero()[0]
        if len(categorical):
            keys = (nodes[categorical].astype(np.int64) << 32) + values[categorical].astype(np.int64)
            found = self._edge_keys.searchsorted(keys)
            children[categorical] = np.where(self._edge_keys.take(found, mode="clip") == keys, found, -1)
        return children

    def _to_all_children(self, rows: Ints, nodes: Ints, shares: Floats) -> Assignments:
        """Divides each row among its node's children, in the shares that the training rows took."""
        first_children = self._first_children[nodes]
        n_children = self._first_children[nodes + 1] - first_children
        children = np.arange(n_children.sum()) + (first_children - n_children.cumsum() + n_children).repeat(n_children)
        return Assignments(rows.repeat(n_children), children, shares.repeat(n_children) * self.shares[children])

    def explain(self, terms: Vocabulary) -> Explanation:
        outcomes = self.outcomes.describe(terms, self.outcomes.counts[0].sum())
        nodes = [
            {"id": node, "condition": self._condition(node, terms), "children": list(children.values())} | outcome
            for node, ((_, _, children), outcome) in enumerate(zip(self._nodes, outcomes, strict=True))
        ]
        notes = {"missing_values": MISSING_VALUES, "tie_order": self.outcomes.tie_order(terms)}
        return {"tree": nodes, **notes, "text": f"{_outline(nodes)}\n\n{MISSING_VALUES}"}

    def _condition(self, node: int, terms: Vocabulary) -> Explanation | None:
        """The condition that leads to a node from its parent. The root has none."""
        if node == 0:
            return None
        feature, threshold, _ = self._nodes[self.parents[node]]
        condition = Condition.of(SplitTest(feature, threshold), int(self.branches[node]), float(self.shares[node]))
        return condition.describe(terms)


def _outline(nodes: list[Explanation]) -> str:
    """The tree as indented text, depth first."""
    lines = []
    stack = [(child, 0) for child in reversed(nodes[0]["children"])]
    while stack:
        index, depth = stack.pop()
        node = nodes[index]
        indent = "|   " * min(depth, MAX_INDENT) + (f"[depth {depth}] " if depth > MAX_INDENT else "")
        outcome = "" if node["children"] else f": {outcome_text(node)}"
        lines.append(indent + condition_text(node["condition"]) + outcome)
        stack += [(child, depth + 1) for child in reversed(node["children"])]
    return "\n".join(lines) or f"ALWAYS {outcome_text(nodes[0])}"
