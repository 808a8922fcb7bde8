"""The Newton systems of the general engine: one for a linear model, and one for a kernel model.

Each is a `Geometry` of steps.py, which has the symbols. It holds the model's variables and the
penalty, and finds a Newton direction from the rows' multipliers a⁺ and curvatures h. `original` is
the problem, and `form` is its standard form, whose rows include the constraints.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.newton.steps import clipped, has_no_kink, multiplier_range
from convexsvm.engines.smo.finish import capacity
from convexsvm.engines.standard_form import Design, StandardForm
from convexsvm.kernels.gram import LowRank, UpperTriangle
from convexsvm.numerics import cholesky, compensated
from convexsvm.numerics.arrays import (
    Floats,
    is_dense,
    scale_columns,
    slices,
    stored_entries,
    take_rows,
    transposed,
    with_constant,
)
from convexsvm.numerics.iterative import Bordered, Operator, conjugate_gradients
from convexsvm.numerics.products import (
    Moments,
    margins_at,
    product,
    sum_with_ones,
    weighted_sum,
)
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

_DIAGONAL, _BY_ROWS, _ROUGH, _EXACT = range(4)  # The kinds of preconditioner.

# Tuning: the most unknowns for which the first preconditioner is a factor.
_MOST_IF_ILL_CONDITIONED = 4000  # With a kink or no ℓ₂ term, conjugate gradients are slow.
_MOST_IF_DENSE = 2000
_MOST_OTHERWISE = 600

# Tuning: work, counted in the multiplications of a factorisation.
_PRODUCT_COST = 8  # For each entry of X.
_SPARSE_COST = 6  # For each multiplication of sparse rows.
_ROW_OVERHEAD = 15  # In entries.
_FEWEST_PRODUCTS = 12  # So many are always allowed.

# Tuning: the rough Hessian.
_FEWEST_FEATURES = 16  # With fewer it saves nothing.
_KEEP = 0.3  # It is kept while the last step's products cost less than this share of a new one.
_FLOAT32_RANGE = 1e8  # Of the features and the costs, either side of 1.

_HEAVIEST = 1e8  # Tuning: a column's curvature over its penalty's, as the factor by rows has it.

# Tuning: what is added to a zero on the Hessian's diagonal.
_DAMPING = 1e-2  # Over the gradient's largest entry.
_LEAST_DAMPING = 1e-13  # Over Σh.

# Correctness: under an ℓ₁ penalty, a weight with a smaller relative effect is reported as 0.
_NO_EFFECT = 1e-14


class LinearGeometry:
    """A linear model, whose unknown is θ = (w, b).

    The ℓ₁ term l1·|wⱼ| is the maximum of ν·wⱼ over −l1 ≤ ν ≤ l1. It is smoothed as the hinge is:
    ν⁺ = clip(ν + σ′wⱼ), where σ′ is σ times a weight for the feature. Its curvature is σ′ if ν⁺ is
    not clipped, and otherwise 0. With zᵢ = (xᵢ, 1),

        gradient = l2·(w, 0) − Σαᵢ⁺zᵢ + (ν⁺, 0),
        Hessian  = diag(l2 + curvature, 0) + Σhᵢzᵢzᵢᵀ.

    In a standard form with other unpenalised variables, θ and zᵢ are those of its `Design`.

    The system is solved by conjugate gradients, with the cheapest of these preconditioners that
    serves. One is given up for the next as soon as its products have cost as much as the next one
    would.

    1. The Hessian's diagonal.
    2. The whole Hessian, through a factor on the side of the rows, if those are the fewer.
    3. A factor of a *rough* Hessian. That is summed in float32, and is kept from step to step until
       the products of one step cost a good part of a new sum.
    4. A factor of the Hessian itself, which needs no conjugate gradients.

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
        self._kind = _first_kind(original, run)
        self._movable = np.append(np.ones(design.Z.shape[1]), float(design.intercept))
        self._products = math.inf  # Those of the last run of conjugate gradients.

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
        of_unpenalised = abs(float(self._design.linear_costs @ self.theta))
        return penalty.value(self.theta[: self._form.d]) / penalty.factor + of_unpenalised

    def choose_direction(
        self, a: Floats, curvatures: Floats, sigma: float, accuracy: float
    ) -> tuple[Floats, float]:
        gradient, diagonal = self._linearise(self._row_sum(a), float(curvatures.sum()), sigma)
        Z, y = self._design.Z, self._form.y

        def multiply(v: Floats) -> Floats:
            self._products += 1
            total = sum_with_ones(Z, curvatures * (product(Z, v[:-1]) + v[-1]))
            return np.asarray(total + diagonal * v)

        def stop() -> bool:
            return self._products >= allowed or self._run.out_of_time()

        while self._kind != _EXACT:
            solve = self._preconditioner(curvatures, diagonal)
            following, allowed = self._next_kind(int(np.count_nonzero(curvatures != 0)))
            self._products = 0
            self.step = conjugate_gradients(multiply, solve, -gradient, accuracy, stop)
            if self._products < allowed:
                break
            self._kind = following
        else:
            self.step = self._preconditioner(curvatures, diagonal)(-gradient)
        return margins_at(Z, y, self.step), float(gradient @ self.step)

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

    def _worth(self, side: int, n_rows: float) -> float:
        """The cost, in products, of summing over so many rows and factorising this side."""
        Z = self._design.Z
        row = stored_entries(Z) / Z.shape[0] + _ROW_OVERHEAD
        summing = n_rows * row**2 / 2 * (1 if is_dense(Z) else _SPARSE_COST)
        return float((side**3 / 3 + summing) / (_PRODUCT_COST * row * Z.shape[0]))

    def _next_kind(self, n_curved: int) -> tuple[int, float]:
        """The next preconditioner that fits the memory, and how many products it is worth."""
        width = len(self.theta)
        by_rows = self._kind == _DIAGONAL and 2 * n_curved < width
        side = n_curved if by_rows else width
        if not self._run.holds_newton_matrices(side):
            return self._kind, math.inf
        worth = self._worth(side, n_curved * side / width)
        return _BY_ROWS if by_rows else _EXACT, _FEWEST_PRODUCTS + worth

    def _preconditioner(self, curvatures: Floats, diagonal: Floats) -> Operator:
        """A function that solves the Newton system as well as the present kind can."""
        if self._kind == _EXACT:
            self._sum(curvatures, np.float64)
        elif self._kind == _ROUGH:
            if self._products >= _KEEP * self._worth(0, int(np.count_nonzero(curvatures != 0))):
                self._sum(curvatures, np.float32)
        elif self._kind == _BY_ROWS and self._run.holds_newton_matrices((curvatures > 0).sum()):
            return self._solver_by_rows(curvatures, diagonal)
        else:
            scales = self._own_curvatures(curvatures) + diagonal
            return lambda right_side: self._movable * right_side / scales
        return self._direct_solver(self._moments.upper, diagonal)

    def _sum(self, curvatures: Floats, precision: type) -> None:
        moments, rows = self._moments, np.flatnonzero(curvatures != 0)
        moments.precision = precision
        moments.upper.fill(0.0)
        moments.add(rows, curvatures[rows])

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self._design.Z, self._design.magnitudes > 0)

    def _direct_solver(self, moments: Floats, diagonal: Floats) -> Operator:
        """A function that solves the Newton system by Cholesky's method."""
        used = np.flatnonzero(np.append(self._design.magnitudes, self._design.intercept))
        factor = cholesky.factorise(moments[: len(used), : len(used)], diagonal[used])[0]

        def solve(right_side: Floats) -> Floats:
            step = self._movable * right_side / diagonal  # Right for the columns that are all 0.
            step[used] = cholesky.solve(factor, right_side[used])
            return np.asarray(step)

        return solve

    def _own_curvatures(self, curvatures: Floats) -> Floats:
        """The diagonal of Σhᵢzᵢzᵢᵀ."""
        Z = self._design.Z
        n, width = Z.shape
        squares = np.zeros(width)
        for part in slices(n, 1 + 2**22 * n // (stored_entries(Z) + 1)):
            squares += curvatures[part] @ (Z[part] ** 2)
        return np.append(squares, curvatures.sum())

    def _solver_by_rows(self, curvatures: Floats, diagonal: Floats) -> Operator:
        """A function that solves the Newton system by Woodbury's identity.

        A column that outweighs its penalty by far, as b's does, would swamp the others in the rows'
        products. So its penalty is raised, and conjugate gradients take one more step for it.
        """
        rows = np.flatnonzero(curvatures)
        diagonal = np.maximum(diagonal, self._own_curvatures(curvatures) / _HEAVIEST)
        Z = with_constant(take_rows(self._design.Z, rows), float(self._design.intercept))
        solve = cholesky.woodbury_solver(
            diagonal, scale_columns(transposed(Z), np.sqrt(curvatures[rows]))
        )
        return lambda right_side: self._movable * solve(right_side)


def _first_kind(original: Form, run: Run) -> int:
    """The first preconditioner."""
    size = original.d + original.n_unpenalised
    if not run.holds_newton_matrices(size - 1):
        return _DIAGONAL
    if not (has_no_kink(original) and original.penalty.l2):
        return _EXACT if size <= _MOST_IF_ILL_CONDITIONED else _DIAGONAL
    if size > max(_MOST_OTHERWISE, is_dense(original.X) * min(_MOST_IF_DENSE, original.n)):
        return _DIAGONAL
    sizes = np.array([original.column_magnitudes.max(), original.costs.max()])
    in_range = ((sizes < _FLOAT32_RANGE) & (sizes > 1 / _FLOAT32_RANGE)).all()
    return _ROUGH if in_range and original.d >= _FEWEST_FEATURES else _EXACT


# Tuning: which way a system is solved.
_ALWAYS_FACTORISED = 800  # Rows.
_FLOPS_PER_READ = 40  # Factorising r rows takes as long as r³/(this·n²) products with K.
_RANK_PER_ROOT = 5  # The stand-in's rank, over √n.
_MOST_CORRECTIONS = 4  # Runs of conjugate gradients, for one step.

# Tuning: shares of the memory budget.
_KEPT = 0.6  # For K.
_FOR_THE_STAND_IN = 0.1

# Tuning.
_PRODUCTS_TO_FINISH = 5  # About how many products with K end a step and certify its result.
_OFFSET_DAMPING = 1e-2  # With no curved row, |Δb| is at most a typical margin over this.
_AGREEMENT = 1e-6  # Of β with α⁺, relative. Within it, they are reported as one vector.


class KernelGeometry:
    """A kernel model, where w = Σβⱼφ(xⱼ) and the unknowns are β and b.

    The optimum has β = α⁺ and Σα⁺ = 0. With D = diag(h), a step changes α⁺ by −D(KΔβ + Δb), so

        Δβ + D(KΔβ + Δb) = α⁺ − β.

    Put Δβ = α⁺ − β + √D·s. Then s solves a positive definite system in only the rows with h > 0:

        (I + √D·K·√D)s + √D·Δb = −√D·K(α⁺ − β).

    s is linear in Δb, which is chosen so that the new α⁺ sums to 0. In a standard form with other
    unpenalised variables, Δb is FΔu, and Δu is chosen so that Fᵀα⁺ = q.

    A small system is factorised. A large one is first solved with a low-rank stand-in for K, which
    then preconditions conjugate gradients. The length of the system's residual bounds the step's
    error, in the norm of the objective's Hessian, so that is what ends them.

    The stand-in is a pivoted Cholesky factor. If that has all of K but its rounding, a solve from w
    = 0 never forms K. Should the certificate find that too coarse, the solve resumes on K itself.
    """

    def __init__(self, original: Form, form: StandardForm, start: Classifier, run: Run) -> None:
        self._form = form
        self._range = multiplier_range(original, form.n)
        self._damping = _OFFSET_DAMPING / original.margin_unit
        self._run = run
        self._gram = form.gram()
        self._beta = start.coefficients.copy()
        self._u = start.u
        self._products = 0  # With K, in the last step that used conjugate gradients.
        from_afar = not self._beta.any() and form.n == form.n_terms
        self._K: UpperTriangle | LowRank
        self._K = triangle = UpperTriangle(self._gram, np.arange(form.n), _KEPT * run.memory)
        self._is_factor = form.n > _ALWAYS_FACTORISED and from_afar and self._stand_in.complete
        if self._is_factor:
            self._K = self._stand_in
        elif run.deadline < math.inf and form.n > _ALWAYS_FACTORISED:
            triangle.band(0)  # This may compile, so the next one is timed.
            began = time.perf_counter()
            share = 2 * triangle.band(1).size / form.n**2
            seconds = (time.perf_counter() - began) / share
            run.reserve = max(run.reserve, _PRODUCTS_TO_FINISH * seconds)

    @cached_property
    def _stand_in(self) -> LowRank:
        form = self._form
        fitting = 2 + _FOR_THE_STAND_IN * self._run.memory / (8 * form.n)
        rank = int(min(_RANK_PER_ROOT * math.sqrt(form.n), fitting))
        diagonal = np.zeros(form.n)  # Any value will do for a constraint.
        diagonal[: form.n_terms] = form.points.diagonal
        return LowRank(self._gram, np.arange(form.n), diagonal, rank)

    def margins(self) -> Floats:
        self._K_beta = self._K.times(self._beta)
        scores = self._K_beta + self._form.F @ self._u
        return np.asarray(self._form.y * scores - self._form.goals)

    def penalty(self) -> float:
        return abs(float(self._beta @ self._K_beta)) / 2 + abs(float(self._form.q @ self._u))

    def choose_direction(
        self, a: Floats, curvatures: Floats, sigma: float, accuracy: float
    ) -> tuple[Floats, float]:
        form = self._form
        alpha = form.y * a
        residual = alpha - self._beta
        imbalance = alpha @ form.F - form.q
        roots = np.sqrt(curvatures)
        count = int(np.count_nonzero(roots))
        exact = self._factorises(count)
        solve = self._factorised(roots) if exact else self._stand_in.solver(roots)
        right_side = -roots * (self._K if exact else self._stand_in).times(residual)
        system = Bordered(solve, roots[:, None] * form.F)
        excess = np.abs(imbalance + right_side @ system.x_per_u).max()
        s, self._u_step = system.solve(right_side, -imbalance, self._damping * excess + 1e-300)

        self._products = self._products if exact else 0
        for corrections in range(_MOST_CORRECTIONS + 1):
            self._step = residual + roots * s
            self._K_step = self._K.times(self._step)
            changes = self._K_step + form.F @ self._u_step
            left = -(s + roots * changes)
            allowed = accuracy * math.sqrt(abs(self._step @ self._K_step) + curvatures @ changes**2)
            if exact or np.linalg.norm(left) <= allowed or self._run.out_of_time():
                break
            if self._factorises(count):  # Conjugate gradients have proved to be the slower way.
                return self.choose_direction(a, curvatures, sigma, accuracy)
            if corrections < _MOST_CORRECTIONS:
                more_s, more_u = self._correction(system, roots, left, allowed / 2)
                s, self._u_step = s + more_s, self._u_step + more_u
        return form.y * changes, -float(residual @ self._K_step + self._u_step @ imbalance)

    def _correction(
        self, system: Bordered, roots: Floats, residual: Floats, allowed: float
    ) -> tuple[Floats, Floats]:
        """The changes to s and Δu that bring this residual's length down to `allowed`."""
        count = int(np.count_nonzero(roots))

        def multiply(s: Floats) -> Floats:
            self._products += 1
            return np.asarray(s + roots * self._K.times(roots * s))

        def done(step: int, s: Floats, left: Floats) -> bool:
            gives_up = self._factorises(count) or self._run.out_of_time()
            return gives_up or bool(np.linalg.norm(left) <= allowed)

        return system.refine(multiply, residual, done)

    def _factorises(self, count: int) -> bool:
        """Whether factorising so many rows is quicker than the products that the last step took."""
        quicker = count**3 <= _FLOPS_PER_READ * self._form.n**2 * self._products
        fits = 3 * count <= 2 * capacity(self._run)
        return fits and not self._is_factor and (count <= _ALWAYS_FACTORISED or quicker)

    def _factorised(self, roots: Floats) -> Callable[[Floats], Floats]:
        """A function that solves with I + √D·K·√D, for a right side that is 0 where h is."""
        rows = roots.nonzero()[0]
        matrix = self._gram.block(rows, rows) * roots[rows] * roots[rows, None]
        factor = cholesky.factorise(matrix, 1.0)[0] if len(rows) else matrix
        solve = partial(cholesky.solve, factor)
        return lambda right_side: np.bincount(rows, solve(right_side[rows]), len(roots))

    def derivatives(self, length: float) -> tuple[float, float]:
        curvature = max(float(self._step @ self._K_step), 0.0)
        return length * curvature, curvature

    def advance(self, length: float) -> None:
        self._beta = self._beta + length * self._step
        self._K_beta = self._K_beta + length * self._K_step
        self._u = self._u + length * self._u_step

    def end_round(self, a: Floats, length: float) -> tuple[Classifier, Floats]:
        y, offset, extra = self._form.y, float(self._u[-1]), self._u[:-1]
        alpha = y * a
        if not np.abs(alpha - self._beta).max() <= _AGREEMENT * np.abs(alpha).max():
            return Classifier(self._beta, offset, extra), a
        # β has been through fewer roundings than α, so it replaces α except on the bounds.
        lower, upper = self._range
        a = np.where((a > lower) & (a < upper), np.clip(y * self._beta, lower, upper), a)
        return Classifier(y * a, offset, extra), a
