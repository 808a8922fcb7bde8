"""Prediction never holds every row's score for every pair of classes."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.svm import SVC

import convexsvm as cs

CLASSES = 20
PAIRS = CLASSES * (CLASSES - 1) // 2
X = np.random.default_rng(0).normal(size=(2 * CLASSES, 3))
Y = np.arange(2 * CLASSES) % CLASSES


def extra_bytes(method, rows):
    tracemalloc.start()
    try:
        result = method(rows)
        return tracemalloc.get_traced_memory()[1] - result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_memory_does_not_grow_with_rows_times_pairs(kernel):
    model = cs.ConvexSVC(kernel=kernel, loss="logistic").fit(X, Y)
    few, many = np.tile(X, (300, 1)), np.tile(X, (900, 1))
    for method in (model.predict, model.decision_function, model.predict_proba):
        method(X)
        growth = extra_bytes(method, many) - extra_bytes(method, few)
        assert growth < 8 * (len(many) - len(few)) * PAIRS / 4


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
def test_blocks_give_libsvms_scores_in_order(container):
    rows = np.random.default_rng(1).normal(size=(12_000, 3))
    options = {"kernel": "linear", "C": 0.01, "decision_function_shape": "ovo"}
    model = cs.ConvexSVC(**options).fit(X, Y)
    theirs = SVC(tol=1e-10, **options).fit(X, Y).decision_function(rows)
    np.testing.assert_allclose(model.decision_function(container(rows)), theirs, atol=1e-6)
    one_block_each = [model.predict(part) for part in np.split(rows, 4)]
    assert np.array_equal(model.predict(container(rows)), np.concatenate(one_block_each))


def test_objects_are_scored_in_blocks():
    sizes = []

    def product(A, B):
        sizes.append(len(A))
        return np.outer([float(a) for a in A], [float(b) for b in B])

    # The nearest rows are at ±1, so the hard margin is f(x) = x.
    x = np.r_[1:201, -200:0]
    model = cs.ConvexSVC(kernel=product, C=10).fit([str(each) for each in x], x > 0)
    new = np.arange(-3000, 3000)
    np.testing.assert_allclose(model.decision_function([str(v) for v in new]), new, atol=1e-6)
    assert max(sizes) < len(new) / 2
