"""The ranking of rows, against solving without each row in turn."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs

RNG = np.random.default_rng(0)
X, NEW = RNG.normal(size=(24, 2)), np.array([[0.2, -0.1]])
Z = X[:, 0] + RNG.normal(0, 0.7, 24)
Y = np.where(Z > 0, "<b>", "no")
POSE = {
    "linear": lambda rows: cs.SoftSVM(X[rows], Y[rows], C=1),
    "rbf": lambda rows: cs.SoftSVM(X[rows], Y[rows], C=3, kernel=cs.RBF(2)),
    "hard": lambda rows: cs.HardSVM(X[rows], Y[rows], kernel=cs.Laplacian(1)),
    "logistic": lambda rows: cs.SoftSVM(X[rows], Y[rows], C=1, loss="logistic"),
    "regression": lambda rows: cs.RegressionSVM(X[rows], Z[rows], kernel=cs.RBF(2)),
}


@pytest.mark.parametrize("kind", POSE)
@pytest.mark.parametrize("rows", [np.arange(24), np.arange(36) % 24], ids=["distinct", "copies"])
def test_the_top_rows_are_those_whose_removal_changes_the_score_most(kind, rows):
    solution = cs.solve(POSE[kind](rows))
    found = cs.influence(solution, NEW[0], top=3)
    others = [cs.solve(POSE[kind](np.delete(rows, row))) for row in range(len(rows))]
    changes = np.array([other.decision_function(NEW)[0] for other in others]) - found.score
    np.testing.assert_allclose(found.changes, changes[found.rows], atol=1e-7)
    np.testing.assert_allclose(np.abs(found.changes), -np.sort(-np.abs(changes))[:3], atol=1e-7)


@pytest.mark.parametrize(
    ("kernel", "n", "C"),
    [("linear", 100, 1), pytest.param(cs.RBF(2), 250, 100, marks=pytest.mark.slow)],
    ids=["derivatives of 0", "more free rows than may change role"],
)
def test_the_estimates_follow_other_rows_on_and_off_the_margin(kernel, n, C):
    rng = np.random.default_rng(2)
    X, new = rng.normal(size=(n, 5)), rng.normal(size=(1, 5))
    y = X[:, 0] + rng.normal(0, 0.8, n) > 0
    solution = cs.solve(cs.SoftSVM(X, y, C=C, kernel=kernel))
    if kernel == "linear":
        assert np.abs(cs.sensitivity(solution, new).sample_weight).max() < 1e-12
    found, changes = cs.influence(solution, new), np.zeros(n)
    for row in solution.support.indices:
        other = cs.SoftSVM(np.delete(X, row, axis=0), np.delete(y, row), C=C, kernel=kernel)
        changes[row] = cs.solve(other).decision_function(new)[0] - found.score
    np.testing.assert_allclose(np.abs(found.changes), -np.sort(-np.abs(changes))[:5], atol=1e-7)
    assert np.linalg.norm(found.estimates - changes) < 0.1 * np.linalg.norm(changes)


def test_a_kernel_matrix_and_a_series_give_the_same_ranking():
    expected = cs.influence(cs.solve(POSE["rbf"](np.arange(24))), NEW, top=2)
    by_matrix = cs.SoftSVM(rbf_kernel(X, gamma=2), Y, C=3, kernel="precomputed")
    by_name = cs.SoftSVM(pd.DataFrame(X, columns=["a", "b"]), Y, C=3, kernel=cs.RBF(2))
    series = pd.Series({"b": NEW[0, 1], "a": NEW[0, 0]})
    for problem, row in [(by_matrix, rbf_kernel(NEW, X, gamma=2)), (by_name, series)]:
        found = cs.influence(cs.solve(problem), row, top=2)
        np.testing.assert_allclose(found.changes, expected.changes, atol=1e-9)


def test_a_hard_margin_on_a_kernel_matrix_drops_the_removed_rows_column():
    expected = cs.influence(cs.solve(cs.HardSVM(X, Y, kernel=cs.RBF(2))), NEW, top=2)
    solution = cs.solve(cs.HardSVM(rbf_kernel(X, gamma=2), Y, kernel="precomputed"))
    found = cs.influence(solution, rbf_kernel(NEW, X, gamma=2), top=2)
    np.testing.assert_allclose(found.changes, expected.changes, rtol=1e-6)


def test_constraints_hold_without_each_row_unless_they_name_the_rows():
    def posed(rows, constraints=lambda v: [v.w[0] >= -0.2]):
        return cs.SoftSVM(X[rows], Y[rows], C=1, constraints=constraints)

    found = cs.influence(cs.solve(posed(np.arange(24))), NEW, top=2)
    scores = [cs.solve(posed(np.arange(24) != row)).decision_function(NEW)[0] for row in found.rows]
    np.testing.assert_allclose(found.score + found.changes, scores, atol=1e-7)
    naming = cs.solve(posed(np.arange(24), lambda v: [v.scores[0] >= 0.5]))
    with pytest.raises(cs.InputError, match="name the training rows"):
        cs.influence(naming, NEW)


def test_the_table_and_the_plot_of_a_known_answer():
    # f(4) = 2. Without the row at 3 it is 1/5, and the row at 1 is all that its class has.
    solution = cs.solve(cs.HardSVM([1, 3, 6], ["<b>", "yes", "yes"]))
    found = cs.influence(solution, [4])
    assert (found.score, found.rows.tolist()) == (pytest.approx(2), [0, 1])
    np.testing.assert_allclose(found.changes, [np.nan, -9 / 5])
    assert repr(found).splitlines()[-1].split()[-2:] == ["-1.8", "0.2"]
    assert repr(found).splitlines()[-2].endswith("no optimum")
    assert "&lt;b&gt;" in found._repr_html_()
    ax = cs.plot.influence(found, ax=Figure().subplots())
    assert ax.patches[1].get_width() == pytest.approx(-9 / 5)
    assert ax.get_yticklabels()[1].get_text() == "row 1, on the margin"
    assert "no optimum" in ax.get_yticklabels()[0].get_text()
    assert cs.influence(solution, 4).score == found.score
    for rows in ([[4], [5]], [[4], [5, 6]]):
        with pytest.raises(cs.InputError, match="row"):
            cs.influence(solution, rows)
