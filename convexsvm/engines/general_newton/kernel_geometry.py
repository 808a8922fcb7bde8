"""The general engine's Newton system for a kernel, where w = Σβⱼφ(xⱼ) and the unknowns are β and b.

The optimum has β = α⁺ and Σα⁺ = 0. With D = diag(h), a step changes α⁺ by −D(KΔβ + Δb), so

    Δβ + D(KΔβ + Δb) = α⁺ − β.

Put Δβ = α⁺ − β + √D·s. Then s solves a positive definite system in only the rows with h > 0:

    (I + √D·K·√D)s + √D·Δb = −√D·K(α⁺ − β).

s is linear in Δb, which is chosen so that the new α⁺ sums to 0. In a standard form with other free
variables, Δb is FΔu, and Δu is chosen so that Fᵀα⁺ = q.

A small system is factorised. A large one is first solved with a low-rank stand-in for K, which then
preconditions conjugate gradients. The length of the system's residual bounds the step's error, in
the norm of the objective's Hessian, so that is what ends them.

The stand-in is a pivoted Cholesky factor. If that has all of K but its rounding, a solve from w = 0
never forms K. Should the certificate find that too coarse, the solve resumes on K itself.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from convexsvm.engines.base import Run
from convexsvm.engines.general_newton.smoothing import multiplier_range
from convexsvm.engines.smo.finish import capacity
from convexsvm.engines.standard_form import StandardForm
from convexsvm.kernels.kernel_products import LowRank, UpperTriangle
from convexsvm.numerics import cholesky
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.conjugate_gradients import Bordered
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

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
_DAMPING = 1e-2  # It limits |Δb| to 1/_DAMPING typical margins where no row has curvature.
_AGREEMENT = 1e-6  # Of β with α⁺, relative. Within it, they are reported as one vector.


class KernelGeometry:
    """The `Geometry` of a kernel model."""

    def __init__(self, original: Form, form: StandardForm, start: Classifier, run: Run) -> None:
        self._form = form
        self._range = multiplier_range(original, form.n)
        self._damping = _DAMPING / original.margin_unit
        self._run = run
        self._gram = form.gram()
        self._beta = start.coefficients.copy()
        self._u = start.free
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
