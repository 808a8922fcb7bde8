"""The explorer's points and settings, and what solving them gives. It knows no widget."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from convexsvm.analysis.small_witness import on_few_rows
from convexsvm.api import solve_quietly
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.numerics.arrays import Floats
from convexsvm.pipeline.options import Options
from convexsvm.problem.kernels.functions import RBF, Kernel, Laplacian, Linear, Polynomial
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM, form_of
from convexsvm.solution.result import Solution
from convexsvm.teaching.explorer.data import StartingData

KERNELS: dict[str, Callable[[float], Kernel]] = {
    "linear": lambda gamma: Linear(),
    "RBF": RBF,
    "Laplacian": Laplacian,
    "quadratic": lambda gamma: Polynomial(2, gamma),
    "cubic": lambda gamma: Polynomial(3, gamma),
}
LOSSES = ("hinge", "squared_hinge", "logistic", "exponential", "squared")
_SECONDS = 30.0  # The window is frozen meanwhile, but a first solve must have time to compile.


@dataclass(frozen=True, eq=False)
class Outcome:
    """A solution, or a witness, or neither, and in every case some words about it."""

    message: str
    solution: Solution | None = None
    witness: Floats | None = None


class Board:
    """Points in the plane, and the problem that is asked of them."""

    def __init__(self, start: StartingData) -> None:
        self.start = start
        self.points, self.signs = start.points.copy(), start.signs.copy()
        self.hard = False
        self.kernel = "linear"
        self.loss = "hinge"
        # A linear λ and 1/γ go with the square of the data's units. The Laplacian's 1/γ goes
        # with the units themselves.
        decade = round(math.log10(float(start.points.var(axis=0).sum()) or 1.0))
        self.lam_decades = (min(decade, 0) - 5, max(decade, 0) + 2)
        self.gamma_decades = (-max(decade, decade // 2) - 2, -min(decade, decade // 2) + 2)
        self.lam = 10.0 ** (min(decade, 0) - 2)
        self.gamma = 10.0**-decade

    @property
    def uses_gamma(self) -> bool:
        return self.kernel != "linear"

    def add(self, point: Floats, sign: int) -> int:
        """Add a point, and return its row."""
        self.points, self.signs = np.vstack([self.points, point]), np.append(self.signs, sign)
        return len(self.signs) - 1

    def move(self, row: int, point: Floats) -> None:
        self.points[row] = point

    def remove(self, row: int) -> None:
        self.points, self.signs = np.delete(self.points, row, axis=0), np.delete(self.signs, row)

    def clear(self) -> None:
        self.points, self.signs = self.points[:0], self.signs[:0]

    def restore(self) -> None:
        self.points, self.signs = self.start.points.copy(), self.start.signs.copy()

    def problem(self) -> Problem:
        kernel = KERNELS[self.kernel](self.gamma)
        if self.hard:
            return HardSVM(self.points, self.signs, kernel=kernel)
        return SoftSVM(self.points, self.signs, lam=self.lam, kernel=kernel, loss=self.loss)

    def solve(self) -> Outcome:
        if len(self.signs) == 0:
            return Outcome("There are no points. Add some of each class.")
        if np.ptp(self.signs) == 0:
            return Outcome(
                "There is only one class, so there is nothing to separate: w = 0, with b of "
                "that class's sign, gets every point right. Add a point of the other class."
            )
        try:
            solution = solve_quietly(self.problem(), Options(time_limit=_SECONDS))
        except NotSeparableError as error:
            return Outcome(
                "Not separable: the classes' convex hulls meet"
                + (" in feature space" if self.uses_gamma else "")
                + ". A weighted mean of the ringed points of one class equals one of the other's, "
                "and no boundary has that point on both sides. Move a point, or use a soft margin.",
                witness=on_few_rows(form_of(self.problem()), error).witness,
            )
        except InputError as error:
            return Outcome(str(error))
        return Outcome(_report(solution), solution)


def _report(solution: Solution) -> str:
    problem = solution.problem
    count = f"{len(solution.support)} of {problem.n_samples} points are support vectors"
    lines = [
        f"{solution.status}: objective {solution.objective:.6g}, "
        f"relative gap {solution.certificate.relative_gap:.1e}",
        f"{count}, 1/‖w‖ = {solution.geometric_margin:.3g}"
        + (f", C = {problem.C:.3g}" if isinstance(problem, SoftSVM) else ""),
    ]
    if solution.status != "optimal":
        remedy = "Use a soft margin." if isinstance(problem, HardSVM) else "Raise λ."
        lines.append(f"This model is not proven optimal, so the picture may be wrong. {remedy}")
    return "\n".join(lines)
