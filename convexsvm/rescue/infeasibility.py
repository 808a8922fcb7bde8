"""Explaining why no feasible point has turned up.

Either no hyperplane separates the classes, or the user's constraints conflict. The evidence for the
first is a *witness*: weights on the rows for which the two classes' means coincide. For the second
it is Farkas multipliers. This file proposes both, and certificate/witness.py checks them exactly.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from convexsvm.certificate import witness as verifier
from convexsvm.engines import active_set_engine, cvxpy_backend
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.newton import hinge_engine
from convexsvm.errors import (
    Evidence,
    InfeasibleConstraintsError,
    NotAttainedError,
    NotSeparableError,
)
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    column_magnitudes,
    power_of_two,
    scale_columns,
    squared_row_norms,
    stack_rows,
    to_dense,
    transposed,
    with_constant,
)
from convexsvm.problem.constraints import AffineRows
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import L2, NoPenalty
from convexsvm.problem.points import Points

_WITH_MARGIN = " together with a hard margin"

# Tuning: the certificate checks whatever comes of these.
_TRIES_FOR_A_GIVEN_KERNEL = 12
_MOST_ROUNDS = 30  # Of least squares, on one proposal.
_ROUNDED_ZERO = 1e-14  # A weight that is smaller, beside the largest, is dropped.
_LEAST_FACTOR = 1e-2  # So is one that a round would shrink by more.

_MOST_FEATURES = 100  # With more, even the smallest witness is too long to read.


def refuse_if_infeasible(form: Form, candidate: Candidate, run: Run) -> None:
    """No feasible point has turned up. Raise if it can be shown that there is none."""
    if not form.certifiable and candidate.status == "unbounded":
        raise NotAttainedError("The solver finds that the objective has no lower bound.")
    if not form.certifiable and "infeasible" not in candidate.status:
        return
    form = _without_objective(form)
    if form.hard and not form.kernel.separates_distinct_points:
        hint = candidate.multipliers if candidate.ray is None else candidate.ray
        usable = hint is not None and form.constraints is None and np.any(hint > 0)
        alone = form.unconstrained()
        for weights in _proposals(alone, hint if usable else None, run):
            refuse_if_witness(alone, weights)
    if form.constraints is None:
        return
    if form.certifiable:
        _refuse_conflict(_linear_relaxation(form), form.constraints.origins, run)
    elif _least_total_slack(form, run) > (1e-3 if form.hard else 1e100):
        ending = _WITH_MARGIN if form.hard else ""
        raise InfeasibleConstraintsError(
            f"Clarabel finds that the constraints cannot be met{ending}."
        )


def _without_objective(form: Form) -> Form:
    """A form with the same rows and the same feasible models, and no loss."""
    costs = form.costs if form.hard else np.zeros(form.n)
    plain = Form(form.points, form.y, costs, 1.0, form.intercept)
    return replace(plain, constraints=form.constraints, defects=form.defects)


# Constraints that conflict


def _linear_relaxation(form: Form) -> Form:
    """A linear form whose weights are the values of w·φ(x) at the anchors.

    What no such values can meet, no kernel model can. For the RBF kernel the converse holds too.
    Copies of an anchor are tied by equalities, after the user's constraints. Adding up their
    coefficients instead would round them.
    """
    if form.linear or form.constraints is None:
        return form
    from scipy import sparse

    width = form.n_anchors + 1
    distinct, first = np.unique(form.originals[form.anchors], return_index=True)
    rows = np.flatnonzero(np.isin(form.originals, distinct))
    columns = first[np.searchsorted(distinct, form.originals[rows])]
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (form.n, width))
    own = sparse.eye_array(form.n_anchors, width, format="csr")
    ties = (own - X[form.anchors])[np.setdiff1d(np.arange(form.n_anchors), first)]
    affine, count = form.affine, ties.shape[0]
    constraints = copy.copy(form.constraints)
    constraints.anchors = None
    constraints.affine = AffineRows(
        stack_rows([affine.G @ own, ties]),
        np.vstack([affine.H, np.zeros((count, form.n_unpenalised))]),
        np.append(affine.h, np.zeros(count)),
        np.append(affine.equality, np.ones(count, bool)),
    )
    costs = np.zeros(form.n)
    costs[rows] = form.costs[rows]
    points = Points(X, np.zeros(width))
    return replace(form, points=points, costs=costs, constraints=constraints)


def _refuse_conflict(form: Form, origins: Indices, run: Run) -> None:
    """Raise if the active-set method finds a ray of the dual that is near to Farkas multipliers.

    Args:
        origins: For each of the user's affine rows, the position of its constraint in the list.
    """
    if active_set_engine.ENGINE.refusal(form, run):
        return
    ray = active_set_engine.ENGINE.solve(form, None, run.aside()).ray
    exact = None if ray is None else verifier.exact_conflict(form, ray)
    if exact is None:
        return
    count = form.n + len(origins)
    exact = {k: value for k, value in exact.items() if k < count}  # A tie needs no multiplier.
    positions = np.array(list(exact)) - form.n
    owners = origins[positions[positions >= 0]]
    error = InfeasibleConstraintsError(
        f"The constraints cannot be met{_WITH_MARGIN if positions.min() < 0 else ''}. The "
        f"conflict is in those at positions {np.unique(owners).tolist()} of the list."
    )
    error._evidence = Evidence(exact)
    raise error


def _least_total_slack(form: Form, run: Run) -> float:
    """Under the user's constraints. Unlike a narrow hard margin, this program is well scaled."""
    costs = np.append(np.ones(form.training.stop), np.zeros(form.n_anchors))
    penalty = NoPenalty() if form.linear else L2()
    if form.hard and not form.linear:  # A kernel needs a penalty, so it is made slight.
        costs *= 1e8
    relaxed = replace(form, costs=costs, lam=1 / costs.sum(), penalty=penalty)
    answer = cvxpy_backend.engine("slack", "clarabel").solve(relaxed, None, run.aside())
    if answer.status == "optimal" and answer.program and answer.program.variables:
        return float(answer.program.variables["xi"].sum())
    return math.inf if answer.status == "infeasible" else 0.0


