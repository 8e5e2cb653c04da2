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
MIN_GOOD = 10  # labels, for them to be more than a few stray ones among chargebacks
MIN_SAMPLE = 30  # good labels, for the default maturity to give way
MIN_SAMPLED_FRAUDS = 3
MAX_MISSING = 10  # labels that were to be expected in some stretch, beyond which chance is no excuse
MAX_STRAY_FRAUDS = 4  # labelled outside the period that has good labels, for each one inside it
MAX_OVERCONFIDENCE = 3  # frauds that the scores expect for each one found. Beyond it, estimates are corrected

Shortfall = Literal["no_labels", "only_fraud", "only_good", "not_random", "few_labels"]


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
    """A payment that went through up to this time, and has no label, is good. With -inf, labels are a random part."""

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
    """Or why the labels cannot support one."""
    through = np.flatnonzero(payments.decisions == APPROVE)
    approved = payments.take(through)
    if np.isnan(payments.labels).all() and (maturity is None or maturity.is_default or not len(through)):
        return "no_labels"
    labels = _with_mature_as_good(approved, maturity)
    is_known = ~np.isnan(labels)
    span = slice(0, len(through))
    if not is_known.all():
        has_matured = (is_known != ~np.isnan(approved.labels)).any()
        enough = 1 if has_matured or is_known.mean() >= 1 / 2 else MIN_GOOD
        if np.count_nonzero(labels == 0) < enough:
            return "only_fraud" if (labels == 1).any() else "few_labels" if is_known.any() else "no_labels"
        span = _labelled_span(labels, approved.counts, 0 if has_matured else MAX_MISSING)
        if not has_matured and _has_stray_frauds(labels, span):
            return "only_fraud"

    sample = _Sample(approved.take(span), labels[span])
    is_declared = maturity is not None and maturity.time == -np.inf
    if np.isnan(payments.labels).any() and (shortfall := sample.shortfall(payments, is_declared)):
        return shortfall

    fraud = payments.labels.copy()
    fraud[through] = np.nan_to_num(labels)
    is_estimated = np.isnan(fraud)
    scores = shift_odds(payments.scores, sample.odds_factor())
    for decision in (REVIEW, DECLINE):
        rows = np.flatnonzero(payments.decisions == decision)
        fraud[rows] = _with_estimates(fraud[rows], scores[rows])
    is_covered = np.zeros(len(payments), bool)
    edges = np.concatenate([[-1], through, [len(payments)]])  # the span reaches to its neighbours
    is_covered[edges[span.start] + 1 : edges[span.stop + 1]] = True
    weights = payments.counts * is_covered
    weights[through] *= is_known / sample.share
    return Truth(fraud, weights, is_estimated, is_covered)


def shift_odds(probabilities: Floats, factor: float) -> Floats:
    """It leaves 0 and 1 as they are."""
    return probabilities * factor / (probabilities * factor + 1 - probabilities)


def is_overconfident(expected: float, found: float) -> bool:
    """As a model is that was trained on balanced classes."""
    return expected > MAX_OVERCONFIDENCE * found + MAX_MISSING


class _Sample:
    """The labelled ones among payments that went through."""

    def __init__(self, approved: Payments, labels: Floats) -> None:
        self._scores = approved.scores
        self._counts = approved.counts * ~np.isnan(labels)
        self.share = float(self._counts.sum() / approved.counts.sum()) if len(approved) else 1.0
        self.frauds = float(np.nansum(labels))
        self.expected = float(self._counts @ approved.scores)  # frauds, by their scores
        self.expected_in_all = float(approved.counts @ approved.scores)

    @property
    def is_mostly_chargebacks(self) -> bool:
        """Whether its frauds are nearer to those expected of all payments than to those expected of itself."""
        return self.frauds > (self.expected + self.expected_in_all) / 2

    def shortfall(self, payments: Payments, is_declared_random: bool) -> Shortfall | None:
        if not self.frauds and self.expected > MAX_MISSING:
            return "only_good"
        if self.share > 2 / 3:  # too little is weighted up to mislead
            return None
        has_excess = self.is_mostly_chargebacks and self.frauds > self.expected + 3 * (np.sqrt(self.expected) + 1)
        by_chance = self.share * self.expected_in_all
        noise = np.sqrt(self.share * self._scores @ self._scores)
        follows_score = abs(self.expected - by_chance) > by_chance / 4 + 4 * noise
        if (has_excess or follows_score) and not is_declared_random:
            return "not_random"
        matters = self.expected_in_all > (1 - NEARLY_ALL) * (payments.scores @ payments.counts)
        is_thin = self.share < 1 / 2 and self.frauds + self.expected < MIN_SAMPLED_FRAUDS
        return "few_labels" if is_thin and matters else None

    def odds_factor(self) -> float:
        """What makes the scores expect the frauds that were found, if they expect far more. Otherwise 1."""
        factor = 1.0
        if self.frauds and is_overconfident(self.expected, self.frauds):
            for _ in range(10):  # the expectation is nearly proportional to it
                factor *= self.frauds / float(self._counts @ shift_odds(self._scores, factor))
        return factor


def _with_mature_as_good(approved: Payments, maturity: Maturity | None) -> Floats:
    labels = approved.labels
    if maturity is None or (maturity.is_default and _is_random_part(approved)):
        return labels
    is_assumed = (approved.times <= maturity.time) & np.isnan(labels)
    frauds = np.flatnonzero(labels == 1)
    first, last = frauds[[0, -1]] if len(frauds) else (0, -1)
    expected = approved.scores * approved.counts
    if len(frauds) > MIN_SAMPLED_FRAUDS:  # only as many as are reported in between
        expected *= min(len(frauds) / (expected[first:last].sum() or 1), 1)
    for end in (slice(0, first), slice(last + 1, None)):
        if expected[end] @ is_assumed[end] > MAX_MISSING:  # its chargebacks have not been posted
            is_assumed[end] = False
    return np.where(is_assumed, 0.0, labels)


def _is_random_part(approved: Payments) -> bool:
    labels = approved.labels
    if np.count_nonzero(labels == 0) < MIN_SAMPLE:
        return False
    span = _labelled_span(labels, approved.counts, MAX_MISSING)
    sample = _Sample(approved.take(span), labels[span])
    return sample.share < NEARLY_ALL and not sample.is_mostly_chargebacks and not _has_stray_frauds(labels, span)


def _has_stray_frauds(labels: Floats, span: slice) -> bool:
    inside = np.nansum(labels[span])
    return bool(np.nansum(labels) - inside > MAX_STRAY_FRAUDS * (inside + 1))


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
