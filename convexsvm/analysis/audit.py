"""How far a fitted scikit-learn model is from the optimum of its problem, and why.

audit_models.py reads the model's problems, and `audit` solves them exactly. A cause is named only
where there is evidence for it.
"""

from __future__ import annotations

import math
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.svm import LinearSVC, LinearSVR, NuSVC, OneClassSVM

from convexsvm.analysis.audit_models import (
    Fitted,
    LibsvmPart,
    LinearPart,
    Part,
    coefficients,
    linear_objective,
    not_its_data,
    read,
)
from convexsvm.api import solve
from convexsvm.certificate.margins import measure
from convexsvm.display import html_facts
from convexsvm.multiclass import voting
from convexsvm.multiclass.solution import CrammerSingerSolution
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    column_magnitudes,
    read_only,
    squared_row_norms,
    with_constant,
)
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.problem import checks

Causes = Iterator[tuple[str, str]]
Solve = Callable[[Any], Any]

_FLOAT32 = float(np.finfo(np.float32).eps)

# Correctness: these decide which causes are named.
_NEGLIGIBLE = 1e-6  # A relative excess over the optimum that needs no explaining.
_MATERIAL = 0.05  # The share of the whole excess that makes a cause worth naming.
_KKT_ALLOWANCE = 10  # A LIBSVM fit that breaks the KKT conditions by so many tols had other data.
_LIBLINEAR_SUSPECT = 1e-3  # Above this excess, a LIBLINEAR fit is compared with fresh fits.
_SGD_SUSPECT = 0.1  # The same for an SGDClassifier.
_REFITS = 3  # The number of fresh fits, each with its own seed.
_REFIT_ADVANTAGE = 20.0  # Fits that differ only by their seed are closer than this factor.
_PLAIN_GAIN = 0.4  # A gain in accuracy or R² that even erratic fits do not make by chance.
_LARGE_FEATURE = 50  # Features are called unscaled if one exceeds this,
_UNEVEN_FEATURES = 1000  # or if their sizes differ by this factor.

# Correctness: these decide which predictions differ.
_SAME_PREDICTION = 0.01  # Of the standard deviation of a regression's y.
_ON_THE_BOUNDARY = 1e-9  # Of a one-class model's ρ.

