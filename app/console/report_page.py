"""Gathers what a version's report page shows. Charts are drawn once, since a version never changes.

The modules that draw are imported late, so that a process which only scores never loads matplotlib.
"""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from app.core.terms import Explanation
from app.decisions.cost_curve import cost_curves
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.boundary import Boundary
from app.reports.explanation import explanation_of
from app.reports.verdict import verdict, verdict_kind

if TYPE_CHECKING:
    from app.console.charts.report import Chart

MAX_TREE_NODES = 60


def report_context(model: ModelVersion, registry: Registry) -> dict[str, Any]:
    report = model.report
    ref = f"{model.name}@{model.version}"
    policy = registry.policies.in_force(ref)
    explanation = explanation_of(model.file, registry.files)
    return {
        "model": model,
        "report": report,
        "verdict": verdict(report),
        "verdict_kind": verdict_kind(report),
        "policy": policy,
        "charts": _charts(ref, policy and policy.number, registry),
        "explanation": explanation,
        "shown_nodes": _top_of_tree(explanation.get("tree", [])),
    }


def boundary_picture(grid: Boundary) -> Markup:
    from app.console.charts.boundary import boundary_svg

    return boundary_svg(grid)


@lru_cache(maxsize=16)
def _charts(ref: str, policy_number: int | None, registry: Registry) -> list["Chart"]:
    """`policy_number` is only part of the cache's key: the cost curve changes with the policy."""
    from app.console.charts.report import report_charts

    model = registry.models.get(ref)
    return report_charts(model.report, cost_curves(model, registry.policies.in_force(ref), registry))


def _top_of_tree(nodes: list[Explanation]) -> set[int]:
    """The ids of the nodes with the most rows. They form a tree, since no node has more rows than its parent."""
    return {node["id"] for node in sorted(nodes, key=lambda node: -node["rows"])[:MAX_TREE_NODES]}
