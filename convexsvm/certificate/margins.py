"""A classifier's margins on the training rows, and its norm, each with a bound on its error."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.certificate.sums import Bounded
from convexsvm.kernels.functions import RBF, Polynomial, UserKernel
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    gains_as_sparse,
    groups,
    is_dense,
    longest_row,
    slices,
    take_rows,
    to_dense,
    to_sparse,
)
from convexsvm.numerics.exact import Rationals, exact_combination, rationals
from convexsvm.numerics.threads import parallel_map
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.points import shifted

if TYPE_CHECKING:
    from convexsvm.certificate.judge import Verdict

# Tuning: a tile of precise kernel values stays in the processor's cache.
_PRECISE_ROWS = 128
_PRECISE_COLUMNS = 512


@dataclass(frozen=True, eq=False)
class Margins:
    """The margins mᵢ of a classifier, which `Form` defines, and how well they are known.

    Attributes:
        values: As computed.
        error: How far each may be from the classifier's exact margin.
        resolution: How far each can move when the classifier's coefficients are rounded.
    """

    values: Floats
    error: Floats
    resolution: Floats

    def scaled(self, factor: float) -> Margins:
        """The margins once the whole model has been multiplied by a factor, and rounded.

        This holds only for a problem with no goals.
        """
        return self._moved(factor * self.values, factor)

    def shifted(self, y: Floats | float, change: float) -> Margins:
        """The margins once an entry of u with the coefficients y has changed, and rounded."""
        wider = replace(self, resolution=self.resolution + EPS * abs(change))
        return wider._moved(self.values + y * change, 1.0)

    def _moved(self, values: Floats, factor: float) -> Margins:
        resolution = factor * self.resolution
        error = factor * self.error + (resolution + EPS * np.abs(values))
        return Margins(values, error, resolution)


def measure(form: Form, classifier: Classifier) -> Margins:
    """A classifier's margins on all the training rows, from one pass over the data.

    For the linear kernel the pass is in compensated arithmetic. For others it is in plain float64,
    and `sharpen` recomputes the rows that need more.
    """
    if form.linear:
        return _linear_margins(form, classifier)
    distinct, position = groups(form.originals)
    beta, known = classifier.coefficients, form.points.known_sums
    saves_columns = known and np.count_nonzero(beta != known.beta) < np.count_nonzero(beta)
    sums = (known.at if saves_columns else kernel_sums)(form, beta, distinct)
    constants = _Constants.of(form, classifier)
    signed = sums.values[position] + constants.high
    error = sums.error[position] + rounding.gamma(1) * np.abs(signed)
    signed, added = constants.add_low(signed, 1.0)
    sizes = sums.sizes[position] + constants.size
    return Margins(form.y * signed, error + added, EPS * sizes)


class _Constants(NamedTuple):
    """Fⱼ·u − yⱼtⱼ, which takes w·φⱼ to yⱼmⱼ. It is high + low, to within `error`.

    If the goals are far from 0 then so is b, and a score itself would be rounded at their size.

    Attributes:
        size: At least Σ|Fⱼₖuₖ|.
    """

    high: Floats | float
    low: Floats | float
    error: Floats | float
    size: float

    @classmethod
    def of(cls, form: Form, classifier: Classifier) -> _Constants:
        if form.plain_margins:
            return cls(classifier.offset, 0.0, 0.0, abs(classifier.offset))
        goals = form.exact_goals
        high = np.full(form.n, classifier.offset)
        lows = [-form.y * goals.low] if goals else []
        used = np.flatnonzero(form.F[:, :-1].any(axis=0))
        of_extra = form.F[:, used] * classifier.extra[used]  # Exact, since F holds only ±1.
        for part in (-form.y * form.goals, *of_extra.T):
            high, low = compensated.two_sum(high, part)
            lows.append(low)
        error = rounding.gamma(len(lows)) * np.abs(lows).sum(axis=0)
        size = abs(classifier.offset) + float(np.abs(classifier.extra[used]).sum())
        return cls(high, np.sum(lows, axis=0), error, size)

    def add_low(self, values: Floats, sign: float) -> tuple[Floats, Floats | float]:
        """values + sign·low, and a bound on the error that this brings."""
        if not np.any(self.low):
            return values, self.error
        total = values + sign * self.low
        # A sum is never rounded by more than one of its two parts.
        return total, self.error + np.minimum(rounding.gamma(1) * np.abs(total), np.abs(self.low))


def inner_products(form: Form, classifier: Classifier, margins: Margins) -> tuple[Floats, Floats]:
    """w·φⱼ for each term, worked back from its margin, and a bound on the error."""
    constants = _Constants.of(form, classifier)
    signed, added = constants.add_low(form.y * margins.values, -1.0)
    products = signed - constants.high
    return products, margins.error + (added + rounding.gamma(1) * np.abs(products))


def _linear_margins(form: Form, classifier: Classifier) -> Margins:
    w, points = classifier.coefficients, form.points
    constants = _Constants.of(form, classifier)
    signed, sizes = compensated.products_and_sizes(form.X, w, constants.high)
    error = np.zeros(form.n)
    if w.any():
        error = rounding.compensated_error(signed, sizes, form.d)
    if points.remainder is not None:  # Each low part is within one rounding of its high part.
        signed = signed + points.remainder @ w
        error += rounding.gamma(1) * (np.abs(signed) + rounding.gamma(form.d + 1) * sizes)
        error += feature_error(form) * (sizes + np.abs(form.centre) @ np.abs(w))
    signed, added = constants.add_low(signed, 1.0)
    sizes = (sizes - np.abs(constants.high)) + constants.size  # Only w and u are ever rounded.
    return Margins(form.y * signed, error + added, EPS * sizes)


def exact_margins(form: Form, classifier: Classifier, rows: Indices) -> Rationals:
    """Some terms' margins with no rounding at all. The kernel is linear, or else w = 0."""
    margins = exact_combination(form.E[rows].T.copy(), classifier.u)
    if classifier.coefficients.any():
        signed = form.y[rows, None] * to_dense(form.X[rows])
        margins += exact_combination(signed.T.copy(), classifier.coefficients)
    if goals := form.exact_goals:
        margins -= rationals(goals.high[rows]) + rationals(goals.low[rows])
    return margins


