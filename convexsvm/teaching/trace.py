"""`trace`: run a textbook method, have the certificate judge every step, and print the record.

The methods, in textbook/, work on explicit features and on the textbook scale (½‖w‖² + CΣξ). This
file converts the user's start and step size for them, and converts each iterate back.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convexsvm.api import solve_quietly
from convexsvm.certificate.dual_point import DualSet
from convexsvm.certificate.gap import Certificate, proven_gap
from convexsvm.certificate.judge import judge
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import completed
from convexsvm.display import counted, html_table, text_table
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import EPS, Floats, read_only, to_dense
from convexsvm.numerics.threads import using_threads
from convexsvm.pipeline.driver import Status, award_status
from convexsvm.pipeline.options import Options
from convexsvm.problem import checks
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge
from convexsvm.problem.points import Points
from convexsvm.problem.svm import Problem, margin_form_of, refuse_conditional_kernel
from convexsvm.programs.catalogue import Convention, Scale
from convexsvm.teaching.textbook import (
    active_set,
    admm,
    barrier,
    projected_gradient,
    smo,
    subgradient,
)
from convexsvm.teaching.textbook.svm import SVM, TIE, Iterate

_ON_THE_PRIMAL = barrier.barrier, admm.admm, subgradient.subgradient
_ON_THE_DUAL = active_set.active_set, smo.smo, projected_gradient.projected_gradient
METHODS: dict[str, Any] = {method.__name__: method for method in _ON_THE_PRIMAL + _ON_THE_DUAL}
_METHODS_WITH_OPTION = {
    "mu": ["barrier"],
    "rho": ["admm"],
    "step": ["subgradient", "projected_gradient"],
}
_MOST_ROWS, _FEW_FEATURES = 500, 50
_MOST_ENTRIES = 6  # A longer iterate would push the table's notes off the screen.


@dataclass(frozen=True, eq=False)
class Step:
    """Where one step has led, on its trace's scale. Always dual ≤ optimum ≤ primal.

    Attributes:
        number: Its place in `Trace.steps`. Step 0 is the start.
        coefficients: w for the linear kernel. Otherwise the βⱼ of w = Σβⱼφ(xⱼ).
        b: The intercept. A method for the dual has none of its own, so it is the best one for w.
        alpha: yᵢaᵢ, as in `Solution.alpha`, in either convention.
        multipliers: aᵢ on the textbook scale, and μᵢ = 2λaᵢ on the mean one.
        primal: The objective. The barrier method has slacks of its own, and for the others they are
            the hinge losses. For a hard margin the model is first scaled to a least margin of 1,
            so the objective is infinite until the model separates the classes.
        dual: The dual objective, once the multipliers have been moved into its feasible set.
        gap: The relative gap, (primal − dual)/primal.
        details: The method's own measures: the barrier's "t", "m/t" and "Newton steps", ADMM's
            "primal residual" and "dual residual", and SMO's "violation" before the move. Here t
            is the objective's weight against the barrier, and m counts the constraints.
    """

    number: int
    note: str
    coefficients: Floats
    b: float
    alpha: Floats
    multipliers: Floats
    primal: float
    dual: float
    gap: float
    details: Mapping[str, float]
    _trace: Trace = field(init=False, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Every step of one method on one problem. It prints as a table.

    Attributes:
        status: "optimal" if the certificate proves the last step so, "iteration_limit" if the
            steps ran out, and "inaccurate" if the method could go no further in floating point.
        name: The method, with any number given as `mu`, `rho` or `step`. Legends show it.
    """

    problem: Problem
    method: str
    steps: tuple[Step, ...]
    status: Status
    convention: Convention
    name: str

    def __post_init__(self) -> None:
        for step in self.steps:  # So that `check` can be given a step alone.
            object.__setattr__(step, "_trace", self)

    def table(self, max_rows: int | None = 20) -> str:
        """The steps as text. With over `max_rows`, those in the middle are left out."""
        caption, alignment, cells = self._table(max_rows)
        return "\n".join([caption, *text_table(alignment, cells)])

    __repr__ = table

    def _repr_html_(self) -> str:
        caption, alignment, (header, *rows) = self._table(20)
        return html_table(header, rows, caption, alignment=alignment)

    def _table(self, max_rows: int | None) -> tuple[str, str, list[list[str]]]:
        count = len(self.steps)
        most = count if max_rows is None else checks.count("max_rows", max_rows, least=2)
        tail = max(most // 4, 1)
        shown = self.steps if count <= most else self.steps[: most - tail] + self.steps[-tail:]
        records = [self._cells(step) for step in shown]
        if count > most:
            records.insert(most - tail, {"step": "…"})
        header = list(records[-1])
        rows = [[record.get(name, "") for name in header] for record in records]
        ending = f"{self.status} after {counted(count - 1, 'step')}"
        caption = f"{self.name}: {ending}, on the {self.convention} scale"
        alignment = "r" * (len(header) - 1) + "l"
        return caption, alignment, [header, *rows]

    def _cells(self, step: Step) -> dict[str, str]:
        numbers: dict[str, Any] = {}
        if is_on_the_dual(self.method) and len(step.alpha) <= _MOST_ENTRIES:
            numbers[Scale(self.convention, 1).multiplier] = step.multipliers
        elif self.problem._form.linear and len(step.coefficients) <= _MOST_ENTRIES // 2:
            numbers |= {"w": step.coefficients, "b": [step.b]}
        cells = {"step": str(step.number)}
        for name, values in numbers.items():
            cells[name] = " ".join(f"{round(value, 12) + 0.0:.3g}" for value in values)
        cells |= {"primal": f"{step.primal:.7g}", "dual": f"{step.dual:.7g}"}
        measures = {"primal − dual": step.primal - step.dual, **step.details}
        cells |= {name: f"{value:.3g}" for name, value in measures.items()}
        return cells | {"what happened": step.note}


def trace(
    problem: Problem,
    method: str,
    *,
    convention: Convention = "mean",
    start: Any = None,
    step: float | Callable[[int], float] | None = None,
    tol: float = 1e-6,
    max_iter: int = 1000,
    mu: float | None = None,
    rho: float | None = None,
) -> Trace:
    """Run a plain textbook algorithm, and record every step with its bounds on the optimum.

    Of rows that tie to within 10⁻¹², a method chooses the first. Rounding stops the barrier near a
    gap of 10⁻⁷. For a hard margin, the barrier first looks for a model whose margins all exceed 1
    (phase I), unless `start` is one. The subgradient method takes no `start` for a hard margin.

    Args:
        problem: A `HardSVM`, or a `SoftSVM` with the hinge. It may have any kernel and up to 500
            rows, and needs the ℓ₂ penalty, positive weights and no constraints of your own. SMO
            also needs the intercept.
        method: "barrier" or "admm", on the slack form; "subgradient", on the hinge form; or
            "active_set", "smo" or "projected_gradient", on the dual.
        convention: The scale of `start`, `step` and the record, as in `explain`.
        start: Feasible multipliers for a method on the dual, and otherwise (w, b), where a kernel's
            w is a step's `coefficients`. The default is 0.
        step: What a gradient is multiplied by: a number, or a function of k = 1, 2, … On the
            textbook scale "subgradient" has 1/k by default, and "projected_gradient" 1/L, where L
            is the largest eigenvalue of the kernel matrix.
        tol: Stop at this relative gap.
        max_iter: Stop after this many steps.
        mu: For "barrier", the factor by which the objective's weight t grows in each step. The
            default is 10.
        rho: For "admm", the penalty in the augmented Lagrangian, on the textbook scale. The
            default is 1.

    Raises:
        InputError: The problem is of another kind or too large, or an option is invalid.
        NotSeparableError: The margin is hard, and the classes cannot be separated.
    """
    run, limit = Options(tol=tol).new_run(), checks.count("max_iter", max_iter)
    options = _options(method, mu=mu, rho=rho, step=step)
    name = ", ".join([method, *(f"{k}={v:.3g}" for k, v in options.items() if not callable(v))])
    form = _checked_form(problem, method)
    scale, on_the_dual = Scale(convention, form.scale), is_on_the_dual(method)
    if step is not None:
        # On the mean scale a gradient in w is 2λ times as large, so its step size is divided by 2λ.
        # On the dual it is the multipliers that grow, so the step size is multiplied.
        convert = scale.to_textbook if on_the_dual else scale.from_textbook
        size = step if callable(step) else lambda k: step
        options["step"] = lambda k: convert(checks.number("step", size(k)))
    if form.hard:
        solve_quietly(problem, Options())  # On inseparable data the methods would only diverge.
    steps: list[Step] = []
    # Where float64 gives out, the record ends with the last good step.
    with using_threads(), suppress(FloatingPointError, OverflowError, np.linalg.LinAlgError):
        features, to_coefficients = _features(form)
        svm = SVM(features, form.y, form.costs, form.intercept)
        first = Iterate("start", np.zeros(form.n), np.zeros(features.shape[1] + form.intercept))
        if start is not None and on_the_dual:
            first = Iterate("start", _starting_multipliers(svm, scale, start))
        elif start is not None:
            first = first._replace(theta=_starting_model(form, svm, to_coefficients, start))
        iterates = METHODS[method](svm, first.a if on_the_dual else first.theta, **options)
        with np.errstate(all="raise", under="ignore"):
            for iterate in itertools.chain([first], itertools.islice(iterates, limit)):
                reached, certificate = _judged(form, scale, to_coefficients, iterate, len(steps))
                steps.append(reached)
                if reached.gap <= run.tol and certificate.proves(run.tol):
                    break
    status = award_status(certificate, run, "user_limit" if len(steps) > limit else "stalled")
    return Trace(problem, method, tuple(steps), status, convention, name)


def is_on_the_dual(method: str) -> bool:
    return METHODS[method] in _ON_THE_DUAL


def _options(method: str, **given: Any) -> dict[str, Any]:
    """Those that are given, if they are the method's own."""
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}.")
    options = {name: value for name, value in given.items() if value is not None}
    for name, value in options.items():
        if method not in _METHODS_WITH_OPTION[name]:
            owners = '" and "'.join(_METHODS_WITH_OPTION[name])
            raise InputError(f'{name} is an option of "{owners}", and not of "{method}".')
        options[name] = value if name == "step" and callable(value) else checks.scale(name, value)
    if options.get("mu", 2) <= 1:
        raise InputError(f"mu must be above 1, so that t grows, and not {options['mu']:g}.")
    return options