# Classes that no hyperplane separates


def refuse_conflicting_copies(form: Form) -> None:
    """One point with both labels is a witness under every kernel."""
    form = form.unconstrained()
    positives = form.merge_copies(1.0 * (form.y > 0))
    negatives = form.merge_copies(1.0 * (form.y < 0))
    conflicts = np.flatnonzero(positives * negatives)
    if len(conflicts):
        copies = form.originals == conflicts[0]
        weights = np.zeros(form.n)
        weights[[np.argmax(copies & (form.y == sign)) for sign in (1, -1)]] = 1.0
        refuse_if_witness(form, weights)


def refuse_if_witness(form: Form, weights: Floats) -> None:
    """Raise if the certificate finds an exact witness near these weights."""
    if error := _proven_inseparable(form, weights):
        raise error


def _proven_inseparable(form: Form, weights: Floats) -> NotSeparableError | None:
    """The error that holds an exact witness near these weights, if there is one."""
    form = form.unconstrained()
    witness = verifier.normalise(form, weights[: form.n])
    exact = None if witness is None else verifier.exact_witness(form, witness)
    if exact is None:
        return None
    rounded = np.zeros(form.n)
    rounded[list(exact)] = [float(value) for value in exact.values()]
    witness = verifier.normalise(form, rounded)
    assert witness is not None
    error = NotSeparableError(witness, verifier.margin_bound(form, witness))
    error._evidence = Evidence(exact)
    return error


def _proposals(form: Form, hint: Floats | None, run: Run) -> Iterator[Floats]:
    """Weights that nearly cancel: from the `hint` of a diverging engine, and then from others."""
    rows, features = explicit_features(form, hint)
    if features is None:
        return
    # Scaling a feature does not affect separability, and the engines do best with all alike.
    features = scale_columns(features, 1 / power_of_two(column_magnitudes(features)))
    y, costs = form.y[rows], form.costs[rows]
    linear = Form(Points(features, np.zeros(features.shape[1])), y, costs, 1.0, form.intercept)

    def proposal(weights: Floats) -> Floats:
        return np.bincount(rows, _cancelling(linear, weights, run), form.n)

    if hint is not None:
        yield proposal(hint[rows])
    for engine in (hinge_engine.ENGINE, active_set_engine.ENGINE):
        if engine.refusal(linear, run) or run.out_of_time():
            continue
        candidate = engine.solve(linear, None, run.aside())
        if (y * candidate.classifier.scores(linear, features)).min() > 0.5:
            return  # The classes are separable.
        weights = candidate.multipliers if candidate.ray is None else candidate.ray
        assert weights is not None
        yield proposal(weights)
        # The rounding in a user's matrix makes a witness's squared length above or below 0 by luck.
        generator = np.random.default_rng(0)
        for _ in range(0 if form.kernel.known_semidefinite else _TRIES_FOR_A_GIVEN_KERNEL):
            yield proposal(weights * generator.exponential(size=len(y)) ** 2)