def feature_error(form: Form) -> float:
    """How far X + remainder may be from the true features, beside |X| + |centre|."""
    monomials = form.points.monomials
    return rounding.monomial_error(monomials.degree) if monomials else 0.0


# Sums of kernel values, in plain float64 and in two floats


class KernelSums(NamedTuple):
    """Σⱼ βⱼ·k(xᵢ, xⱼ) for some rows i, the sizes of their terms, and their error bounds."""

    values: Floats
    sizes: Floats
    error: Floats


def kernel_sums(form: Form, beta: Floats, rows: Indices) -> KernelSums:
    """K[rows] @ beta in plain float64. Copies of a row are merged first, to save time."""
    merged = form.merge_copies(beta)
    support = np.flatnonzero(merged)
    gram = form.gram()
    sums, sizes = gram.sums(rows, support, merged[support])
    # Merging is a sum too. Its error is relative to the terms' sizes before any of them cancel.
    unmerged = np.abs(merged)
    depth = gram.summation_depth(len(support))
    lengths = form.lengths
    if np.count_nonzero(beta) > len(support):
        unmerged = form.merge_copies(np.abs(beta))
        depth += int(np.bincount(form.originals[beta != 0]).max())
        sizes += lengths[rows] * (lengths @ (unmerged - np.abs(merged)))
    if not beta.any():
        return KernelSums(sums, sizes, np.zeros(len(rows)))

    if isinstance(form.kernel, Polynomial):
        sizes = lengths[rows] * (lengths @ unmerged)
        error = rounding.polynomial_kernel_error(sizes, form.kernel.degree, _width(form))
    elif form.kernel.translation_invariant:
        error = _distance_kernel_error(form, rows, sizes, float(unmerged.sum()))
    else:  # The user's kernel is defined by its floats, made symmetric.
        error = form.defects.asymmetry * lengths[rows] * (lengths @ unmerged)
    return KernelSums(sums, sizes, error + rounding.summation_error(sizes, depth))


def _distance_kernel_error(form: Form, rows: Indices, sizes: Floats, total: float) -> Floats:
    expansion = form.gram().expansion
    of_rows = None if expansion is None else expansion[rows]
    return rounding.distance_kernel_error(sizes, total, of_rows, _width(form))


def _width(form: Form) -> int:
    """The most terms in the inner product or the distance of two rows."""
    return min(form.d, 2 * longest_row(form.X))


