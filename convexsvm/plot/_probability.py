"""The probability σ(f) that a score stands for."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from scipy.special import expit

from convexsvm.common.display import short
from convexsvm.plot import _models, _points, _projection, _style
from convexsvm.problem.objective.losses import Logistic
from convexsvm.problem.svm import margin_form_of


def probability(solution: Any, *, ax: Axes | None = None) -> Axes:
    """Draw σ(f) = 1/(1 + exp(−f)), with the rows at 0 or 1 by their class.

    It is drawn against the only feature, or else against the score f(x). Only the logistic loss
    makes σ(f) an estimate of the second class's probability. For any other, the title says so.

    Args:
        solution: The solution of a `HardSVM` or a `SoftSVM`, or an estimator fitted to two classes.
        ax: The Axes to draw on. The default is a new figure.

    Returns:
        The Axes.
    """
    solution = _models.only_solution(solution)
    problem = _style.problem_of(solution)
    form = margin_form_of(problem, "probability")
    ax = _style.axes(ax)
    shown = _points.rows_to_show(problem.signs, solution.support.on_margin)
    if problem.n_features == 1:
        view = _projection.as_given(problem)
        across, name = view.points[shown, 0], view.x_label
        xs = np.linspace(*_points.padded(across), 500)
        scores = solution.decision_function(xs)
    else:
        across, name = (problem.signs * solution.margins)[shown], "score f(x)"
        xs = scores = np.linspace(*_points.padded(np.append(across, [-4, 4])), 500)
    signs, classes = problem.signs[shown], problem.classes.tolist()
    points = np.column_stack([across, signs > 0])
    entries: list[Artist]
    entries = _points.draw_classes(ax, points, signs, classes, _points.marker_area(len(shown)))
    entries += ax.plot(xs, expit(scores), color=_style.GREEN, label="σ(f)")
    entries += [ax.axhline(0.5, color=_style.INK, lw=0.9, ls="--", label="½, at the boundary")]
    title = f"The probability of class {short(classes[1])}"
    if form.hard or form.loss != Logistic():
        title = "σ(f) is no probability here: only the logistic loss fits one"
    _style.label(ax, name, "σ(f)", title + _points.sampling_note(shown, problem.n_samples))
    _style.legend(ax, entries)
    return ax
