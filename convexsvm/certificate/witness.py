"""Proving that a problem has no feasible point.

A *witness* of inseparability is a weight uᵢ ≥ 0 for each row, not all 0, with Σuᵢyᵢφ(xᵢ) = 0 and,
if there is an intercept, Σuᵢyᵢ = 0. Then Σuᵢmᵢ = 0 for every model, so some margin is not positive.
Farkas' lemma says the same of the user's constraints.

The engines propose weights that cancel to rounding. That proves nothing, since a tiny margin can
hide in the remainder, so `exact_witness` and `exact_conflict` find weights nearby that cancel
exactly. They return the nonzero ones as fractions, by position, or None if they find none.

A *given* kernel is precomputed or a user's function. Only its matrix of floats is known, and not
its features, so its witness shows only that no margin exceeds `margin_bound`.
"""

import itertools
import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from convexsvm.certificate.dual_point import (
    NEARLY_CANCELLED,
    DualSet,
    Exact,
    freedom_of,
    moved_to_cancel,
    repair_exactly,
    worth_moving,
)
from convexsvm.display import sample
from convexsvm.kernels.functions import Polynomial, Precomputed
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats, Indices, Matrix, to_dense
from convexsvm.numerics.exact import Integers, exact_combination, fits, integer_rows, rationals
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points, centre_exactly

LARGEST_KERNEL_WITNESS = 3000  # Tuning: more rows of a given kernel are not worth the arithmetic.

# Correctness: these decide whether a given kernel can have a witness.
_ROUNDINGS = 16  # An eigenvalue below so many EPS of the largest is taken for 0.
_CLEARLY_POSITIVE = 1e-6  # An eigenvalue above this share of the largest is not rounding.
_SLIGHT = 1e-4  # The largest margin that the matrix's rounding may hide.


def normalise(form: Form, weights: Floats) -> Floats | None:
    """Weights that sum to 1 in each class, or overall if there is no intercept."""
    groups = [form.y > 0, form.y < 0] if form.intercept else [form.y != 0]
    witness = np.maximum(weights, 0.0)
    for group in groups:
        total = math.fsum(witness[group])
        if not 0 < total < math.inf:
            return None
        witness[group] /= total
    return witness


def local_features(form: Form, rows: Indices) -> Matrix | None:
    """Features that span what φ does on some rows, and are centred on those rows."""
    features = form.kernel.features(_near_the_origin(form, rows))
    return centre_exactly(features)[0] if features is not None and form.intercept else features


def _near_the_origin(form: Form, rows: Indices) -> Matrix:
    """The rows, shifted if that leaves the span of their monomials as it is.

    Monomials far from the origin round away the differences between rows.
    """
    has_every_degree = isinstance(form.kernel, Polynomial) and form.kernel.coef0 > 0
    return centre_exactly(form.X[rows])[0] if has_every_degree else form.X[rows]


def exact_witness(form: Form, weights: Floats) -> Exact | None:
    """A witness near these weights, for a hard margin with no constraints."""
    rows = np.flatnonzero(weights)
    signed = form.y[rows] * weights[rows]
    if len(rows) == 2 and signed.sum() == 0 and np.ptp(form.originals[rows]) == 0:
        # One point with both labels, unless only rounding made two rows of a matrix equal.
        in_doubt = isinstance(form.kernel, Precomputed) and _hidden_distance(form, rows) > _SLIGHT
        return None if in_doubt else _with_changes(weights, {})
    if form.kernel.separates_distinct_points:
        return None
    if not (form.linear or isinstance(form.kernel, Polynomial)):
        return _given_kernel_witness(form, weights)
    features = local_features(form, rows)
    if features is None:
        return None
    sums, sizes = compensated.combination_and_sizes(np.zeros(features.shape[1]), (features, signed))
    if (np.abs(sums) > NEARLY_CANCELLED * sizes).any():
        return None
    box = _with_largest_held(DualSet.of(form), weights)
    if form.linear:
        return _with_changes(weights, repair_exactly(form, box, [weights], cancel=True))
    return _with_changes(weights, _cancel_monomials(form, box, weights))


def exact_conflict(form: Form, ray: Floats) -> Exact | None:
    """Multipliers that add up the constraints and hard margins to a contradiction, such as 0 ≥ 1.

    They are sought near `ray`, a direction in which an engine found the dual to be unbounded.
    """
    box = DualSet.of(form)
    # A soft margin constrains nothing, so its multipliers must be 0.
    soft = np.append(np.isfinite(form.costs), np.zeros(len(form.affine), bool))
    box = replace(box, lower=np.where(soft, 0.0, box.lower), upper=np.where(soft, 0.0, box.upper))
    ray = np.clip(ray, box.lower, box.upper)
    box = _with_largest_held(box, ray)
    exact = _with_changes(ray, repair_exactly(form, box, [ray], cancel=True))
    targets = rationals(np.append(np.ones(form.n), -form.affine.h))  # The right sides of each ≥.
    return exact if exact and sum(targets[j] * z for j, z in exact.items()) > 0 else None


def _with_largest_held(box: DualSet, multipliers: Floats) -> DualSet:
    """The box with one multiplier fixed, so that a correction cannot take them all to 0."""
    held = np.arange(len(multipliers)) == np.argmax(np.abs(multipliers))
    lower, upper = (np.where(held, multipliers, bound) for bound in (box.lower, box.upper))
    return replace(box, lower=lower, upper=upper)