def sharpen(form: Form, classifier: Classifier, margins: Margins, rows: Indices) -> Margins:
    """The margins with the given rows recomputed in compensated arithmetic, kernel values too."""
    if form.linear:
        return _linear_margins(form, classifier)
    beta = classifier.coefficients
    if len(rows) == 0 or not beta.any():
        return margins
    constants = _Constants.of(form, classifier)
    high = np.broadcast_to(constants.high, form.n)[rows]
    sizes = 2 * margins.resolution[rows] / EPS  # Doubled, since the quick pass found them.
    first, position = groups(form.originals[rows])  # Copies of a point have the same sum.
    of_points = _precise_sums(form, beta, rows[first], sizes[first])
    sums, low, left_out = of_points[:, position]
    sums, lost = compensated.two_sum(sums, high)
    sums += low + lost
    degree = form.kernel.degree if isinstance(form.kernel, Polynomial) else 1
    n_terms = 2 * int(np.count_nonzero(beta))  # Each kernel value has two floats.
    error = rounding.compensated_error(sums, sizes + np.abs(high), n_terms)
    error += rounding.precise_entry_error(_width(form), degree) * sizes + left_out
    error += rounding.UNDERFLOW * 2 * np.abs(beta).sum()

    signed, errors = np.zeros((2, form.n))
    signed[rows], errors[rows] = sums, error
    signed, added = constants.add_low(signed, 1.0)
    values, error = margins.values.copy(), margins.error.copy()
    values[rows], error[rows] = (form.y * signed)[rows], (errors + added)[rows]
    return replace(margins, values=values, error=error)


def measure_precisely(form: Form, classifier: Classifier) -> Margins:
    """All of a classifier's margins in compensated arithmetic."""
    margins = measure(form, classifier)
    return margins if form.linear else sharpen(form, classifier, margins, np.arange(form.n))


def _precise_sums(form: Form, beta: Floats, rows: Indices, sizes: Floats) -> Floats:
    """Three rows: the two floats of K[rows] @ beta, and a bound on the terms that were left out.

    Where points are far apart, most of K is like exp(−100). A column is then left out of a tile if
    plain float64 shows it to be lost beside the rows' `sizes`, even in two floats.
    """
    kernel, gram, support = form.kernel, form.gram(), np.flatnonzero(beta)
    points, landmarks = form.X[rows], form.points.landmarks[support]
    if isinstance(kernel, RBF | Polynomial) and gains_as_sparse(landmarks):
        points, landmarks = to_sparse(points), to_sparse(landmarks)
    tiles = [(support[part], landmarks[part]) for part in slices(len(support), _PRECISE_COLUMNS)]
    far_apart = kernel.translation_invariant and np.median(gram.block(rows[:8], support)) < EPS**2

    def of_rows(part: slice) -> Floats:
        left, height = points[part], part.stop - part.start
        sums, lost = np.zeros((2, height)), np.zeros(height)
        for columns, right in tiles:
            if far_apart:
                terms = gram.block(rows[part], columns) * np.abs(beta[columns])
                felt = (terms > EPS**2 * sizes[part, None]).any(axis=0)
                lost += terms[:, ~felt].sum(axis=1)
                columns, right = columns[felt], right[felt]
            if len(columns):
                compensated.add_pair_products(kernel.precise(left, right), beta[columns], sums)
        return np.vstack([sums, lost])

    parts, serial = slices(len(rows), _PRECISE_ROWS), isinstance(kernel, UserKernel)
    high, low, lost = np.hstack(parallel_map(of_rows, parts, serial=serial))
    if far_apart:  # Those terms have errors of their own, and so has their sum.
        lost = 2 * (lost + _distance_kernel_error(form, rows, lost, float(np.abs(beta).sum())))
    return np.array([high, low, lost])


# Norms and distances


def squared_norm(form: Form, classifier: Classifier, margins: Margins) -> Bounded:
    """‖w‖². With a kernel that is βᵀKβ, where Kβ is known from the margins."""
    coefficients = classifier.coefficients
    if form.linear:
        value = compensated.dot(coefficients, coefficients)
        return Bounded(value, rounding.compensated_error(value, value, form.d))
    scores, errors = inner_products(form, classifier, margins)
    value = compensated.dot(coefficients, scores)
    size = float(np.abs(coefficients) @ np.abs(scores))
    error = float(np.abs(coefficients) @ errors)
    return Bounded(value, error + rounding.compensated_error(value, size, form.n))


def kernel_square(form: Form, weights: Floats) -> Bounded:
    """‖Σ weights[j]·φ(xⱼ)‖², which is never negative."""
    sizes = form.merge_copies(np.abs(weights))
    rows = np.flatnonzero(sizes)
    sums = kernel_sums(form, weights, rows)
    value = float(form.merge_copies(weights)[rows] @ sums.values)
    error = sizes[rows] @ (sums.error + rounding.gamma(form.n) * np.abs(sums.values))
    return Bounded(max(value, 0.0), float(error))


