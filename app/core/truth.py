"""What decided payments turned out to be, from labels that are never complete.

A blocked payment rarely gets a label, so it counts as fraud by its score, and as good by the rest. Of those that went
through, either only the frauds are labelled, and the others count as good once they are old enough; or a random part
is, which stands for all.
"""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, Self

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.decisions import APPROVE, DECLINE, REVIEW

NEARLY_ALL = 0.9
MIN_SAMPLE = 30  # good labels, for labels to be a sample and not a few stray ones
MIN_SAMPLED_FRAUDS = 3
MAX_MISSING = 10  # labels that were to be expected at one end of the period, beyond which chance is no excuse

# Why labels cannot support a figure. With `not_random`, they hold far more fraud than a random part would.
Shortfall = Literal["no_labels", "only_fraud", "not_random", "few_labels"]


@dataclass(frozen=True)
class Payments:
    """An array for each thing that is known of them, in the order of time."""

    keys: Ints
    times: Floats
    versions: Ints
    decisions: Ints
    scores: Floats
    labels: Floats  # 1 for fraud, 0 for good, NaN for none
    counts: Floats  # how many each stands for, where a long period was sampled
    shadow_scores: Floats
    amounts: Floats  # NaN if it is unknown, or was not needed

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


class Maturity(NamedTuple):
    """A payment that went through up to this time, and has no label, is good."""

    time: float
    is_default: bool  # nobody said so, and it gives way to labels that are plainly a sample


class Truth(NamedTuple):
    fraud: Floats  # each payment's probability
    weights: Floats  # how many payments it stands for. 0 leaves it out
    is_estimated: Bools  # by its score
    is_covered: Bools  # it lies in the period that the labels cover, and has a weight or is stood for

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(self.fraud[rows], self.weights[rows], self.is_estimated[rows], self.is_covered[rows])


def infer_truth(payments: Payments, maturity: Maturity | None) -> Truth | Shortfall:
    through = np.flatnonzero(payments.decisions == APPROVE)
    approved = payments.take(through)
    if np.isnan(payments.labels).all() and (maturity is None or maturity.is_default or not len(through)):
        return "no_labels"
    labels = _with_mature_as_good(approved, maturity)
    is_known = ~np.isnan(labels)
    span = slice(0, len(through))
    if not is_known.all():
        if not (labels == 0).any():
            return "only_fraud" if is_known.any() else "no_labels"
        has_matured = (is_known != ~np.isnan(approved.labels)).any()
        span = _labelled_span(labels, approved.counts, 0 if has_matured else MAX_MISSING)

    is_covered = np.zeros(len(payments), bool)
    edges = np.concatenate([[-1], through, [len(payments)]])  # the span reaches to its neighbours
    is_covered[edges[span.start] + 1 : edges[span.stop + 1]] = True
    sample = _Sample.of(approved.take(span), labels[span])
    if sample.is_mostly_chargebacks and sample.frauds > 3 * (sample.expected + np.sqrt(sample.expected) + 1):
        return "not_random"
    is_thin = sample.share < 1 / 2 and sample.frauds + sample.expected < MIN_SAMPLED_FRAUDS
    if is_thin and sample.expected_in_all > (1 - NEARLY_ALL) * np.sum(payments.scores * payments.counts):
        return "few_labels"

    fraud = payments.labels.copy()
    fraud[through] = np.nan_to_num(labels)
    is_estimated = np.isnan(fraud)
    for decision in (REVIEW, DECLINE):
        rows = np.flatnonzero(payments.decisions == decision)
        fraud[rows] = _with_estimates(fraud[rows], payments.scores[rows])
    weights = payments.counts * is_covered
    weights[through] *= is_known / sample.share
    return Truth(fraud, weights, is_estimated, is_covered)


class _Sample(NamedTuple):
    """The labelled ones among payments that went through."""

    share: float
    frauds: float
    expected: float  # frauds, by their scores
    expected_in_all: float

    @classmethod
    def of(cls, approved: Payments, labels: Floats) -> Self:
        counts = approved.counts * ~np.isnan(labels)
        share = counts.sum() / approved.counts.sum() if len(approved) else 1.0
        return cls(share, np.nansum(labels), *(float(part @ approved.scores) for part in (counts, approved.counts)))

    @property
    def is_mostly_chargebacks(self) -> bool:
        """Whether its frauds are nearer to those expected of all payments than to those expected of itself."""
        return self.share < NEARLY_ALL and self.frauds > (self.expected + self.expected_in_all) / 2


def _with_mature_as_good(approved: Payments, maturity: Maturity | None) -> Floats:
    labels = approved.labels
    if maturity is None or (maturity.is_default and _is_random_part(approved)):
        return labels
    is_mature = approved.times <= maturity.time
    frauds = np.flatnonzero(labels == 1)
    after_last = slice(frauds[-1] + 1 if len(frauds) else 0, None)
    if (approved.scores * approved.counts * is_mature * np.isnan(labels))[after_last].sum() > MAX_MISSING:
        is_mature[after_last] = False  # their chargebacks have not been posted
    return np.where(is_mature & np.isnan(labels), 0.0, labels)


def _is_random_part(approved: Payments) -> bool:
    if np.count_nonzero(approved.labels == 0) < MIN_SAMPLE:
        return False
    part = approved.take(_labelled_span(approved.labels, approved.counts, MAX_MISSING))
    sample = _Sample.of(part, part.labels)
    return sample.share < NEARLY_ALL and not sample.is_mostly_chargebacks


def _labelled_span(labels: Floats, counts: Floats, max_missing: float) -> slice:
    """The stretch in which labels come at their usual rate. Before it there were none, and after it none yet.

    It is the maximum subarray, where a label gains one and each payment costs half of that rate.
    """
    known = counts * ~np.isnan(labels)
    good = np.flatnonzero(labels == 0)
    among_good = slice(good[0], good[-1] + 1)
    rate = known[among_good].sum() / counts[among_good].sum()
    totals = np.concatenate([[0], np.cumsum(known - counts * rate / 2)])
    stop = int(np.argmax(totals - np.minimum.accumulate(totals)))
    start = int(np.argmin(totals[:stop]))
    slack = max_missing / 2
    return slice(np.argmax(totals <= totals[start] + slack), np.flatnonzero(totals >= totals[stop] - slack)[-1])


def _with_estimates(labels: Floats, scores: Floats) -> Floats:
    """For the payments of one kind of block. Where only frauds are reported, those use up what the scores expect."""
    is_unknown = np.isnan(labels)
    expected = scores[is_unknown].sum()
    factor = 1.0
    if expected and not (labels == 0).any():
        factor = np.clip((scores.sum() - np.nansum(labels)) / expected, 0, 1)
    return np.where(is_unknown, factor * scores, labels)
