"""Mixed load while models are trained, promoted and rolled back. `soak:60` runs for that many seconds, not 600."""

import math
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.tables import header, row
from tests.samples import payments
from tests.service import Server, csv_text, succeeded

ROW, SLICES = {"z": 640.0, "a": 3}, 10


class Soak:
    def __init__(self, server):
        self.server, self.statuses, self.numbers = server, Counter(), count()
        self.algorithms = cycle(["logistic", "boosting", "naive_bayes", "c45", "forest"])
        self.answers, self.changes, self.scores = [], [], {}
        server.event_hooks = {"response": [lambda response: self.statuses.update([response.status_code])]}
        self.point_to(self.train(), began=0)
        server.set_policy("m", review_at=0.4, decline_at=0.8)

    def train(self):
        dataset = self.server.upload(payments(5000, seed=next(self.numbers)))
        version = succeeded(self.server.try_train(dataset, name="m", algorithm=next(self.algorithms)))["version"]
        [self.scores[version]] = self.server.scores(f"m@{version}", [ROW])
        self.server.delete(f"/v1/datasets/{dataset}")
        return version

    def point_to(self, version, began=None):
        began = time.monotonic() if began is None else began
        succeeded(self.server.put("/v1/models/m/aliases/live", json={"version": version}))
        self.changes.append((began, time.monotonic(), version))

    def retrain(self):
        previous, version = self.changes[-1][2], self.train()
        succeeded(self.server.put("/v1/models/m/aliases/challenger", json={"version": version}))
        for live in (version, previous, version):
            time.sleep(0.3)
            self.point_to(live)

    def predict(self, rows=1):
        began, answer = time.monotonic(), succeeded(self.server.try_predict("m", [ROW] * rows))
        self.answers.append((began, time.monotonic(), answer["version"], answer["predictions"][-1]["score"]))

    def decide(self):
        began, answer = time.monotonic(), self.server.decide("m", number := next(self.numbers), ROW)
        self.answers.append((began, time.monotonic(), answer["version"], answer["score"]))
        if number % 20 == 0:
            self.server.label("m", {number: int(number % 60 == 0)})

    def look(self):
        self.predict(rows=1000)
        self.server.post("/v1/models/m/predict-file", content=csv_text(payments(20_000)))
        for path in ("/v1/models/m/report.html", "/v1/models/m/monitor?window=1m", "/console/models/m", "/metrics"):
            self.server.get(path)
        time.sleep(1)

    def wrong_answers(self):
        """A version may answer from the start of its promotion until the next one has returned."""
        spans = defaultdict(list)
        for (began, _, version), (_, ended, _) in zip(self.changes, [*self.changes[1:], (0, math.inf, 0)], strict=True):
            spans[version].append((began, ended))
        return sum(
            not any(start <= ended and began <= end for start, end in spans[version])
            or not math.isclose(score, self.scores[version], rel_tol=1e-6)
            for began, ended, version, score in self.answers
        )


def main(word):
    seconds = float(word or 600)
    with TemporaryDirectory() as folder, Server(Path(folder), admin_key="benchmark") as server:
        soak, deadline, megabytes = Soak(server), time.monotonic() + seconds, []

        def repeat(action):
            while time.monotonic() < deadline:
                action()

        with ThreadPoolExecutor(6) as pool:
            loads = [pool.submit(repeat, own) for own in (soak.retrain, soak.look, *[soak.predict, soak.decide] * 2)]
            for _ in range(SLICES):
                time.sleep(seconds / SLICES)
                processes = psutil.Process(server.process.pid), server.worker(), *server.worker().children()
                megabytes.append([process.memory_info().rss >> 20 for process in processes])
        for load in loads:
            load.result()
    header("Process", f"MB after each {seconds / SLICES:g} s")
    for name, sizes in zip(["API", "worker", "training"], zip(*megabytes, strict=True), strict=True):
        row(name, ", ".join(map(str, sizes)))
    print(f"\nAnswers by status: {dict(soak.statuses)}. {len(soak.scores)} versions, {len(soak.changes)} promotions.")
    print(f"Wrong version or score: {soak.wrong_answers()} of {len(soak.answers):,}.")
