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
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    column_magnitudes,
    power_of_two,
    scale_columns,
    stack_rows,
    to_dense,
)
from convexsvm.numerics.products import Moments, product
from convexsvm.problem.constraints import AffineRows
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import L2, NoPenalty
from convexsvm.problem.points import Points

_WITH_MARGIN = " together with a hard margin"

_TRIES_FOR_A_GIVEN_KERNEL = 12  # Tuning.
_WIDEST_DIRECT = 2500  # Tuning: with more features, least squares is solved by iteration.

_MOST_FEATURES = 100  # With more, even the smallest witness is too long to read.


def refuse_if_infeasible(form: Form, candidate: Candidate, run: Run) -> None:
    """No feasible point has turned up. Raise if it can be shown that there is none."""
    if run.cut_short:
        return
    if not form.certifiable and candidate.status == "unbounded":
        raise NotAttainedError("The solver finds that the objective has no lower bound.")
    if not form.certifiable and "infeasible" not in candidate.status:
        return
    form = _without_objective(form)
    if form.hard:
        hint = candidate.multipliers if candidate.ray is None else candidate.ray
        usable = hint is not None and form.constraints is None and np.any(hint > 0)
        refuse_if_inseparable(form, hint if usable else None, run)
    if form.constraints is None:
        return
    if not form.certifiable:
        if _least_total_slack(form, run) > (1e-3 if form.hard else 1e100):
            ending = _WITH_MARGIN if form.hard else ""
            raise InfeasibleConstraintsError(
                f"Clarabel finds that the constraints cannot be met{ending}."
            )
        return
    form = _linear_relaxation(form)
    if active_set_engine.ENGINE.refusal(form, run) is None:
        _raise_if_conflict(form, active_set_engine.ENGINE.solve(form, None, run.aside()).ray)


def refuse_if_ray_proves(form: Form, ray: Floats | None, run: Run) -> None:
    """Raise if an engine's ray is near to an exact proof that there is no feasible point."""
    if ray is None or run.cut_short:
        return
    form = _without_objective(form)
    error = proven_inseparable(form, ray[: form.n]) if form.hard else None
    if error is not None:
        raise error
    if form.constraints is not None:
        relaxed, count = _linear_relaxation(form), len(form.affine)
        ray = np.append(ray[: form.n + count], np.zeros(len(relaxed.affine) - count))
        _raise_if_conflict(relaxed, ray)


def _without_objective(form: Form) -> Form:
    """A form with the same rows and the same feasible models, and no loss."""
    costs = form.costs if form.hard else np.zeros(form.n)
    constraints = form.constraints
    return Form(
        form.points,
        form.y,
        costs,
        1.0,
        form.intercept,
        constraints=constraints,
        defects=form.defects,
    )


def _linear_relaxation(form: Form) -> Form:
    """A linear form whose weights are the values of w·φ(x) at the anchors.

    What no such values can meet, no kernel model can. For the RBF kernel the converse holds too.
    Copies of an anchor are tied by equalities, after the user's constraints. Adding up their
    coefficients instead would round them.
    """
    if form.linear or form.constraints is None or not form.certifiable:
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


def _raise_if_conflict(form: Form, ray: Floats | None) -> None:
    """Raise if the certificate finds exact Farkas multipliers near a ray of the dual."""
    exact = None if ray is None else verifier.exact_conflict(form, ray)
    if exact is None or form.constraints is None:
        return
    count = form.n + len(form.constraints.origins)
    exact = {k: value for k, value in exact.items() if k < count}  # A tie needs no multiplier.
    positions = np.array(list(exact)) - form.n
    owners = form.constraints.origins[positions[positions >= 0]]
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
        _raise_if_witness(form, weights)


def refuse_if_inseparable(form: Form, hint: Floats | None, run: Run) -> None:
    """Raise if a witness turns up. `hint` is an engine's diverging multipliers."""
    if form.kernel.separates_distinct_points:
        return
    form = form.unconstrained()
    for weights in _proposals(form, hint, run):
        _raise_if_witness(form, weights)


