"""The general engine's Newton system for the linear kernel, where the unknown is θ = (w, b).

The ℓ₁ term l1·|wⱼ| is the maximum of ν·wⱼ over −l1 ≤ ν ≤ l1. It is smoothed as the hinge is:
ν⁺ = clip(ν + σ′wⱼ), where σ′ is σ times a weight for the feature. Its curvature is σ′ if ν⁺ is not
clipped, and otherwise 0. With zᵢ = (xᵢ, 1),

    gradient = l2·(w, 0) − Σαᵢ⁺zᵢ + (ν⁺, 0),
    Hessian  = diag(l2 + curvature, 0) + Σhᵢzᵢzᵢᵀ.

In a standard form with other free variables, θ and zᵢ are those of its `Design`.
"""

from __future__ import annotations

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.general_newton.smoothing import clipped
from convexsvm.engines.general_newton.steps import has_no_kink
from convexsvm.engines.standard_form import Design, StandardForm
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import Floats, is_dense, slices, stored_entries
from convexsvm.numerics.conjugate_gradients import Operator, conjugate_gradients
from convexsvm.numerics.moments import Moments
from convexsvm.numerics.products import margins_at, product, sum_with_ones, weighted_sum
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

# Tuning: the most unknowns for which the Hessian is factorised.
_MOST_IF_ILL_CONDITIONED = 4000  # With a kink or no ℓ₂ term, conjugate gradients are slow.
_MOST_IF_DENSE = 2000
_MOST_OTHERWISE = 600

# Tuning: which changes of curvature the Hessian's factor may miss.
_LARGE = 1e5  # Entries of X. With fewer, none,
_FEWEST_FEATURES = 16  # and likewise with fewer features than this.
_STALE = 0.3  # Beside the row's own curvature.
_COLLAPSE = 1e3  # If the total has fallen so many times, subtracting would lose too many digits.

# Tuning: what is added to a zero on the Hessian's diagonal.
_DAMPING = 1e-2  # Over the gradient's largest entry.
_LEAST_DAMPING = 1e-13  # Over Σh.

# Correctness: under an ℓ₁ penalty, a weight with a smaller relative effect is reported as 0.
_NO_EFFECT = 1e-14