_LABEL_WIDTH = 17


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `audit` found. Print it.

    A model of several classes may have a problem for each pair, or for each class. `suboptimality`,
    `objective`, `optimum`, `causes` and `solution` are then about the one that it solved worst.

    Attributes:
        suboptimality: The model's objective less the optimum, over the optimum's size.
        objective: The model's objective, on the scale of `solution.objective`.
        optimum: The exact model's objective.
        n_disagreements: On how many of the given rows the two models predict different labels, or
            values that differ by over 1% of the standard deviation of y.
        disagreements: Those rows.
        causes: The name of each likely cause, and the evidence for it, the likeliest first. It is
            empty if the model is within 10⁻⁶ of the optimum. The names are:

            - "penalised_intercept": even the exact solution of a linear model's own problem is
              above the optimum.
            - "iteration_cap": it reached `max_iter`, or came from `partial_fit`.
            - "loose_tolerance", "early_stopping" and "stochastic_steps": it stopped at its `tol`,
              or on held-out rows, or is as near as so many steps of SGD get.
            - "single_precision": in float64, its margins miss its `tol`.
            - "unscaled_features": one exceeds 50, or their sizes differ 1,000-fold.
            - "zero_weights": rows of weight 0 made it read the wrong columns of a precomputed or
              callable kernel.
            - "zero_optimum": the optimum is 0, so the ratio is infinite.
            - "different_data": three fresh fits all come 20 times nearer. This test can miss,
              especially for SGD.
        solution: The exact model. For a pipeline, it takes the transformed rows.
        solutions: That of every problem, in the order of the model's `intercept_`.
        suboptimalities: The model's in each of them.
    """

    suboptimality: float
    objective: float
    optimum: float
    n_disagreements: int
    disagreements: Indices
    causes: Mapping[str, str]
    solution: Any
    solutions: tuple[Any, ...]
    suboptimalities: Floats
    _headline: str
    _differing: str

    def _facts(self) -> list[tuple[str, object]]:
        gap = self.solution.certificate.relative_gap
        return [
            ("problem", self.solution.problem),
            ("its objective", f"{self.objective:.10g}"),
            ("exact objective", f"{self.optimum:.10g} ({self.solution.status}, gap {gap:.0e})"),
            ("predictions", self._differing),
            *(("likely cause", f"{name}: {text}") for name, text in self.causes.items()),
        ]

    def __repr__(self) -> str:
        indent = " " * _LABEL_WIDTH
        lines = [
            textwrap.fill(f"{name:{_LABEL_WIDTH}}{value}", 100, subsequent_indent=indent)
            for name, value in self._facts()
        ]
        return "\n".join([self._headline, *lines])

    def _repr_html_(self) -> str:
        return html_facts(self._headline, self._facts())


def audit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    tol: float = 1e-9,
    time_limit: float | None = None,
    memory_mb: float = 2000,
) -> Audit:
    """Solve a fitted model's problem exactly, and measure the model against the result.

    The problem has the model's own loss, penalty, strength, kernel and class weights. Its
    intercept is free, even though `LinearSVC` and `LinearSVR` penalise it. `NuSVC` ignores
    `class_weight`, and so does its audit. An `SGDClassifier` has C = 1/(alpha·n), for n rows of any
    weights. The sigmoid kernel and passive-aggressive learning rates are refused.

    Args:
        model: A fitted model from `sklearn.svm`, an `SGDClassifier`, or a `Pipeline` that ends in
            one. It is not changed.
        X: The rows that it was fitted on.
        y: Their labels or values. A `OneClassSVM` has none.
        sample_weight: Their weights, if it was fitted with any.
        tol: The relative duality gap to which the optimum is proven.
        time_limit: Seconds for finding the optimum.
        memory_mb: The most memory to use for kernel matrices and factors.

    Raises:
        InputError: The model is of another kind, is not fitted, or cannot have been fitted on
            these data. Or its ν gives w = 0, or a step of its pipeline does not reproduce the rows
            that it gave in training, as with `TargetEncoder`. Then fit the model to the output of
            `fit_transform`, and audit it alone.
        NotAttainedError: The model has no penalty, and its loss has no minimum on these data.

    Warns:
        ConvergenceWarning: The optimum is not proven, so the suboptimality is a lower bound.
        UserWarning: The model was probably fitted on other data.
    """
    deadline = Options(tol=tol, time_limit=time_limit, memory_mb=memory_mb).new_run().deadline

    def solve_in_time(problem: Any) -> Any:
        left = max(deadline - time.perf_counter(), 1e-9)
        return solve(problem, tol=tol, time_limit=left, memory_mb=memory_mb)

    with using_threads():
        fitted, parts = read(model, X, y, sample_weight)
        for part in parts:
            _check_conditions(fitted, part)
        solutions = tuple(solve_in_time(part.problem) for part in parts)
        pairs = list(zip(parts, solutions, strict=True))
        excesses = np.array([_above(exact, part.objective) for part, exact in pairs])
        suboptimality = float(excesses.max())
        worst, exact = pairs[excesses.argmax()]
        found = dict(_causes(fitted, worst, exact, suboptimality, solve_in_time))
        differs, meaning = _disagreements(fitted, parts, solutions)
    if "different_data" in found:
        warnings.warn(found["different_data"], UserWarning, stacklevel=2)
    distance = "infinitely far" if math.isinf(suboptimality) else _percent(suboptimality)
    bound = "" if all(each.status == "optimal" for each in solutions) else "at least "
    where = f" in the worst of its {len(parts)} problems, {worst.name}" if worst.name else ""
    return Audit(
        suboptimality=suboptimality,
        objective=worst.objective,
        optimum=_optimum_of(exact),
        n_disagreements=int(differs.sum()),
        disagreements=read_only(np.flatnonzero(differs)),
        causes=found,
        solution=exact,
        solutions=solutions,
        suboptimalities=read_only(excesses),
        _headline=(
            f"This {type(fitted.model).__name__} is {bound}{distance} above the optimum{where}."
        ),
        _differing=f"{differs.sum():,} of {len(differs):,} {meaning}",
    )


def _disagreements(fitted: Fitted, parts: Sequence[Part], exact: Sequence[Any]) -> tuple[Mask, str]:
    """The rows on which the model and the exact solutions differ, and words for what that means."""
    model, meaning = fitted.model, "differ from the exact model's"
    if is_regressor(model):
        differences = np.abs(exact[0].predict(fitted.X) - fitted.predictions)
        limit = _SAME_PREDICTION * exact[0].problem.z.std()
        return differences > limit, f"{meaning} by over {limit:.2g}"
    if isinstance(model, OneClassSVM):  # A row on the exact boundary may have either label.
        agreement = fitted.predictions * exact[0].decision_function(fitted.X)
        return agreement < -_ON_THE_BOUNDARY * exact[0].rho, meaning
    if len(exact) == 1:
        return exact[0].predict(fitted.X) != fitted.predictions, meaning
    scores = np.column_stack([_scores(fitted, *each) for each in zip(parts, exact, strict=True)])
    if isinstance(parts[0], LibsvmPart):
        count = len(model.classes_)
        scores = (
            voting.votes_with_ties_broken(-scores, count)
            if model.break_ties
            else voting.votes(scores < 0, count)
        )
    return model.classes_[scores.argmax(axis=1)] != fitted.predictions, meaning


def _scores(fitted: Fitted, part: Part, solution: Any) -> Floats:
    """One binary problem's exact scores on all the rows, on the model's scale."""
    X = fitted.X
    if isinstance(part, LibsvmPart) and fitted.model.kernel == "precomputed":
        X = np.asarray(X)[:, part.rows]
    has_margin = isinstance(fitted.model, NuSVC) and solution.rho > 0
    return np.asarray(solution.decision_function(X) / (solution.rho if has_margin else 1.0))


def excess(value: float, optimum: float) -> float:
    """The relative excess value/optimum − 1. It is raised to 0 if rounding makes it negative."""
    return max(value / optimum - 1, 0.0) if optimum else math.inf if value else 0.0


def _optimum_of(exact: Any) -> float:
    """The exact solution's objective. One that is 0 to rounding is 0."""
    return 0.0 if exact.status == "optimal" and exact.certificate.dual == 0 else exact.objective


