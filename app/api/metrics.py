"""Prometheus metrics."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from app.registry.documents.monitor import Monitor
from app.registry.orm import JobStatus
from app.registry.registry import Registry
from app.registry.snapshot import ModelKey

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)
MONITOR_GAUGES = {  # a description, then any labels besides `model` and `window`
    "events": ["Events in the window."],
    "labelled": ["Labelled events in the window."],
    "metric": ["A metric on the labelled events.", "metric"],
    "outcome": ["A figure of the decisions' outcome.", "figure"],
    "estimated_share": ["The share of the fraud in those that is estimated."],
    "score_drifted": ["1 if the score has drifted."],
    "psi": ["A feature's population stability index.", "feature"],
    "drifted": ["1 if the feature has drifted.", "feature"],
    "score_psi": ["The score's population stability index."],
}


class Metrics:
    def __init__(self, registry: Registry) -> None:
        self._collectors = CollectorRegistry()
        self._collectors.register(_DatabaseCollector(registry))
        in_process: CollectorRegistry | None = self._collectors
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # several API processes add up through files
            MultiProcessCollector(self._collectors)
            in_process = None
        seconds = Histogram(
            "oddsmith_request_seconds",
            "The time taken to answer requests.",
            ["method", "route", "status"],
            registry=in_process,
            buckets=BUCKETS,
        )
        rows = Counter("oddsmith_predictions", "Rows scored.", ["model", "version"], registry=in_process)
        decisions = Counter(
            "oddsmith_decisions", "Decisions made.", ["model", "version", "decision"], registry=in_process
        )
        # Binding labels costs more than counting, so each set is bound once.
        self.requests: Callable[[str, str, int], Histogram] = cache(seconds.labels)
        self.predictions: Callable[[ModelKey], Counter] = cache(lambda model: rows.labels(model.name, model.version))
        self.decisions: Callable[[ModelKey, str], Counter] = cache(
            lambda model, decision: decisions.labels(model.name, model.version, decision)
        )

    def exposition(self) -> bytes:
        return generate_latest(self._collectors)


class _DatabaseCollector(Collector):
    """The gauges that are read from the registry's database at each scrape."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def collect(self) -> Iterator[GaugeMetricFamily]:
        jobs = GaugeMetricFamily("oddsmith_jobs", "Training jobs by status.", labels=["status"])
        for status in get_args(JobStatus):
            jobs.add_metric([status], self._registry.jobs.count(status))
        gauges = {
            name: GaugeMetricFamily(f"oddsmith_monitor_{name}", description, labels=["model", "window", *labels])
            for name, (description, *labels) in MONITOR_GAUGES.items()
        }
        for snapshot in self._registry.policies.monitor_snapshots():
            for window, monitor in snapshot.windows.items():
                for name, labels, value in _monitor_samples(monitor):
                    if value is not None:
                        gauges[name].add_metric([snapshot.model, window, *labels], value)
        yield from (jobs, *gauges.values())


def _monitor_samples(monitor: Monitor) -> Iterator[tuple[str, list[str], float | None]]:
    yield "events", [], monitor.events
    yield "labelled", [], monitor.labelled
    for name, metric in monitor.metrics.items():
        yield "metric", [name], metric.value
    yield "estimated_share", [], monitor.estimated_share
    for name, value in monitor.outcome.model_dump(exclude={"estimated"}).items() if monitor.outcome else ():
        yield "outcome", [name], value
    for column in monitor.drift:
        yield "psi", [column.feature], column.psi
        yield "drifted", [column.feature], column.drifted
    if monitor.score_drift:
        yield "score_psi", [], monitor.score_drift.psi
        yield "score_drifted", [], monitor.score_drift.drifted
