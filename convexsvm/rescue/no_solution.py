"""Finding out, during a solve, that the problem has no solution at all.

There are three ways to have none. A problem is *infeasible* if no model meets its hard margin or
the user's constraints (infeasibility.py). With no penalty, its minimum may be *not attained*: the
loss falls for ever as w grows. And with too small a ν, the optimum is w = 0, which classifies
nothing. Each test can cost as much as the solve, so it waits for a sign that it is needed.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import change_to_meet, freedom
from convexsvm.engines import interior
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.newton import general
from convexsvm.engines.smo.dual import VANISHED
from convexsvm.errors import (
    InfeasibleConstraintsError,
    InputError,
    NotAttainedError,
    NotSeparableError,
)
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    scale_columns,
    stack_columns,
    stack_rows,
    to_dense,
)
from convexsvm.numerics.threads import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.constraints import Constraints
from convexsvm.problem.family import largest_nu
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge, defines, describe_loss
from convexsvm.problem.penalties import NoPenalty
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem
from convexsvm.rescue import interior_point
from convexsvm.rescue.infeasibility import (
    explicit_features,
    refuse_conflicting_copies,
    refuse_if_infeasible,
    refuse_if_witness,
)

_FADED = 1e-100  # Correctness: a slope that is this small before it is 0 has only underflowed.
_NEARLY_LEVEL = 1e-7  # Tuning: a margin that rises by less, relatively, is checked exactly.

_ACCURACY = 1e-9  # Correctness: of the least loss. A ν this near to it counts as equal.
_INDEPENDENT = 1e-11  # Correctness: a smaller singular value's direction has under five digits.
_BYTES_PER_ENTRY = 40  # Tuning: of a singular value decomposition, with its copies.


class NoSolutionCheck:
    """Each method returns nothing, or raises the error that says why there is no solution."""

    def __init__(self, form: Form, run: Run) -> None:
        self._form = form
        self._run = run
        self._feasibility_tested = self._nu_tested = self._has_bounds = False
        self._least_objective = math.inf

    def before_any_engine(self) -> None:
        """Make the tests that need no engine's result."""
        # If the arithmetic breaks down, nothing is proven, and the engines take their turn.
        with np.errstate(all="ignore"), suppress(ArithmeticError, np.linalg.LinAlgError):
            if self._form.hard:
                refuse_conflicting_copies(self._form)
            if self._form.kernel.separates_distinct_points:
                self._test_nu()
            # For a smooth loss, the engine's result usually settles this for less than the test.
            if not self._form.smooth:
                refuse_if_not_attained(self._form, None, self._run)

    def after_engine(self, candidate: Candidate) -> None:
        """Test feasibility if the multipliers grow without bound, before any refinement."""
        if candidate.status == "diverging":
            self._test_feasibility(candidate)
        form, w = self._form, candidate.classifier.coefficients
        if form.linear:  # Refining a ν problem whose optimum is w = 0 could take very long.
            is_tiny = w @ w < VANISHED * form.margin_unit * form.q.sum()
            if is_tiny or candidate.status == "stalled":
                self._test_nu()
        if candidate.status == "vanished":
            self._refuse_unresolved_margin()

    def after_certificate(self, candidate: Candidate, verdict: Verdict) -> None:
        """Test attainment for a smooth loss, and feasibility if no feasible point is known yet."""
        if self._form.smooth:
            refuse_if_not_attained(self._form, verdict, self._run)
        self._has_bounds |= math.isfinite(verdict.proven_gap)
        self._least_objective = min(self._least_objective, verdict.certificate.primal)
        if not self._has_bounds:
            self._test_feasibility(candidate)
        if self._least_objective >= 0:  # With w ≠ 0, a ν problem's optimum is negative.
            self._test_nu()
        form = self._form
        if form.exact_costs is not None and form.constraints is None:
            # The optimum is −½‖w‖², so a lower bound this near to 0 leaves w lost in rounding.
            least = VANISHED * form.scale * (verdict.multipliers[: form.n] @ form.lengths) ** 2 / 2
            if verdict.certificate.dual > -least and not verdict.certificate.proves(self._run.tol):
                self._refuse_unresolved_margin()

    def _refuse_unresolved_margin(self) -> None:
        """A ν problem's margin is lost in rounding. Raise, unless more digits might find it."""
        self._test_nu()
        form = self._form
        if form.linear or form.n_monomials or interior_point.is_quick(form):
            return
        nu, cause = _nu_and_cause(form)
        raise InputError(
            f"nu = {nu:.6g} is too small: with this kernel {cause} so much that the optimum is "
            "w = 0 to within rounding. Raise nu or gamma, or standardise the features."
        )

    def _test_nu(self) -> None:
        if not self._nu_tested:
            self._nu_tested = True
            refuse_if_too_small(self._form, self._run)

    def _test_feasibility(self, candidate: Candidate) -> None:
        """Search for evidence once. After that, only an engine's own ray is worth checking."""
        if self._run.cut_short:
            return
        if self._form.hard and candidate.ray is not None:
            refuse_if_witness(self._form, candidate.ray)
        if not self._feasibility_tested:
            self._feasibility_tested = True
            refuse_if_infeasible(self._form, candidate, self._run)


