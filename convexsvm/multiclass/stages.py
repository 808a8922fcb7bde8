"""The driver's steps for a problem with a score for each class: its engines and its certificate.

A native engine is used only if what it holds (`MulticlassForm.memory`) fits in `memory_mb`. If
neither of Crammer–Singer's does, the error says how much is needed. Softmax adapts by itself.
"""

from __future__ import annotations

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.certificate.gap import Certificate, without_bounds
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.base import Attempt, Engine, Run
from convexsvm.errors import InputError
from convexsvm.multiclass import coordinate, crammer_singer, softmax
from convexsvm.multiclass.certificate import certify, within_rows
from convexsvm.multiclass.problem import (
    CrammerSingerForm,
    MulticlassForm,
    MulticlassProblem,
    Point,
    SoftmaxForm,
)
from convexsvm.multiclass.solution import (
    CrammerSingerSolution,
    MulticlassSolution,
    SoftmaxSolution,
    build_solution,
)
from convexsvm.numerics.arrays import stored_entries
from convexsvm.pipeline.driver import Task, drive
from convexsvm.pipeline.notes import OwnAnswer
from convexsvm.pipeline.options import Options

# Tuning: coordinate descent is for rows with at most this share stored, and no side this short.
_SPARSE = 0.1
_SMALL_SIDE = 500

_PRODUCTS_TO_FINISH = 10  # Tuning: a certificate takes about so many products Xw for each class.


def solve_multiclass(
    problem: MulticlassProblem, options: Options, warm_start: object, run: Run
) -> tuple[MulticlassSolution, Attempt[Point, Point]]:
    """The solution, and the engine's attempt that it was made from."""
    best = drive(_MulticlassTask(problem._form, options, warm_start, run))
    notes: tuple[str, ...] = ()
    if best.refinement_steps:
        own = OwnAnswer(certificate_of(problem._form, best.candidate).primal)
        notes = own.notes(best.engine.name, best.certificate)
    return build_solution(problem, best, notes, run), best


class _MulticlassTask(Task[Point, Point]):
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

    def certify(self, engine: Engine, candidate: Point) -> tuple[Point, int]:
        point, aside = candidate, self.run.aside()
        if self._may_refine and engine.program and not self.run.stopped_by and point.theta.any():
            point = _native_engines(self.form, "newton", aside)[0].solve(self.form, point, aside)
        return replace(point, certificate=certificate_of(self.form, point)), aside.iterations

    def zero(self, status: str) -> tuple[Point, Point]:
        point = Point(np.zeros(self.form.shape), None, status)
        return point, replace(point, certificate=certificate_of(self.form, point))


def _reserve_time(posed: MulticlassForm, run: Run) -> None:
    """Set aside up to half of the time for the certificate, which is long with many classes."""
    if run.deadline < math.inf:
        size, classes = posed.shape
        began = time.perf_counter()
        posed.X @ np.ones(size - 1)
        needed = _PRODUCTS_TO_FINISH * classes * (time.perf_counter() - began)
        run.reserve = max(min(needed, run.seconds_left / 2), 0.0)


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
        return _native_engines(posed, None if solver is None else name, run)
    if name not in cvxpy_backend.installed_solvers():
        what = "this problem in a form" if form else "this problem"
        raise InputError(
            f'The solver {solver!r} cannot take {what}. solver="{natives[0]}" can, with no form.'
        )
    from convexsvm.multiclass import programs

    form = programs.forms_for(posed)[0] if form is None else form
    return [Engine(name, partial(programs.solve, form, name), program=form)]


def _native_engines(posed: MulticlassForm, solver: str | None, run: Run) -> list[Engine]:
    """Our own engines, or those of this name, in the order in which to try them."""
    if not posed.convex:
        return [Engine("lbfgs", softmax.solve_variant, refinable=False)]
    if isinstance(posed, SoftmaxForm):
        if not softmax.suits_span(posed, run):
            return [Engine("newton", softmax.solve)]
        # Where the span has lost digits, its point is a worse start than 0.
        afresh = Engine("newton", lambda form, _, run: softmax.solve(form, None, run))
        in_span = Engine("newton", softmax.solve_in_span)
        return [in_span, afresh] if posed.fits("newton", run.memory) else [in_span]
    wanted = (solver,) if solver else _native_solvers(posed)
    names = [name for name in wanted if posed.fits(name, run.memory)]
    if not names:
        size, classes = posed.shape
        least = math.ceil(min(map(posed.memory, wanted)) / 1e6)
        raise InputError(
            f"The weights and scores of {classes:,} classes, on {size - 1:,} features and "
            f"{len(posed.shares):,} rows, need {least:,} MB, but memory_mb is "
            f"{run.memory / 1e6:g}. Use solve(CrammerSinger(X, y), memory_mb={least}), or one "
            "class against the rest."
        )
    if names[0] == "newton":  # Where it stalls, coordinate descent does no better.
        names = names[:1]
    return [Engine(name, partial(_solve_crammer_singer, name)) for name in names]


def _starting_point(posed: MulticlassForm, previous: object, engine: Engine) -> Point | None:
    """A previous solution as a point for this problem's centred rows."""
    if previous is None:
        return None
    if engine.program is not None:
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
        return Point(theta, residuals / np.maximum(residuals.max(axis=1, keepdims=True), 1.0))
    return Point(theta)


def _solve_crammer_singer(
    name: str, posed: CrammerSingerForm, start: Point | None, run: Run
) -> Point:
    """Run the native engine of this name, on the rows that have weight."""
    form, rows = posed.weighted_only(), posed.weighted_rows
    theta = start.theta if start else np.broadcast_to(0.0, posed.shape)  # It takes no memory.
    residuals = np.zeros(posed.targets.shape)
    if start and start.residuals is not None:
        residuals[rows] = within_rows(form.targets, start.residuals[rows])
    solve = crammer_singer.solve if name == "newton" else coordinate.solve
    theta, residuals[rows], gap = solve(form, theta, residuals[rows], run)
    if run.stopped_by != "time_limit":
        theta = crammer_singer.clear_margins(form, theta, residuals[rows], run.tol)
    return Point(theta, residuals, "converged" if gap <= run.tol else "stopped")


def certificate_of(posed: MulticlassForm, point: Point) -> Certificate:
    """The bounds on the optimum. A variant of softmax has only its objective and its gradient."""
    if posed.convex:
        return certify(posed, point.theta, point.residuals)
    assert isinstance(posed, SoftmaxForm)
    value, gradient = softmax.variant_objective(posed, point.theta)
    stationarity = float(np.linalg.norm(gradient))
    return replace(without_bounds(value), stationarity=stationarity, complementarity=0.0)
