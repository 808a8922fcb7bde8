"""Verdicts on data whose scales differ by many orders."""

import numpy as np
import pytest

import convexsvm as cs


def with_fill_value(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(23, 3))
    y = np.where(X[:, 0] + 0.5 * random.normal(size=23) > 0, 1, -1)
    X[random.integers(23), random.integers(3)] = 999999999
    return cs.HardSVM(X, y)


@pytest.mark.parametrize("seed", range(30))
def test_a_hard_margin_with_a_fill_value_is_decided(seed, tmp_path):
    problem = with_fill_value(seed)
    try:
        result = cs.solve(problem)
        assert result.status == "optimal"
    except cs.NotSeparableError as error:
        result = error
    cs.prove(result, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof", problem).holds


def test_separable_rows_with_an_offset_have_no_minimum():
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = X[:, 0] > 0
    X[:, 0] += 1e6 * X[:, 1]
    with pytest.raises(cs.NotAttainedError):
        cs.solve(cs.SoftSVM(X, y, loss="exponential", penalty=None, intercept=False))
