"""The exact path of the hinge, against derivations and against solves that know nothing of it."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from helpers import SET_A, SET_B, awkward, blobs, breast_cancer, moons
from scipy import sparse

import convexsvm as cs
from convexsvm.analysis.homotopy import FREE, Homotopy


def exact_path(X, y, **options):
    return cs.path(cs.SoftSVM(X, y, C=1, **options), exact=True)


def events(path):
    return [(pytest.approx(each.C), each.entering, each.leaving) for each in path.breakpoints]


def test_set_b_has_one_kink():
    path = exact_path(*SET_B)
    assert events(path) == [(1 / 3, (0, 3), ())]
    assert path.breakpoints[0].lam == pytest.approx(3 / 8)
    for C in (1e-9, 0.2, 1 / 3, 0.5, 1e8):
        assert path.at(C=C).w == pytest.approx([min(2 * C, 2 / 3)])
    assert repr(path).splitlines()[-1].split()[-2:] == ["0,3", "-"]


def test_the_margin_can_empty_and_fill_again():
    # w = 6C until the outer rows meet the margin, stays at ½, and is 2C until the inner rows do.
    path = exact_path(*SET_A)
    assert events(path) == [(1 / 12, (0, 3), ()), (1 / 4, (), (0, 3)), (1 / 2, (1, 2), ())]
    np.testing.assert_allclose(path.w[:, 0], [0.5, 0.5, 1])
    np.testing.assert_allclose(path.b, [-1, -1, -2])
    assert path.n_support.tolist() == [len(each.support) for each in path] == [4, 2, 2]
    assert path.at(C=0.4).b_interval == pytest.approx((-1.8, -1.4))
    assert [each.w[0] for each in path[1:]] == pytest.approx([0.5, 1])


def test_rows_keep_their_input_numbers():
    X, y = [9, 0, 1, 2, 3, 0, 3], [-1, -1, 1, -1, 1, -1, 1]
    path = exact_path(np.array(X) + 1.7e9, y, sample_weight=[0, 0.5, 1, 1, 0.25, 0.5, 0.75])
    assert events(path) == [(1 / 3, (1, 4, 5, 6), ())]
    assert path.b == pytest.approx([-1 - 1.7e9 * 2 / 3])


def test_a_kernel_with_two_rows():
    # Both multipliers are C, and the margins are C/2.
    assert events(exact_path([0, 1], [-1, 1], kernel=cs.RBF(np.log(2)))) == [(2, (0, 1), ())]


def test_a_kernel_matrix_of_zeros():
    weights = [0.1, 0.2, 0.1, 0.2, 0.1]
    path = exact_path(
        np.zeros((5, 5)), [0, 1, 1, 0, 1], kernel="precomputed", sample_weight=weights
    )
    assert (path.breakpoints, path.status) == ((), "complete")


@pytest.mark.parametrize(("X", "y"), [([5, 5], [-1, 1]), ([0, 1, 2], [1, -1, 1])])
def test_w_can_stay_at_zero(X, y):
    path = exact_path(X, y)
    assert (path.breakpoints, path.status, path.w.shape) == ((), "complete", (0, 1))
    assert "w = 0" in repr(path)
    assert path.at(C=7).w == pytest.approx([0])


def test_a_grid_ends_the_search():
    path = cs.path(cs.SoftSVM(*SET_A, C=1), Cs=[0.25, 0.01], exact=True)
    assert [each.C for each in path.breakpoints] == pytest.approx([1 / 12, 1 / 4])
    assert path.at(C=5).w == pytest.approx([1])


def degenerate(seed):
    """Lattices, binary features and mirrored rows, with copies of either label."""
    generator = np.random.default_rng(seed)
    n, d = int(generator.integers(6, 22)), int(generator.integers(1, 5))
    X = generator.integers(-2, 3, (n, d)) if seed % 2 else generator.integers(0, 2, (n, d + 2))
    scores = X @ generator.normal(size=X.shape[1]) + generator.normal(size=n)
    y = np.where(scores > np.quantile(scores, generator.choice([0.5, 0.75])), 1, -1)
    if seed % 5 == 0:
        X, y = np.vstack([X, -X]), np.append(y, -y)
    weights = np.where(np.arange(len(y)) % 4 == seed % 7, generator.choice([0, 0.3, 2]), 1)
    weights[[y.argmin(), y.argmax()]] = 1
    options = {"intercept": seed % 4 != 3, "sample_weight": weights}
    if seed % 3 == 1:
        return X @ X.T, y, options | {"kernel": "precomputed"}
    return X, y, options | ({"kernel": cs.RBF(0.5)} if seed % 6 == 2 else {})


def assert_true_breakpoints(X, y, options, memory_mb=2000):
    """Between breakpoints the model is linear in C, and at each the margin changes as reported."""
    path = cs.path(cs.SoftSVM(X, y, C=1, **options), exact=True, memory_mb=memory_mb)
    assert path.status == "complete"

    def alone(C):
        return cs.solve(cs.SoftSVM(X, y, C=C, **options))

    def scores(solution):
        return solution.margins * solution.problem.signs - solution.b

    edges = [0, *path.Cs, 10 * max(path.Cs, default=1)]
    ends = [alone(C) for C in edges[1:]]
    knots, margins = [0, *map(scores, ends)], []
    for i, (low, high) in enumerate(itertools.pairwise(edges)):
        between = alone(0.6 * low + 0.4 * high)
        np.testing.assert_allclose(scores(between), 0.6 * knots[i] + 0.4 * knots[i + 1], atol=1e-7)
        assert path.at(C=between.problem.C).objective == pytest.approx(between.objective, rel=2e-9)
        touching = (np.abs(between.margins - 1) < 1e-10) & (between.problem.sample_weight > 0)
        margins.append(set(np.flatnonzero(touching)))
    np.testing.assert_allclose(knots[-1], knots[-2], atol=1e-7)
    for each, (before, after) in zip(path.breakpoints, itertools.pairwise(margins), strict=True):
        assert before != after
        assert (set(each.entering), set(each.leaving)) == (after - before, before - after)
    np.testing.assert_allclose(path.objectives, [end.objective for end in ends[:-1]], rtol=1e-9)
    np.testing.assert_allclose(path.b, [end.b for end in ends[:-1]], atol=1e-7)
    return path


@pytest.mark.parametrize("seed", [*range(36), 487, 499])
def test_degenerate_data(seed):
    assert_true_breakpoints(*degenerate(seed))


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_whole_lattice_with_unequal_classes(layout):
    X = np.array(list(itertools.product(range(6), repeat=2)), float)
    y = np.where(X.sum(axis=1) > 6, 1, -1)
    y[[0, 21]] *= -1
    assert_true_breakpoints(layout(X), y, {})


def test_a_linear_problem_through_its_kernel_matrix():
    X, y = blobs(15, 40)  # The kernel matrix needs 5.4 kB, and a QR of the rows 29 kB.
    by_kernel = assert_true_breakpoints(X, y, {}, memory_mb=0.02)
    np.testing.assert_allclose(by_kernel.w, exact_path(X, y).w, atol=1e-9)


def test_raw_breast_cancer_ends_at_the_hard_margin():
    path = exact_path(*breast_cancer(scaled=False))
    assert path.status == "complete"
    assert path.w[-1] @ path.w[-1] == pytest.approx(584252026.909, rel=1e-9)
    assert path.n_support[-1] == 31
    solution = path.at(C=1000)
    assert solution.objective == pytest.approx(0.038198184331, rel=1e-9)
    assert len(repr(path).splitlines()) < 30


def test_features_of_very_different_sizes():
    X, y = awkward(0)
    path = exact_path(X, y)
    assert path.status == "complete"
    for i in range(0, len(path), 15):
        alone = cs.solve(cs.SoftSVM(X, y, C=path.Cs[i]))
        np.testing.assert_allclose(X @ path.w[i], X @ alone.w, atol=1e-6)


def test_a_numerically_singular_kernel_is_followed_as_far_as_float64_allows():
    (X, y), kernel = moons(50, noise=0.5), cs.RBF(0.02)
    with pytest.warns(cs.ConvergenceWarning, match="known only up to C"):
        path = exact_path(X, y, kernel=kernel)
    assert path.status == "inaccurate"
    assert path.Cs[-1] > 1e4
    for i in np.flatnonzero(path.Cs < 1e4)[::8]:
        alone = cs.solve(cs.SoftSVM(X, y, C=path.Cs[i], kernel=kernel))
        assert path.objectives[i] == pytest.approx(alone.objective, rel=2e-9)


def spoil_one_step(monkeypatch, error):
    """Push b off the path, on the third step that has two free rows to pin it."""
    advance, steps = Homotopy.advance, itertools.count(1)

    def faulty(self, *arguments):
        advance(self, *arguments)
        if (self.roles == FREE).sum() >= 2 and next(steps) == 3:
            self.offset += error
            self.excess += error * self._y

    monkeypatch.setattr(Homotopy, "advance", faulty)


def test_a_small_error_is_repaired_by_an_exact_solve(monkeypatch):
    X, y = blobs(30, 2)
    clean = exact_path(X, y)
    spoil_one_step(monkeypatch, 5e-7)
    path = exact_path(X, y)
    assert path.status == "complete"
    assert [replace(each, lam=0, C=0) for each in path.breakpoints] == [
        replace(each, lam=0, C=0) for each in clean.breakpoints
    ]
    np.testing.assert_allclose(path.Cs[-5:], clean.Cs[-5:], rtol=1e-11)


def test_a_large_error_ends_the_path_before_it(monkeypatch):
    X, y = blobs(30, 2)
    clean = exact_path(X, y)
    spoil_one_step(monkeypatch, 1e-2)
    with pytest.warns(cs.ConvergenceWarning, match="known only up to C"):
        path = exact_path(X, y)
    assert len(path) < len(clean)
    assert path.breakpoints == clean.breakpoints[: len(path)]
    assert path.at(C=100).objective == pytest.approx(clean.at(C=100).objective)


@pytest.mark.parametrize(
    "options", [{"loss": "logistic"}, {"penalty": "l1"}, {"constraints": lambda v: [v.w >= 0]}]
)
def test_other_problems_are_refused(options):
    with pytest.raises(cs.InputError, match="exact=False"):
        exact_path(*SET_B, **options)


def test_a_kernel_matrix_that_does_not_fit_is_refused():
    with pytest.raises(cs.InputError, match="Raise memory_mb"):
        cs.path(cs.SoftSVM(*moons(300), C=1, kernel=cs.RBF(1)), exact=True, memory_mb=1)
