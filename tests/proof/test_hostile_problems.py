"""Every result on hostile problems is held against the independent checker. See hostile.py."""

import pytest
from hostile import audit, family_problem


@pytest.mark.parametrize("seed", [*range(100), 18493])
def test_no_false_bound_no_false_verdict_and_no_crash(seed):
    assert audit(seed).fault is None


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(18), 274, 364, 429, 473, 919])
def test_nor_in_the_other_kinds(seed):
    assert audit(seed, family_problem).fault is None


@pytest.mark.slow
def test_nearly_all_are_decided():
    outcomes = [audit(seed) for seed in range(100, 700)]
    assert [outcome for outcome in outcomes if outcome.fault] == []
    counted = [outcome.decided for outcome in outcomes if outcome.counts]
    assert sum(counted) >= 0.97 * len(counted)


@pytest.mark.slow
def test_most_of_the_other_kinds_are_decided():
    outcomes = [audit(seed, family_problem) for seed in range(18, 318)]
    assert [outcome for outcome in outcomes if outcome.fault] == []
    counted = [outcome.decided for outcome in outcomes if outcome.counts]
    assert sum(counted) >= 0.85 * len(counted)