@contextmanager
def naming(problem: Problem) -> Iterator[None]:
    """Attach the user's problem to any evidence of infeasibility, for `prove` to write out."""
    try:
        yield
    except (NotSeparableError, InfeasibleConstraintsError) as error:
        error._evidence = error._evidence and replace(error._evidence, problem=problem)
        raise


# A minimum that is not attained


def _falls_for_ever(form: Form) -> bool:
    """Whether the loss never reaches its infimum: it falls for ever, or until it underflows."""
    loss = form.loss
    if loss.corner is not None or not describe_loss(loss).monotone:
        return False
    margins = form.margin_unit * np.geomspace(1, 1e100, 20_000)
    with np.errstate(all="ignore"):
        slopes = (
            loss.subgradient(margins) if defines(loss, "subgradient") else np.diff(loss(margins))
        )
    falling = np.flatnonzero(slopes < 0)
    return len(falling) > 0 and (falling[-1] == len(slopes) - 1 or -slopes[falling[-1]] < _FADED)


def _has_feasible_point(form: Form) -> bool:
    """Whether some model is known to meet the user's constraints exactly."""
    affine = form.affine
    start = Classifier.zero(form).theta
    return change_to_meet(affine.augmented, affine.equality, start, freedom(form)) is not None


def refuse_if_not_attained(form: Form, verdict: Verdict | None, run: Run) -> None:
    """A loss that falls for ever has no minimum if a direction raises margins and lowers none."""
    knows_constraints = form.constraints is None or form.certifiable
    if not isinstance(form.penalty, NoPenalty) or not knows_constraints or run.cut_short:
        return
    if not _falls_for_ever(form) or (len(form.affine) and not _has_feasible_point(form)):
        return
    rows = np.flatnonzero(form.costs)
    if verdict is not None and verdict.certificate.proves(min(run.tol, 1e-9)):
        slopes = verdict.multipliers[rows] / form.costs[rows]
        if slopes.min() > 1e-8 * abs(form.loss.subgradient(np.zeros(1))[0]):
            return  # Balanced multipliers that are all positive rule such a direction out.
    separates = verdict is not None and verdict.margins.values[rows].min() > 0
    if verdict and separates and _holds_exactly(form, rows, verdict.classifier.theta):
        raise _not_attained(len(rows), len(rows))
    separated = _rows_that_rise(form, rows, run)
    if separated:
        raise _not_attained(separated, len(rows))


