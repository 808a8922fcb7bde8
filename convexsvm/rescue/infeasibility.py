"""Explaining why no feasible point has turned up.

Either no hyperplane separates the classes, or the user's constraints conflict. The evidence for the
first is a *witness*: weights on the rows for which the two classes' means coincide. For the second
it is Farkas multipliers. This file proposes both, and certificate/witness.py checks them exactly.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convexsvm.certificate import witness as verifier
from convexsvm.engines import cvxpy_backend
from convexsvm.engines.active_set import engine as active_set
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.newton import engine as newton
from convexsvm.errors import (
    Evidence,
    InfeasibleConstraintsError,
    NotAttainedError,
    NotSeparableError,
    with_evidence,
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
)
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import product
from convexsvm.problem.form import Form
from convexsvm.problem.objective.affine import AffineRows
from convexsvm.problem.objective.penalties import L2, NoPenalty
from convexsvm.problem.points import Points

_WITH_MARGIN = " together with a hard margin"

_TRIES_FOR_A_GIVEN_KERNEL = 12  # Tuning.
_WIDEST_DIRECT = 2500  # Tuning: with more features, least squares is solved by iteration.


def refuse_if_infeasible(instance: Form, candidate: Candidate, run: Run) -> None:
    """No feasible point has turned up. Raise if it can be shown that there is none."""
    if run.cut_short:
        return
    if not instance.certifiable and candidate.status == "unbounded":
        raise NotAttainedError("The solver finds that the objective has no lower bound.")
    if not instance.certifiable and "infeasible" not in candidate.status:
        return
    instance = _without_objective(instance)
    if instance.hard:
        hint = candidate.multipliers if candidate.ray is None else candidate.ray
        usable = hint is not None and instance.constraints is None and np.any(hint > 0)
        refuse_if_inseparable(instance, hint if usable else None, run)
    if instance.constraints is None:
        return
    if not instance.certifiable:
        if _least_total_slack(instance, run) > (1e-3 if instance.hard else 1e100):
            ending = _WITH_MARGIN if instance.hard else ""
            raise InfeasibleConstraintsError(
                f"Clarabel finds that the constraints cannot be met{ending}."
            )
        return
    instance = _linear_relaxation(instance)
    if active_set.ENGINE.refusal(instance, run) is None:
        _raise_if_conflict(instance, active_set.ENGINE.solve(instance, None, run.aside()).ray)


def refuse_if_ray_proves(instance: Form, ray: Floats | None, run: Run) -> None:
    """Raise if an engine's ray is near to an exact proof that there is no feasible point."""
    if ray is None or run.cut_short:
        return
    instance = _without_objective(instance)
    error = proven_inseparable(instance, ray[: instance.n]) if instance.hard else None
    if error is not None:
        raise error
    if instance.constraints is not None:
        relaxed, count = _linear_relaxation(instance), len(instance.affine)
        ray = np.append(ray[: instance.n + count], np.zeros(len(relaxed.affine) - count))
        _raise_if_conflict(relaxed, ray)


def _without_objective(instance: Form) -> Form:
    """An instance with the same rows and the same feasible models, and no loss."""
    costs = instance.costs if instance.hard else np.zeros(instance.n)
    constraints = instance.constraints
    return Form(
        instance.points,
        instance.y,
        costs,
        1.0,
        instance.intercept,
        constraints=constraints,
        defects=instance.defects,
    )


def _linear_relaxation(instance: Form) -> Form:
    """A linear instance whose weights are the values of w·φ(x) at the anchors.

    What no such values can meet, no kernel model can. For the RBF kernel the converse holds too.
    Copies of an anchor are tied by equalities, after the user's constraints. Adding up their
    coefficients instead would round them.
    """
    if instance.linear or instance.constraints is None or not instance.certifiable:
        return instance
    from scipy import sparse

    width = instance.n_anchors + 1
    distinct, first = np.unique(instance.originals[instance.anchors], return_index=True)
    rows = np.flatnonzero(np.isin(instance.originals, distinct))
    columns = first[np.searchsorted(distinct, instance.originals[rows])]
    X = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (instance.n, width))
    own = sparse.eye_array(instance.n_anchors, width, format="csr")
    ties = (own - X[instance.anchors])[np.setdiff1d(np.arange(instance.n_anchors), first)]
    affine, count = instance.affine, ties.shape[0]
    constraints = copy.copy(instance.constraints)
    constraints.anchors = None
    constraints.affine = AffineRows(
        stack_rows([affine.G @ own, ties]),
        np.vstack([affine.H, np.zeros((count, instance.n_free))]),
        np.append(affine.h, np.zeros(count)),
        np.append(affine.equality, np.ones(count, bool)),
    )
    costs = np.zeros(instance.n)
    costs[rows] = instance.costs[rows]
    points = Points(X, np.zeros(width))
    return replace(instance, points=points, costs=costs, constraints=constraints)


def _raise_if_conflict(instance: Form, ray: Floats | None) -> None:
    """Raise if the certificate finds exact Farkas multipliers near a ray of the dual."""
    exact = None if ray is None else verifier.exact_conflict(instance, ray)
    if exact is None or instance.constraints is None:
        return
    count = instance.n + len(instance.constraints.origins)
    exact = {k: value for k, value in exact.items() if k < count}  # A tie needs no multiplier.
    positions = np.array(list(exact)) - instance.n
    owners = instance.constraints.origins[positions[positions >= 0]]
    error = InfeasibleConstraintsError(
        f"The constraints cannot be met{_WITH_MARGIN if positions.min() < 0 else ''}. The "
        f"conflict is in those at positions {np.unique(owners).tolist()} of the list."
    )
    raise with_evidence(error, Evidence(exact))


