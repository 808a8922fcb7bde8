"""Exact sums of floats and the exact search for a feasible point, against Python's fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from helpers import fractions
from scipy import sparse

from convexsvm.numerics.exact import (
    exact_combination,
    feasible_change,
    independent_columns,
    integer_rows,
)


def wild(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(20, 4)) * 10 ** random.uniform(-320, 300, (20, 4))
    return X * (random.random(X.shape) < 0.7), random.normal(size=20) * 10 ** random.uniform(
        -99, 99, 20
    )


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(4))
def test_a_combination_is_exact_over_the_whole_range_of_floats(seed, store):
    X, weights = wild(seed)
    assert list(exact_combination(store(X), weights)) == list(fractions(weights) @ fractions(X))


def test_rows_become_the_smallest_integers():
    integers, units = integer_rows(np.array([[0.5, -3, 0], [0, 0, 0], [8, 24, 0]]))
    assert integers.tolist() == [[1, -6, 0], [0, 0, 0], [1, 3, 0]]
    assert units.tolist() == [Fraction(1, 2), 1, 8]
    integers, units = integer_rows(wild(0)[0])
    assert (integers * units[:, None] == fractions(wild(0)[0])).all()


def change_for(A, r, lower, upper, freedom):
    def exact(values):
        return np.array([v if math.isinf(v) else Fraction(v) for v in values], object)

    rest = exact(r), exact(lower), exact(upper), np.array(freedom, float)
    of_integers, of_floats = (feasible_change(np.array(A, kind), *rest) for kind in (object, float))
    assert np.array_equal(of_integers, of_floats)
    return None if of_floats is None else of_floats.tolist()


def test_the_freest_variable_takes_the_change():
    assert change_for([[3, 3]], [1], [-9, -9], [9, 9], [1, 2]) == [0, Fraction(1, 3)]


def test_a_variable_stops_at_its_bound_and_another_takes_the_rest():
    assert change_for([[1, 4]], [3], [0, 0], [math.inf, 0.5], [1, 9]) == [1, Fraction(1, 2)]


def test_dependent_equations_must_agree_exactly():
    A, free = [[1, 2], [3, 6]], ([-math.inf] * 2, [math.inf] * 2, [9, 1])
    assert change_for(A, [1, 3], *free) == [1, 0]
    assert change_for(A, [1, math.nextafter(3, 4)], *free) is None


def test_bounds_that_leave_no_solution():
    assert change_for([[1, 1]], [3], [0, 0], [1, 1], [1, 1]) is None


def test_independent_columns_are_the_first_that_span_the_rest():
    u, v, w = np.array([[10**30, 1, 0], [10**30 + 1, 1, 0], [0, 0, -7]], object)
    assert independent_columns(np.array([0 * u, u, -3 * u, v, u - v, w, u + w]).T) == [1, 3, 5]
    assert independent_columns(np.zeros((0, 0), object)) == []
