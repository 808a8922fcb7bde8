"""Each solver as a function from arrays to a model. The peers keep their default tolerances."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel
from suites import EPSILON, KINDS, REGRESSIONS, Case

KERNEL_MEMORY_MB = 2000


@dataclass(frozen=True)
class Model:
    coefficients: Any
    """w for a linear model, and α on `support` for a kernel one."""
    b: float
    support: Any = None
    predict: Callable[[Any], Any] | None = None
    status: str = ""


def _gamma(X: Any, case: Case) -> float | None:
    return 1 / X.shape[1] if case.suite in KINDS else case.gamma


def _convexsvm(X: Any, y: Any, case: Case) -> Model:
    import convexsvm as cs

    gamma = _gamma(X, case)
    kernel = cs.Linear() if gamma is None else cs.RBF(gamma)
    if case.suite in REGRESSIONS:
        tube = {"nu": case.nu} if case.nu else {"epsilon": EPSILON}
        problem = cs.RegressionSVM(X, y, C=case.C, kernel=kernel, **tube)
    elif case.suite == "one_class":
        problem = cs.OneClass(X, nu=case.nu, kernel=kernel)
    elif case.suite == "nu":
        problem = cs.NuSVM(X, y, nu=case.nu, kernel=kernel)
    else:
        problem = cs.SoftSVM(
            X, y, C=case.C, kernel=kernel, loss=case.loss, intercept=case.intercept
        )
    solution = cs.solve(problem, memory_mb=KERNEL_MEMORY_MB)
    if gamma is None:
        return Model(solution.w, solution.b, status=solution.status)
    support = solution.support.indices
    return Model(solution.alpha[support], solution.b, support, solution.predict, solution.status)


def _fit_svc(module: Any, X: Any, y: Any, case: Case) -> Model:
    """Fit the class of `sklearn.svm`, or of a module like it, that solves the case."""
    name, options = {
        "regression": ("SVR", {"C": case.C, "epsilon": EPSILON}),
        "nu_regression": ("NuSVR", {"C": case.C, "nu": case.nu}),
        "one_class": ("OneClassSVM", {"nu": case.nu}),
        "nu": ("NuSVC", {"nu": case.nu}),
    }.get(case.suite, ("SVC", {"C": case.C}))
    gamma = _gamma(X, case)
    options |= {"kernel": "linear"} if gamma is None else {"gamma": gamma}
    svc = getattr(module, name)(cache_size=KERNEL_MEMORY_MB, **options).fit(X, y)
    b = float(np.ravel(svc.intercept_)[0])
    if gamma is None:
        return Model((svc.coef_.toarray() if sparse.issparse(svc.coef_) else svc.coef_)[0], b)
    return Model(np.ravel(svc.dual_coef_), b, svc.support_, svc.predict)


def _svc(X: Any, y: Any, case: Case) -> Model:
    from sklearn import svm

    return _fit_svc(svm, X, y, case)


def _intelex(X: Any, y: Any, case: Case) -> Model:
    from sklearnex import svm

    return _fit_svc(svm, X, y, case)


def _linear_svc(X: Any, y: Any, case: Case) -> Model:
    from sklearn.svm import LinearSVC

    svc = LinearSVC(loss=case.loss, C=case.C, fit_intercept=case.intercept, random_state=0).fit(
        X, y
    )
    return Model(svc.coef_[0], float(np.ravel(svc.intercept_)[0]))


def _logistic_regression(X: Any, y: Any, case: Case, **options: Any) -> Model:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=case.C, max_iter=1000, **options).fit(X, y)
    return Model(model.coef_[0], float(model.intercept_[0]), status=options.get("solver", ""))


def fastest_logistic_regression(X: Any, y: Any, case: Case) -> Callable[[Any, Any, Case], Model]:
    """The quickest solver and tolerance that come within 1e-6 of the optimum."""
    best = partial(_logistic_regression, solver="newton-cholesky", tol=1e-12)
    optimum, least = objective(best(X, y, case), X, y, case), math.inf
    for solver in ("newton-cholesky", "newton-cg", "lbfgs", "liblinear"):
        for tol in (1e-4, 1e-5, 1e-6, 1e-8):
            fit, began = partial(_logistic_regression, solver=solver, tol=tol), time.perf_counter()
            model = fit(X, y, case)
            seconds = time.perf_counter() - began
            if seconds >= least:
                break
            if objective(model, X, y, case) <= optimum * (1 + 1e-6):
                best, least = fit, seconds
                break
    return best


def _rehline(X: Any, y: Any, case: Case) -> Model:
    from rehline import plq_Ridge_Classifier

    model = plq_Ridge_Classifier(loss={"name": "svm"}, C=case.C, fit_intercept=case.intercept)
    model.fit(X, y)
    return Model(np.ravel(model.coef_), float(np.ravel(model.intercept_)[0]))


def _snapml(X: Any, y: Any, case: Case) -> Model:
    from snapml import SupportVectorMachine

    options = {"fit_intercept": case.intercept, "n_jobs": os.cpu_count(), "random_state": 0}
    model = SupportVectorMachine(regularizer=1 / case.C, **options).fit(X, y)
    return Model(np.ravel(model.coef_), float(np.ravel(model.intercept_)[0]))


def _liblinear_multicore(X: Any, y: Any, case: Case) -> Model:
    from liblinear.liblinearutil import train

    method = {"hinge": 3, "squared_hinge": 2, "logistic": 0}[case.loss]
    flags = f"-q -s {method} -c {case.C} -B {1 if case.intercept else -1} -m {os.cpu_count()}"
    model = train(y, sparse.csr_matrix(X), flags)
    w, b = model.get_decfun(model.get_labels().index(1))
    return Model(np.pad(w, (0, X.shape[1] - len(w))), b)


def _cvxpy(X: Any, y: Any, case: Case) -> Model:
    import cvxpy as cp

    w, b = cp.Variable(X.shape[1]), cp.Variable()
    losses = cp.pos(1 - cp.multiply(y, X @ w + b))
    cp.Problem(cp.Minimize(cp.sum_squares(w) / 2 + case.C * cp.sum(losses))).solve(cp.CLARABEL)
    return Model(w.value, float(b.value))


OURS = "convexsvm"
SOLVERS = {
    OURS: _convexsvm,
    "LinearSVC": _linear_svc,
    "LogisticRegression": _logistic_regression,
    "ReHLine": _rehline,
    "snapml": _snapml,
    "liblinear-multicore": _liblinear_multicore,
    "SVC": _svc,
    "scikit-learn": _svc,
    "CVXPY": _cvxpy,
    "intelex": _intelex,
}
DENSE_ONLY = {"ReHLine"}


def objective(model: Model, X: Any, y: Any, case: Case) -> float:
    """The problem's objective, recomputed from the model with none of convexsvm's code."""
    gamma = _gamma(X, case)
    if gamma is None:
        scores, squared_norm = X @ model.coefficients, model.coefficients @ model.coefficients
    else:
        vectors, parts = X[model.support], np.array_split(X, len(X) // 1000 + 1)
        scores = np.concatenate(
            [rbf_kernel(part, vectors, gamma) @ model.coefficients for part in parts]
        )
        squared_norm = scores[model.support] @ model.coefficients
    margins = y * (scores + model.b)
    if case.suite in REGRESSIONS:
        errors = np.abs(y - scores - model.b)
        width = np.quantile(errors, 1 - case.nu, method="inverted_cdf") if case.nu else EPSILON
        loss = np.maximum(errors - width, 0.0).mean() + (case.nu or 0.0) * width
        return float(loss + squared_norm / (2 * case.C * len(y)))
    if case.nu:  # Solvers scale these models differently, so each gets its best scale and ρ.
        margins = scores if case.suite == "one_class" else margins
        rho = np.quantile(margins, case.nu, method="inverted_cdf")
        gain = case.nu * rho - np.maximum(rho - margins, 0.0).mean()
        gain /= case.nu if case.suite == "one_class" else 1.0
        return float(-(max(gain, 0.0) ** 2) / (2 * squared_norm))
    losses = np.maximum(1 - margins, 0.0) ** (2 if case.loss == "squared_hinge" else 1)
    losses = np.logaddexp(0, -margins) if case.loss == "logistic" else losses
    return float(losses.mean() + squared_norm / (2 * case.C * len(y)))