def _rows_that_rise(form: Form, rows: Indices, run: Run) -> int:
    """How many of these margins some direction raises, while it lowers none. 0 if none is found.

    A linear program maximises their total rise, over the directions that the constraints allow.
    """
    from scipy import sparse

    magnitudes = form.column_magnitudes
    affine = form.affine
    units = 1 / np.where(magnitudes > 0, magnitudes, 1.0)
    X = sparse.csr_array(scale_columns(form.X[rows], units))
    Z = stack_columns([sparse.diags_array(form.y[rows]) @ X, form.E[rows]])
    limits = stack_columns([scale_columns(affine.G, units), affine.H])
    cone = stack_rows([-Z, limits, -limits[affine.equality]])
    units = np.append(units, np.ones(form.n_unpenalised))
    options = {"time_limit": min(max(run.seconds_left, 0.1), 1e9)}
    best = linprog(-Z.sum(axis=0), cone, np.zeros(cone.shape[0]), bounds=(-1, 1), options=options)
    if best.x is None:
        return 0
    direction = np.where(np.abs(best.x) > 1e-14, best.x, 0.0)
    rises = Z @ direction
    if rises.max() > _NEARLY_LEVEL and _holds_exactly(form, rows, direction * units):
        return int((rises > _NEARLY_LEVEL * rises.max()).sum())
    return 0


def _not_attained(separated: int, n_rows: int) -> NotAttainedError:
    return NotAttainedError(
        f"The minimum is not attained: a hyperplane separates {separated} of the {n_rows} rows "
        "and has none on the wrong side, so the loss falls for ever as w grows. Add a penalty."
    )


def _holds_exactly(form: Form, rows: Indices, direction: Floats) -> bool:
    """Whether a direction near this one lowers no margin, raises one, and keeps the constraints.

    The solver's tolerance would let a row slip that is a hair on the wrong side, and with such a
    row the minimum is attained.
    """
    affine = form.affine
    margins = measure(form, Classifier.from_theta(direction, form.n_unpenalised))
    highest = rows[np.argmax(margins.values[rows])]
    magnitudes = np.append(form.column_magnitudes, np.ones(form.n_unpenalised))
    reach = float(magnitudes @ np.abs(direction))  # No margin can be larger.
    near = np.append(rows[margins.values[rows] <= _NEARLY_LEVEL * reach], highest)
    signed = form.y[near, None] * to_dense(form.X[near])
    terms = np.block([[-signed, -form.E[near]], [to_dense(affine.G), affine.H]])
    limits = np.zeros(len(terms))
    limits[len(near) - 1] = -margins.values[highest] / 2  # The highest keeps half of its rise.
    equality = np.append(np.zeros(len(near), bool), affine.equality)
    change = change_to_meet(np.column_stack([terms, limits]), equality, direction, freedom(form))
    if change is None:
        return False
    moved = float(magnitudes @ np.abs(change).astype(float))
    # The rows that were left out must have had room for the change.
    return len(near) > len(rows) or moved <= _NEARLY_LEVEL * reach / 2


# A ν that is too small


def refuse_if_too_small(form: Form, run: Run) -> None:
    """Raise if a ν-SVM or a one-class SVM has w = 0.

    By the dual, w = 0 is optimal when multipliers 0 ≤ aᵢ ≤ sᵢ/S with the total ν have
    Σaᵢyᵢφ(xᵢ) = 0, and for two classes Σaᵢyᵢ = 0. The largest such total is the dual of a linear
    program: the least mean hinge loss with no penalty. So ν must exceed that loss. Of the user's
    constraints, only those whose boundary passes through w = 0 and b = 0 bear on this.
    """
    if form.exact_costs is None or not _allows_zero(form) or run.cut_short:
        return
    weights = form.exact_costs.weights
    nu, cause = _nu_and_cause(form)
    cone = _constraints_through_zero(form)
    least = _least_mean_loss(form, weights / weights.sum(), cone, run)
    if nu > least * (1 + _ACCURACY):
        return
    most = float(largest_nu(form.y, weights)) if form.has_level else 1.0
    if cone is not None:
        cause = f"in the directions that the constraints allow, {cause}"
    if least >= most * (1 - _ACCURACY):
        raise InputError(
            f"No nu works: {cause} so evenly that the optimum is always w = 0. "
            + (
                "Use other features or another kernel."
                if form.has_level
                else "Use an RBF kernel, or leave the features uncentred."
            )
        )
    # The upper end has all its digits: it is allowed, and rounded up it would be refused.
    raise InputError(
        f"nu = {nu:.6g} is too small: {cause} so much that the optimum is w = 0. It must be above "
        f"{least:.6g} and at most {most if most < 1 else 1}."
    )


