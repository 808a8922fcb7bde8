"""The two inner solvers of a Newton method: conjugate gradients, and a line search.

Conjugate gradients
    Solve Ax = g, that is, minimise ½xᵀAx − gᵀx. A is positive definite, and known by its products.
    The preconditioner M approximates A⁻¹, r = g − Ax is the residual, and ρ = rᵀMr.

    1. Start with x = 0 and the direction p = Mg.
    2. Move x by (ρ/pᵀAp)·p, to the minimum along p, and update r and ρ.
    3. Set p ← Mr + (ρ/previous ρ)·p, which is A-orthogonal to all earlier directions. Go to 2.

    They stop once √ρ has shrunk enough, if pᵀAp is not positive, or at the caller's request. Every
    step lowers the quadratic, so an unfinished x is still a descent direction for the caller.

    `Bordered` solves Ax + Fu = g with Fᵀx = t. Its preconditioner moves into u whatever part of the
    residual F can explain, so that every direction has Fᵀp = 0.

The line search
    Find a *length* t > 0 with f′(t) ≈ 0, where f is convex and its *slope* f′(0) is negative.

    1. Start with the *bracket* [low, high] = [0, ∞), and t = 1, which is the caller's full step.
    2. Evaluate f′(t) and f″(t). t becomes `low` if f′(t) < 0, and otherwise `high`.
    3. Move t by −f′(t)/f″(t). If that leaves the bracket, or is more than half the last move,
       bisect the bracket instead, or use a factor of 4 while one end is 0 or ∞. Go to 2.

    It stops once f′ has shrunk enough, the bracket has closed, or t is huge.

Sources
    Shewchuk, "An introduction to the conjugate gradient method without the agonizing pain".
    The manual of Yorick's `nraphson`, which describes `rtsafe` of Numerical Recipes, chapter 9.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from convexsvm.numerics.arrays import Floats, least_squares

# Tuning: in exact arithmetic, one step for each unknown would do.
_STEPS_PER_UNKNOWN = 5
_EXTRA_STEPS = 50
_MOST_STEPS = 2000


Operator = Callable[[Floats], Floats]


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right_side: Floats,
    accuracy: float,
    stop: Callable[[], bool],
) -> Floats:
    """An approximate solution of Ax = right_side, which may be an array of any shape.

    `multiply` applies A, and `precondition` applies M. `stop` is asked after each step.
    """
    iterates = _iterates(multiply, precondition, right_side)
    x, _, first_rho = next(iterates)
    for _, _, rho in iterates:
        if rho <= accuracy**2 * first_rho or stop():
            break
    return x


def _iterates(
    multiply: Operator, precondition: Operator, right_side: Floats
) -> Iterator[tuple[Floats, Floats, float]]:
    """Yield x, r and ρ at the start and after each step. The arrays are updated in place."""
    x = np.zeros_like(right_side)
    residual = right_side.copy()
    direction = precondition(residual).copy()
    rho = float(np.vdot(residual, direction))
    yield x, residual, rho
    for _ in range(min(_EXTRA_STEPS + _STEPS_PER_UNKNOWN * right_side.size, _MOST_STEPS)):
        image = multiply(direction)
        curvature = float(np.vdot(direction, image))
        if not (curvature > 0 and rho > 0):
            return
        x += rho / curvature * direction
        residual -= rho / curvature * image
        del image  # The arrays can be large.
        preconditioned = precondition(residual)
        previous_rho = rho
        rho = float(np.vdot(residual, preconditioned))
        direction = preconditioned + rho / previous_rho * direction
        del preconditioned
        yield x, residual, rho


class Bordered:
    """The system Ax + Fu = g and Fᵀx = t, given an M that is A⁻¹ or approximates it.

    Attributes:
        x_per_u: MF.
    """

    def __init__(self, precondition: Operator, F: Floats) -> None:
        self._precondition, self._F = precondition, F
        self.x_per_u = np.column_stack([precondition(f) if f.any() else f for f in F.T.copy()])
        self._schur = F.T @ self.x_per_u

    def solve(
        self, right_side: Floats, totals: Floats | float = 0.0, damping: float = 0.0
    ) -> tuple[Floats, Floats]:
        """x and u, as if M were A⁻¹. With damping, Fᵀx = t + damping·u."""
        x = self._precondition(right_side)
        schur = self._schur + damping * np.eye(len(self._schur)) if damping else self._schur
        u = least_squares(schur, x @ self._F - totals)
        return x - self.x_per_u @ u, u

    def refine(
        self, multiply: Operator, right_side: Floats, done: Callable[[int, Floats, Floats], bool]
    ) -> tuple[Floats, Floats]:
        """x and u for t = 0, by conjugate gradients. `done` takes the step's number, x and r."""
        total = np.zeros(self._F.shape[1])

        def precondition(residual: Floats) -> Floats:
            x, u = self.solve(residual)
            residual -= np.dot(self._F, u)
            total[:] += u
            return x

        iterates = _iterates(
            multiply, precondition if self._F.any() else self._precondition, right_side
        )
        for step, (x, residual, _) in enumerate(iterates):
            if done(step, x, residual):
                break
        return x, total


# Tuning: a poor length only costs the caller more steps.
_MOST_TRIALS = 100
_NARROWEST_BRACKET = 1e-9  # Relative.
_LONGEST = 1e6  # Beyond it, f is taken to have no minimum.
_LARGEST_GROWTH = 8  # Of t, in one Newton move.


def find_length(
    derivatives: Callable[[float], tuple[float, float]], slope: float, accuracy: float
) -> float:
    """A length at which the derivative has shrunk from `slope` by the factor `accuracy`.

    `derivatives(t)` gives f′(t) and f″(t). The last call to it is at the length returned.
    """
    low, high = 0.0, math.inf
    length = 1.0
    last_move = math.inf
    for _ in range(_MOST_TRIALS):
        derivative, curvature = derivatives(length)
        if abs(derivative) <= -accuracy * slope:
            return length
        if derivative < 0:
            low = length
        else:
            high = length
        if high - low <= _NARROWEST_BRACKET * low or low > _LONGEST:
            return length
        move = -derivative / curvature if 0 < curvature < math.inf else math.nan
        slow = high < math.inf and abs(move) > last_move / 2
        if slow or not low < length + move < min(high, _LARGEST_GROWTH * length):
            move = _inside(low, high) - length
        length += move
        last_move = abs(move)
    derivatives(low)
    return low


def _inside(low: float, high: float) -> float:
    """The length to try when Newton's move is refused."""
    if high == math.inf:
        return 4 * low
    return high / 4 if low == 0 else (low + high) / 2