class LinearGeometry:
    """The `Geometry` of a linear model.

    Attributes:
        theta: w, with b appended.
        step: The Newton direction that was chosen last.
    """

    def __init__(
        self, original: Form, form: StandardForm, start: Candidate, sigma: float, run: Run
    ) -> None:
        self._original = original
        self._form = form
        self._run = run
        self._design = design = Design(form)
        self.theta = design.theta(start.classifier)
        self._units = np.append(np.where(design.magnitudes > 0, design.magnitudes, 1.0), 1.0)
        self._moments = (
            Moments(design.Z, design.magnitudes > 0) if _factorises(original, run) else None
        )
        self._movable = np.append(np.ones(design.Z.shape[1]), float(design.intercept))
        self._summed = np.zeros(form.n)  # The curvatures that are in the moments.
        large = stored_entries(design.Z) > _LARGE and form.d >= _FEWEST_FEATURES
        self._lazy = large and _is_well_conditioned(original)

        self._l1, self._l2 = original.penalty.l1, original.penalty.l2
        self._nu = np.zeros(form.d)
        if self._l1 and start.multipliers is not None:
            self._nu = np.clip(
                weighted_sum(form.X, form.y * start.multipliers), -self._l1, self._l1
            )
        # σ is weighted so that an ℓ₁ term has about the curvature of √n rows. In a small feature
        # the ℓ₂ term has more curvature than that, and has to be outweighed too.
        self._weights = np.sqrt(original.n) * self._units[: form.d] ** 2 + 4 * self._l2 / sigma

    def margins(self) -> Floats:
        return margins_at(self._design.Z, self._form.y, self.theta) - self._form.goals

    def penalty(self) -> float:
        penalty = self._original.penalty
        of_free = abs(float(self._design.linear_costs @ self.theta))
        return penalty.value(self.theta[: self._form.d]) / penalty.factor + of_free

    def choose_direction(
        self, a: Floats, curvatures: Floats, sigma: float, accuracy: float
    ) -> tuple[Floats, float]:
        gradient, diagonal = self._linearise(self._row_sum(a), float(curvatures.sum()), sigma)
        if self._moments is None:
            solve, exact = self._diagonal_solver(curvatures, diagonal), False
        else:
            exact = self._update_moments(self._moments, curvatures)
            solve = self._direct_solver(self._moments.upper, diagonal)
        Z, y = self._design.Z, self._form.y

        def multiply(v: Floats) -> Floats:
            total = sum_with_ones(Z, curvatures * (product(Z, v[:-1]) + v[-1]))
            return np.asarray(total + diagonal * v)

        if exact:
            self.step = solve(-gradient)
        else:
            stop = self._run.out_of_time
            self.step = conjugate_gradients(multiply, solve, -gradient, accuracy, stop)
        return margins_at(Z, y, self.step), float(gradient @ self.step)

    def _update_moments(self, moments: Moments, curvatures: Floats) -> bool:
        """Bring Σhᵢzᵢzᵢᵀ up to date, and tell whether it is exact.

        In a large and well-conditioned problem, small changes of h are left out. The sum then only
        preconditions conjugate gradients, a few of whose steps cost less than the rest of it.
        """
        afresh = True
        if self._lazy and self._summed.any():
            changes = curvatures - self._summed
            rows = np.flatnonzero(np.abs(changes) > _STALE * np.maximum(curvatures, self._summed))
            total = self._summed.sum()
            collapsed = total > _COLLAPSE * (total + changes[rows].sum())
            afresh = bool(collapsed or len(rows) >= np.count_nonzero(curvatures != 0) / 2)
        if afresh:
            moments.upper.fill(0.0)
            self._summed = np.zeros(len(curvatures))
            changes, rows = curvatures, np.flatnonzero(curvatures != 0)
        moments.add(rows, changes[rows])
        self._summed[rows] = curvatures[rows]
        return afresh or np.array_equal(self._summed, curvatures)

    def direction_from_sums(self, row_sum: Floats, moments: Floats, sigma: float) -> float:
        """Choose the Newton direction from Σαᵢ⁺zᵢ and Σhᵢzᵢzᵢᵀ alone, and return its slope."""
        gradient, diagonal = self._linearise(row_sum, float(moments[-1, -1]), sigma)
        self.step = self._direct_solver(moments, diagonal)(-gradient)
        return float(gradient @ self.step)

    def derivatives(self, length: float) -> tuple[float, float]:
        rates = self.step[: self._form.d]
        curvature = self._l2 * float(rates @ rates)
        rise = length * curvature
        if self._l1:
            next_nu, l1_curvatures = self._l1_terms_at(length)
            rise += float(rates @ (next_nu - self._next_nu))
            curvature += float(l1_curvatures @ rates**2)
        return rise, curvature

    def advance(self, length: float) -> None:
        self.theta = self.theta + length * self.step

    def end_round(self, a: Floats, length: float) -> tuple[Classifier, Floats]:
        classifier = self._design.classifier(self.theta)
        if self._l1:
            # A weight is 0 where its multiplier is inside the interval, or on its edge by a tie.
            self._nu, l1_curvatures = self._l1_terms_at(length)
            effects = np.abs(self.theta) * self._units
            negligible = effects[: self._form.d] <= _NO_EFFECT * effects.max()
            classifier.coefficients[(l1_curvatures > 0) | negligible] = 0.0
        return classifier, a

    def _row_sum(self, a: Floats) -> Floats:
        """Σαᵢzᵢ."""
        Z, y = self._design.Z, self._form.y
        if self._l2:
            return sum_with_ones(Z, y * a)
        # With no curvature in the penalty, the gap is first order in this sum's error.
        return np.append(
            compensated.combine_rows(np.zeros(Z.shape[1]), (Z, y * a)), compensated.dot(y, a)
        )

    def _l1_terms_at(self, length: float) -> tuple[Floats, Floats]:
        """Each ℓ₁ term's ν⁺ and curvature, this far along the step."""
        moved = self._unclipped + length * self._sigmas * self.step[: self._form.d]
        return clipped(moved, -self._l1, self._l1, self._sigmas)

    def _linearise(
        self, row_sum: Floats, total_curvature: float, sigma: float
    ) -> tuple[Floats, Floats]:
        """The gradient, and the diagonal that the penalty and the damping add to the Hessian."""
        design, d = self._design, self._form.d
        self._sigmas = sigma * self._weights
        self._unclipped = self._nu + self._sigmas * self.theta[:d]
        self._next_nu, l1_curvatures = clipped(self._unclipped, -self._l1, self._l1, self._sigmas)
        diagonal = self._l2 * design.penalised
        gradient = diagonal * self.theta + design.linear_costs - row_sum
        gradient[:d] += self._next_nu
        diagonal[:d] += l1_curvatures
        if not design.intercept:
            gradient[-1] = 0.0

        # Where there is no curvature, damping in proportion to the gradient keeps the step finite.
        largest = float(np.abs(gradient / self._units).max()) / self._original.margin_unit
        damping = max(_DAMPING * largest, _LEAST_DAMPING * total_curvature, 1e-300)
        diagonal += np.where(diagonal > 0, 0.0, damping * self._units**2)
        return gradient, diagonal

    def _direct_solver(self, moments: Floats, diagonal: Floats) -> Operator:
        """A function that solves the Newton system by Cholesky's method."""
        used = np.flatnonzero(np.append(self._design.magnitudes, self._design.intercept))
        factor = cholesky.factorise(moments[: len(used), : len(used)], diagonal[used])[0]

        def solve(right_side: Floats) -> Floats:
            step = self._movable * right_side / diagonal  # Right for the columns that are all 0.
            step[used] = cholesky.solve(factor, right_side[used])
            return np.asarray(step)

        return solve

    def _diagonal_solver(self, curvatures: Floats, diagonal: Floats) -> Operator:
        """A function that divides by the Hessian's diagonal."""
        Z = self._design.Z
        n, width = Z.shape
        squares = np.zeros(width)
        for part in slices(n, 1 + 2**22 * n // (stored_entries(Z) + 1)):
            squares += curvatures[part] @ (Z[part] ** 2)
        scales = np.append(squares, curvatures.sum()) + diagonal
        return lambda right_side: self._movable * right_side / scales


def _is_well_conditioned(original: Form) -> bool:
    """Whether the objective has an ℓ₂ term and no kink."""
    return has_no_kink(original) and bool(original.penalty.l2)


def _factorises(original: Form, run: Run) -> bool:
    """Whether Newton systems are solved directly, and not by conjugate gradients."""
    size = original.d + original.n_free
    if not run.holds_newton_matrices(size - 1):
        return False
    if not _is_well_conditioned(original):
        return size <= _MOST_IF_ILL_CONDITIONED
    if is_dense(original.X) and size <= min(_MOST_IF_DENSE, original.n):
        return True
    return size <= _MOST_OTHERWISE
