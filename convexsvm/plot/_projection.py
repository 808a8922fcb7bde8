"""Orthogonal projections of the rows, in the kernel's feature space, onto a page."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convexsvm.common.display import sample, short
from convexsvm.numerics.arrays import EPS, Floats, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.svm import Problem, form_of

_LANDMARKS = 400


class View(NamedTuple):
    """Where each row goes on the page, and what the two axes mean."""

    points: Floats
    x_label: str
    y_label: str


def feature_names(problem: Problem, columns: list[int]) -> list[str]:
    """The names of these columns, as axis labels."""
    names = problem.feature_names
    if names is None or names == tuple(range(len(names))):
        return [f"feature {column}" for column in columns]
    return [short(names[column]) for column in columns]


def fits_the_page(problem: Problem) -> bool:
    """Whether the rows can be drawn as they are, with no projection."""
    return problem.n_features <= 2 and not isinstance(problem.kernel, Precomputed)


def as_given(problem: Problem) -> View:
    """Rows of one or two features. One feature leaves them all at height 0."""
    X = to_dense(problem.X)
    names = feature_names(problem, list(range(problem.n_features)))
    if problem.n_features == 2:
        return View(X, *names)
    return View(np.column_stack([X, np.zeros(len(X))]), names[0], "(there is only one feature)")


def along_w(problem: Problem, distances: Floats) -> View:
    """Signed distances from the boundary, against the widest direction that lies in it."""
    form = form_of(problem).unconstrained()
    return View(
        np.column_stack([distances, _widest_across(form, distances)]),
        f"signed distance from the boundary{_space(form) or ', f(x)/‖w‖'}",
        "first principal component across w",
    )


def principal(problem: Problem) -> View:
    """The view for when there is no w to look along."""
    form = form_of(problem).unconstrained()
    first = _widest_across(form, np.zeros(form.n))
    return View(
        np.column_stack([first, _widest_across(form, first)]),
        f"first principal component{_space(form)}",
        "second principal component",
    )


def _space(form: Form) -> str:
    return "" if form.linear else " in feature space"


def _widest_across(form: Form, along: Floats) -> Floats:
    """Coordinates on the unit vector of most variance that is orthogonal to a given one.

    `along` holds the coordinates on the given one. A sample of rows chooses the direction, and
    every row is then projected onto it exactly. With no intercept the origin stays at 0.
    """
    rows = sample(np.arange(form.n), _LANDMARKS)
    with using_threads():
        K = form.gram().block(rows, rows)
        centring = np.eye(len(rows)) - 1 / len(rows)
        offsets = centring @ along[rows]
        values, vectors = np.linalg.eigh(centring @ K @ centring - np.outer(offsets, offsets))
        if values[-1] <= 1e3 * EPS * np.trace(K):
            return np.zeros(form.n)
        weights = np.zeros(form.n)
        weights[rows] = centring @ vectors[:, -1] / np.sqrt(values[-1])
        scores = Classifier.from_alpha(form, weights, 0.0).scores(form, form.X)
    across = scores - along * (weights @ along)
    across -= across.mean() * form.intercept
    return np.asarray(across * np.sign(across[np.abs(across).argmax()]))
