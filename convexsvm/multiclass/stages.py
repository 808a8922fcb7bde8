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
from convexsvm.multiclass.certificate import crammer_singer as max_certificate
from convexsvm.multiclass.certificate import softmax as softmax_certificate
from convexsvm.multiclass.certificate.gap import within_rows
from convexsvm.multiclass.engines import coordinate, crammer_singer, softmax
from convexsvm.multiclass.engines.memory import fits, least_memory, newton_memory
from convexsvm.multiclass.problem import (
    CrammerSingerInstance,
    MulticlassInstance,
    MulticlassProblem,
    SoftmaxInstance,
)
from convexsvm.multiclass.solution import (
    CrammerSingerSolution,
    MulticlassModel,
    MulticlassSolution,
    SoftmaxModel,
    SoftmaxSolution,
    plain_model_notes,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, read_only, stored_entries
from convexsvm.pipeline.driver import Task, drive
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.functions import Linear
from convexsvm.problem.scorer import Scorer
from convexsvm.solution.notes import OwnAnswer
from convexsvm.solution.result import RawResult
from convexsvm.solution.status import award_status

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
    """A point on the instance's centred rows. It is both an engine's start and its answer.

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
    best = drive(_MulticlassTask(problem._instance, options, warm_start, run))
    return _solution(problem, best, run), best


class _MulticlassTask(Task[Candidate, Candidate]):
    """The engines and the certificates. Newton's method is also the refinement."""

    def __init__(
        self, instance: MulticlassInstance, options: Options, warm_start: object, run: Run
    ) -> None:
        self.run = run
        self.engines = _plan(instance, options.form, options.solver, run)
        if options.refine and not self.engines[0].refinable:
            raise InputError(
                "A variant that is not convex is never refined. Leave out refine=True."
            )
        self.instance = instance
        self._may_refine = options.refine is not False
        self.start = _starting_point(instance, warm_start, self.engines[0])
        _reserve_time(instance, run)

    def certify(self, engine: Engine, candidate: Candidate) -> tuple[Candidate, int]:
        point, aside = candidate, self.run.aside()
        if self._may_refine and engine.form and not self.run.stopped_by and point.theta.any():
            point = _solve_natively("newton", self.instance, point, aside)
        return replace(point, certificate=certify(self.instance, point)), aside.iterations

    def zero(self, status: str) -> tuple[Candidate, Candidate]:
        point = Candidate(np.zeros(self.instance.shape), None, status)
        return point, replace(point, certificate=certify(self.instance, point))


def _zero(instance: MulticlassInstance) -> Floats:
    """Θ = 0, in no memory."""
    return np.broadcast_to(0.0, instance.shape)


def _reserve_time(instance: MulticlassInstance, run: Run) -> None:
    """With many classes the work after the last step is long. Time a product to foresee it."""
    if run.deadline < math.inf:
        size, classes = instance.shape
        columns = np.ones((size - 1, min(classes, _TIMED_CLASSES)))
        began = time.perf_counter()
        instance.X @ columns
        product = (time.perf_counter() - began) * classes / columns.shape[1]
        needed = _PRODUCTS_TO_FINISH * product - _OVERRUN
        run.reserve = max(min(needed, run.seconds_left * _MOST_RESERVED), 0.0)


def _native_solvers(instance: MulticlassInstance) -> tuple[str, ...]:
    """Our own solvers for this problem. The first is the default."""
    if not isinstance(instance, CrammerSingerInstance):
        return ("newton",) if instance.convex else ("lbfgs",)
    n, d = instance.X.shape
    if min(n, d) > _SMALL_SIDE and stored_entries(instance.X) < _SPARSE * n * d:
        return "coordinate", "newton"
    return "newton", "coordinate"


def _plan(instance: MulticlassInstance, form: str | None, solver: object, run: Run) -> list[Engine]:
    """The engines to try: our own for this problem, or an installed one of CVXPY's."""
    natives = _native_solvers(instance)
    name = ("clarabel" if form else natives[0]) if solver is None else str(solver).lower()
    if name in natives and form is None:
        if name == "lbfgs":
            return [Engine(name, _solve_locally, refinable=False)]
        names = _those_that_fit(instance, natives if solver is None else (name,), run)
        if names[0] == "newton":  # Where it stalls, coordinate descent does no better.
            names = names[:1]
        return [Engine(name, partial(_solve_natively, name)) for name in names]
    if name not in cvxpy_backend.installed_solvers():
        what = "this problem in a form" if form else "this problem"
        raise InputError(
            f'The solver {solver!r} cannot take {what}. solver="{natives[0]}" can, with no form.'
        )
    from convexsvm.multiclass import programs

    form = programs.forms_for(instance)[0] if form is None else form
    return [Engine(name, partial(_solve_program, form, name), form=form)]


def _those_that_fit(instance: MulticlassInstance, solvers: tuple[str, ...], run: Run) -> list[str]:
    """Those of these solvers that can keep to the memory budget. Softmax's always can."""
    needs = {"newton": newton_memory(instance), "coordinate": least_memory(instance)}
    adapts = isinstance(instance, SoftmaxInstance)
    able = [name for name in solvers if adapts or fits(needs[name], run)]
    if able:
        return able
    size, classes = instance.shape
    least = math.ceil(min(needs[name] for name in solvers) / 1e6)
    raise InputError(
        f"The weights and scores of {classes:,} classes, on {size - 1:,} features and "
        f"{len(instance.shares):,} rows, need {least:,} MB, but memory_mb is {run.memory / 1e6:g}. "
        f"Use solve(CrammerSinger(X, y), memory_mb={least}), or one class against the rest."
    )


def _starting_point(
    instance: MulticlassInstance, previous: object, engine: Engine
) -> Candidate | None:
    """A previous solution as a point for this instance's centred rows."""
    if previous is None:
        return None
    if engine.form is not None:
        raise InputError(
            f"The solver {engine.name!r} cannot use warm_start. The native engines can."
        )
    shape = instance.shape[1], instance.shape[0] - 1
    kind = SoftmaxSolution if isinstance(instance, SoftmaxInstance) else CrammerSingerSolution
    if not isinstance(previous, kind) or previous.W.shape != shape:
        raise InputError(
            f"warm_start must be a {kind.__name__} with the same features and classes."
        )
    theta = np.vstack([previous.W.T, previous.b + previous.W @ instance.centre])
    if not instance.intercept:
        theta[-1] = 0.0
    if isinstance(instance, SoftmaxInstance) and instance.power is not None:
        theta[-1] += 1 - theta[-1].mean()
    if isinstance(previous, CrammerSingerSolution) and len(previous.alpha) == len(instance.shares):
        residuals = instance.residuals_of(previous.alpha)
        return Candidate(theta, residuals / np.maximum(residuals.max(axis=1, keepdims=True), 1.0))
    return Candidate(theta)


def _solve_natively(
    name: str, instance: MulticlassInstance, start: Candidate | None, run: Run
) -> Candidate:
    """Run a native engine of a convex problem."""
    start = start or Candidate(_zero(instance))
    if isinstance(instance, SoftmaxInstance):
        theta, residuals = softmax.solve(instance, start.theta, run)
        converged = residuals is not None
    else:
        assert isinstance(instance, CrammerSingerInstance)
        solve = crammer_singer.solve if name == "newton" else coordinate.solve
        rows = instance.weighted_rows
        theta, found, converged = solve(
            instance.weighted_only(), start.theta, _residuals(instance, start)[rows], run
        )
        residuals = np.zeros(instance.targets.shape)
        residuals[rows] = found
    return Candidate(theta, residuals, "converged" if converged else "stopped")


def _solve_locally(instance: MulticlassInstance, start: Candidate | None, run: Run) -> Candidate:
    """Run L-BFGS on a variant of softmax. By default it starts at the convex optimum."""
    from convexsvm.multiclass.engines import local

    assert isinstance(instance, SoftmaxInstance)
    if start is not None:
        theta = start.theta
    else:
        convex = replace(instance, entropy_weight=0.0, divergence="kl", power=None)
        theta = softmax.solve(convex, _zero(instance), run.aside())[0]
        if instance.power is not None:  # (1 + z/p)ᵖ is near exp(z), while 1 + z/p stays positive.
            theta = theta / max(instance.power, 2 * float(np.abs(instance.scores(theta)).max()))
            theta[-1] += 1.0
    theta, stationary = local.solve(instance, theta, run)
    return Candidate(theta, None, "converged" if stationary else "stopped")


def _solve_program(
    form: str, solver: str, instance: MulticlassInstance, start: Candidate | None, run: Run
) -> Candidate:
    """Run a CVXPY program. Θ is 0 if the solver finds none."""
    from convexsvm.multiclass import programs

    began = time.perf_counter()
    formulation = programs.write(instance, form, run.memory, centred=True)
    refusal = cvxpy_backend.limit_refusal(solver, run)
    if refusal:
        raise InputError(
            f'The solver {solver!r} cannot take this problem: {refusal}. solver="newton" can.'
        )
    report = cvxpy_backend.run_program(formulation, solver, run, began)
    status = report.status
    if not report.solved:
        return Candidate(np.zeros(instance.shape), None, status, report)
    values = {name: variable.value for name, variable in formulation.variables.items()}
    report = replace(report, variables=values)
    theta, residuals = programs.read(instance, formulation)
    if form == "hinge" and not run.stopped_by:
        # The scores alone do not determine p. The slack form is the same program, and has it.
        residuals = _solve_program("slack", solver, instance, None, run.aside()).residuals
    if residuals is not None:
        residuals = within_rows(instance.targets, np.nan_to_num(residuals))
    return Candidate(np.nan_to_num(theta), residuals, status, report)


def certify(instance: MulticlassInstance, point: Candidate) -> Certificate:
    """The bounds on the optimum. A variant of softmax has only its objective and its gradient."""
    if isinstance(instance, CrammerSingerInstance):
        return max_certificate.certify(instance, point.theta, _residuals(instance, point))
    assert isinstance(instance, SoftmaxInstance)
    if instance.convex:
        return softmax_certificate.certify(instance, point.theta, point.residuals)
    from convexsvm.multiclass.engines import local

    value, gradient = local.objective(instance, point.theta)
    stationarity = float(np.linalg.norm(gradient))
    return replace(without_bounds(value), stationarity=stationarity, complementarity=0.0)


def _residuals(instance: MulticlassInstance, point: Candidate) -> Floats:
    """The point's residuals, or 0, which is always feasible."""
    return (
        np.broadcast_to(0.0, instance.targets.shape) if point.residuals is None else point.residuals
    )


def _raw_result(instance: MulticlassInstance, attempt: Attempt[Candidate, Candidate]) -> RawResult:
    point, engine = attempt.candidate, attempt.engine
    variables = {"W": point.theta[:-1].T, "b": _intercepts(instance, point.theta)}
    if point.program is not None:  # Its own b is for the centred rows.
        variables = {**point.program.variables, **variables}
    variables = {name: read_only(values) for name, values in variables.items()}
    return RawResult(
        engine.name, engine.form, point.status, attempt.iterations, attempt.seconds, variables
    )


def _solution(
    problem: MulticlassProblem, best: Attempt[Candidate, Candidate], run: Run
) -> MulticlassSolution:
    instance = problem._instance
    theta, certificate = best.verdict.theta, best.certificate
    status = award_status(certificate, run, best.candidate.status, convex=instance.convex)
    b = _intercepts(instance, theta)
    notes: tuple[str, ...] = ()
    if status == "optimal":
        notes = plain_model_notes(instance, theta, b, certificate.primal, run.tol)
        if best.refinement_steps:
            own = OwnAnswer(certify(instance, best.candidate).primal)
            notes += own.notes(best.engine.name, certificate)
    W = np.asfortranarray(theta[:-1].T)  # It can be large, and in this order it needs no copy.
    scorer = Scorer(Linear(), instance.centre, problem.feature_names, None, W, theta[-1])
    fields: dict[str, Any] = {
        "problem": problem,
        "status": status,
        "objective": certificate.primal,
        "b": b,
        "certificate": certificate,
        "raw": _raw_result(instance, best),
        "notes": notes,
    }
    if isinstance(instance, SoftmaxInstance):
        model = SoftmaxModel(scorer, problem.classes, instance.temperature, instance.power)
        return SoftmaxSolution(_model=model, time=run.seconds_used, **fields)
    assert isinstance(instance, CrammerSingerInstance)
    residuals = _residuals(instance, best.verdict)
    return CrammerSingerSolution(
        _model=MulticlassModel(scorer, problem.classes),
        alpha=read_only((problem.C * problem._weights)[:, None] * residuals + 0.0),
        support=max_certificate.find_support(instance, theta, residuals),
        _tol=run.tol,
        time=run.seconds_used,
        **fields,
    )


def _intercepts(instance: MulticlassInstance, theta: Floats) -> Floats:
    """b for the user's own rows."""
    moved = np.flatnonzero(instance.centre)
    return read_only(compensated.combine_rows(theta[-1], (theta[moved], -instance.centre[moved])))
