"""Looking for a witness that the classes cannot be separated, for the certificate to check."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convexsvm.certificate import witness as verifier
from convexsvm.engines.active_set import engine as active_set
from convexsvm.engines.base import Run
from convexsvm.engines.newton import engine as newton
from convexsvm.errors import Evidence, NotSeparableError, with_evidence
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    Matrix,
    column_magnitudes,
    power_of_two,
    scale_columns,
)
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import product
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points

_TRIES_FOR_A_GIVEN_KERNEL = 12  # Tuning.
_WIDEST_DIRECT = 2500  # Tuning: with more features, least squares is solved by iteration.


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