def _checked_form(problem: Problem, method: str) -> Form:
    """The problem's form, with its rows not centred, so that steps can be checked by hand."""
    form = margin_form_of(problem, "trace")
    refuse_conditional_kernel(form, "trace")
    if type(form.loss) is not Hinge or not form.is_l2_hinge or form.constraints:
        raise InputError(
            'trace takes the hinge or a hard margin, with penalty="l2" and no constraints, and not '
            f"{problem!r}. Use solve."
        )
    if form.n > _MOST_ROWS:
        raise InputError(f"trace takes at most {_MOST_ROWS} rows, not {form.n:,}. Use a sample.")
    if not form.costs.all():
        raise InputError(f"Row {form.costs.argmin()} has the weight 0. Leave it out to trace.")
    if method == "smo" and not form.intercept:
        raise InputError(
            "SMO moves pairs to keep Σαᵢ = 0, which comes from the intercept. With "
            'intercept=False, trace "active_set" or "projected_gradient".'
        )
    return replace(form, points=Points(problem.X.copy(), np.zeros(form.d))) if form.linear else form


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


def _starting_multipliers(svm: SVM, scale: Scale, start: Any) -> Floats:
    a = scale.to_textbook(checks.vector(start, "start", len(svm.y), "row"))
    imbalance = abs(a @ svm.y) if svm.intercept else 0.0
    if a.min() < 0 or (a > svm.C * (1 + TIE)).any() or imbalance > TIE * a.sum():
        raise InputError(
            f"start must be feasible multipliers on the {scale.convention} scale: each from 0 to "
            "its upper bound and, if there is an intercept, with the same sum in both classes."
        )
    return np.where(a >= svm.C * (1 - TIE), svm.C, a)