def explicit_features(form: Form, hint: Floats | None) -> tuple[Indices, Matrix | None]:
    """Some rows, with explicit features that have the kernel's inner products."""
    rows = np.arange(form.n)
    features = form.X if form.linear else verifier.local_features(form, rows)
    if features is not None:
        return rows, features
    if verifier.rounding_hides_margins(form):
        return rows, None
    if form.n > verifier.LARGEST_KERNEL_WITNESS:
        order = np.random.default_rng(0).permutation(form.n)
        order = order if hint is None else order[np.argsort(-hint[order], kind="stable")]
        rows = np.sort(order[: verifier.LARGEST_KERNEL_WITNESS // 2])
    K = form.gram().block(rows, rows)
    lengths = np.sqrt(np.abs(K.diagonal()))
    units = np.where(lengths > 0, lengths, 1.0)
    spectrum = verifier.clear_rank(K / units / units[:, None])
    if spectrum is None:
        return rows, None
    values, vectors = spectrum
    features = np.column_stack([lengths[:, None] * vectors * np.sqrt(values), np.zeros(len(rows))])
    return rows, np.ascontiguousarray(features)


def _cancelling(form: Form, weights: Floats, run: Run) -> Floats:
    """Weights u near the given ones, for which the sum r = Σuᵢyᵢzᵢ vanishes, with zᵢ = (xᵢ, 1).

    Each round multiplies uᵢ by 1 − yᵢsᵢ, for the s of least Σuᵢsᵢ² that has Σuᵢsᵢzᵢ = r.
    """
    from scipy import sparse
    from scipy.sparse.linalg import lsmr

    weights = weights / (weights.max() or 1.0)
    weights[weights <= _ROUNDED_ZERO] = 0.0
    for _ in range(_MOST_ROUNDS):
        rows = np.flatnonzero(weights)
        if len(rows) == 0 or run.out_of_time():
            break
        Z = with_constant(verifier.local_features(form, rows), float(form.intercept))
        y, u = form.y[rows], weights[rows]
        r, sizes = compensated.combination_and_sizes(np.zeros(form.d + 1), (Z, y * u))
        if (np.abs(r) <= EPS * sizes).all():
            break
        A = scale_columns(transposed(Z), np.sqrt(u))  # The equations for √u·s.
        units = 1 / power_of_two(np.sqrt(squared_row_norms(A)))
        found = lsmr(sparse.diags_array(units) @ A, units * r, atol=1e-9, btol=1e-9, maxiter=1000)
        factors = 1 - y * found[0] / np.sqrt(u)
        weights[rows] = np.where(factors > _LEAST_FACTOR, u * factors, 0.0)
    return weights


def on_few_rows(form: Form, error: NotSeparableError) -> NotSeparableError:
    """A witness that a person can check, or else `error`.

    A solver's may weigh most of the rows, where d + 2 suffice.
    """
    rows = np.flatnonzero(error.witness)
    features = verifier.local_features(form, rows)
    if features is None or features.shape[1] > _MOST_FEATURES:
        return error
    weights = np.zeros(form.n)
    with suppress(RuntimeError):  # The iterations ran out.
        weights[rows] = _vertex(form, rows, to_dense(features))
    smaller = _proven_inseparable(form, weights)
    if smaller is None or np.count_nonzero(smaller.witness) >= len(rows):
        return error
    return smaller


def _vertex(form: Form, rows: Indices, features: Floats) -> Floats:
    """Weights with Σuᵢyᵢφ(xᵢ) = 0. Non-negative least squares uses only independent columns."""
    from scipy import optimize  # It is slow to import.

    signs = form.y[rows]
    sizes = np.abs(features).max(axis=0)
    cancelling = signs * (features[:, sizes > 0] / sizes[sizes > 0]).T
    sums = [signs > 0, signs < 0] if form.intercept else [signs != 0]
    targets = np.concatenate([np.zeros(len(cancelling)), np.ones(len(sums))])
    weights = optimize.nnls(np.vstack([cancelling, *sums]), targets)[0]
    return np.where(weights > _ROUNDED_ZERO, weights, 0.0)
