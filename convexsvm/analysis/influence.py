"""The training rows whose removal would change one score the most.

Every row gets an estimate, and the problem is solved again without each of the likeliest. A
derivative would be a poor estimate. A row's whole α is enough to take others on and off the margin,
and with d + 1 free rows the derivative in every weight is 0. So, in the symbols of response.py:

1. Choose the *near* rows, which may change their roles. Every other row keeps its own.
2. Put each near row on a spring, so that λ = force − spring·g. The system is then linear, and is
   the same for every removal.
3. Find the forces that turn each spring's λ into one that the row's loss allows, by
   Douglas-Rachford splitting, which is ADMM. All removals go together, one to a column.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from convexsvm.analysis.response import Linearised, Roles
from convexsvm.analysis.update import update
from convexsvm.display import html_table, text_table
from convexsvm.errors import InputError
from convexsvm.kernels.functions import Precomputed
from convexsvm.multiclass import voting
from convexsvm.numerics.arrays import (
    Floats,
    Indices,
    Mask,
    Matrix,
    read_only,
    with_constant,
)
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.batch_solutions import Solutions, solved_by
from convexsvm.pipeline.held_out import without_each
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.family import RegressionSVM
from convexsvm.problem.form import Form

# Tuning:
_TRIED_PER_ROW = 3  # The estimates can misjudge the order, so more rows are tried than reported.
_MOST_NEAR = 150  # Of the free or smooth rows, and again of the held ones.
_MOST_ITERATED = 1000  # The other removals keep the estimate that the springs alone give.
_STIFFNESS = 2.0  # The typical multipliers that a spring takes up over one margin.
_REACH = 0.2  # In margins. At this distance from the margin, a spring is half as stiff.
_ROUNDS = 50
_RELAXATION = 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Influence:
    """What `influence` found. Print it, or draw it with `plot.influence`.

    Attributes:
        score: The model's score at the row that was asked about.
        estimates: Shape (n,): about how much it changes if one training row is removed.
        rows: Those that matter most, in the order of their exact changes' sizes.
        changes: For each of `rows`, the exact change, from a certified solve without it. It is NaN
            if that solve is not optimal, or if the row is all that its class has.
        labels: Their labels, or for regression their values.
        roles: For each, "on the margin", "violator" or "beyond the margin".
        classes: For an estimator of several classes, the two that the score is between. It is
            positive for the second, and None stands for all the other classes.
    """

    score: float
    estimates: Floats
    rows: Indices
    changes: Floats
    labels: tuple[Any, ...]
    roles: tuple[str, ...]
    classes: tuple[Any, Any] | None = None

    def _table(self) -> tuple[str, list[list[str]]]:
        lines = [["row", "label", "role", "estimate", "exact change", "score without it"]]
        for row, label, role, change in zip(
            self.rows, self.labels, self.roles, self.changes, strict=True
        ):
            exact = f"{change:+.4g}", f"{self.score + change:.4g}"
            numbers = (
                f"{self.estimates[row]:+.4g}",
                *(("", "no optimum") if np.isnan(change) else exact),
            )
            lines.append(
                [str(row), f"{label:.4g}" if type(label) is float else str(label), role, *numbers]
            )
        name = "The score"
        if self.classes:
            first, second = self.classes
            name += f" of {second!r} against {'the rest' if first is None else repr(first)}"
        return f"{name} is {self.score:.4g}. Without one training row, it changes by:", lines

    def __repr__(self) -> str:
        headline, lines = self._table()
        return "\n".join([headline, *text_table("rllrrr", lines)])

    def _repr_html_(self) -> str:
        headline, lines = self._table()
        return html_table(lines[0], lines[1:], headline, alignment="rllrrr")


def influence(solution: Any, row: Any, *, top: int = 5, memory_mb: float = 2000) -> Influence:
    """Rank the training rows by how much their removal would change one row's score.

    Every row gets an estimate. The problem is then solved again, at the same C, without each of the
    3·`top` rows of largest estimate. In an estimate, up to 300 rows near the margin may change
    their roles. A smooth loss keeps its curvature, so at a large C its estimates are rough. Where b
    is not unique, a change is that of the b which `solve` chooses.

    Args:
        solution: As for `sensitivity`, or a fitted estimator. With several classes, the score is
            that of the predicted class against the next best, or against the rest.
        row: The row to score, with shape (d,) or (1, d).
        top: How many rows to report.
        memory_mb: As in `solve`.
    """
    top = checks.count("top", top)
    row = row if hasattr(row, "ndim") else checks.array(row, "row")
    if row.ndim <= 1:  # A Series keeps its names.
        row = row.to_frame().T if hasattr(row, "to_frame") else np.reshape(row, (1, -1))
    if solved := solved_by(solution, "influence"):
        return _in_estimator(solution, solved, row, top, memory_mb)
    with using_threads():
        return _in_solution(solution, row, top, memory_mb)


def _in_solution(solution: Solution, row: Any, top: int, memory_mb: float) -> Influence:
    system = Linearised(solution, memory_mb)
    X = system.centred(row)
    if X.shape[0] != 1:
        raise InputError(f"influence explains one row's score, but it was given {X.shape[0]:,}.")
    score = float(solution.decision_function(row)[0])
    estimates = _estimated_changes(system, X)
    support = solution.support
    ranked = support.indices[np.argsort(-np.abs(estimates[support.indices]), kind="stable")]
    rows = ranked[: _TRIED_PER_ROW * top]
    changes = _scores_without(solution, rows, row, memory_mb) - score
    order = np.argsort(-np.nan_to_num(np.abs(changes), nan=np.inf), kind="stable")[:top]
    rows, problem = rows[order], solution.problem
    labels = (problem.z if isinstance(problem, RegressionSVM) else problem.y)[rows]
    roles = np.select(
        [np.isin(rows, support.on_margin), np.isin(rows, support.violators)],
        ["on the margin", "violator"],
        "beyond the margin",
    )
    return Influence(
        score,
        read_only(estimates),
        read_only(rows),
        read_only(changes[order]),
        tuple(labels.tolist()),
        tuple(roles.tolist()),
    )


def _in_estimator(model: Any, solved: Solutions, row: Any, top: int, memory_mb: float) -> Influence:
    """The influence in the binary problem that decides the row, with the estimator's numbering."""
    batch, scores = solved.batch, model._scores(row)
    k = int(scores[0].argmax())
    if batch.by_pairs:
        merits = voting.votes_with_ties_broken(scores, len(batch.present))[0]
        leaders = np.sort(batch.present[np.argsort(-merits, kind="stable")[:2]])
        k = int(np.all(batch.sides == leaders, axis=1).argmax())
    own, X = batch.rows_of(k), with_constant(checks.matrix(row), model._machine.constant)
    found = influence(solved.each[k], _against(own, X, batch.form), top=top, memory_mb=memory_mb)
    estimates, rows = np.zeros(batch.whole.n_samples), own[found.rows]
    estimates[own] = found.estimates
    found = replace(found, estimates=read_only(estimates), rows=read_only(rows))
    if len(batch) == 1 or batch.labels is None or batch.row_classes is None:
        return found
    labels = tuple(batch.labels[batch.row_classes[rows]].tolist())
    return replace(found, labels=labels, classes=batch.classes(k))


