"""The result of a solve. Its costlier parts are made only when they are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NoReturn, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from convexsvm.blocks.partitions import take
from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import NOT_UNIQUE, Support, Verdict, has_other_multipliers
from convexsvm.display import html_facts
from convexsvm.engines.subgradient import History
from convexsvm.errors import NoTrainingDataError
from convexsvm.kernels.monomials import Expansion
from convexsvm.numerics.arrays import Floats, Indices, read_only, scattered
from convexsvm.pipeline.driver import Status
from convexsvm.problem.classifier import Classifier, Scorer
from convexsvm.problem.family import NuSVM
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem

Value = TypeVar("Value")
ON_THE_BOUNDARY = 1e-12  # Relative to ρ: what rounding can leave of a score that is exactly 0.
_MOST_SHOWN = 6  # Solutions, in the repr of an `OnDemand`.


class _Deferred:
    """Stands in a result's field, and computes the field's value when it is first read."""

    def __init__(self, compute: Callable[[], Any], pickled_as: Any = None) -> None:
        self._compute = compute
        self._pickled_as = pickled_as
        self._value: Any = None

    def get(self) -> Any:
        if self._value is None:
            self._value = self._compute()
        return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return _Deferred, ((self._pickled_as or self)._compute,)


class HasDeferredFields:
    """A base for results whose fields may hold what `deferred`, `absent` or `on_dask` return."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return value.get() if isinstance(value, _Deferred) else value


def deferred(compute: Callable[[], Value]) -> Value:
    """A field's value, to be computed when it is first read."""
    return cast(Value, _Deferred(compute))


def absent(what: str = "This") -> Any:
    """A field that a model without its training rows lacks. Reading it raises an error."""
    return _Deferred(partial(refuse_without_rows, what))


def on_dask(compute: Callable[[], Value], what: str = "This") -> Value:
    """As `deferred`, but `absent` from a pickle, which leaves the rows on Dask."""
    return cast(Value, _Deferred(compute, pickled_as=absent(what)))


def refuse_without_rows(what: str = "This") -> NoReturn:
    """Raise the error for something that needs the training rows."""
    raise NoTrainingDataError(
        f"{what} needs the training data, which a saved model does not hold. Pose the "
        "problem again, and solve it or pass the model's w or alpha and b to certify."
    )


class OnDemand(Sequence[Value]):
    """Solutions that are too many to store. Each is put together when it is asked for."""

    def __init__(self, build: Callable[[Any], Value], keys: Sequence[Any]) -> None:
        self._build = build
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    @overload
    def __getitem__(self, index: int) -> Value: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Value]: ...
    def __getitem__(self, index: int | slice) -> Value | Sequence[Value]:
        if isinstance(index, slice):
            return OnDemand(self._build, self._keys[index])
        return self._build(self._keys[index])

    def __repr__(self) -> str:
        if len(self) <= _MOST_SHOWN:
            return "[" + ",\n ".join(map(repr, self)) + "]"
        return f"<{len(self):,} solutions, each put together when it is asked for>"


