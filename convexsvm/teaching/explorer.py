"""The explorer's points and settings, what solving them gives, and `explore`, which opens them."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.display import sample, short
from convexsvm.errors import ConvexSVMError, InputError, NotSeparableError, require
from convexsvm.kernels.functions import RBF, Kernel, Laplacian, Linear, Polynomial
from convexsvm.numerics.arrays import Floats, Indices, Matrix, dense_on_used_columns, to_dense
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Solution
from convexsvm.problem import checks
from convexsvm.problem.svm import HardSVM, Problem, SoftSVM
from convexsvm.programs.catalogue import Scale
from convexsvm.rescue.infeasibility import on_few_rows
from convexsvm.teaching.document import number, without_noise

KERNELS: dict[str, Callable[[float], Kernel]] = {
    "linear": lambda gamma: Linear(),
    "RBF": RBF,
    "Laplacian": Laplacian,
    "quadratic": lambda gamma: Polynomial(2, gamma),
    "cubic": lambda gamma: Polynomial(3, gamma),
}
LOSSES = ("hinge", "squared_hinge", "logistic", "exponential", "squared")
_MOST_ROWS = 300
_SECONDS_IN_A_DRAG, _SECONDS_AT_REST = 0.1, 2.0  # The window is frozen meanwhile.


class Outcome(NamedTuple):
    """A solution, or a witness, or neither, and in every case some words about it."""

    message: str
    solution: Solution | None = None
    witness: Floats | None = None


class Board:
    """Points in the plane, and the problem that is asked of them.

    `notes` has a sentence for each way in which the points differ from the user's data.
    """

    def __init__(self, X: Any = None, y: Any = None, names: Sequence[object] | None = None) -> None:
        if (X is None) != (y is None):
            raise InputError("Give both X and y, or neither.")
        if X is None:
            y = np.repeat([-1, 1], 10)
            X = np.outer(y, [1.5, 0.9]) + np.random.default_rng(3).normal(0, [0.7, 0.8], (20, 2))
        rows = checks.training_rows(X)
        n, d = rows.shape
        if names is None:
            names = checks.column_names(X) or [f"feature {column}" for column in range(d)]
        if isinstance(names, str) or len(names) != d:
            raise InputError(f"feature_names must be a list of {d} names, one for each column.")
        classes = checks.classes_of(y, n)
        if len(classes) > 2:
            raise InputError(f"The explorer takes two classes, but y has {len(classes)}.")
        signs = 2.0 * checks.class_positions(y, classes, n) - 1
        kept = _kept_rows(signs)
        points, self.axis_names, self.notes = _in_two_features(rows[kept], list(map(short, names)))
        if len(kept) < n:
            self.notes.append(f"Only a sample of {len(kept)} of the {n:,} rows is solved.")
        self.class_names = [*classes.tolist(), "another class"][:2]
        self.start = self.points, self.signs = points, signs[kept]
        self.margin, self.kernel, self.loss = "soft", "linear", "hinge"
        # The sliders' ends, as powers of ten. A linear 1/C and 1/γ go with the data's variance, and
        # the Laplacian's 1/γ with its root.
        decade = round(math.log10(float(points.var(axis=0).sum()) or 1.0))
        self.decades = {
            "C": (-max(decade, 0) - 3, -min(decade, 0) + 4),
            "gamma": (-max(decade, decade // 2) - 2, -min(decade, decade // 2) + 2),
        }
        self.C, self.gamma = 10.0 ** -min(decade, 0), 10.0**-decade
        self.dragging = False
        self.redraws: list[Callable[[], None]] = []  # One for each window.
        self._outcome: Outcome | None = None

    def change(self, **attributes: Any) -> None:
        """Set attributes, and ask each window for a frame. Nothing is solved until one is drawn."""
        vars(self).update(attributes, _outcome=None)
        for redraw in self.redraws:
            redraw()

    def problem(self) -> Problem:
        kernel = KERNELS[self.kernel](self.gamma)
        if self.margin == "hard":
            return HardSVM(self.points, self.signs, kernel=kernel)
        return SoftSVM(self.points, self.signs, C=self.C, kernel=kernel, loss=self.loss)

    def outcome(self) -> Outcome:
        """What the points and settings give now. All the windows share one solve."""
        self._outcome = self._outcome or self._solve()
        return self._outcome

    def _solve(self) -> Outcome:
        if len(set(self.signs)) < 2:
            what = "is only one class" if len(self.signs) else "are no points"
            return Outcome(f"There {what}, so there is nothing to separate. Add both ● and ▲.")
        seconds, options = _SECONDS_AT_REST, Options(time_limit=_SECONDS_AT_REST)
        if self.dragging:  # On a narrow margin, the digits that are not shown take most time.
            seconds, options = _SECONDS_IN_A_DRAG, Options(time_limit=_SECONDS_IN_A_DRAG, tol=1e-6)
        try:
            solution = solve_quietly(self.problem(), options)
            if solution.status != "optimal" and solution.time > seconds + 1:  # It had to compile.
                solution = solve_quietly(self.problem(), options)
        except NotSeparableError as error:
            return Outcome(
                "Not separable. A weighted mean of the ringed ● equals one of the ringed ▲"
                + (" in feature space" if self.kernel != "linear" else "")
                + ", and no boundary has that point on both sides. Move a point, or use a soft "
                "margin or another kernel.",
                witness=on_few_rows(self.problem()._form, error).witness,
            )
        except ConvexSVMError as error:
            return Outcome(str(error))
        return Outcome(self._report(solution), solution)

    def _report(self, solution: Solution) -> str:
        hard, linear = self.margin == "hard", self.kernel == "linear"
        if solution.status != "optimal":
            cause = "The margin is too narrow. Use a soft one." if hard else "Lower C."
            cause = "Let go, to give it more time." if self.dragging else cause
            return f"No optimum is proven, so this picture may be wrong. {cause}"
        name = "½‖w‖²" if hard else "½‖w‖² + C·Σ losses"
        value = Scale("textbook", solution.problem._form.scale).from_mean(solution.objective)
        first = f"Optimal: {name} = {value:.4g}"
        scores = self.signs * solution.margins
        remedy = "Try a kernel" if linear else "Try a larger γ"
        if np.ptp(scores) < 1e-10:
            return f"{first}.\nw = 0: no boundary does better than none. {remedy}."
        if linear:
            weights = without_noise(solution.w, np.abs(self.points).max(axis=0))
            *w, b = (number(float(f"{each:.3g}")) for each in [*weights, round(solution.b, 10)])
            first += f", at w = ({', '.join(w)}) and b = {b}"
        count = f"{len(solution.support)} of the {len(scores)} points are support vectors"
        second = f"{count}, and the margin is 1/‖w‖ = {solution.geometric_margin:.3g}."
        wrong = np.count_nonzero(solution.margins < 0)
        if 2 * wrong >= min(np.bincount(self.signs > 0)):  # Half as many as with no boundary.
            second += f" It misclassifies {wrong}. {remedy}, or a larger C."
        return f"{first}.\n{second}"


def _kept_rows(signs: Floats) -> Indices:
    """Each class keeps its share of the sample, but a rare one keeps up to five rows."""
    fewer, more = sorted((np.flatnonzero(signs == sign) for sign in (-1, 1)), key=len)
    chosen = sample(fewer, max(5, round(_MOST_ROWS * len(fewer) / len(signs))))
    return np.union1d(chosen, sample(more, _MOST_ROWS - len(chosen)))


def _in_two_features(rows: Matrix, names: list[str]) -> tuple[Floats, list[str], list[str]]:
    """The points, the names of their axes, and any note on how they were made."""
    if len(names) == 2:
        return to_dense(rows), names, []
    if len(names) == 1:
        points = np.pad(to_dense(rows), [(0, 0), (0, 1)])
        note = "The data have one feature. A point that you put off the line has a second."
        return points, [*names, "a second feature, which is 0 in the data"], [note]
    X = dense_on_used_columns(rows, rows[:0])[0]
    varying = X[:, np.ptp(X, axis=0) > 0]
    varying = (varying - varying.mean(axis=0)) / np.ptp(varying, axis=0)
    standard = varying / varying.std(axis=0)
    # The components are the leading eigenvectors of XXᵀ, times the roots of their eigenvalues. The
    # rows are few, so on wide data this is far faster than a singular value decomposition.
    values, vectors = np.linalg.eigh(standard @ standard.T)
    points = np.zeros((len(X), 2))
    for column, value in enumerate(values[:-3:-1]):
        if value > 1e-12 * values[-1]:
            points[:, column] = np.sqrt(value) * vectors[:, -1 - column]
    share = np.square(points).sum() / standard.size if standard.size else 1.0
    note = (
        f"The SVM is solved on these two components alone, not on the {len(names):,} features. "
        f"They hold {share:.0%} of the standardised variance."
    )
    return points, ["first principal component", "second principal component"], [note]


def explore(
    X: Any = None,
    y: Any = None,
    feature_names: Sequence[object] | None = None,
    *,
    browser: bool = False,
    port: int | None = None,
) -> None:
    """Move points and settings by hand, and watch the solution follow.

    In Jupyter the explorer appears under the cell, and the call returns at once. Elsewhere it opens
    a window, and returns when that is closed.

    The objective is the textbook's, with C fixed as points come and go. A frame solves for up to
    about 0.1 s in a drag and 2 s at rest, and says "Optimal" only with a certified gap of 10⁻⁶ or
    10⁻⁹ respectively.

    Args:
        X: Shape (n, d). One feature gets a second, equal to 0. More than two are replaced by two
            principal components, and over 300 rows by a sample. The explorer says so. The default
            is a small example.
        y: Shape (n,): one label or two.
        feature_names: One for each column. The default is a DataFrame's own.
        browser: Serve it to a browser on this machine until Ctrl-C, and print its address.
        port: The server's port. The default is 8988, or a free one near it.

    Raises:
        InputError: The data are bad, there is no display, or a package is not installed.
    """
    require("plot", "matplotlib", "The explorer")
    from convexsvm.teaching import explorer_window

    ipython = sys.modules.get("IPython")
    in_a_notebook = hasattr(ipython and ipython.get_ipython(), "kernel")
    if not checks.flag("browser", browser) and port is not None:
        raise InputError("A port is only for the browser. Ask for that too, or leave the port out.")
    if port is not None and checks.count("port", port) > 65535:
        raise InputError(f"port must be at most 65535, not {port}.")
    if browser and in_a_notebook:
        raise InputError("A notebook shows the explorer itself. Leave out browser=True.")
    board = Board(X, y, feature_names)
    board.outcome()  # The first solve loads the engines, which would leave a window blank.
    if browser:
        require("teach", "tornado", "The browser's explorer")
        from convexsvm.teaching.explorer_server import serve

        serve(board, port)
    elif in_a_notebook:
        explorer_window.embed(board)
    else:
        explorer_window.show(board)
