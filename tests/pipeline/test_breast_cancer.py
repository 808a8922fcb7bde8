"""Real, badly scaled data, whose optima were verified independently."""

import numpy as np
import pytest
from helpers import breast_cancer, exact_bounds, methods, name_of, quietly

import convexsvm as cs

RAW, SCALED = breast_cancer(scaled=False), breast_cancer(scaled=True)
OPTIMA = {
    "raw, C = 1": (cs.SoftSVM(*RAW, C=1), 0.085897584736, None),
    "raw, C = 1000": (cs.SoftSVM(*RAW, C=1000), 0.038198184331, None),
    "scaled": (cs.SoftSVM(*SCALED, lam=0.01), 0.078946107250, None),
    "raw, hard": (cs.HardSVM(*RAW), 584252026.909, 31),
    "scaled, hard": (cs.HardSVM(*SCALED), 510315.756983, 29),
}


def crossed():
    for name in OPTIMA:
        for method in methods(hard="hard" in name):
            if method.get("form") != "alpha" and method.get("solver") != "coordinate":
                yield pytest.param(*OPTIMA[name], method, id=f"{name}-{name_of(method)}")


@pytest.mark.parametrize(("problem", "optimum", "support_size", "method"), list(crossed()))
def test_optimum(problem, optimum, support_size, method):
    solution = cs.solve(problem, **method)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(optimum, rel=1e-9)
    assert support_size in (None, len(solution.support.indices))


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMA)
@pytest.mark.parametrize(
    "method", [{"form": "alpha", "max_iter": 8}, {"solver": "coordinate"}], ids=name_of
)
def test_methods_that_struggle_here_are_honest(name, method):
    problem, optimum, _ = OPTIMA[name]
    solution = quietly(problem, **method)
    assert solution.certificate.dual <= optimum * (1 + 1e-10)
    assert solution.certificate.primal >= optimum * (1 - 1e-10)
    assert solution.status != "optimal" or solution.objective == pytest.approx(optimum, rel=1e-9)


def test_the_alpha_form_on_scaled_data():
    problem, optimum, _ = OPTIMA["scaled"]
    assert cs.solve(problem, form="alpha").objective == pytest.approx(optimum, rel=1e-9)


def test_the_gap_holds_in_rational_arithmetic():
    problem = OPTIMA["raw, C = 1000"][0]
    primal, dual = exact_bounds(problem, cs.solve(problem))
    assert 0 <= (primal - dual) / primal <= 1e-9


def test_a_model_held_as_alpha_admits_the_limit_of_float64():
    X, y = RAW
    with pytest.warns(cs.ConvergenceWarning, match="float64"):
        solution = cs.solve(cs.SoftSVM(X @ X.T, y, C=1000, kernel="precomputed"), tol=1e-11)
    assert solution.status == "inaccurate"
    assert solution.objective == pytest.approx(0.038198184331, rel=1e-5)


def test_certify_shows_how_far_off_svc_is():
    from sklearn.svm import SVC

    X, y = RAW
    problem, optimum, _ = OPTIMA["raw, C = 1"]
    svc = SVC(kernel="linear").fit(X, y)
    w, b = svc.coef_[0], svc.intercept_[0]
    objective = np.maximum(1 - y * (X @ w + b), 0).mean() + problem.lam * w @ w
    certificate = cs.certify(problem, w=svc.coef_, b=svc.intercept_)
    assert certificate.primal == pytest.approx(objective, rel=1e-12)
    assert certificate.dual == pytest.approx(optimum, rel=1e-9)
    assert certificate.relative_gap > 1e-3