def _above(exact: Any, value: float) -> float:
    """A value's relative excess over the optimum, or less if the solution is not optimal."""
    if hasattr(exact, "rho"):  # The optimum is negative, so the dual bound is the larger in size.
        size = -exact.certificate.dual
        return float(max(value - exact.objective, 0.0) / size) if size > 0 else 0.0
    return excess(value, _optimum_of(exact))


def _percent(fraction: float) -> str:
    """Write a fraction as a percentage, with two digits if it is small."""
    return f"{100 * fraction:,.0f}%" if fraction >= 0.1 else f"{100 * fraction:.2g}%"


def _check_conditions(fitted: Fitted, part: Part) -> None:
    """Refuse a converged LIBSVM fit that breaks these rows' KKT conditions by far."""
    if isinstance(part, LibsvmPart) and fitted.model.fit_status_ == 0:
        violation, rounding = _violation(part)
        if violation > _KKT_ALLOWANCE * (fitted.model.tol + rounding):
            raise not_its_data(
                f"it converged, yet on these rows its margins break the optimality conditions by "
                f"{violation:.2g}"
            )


def _violation(part: LibsvmPart) -> tuple[float, float]:
    """How far LIBSVM's margins are from its multipliers' roles, and how far float32 allows."""
    form, a = part.problem._form, part.multipliers
    beyond = measure(form, part.found).values - form.corner
    misplaced = np.where(beyond > 0, a > 0, a < form.costs * (1 - 1e-9))
    violation = float(np.where(misplaced, np.abs(beyond), 0.0).max())
    squares = form.diagonal
    if form.linear:  # LIBSVM sees the rows as they were given, and not centred.
        squares = squared_row_norms(part.problem.X)[form.sources]
    lengths = np.sqrt(np.abs(squares))
    return part.unit * violation, part.unit * _FLOAT32 * float(lengths.max() * (lengths @ a))


