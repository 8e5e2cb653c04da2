from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.errors import InvalidInputError
from app.core.model_selection.splits import GroupFolds, HoldoutSplit, PredefinedFolds, StratifiedFolds, TimeFolds
from tests.samples import sample_of

keys = st.lists(st.integers(0, 30).map(float) | st.just(np.nan), min_size=1, max_size=80).map(np.array)


def rng():
    return np.random.default_rng(0)


def keyed(keys):
    return sample_of(np.zeros((len(keys), 1)), np.arange(len(keys)) % 2, keys=keys)


def test_stratified_folds_cover_every_row_once_and_share_out_each_class():
    sample = sample_of(np.zeros((103, 1)), np.repeat([0, 1, 2], [80, 20, 3]))
    splits = StratifiedFolds(5).outer_splits(sample, rng())
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(103))
    assert all(sorted([*train, *test]) == list(range(103)) for train, test in splits)
    assert np.ptp([np.bincount(sample.y[test], minlength=3) for _, test in splits], axis=0).max() <= 1


def test_a_holdout_has_the_shares_asked_for_in_every_class():
    sample, holdout = sample_of(np.zeros((1000, 1)), np.repeat([0, 1], [900, 100])), HoldoutSplit(5, 0.1, 0.3)
    [(rest, test)] = holdout.outer_splits(sample, rng())
    [(train, development)] = holdout.development_splits(sample.take(rest), rng())
    parts = rest[train], rest[development], test
    assert [np.bincount(sample.y[part]).tolist() for part in parts] == [[540, 60], [90, 10], [270, 30]]
    assert len(np.unique(np.concatenate(parts))) == 1000


@given(keys, st.integers(2, 6))
def test_no_group_is_ever_split(keys, folds):
    for train, test in GroupFolds().split(keyed(keys), folds, rng()) + GroupFolds().development_splits(
        keyed(keys), rng()
    ):
        assert not np.isin(keys[test], keys[train]).any()
        assert len(train) + len(test) == len(keys)


def test_group_folds_share_out_the_rare_class():
    cards = np.arange(1000) // 10
    sample = sample_of(np.zeros((1000, 1)), (cards % 10 == 0).astype(int), keys=cards * 1.0)
    assert [(len(test), sample.y[test].sum()) for _, test in GroupFolds(5).outer_splits(sample, rng())] == [
        (200, 20)
    ] * 5


@given(keys, st.integers(1, 6), st.sampled_from([0, 1, 7]))
def test_training_rows_are_always_older_by_the_gap(times, folds, gap):
    timed = TimeFolds(folds, gap)
    values = replace(keyed(times), y=np.zeros(len(times)), classes=0)  # too few of a class are tuned on at random
    development = timed.development_splits(values, rng()) if gap else []  # and so are values with no gap
    for train, test in timed.split(keyed(times), folds, rng()) + development:
        assert times[test].min() - times[train].max() >= max(gap, 1)


@pytest.mark.parametrize(("first_fraud", "is_tuned_on_later_rows"), [(0, True), (2500, False)])
def test_classes_are_tuned_on_later_rows_if_the_earlier_ones_hold_both(first_fraud, is_tuned_on_later_rows):
    times = np.arange(3000.0)
    sample = sample_of(np.zeros((3000, 1)), ((times % 10 == 0) & (times >= first_fraud)).astype(int), keys=times)
    splits = TimeFolds(gap=7).development_splits(sample, rng())
    assert splits
    assert all(test.min() - train.max() >= 7 for train, test in splits) == is_tuned_on_later_rows


def test_time_folds_walk_forward_to_the_end():
    splits = TimeFolds(3, gap=20).outer_splits(keyed(np.arange(100.0)), rng())
    assert [(train[-1], test[0], test[-1]) for train, test in splits] == [(20, 40, 59), (40, 60, 79), (60, 80, 99)]
    with pytest.raises(InvalidInputError, match="gap"):
        TimeFolds(3, gap=100).outer_splits(keyed(np.arange(100.0)), rng())


def test_given_folds_are_taken_as_they_are():
    splits = PredefinedFolds().outer_splits(keyed(np.array([7, 3, np.nan, 7])), rng())
    assert [(train.tolist(), test.tolist()) for train, test in splits] == [([0, 2, 3], [1]), ([1, 2], [0, 3])]
