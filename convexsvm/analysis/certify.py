"""`certify`: a certificate for a model from any source.

The model's objective is the upper bound. The lower bound comes from the user's α, once it has been
moved into the dual's feasible set, or else from solving the problem. *Terms*, *anchors* and the
*level* are defined in problem/form.py.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.primal_point import completed
from convexsvm.engines.polish import in_higher_precision, unpolished
from convexsvm.errors import InputError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.problem import checks
from convexsvm.problem.form import Form
from convexsvm.problem.points import Points, shifted
from convexsvm.problem.svm import Problem, checked_problem

# Tuning:
_NEARLY_FEASIBLE = 1e-3  # α is used if making it feasible changes it by at most this share.
_NEARLY_OPTIMAL = 1e-4  # A relative gap that shows an ambiguous α to have been unsigned.


def certify(
    problem: Problem,
    *,
    w: Any = None,
    b: Any = None,
    alpha: Any = None,
    rho: Any = None,
    epsilon: Any = None,
) -> Certificate:
    """Bound how far a model is from the optimum.

    Each of `b`, `rho` and `epsilon` that is left out takes its best value for the model.

    Args:
        problem: What the model is meant to solve.
        w: Shape (d,), for the linear kernel.
        b: The intercept.
        alpha: Shape (n,), signed. Without `w`, the model is w = Σαⱼφ(xⱼ). With a kernel, entries
            for the rows that the constraints gave to `v.f` may follow, as in
            `Solution.coefficients`. An α that is dual-feasible, or nearly, gives the lower bound.
            Otherwise the problem is solved for one, and the gap is then the model's distance
            from the optimal objective, to the solve's accuracy. For two classes, multipliers
            without their labels' signs are recognised too, on the scale of `Solution.alpha` or of
            `Solution.multipliers`.
        rho: ρ, for a `NuSVM` or a `OneClass`. For the latter it is −b.
        epsilon: ε, for a `RegressionSVM` with `nu`.
    """
    form = checked_problem(problem)._form
    if not form.certifiable:
        raise InputError(
            "There is no certificate for a penalty of your own, a loss with no conjugate, or "
            "constraints that are neither affine nor piecewise linear."
        )
    offset, level = _unpenalised(form, b, rho, epsilon)
    if alpha is None:
        return _certificate(problem, w, offset, level, None)
    alpha = by_term(form, alpha)
    is_one_class = form.q[-1] != 0  # Only there does b have a cost.
    if form.regression or is_one_class:  # There are no labels to take signs from.
        return _certificate(problem, w, offset, level, alpha)

    # The vector may be α = ya, as in `Solution.alpha`; or a itself; or the multipliers of the
    # objective that the problem states, as in `Solution.multipliers`.
    if_unsigned = [
        _certificate(problem, w, offset, level, form.y * a)
        for a in (alpha, alpha / form.scale)
        if _has_allowed_signs(form, a)
    ]
    if if_unsigned and not _has_allowed_signs(form, form.y * alpha):  # It cannot be ya.
        readings = if_unsigned
    else:  # Take it as ya, unless another reading is nearly optimal, and better.
        readings = [_certificate(problem, w, offset, level, alpha)]
        readings += [each for each in if_unsigned if each.relative_gap <= _NEARLY_OPTIMAL]
    return min(readings, key=lambda certificate: certificate.gap)


def _has_allowed_signs(form: Form, a: Floats) -> bool:
    """Whether these could be the loss's multipliers, but for a solver's noise around 0."""
    noise = _NEARLY_FEASIBLE * np.abs(a).max()
    return bool(((a >= -noise) | (form.multiplier_range[0] < 0))[form.training].all())


def _certificate(
    problem: Problem, w: Any, offset: float | None, level: float | None, alpha: Floats | None
) -> Certificate:
    """The certificate of one model, whose α is signed."""
    form = problem._form
    options = Options()
    with using_threads(), np.errstate(all="ignore"):  # An overflow only makes a bound infinite.
        coefficients = _coefficients(form, w, alpha)
        if offset is not None and form.linear and form.centre.any():
            # Go back to the user's rows, since converting b for the centred ones would round it.
            rows = Points(shifted(form.X, form.centre), np.zeros(form.d))
            form = replace(form, points=rows)
        classifier = completed(form, coefficients, offset, level)
        multipliers = None if alpha is None else _multipliers(form, alpha)
        if multipliers is None:
            multipliers = solve_quietly(problem, options)._verdict.multipliers
        verdict = unpolished(form, classifier, multipliers)
        precise = in_higher_precision(form, verdict, options.tol)
        return (verdict if verdict.beats(precise) else precise).certificate


def _unpenalised(form: Form, b: Any, rho: Any, epsilon: Any) -> tuple[float | None, float | None]:
    """b and the level r, as far as the user's numbers give them."""
    b, rho, epsilon = (
        None if value is None else float(checks.vector(value, name, 1, "model")[0])
        for name, value in (("b", b), ("rho", rho), ("epsilon", epsilon))
    )
    if b and not form.intercept:
        raise InputError(f"intercept=False fixes b at 0, but b is {b}.")
    if epsilon is not None and not (form.regression and form.has_level):
        raise InputError("epsilon is part of the model only for a RegressionSVM with nu.")
    if epsilon is not None and epsilon < 0:
        raise InputError(f"epsilon must be at least 0, not {epsilon}.")
    if rho is None:
        return b, epsilon
    if form.regression or form.plain_margins:
        raise InputError("rho is part of the model only for a NuSVM or a OneClass.")
    if form.has_level:
        return b, -rho
    if b is not None and b != -rho:
        raise InputError(f"A one-class model has b = −rho, but b is {b} and rho is {rho}.")
    return -rho, None


def by_term(form: Form, alpha: Any) -> Floats:
    """An α for each row, as one for each term. In regression, its sign picks the row's term."""
    in_all = form.n_samples + form.n_anchors
    length = in_all if form.n_anchors and np.size(alpha) == in_all else form.n_samples
    alpha = checks.vector(alpha, "alpha", length, "row")
    alpha = np.append(alpha, np.zeros(in_all - length))[form.sources]
    if form.regression:
        alpha[form.training] *= (form.y * alpha > 0)[form.training]
    return np.asarray(alpha)


def _coefficients(form: Form, w: Any, alpha: Floats | None) -> Floats:
    """What a `Classifier` holds for the user's model."""
    if w is not None:
        if not form.linear:
            raise InputError("Only the linear kernel has an explicit w. Give alpha instead.")
        return checks.vector(w, "w", form.d, "feature")
    if alpha is None:
        raise InputError("Give the model as w or as alpha.")
    if not form.linear:
        return alpha
    # The α applies to the user's rows, not the centred ones.
    total = np.array([compensated.dot(alpha, np.ones(form.n))])
    terms = (form.X, alpha), (form.centre[None, :], total)
    return compensated.combine_rows(np.zeros(form.d), *terms)


def _multipliers(form: Form, alpha: Floats) -> Floats | None:
    """The multipliers a = yα, or None if they are not nearly feasible."""
    if form.constraints is not None:  # The constraints' own multipliers are missing.
        return None
    a = np.append(form.y * alpha, np.zeros(len(form.affine)))
    moved = np.abs(DualSet.of(form).repair(a) - a).sum()
    return a if moved <= _NEARLY_FEASIBLE * np.abs(a).sum() else None