def proven_inseparable(form: Form, weights: Floats) -> NotSeparableError | None:
    """The error to raise, if the certificate finds an exact witness near these weights."""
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


def _raise_if_witness(form: Form, weights: Floats) -> None:
    error = proven_inseparable(form, weights)
    if error is not None:
        raise error


def _proposals(form: Form, hint: Floats | None, run: Run) -> Iterator[Floats]:
    rows, features = explicit_features(form, hint)
    if features is None:
        return
    # Scaling a feature does not affect separability, and the engines do best with all alike.
    features = scale_columns(features, 1 / power_of_two(column_magnitudes(features)))
    y, costs = form.y[rows], form.costs[rows]
    linear = Form(Points(features, np.zeros(features.shape[1])), y, costs, 1.0, form.intercept)

    def spread(weights: Floats) -> Floats:
        return np.bincount(rows, weights, form.n)

    if hint is not None:
        yield spread(_polish(linear, hint[rows], run))
    for engine in (hinge_engine.ENGINE, active_set_engine.ENGINE):
        if engine.refusal(linear, run) or run.out_of_time():
            continue
        candidate = engine.solve(linear, None, run.aside())
        if (y * candidate.classifier.scores(linear, features)).min() > 0.5:
            return
        weights = candidate.multipliers if candidate.ray is None else candidate.ray
        assert weights is not None
        yield spread(weights)
        yield spread(_polish(linear, weights, run))
        # The rounding in a user's matrix makes a witness's squared length above or below 0 by luck.
        generator = np.random.default_rng(0)
        for _ in range(0 if form.kernel.known_semidefinite else _TRIES_FOR_A_GIVEN_KERNEL):
            yield spread(_polish(linear, weights * generator.exponential(size=len(y)) ** 2, run))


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


def _polish(form: Form, weights: Floats, run: Run) -> Floats:
    """Scale each weight by the least that makes Σuᵢyᵢ(xᵢ, 1) vanish, or drop it."""
    weights = np.where(weights > 1e-14 * weights.max(), weights / (weights.max() or 1.0), 0.0)
    for _ in range(30):
        rows = np.flatnonzero(weights)
        if len(rows) == 0 or run.out_of_time():
            break
        X, y, u = verifier.local_features(form, rows), form.y[rows], weights[rows]
        assert X is not None
        residual = compensated.combine_rows(np.zeros(form.d), (X, y * u))
        residual = np.append(residual, compensated.dot(y, u) if form.intercept else 0.0)
        if (np.abs(residual) <= EPS * np.append(u @ abs(X), u.sum())).all():
            break
        factors = 1 - y * _least_scores(X, u, residual, form.intercept)
        weights[rows] = np.where(factors > 1e-2, u * factors, 0.0)
    return weights


def _least_scores(X: Matrix, u: Floats, residual: Floats, intercept: bool) -> Floats:
    """The scores s of least Σuᵢsᵢ² with Σuᵢsᵢ(xᵢ, 1) = residual."""
    size = X.shape[1] + intercept
    if size <= _WIDEST_DIRECT:
        moments = Moments(X, np.ones(X.shape[1], bool))
        moments.add(np.arange(len(u)), u)
        theta = cholesky.solve(cholesky.factorise(moments.upper[:size, :size])[0], residual[:size])
        return product(X, theta[: X.shape[1]]) + (theta[-1] if intercept else 0.0)

    from scipy import sparse
    from scipy.sparse.linalg import lsmr

    root = np.sqrt(u)
    Z = (
        sparse.diags_array(root)
        @ sparse.hstack([sparse.csr_array(X), np.ones((len(u), 1))]).tocsr()
    )
    lengths = np.sqrt(Z.multiply(Z).sum(axis=0))
    units = np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=lengths > 0)
    if not intercept:
        units[-1] = 0.0
    scaled = (Z @ sparse.diags_array(units)).T
    return np.asarray(lsmr(scaled, residual * units, atol=1e-9, btol=1e-9, maxiter=1000)[0] / root)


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
    smaller = proven_inseparable(form, weights)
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
    return np.where(weights > 1e-14, weights, 0.0)