def _scores_without(solution: Solution, removed: Indices, row: Any, memory_mb: float) -> Floats:
    """The row's score without each of some training rows, or NaN if no optimum is then proven."""
    form = solution.problem._form
    if form.constraints and form.constraints.name_the_rows:
        raise InputError("The constraints name the training rows, so none can be removed.")
    sides = (form.y > 0).astype(np.intp)
    able = np.flatnonzero(np.bincount(sides, form.costs > 0)[sides[removed]] > 1)  # Not alone.
    scores = np.full(len(removed), np.nan)
    for place, other in zip(able, _without(solution, removed[able], memory_mb), strict=True):
        if other.status == "optimal":
            kept = np.arange(form.n_samples) != removed[place] if form.hard else slice(None)
            scores[place] = other.decision_function(_against(kept, row, form))[0]
    return scores


def _without(solution: Solution, removed: Indices, memory_mb: float) -> Iterator[Solution]:
    """The solution without each row. A soft margin keeps the row, with no weight."""
    if solution.problem._form.hard:
        return (update(solution, remove=[each], memory_mb=memory_mb) for each in removed)
    options = Options(tol=solution._details.tol or Options.tol, memory_mb=memory_mb)
    batches = without_each(removed, solution, options)
    return (other for _, solved in batches for other in solved.each)


def _against(training_rows: Any, row: Any, form: Form) -> Any:
    """The row for a model of only these training rows. That matters if it holds kernel values."""
    return checks.matrix(row)[:, training_rows] if isinstance(form.kernel, Precomputed) else row