def _nu_and_cause(form: Form) -> tuple[float, str]:
    """The user's ν, and what makes w = 0 in this kind of problem."""
    cause = "the classes overlap" if form.has_level else "the rows surround the origin"
    return float(form.q.sum() / form.costs.sum()), cause


def _allows_zero(form: Form) -> bool:
    """Whether w = 0 and b = 0 are known to meet the constraints."""
    affine = form.affine
    return form.certifiable and bool((affine.h >= 0).all() and not affine.h @ affine.equality)


def _constraints_through_zero(form: Form) -> Constraints | None:
    """Those that bind at w = 0, if the linear program can take them.

    Leaving any out only lowers the least loss, so a ν that is refused is still too small.
    """
    given = form.constraints
    if given is None or given.affine is None or not form.linear:
        return None
    if given.involve_intercept and not form.has_level:
        return None
    cone = copy.copy(given)
    cone.affine = given.affine.take(np.flatnonzero(given.affine.h == 0))
    return cone if len(cone.affine) else None


def _least_mean_loss(form: Form, shares: Floats, cone: Constraints | None, run: Run) -> float:
    """The least mean hinge loss, or if that is not found, the loss of copies with both labels."""
    by_sign = [form.merge_copies(shares * (form.y == sign)) for sign in (1, -1)]
    of_copies = 2 * float(np.minimum(*by_sign).sum())
    if form.kernel.separates_distinct_points:  # No other rows have any loss.
        return of_copies
    # One-class measures from the origin, so its features must not be centred.
    rows, features = explicit_features(replace(form, intercept=form.has_level), None)
    if features is None or len(rows) < form.n:
        return of_copies
    points = Points(features, np.zeros(features.shape[1]))
    program = Form(points, form.y, shares, 1.0, form.has_level, Hinge(), NoPenalty(), cone)
    for posed, found in _answers(program, run):
        loss = float(shares @ posed.loss.value(found.classifier.margins(posed)))
        assert found.multipliers is not None
        if loss <= _ACCURACY * shares[shares > 0].min():  # The rows can be separated.
            break
        if abs(loss - found.multipliers[: form.n].sum()) <= _ACCURACY * loss:
            return loss
    return of_copies


def _answers(program: Form, run: Run) -> Iterator[tuple[Form, Candidate]]:
    """Ways to pose and solve the linear program, the quickest first."""
    if interior.takes(program, run):
        yield program, interior.solve(program, run.aside(), snapped=False)
        if better := _on_orthonormal_columns(program, run):
            yield better, interior.solve(better, run.aside(), snapped=False)
    for engine in (general.ENGINE, interior_point.ENGINE):
        if engine.refusal(program, run) is None:
            yield program, engine.solve(program, None, run.aside())


def _on_orthonormal_columns(program: Form, run: Run) -> Form | None:
    """With no penalty or constraints only the columns' span matters, unless rounding blurs it."""
    used = np.flatnonzero(program.column_magnitudes)
    fits = 0 < _BYTES_PER_ENTRY * program.n * len(used) <= run.memory
    if program.constraints or not fits or run.out_of_time():
        return None
    X = to_dense(program.X[:, used])
    basis, values, _ = np.linalg.svd(X / np.linalg.norm(X, axis=0), full_matrices=False)
    points = Points(np.ascontiguousarray(basis), np.zeros(len(values)))
    return replace(program, points=points) if values[-1] > _INDEPENDENT * values[0] else None
