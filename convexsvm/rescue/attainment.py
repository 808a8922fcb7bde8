"""Finding out that a loss with no penalty has no minimiser."""

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import change_to_meet, freedom
from convexsvm.engines.base import Run
from convexsvm.errors import NotAttainedError
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    scale_columns,
    stack_columns,
    stack_rows,
    to_dense,
)
from convexsvm.numerics.interrupts import linprog
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.loss_properties import describe_loss
from convexsvm.problem.objective.losses import defines
from convexsvm.problem.objective.penalties import NoPenalty

_FADED = 1e-100  # Correctness: a slope that is this small before it is 0 has only underflowed.
_NEARLY_LEVEL = 1e-7  # Tuning: a margin that rises by less, relatively, is checked exactly.


def _falls_for_ever(instance: Form) -> bool:
    """Whether the loss never reaches its infimum: it falls for ever, or until it underflows."""
    loss = instance.loss
    if loss.corner is not None or not describe_loss(loss).monotone:
        return False
    margins = instance.margin_unit * np.geomspace(1, 1e100, 20_000)
    with np.errstate(all="ignore"):
        slopes = (
            loss.subgradient(margins) if defines(loss, "subgradient") else np.diff(loss(margins))
        )
    falling = np.flatnonzero(slopes < 0)
    return len(falling) > 0 and (falling[-1] == len(slopes) - 1 or -slopes[falling[-1]] < _FADED)


def _has_feasible_point(instance: Form) -> bool:
    """Whether some model is known to meet the user's constraints exactly."""
    affine = instance.affine
    start = Classifier.zero(instance).theta
    return change_to_meet(affine.augmented, affine.equality, start, freedom(instance)) is not None


def refuse_if_not_attained(instance: Form, verdict: Judgement | None, run: Run) -> None:
    """A loss that falls for ever has no minimum if a direction raises margins and lowers none."""
    knows_constraints = instance.constraints is None or instance.certifiable
    if not isinstance(instance.penalty, NoPenalty) or not knows_constraints or run.cut_short:
        return
    if not _falls_for_ever(instance) or (
        len(instance.affine) and not _has_feasible_point(instance)
    ):
        return
    rows = np.flatnonzero(instance.costs)
    if verdict is not None and verdict.certificate.proves(min(run.tol, 1e-9)):
        slopes = verdict.multipliers[rows] / instance.costs[rows]
        if slopes.min() > 1e-8 * abs(instance.loss.subgradient(np.zeros(1))[0]):
            return  # Balanced multipliers that are all positive rule such a direction out.
    separates = verdict is not None and verdict.margins.values[rows].min() > 0
    if verdict and separates and _holds_exactly(instance, rows, verdict.classifier.theta):
        raise _not_attained(len(rows), len(rows))

    from scipy import sparse

    magnitudes = instance.column_magnitudes
    affine = instance.affine
    units = 1 / np.where(magnitudes > 0, magnitudes, 1.0)
    X = sparse.csr_array(scale_columns(instance.X[rows], units))
    Z = stack_columns([sparse.diags_array(instance.y[rows]) @ X, instance.E[rows]])
    limits = stack_columns([scale_columns(affine.G, units), affine.H])
    cone = stack_rows([-Z, limits, -limits[affine.equality]])
    units = np.append(units, np.ones(instance.n_free))
    options = {"time_limit": min(max(run.seconds_left, 0.1), 1e9)}
    best = linprog(-Z.sum(axis=0), cone, np.zeros(cone.shape[0]), bounds=(-1, 1), options=options)
    if best.x is None:
        return
    direction = np.where(np.abs(best.x) > 1e-14, best.x, 0.0)
    rises = Z @ direction
    if rises.max() > 1e-7 and _holds_exactly(instance, rows, direction * units):
        raise _not_attained(int((rises > 1e-7 * rises.max()).sum()), len(rows))


def _not_attained(separated: int, n_rows: int) -> NotAttainedError:
    return NotAttainedError(
        f"The minimum is not attained: a hyperplane separates {separated} of the {n_rows} rows "
        "and has none on the wrong side, so the loss falls for ever as w grows. Add a penalty."
    )


def _holds_exactly(instance: Form, rows: Indices, direction: Floats) -> bool:
    """Whether a direction near this one lowers no margin, raises one, and keeps the constraints.

    The solver's tolerance would let a row slip that is a hair on the wrong side, and with such a
    row the minimum is attained.
    """
    affine = instance.affine
    margins = measure(instance, Classifier.from_theta(direction, instance.n_free))
    highest = rows[np.argmax(margins.values[rows])]
    magnitudes = np.append(instance.column_magnitudes, np.ones(instance.n_free))
    reach = float(magnitudes @ np.abs(direction))
    near = np.append(rows[margins.values[rows] <= _NEARLY_LEVEL * reach], highest)
    signed = instance.y[near, None] * to_dense(instance.X[near])
    terms = np.block([[-signed, -instance.E[near]], [to_dense(affine.G), affine.H]])
    limits = np.zeros(len(terms))
    limits[len(near) - 1] = -margins.values[highest] / 2
    equality = np.append(np.zeros(len(near), bool), affine.equality)
    change = change_to_meet(
        np.column_stack([terms, limits]), equality, direction, freedom(instance)
    )
    if change is None:
        return False
    moved = float(magnitudes @ np.abs(change).astype(float))
    return len(near) > len(rows) or moved <= _NEARLY_LEVEL * reach / 2