def _causes(
    fitted: Fitted, part: Part, exact: Any, suboptimality: float, solve_exactly: Solve
) -> Causes:
    """Each cause's name and its evidence, the likeliest first."""
    if suboptimality <= _NEGLIGIBLE:
        return
    if math.isinf(suboptimality):
        yield "zero_optimum", "The optimum is 0, so any loss or penalty is infinitely far above it."
    elif isinstance(part, LibsvmPart):
        yield from _of_libsvm(fitted, part)
    elif isinstance(part, LinearPart) and isinstance(fitted.model, LinearSVC | LinearSVR):
        own = _LiblinearProblem(fitted, part, exact, solve_exactly)
        yield from _of_liblinear(fitted, own, suboptimality)
    elif isinstance(part, LinearPart):
        yield from _of_sgd(fitted, part, exact.objective, suboptimality)


def _of_libsvm(fitted: Fitted, part: LibsvmPart) -> Causes:
    model = fitted.model
    violation, _ = _violation(part)
    if part.misreads_columns:
        evidence = "Rows of weight 0 shifted support_, so it predicts with the wrong columns of K."
        yield "zero_weights", f"{evidence} Drop those rows before fitting."
    elif model.fit_status_ or violation > 2 * model.tol:
        evidence = (
            f"{type(model).__name__} met tol={model.tol:g} on kernel values rounded to float32, "
            f"but its true margins are off by up to {violation:.2g}. A smaller tol will not help."
        )
        yield _iteration_cap(model) if model.fit_status_ else ("single_precision", evidence)
        if model.kernel in ("linear", "poly"):
            yield from _unscaled(fitted)
    else:
        yield _tolerance(model)


def _of_liblinear(fitted: Fitted, own: _LiblinearProblem, suboptimality: float) -> Causes:
    model = fitted.model
    capped = model.n_iter_ >= model.max_iter
    shortfall = own.excess(model)
    if not capped and shortfall > _LIBLINEAR_SUSPECT:
        refitted = list(_different_data(fitted, shortfall, own.excess))
        if refitted:
            yield from refitted
            return
    of_intercept, of_solver = [], []
    if own.price >= _MATERIAL * suboptimality:
        evidence = (
            f"{type(model).__name__} penalises b as if it were a weight. Even solved exactly, that "
            f"problem's model is {_percent(own.price)} above the optimum. Centre the data, or "
            f"raise intercept_scaling from {model.intercept_scaling:g}."
        )
        of_intercept = [("penalised_intercept", evidence)]
    if not of_intercept or shortfall >= _MATERIAL * suboptimality:
        of_solver = [_iteration_cap(model) if capped else _tolerance(model), *_unscaled(fitted)]
    yield from of_intercept + of_solver if own.price > shortfall else of_solver + of_intercept


class _LiblinearProblem:
    """What LIBLINEAR really minimises: b is the weight of one more feature, which is constant."""

    def __init__(self, fitted: Fitted, part: LinearPart, exact: Any, solve_exactly: Solve) -> None:
        model = fitted.model
        self._problem = part.problem
        self._functions = part.functions
        self._optimum = exact.objective
        self._constant = float(model.intercept_scaling) if model.fit_intercept else None
        self.price = 0.0
        """How far its exact solution is above the optimum with a free b."""
        if self._constant is None:
            return
        X = with_constant(checks.matrix(fitted.X), self._constant)
        self._problem = part.pose(X, intercept=False)
        solution = solve_exactly(self._problem)
        self._optimum = solution.objective
        W: Floats = solution.W if isinstance(solution, CrammerSingerSolution) else solution.w[None]
        value = linear_objective(part.problem, W[:, :-1].copy(), self._constant * W[:, -1])
        self.price = excess(value, exact.objective)

    def excess(self, model: Any) -> float:
        W, b = coefficients(model, self._functions)
        W = W if self._constant is None else np.column_stack([W, b / self._constant])
        return excess(linear_objective(self._problem, W, np.zeros(len(W))), self._optimum)


