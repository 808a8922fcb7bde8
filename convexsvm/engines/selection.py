"""Which engines to try on a problem, and in what order.

    problem                                  first choice       then
    hinge, linear kernel, tall               newton             active_set, smo
    hinge, linear kernel, not tall           smo                active_set
    hinge, linear kernel, large and sparse   coordinate         one of the two lines above
    the same, large, dense and a small C     coordinate         likewise
    hinge, any other kernel                  smo
    squared hinge, large and sparse          coordinate         newton/general
    squared hinge, RBF or Laplacian          smo                newton/general
    squared hinge, linear kernel, very tall  newton             newton/general
    any other loss or penalty                newton/general     Clarabel
    no certificate                           Clarabel

"Hinge" includes regression, ν and one-class, and any constraints that have a certificate.
With constraints, Clarabel follows the engines of the table.
Data are *tall* if the features number at most 5,000, and at most 100 or no more than the rows.
So are wider data with very uneven columns, since SMO would square the ratio of their scales.

The user knows `newton/general` as solver="newton" too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.engines import active_set_engine, coordinate, cvxpy_backend, subgradient
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.newton import general, hinge_engine
from convexsvm.engines.smo import engine as smo
from convexsvm.engines.subgradient import Subgradient
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import is_dense, stored_entries
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.programs import catalogue

# Tuning: these decide only which engine goes first.
_FEW_FEATURES = 100  # With no more, Newton's d × d systems are cheap however few the rows are.
_MOST_NEWTON_FEATURES = 5000
_TALL = 4  # Rows for each feature, from which the squared hinge goes to the hinge's engine.
_SPARSE = 0.1  # The share of entries that are stored.
_PASSES_PER_FACTORISATION = 2000  # About what coordinate descent needs, in passes over X.
_SMALL_COST = 2  # c‖x‖².
_SMALL_SIDE = 500  # A matrix with a side this short is quick to factorise.

_HINGE_ENGINES = {
    engine.name: engine
    for engine in (hinge_engine.ENGINE, smo.ENGINE, coordinate.ENGINE, active_set_engine.ENGINE)
}


def plan(posed: Form, form: str | None, solver: object, run: Run) -> list[Engine]:
    """The engines to try, in order. A solver that the user names is the whole plan.

    Raises:
        InputError: None of them can take the problem. The message names one that can.
    """
    if form is not None:
        catalogue.check_form(posed, form)
    if solver is not None:
        wanted = [_named(posed, form, solver)]
    elif form is not None:
        wanted = [cvxpy_backend.engine(form, "clarabel")]
        if posed.certifiable and posed.is_l2_hinge and form != "max_margin":  # It is a QP.
            wanted.append(cvxpy_backend.engine(form, "osqp"))
    else:
        wanted = _by_shape(posed)
    able = [engine for engine in wanted if engine.refusal(posed, run) is None]
    if able:
        return able
    others = [engine for engine in _by_shape(posed) if engine.refusal(posed, run) is None]
    remedy = "Raise memory_mb, or an estimator's cache_size."
    if others:
        remedy = f'solver="{others[0].name}" can' + (", with no form." if form else ".")
    reason = wanted[0].refusal(posed, run)
    raise InputError(f"The solver {wanted[0].name!r} cannot take this problem: {reason}. {remedy}")


def constant_without_loss(form: Form) -> Candidate | None:
    """An optimum with w = 0 and no loss, as for a constant target or a wide tube, if there is one.

    An engine would only tend to it, and no other model is relatively near to an objective of 0.
    """
    if form.constraints is not None or not form.certifiable or form.least_loss:
        return None
    if form.least_u[form.q != 0].any():  # The objective can be negative.
        return None
    if form.plain_margins and form.loss.value(np.zeros(1)).any():  # Every margin would be 0.
        return None
    counted = form.costs > 0
    low, high = (sign * form.goals[counted & (form.y == sign)] for sign in (1, -1))
    offset = float(low.max() + high.min()) / 2 if form.regression and form.intercept else 0.0
    if form.loss.value(-form.goals_from(offset)[counted]).any():
        return None
    constant = replace(Classifier.zero(form), offset=offset)
    return Candidate(constant, np.zeros(form.n + len(form.affine)), settled=True)


def takes_warm_start(solver: object) -> bool:
    """Whether `solver` names an exact engine of our own. Only those can use a warm start."""
    return isinstance(solver, str) and solver.lower() in _HINGE_ENGINES


def _by_shape(posed: Form) -> list[Engine]:
    native = [general.ENGINE] if posed.certifiable else []
    if posed.is_l2_hinge and posed.certifiable:
        native = [_HINGE_ENGINES[name] for name in _order_for_hinge(posed)]
        if posed.constraints is None:
            return native
    elif posed.is_l2_squared_hinge and posed.certifiable:
        if posed.kernel.translation_invariant:  # A kernel of low rank suits Newton's method.
            native.insert(0, smo.ENGINE)
        elif posed.linear and is_large_and_sparse(posed):
            native.insert(0, coordinate.ENGINE)
        elif posed.linear and posed.constraints is None and posed.n_samples >= _TALL * posed.d:
            native.insert(0, hinge_engine.ENGINE)
    programs = []
    if catalogue.forms_for(posed) or not posed.certifiable:
        programs = [cvxpy_backend.engine(catalogue.default_form(posed), "clarabel")]
    return [*native, *programs]


def _order_for_hinge(posed: Form) -> list[str]:
    if not posed.linear:
        return ["smo"]
    n, d = posed.n_samples, posed.d
    tall = d <= _MOST_NEWTON_FEATURES and (d <= max(n, _FEW_FEATURES) or posed.points.is_uneven)
    factorising = ["newton", "active_set", "smo"] if tall else ["smo", "active_set"]
    sweeps = is_large_and_sparse(posed) or _has_small_costs(posed)
    return ["coordinate", *factorising] if sweeps else factorising


def _has_small_costs(posed: Form) -> bool:
    """Whether, in large dense data, one step can take a multiplier across its whole range."""
    large = is_dense(posed.X) and min(posed.n, posed.d) >= hinge_engine.MANY_FEATURES
    if not (large and posed.plain_margins) or posed.constraints is not None:
        return False
    reach = posed.multiplier_range[1].max() * posed.diagonal.mean()
    return bool(reach <= _SMALL_COST * posed.margin_unit)


def is_large_and_sparse(posed: Form) -> bool:
    """Whether many passes over X cost less than factorising, which takes its shorter side cubed."""
    n, d = posed.n_samples, posed.d
    entries = stored_entries(posed.X) * n / posed.n
    side = min(n, d)
    dear = side > _SMALL_SIDE and side**3 > _PASSES_PER_FACTORISATION * entries
    return dear and entries < _SPARSE * n * d


def _named(posed: Form, form: str | None, solver: object) -> Engine:
    name = solver.lower() if isinstance(solver, str) else None
    if isinstance(solver, Subgradient):
        engine = subgradient.engine(solver)
    elif name == "subgradient":
        engine = subgradient.engine(Subgradient())
    elif name == "newton" and not posed.is_l2_hinge:
        engine = general.ENGINE
    elif name in _HINGE_ENGINES:
        engine = _HINGE_ENGINES[name]
    elif name in cvxpy_backend.installed_solvers():
        return cvxpy_backend.engine(form or catalogue.default_form(posed), str(name))
    else:
        names = ", ".join([*_HINGE_ENGINES, "subgradient", *cvxpy_backend.installed_solvers()])
        raise InputError(
            f"The solver {solver!r} is unknown or not installed. Choose from: {names}."
        )
    if form is not None:
        raise InputError(
            f"The solver {engine.name!r} does not run CVXPY programs. Leave out form={form!r}, or "
            'use solver="clarabel".'
        )
    return engine
