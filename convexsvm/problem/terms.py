"""Many small problems on the same points, and their answers, as flat arrays for compiled code.

Each *member* is a problem of form.py with the ℓ₂ penalty, the hinge or its square, and no
constraints:

    minimise ½‖w‖² + q_b·b + q_r·r + Σ cⱼ·max(0, sⱼ),   where sⱼ = tⱼ − yⱼ(w·φⱼ + b) − r.

sⱼ is term j's *shortfall* from its *goal* tⱼ. The dual, in the multipliers a and αⱼ = yⱼaⱼ, is

    maximise t·a − ½‖Σαⱼφⱼ‖²   subject to   0 ≤ a ≤ c,   Σαⱼ = q_b  and  Σaⱼ = q_r.

A member with no intercept b, or no level r, lacks that variable and its equation. With the hinge's
square, a has no upper bound, and the dual loses Σaⱼ²/4cⱼ.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.jit import compiled


class Terms(NamedTuple):
    """The members' terms, one member after another.

    Attributes:
        starts: Member k has the terms from starts[k] up to starts[k + 1].
        points: Each term's row of the data. Copies of a row may have the same number.
        y, costs, goals: Each term's y, c and t.
        squared: Whether the loss is the hinge's square.
        n_unpenalised: How many unpenalised variables there are: none, b alone, or b and r.
        offset_cost, level_cost: q_b and q_r.
        least_level: 0 if r is the half-width of a tube, and otherwise −∞.
        series: So many members in a row differ only in their costs. Each starts from the last.
    """

    starts: Indices
    points: Indices
    y: Floats
    costs: Floats
    goals: Floats
    squared: bool
    n_unpenalised: int
    offset_cost: float
    level_cost: float
    least_level: float
    series: int = 1


FIGURES = np.dtype(
    [
        # Which engine ran last, and its work.
        ("engine", np.int64),
        ("steps", np.int64),
        ("pivots", np.int64),
        # What is measured of w: ‖w‖² and its error, a bound on ‖w − Σαφ‖, the most that w moves if
        # each of its coefficients changes by all of its size, and the largest ‖φⱼ‖.
        ("square", float),
        ("square_error", float),
        ("distance", float),
        ("spread", float),
        ("longest", float),
        # The model: b, the half-width of its optimal interval, r, and the factor on w.
        ("offset", float),
        ("offset_range", float),
        ("level", float),
        ("growth", float),
        # The certificate, on the scale of the objective above.
        ("primal", float),
        ("dual", float),
        ("gap", float),
        ("gap_error", float),
        ("stationarity", float),
        ("imbalance", float),
        ("certified", np.bool_),
    ],
    align=True,
)
"""What is known of each member."""


class Iterates(NamedTuple):
    """A point of each member. An engine starts from it, and leaves its answer in it.

    Attributes:
        a: Each term's multiplier.
        w: A row for each member, which is empty unless the kernel is linear. The model's weight
            vector is this, or else Σαⱼφⱼ, times the member's `growth`.
        products: Each term's w·φⱼ before that growth, measured from the data.
        errors: A bound on the rounding error of each product.
        sizes: The sum of the sizes of what was added up to give it.
        figures: Each member's `FIGURES`.
    """

    a: Floats
    w: Floats
    products: Floats
    errors: Floats
    sizes: Floats
    figures: NDArray[Any]


@compiled
def carry_over(a: Floats, before: Floats, costs: Floats, out: Floats) -> None:
    """Write to `out` a start at these costs, given the multipliers at the costs `before`.

    While most support vectors are at their bounds, the multipliers grow with the costs. Once the
    classes are all but separated, they stop growing.
    """
    support = bounded = 0
    for j in range(len(a)):
        support += a[j] > 0
        bounded += a[j] > 0 and a[j] >= before[j]
    for j in range(len(a)):
        follows_cost = a[j] > 0 and (2 * bounded > support or costs[j] < before[j])
        out[j] = costs[j] * (a[j] / before[j]) if follows_cost else a[j]
