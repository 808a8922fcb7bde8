"""A classifier's margins on the training rows, each with a bound on its rounding error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from convexsvm.certificate import rounding
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    gains_as_sparse,
    longest_row,
    slices,
    to_sparse,
)
from convexsvm.numerics.duplicates import groups
from convexsvm.numerics.threads import parallel_map
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.functions import RBF, Polynomial, UserKernel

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

        This holds only for a problem with no targets.
        """
        return self._moved(factor * self.values, factor)

    def shifted(self, y: Floats | float, change: float) -> Margins:
        """The margins once a free variable with the coefficients y has changed, and rounded."""
        wider = replace(self, resolution=self.resolution + EPS * abs(change))
        return wider._moved(self.values + y * change, 1.0)

    def _moved(self, values: Floats, factor: float) -> Margins:
        resolution = factor * self.resolution
        error = factor * self.error + (resolution + EPS * np.abs(values))
        return Margins(values, error, resolution)


def measure(instance: Form, classifier: Classifier, *, for_proof: bool = True) -> Margins:
    """A classifier's margins on all the training rows, from one pass over the data.

    For the linear kernel the pass is in compensated arithmetic. For others it is in plain float64,
    and `sharpen` recomputes the rows that need more. Only known sums with tight bounds are used
    `for_proof`.
    """
    if instance.linear:
        return _linear_margins(instance, classifier)
    distinct, position = groups(instance.originals)
    beta, known = classifier.coefficients, instance.points.known_sums
    saves_columns = known and np.count_nonzero(beta != known.beta) < np.count_nonzero(beta)
    if not saves_columns or (for_proof and not known.tight):
        known = None
    sums = known.at(instance, beta, distinct) if known else kernel_sums(instance, beta, distinct)
    constants, low = _constants(instance, classifier)
    residuals = sums.values[position] + constants
    values, added = _margins_and_rounding(instance, classifier, residuals, low)
    added += rounding.gamma(1) * np.abs(residuals)
    sizes = sums.sizes[position] + abs(classifier.offset) + abs(classifier.level(instance))
    return Margins(values, sums.error[position] + added, EPS * sizes)


def _constants(instance: Form, classifier: Classifier) -> tuple[Floats | float, Floats | float]:
    """b − zᵢ, which takes w·φ(xᵢ) to the residual f(xᵢ) − zᵢ, as a high and a low part.

    If the targets z are far from 0 then so is b, and f itself would be rounded at their size.
    """
    if instance.targets is None:
        return classifier.offset, 0.0
    return compensated.two_sum(np.full(instance.n, classifier.offset), -instance.targets)


def _margins_and_rounding(
    instance: Form, classifier: Classifier, residuals: Floats, low: Floats | float
) -> tuple[Floats, Floats | float]:
    """The margins for f − z = residuals + low, and a bound on the rounding of that step."""
    if instance.plain_margins:
        return instance.y * residuals, 0.0
    level = classifier.level(instance)
    values = instance.y * (residuals + low) + (instance.epsilon + level)
    return values, rounding.gamma(3) * (np.abs(values) + abs(instance.epsilon) + abs(level))


def inner_products(
    instance: Form, classifier: Classifier, margins: Margins
) -> tuple[Floats, Floats]:
    """w·φ(xᵢ) for each term, worked back from its margin, and a bound on the error."""
    lift = instance.epsilon + classifier.level(instance)
    residuals = instance.y * (margins.values - lift)
    sizes = 0.0 if instance.plain_margins else np.abs(residuals) + abs(lift)
    constants = _constants(instance, classifier)[0]
    if instance.targets is not None:
        sizes += np.abs(constants)
    products = residuals - constants
    return products, margins.error + rounding.gamma(1) * (sizes + np.abs(products))


def _linear_margins(instance: Form, classifier: Classifier) -> Margins:
    w = classifier.coefficients
    constants, low = _constants(instance, classifier)
    residuals, sizes = compensated.products_and_sizes(instance.X, w, constants)
    error = np.zeros(instance.n)
    if w.any():
        error = rounding.compensated_error(residuals, sizes, instance.d)
    points = instance.points
    if points.remainder is not None:  # Each low part is within one rounding of its high part.
        residuals = residuals + points.remainder @ w
        error += rounding.gamma(1) * (np.abs(residuals) + rounding.gamma(instance.d + 1) * sizes)
        error += feature_error(instance) * (sizes + np.abs(instance.centre) @ np.abs(w))
    values, added = _margins_and_rounding(instance, classifier, residuals, low)
    error += added
    if instance.targets is not None:  # It is b that is rounded, and not b − z.
        sizes = (sizes - np.abs(constants)) + abs(classifier.offset)
    return Margins(values, error, EPS * (sizes + abs(classifier.level(instance))))


