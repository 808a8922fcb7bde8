"""The five stages for a problem with a score for each class. pipeline/driver.py runs them."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from convexsvm.certificate.gap import Certificate, without_bounds
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.base import Attempt, Engine, ProgramReport, Run
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Linear
from convexsvm.multiclass import coordinate, crammer_singer, softmax
from convexsvm.multiclass.certificate import certify, within_rows
from convexsvm.multiclass.problem import (
    CrammerSingerForm,
    MulticlassForm,
    MulticlassProblem,
    SoftmaxForm,
)
from convexsvm.multiclass.solution import (
    CrammerSingerSolution,
    MulticlassModel,
    MulticlassSolution,
    SoftmaxModel,
    SoftmaxSolution,
    find_support,
    plain_model_notes,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only, stored_entries
from convexsvm.pipeline.driver import Task, award_status, drive
from convexsvm.pipeline.notes import OwnAnswer
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import RawResult, deferred
from convexsvm.problem.classifier import Scorer

# Tuning: coordinate descent is for rows with at most this share stored, and no side this short.
_SPARSE = 0.1
_SMALL_SIDE = 500

# Tuning: the time that is set aside for the certificate.
_TIMED_CLASSES = 8
_PRODUCTS_TO_FINISH = 25
_OVERRUN = 0.5  # Seconds beyond the limit.
_MOST_RESERVED = 0.5  # Of the time left.


_UNJUDGED = without_bounds(math.inf)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point on the problem's centred rows. It is both an engine's start and its answer.

    Attributes:
        theta: Θ.
        residuals: q − p, or None if there is no dual point.
        status: The engine's own opinion. It can never make a solution "optimal".
        program: CVXPY's report, if the engine ran a program.
        certificate: It proves nothing until the point has been judged.
    """

    theta: Floats
    residuals: Floats | None = None
    status: str = "stopped"
    program: ProgramReport | None = None
    certificate: Certificate = _UNJUDGED


def solve_multiclass(
    problem: MulticlassProblem, options: Options, warm_start: object, run: Run
) -> tuple[MulticlassSolution, Attempt[Candidate, Candidate]]:
    """The solution, and the engine's attempt that it was made from."""
    best = drive(_MulticlassTask(problem._form, options, warm_start, run))
    return _solution(problem, best, run), best


class _MulticlassTask(Task[Candidate, Candidate]):
    """The engines and the certificates. Newton's method is also the refinement."""

    def __init__(
        self, posed: MulticlassForm, options: Options, warm_start: object, run: Run
    ) -> None:
        self.run = run
        self.engines = _plan(posed, options.form, options.solver, run)
        if options.refine and not self.engines[0].refinable:
            raise InputError(
                "A variant that is not convex is never refined. Leave out refine=True."
            )
        self.form = posed
        self._may_refine = options.refine is not False
        self.start = _starting_point(posed, warm_start, self.engines[0])
        _reserve_time(posed, run)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Candidate, int]:
        point, aside = candidate, self.run.aside()
        if self._may_refine and engine.form and not self.run.stopped_by and point.theta.any():
            point = _solve_natively("newton", self.form, point, aside)
        return replace(point, certificate=certificate_of(self.form, point)), aside.iterations

    def zero(self, status: str) -> tuple[Candidate, Candidate]:
        point = Candidate(np.zeros(self.form.shape), None, status)
        return point, replace(point, certificate=certificate_of(self.form, point))


def _reserve_time(posed: MulticlassForm, run: Run) -> None:
    """With many classes the work after the last step is long. Time a product to foresee it."""
    if run.deadline < math.inf:
        size, classes = posed.shape
        columns = np.ones((size - 1, min(classes, _TIMED_CLASSES)))
        began = time.perf_counter()
        posed.X @ columns
        product = (time.perf_counter() - began) * classes / columns.shape[1]
        needed = _PRODUCTS_TO_FINISH * product - _OVERRUN
        run.reserve = max(min(needed, run.seconds_left * _MOST_RESERVED), 0.0)


def _native_solvers(posed: MulticlassForm) -> tuple[str, ...]:
    """Our own solvers for this problem. The first is the default."""
    if not isinstance(posed, CrammerSingerForm):
        return ("newton",) if posed.convex else ("lbfgs",)
    n, d = posed.X.shape
    if min(n, d) > _SMALL_SIDE and stored_entries(posed.X) < _SPARSE * n * d:
        return "coordinate", "newton"
    return "newton", "coordinate"