def _with_changes(weights: Floats, changes: Exact | None) -> Exact | None:
    """The nonzero weights as fractions, with `changes` in place of some. None if that is None."""
    if changes is None:
        return None
    exact = {int(j): Fraction(weights[j]) for j in np.flatnonzero(weights)} | changes
    return {j: value for j, value in sorted(exact.items()) if value}


def _cancel_monomials(form: Form, box: DualSet, weights: Floats) -> Exact | None:
    """As `repair_exactly`, for a polynomial kernel.

    Its features are monomials, which floats cannot hold. So their rounded values only choose the
    rows whose weights may change, and the equations are then written in integers.
    """
    movable = np.flatnonzero(box.lower < box.upper)
    features = local_features(form, movable)
    if features is None or not fits(features.shape[1], len(movable)):
        return None
    rounded = np.vstack([features.T, np.ones(len(movable))]) * form.y[movable]
    chosen = movable[worth_moving(rounded, freedom_of(box, weights)[movable])]

    rows = np.union1d(chosen, np.flatnonzero(weights))
    terms = _whole_monomials(form, rows) * form.y[rows].astype(int)
    (whole_weights,), (unit,) = integer_rows(weights[None, rows])
    remainder = (terms @ whole_weights) * unit
    of_chosen = terms[:, rows.searchsorted(chosen)]
    return moved_to_cancel(form, box, [weights], chosen, of_chosen, remainder)


def _whole_monomials(form: Form, rows: Indices) -> Integers:
    """A column for each row, with its monomials and a 1 for any intercept.

    Each monomial is scaled to integers, which does not affect whether its sum is 0.
    """
    kernel = form.kernel
    assert isinstance(kernel, Polynomial)
    features = list(integer_rows(to_dense(_near_the_origin(form, rows)).T)[0])
    ones = np.ones(len(rows), object)
    factors = [*features, ones] if kernel.coef0 else features
    products = itertools.combinations_with_replacement(factors, kernel.degree)
    monomials = [math.prod(product) for product in products]
    return np.array([*monomials, ones] if form.intercept else monomials)


def clear_rank(K: Floats) -> tuple[Floats, Floats] | None:
    """The eigenvalues and vectors of K that are not rounding, if a wide gap sets them apart.

    A spectrum that fades into rounding, as an RBF matrix's does, may hide a tiny margin. However
    steeply it fades, it has an eigenvalue in a gap as wide as this one.
    """
    values, vectors = np.linalg.eigh(K)
    noise = _ROUNDINGS * EPS * max(values[-1], 0.0)
    if ((values > noise) & (values < _CLEARLY_POSITIVE * values[-1])).any():
        return None
    return values[values > noise], vectors[:, values > noise]


def rounding_hides_margins(form: Form) -> bool:
    """Whether a given matrix's rounding could hide a margin above `_SLIGHT`·min(spread, 1).

    The spread is the points' root-mean-square distance from their mean, or from 0 if there is no
    intercept. It is capped because one huge feature makes it huge, and rounds away the small
    features that may separate the classes.
    """
    rows = np.flatnonzero(form.costs)
    tried = sample(rows, 256)
    K = form.gram().block(tried, tried)
    spread = math.sqrt(max(K.diagonal().mean() - K.mean() * form.intercept, 0.0))
    return _hidden_distance(form, rows) > _SLIGHT * min(spread, 1.0)


def _hidden_distance(form: Form, rows: Indices) -> float:
    """The distance between these points that rounding their inner products can hide."""
    return math.sqrt(2 * EPS * np.abs(form.diagonal[rows]).max())


def _given_kernel_witness(form: Form, weights: Floats) -> Exact | None:
    """Weights u with (y∘u)ᵀK(y∘u) ≤ 0, for a kernel that is only a matrix of floats.

    That sum is the squared length of Σuᵢyᵢφ(xᵢ). It can be below 0 only by the rounding in the
    user's matrix, which must therefore have a clear rank.
    """
    rows = np.flatnonzero(weights)
    if len(rows) > LARGEST_KERNEL_WITNESS or rounding_hides_margins(form):
        return None
    K = form.gram().block(rows, rows)
    y = form.y[rows]
    lengths = np.sqrt(np.abs(K.diagonal()))
    units = np.where(lengths > 0, lengths, 1.0)
    if clear_rank(K / units / units[:, None]) is None:
        return None
    exact = rationals(weights[rows])
    scores = np.zeros(len(rows), object)
    for side in (y > 0, y < 0):
        total = exact[side].sum() if form.intercept else 1
        exact[side] /= total
        scores += exact_combination(K, y * weights[rows] * side) / total
    if scores @ (y.astype(int) * exact) <= 0:
        return dict(zip(rows.tolist(), exact, strict=True))

    # A matrix of whole numbers can be exactly singular. Its rows then serve as features.
    features = np.zeros((form.n, len(rows)))
    features[rows] = K
    linear = replace(form, points=Points(features, np.zeros(len(rows))))
    box = replace(DualSet.of(linear), upper=np.where(weights > 0, np.inf, 0.0))
    changes = repair_exactly(linear, _with_largest_held(box, weights), [weights], cancel=True)
    return _with_changes(weights, changes)


def margin_bound(form: Form, witness: Floats) -> float:
    """The largest margin that the features behind a given kernel matrix could have.

    It is 0 for the built-in kernels, and for copies. A matrix that was rounded from real features
    hides any margin below the square root of that rounding.
    """
    built_in = form.linear or isinstance(form.kernel, Polynomial)
    if built_in or not form.merge_copies(form.y * witness).any():
        return 0.0
    length = math.sqrt(2 * EPS) * float(witness @ np.sqrt(np.abs(form.diagonal)))
    return length / 2 if form.intercept else length