def feature_error(instance: Form) -> float:
    """How far X + remainder may be from the true features, beside |X| + |centre|."""
    monomials = instance.points.monomials
    return rounding.monomial_error(monomials.degree) if monomials else 0.0


class KernelSums(NamedTuple):
    """Σⱼ βⱼ·k(xᵢ, xⱼ) for some rows i, the sizes of their terms, and their error bounds."""

    values: Floats
    sizes: Floats
    error: Floats


def kernel_sums(instance: Form, beta: Floats, rows: Indices) -> KernelSums:
    """K[rows] @ beta in plain float64. Copies of a row are merged first, to save time."""
    merged = instance.merge_copies(beta)
    support = np.flatnonzero(merged)
    gram = instance.gram()
    sums, sizes = gram.sums(rows, support, merged[support])
    # Merging is a sum too. Its error is relative to the terms' sizes before any of them cancel.
    unmerged = np.abs(merged)
    depth = gram.summation_depth(len(support))
    lengths = instance.lengths
    if np.count_nonzero(beta) > len(support):
        unmerged = instance.merge_copies(np.abs(beta))
        depth += int(np.bincount(instance.originals[beta != 0]).max())
        sizes += lengths[rows] * (lengths @ (unmerged - np.abs(merged)))
    if not beta.any():
        return KernelSums(sums, sizes, np.zeros(len(rows)))

    if isinstance(instance.kernel, Polynomial):
        sizes = lengths[rows] * (lengths @ unmerged)
        error = rounding.polynomial_kernel_error(sizes, instance.kernel.degree, _width(instance))
    elif instance.kernel.translation_invariant:
        expansion = None if gram.expansion is None else gram.expansion[rows]
        total = float(unmerged.sum())
        error = rounding.distance_kernel_error(sizes, total, expansion, _width(instance))
    else:  # The user's kernel is defined by its floats, made symmetric.
        error = instance.defects.asymmetry * lengths[rows] * (lengths @ unmerged)
    return KernelSums(sums, sizes, error + rounding.summation_error(sizes, depth))


def _width(instance: Form) -> int:
    """The most terms in the inner product or the distance of two rows."""
    return min(instance.d, 2 * longest_row(instance.X))


def sharpen(instance: Form, classifier: Classifier, margins: Margins, rows: Indices) -> Margins:
    """The margins with the given rows recomputed in compensated arithmetic, kernel values too."""
    if instance.linear:
        return _linear_margins(instance, classifier)
    support = np.flatnonzero(classifier.coefficients)
    if len(rows) == 0 or len(support) == 0:
        return margins
    beta = classifier.coefficients[support]
    points, landmarks = instance.X[rows], instance.points.landmarks[support]
    if isinstance(instance.kernel, RBF | Polynomial) and gains_as_sparse(landmarks):
        points, landmarks = to_sparse(points), to_sparse(landmarks)
    tiles = [(landmarks[part], beta[part]) for part in slices(len(support), _PRECISE_COLUMNS)]
    high, low = (np.broadcast_to(part, instance.n) for part in _constants(instance, classifier))

    def residuals_of(part: slice) -> Floats:
        left, sums = points[part], np.zeros((2, part.stop - part.start))
        sums[0] = high[rows[part]]
        for right, weights in tiles:
            compensated.add_pair_products(instance.kernel.precise(left, right), weights, sums)
        return np.asarray(sums[0])

    serial = isinstance(instance.kernel, UserKernel)
    parts = slices(len(rows), _PRECISE_ROWS)
    residuals = np.concatenate(parallel_map(residuals_of, parts, serial=serial))
    sizes = 2 * margins.resolution[rows] / EPS  # Doubled, since the quick pass found them.
    degree = instance.kernel.degree if isinstance(instance.kernel, Polynomial) else 1
    error = rounding.compensated_error(residuals, sizes + np.abs(high[rows]), 2 * len(beta))
    error += rounding.precise_entry_error(_width(instance), degree) * sizes
    error += rounding.UNDERFLOW * 2 * np.abs(beta).sum()

    def with_rows(old: Floats, new: Floats) -> Floats:
        result = old.copy()
        result[rows] = new
        return result

    values, added = _margins_and_rounding(
        instance, classifier, with_rows(np.zeros(instance.n), residuals), low
    )
    error += np.broadcast_to(added, instance.n)[rows]
    return replace(
        margins,
        values=with_rows(margins.values, values[rows]),
        error=with_rows(margins.error, error),
    )