def _least_total_slack(instance: Form, run: Run) -> float:
    """Under the user's constraints. Unlike a narrow hard margin, this program is well scaled."""
    costs = np.append(np.ones(instance.training.stop), np.zeros(instance.n_anchors))
    penalty = NoPenalty() if instance.linear else L2()
    if instance.hard and not instance.linear:  # A kernel needs a penalty, so it is made slight.
        costs *= 1e8
    relaxed = replace(instance, costs=costs, lam=1 / costs.sum(), penalty=penalty)
    answer = cvxpy_backend.engine("slack", "clarabel").solve(relaxed, None, run.aside())
    if answer.status == "optimal" and answer.program and answer.program.variables:
        return float(answer.program.variables["xi"].sum())
    return math.inf if answer.status == "infeasible" else 0.0


def refuse_conflicting_copies(instance: Form) -> None:
    """One point with both labels is a witness under every kernel."""
    instance = instance.unconstrained()
    positives = instance.merge_copies(1.0 * (instance.y > 0))
    negatives = instance.merge_copies(1.0 * (instance.y < 0))
    conflicts = np.flatnonzero(positives * negatives)
    if len(conflicts):
        copies = instance.originals == conflicts[0]
        weights = np.zeros(instance.n)
        weights[[np.argmax(copies & (instance.y == sign)) for sign in (1, -1)]] = 1.0
        _raise_if_witness(instance, weights)


def refuse_if_inseparable(instance: Form, hint: Floats | None, run: Run) -> None:
    """Raise if a witness turns up. `hint` is an engine's diverging multipliers."""
    if instance.kernel.separates_distinct_points:
        return
    instance = instance.unconstrained()
    for weights in _proposals(instance, hint, run):
        _raise_if_witness(instance, weights)


def proven_inseparable(instance: Form, weights: Floats) -> NotSeparableError | None:
    """The error to raise, if the certificate finds an exact witness near these weights."""
    instance = instance.unconstrained()
    witness = verifier.normalise(instance, weights[: instance.n])
    exact = None if witness is None else verifier.exact_witness(instance, witness)
    if exact is None:
        return None
    rounded = np.zeros(instance.n)
    rounded[list(exact)] = [float(value) for value in exact.values()]
    witness = verifier.normalise(instance, rounded)
    assert witness is not None
    error = NotSeparableError(witness, verifier.margin_bound(instance, witness))
    return with_evidence(error, Evidence(exact))


def _raise_if_witness(instance: Form, weights: Floats) -> None:
    error = proven_inseparable(instance, weights)
    if error is not None:
        raise error


def _proposals(instance: Form, hint: Floats | None, run: Run) -> Iterator[Floats]:
    rows, features = explicit_features(instance, hint)
    if features is None:
        return
    # Scaling a feature does not affect separability, and the engines do best with all alike.
    features = scale_columns(features, 1 / power_of_two(column_magnitudes(features)))
    y, costs = instance.y[rows], instance.costs[rows]
    linear = Form(Points(features, np.zeros(features.shape[1])), y, costs, 1.0, instance.intercept)

    def spread(weights: Floats) -> Floats:
        return np.bincount(rows, weights, instance.n)

    if hint is not None:
        yield spread(_polish(linear, hint[rows], run))
    for engine in (newton.ENGINE, active_set.ENGINE):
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
        for _ in range(0 if instance.kernel.known_semidefinite else _TRIES_FOR_A_GIVEN_KERNEL):
            yield spread(_polish(linear, weights * generator.exponential(size=len(y)) ** 2, run))


def explicit_features(instance: Form, hint: Floats | None) -> tuple[Indices, Matrix | None]:
    """Some rows, with explicit features that have the kernel's inner products."""
    rows = np.arange(instance.n)
    features = instance.X if instance.linear else verifier.local_features(instance, rows)
    if features is not None:
        return rows, features
    if verifier.rounding_hides_margins(instance):
        return rows, None
    if instance.n > verifier.LARGEST_KERNEL_WITNESS:
        order = np.random.default_rng(0).permutation(instance.n)
        order = order if hint is None else order[np.argsort(-hint[order], kind="stable")]
        rows = np.sort(order[: verifier.LARGEST_KERNEL_WITNESS // 2])
    K = instance.gram().block(rows, rows)
    lengths = np.sqrt(np.abs(K.diagonal()))
    units = np.where(lengths > 0, lengths, 1.0)
    spectrum = verifier.clear_rank(K / units / units[:, None])
    if spectrum is None:
        return rows, None
    values, vectors = spectrum
    features = np.column_stack([lengths[:, None] * vectors * np.sqrt(values), np.zeros(len(rows))])
    return rows, np.ascontiguousarray(features)


def _polish(instance: Form, weights: Floats, run: Run) -> Floats:
    """Scale each weight by the least that makes Σuᵢyᵢ(xᵢ, 1) vanish, or drop it."""
    weights = np.where(weights > 1e-14 * weights.max(), weights / (weights.max() or 1.0), 0.0)
    for _ in range(30):
        rows = np.flatnonzero(weights)
        if len(rows) == 0 or run.out_of_time():
            break
        X, y, u = verifier.local_features(instance, rows), instance.y[rows], weights[rows]
        assert X is not None
        residual = compensated.combine_rows(np.zeros(instance.d), (X, y * u))
        residual = np.append(residual, compensated.dot(y, u) if instance.intercept else 0.0)
        if (np.abs(residual) <= EPS * np.append(u @ abs(X), u.sum())).all():
            break
        factors = 1 - y * _least_scores(X, u, residual, instance.intercept)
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
