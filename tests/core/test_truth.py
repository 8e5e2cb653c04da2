from dataclasses import replace

import numpy as np
import pytest

from app.core.decisions import APPROVE, DECLINE, REVIEW
from app.core.truth import Maturity, Payments, infer_truth, shift_odds

COUNT = 60_000
RNG = np.random.default_rng(0)
SCORES = np.where(RNG.random(COUNT) < 0.03, RNG.random(COUNT), 0.01)
Y = (RNG.random(COUNT) < SCORES).astype(float)
TIMES = np.arange(COUNT, dtype=float)
DECISIONS = np.select([SCORES > 0.6, SCORES > 0.3], [DECLINE, REVIEW], APPROVE)
THROUGH = DECISIONS == APPROVE
TENTH = RNG.random(COUNT) < 0.1
CHARGEBACKS = THROUGH & (Y == 1)
SET = Maturity(COUNT, is_default=False)
RANDOM = Maturity(-np.inf, is_default=False)
DEFAULT = Maturity(COUNT, is_default=True)


def labelled(rows):
    ones = np.ones(COUNT)
    return Payments(TIMES, TIMES, ones, DECISIONS, SCORES, np.where(rows, Y, np.nan), ones, SCORES, ones)


@pytest.mark.parametrize(
    ("rows", "maturity", "covered"),
    [
        (THROUGH, None, (0, 1)),
        (CHARGEBACKS, SET, (0, 1)),
        (CHARGEBACKS, DEFAULT, (0, 1)),
        (CHARGEBACKS | ((DECISIONS == REVIEW) & (Y == 1)), SET, (0, 1)),
        (CHARGEBACKS | (THROUGH & TENTH), DEFAULT, (0, 1)),
        (TENTH, None, (0, 1)),
        (TENTH, DEFAULT, (0, 1)),
        (CHARGEBACKS, Maturity(COUNT / 2, is_default=False), (0, 0.5)),  # the young have their first chargebacks
        (CHARGEBACKS & (TIMES < COUNT / 2), SET, (0, 0.5)),  # nobody has posted any since
        (CHARGEBACKS | (THROUGH & (TIMES < COUNT / 2)), None, (0, 0.5)),
        (THROUGH & (TIMES > COUNT / 2), None, (0.5, 1)),
        (CHARGEBACKS & (TIMES > COUNT / 2), SET, (0.5, 1)),  # nobody posted the earlier ones
        (CHARGEBACKS | (TIMES < 50), DEFAULT, (0, 1)),
        (TENTH, RANDOM, (0, 1)),
    ],
)
def test_fraud_is_counted_as_it_truly_was_in_the_period_that_labels_cover(rows, maturity, covered):
    truth = infer_truth(labelled(rows), maturity)
    assert TIMES[truth.is_covered][[0, -1]] / COUNT == pytest.approx(covered, abs=0.01)
    for decision in (APPROVE, REVIEW, DECLINE):
        part = truth.is_covered & (decision == DECISIONS)
        assert truth.weights[part].sum() == pytest.approx(part.sum())
        assert truth.weights[part] @ truth.fraud[part] == pytest.approx(Y[part].sum(), rel=0.15)


@pytest.mark.parametrize(
    ("rows", "maturity", "shortfall"),
    [
        (TIMES < 0, None, "no_labels"),
        (TIMES < 0, DEFAULT, "no_labels"),
        (TIMES < 0, SET, "no_labels"),
        (~THROUGH, None, "no_labels"),
        (~THROUGH, DEFAULT, "no_labels"),
        (CHARGEBACKS, None, "only_fraud"),
        (CHARGEBACKS, Maturity(-1, is_default=False), "only_fraud"),
        (CHARGEBACKS | (THROUGH & TENTH), None, "not_random"),
        (CHARGEBACKS | (THROUGH & (TIMES % 2 == 0)), None, "not_random"),
        (THROUGH & ((SCORES > 0.05) | TENTH), None, "not_random"),
        (CHARGEBACKS | (TIMES == 500), None, "only_fraud"),
        (CHARGEBACKS | (TIMES < 50), None, "only_fraud"),
        (THROUGH & (Y == 0), None, "only_good"),
        (THROUGH & (Y == 0) & (TIMES % 1000 == 0), None, "few_labels"),
    ],
)
def test_labels_that_cannot_support_a_figure_give_none(rows, maturity, shortfall):
    assert infer_truth(labelled(rows), maturity) == shortfall


def test_a_sample_of_the_plain_payments_stands_for_them():
    payments = labelled(CHARGEBACKS)
    is_plain = THROUGH & ~CHARGEBACKS
    sampled = replace(payments, counts=np.where(is_plain, 10.0, 1)).take(~is_plain | TENTH)
    truths = [infer_truth(part, SET) for part in (payments, sampled)]
    assert truths[1].weights @ truths[1].fraud == pytest.approx(truths[0].weights @ truths[0].fraud)
    assert truths[1].weights.sum() == pytest.approx(COUNT, rel=0.03)


def test_the_scores_of_a_model_trained_on_balanced_classes_are_corrected():
    truth = infer_truth(replace(labelled(THROUGH), scores=shift_odds(SCORES, 20)), None)
    assert truth.fraud[~THROUGH].sum() == pytest.approx(Y[~THROUGH].sum(), rel=0.05)


def test_a_sample_that_is_said_to_be_random_shows_an_attack_that_the_scores_miss():
    payments = labelled(THROUGH & (TIMES % 2 == 0))
    payments.labels[THROUGH & (TIMES % 20 == 0)] = 1
    assert infer_truth(payments, None) == "not_random"
    truth = infer_truth(payments, RANDOM)
    assert truth.weights[THROUGH] @ truth.fraud[THROUGH] == pytest.approx(0.11 * THROUGH.sum(), rel=0.1)
