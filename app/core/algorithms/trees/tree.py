"""A fitted tree, as arrays over its nodes in breadth-first order."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.algorithms.trees.conditions import Condition, condition_text, outcome_text
from app.core.algorithms.trees.outcomes import Arrivals, Outcomes
from app.core.algorithms.trees.table import Test
from app.core.arrays import Bools, Floats, Ints
from app.core.contract import Model
from app.core.terms import Explanation, Terms

LEAF = -1
FEW_ROWS = 24  # up to here, plain Python beats NumPy's overhead
DEEPEST_INDENT = 40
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
    outcomes: Outcomes

    def predict(self, x: Floats) -> Floats:
        if len(x) <= FEW_ROWS and None not in (ends := [self._end(row) for row in x.tolist()]):
            return self.outcomes.probabilities.take(np.array(ends, dtype=np.intp), axis=0)
        return np.concatenate([self.outcomes.blend(self._route(part), len(part)) for part in self.outcomes.batches(x)])

    @cached_property
    def _first_children(self) -> Ints:
        """A node's children run up to the next node's first."""
        return self.parents.searchsorted(np.arange(len(self.parents) + 1))

    @cached_property
    def _edges(self) -> Ints:
        """Each node's parent and branch as one ascending key."""
        return (self.parents.astype(np.int64) << 32) + self.branches

    @cached_property
    def _nodes(self) -> list[tuple[int, float, dict[float, int]]]:
        children: list[dict[float, int]] = [{} for _ in self.parents]
        for node in range(1, len(children)):
            children[self.parents[node]][int(self.branches[node])] = node
        return list(zip(self.features.tolist(), self.thresholds.tolist(), children, strict=True))

    def _end(self, row: list[float]) -> int | None:
        """None if a missing value divides the row."""
        nodes, node = self._nodes, 0
        while True:
            feature, threshold, children = nodes[node]
            if feature == LEAF:
                return node
            if math.isnan(value := row[feature]):
                return None
            if (child := children.get(value if math.isnan(threshold) else value > threshold)) is None:
                return node
            node = child

    def _route(self, x: Floats) -> Arrivals:
        """Moves all rows down together, a level at a time."""
        rows, nodes, shares = Arrivals(np.arange(len(x)), np.zeros(len(x), np.intp), np.ones(len(x)))
        cells, arrivals = x.ravel(), []
        while True:
            features = self.features[nodes]
            values = cells[rows * x.shape[1] + features]
            is_inner, is_missing = features != LEAF, np.isnan(values)
            children = self._children(nodes, values, is_inner & ~is_missing)
            is_divided = is_inner & is_missing
            ending, moving = ((children < 0) & ~is_divided).nonzero()[0], (children >= 0).nonzero()[0]
            arrivals.append(Arrivals(rows[ending], nodes[ending], shares[ending]))
            onward = Arrivals(rows[moving], children[moving], shares[moving])
            if is_divided.any():
                onward = Arrivals.joined([onward, self._fan(rows[is_divided], nodes[is_divided], shares[is_divided])])
            rows, nodes, shares = onward
            if not len(rows):
                return Arrivals.joined(arrivals)

    def _children(self, nodes: Ints, values: Floats, is_tested: Bools) -> Ints:
        """Where each value leads, or -1."""
        thresholds = self.thresholds[nodes]
        children = np.where(is_tested, self._first_children[nodes] + (values > thresholds), -1)
        if len(levels := (is_tested & np.isnan(thresholds)).nonzero()[0]):
            edges = (nodes[levels].astype(np.int64) << 32) + values[levels].astype(np.int64)
            found = self._edges.searchsorted(edges)
            children[levels] = np.where(self._edges.take(found, mode="clip") == edges, found, -1)
        return children

    def _fan(self, rows: Ints, nodes: Ints, shares: Floats) -> Arrivals:
        firsts = self._first_children[nodes]
        widths = self._first_children[nodes + 1] - firsts
        children = np.arange(widths.sum()) + (firsts - widths.cumsum() + widths).repeat(widths)
        return Arrivals(rows.repeat(widths), children, shares.repeat(widths) * self.shares[children])

    def explain(self, terms: Terms) -> Explanation:
        outcomes = self.outcomes.describe(terms, self.outcomes.counts[0].sum())
        nodes = [
            {"id": node, "condition": self._condition(node, terms), "children": list(children.values())} | outcome
            for node, ((_, _, children), outcome) in enumerate(zip(self._nodes, outcomes, strict=True))
        ]
        notes = {"missing_values": MISSING_VALUES, "tie_order": self.outcomes.tie_order(terms)}
        return {"tree": nodes, **notes, "text": f"{_outline(nodes)}\n\n{MISSING_VALUES}"}

    def _condition(self, node: int, terms: Terms) -> Explanation | None:
        if not node:
            return None
        test = Test(*self._nodes[self.parents[node]][:2])
        return Condition.of(test, int(self.branches[node]), float(self.shares[node])).describe(terms)


def _outline(nodes: list[Explanation]) -> str:
    lines, waiting = [], [(child, 0) for child in reversed(nodes[0]["children"])]
    while waiting:
        index, depth = waiting.pop()
        node = nodes[index]
        indent = "|   " * min(depth, DEEPEST_INDENT) + (f"[depth {depth}] " if depth > DEEPEST_INDENT else "")
        lines.append(
            indent + condition_text(node["condition"]) + ("" if node["children"] else f": {outcome_text(node)}")
        )
        waiting += [(child, depth + 1) for child in reversed(node["children"])]
    return "\n".join(lines) or f"ALWAYS {outcome_text(nodes[0])}"
