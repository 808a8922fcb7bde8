"""The vectorised logistic functions, against the decimal module."""

from decimal import Decimal, localcontext

import numpy as np
import pytest

from convexsvm.numerics.arrays import EPS
from convexsvm.numerics.exponential import sigmoid, sigmoid_derivative, softplus

rng = np.random.default_rng(0)
POINTS = np.concatenate([[0.0], *(rng.uniform(-size, size, 150) for size in (1e-9, 1, 40, 699))])


@pytest.mark.parametrize(
    ("function", "of_exp"),
    [
        (softplus, lambda e: (1 + e).ln() if e > 1e-30 else e),
        (sigmoid, lambda e: e / (1 + e)),
        (sigmoid_derivative, lambda e: e / (1 + e) ** 2),
    ],
)
def test_the_stated_error_holds(function, of_exp):
    with localcontext(prec=60):
        for x, value in zip(POINTS, function(POINTS), strict=True):
            true = of_exp(Decimal(x).exp())
            assert abs(Decimal(value) - true) <= Decimal(6 * EPS) * true


def test_limits_and_shapes():
    x = np.array([[-np.inf, -1e300], [1e300, np.inf], [np.nan, np.nan]]).T
    np.testing.assert_array_equal(softplus(x).T, [[0, 0], [1e300, np.inf], [np.nan] * 2])
    np.testing.assert_array_equal(sigmoid(x).T, [[0, 0], [1, 1], [np.nan] * 2])
    np.testing.assert_array_equal(sigmoid_derivative(x).T, [[0, 0], [0, 0], [np.nan] * 2])
    assert sigmoid(np.array(0)) == 0.5
