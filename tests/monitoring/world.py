"""Simulated payments whose truth is known, and what a policy's decisions on them really cost."""

import numpy as np

COSTS = {"amount_column": "amount", "false_decline_cost": 25}
DAY = 86_400
START = 1_750_032_000  # a midnight


def payments(count, seed):
    """About 4% are fraud. A third of that looks like any other payment."""
    rng = np.random.default_rng(seed)
    y = rng.random(count) < 0.04
    is_plain = y & (rng.random(count) < 2 / 3)
    columns = {name: (rng.normal(size=count) + shift * is_plain).round(3) for name, shift in (("a", 3), ("b", 2))}
    return columns | {"amount": rng.lognormal(3.5, 0.6, count).round(2), "y": y.astype(int)}


def rows_of(columns, prefix="e"):
    """Each (event id, row), without the label."""
    names = [name for name in columns if name != "y"]
    values = zip(*(np.asarray(columns[name]).tolist() for name in names), strict=True)
    return [(f"{prefix}{number}", dict(zip(names, row, strict=True))) for number, row in enumerate(values)]


def true_cost(is_declined, columns):
    return np.where(
        is_declined, COSTS["false_decline_cost"] * (1 - columns["y"]), columns["amount"] * columns["y"]
    ).sum()


def cost_of_version(server, ref, columns):
    """By the least expected cost, as a policy of `COSTS` decides."""
    rows = [row for _, row in rows_of(columns)]
    scores = np.concatenate([server.scores(ref, rows[start : start + 10_000]) for start in range(0, len(rows), 10_000)])
    return true_cost(scores * columns["amount"] > (1 - scores) * COSTS["false_decline_cost"], columns)


def replay(server, model, columns, prefix="e", at=None):
    """Decides the payments. Returns their ids, their scores, and which were declined."""
    rows = rows_of(columns, prefix)
    answers = server.decide_all(model, rows, at=None if at is None else dict(zip(dict(rows), at.tolist(), strict=True)))
    ids = np.array([event_id for event_id, _ in rows])
    scores = np.array([answers[event_id]["score"] for event_id in ids])
    return ids, scores, np.array([answers[event_id]["decision"] == "decline" for event_id in ids])


def post_labels(server, model, ids, y, is_labelled):
    server.label(model, dict(zip(ids[is_labelled].tolist(), y[is_labelled].tolist(), strict=True)))