def _estimated_changes(system: Linearised, X: Matrix) -> Floats:
    """For each training row, about how much the score at the one row of X changes without it."""
    form, roles = system.form, system.roles
    point = system.points_at(X), np.eye(form.n_unpenalised)[-1:] * form.intercept
    alpha, smooth = roles.signs * roles.a, roles.curvatures > 0
    rows = np.arange(len(alpha))
    owners = np.where(rows < form.training.stop, rows % form.n_samples, -1)

    leverage = alpha * system.respond(*point).multipliers[0]
    near = np.append(
        _least(-np.abs(leverage), roles.free | smooth, _MOST_NEAR),
        _least(np.abs(roles.excess), roles.held, _MOST_NEAR),
    )
    is_near = np.isin(rows, near)
    typical = np.abs(alpha).sum() / (np.count_nonzero(alpha) or 1) or 1.0
    unit = form.margin_unit
    stiffness = _STIFFNESS * typical / unit / (1 + (roles.excess / unit / _REACH) ** 2)
    springs = np.where(is_near & ~smooth, stiffness, roles.curvatures)
    sprung = system.with_roles(replace(roles, free=roles.free & ~is_near, curvatures=springs))

    # By symmetry, these are how a force on any row changes the near rows' scores, and ours.
    on_near = sprung.respond_to_rows(1.0 * (near[:, None] == rows)).scores
    on_score = sprung.respond(*point).scores[0]
    pulls = np.where(is_near, 0.0, -alpha)  # A near row loses its α by having bounds of 0 instead.
    changes = pulls * on_score
    priority = np.where(is_near, np.inf, np.abs(changes))
    removed = _least(-priority, (alpha != 0) & (owners >= 0), _MOST_ITERATED)

    gone = owners[near, None] == owners[removed]
    direct = pulls[removed] * on_near[:, removed]
    forces = _forces(roles, near, springs[near], on_near[:, near], direct, gone, typical)
    changes[removed] += on_score[near] @ forces

    # A force on a free row does nothing, so those that are not near are scaled like those that are.
    known, others = roles.free & is_near & (owners >= 0), roles.free & ~is_near
    squares = leverage[known] @ leverage[known] or 1.0
    changes[others] = leverage[others] * (leverage[known] @ changes[known]) / squares
    return np.bincount(owners[owners >= 0], changes[owners >= 0]) + 0.0


def _forces(
    roles: Roles,
    near: Indices,
    springs: Floats,
    coupling: Floats,
    direct: Floats,
    gone: Mask,
    unit: float,
) -> Floats:
    """Step 3: the force on each near row, with a column for each removal.

    The near rows' scores change by direct + coupling @ forces, and those that are `gone` must lose
    their multipliers. The iterate z is the force on a, and not on α. It is held in this `unit` and
    in single precision, which is twice as fast and ample for an estimate.
    """
    signs, smooth = roles.signs[near, None], roles.curvatures[near, None] > 0
    springs = springs[:, None]
    # The change in a that the system gives is z − spring·g, and its reflection is M·z + shift.
    M = np.eye(len(near)) - 2 * signs * springs * coupling * signs.T
    shift = -2 * signs * springs * direct / unit
    # The change that the loss allows is clip(slope·reflection − relief, lower, upper).
    slope = np.where(smooth, 0.5, 1.0)
    relief = np.where(smooth, 0.0, springs * roles.excess[near, None]) / unit
    lower, upper = (
        (np.where(gone, 0.0, bound[near, None]) - roles.a[near, None]) / unit
        for bound in (roles.lower, roles.upper)
    )
    with np.errstate(over="ignore"):  # A huge bound is as good as none.
        single: list[Any] = [x.astype(np.float32) for x in (M, shift, slope, relief, lower, upper)]
    M, shift, slope, relief, lower, upper = single
    z = np.zeros_like(shift)
    for _ in range(_ROUNDS):
        reflection = M @ z + shift
        allowed = np.minimum(np.maximum(slope * reflection - relief, lower), upper)
        z += _RELAXATION * (2 * allowed - reflection - z)
    return np.asarray(unit * signs * z)


def _least(values: Floats, among: Mask, count: int) -> Indices:
    """The rows of a mask that have the least values."""
    rows = np.flatnonzero(among)
    return rows[np.argsort(values[rows], kind="stable")[:count]]
