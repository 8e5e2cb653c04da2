"""Prometheus metrics."""

import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from app.registry.directory import Entry
from app.registry.jobs import Jobs
from app.registry.tables import JobStatus

BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)


class Metrics:
    def __init__(self, jobs: Jobs) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_JobCounts(jobs))
        own: CollectorRegistry | None = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # several API processes add up through files
            MultiProcessCollector(self._registry)
            own = None
        seconds = Histogram(
            "oddsmith_request_seconds",
            "The time taken to answer requests.",
            ["method", "route", "status"],
            registry=own,
            buckets=BUCKETS,
        )
        rows = Counter("oddsmith_predictions", "Rows scored.", ["model", "version"], registry=own)
        # Binding labels costs more than counting, so each set is bound once.
        self.requests: Callable[[str, str, int], Histogram] = cache(seconds.labels)
        self.predictions: Callable[[Entry], Counter] = cache(lambda entry: rows.labels(entry.name, entry.version))

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


class _JobCounts(Collector):
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("oddsmith_jobs", "Training jobs by status.", labels=["status"])
        for status in get_args(JobStatus):
            gauge.add_metric([status], self._jobs.count(status))
        yield gauge