def _plan(posed: MulticlassForm, form: str | None, solver: object, run: Run) -> list[Engine]:
    """The engines to try: our own for this problem, or an installed one of CVXPY's."""
    natives = _native_solvers(posed)
    name = ("clarabel" if form else natives[0]) if solver is None else str(solver).lower()
    if name in natives and form is None:
        names = natives if solver is None else (name,)
        if isinstance(posed, CrammerSingerForm):  # Softmax's solvers adapt to the memory.
            names = _those_that_fit(posed, names, run)
        if names[0] == "newton":  # Where it stalls, coordinate descent does no better.
            names = names[:1]
        return [Engine(n, partial(_solve_natively, n), refinable=posed.convex) for n in names]
    if name not in cvxpy_backend.installed_solvers():
        what = "this problem in a form" if form else "this problem"
        raise InputError(
            f'The solver {solver!r} cannot take {what}. solver="{natives[0]}" can, with no form.'
        )
    from convexsvm.multiclass import programs

    form = programs.forms_for(posed)[0] if form is None else form
    return [Engine(name, partial(_solve_program, form, name), form=form)]


def _those_that_fit(posed: MulticlassForm, solvers: tuple[str, ...], run: Run) -> tuple[str, ...]:
    """Those of these solvers that can keep to the memory budget."""
    able = tuple(name for name in solvers if posed.fits(name, run.memory))
    if able:
        return able
    size, classes = posed.shape
    least = math.ceil(min(map(posed.memory, solvers)) / 1e6)
    raise InputError(
        f"The weights and scores of {classes:,} classes, on {size - 1:,} features and "
        f"{len(posed.shares):,} rows, need {least:,} MB, but memory_mb is {run.memory / 1e6:g}. "
        f"Use solve(CrammerSinger(X, y), memory_mb={least}), or one class against the rest."
    )


def _starting_point(posed: MulticlassForm, previous: object, engine: Engine) -> Candidate | None:
    """A previous solution as a point for this problem's centred rows."""
    if previous is None:
        return None
    if engine.form is not None:
        raise InputError(
            f"The solver {engine.name!r} cannot use warm_start. The native engines can."
        )
    shape = posed.shape[1], posed.shape[0] - 1
    kind = SoftmaxSolution if isinstance(posed, SoftmaxForm) else CrammerSingerSolution
    if not isinstance(previous, kind) or previous.W.shape != shape:
        raise InputError(
            f"warm_start must be a {kind.__name__} with the same features and classes."
        )
    theta = np.vstack([previous.W.T, previous.b + previous.W @ posed.centre])
    if not posed.intercept:
        theta[-1] = 0.0
    if isinstance(posed, SoftmaxForm) and posed.power is not None:
        theta[-1] += 1 - theta[-1].mean()
    if isinstance(previous, CrammerSingerSolution) and len(previous.alpha) == len(posed.shares):
        residuals = posed.residuals_of(previous.alpha)
        return Candidate(theta, residuals / np.maximum(residuals.max(axis=1, keepdims=True), 1.0))
    return Candidate(theta)


def _solve_natively(
    name: str, posed: MulticlassForm, start: Candidate | None, run: Run
) -> Candidate:
    """Run the native engine of this name."""
    theta = start.theta if start else np.broadcast_to(0.0, posed.shape)  # It takes no memory.
    residuals = None
    if isinstance(posed, CrammerSingerForm):
        form, rows = posed.weighted_only(), posed.weighted_rows
        residuals = np.zeros(posed.targets.shape)
        if start and start.residuals is not None:
            residuals[rows] = within_rows(form.targets, start.residuals[rows])
        solve = crammer_singer.solve if name == "newton" else coordinate.solve
        theta, residuals[rows], converged = solve(form, theta, residuals[rows], run)
        if run.stopped_by != "time_limit":
            theta = crammer_singer.clear_margins(form, theta, residuals[rows], run.tol)
    elif isinstance(posed, SoftmaxForm) and name == "newton":
        theta, residuals = softmax.solve(posed, theta, run)
        converged = residuals is not None
    else:
        assert isinstance(posed, SoftmaxForm)
        theta, converged = softmax.solve_variant(posed, theta if start else None, run)
    return Candidate(theta, residuals, "converged" if converged else "stopped")


