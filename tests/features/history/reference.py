"""History features by brute force, straight from their definition.

An event is a dict with an `id`, a `time`, an `amount`, its entities' columns, and maybe `fraud` and `known_at`.
"""

from app.features.history.names import parse_feature


def expected(names, entities, row, others, delay):
    """The features of `row`. `others` are the events in their order of arrival, and may hold the row itself."""
    arrival = next((number for number, event in enumerate(others) if event["id"] == row["id"]), len(others))
    before = [event for number, event in enumerate(others) if (event["time"], number) < (row["time"], arrival)]
    before.sort(key=lambda event: event["time"])
    return [_value(parse_feature(name, entities), row, before, delay) for name in names]


def _value(feature, row, before, delay):
    columns = feature.entity.split("+")
    if any(row[column] is None for column in columns):
        return None
    now = row["time"]
    own = [event for event in before if all(event[column] == row[column] for column in columns)]
    recent = [event for event in own if event["time"] > now - feature.window]
    amounts = [event["amount"] for event in recent if event["amount"] is not None]
    mean = round(sum(amounts), 6) / len(amounts) if amounts else None
    old = [event for event in own if event["time"] <= now - delay and event["time"] < now]
    known = [bool(event.get("fraud")) and (event.get("known_at") or 0) <= now for event in old]
    labels = [fraud for event, fraud in zip(old, known, strict=True) if event["time"] > now - delay - feature.window]
    fraud_times = [event["time"] for event, fraud in zip(old, known, strict=True) if fraud]
    good_times = [event["time"] for event, fraud in zip(old, known, strict=True) if not fraud]
    return {
        "count": len(recent),
        "sum": sum(amounts),
        "mean": mean,
        "ratio": row["amount"] / mean if mean and row["amount"] is not None else None,
        "since_last": now - own[-1]["time"] if own else None,
        "since_first": now - own[0]["time"] if own else None,
        "frauds": sum(labels),
        "fraud_rate": sum(labels) / len(labels) if labels else None,
        "since_fraud": now - fraud_times[-1] if fraud_times else None,
        "since_good": now - good_times[-1] if good_times else None,
        "fraud_streak": [*reversed(known), False].index(False),
        "distinct": len({event.get(feature.column) for event in recent} - {None}),
    }[feature.kind]
