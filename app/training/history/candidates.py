"""Which history features a log is long enough for, and how much of its start only warms their windows up.

A count or a sum over a window that reaches before the log's start is too low, and a model that learns from those
fails on full windows. An average is only less certain there, so it needs no full window.

The time since something can be no longer than the log is old, so it would serve a model as a clock, and outgrow all
that it was trained on. It is capped at the warm-up, which every training row can look back over.
"""

from collections.abc import Iterable, Sequence

from app.features.history.names import NEED_AMOUNT, NEED_LABELS, WINDOWLESS, Feature, Kind
from app.registry.documents.validation import parse_duration

WINDOWS = ("1h", "1d", "7d", "30d")
WINDOWED: tuple[Kind, ...] = ("count", "sum", "mean", "ratio", "frauds", "fraud_rate")
AVERAGES: tuple[Kind, ...] = ("mean", "ratio", "fraud_rate")
CAPPED: tuple[Kind, ...] = ("since_last", "since_first", "since_fraud")
MAX_WARM_UP_SHARE = 1 / 4  # of the log. More allows longer windows, and leaves fewer rows to learn from
MIN_LABEL_WINDOW_SHARE = 1 / 7  # of the delay. Labels tell so much that the warm-up always leaves them this


def generate_candidates(entities: Sequence[str], has_amount: bool, delay: float, span: float) -> list[Feature]:
    """For a log of `span` seconds."""
    max_warm_up = longest_warm_up(delay, span)
    candidates = []
    for entity in entities:
        for kind in WINDOWED:
            for window in WINDOWS if has_amount or kind not in NEED_AMOUNT else ():
                feature = Feature(f"{entity}.{kind}.{window}", entity, kind, parse_duration(window) or 0)
                if _reach(feature, delay) <= (span if kind in AVERAGES else max_warm_up):
                    candidates.append(feature)
        candidates += [Feature(f"{entity}.{kind}", entity, kind) for kind in WINDOWLESS]
    return candidates


def longest_warm_up(delay: float, span: float) -> float:
    return max(MAX_WARM_UP_SHARE * span, delay + MIN_LABEL_WINDOW_SHARE * delay)


def warm_up_seconds(features: Iterable[Feature], delay: float, span: float) -> float:
    """Counts and sums get their whole window. The others get up to the longest usual one, if the log can spare it."""
    spare = longest_warm_up(delay, span)
    longest = parse_duration(WINDOWS[-1]) or 0
    needs = []
    for feature in features:
        if feature.kind in WINDOWLESS:
            needs.append(min(_reach(feature._replace(window=longest), delay), spare))
        else:
            reach = _reach(feature, delay)
            needs.append(min(reach, spare) if feature.kind in AVERAGES else reach)
    return max(needs)


def _reach(feature: Feature, delay: float) -> float:
    """How far back its window begins."""
    return feature.window + delay * (feature.kind in NEED_LABELS)