class Distance(NamedTuple):
    """A distance, a bound on its error, and the bound on it that the triangle inequality gives."""

    value: float
    error: float
    by_triangle: float


def kernel_distance(form: Form, beta: Floats, alpha: Floats, negligible: float) -> Distance:
    """‖Σβⱼφⱼ − Σαⱼφⱼ‖. If its square is surely `negligible`, it is given as 0 with that error."""
    difference = beta - alpha
    # Rounding moves the difference by this much at most: here, and in the next sum.
    rounded = 2 * EPS * float(np.abs(difference) @ form.lengths)
    if form.regression:  # A row's two terms may both be at their cost, and cancel.
        first, second = np.split(difference[form.training], 2)
        first[:], second[:] = first + second, 0.0
    by_triangle = float(np.abs(difference) @ form.lengths) + rounded
    if by_triangle * by_triangle <= negligible < math.inf or not by_triangle > rounded:
        return Distance(0.0, by_triangle, by_triangle)
    square, error = kernel_square(form, difference)
    length = math.sqrt(square)
    return Distance(length, error / (length + math.sqrt(square + error)) + rounded, by_triangle)


# Sums that are known from a problem on nearly the same rows


# Tuning: the bounds widen with each change. Beyond this share of `tol`, they are measured afresh.
_MOST_ROUNDING = 0.75
_ENTRIES_AT_ONCE = 2**16  # Tuning: so many are compared within the cache.


@dataclass(frozen=True, eq=False)
class KnownSums:
    """K @ beta on every term, as measured once and then carried over to a problem on other rows.

    After a small change in the rows, most coefficients β are still at their bounds. Then Kβ is the
    old sum plus K(β − old β), which reads only the columns that changed. The error bounds of the
    two parts add up, so the margins are as rigorous as those of a whole pass over K.
    """

    beta: Floats
    sums: KernelSums

    def at(self, form: Form, beta: Floats, rows: Indices) -> KernelSums:
        """What `kernel_sums` gives for another beta."""
        known = KernelSums(*(part[rows] for part in self.sums))
        return _added(known, kernel_sums(form, beta - self.beta, rows))


def _added(known: KernelSums, change: KernelSums) -> KernelSums:
    """The total. Its bounds include this addition, and one rounding of the change's beta."""
    values, sizes, error = map(np.add, known, change)
    more = rounding.gamma(2) * (np.abs(values) + change.sizes)
    return KernelSums(values, sizes, error + more)


def carried_sums(
    old: Form, verdict: Verdict, before: Indices, new: Form, now: Indices, tol: float
) -> KnownSums | None:
    """The sums of an old verdict's model on the new terms, or None if they are of no use there.

    The old terms `before` should be the new terms `now`. The model loses its other terms.
    """
    margins, certificate = verdict.margins, verdict.certificate
    if not (new.kernel.translation_invariant and new.kernel == old.kernel):
        return None
    if not (np.isfinite(margins.error).all() and _same_points(old, before, new, now)):
        return None
    room = _MOST_ROUNDING * tol * abs(certificate.primal)
    if not certificate.primal - certificate.dual - certificate.gap <= room < np.inf:
        return None
    values, error = inner_products(old, verdict.classifier, margins)
    on_kept = KernelSums(values[before], margins.resolution[before] / EPS, error[before])
    others = verdict.classifier.coefficients.copy()
    others[before] = 0.0
    kept = _added(on_kept, kernel_sums(old, -others, before))

    beta, sums = np.zeros(new.n), np.empty((len(kept), new.n))
    beta[now], sums[:, now] = verdict.classifier.coefficients[before], kept
    added = np.delete(np.arange(new.n), now)
    sums[:, added] = kernel_sums(new, beta, added)
    return KnownSums(beta, KernelSums(*sums))


def _same_points(old: Form, before: Indices, new: Form, now: Indices) -> bool:
    """Whether the rows are equal. Putting their centres back rounds nothing."""
    if old.d != new.d or is_dense(old.X) != is_dense(new.X):
        return False
    for part in slices(len(now), _ENTRIES_AT_ONCE // old.d + 1 if is_dense(old.X) else old.n):
        A = shifted(take_rows(old.X, before[part]), old.centre)
        B = shifted(take_rows(new.X, now[part]), new.centre)
        if (A != B).max():
            return False
    return True
