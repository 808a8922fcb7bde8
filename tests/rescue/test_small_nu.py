"""The range of ν that is named when the optimum is w = 0."""

import itertools
import re

import numpy as np
import pytest
from scipy import optimize

import convexsvm as cs
from convexsvm.engines.base import Run
from convexsvm.rescue.no_solution import refuse_if_too_small


@pytest.mark.parametrize("seed", range(6))
def test_the_least_nu_is_that_of_a_linear_program(seed):
    X = np.random.default_rng(seed).normal(size=(36, 3))
    # The largest total of multipliers 0 ≤ a ≤ 1/n with Σaᵢxᵢ = 0.
    least = -optimize.linprog(-np.ones(36), A_eq=X.T, b_eq=np.zeros(3), bounds=(0, 1 / 36)).fun
    with pytest.raises(cs.InputError, match="too small") as raised:
        cs.solve(cs.OneClass(X, nu=least / 2))
    named = re.search("above (.*) and", str(raised.value))[1]
    assert float(named) == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("kernel", [cs.Polynomial(1, 1.0, 0.0), cs.Polynomial(1, 1.0, 1.0)])
def test_rows_far_to_one_side_do_not_surround_the_origin(kernel):
    X = np.random.default_rng(0).normal(size=(40, 2)) + 1000
    problem = cs.OneClass(X, nu=0.1, kernel=kernel)
    refuse_if_too_small(problem._form, Run())
    assert cs.solve(problem).certificate.primal < 0


def test_correlated_features_have_the_least_nu_of_their_independent_parts():
    random = np.random.default_rng(0)
    Z = random.normal(size=(300, 5))
    y = np.sign(Z[:, 0] + 2 * random.normal(size=300))
    X = Z[:, :1] + Z / 300  # An invertible map, so the cubics in X are the cubics in Z.
    triples = itertools.combinations_with_replacement(range(5), 3)
    signed = y * np.array([np.ones(300), *(Z[:, triple].prod(axis=1) for triple in triples)])
    best = optimize.linprog(-np.ones(300), A_eq=signed, b_eq=np.zeros(36), bounds=(0, 1 / 300))
    with pytest.raises(cs.InputError, match="too small") as raised:
        cs.ConvexNuSVC(kernel="poly", nu=0.2).fit(X, y)
    named = re.search("above (.*) and", str(raised.value))[1]
    assert float(named) == pytest.approx(-best.fun, rel=1e-5)
