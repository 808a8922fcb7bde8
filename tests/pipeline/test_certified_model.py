"""The certified model, read from public fields and recomputed in fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.model_selection import StratifiedKFold

import convexsvm as cs
from convexsvm.certificate import rounding
from convexsvm.certificate.dual_point import feasible_dual
from convexsvm.certificate.margins import measure
from convexsvm.problem.classifier import Classifier

IRIS, SPECIES = load_iris(return_X_y=True)
RAW = 100 * IRIS[50::4, :2]  # Sepals, in tenths of a millimetre. The classes overlap.
LABELS = SPECIES[50::4]
QUARTIC = cs.Polynomial(4, gamma=0.3, coef0=2.0)


def exact(values):
    return np.vectorize(Fraction, otypes=[object])(values)


def exact_features(X, monomials):
    return np.array(
        [
            [Fraction(p) * math.prod(row ** np.array(e, object)) for e, p in monomials.items()]
            for row in exact(X)
        ]
    )


def kappa(kernel, exponents):
    """A monomial's weight in the kernel, by the multinomial theorem."""
    rest = kernel.degree - sum(exponents)
    count = math.factorial(kernel.degree) // math.prod(map(math.factorial, [*exponents, rest]))
    return count * Fraction(kernel.gamma) ** sum(exponents) * Fraction(kernel.coef0) ** rest


def scores_and_squared_norm(model, problem):
    w, kernel, X = exact(model.coefficients), problem.kernel, problem.X
    if model.monomials:
        scores = (exact_features(X, model.monomials) - exact(model.centre)) @ w
        weights = [Fraction(p) ** 2 / kappa(kernel, e) for e, p in model.monomials.items()]
        square = w**2 @ weights
    elif kernel == cs.Linear():
        scores, square = (exact(X) - exact(model.centre)) @ w, w @ w
    else:
        products = Fraction(kernel.gamma) * exact(X) @ exact(X).T
        scores = (products + Fraction(kernel.coef0)) ** kernel.degree @ w
        square = w @ scores
    return scores + Fraction(model.offset), square


def hinge_objective(problem, scores, square):
    losses = np.maximum(1 - exact(problem.signs) * scores, 0)
    return (losses.sum() + square / (2 * Fraction(problem.C))) / len(losses)


def far_column():
    random = np.random.default_rng(1)
    X = random.normal(size=(30, 2))
    return cs.SoftSVM(X + np.array([1.7e9, 0]), X.sum(axis=1) > 0, C=1e5)


