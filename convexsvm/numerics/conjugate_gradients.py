"""Preconditioned conjugate gradients, for Newton steps that need not be exact."""

from collections.abc import Callable

import numpy as np

from convexsvm.numerics.arrays import Floats


def conjugate_gradients(
    multiply: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    right_side: Floats,
    accuracy: float,
    stop: Callable[[], bool],
) -> Floats:
    """Solve to a relative accuracy in the preconditioner's norm. Every iterate descends."""
    x, residual = np.zeros_like(right_side), right_side.copy()
    direction = precondition(residual)
    first = energy = float(np.vdot(residual, direction))
    for step in range(min(50 + 5 * right_side.size, 2000)):
        if energy <= accuracy**2 * first or (step and stop()):
            break
        response = multiply(direction)
        curvature = float(np.vdot(direction, response))
        if not curvature > 0:
            break
        x += energy / curvature * direction
        residual = residual - energy / curvature * response
        preconditioned = precondition(residual)
        before, energy = energy, float(np.vdot(residual, preconditioned))
        direction = preconditioned + energy / before * direction
    return x
