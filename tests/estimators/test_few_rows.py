"""A few rows are scored without tiles, and clean rows skip scikit-learn's checks."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

import convexsvm as cs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 3))
Y = np.arange(60) % 3
WIDE = sparse.random_array((60, 400), density=0.02, format="csr", rng=RNG)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "poly"])
@pytest.mark.parametrize(
    "rows", [X + np.array([0, 0, 100]), sparse.csr_array(X), WIDE], ids=["far", "sparse", "wide"]
)
@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sparse.csr_matrix])
def test_few_rows_get_the_sum_over_the_support_vectors(kernel, rows, layout):
    gamma = 1e-4 if kernel == "poly" else 0.5
    model = cs.ConvexSVC(kernel=kernel, gamma=gamma, coef0=1).fit(rows, Y == 0)
    dense = sparse.csr_array(rows).toarray()
    K = pairwise_kernels(dense, dense, kernel, filter_params=True, gamma=gamma, coef0=1)
    expected = K[:, model.support_] @ sparse.csr_array(model.dual_coef_).toarray()[0]
    for count in (1, 3, 30):
        new = layout(dense[:count].copy())
        scores = model.decision_function(new)
        np.testing.assert_allclose(scores, expected[:count] + model.intercept_, atol=1e-9)
        np.testing.assert_array_equal(sparse.csr_array(new).toarray(), dense[:count])


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.ConvexLinearSVC])
def test_sparse_rows_may_be_unsorted_but_not_out_of_range(kind):
    model = kind().fit(WIDE, Y)
    untidy = sparse.csr_array(([1.0, 2.0, 0.5], [7, 3, 7], [0, 3]), (1, 400))
    expected = model.decision_function(untidy.toarray())
    np.testing.assert_allclose(model.decision_function(untidy), expected, atol=1e-12)
    for column in (400, -1):
        untidy.indices[0] = column
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            model.predict(untidy)


def test_names_and_values_are_checked_as_in_scikit_learn():
    frame = pd.DataFrame(X, columns=list("abc"))
    named, unnamed = cs.ConvexSVC().fit(frame, Y), cs.ConvexSVC().fit(X, Y)
    for rows in (X, X.tolist(), pd.DataFrame(X)):
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            named.predict(rows)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        unnamed.predict(frame)
    with pytest.raises(ValueError, match="same order"):
        named.predict(frame[list("cba")])
    for row, words in [([1, 2], "2 features"), ([1, 2, np.nan], "NaN"), ([1, 2, 1e200], "Rescale")]:
        with pytest.raises(ValueError, match=words):
            unnamed.predict(np.array([row]))