PROBLEMS = {
    "far column": far_column,
    "alpha": lambda: cs.SoftSVM(RAW / 100, LABELS, C=10, kernel=cs.Polynomial(2)),
    "monomials": lambda: cs.SoftSVM(RAW, LABELS, C=1, kernel=QUARTIC),
    "no intercept": lambda: cs.SoftSVM(RAW, LABELS, C=1, kernel=QUARTIC, intercept=False),
    "homogeneous": lambda: cs.SoftSVM(RAW, np.arange(25) % 2, C=1e3, kernel=cs.Polynomial(2, 1, 0)),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_public_fields_give_the_certified_objective(name, tmp_path):
    problem = PROBLEMS[name]()
    solution = cs.solve(problem)
    assert (solution.monomials is None) == (name in ("far column", "alpha"))
    cs.save(solution, tmp_path / "model")
    for model in (solution, cs.load(tmp_path / "model")):
        scores, square = scores_and_squared_norm(model, problem)
        value, bounds = hinge_objective(problem, scores, square), model.certificate
        assert model.status == "optimal"
        assert bounds.dual <= value <= bounds.primal
        assert value - Fraction(bounds.dual) <= 1e-9 * value
        np.testing.assert_allclose(
            model.decision_function(problem.X), scores.astype(float), rtol=0, atol=1e-9
        )
    cs.prove(solution, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof", problem).holds


def test_a_note_says_when_w_and_b_lose_the_tolerance():
    problem = far_column()
    solution = cs.solve(problem)
    w = exact(solution.w)
    plain = hinge_objective(problem, exact(problem.X) @ w + Fraction(solution.b), w @ w)
    assert plain > solution.certificate.primal * (1 + 1e-9)
    assert "X @ w + b" in solution.notes[0]
    assert cs.solve(problem, tol=0.5).notes == ()
    assert cs.solve(cs.SoftSVM(IRIS + 100, SPECIES == 1, C=1)).notes == ()


def test_a_hard_margin_gets_the_note_too():
    problem = far_column()
    assert "X @ w + b" in cs.solve(cs.HardSVM(problem.X, problem.y)).notes[0]


@pytest.mark.parametrize("intercept", [True, False])
def test_the_error_bounds_hold_for_the_true_features(intercept):
    random = np.random.default_rng(0)
    X = random.normal(size=(12, 3)) * [1, 1e-4, 1] + [0, 0, 1e6]
    y = np.tile([1, -1], 6)
    problem = cs.SoftSVM(X, y, C=1, kernel=QUARTIC, intercept=intercept)
    form = problem._form.in_monomials()
    monomials = form.points.monomials.by_exponents()
    for exponents, scale in monomials.items():
        assert abs(Fraction(scale) ** 2 / kappa(QUARTIC, exponents) - 1) <= rounding.gamma(2)
    features = exact_features(X, monomials) - exact(form.centre)
    error = features - exact(form.X) - exact(form.points.remainder)
    assert (abs(error) <= rounding.monomial_error(4) * (abs(form.X) + abs(form.centre))).all()

    # Weights whose scores cancel, so that the low parts matter.
    sizes = abs(form.X).max(axis=0) + 1e-30
    w = np.linalg.svd(form.X / sizes)[2][-1] / sizes
    margins = measure(form, Classifier(w, 0.0))
    assert (abs(y * (features @ exact(w)) - exact(margins.values)) <= margins.error).all()
    dual = feasible_dual(form, np.full(12, 0.5), None)
    assert (abs(exact(y / 2) @ features - exact(dual.v)) <= dual.v_error).all()


@pytest.mark.parametrize("C", [1e6, 1e7, 1e8])
def test_kernel_ridge_regression_matches_fractions(C):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(12, 2)), random.choice([-1, 1], 12)
    kernel = cs.Polynomial(3)
    solution = cs.solve(cs.SoftSVM(X, y, C=C, kernel=kernel, loss="squared", intercept=False))
    # The optimum of mean (1 − m)² + λ‖w‖² is λ·yᵀ(K + nλI)⁻¹y, found here by elimination.
    ridge = 1 / (2 * Fraction(C))
    K = (exact(X) @ exact(X).T + 1) ** 3 + ridge * np.eye(12, dtype=int)
    system = np.column_stack([K, exact(y.astype(float))])
    for i, j in itertools.permutations(range(12), 2):
        system[j] -= system[i] * (system[j, i] / system[i, i])
    optimum = ridge / 12 * (y @ (system[:, -1] / system.diagonal()))
    assert solution.status == "optimal"
    assert solution.certificate.dual <= optimum <= solution.certificate.primal


def test_a_column_of_times_does_not_hide_a_separator():
    X, y = load_breast_cancer(return_X_y=True)
    X = np.column_stack([(X - X.mean(axis=0)) / X.std(axis=0), 1.7e9 + 600 * np.arange(len(y))])
    problem = cs.HardSVM(X[::6], y[::6], kernel=cs.Polynomial(3))
    solution = cs.solve(problem)
    assert solution.status == "optimal"
    assert (solution.predict(X[::6]) == y[::6]).all()


def test_a_model_that_alpha_can_hold_stays_a_kernel_model():
    assert cs.solve(cs.SoftSVM(IRIS, SPECIES == 0, C=1, kernel=cs.Polynomial(4))).monomials is None


def test_a_named_solver_is_not_given_monomials():
    with pytest.warns(cs.ConvergenceWarning):
        assert cs.solve(PROBLEMS["monomials"](), solver="smo", max_iter=100).monomials is None


def test_a_limit_on_iterations_covers_every_representation():
    with pytest.warns(cs.ConvergenceWarning):
        assert cs.solve(PROBLEMS["monomials"](), max_iter=3).status == "iteration_limit"


def test_inseparability_is_proven_for_the_kernel_itself(tmp_path):
    """No cubic changes sign four times."""
    problem = cs.HardSVM(1000.1 + np.arange(5), [0, 1, 0, 1, 0], kernel=cs.Polynomial(3, 0.3))
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(problem)
    cs.prove(caught.value, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof", problem).holds


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_an_estimator_scores_as_its_solutions_do(multi_class, tmp_path):
    X = np.where(SPECIES[:, None] == 0, IRIS / 10 - 1, 30 * IRIS)[::3, :2]
    shape = {"multi_class": multi_class, "decision_function_shape": multi_class}
    model = cs.ConvexSVC(kernel=cs.Polynomial(3), **shape).fit(sparse.csr_array(X), SPECIES[::3])
    assert model.status_ == "optimal"
    assert {each.monomials is None for each in model.solutions_} == {True, False}
    each = np.column_stack([solution.decision_function(X) for solution in model.solutions_])
    sign = -1 if multi_class == "ovo" else 1
    np.testing.assert_allclose(model.decision_function(X), sign * each, rtol=1e-9, atol=1e-9)
    cs.prove(model, tmp_path / "proof")
    assert cs.verify(tmp_path / "proof").holds


def test_cross_validation_scores_with_the_monomials():
    X, y, kernel = 1000 * IRIS[::3, :2], SPECIES[::3], cs.Polynomial(4)

    def total(model, rows, _):
        return model.decision_function(rows)[:, 2].sum()

    folds = StratifiedKFold(2)
    shared = {"kernel": kernel, "decision_function_shape": "ovo"}
    search = cs.ConvexSVCCV(Cs=[1.0], cv=folds, scoring=total, **shared).fit(X, y)
    apart = [
        total(cs.ConvexSVC(**shared).fit(X[train], y[train]), X[test], None)
        for train, test in folds.split(X, y)
    ]
    assert search.best_score_ == pytest.approx(np.mean(apart), rel=1e-5)


@pytest.mark.parametrize("C", [{}, {"C": 1}])
def test_leave_one_out_matches_separate_solves(C):
    pose = cs.SoftSVM if C else cs.HardSVM
    X, y, kernel = 1000 + RAW[9:17], LABELS[9:17], cs.Polynomial(4)
    result = cs.leave_one_out(pose(X, y, kernel=kernel, **C))
    assert result.certified
    assert result.solution.monomials
    for row in result.refitted:
        refit = cs.solve(pose(np.delete(X, row, 0), np.delete(y, row), kernel=kernel, **C))
        score = refit.decision_function(X[[row]])[0]
        assert result.margins[row] == pytest.approx(score * (2 * y[row] - 3), rel=1e-4)


def test_warm_starts_and_paths_cross_between_representations():
    problem = cs.SoftSVM(RAW, np.arange(25) % 2, C=100, kernel=cs.Polynomial(2))
    path = cs.path(problem, Cs=[1e-12, 1, 100])
    assert path.status == "complete"
    assert [each.monomials is None for each in path] == [True, False, False]
    assert path[2].objective == pytest.approx(cs.solve(problem).objective, rel=2e-9)
    back = cs.solve(path[0].problem, warm_start=path[2])
    assert back.objective == pytest.approx(path[0].objective, rel=2e-9)


def test_the_analyses_read_the_monomials():
    problem = PROBLEMS["monomials"]()
    solution = cs.solve(problem)
    check = cs.cross_check(solution, max_iter=50)
    assert check.verdict != "disagree"
    assert "monomials" in cs.explain(solution).text
    table = cs.compare(problem, time_limit=0.2)
    assert {row.form: row.status for row in table.rows}["native"] == "optimal"
