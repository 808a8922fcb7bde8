"""`trace`: run a textbook method, and have the certificate judge every step."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate.dual_set import DualSet
from convexsvm.certificate.free_variables import completed
from convexsvm.certificate.gap import Certificate, proven_gap
from convexsvm.certificate.judge import judge
from convexsvm.certificate.margins import measure
from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, read_only, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.options import Options
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.objective.losses import Hinge
from convexsvm.problem.objective.penalties import L2
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem, margin_form_of, refuse_conditional_kernel
from convexsvm.solution.status import award_status
from convexsvm.textbook.active_set import active_set
from convexsvm.textbook.admm import admm
from convexsvm.textbook.barrier import barrier
from convexsvm.textbook.projected_gradient import projected_gradient
from convexsvm.textbook.record import Step, Trace
from convexsvm.textbook.smo import smo
from convexsvm.textbook.subgradient import subgradient
from convexsvm.textbook.svm import SVM, Iterate

METHODS: dict[str, Callable[..., Iterator[Iterate]]] = {
    method.__name__: method
    for method in (barrier, admm, subgradient, active_set, smo, projected_gradient)
}
MOST_ROWS = 500
_FEW_FEATURES = 50


def trace(
    problem: Problem,
    method: str,
    *,
    tol: float = 1e-6,
    max_iter: int = 1000,
    mu: float | None = None,
    rho: float | None = None,
) -> Trace:
    """Run a plain textbook algorithm, and record every step with its bounds on the optimum.

    Args:
        problem: A `HardSVM`, or a `SoftSVM` with the hinge. It may have any kernel and up to 500
            rows, and needs the ℓ₂ penalty and no constraints of your own.
        method: "barrier" or "admm", on the slack form; "subgradient", on the hinge form; or
            "active_set", "smo" or "projected_gradient", on the dual.
        tol: Stop once the certificate proves this relative gap.
        max_iter: Stop after this many steps.
        mu: For "barrier", the factor by which t grows in each step. The default is 10.
        rho: For "admm", the weight of the augmented Lagrangian's square. The default is 1.

    Raises:
        InputError: The problem is of another kind or too large, or an option is invalid.
        NotSeparableError: The margin is hard, and the classes cannot be separated.
    """
    run = Options(tol=tol).new_run()
    limit = checks.count("max_iter", max_iter)
    iterates_of = _method(method, mu, rho)
    form = _checked_form(problem, method)
    if form.hard:
        solve_quietly(problem, Options())  # On inseparable data the methods would only diverge.
    steps: list[Step] = []
    # Where float64 gives out, the record ends with the last good step.
    with using_threads(), suppress(ArithmeticError, np.linalg.LinAlgError):
        features, to_coefficients = _features(form)
        svm = SVM(features, form.y, form.costs, form.intercept)
        start = Iterate("start", np.zeros(form.n), np.zeros(features.shape[1] + 1))
        for iterate in itertools.chain([start], itertools.islice(_strict(iterates_of(svm)), limit)):
            step, certificate = _judged(form, to_coefficients, iterate, len(steps))
            steps.append(step)
            if certificate.proves(run.tol):
                break
    status = award_status(certificate, run, "user_limit" if len(steps) > limit else "stalled")
    return Trace(problem, method, tuple(steps), status)


def _method(name: str, mu: float | None, rho: float | None) -> Callable[[SVM], Iterator[Iterate]]:
    if not isinstance(name, str) or name not in METHODS:
        raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, not {name!r}.")
    options = {}
    for option, value, owner in (("mu", mu, "barrier"), ("rho", rho, "admm")):
        if value is not None and name != owner:
            raise InputError(f'{option} is an option of "{owner}", and not of "{name}".')
        if value is not None:
            options[option] = checks.scale(option, value)
    if mu is not None and options["mu"] <= 1:
        raise InputError(f"mu must be above 1, so that t grows, and not {mu}.")
    return partial(METHODS[name], **options)


def _checked_form(problem: Problem, method: str) -> Form:
    """The problem's form, with its rows not centred, so that steps can be checked by hand."""
    form = margin_form_of(problem, "trace")
    refuse_conditional_kernel(form, "trace")
    if type(form.loss) is not Hinge or type(form.penalty) is not L2 or form.constraints:
        raise InputError(
            'trace takes the hinge or a hard margin, with penalty="l2" and no constraints, and not '
            f"{problem!r}. Use solve."
        )
    if form.n > MOST_ROWS:
        raise InputError(f"trace takes at most {MOST_ROWS} rows, not {form.n:,}. Use a sample.")
    if not form.costs.all():
        raise InputError(f"Row {form.costs.argmin()} has the weight 0. Leave it out to trace.")
    if method == "smo" and not form.intercept:
        raise InputError(
            "SMO moves pairs to keep Σαᵢ = 0, which comes from the intercept. With "
            'intercept=False, trace "active_set" or "projected_gradient".'
        )
    if form.linear:
        return replace(form, points=Points(problem.X.copy(), np.zeros(form.d)))
    return form


def _features(form: Form) -> tuple[Floats, Floats]:
    """Features with the kernel's inner products, and the map from their w to the model's.

    They are the rows themselves, unless those have so many columns that Newton's steps are slow.
    """
    if form.linear and form.d <= max(form.n, _FEW_FEATURES):
        return to_dense(form.X), np.eye(form.d)
    values, vectors = np.linalg.eigh(form.full_gram())
    kept = values > EPS * values[-1]
    roots, vectors = np.sqrt(values[kept]), vectors[:, kept]
    return vectors * roots, form.X.T @ (vectors / roots) if form.linear else vectors / roots


def _strict(iterates: Iterator[Iterate]) -> Iterator[Iterate]:
    """The same iterates, or a `FloatingPointError` where one would overflow or be NaN."""
    while True:
        with np.errstate(all="raise", under="ignore"):
            iterate = next(iterates, None)
        if iterate is None:
            return
        yield iterate


def _judged(
    form: Form, to_coefficients: Floats, iterate: Iterate, number: int
) -> tuple[Step, Certificate]:
    a = iterate.a[: form.n]
    alpha = form.y * a + 0.0
    with np.errstate(all="ignore"):  # An overflow only makes a bound infinite.
        if iterate.theta is None:
            coefficients = Classifier.from_alpha(form, alpha, 0.0).coefficients
            model = completed(form, coefficients, None, None)
        else:
            w, rest = np.split(iterate.theta, [to_coefficients.shape[1]])
            model = Classifier(to_coefficients @ w, float(rest[0]) if form.intercept else 0.0)
        feasible = DualSet.of(form).repair(a)
        bounds = judge(form, model, measure(form, model), feasible).certificate
    step = Step(
        number=number,
        note=iterate.note,
        coefficients=read_only(model.coefficients),
        b=model.offset,
        alpha=read_only(alpha),
        primal=bounds.primal,
        dual=bounds.dual,
        gap=float(proven_gap(bounds)),
        details=iterate.details,
    )
    return step, bounds