@dataclass(frozen=True, eq=False)
class RawResult:
    """What the engine returned, before it was made into a model and refined.

    Attributes:
        solver: The engine, or CVXPY's solver.
        form: The form that was solved, or None for a native engine.
        status: The solver's own opinion. It has no bearing on the solution's status.
        iterations: As the solver counts them.
        time: Seconds in the solver, with the building of its program.
        variables: The solver's variables by name, in the user's units.
        history: The subgradient method's progress. None for other solvers.
        rounds: On Dask, how many passes the solve made over the blocks. Otherwise None.
    """

    solver: str
    form: str | None
    status: str
    iterations: int
    time: float
    variables: Mapping[str, Any] = field(repr=False)
    history: History | None = field(default=None, repr=False)
    rounds: int | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Details:
    """The part of a `Solution` that is not public.

    Attributes:
        classes: The two labels, or None for regression.
        n_samples: How many training rows there were.
        n_support: How many of them are support vectors.
        notes: As `Solution.notes`.
        tol: The relative gap that the solve was asked to prove. None for a loaded model.
        verdict: The certified point, if the rows are in memory.
        scorer: The model itself, if they are not.
        departures: For a kernel model, the rows whose coefficient is not their α, and those
            coefficients. None if it came from a file that does not have them.
        rho, epsilon: As in `Solution`, or None if the problem has no such number.
        n_anchors: How many rows a kernel model's constraints gave to `v.f`.
        svm_type: LIBSVM's name for the problem, which a loaded model no longer has.
        libsvm_factor: What the model is multiplied by, to be on LIBSVM's scale.
        notes_are_final: Whether to add none on demand. An estimator saves its solutions without
            their rows, and they must read the same when they are loaded.
    """

    classes: NDArray[Any] | None
    n_samples: int
    n_support: int
    notes: tuple[str, ...]
    tol: float | None = None
    verdict: Verdict | None = None
    scorer: Scorer | None = None
    departures: tuple[Indices, Floats] | None = None
    rho: float | None = None
    epsilon: float | None = None
    n_anchors: int = 0
    svm_type: str = "c_svc"
    libsvm_factor: float = 1.0
    notes_are_final: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Solution(HasDeferredFields):
    """A model, its multipliers and the proof of how good they are.

    Attributes:
        problem: What was solved.
        status: "optimal" only if the certificate's bounds are within `tol`, relatively.
        objective: The value of the objective that the problem states.
        b: The intercept: the middle of `b_interval`.
        b_interval: Every b in it is optimal. It is one point if any multiplier lies strictly
            between its bounds.
        geometric_margin: 1/‖w‖, or ρ/‖w‖ if the problem has a ρ. It is infinite if the model is
            constant.
        alpha: Shape (n,). Signed, dual-feasible, and exactly 0 off the support.
        margins: Shape (n,). yᵢf(xᵢ), or for regression ε − |zᵢ − f(xᵢ)|.
        constraint_multipliers: One array for each of the user's constraints, in its shape.
        support: The support vectors, the rows on the margin and the violators.
        certificate: The bounds on the optimum, and the KKT residuals.
        raw: The solver's answer as it came.
        refinement_steps: How many KKT systems were solved after the solver had finished.
        time: Seconds for the whole solve.
    """

    problem: Problem
    status: Status
    objective: float
    b: float
    b_interval: tuple[float, float]
    geometric_margin: float
    alpha: Floats
    margins: Floats
    constraint_multipliers: tuple[Floats, ...]
    support: Support
    certificate: Certificate
    raw: RawResult
    refinement_steps: int
    time: float
    _details: Details

    @property
    def _verdict(self) -> Verdict:
        """The solution as the certificate saw it. Only one with its rows in memory has that."""
        return self._details.verdict or refuse_without_rows()

    @property
    def _judged_form(self) -> Form:
        """The problem's form, in explicit features if a polynomial kernel was solved that way."""
        form = self.problem._form
        return (form.in_monomials() if self._verdict.expansion else None) or form

    def _with(self, **details: Any) -> Solution:
        """A copy in which these of the `Details` are replaced."""
        return replace(self, _details=replace(self._details, **details))

    def _narrowed(self, problem: Problem, columns: Indices) -> Solution:
        """A linear solution as that of `problem`, which has only these of its columns."""
        model = self._verdict.classifier
        model = replace(model, coefficients=model.coefficients[columns])
        narrow = self._with(verdict=replace(self._verdict, classifier=model))
        return replace(narrow, problem=problem, raw=replace(self.raw, variables={}))

    def _widened(self, columns: Indices, d: int) -> Solution:
        """A linear solution that was found on these columns, with its w on all d."""
        variables = dict(self.raw.variables)
        if "w" in variables:
            variables["w"] = read_only(scattered(variables["w"], columns, d))
        verdict = replace(self._verdict, classifier=self._verdict.classifier.widened(columns, d))
        return replace(self._with(verdict=verdict), raw=replace(self.raw, variables=variables))

    @cached_property
    def _scorer(self) -> Scorer:
        if self._details.scorer is not None:
            return self._details.scorer
        verdict = self._verdict
        form, classifier = self.problem._form, verdict.classifier
        if verdict.expansion:
            classifier = Classifier(form.y * verdict.multipliers[: form.n], self.b)
        scorer = Scorer.of(form, classifier, self.problem.feature_names)
        return replace(scorer, expansions={0: verdict.expansion}) if verdict.expansion else scorer

    @property
    def _expansion(self) -> Expansion | None:
        return self._scorer.expansions.get(0)

    @property
    def classes(self) -> NDArray[Any]:
        """The two labels in sort order. A positive score means the second."""
        if self._details.classes is None:
            raise AttributeError("A regression model has no classes.")
        return self._details.classes

    @property
    def rho(self) -> float:
        """The margin ρ that the solve chose. Only a `NuSVM` and a `OneClass` have it."""
        if self._details.rho is None:
            raise AttributeError("Only the solution of a NuSVM or a OneClass has rho.")
        return self._details.rho

    @property
    def epsilon(self) -> float:
        """The half-width ε of a regression's tube, as it was given or as the solve chose it."""
        if self._details.epsilon is None:
            raise AttributeError("Only the solution of a RegressionSVM has epsilon.")
        return self._details.epsilon

    @property
    def w(self) -> Floats:
        """Shape (d,). Only the linear kernel has it."""
        if self._scorer.landmarks is not None:
            raise AttributeError("Only the linear kernel has an explicit w. Use alpha instead.")
        return read_only(self._scorer.coefficients[0])

    @property
    def coefficients(self) -> Floats:
        """The coefficients of the certified model f, whose objective the certificate bounds.

        - For the linear kernel they are w, and f(x) = coefficients·(x − centre) + offset.
        - If `monomials` is not None, they give φ, and f(x) = coefficients·(φ(x) − centre) + offset.
        - Otherwise there is one for each training row, and f(x) = Σ coefficients[j]·k(x, xⱼ) +
          offset. They are near `alpha`, but need not equal it. Any rows that the constraints gave
          to `v.f` follow the training rows, in the order of the calls.
        """
        if self._expansion:
            return read_only(self._expansion.coefficients)
        if self._scorer.landmarks is None:
            return self.w
        departures = self._details.departures
        if departures is None:
            raise NoTrainingDataError("A format-1 file does not hold each row's coefficient.")
        coefficients = np.append(self.alpha, np.zeros(self._details.n_anchors))
        coefficients[departures[0]] = departures[1]
        return read_only(coefficients)

    @property
    def centre(self) -> Floats:
        """What the model subtracts from each feature: 0, unless its values lie far from 0."""
        return read_only((self._expansion or self._scorer).centre)

    @property
    def offset(self) -> float:
        """The constant in the model of `coefficients`.

        For the linear kernel, `b` is offset − w·centre, rounded. For a model with a coefficient for
        each row, `b` is the offset itself.
        """
        return float(self._expansion.offset if self._expansion else self._scorer.offsets[0])

    @property
    def monomials(self) -> dict[tuple[int, ...], float] | None:
        """None, unless a polynomial kernel was solved in its explicit features φ.

        Each entry then maps a monomial's exponents e to a scale p, in the order of `coefficients`.
        Its feature is p·Π xⱼ^eⱼ.
        """
        return self._expansion.monomials.by_exponents() if self._expansion else None

    @property
    def slack(self) -> Floats:
        """Shape (n,). max(0, 1 − margin), with the loss's own corner in place of 1.

        That corner is ρ for a ν-SVM, and 0 for regression and one-class.
        """
        corner = self.rho if isinstance(self.problem, NuSVM) else self.problem._header.corner
        return np.maximum(corner - self.margins, 0.0)

    @property
    def notes(self) -> tuple[str, ...]:
        """Plain statements of what is unusual about this solution."""
        return self._details.notes + ((NOT_UNIQUE,) if self._has_other_multipliers else ())

    @cached_property
    def _has_other_multipliers(self) -> bool:
        """Found only on demand, so that no solve pays for it."""
        verdict = self._details.verdict
        if verdict is None or self._details.notes_are_final or self.status != "optimal":
            return False
        form = self.problem._form
        return has_other_multipliers(form, verdict.multipliers, self.support.on_margin)

    @property
    def multipliers(self) -> Floats:
        """Shape (n,). The multipliers of the margin constraints in the `slack` or `min_norm` form.

        For regression, each is that of the nearer edge of the tube.
        """
        header = self.problem._header
        signs = np.sign(self.alpha) if header.regression else self.problem.signs
        return cast(Floats, header.scale * signs * self.alpha + 0.0)

    def decision_function(self, X: Any) -> Floats:
        """f(x) for each row. A precomputed kernel takes its values against the training rows.

        Rows on Dask give a lazy result. A row on a one-class model's boundary scores exactly 0.
        """
        scores = self._scorer.scores(X)[:, 0]
        is_one_class = self._details.svm_type == "one_class"  # Its ρ is −b.
        return zero_on_the_boundary(scores, self.b) if is_one_class else scores

    def predict(self, X: Any) -> Any:
        """The predicted labels, or values. A score of exactly 0 goes to the first class.

        A one-class model gives −1 for an outlier, and +1 for a row inside its boundary or on it.
        """
        if self._details.classes is None:
            return self.decision_function(X)
        scores = self.decision_function(X)
        is_second = scores >= 0 if self._details.svm_type == "one_class" else scores > 0
        return take(self.classes, is_second.astype(np.intp))

    def _repr_html_(self) -> str:
        facts: list[tuple[str, object]] = [
            ("status", self.status),
            ("objective", f"{self.objective:.12g}"),
            ("relative gap", f"{self.certificate.relative_gap:.1e}"),
        ]
        if hasattr(self, "w"):
            facts.append(("w", np.array2string(self.w, precision=6, threshold=8)))
        numbers = {"b": self.b, "ρ": self._details.rho, "ε": self._details.epsilon}
        if self._details.epsilon is None:
            numbers["geometric margin"] = self.geometric_margin
        facts += [(name, f"{value:.6g}") for name, value in numbers.items() if value is not None]
        facts += [
            ("support vectors", f"{self._details.n_support:,} of {self._details.n_samples:,}"),
            ("solver", self.raw.solver),
        ]
        return html_facts("Solution", facts + [("note", note) for note in self.notes])

    def __repr__(self) -> str:
        gap = self.certificate.relative_gap
        return (
            f"Solution(status={self.status!r}, objective={self.objective:.12g}, "
            f"relative_gap={gap if math.isinf(gap) else format(gap, '.1e')}, "
            f"support_vectors={self._details.n_support}, solver={self.raw.solver!r})"
        ) + "".join(f"\n{note}" for note in self.notes)


def zero_on_the_boundary(scores: Floats, rho: float) -> Floats:
    """Set one-class scores near 0 to 0, so that rounding makes no boundary row an outlier."""
    return np.where(np.abs(scores) <= ON_THE_BOUNDARY * abs(rho), 0.0, scores)