def _of_sgd(fitted: Fitted, part: LinearPart, optimum: float, suboptimality: float) -> Causes:
    model = fitted.model
    problem = part.problem

    def excess_of(other: Any) -> float:
        return excess(linear_objective(problem, *coefficients(other, part.functions)), optimum)

    in_parts = model.n_iter_ == 1 and model.max_iter > 1
    unscaled = list(_unscaled(fitted))
    if suboptimality > _SGD_SUSPECT and not in_parts and not unscaled:
        yield from _different_data(fitted, suboptimality, excess_of)
    yield from unscaled
    if in_parts:
        passes = (model.t_ - 1) / problem.n_samples
        yield "iteration_cap", f"partial_fit has made {passes:.3g} passes over this many rows."
    elif model.n_iter_ >= model.max_iter:
        yield _iteration_cap(model)
    elif model.early_stopping:
        held = f"It held out {_percent(model.validation_fraction)} of the rows"
        yield "early_stopping", f"{held}, and stopped on their score after {model.n_iter_} epochs."
    else:
        yield _tolerance(model)
    steps = f"{model.t_ - 1:,.0f} steps of learning_rate={model.learning_rate!r}"
    yield "stochastic_steps", f"SGD nears the optimum slowly and at random. It took {steps}."


def _different_data(fitted: Fitted, shortfall: float, excess_of: Callable[[Any], float]) -> Causes:
    """Name other training data as the cause, if fresh fits with the same settings do far better."""
    worst = 0.0
    y = fitted.y
    score = fitted.model.score(fitted.X, y)
    for seed in range(_REFITS):
        twin = clone(fitted.model).set_params(random_state=seed, verbose=0)
        # scikit-learn has no switch for its ConvergenceWarning, and raising max_iter would change
        # the fit. This is not thread-safe, but nor is `fit`, whose input check does the same.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            twin.fit(_as_fitted(fitted.X), y, sample_weight=fitted.sample_weight)
            gain = twin.score(fitted.X, y) - score
        worst = max(worst, excess_of(twin))
        erratic = worst > 1 and gain < _PLAIN_GAIN  # Such fits differ by any factor.
        if erratic or _REFIT_ADVANTAGE * worst > shortfall:
            return
    evidence = f"Fresh fits with its settings miss their goal by {_percent(worst)} at most"
    yield (
        "different_data",
        f"{evidence}, and it misses by {_percent(shortfall)}. It was probably fitted on other "
        "rows, labels or weights.",
    )


def _as_fitted(X: Any) -> Any:
    """Give a sparse X the 32-bit indices that scikit-learn needs in order to fit it."""
    if not sparse.issparse(X):
        return X
    rows = sparse.csr_array(X)
    parts = (rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32))
    return sparse.csr_array(parts, shape=rows.shape)


def _iteration_cap(model: Any) -> tuple[str, str]:
    return "iteration_cap", f"It stopped at max_iter={model.max_iter}. Raise that."


def _tolerance(model: Any) -> tuple[str, str]:
    iterations = f"{int(np.max(model.n_iter_)):,} iterations"
    return "loose_tolerance", f"It stopped at tol={model.tol:g}, after {iterations}. Lower that."


def _unscaled(fitted: Fitted) -> Causes:
    sizes = column_magnitudes(checks.matrix(fitted.X))
    least, most = sizes[sizes > 0].min(initial=math.inf), sizes.max()
    if most > min(_LARGE_FEATURE, _UNEVEN_FEATURES * least):
        evidence = f"The features' largest values run from {least:.3g} to {most:.3g}, which slows"
        yield "unscaled_features", f"{evidence} its solver and costs it digits. Standardise them."