def _solve_program(
    form: str, solver: str, posed: MulticlassForm, start: Candidate | None, run: Run
) -> Candidate:
    """Run a CVXPY program. Θ is 0 if the solver finds none."""
    from convexsvm.multiclass import programs

    began = time.perf_counter()
    formulation = programs.write(posed, form, run.memory)
    refusal = cvxpy_backend.limit_refusal(solver, run)
    if refusal:
        raise InputError(
            f'The solver {solver!r} cannot take this problem: {refusal}. solver="newton" can.'
        )
    report = cvxpy_backend.run_program(formulation, solver, run, began)
    status = report.status
    if not report.solved:
        return Candidate(np.zeros(posed.shape), None, status, report)
    values = {name: variable.value for name, variable in formulation.variables.items()}
    report = replace(report, variables=values)
    theta, residuals = programs.read(posed, formulation)
    if form == "hinge" and not run.stopped_by:
        # The scores alone do not determine p. The slack form is the same program, and has it.
        residuals = _solve_program("slack", solver, posed, None, run.aside()).residuals
    if residuals is not None:
        residuals = within_rows(posed.targets, np.nan_to_num(residuals))
    return Candidate(np.nan_to_num(theta), residuals, status, report)


def certificate_of(posed: MulticlassForm, point: Candidate) -> Certificate:
    """The bounds on the optimum. A variant of softmax has only its objective and its gradient."""
    if posed.convex:
        return certify(posed, point.theta, point.residuals)
    assert isinstance(posed, SoftmaxForm)
    value, gradient = softmax.variant_objective(posed, point.theta)
    stationarity = float(np.linalg.norm(gradient))
    return replace(without_bounds(value), stationarity=stationarity, complementarity=0.0)


def _solution(
    problem: MulticlassProblem, best: Attempt[Candidate, Candidate], run: Run
) -> MulticlassSolution:
    posed = problem._form
    theta, certificate = best.verdict.theta, best.certificate
    status = award_status(certificate, run, best.candidate.status, convex=posed.convex)
    b = _intercepts(posed, theta)
    notes: tuple[str, ...] = ()
    if status == "optimal":
        notes = plain_model_notes(posed, theta, b, certificate.primal, run.tol)
        if best.refinement_steps:
            own = OwnAnswer(certificate_of(posed, best.candidate).primal)
            notes += own.notes(best.engine.name, certificate)
    W = np.asfortranarray(theta[:-1].T)  # It can be large, and in this order it needs no copy.
    scorer = Scorer(Linear(), posed.centre, problem.feature_names, None, W, theta[-1])
    point, engine = best.candidate, best.engine
    variables = dict(point.program.variables) if point.program else {}
    # A program's own b is for the centred rows.
    variables |= {"W": point.theta[:-1].T, "b": _intercepts(posed, point.theta)}
    variables = {name: read_only(values) for name, values in variables.items()}
    raw = RawResult(
        engine.name, engine.form, point.status, best.iterations, best.seconds, variables
    )
    fields: dict[str, Any] = {
        "problem": problem,
        "status": status,
        "objective": certificate.primal,
        "b": b,
        "certificate": certificate,
        "raw": raw,
        "notes": notes,
    }
    if isinstance(posed, SoftmaxForm):
        model = SoftmaxModel(scorer, problem.classes, posed.temperature, posed.power)
        return SoftmaxSolution(_model=model, time=run.seconds_used, **fields)
    assert isinstance(posed, CrammerSingerForm)
    residuals = best.verdict.residuals
    residuals = np.zeros(posed.targets.shape) if residuals is None else residuals
    return CrammerSingerSolution(
        _model=MulticlassModel(scorer, problem.classes),
        alpha=read_only((problem.C * problem._weights)[:, None] * residuals + 0.0),
        support=deferred(partial(find_support, posed, theta, residuals)),
        _tol=run.tol,
        time=run.seconds_used,
        **fields,
    )


def _intercepts(posed: MulticlassForm, theta: Floats) -> Floats:
    """b for the user's own rows."""
    moved = np.flatnonzero(posed.centre)
    return read_only(compensated.combine_rows(theta[-1], (theta[moved], -posed.centre[moved])))