def _starting_model(form: Form, svm: SVM, to_coefficients: Floats, start: Any) -> Floats:
    if not isinstance(start, tuple | list) or len(start) != 2:
        raise InputError("This method starts from a model, so start must be the pair (w, b).")
    w = checks.vector(start[0], "start's w", len(to_coefficients), "coefficient")
    b = checks.vector(start[1], "start's b", 1, "model")
    if b.any() and not form.intercept:
        raise InputError("With intercept=False, start's b must be 0.")
    own = w @ (to_coefficients if form.linear else svm.X)  # The same w, on the method's features.
    if form.linear and not np.allclose(to_coefficients @ own, w, atol=1e-9 * np.abs(w).max()):
        raise InputError("With so many features, start's w must be a combination of the rows.")
    return np.append(own, b) if form.intercept else own


def _judged(
    form: Form, scale: Scale, to_coefficients: Floats, iterate: Iterate, number: int
) -> tuple[Step, Certificate]:
    """An iterate as a step on the user's scale, and the certificate of its model."""
    a = iterate.a[: form.n]
    alpha = form.y * a + 0.0
    with np.errstate(all="ignore"):  # An overflow only makes a bound infinite.
        if iterate.theta is None:
            w = Classifier.from_alpha(form, alpha, 0.0).coefficients
            model = completed(form, w, None, None)
        else:
            w, rest = np.split(iterate.theta, [to_coefficients.shape[1]])
            model = Classifier(to_coefficients @ w, float(rest[0]) if form.intercept else 0.0)
        proven = judge(form, model, measure(form, model), DualSet.of(form).repair(a)).certificate
        # The barrier's slacks exceed the hinge losses, and the record shows its own objective.
        shown = replace(proven, primal=max(proven.primal, float(form.scale * iterate.primal)))
        unit = scale.from_textbook(1.0)
        units = {"t": 1 / unit, "m/t": unit, "dual residual": unit}
        step = Step(
            number=number,
            note=iterate.note if scale.textbook else iterate.note.replace(" C", " the upper bound"),
            coefficients=read_only(model.coefficients),
            b=model.offset,
            alpha=read_only(alpha),
            multipliers=read_only(unit * a),
            primal=scale.from_mean(shown.primal),
            dual=scale.from_mean(shown.dual),
            gap=float(proven_gap(shown)),
            details={key: x * units.get(key, 1) for key, x in iterate.details.items()},
        )
    return step, proven
