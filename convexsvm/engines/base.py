"""What every engine is given, what it returns, and the rule by which it gives up (`OuterLoop`).

An `Engine` takes a `Form`, a `Candidate` to start from and the limits in a `Run`, and proposes a
better `Candidate`. The certificate *judges* that: its `Verdict` holds the point, and the bounds on
the optimum that the point proves. The symbols are:

    mᵢ   row i's margin, yᵢ(w·φ(xᵢ) + b)
    cᵢ   its cost: C times its weight, or infinity for a hard margin
    aᵢ   its multiplier. For the hinge, 0 ≤ aᵢ ≤ cᵢ. A row strictly between the two is *free*
    αᵢ   yᵢaᵢ, the signed multiplier, so that w = Σαᵢφ(xᵢ) at the optimum

The fast engines work on standard_form.py, where b becomes any *unpenalised variables* u, and 1 − mᵢ
becomes a *shortfall* tᵢ − mᵢ. Unlike a `Form`'s, that goal tᵢ includes the hinge's 1, and is not
part of mᵢ. An array named `multipliers` holds each row's a, and then one for each of the user's
constraints.
"""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import Margins
from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.threads import stop_if_interrupted
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.programs.solver_data import SolverData

_NEWTON_MATRICES = 5  # The Hessian, its factor and their working copies.
_ALWAYS_ALLOWED = 1e6  # Bytes. No budget is so small as to refuse these.


@dataclass(frozen=True, eq=False)
class ProgramReport:
    """What CVXPY tells of a program that it has run.

    Attributes:
        n_variables: How many scalar variables the program has, as it is written.
        n_constraints: How many scalar constraints.
        data: The program as the solver got it.
        build_time, compile_time, solve_time: Seconds to write it, to rewrite it and to solve it.
        status: The solver's own.
        solved: Whether the variables now have values.
        variables: Their values by name, in the user's units. Empty if no point was found.
        constraint_multipliers: One array for each of the user's constraints.
    """

    n_variables: int
    n_constraints: int
    data: SolverData | None
    build_time: float
    compile_time: float
    solve_time: float
    status: str
    solved: bool = False
    variables: Mapping[str, Any] = field(default_factory=dict)
    constraint_multipliers: tuple[Floats, ...] = ()


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point on the form's scale: an engine's answer, or its start.

    Attributes:
        classifier: w and b.
        multipliers: None if only the classifier is known.
        status: The engine's own opinion. It can never make a solution "optimal".
        found: False if the solver returned no point, and this one only stands in for it.
        complementary: Whether the multipliers of rows off the margin lie exactly on their bounds.
        settled: Whether refinement has little to add, so that it runs only if it is cheap.
        low: The multipliers' digits beyond float64, if the engine works in higher precision.
        ray: A direction in which the dual seems unbounded, which suggests infeasibility.
        program: CVXPY's report, if the engine ran a program.
        history: The subgradient method's `History`.
        margins: The classifier's margins, if the certificate has measured them.
    """

    classifier: Classifier
    multipliers: Floats | None
    status: str = "converged"
    found: bool = True
    complementary: bool = True
    settled: bool = False
    low: Floats | None = None
    ray: Floats | None = None
    program: ProgramReport | None = None
    history: Any = None
    margins: Margins | None = None

    @classmethod
    def nothing(cls, form: Form, status: str) -> Candidate:
        """w = 0, standing in for the point that an engine did not find."""
        multipliers = np.zeros(form.n + len(form.affine))
        return cls(Classifier.zero(form), multipliers, status, found=False)

    @classmethod
    def at(cls, verdict: Verdict) -> Candidate:
        """The point that the certificate has just judged."""
        return cls(verdict.classifier, verdict.multipliers, margins=verdict.margins)


@dataclass
class Run:
    """The limits of one solve, and what has been used of them.

    Attributes:
        tol: The relative gap that the certificate must prove.
        memory: The budget for matrices, in bytes.
        deadline: When to stop, by `time.perf_counter`.
        max_iter: The most iterations, over all engines.
        report: Takes an engine's estimate of its relative gap, for the progress bar.
        iterations: How many have been used. Engines add to it.
        reserve: Seconds set aside for certifying the point at which the engine stops.
        stopped_by: The limit that has been reached, if one has.
        stalled: Whether the last engine run that ended by itself gained nothing. A limit that is
            reached after that is not the reason why the solve falls short.
        began: When the solve began.
    """

    tol: float = 1e-9
    memory: float = 2e9
    deadline: float = math.inf
    max_iter: int | None = None
    report: Callable[[float], None] = field(default=lambda gap: None)
    iterations: int = 0
    reserve: float = 0.0
    stopped_by: Literal["time_limit", "iteration_limit"] | None = None
    stalled: bool = False
    began: float = field(default_factory=time.perf_counter)

    @property
    def seconds_used(self) -> float:
        """The time since the solve began."""
        return time.perf_counter() - self.began

    @property
    def seconds_left(self) -> float:
        """The time that an engine may still use."""
        return self.deadline - self.reserve - time.perf_counter()

    @property
    def iterations_left(self) -> int:
        """The iterations that an engine may still use. It always fits in 64 bits."""
        return 2**62 if self.max_iter is None else self.max_iter - self.iterations

    def holds_newton_matrices(self, n_features: int) -> bool:
        """Whether the memory allows a direct Newton step in w and b."""
        needed = 8.0 * _NEWTON_MATRICES * (n_features + 1) ** 2
        return needed <= max(self.memory, _ALWAYS_ALLOWED)

    def out_of_time(self) -> bool:
        """Whether the deadline has passed. If so, that is recorded in `stopped_by`.

        It is also where a thread learns of Ctrl-C in another, and raises KeyboardInterrupt.
        """
        stop_if_interrupted()
        if self.seconds_left <= 0:
            self.stopped_by = self.stopped_by or "time_limit"
        return self.stopped_by == "time_limit"

    def exhausted(self) -> bool:
        """Whether either limit has been reached. If so, that is recorded in `stopped_by`."""
        if self.iterations_left <= 0:
            self.stopped_by = self.stopped_by or "iteration_limit"
        return self.out_of_time() or self.stopped_by is not None

    @property
    def cut_short(self) -> bool:
        """Whether a limit of the user's stopped the solve, and not an engine's own."""
        return self.stopped_by == "time_limit" or self.iterations_left <= 0

    def aside(self) -> Run:
        """Limits for work that shares this run's time but is not counted as its iterations."""
        return Run(self.tol, self.memory, self.deadline, reserve=self.reserve)


@dataclass(frozen=True)
class Engine:
    """One algorithm, as the driver calls it.

    Attributes:
        name: What the user passes as `solver=`.
        solve: Runs the algorithm. It takes a `Form` and a `Candidate` or None, and returns a
            `Candidate`. The engines in multiclass/ and blocks/ have their own problems and points.
        refusal: Gives the reason why the engine cannot take a problem, or None if it can.
        program: The name of the CVXPY program that it runs. None for a *native* engine, our own.
        resumable: Whether starting again from its own judged result can take it further.
        refinable: Whether its result may be refined.
    """

    name: str
    solve: Callable[[Any, Any, Run], Any]
    refusal: Callable[[Form, Run], str | None] = lambda form, run: None
    program: str | None = None
    resumable: bool = False
    refinable: bool = True


class _HasCertificate(Protocol):
    @property
    def certificate(self) -> Certificate: ...


Answer = TypeVar("Answer")
Judged = TypeVar("Judged", bound=_HasCertificate)


@dataclass(frozen=True, eq=False)
class Attempt(Generic[Answer, Judged]):
    """One run of an engine, and what became of it.

    Attributes:
        engine: The engine that ran.
        candidate: Its answer as it came.
        iterations: The engine's own, with those of its earlier runs on this problem.
        seconds: Likewise.
        verdict: The answer after refinement, with its certificate.
        refinement_steps: How many KKT systems the refinement solved.
        broke_down: Whether the arithmetic failed, so that w = 0 stands in for an answer.
    """

    engine: Engine
    candidate: Answer
    iterations: int
    seconds: float
    verdict: Judged
    refinement_steps: int
    broke_down: bool = False

    @property
    def certificate(self) -> Certificate:
        """The verdict's."""
        return self.verdict.certificate


BinaryAttempt = Attempt[Candidate, Verdict]


def hinge_only(form: Form, run: Run) -> str | None:
    """The `refusal` of an engine for the hinge, in any units, with the ℓ₂ penalty."""
    if not form.is_l2_hinge:
        return 'it takes only the hinge, t-margin and ε-insensitive losses, with the "l2" penalty'
    return certifiable_only(form, run)


def hinge_or_its_square(form: Form, run: Run) -> str | None:
    """The `refusal` of an engine for the hinge that takes its square too."""
    return (certifiable_only if form.is_l2_squared_hinge else hinge_only)(form, run)


def certifiable_only(form: Form, run: Run) -> str | None:
    """The `refusal` of an engine for any problem that has a standard form."""
    if not form.certifiable:
        return "it takes only problems that have a certificate"
    count = len(form.affine) + int(form.affine.equality.sum())
    if not form.linear and 16.0 * count * (form.n + count) > max(run.memory, _ALWAYS_ALLOWED):
        return "the constraints' kernel values do not fit the memory budget"
    return None


def linear_only(form: Form) -> str | None:
    """Part of the `refusal` of an engine that needs an explicit w."""
    return None if form.linear else "it takes only the linear kernel"


# Tuning: the certificate judges wherever the rounds end.
_PATIENCE = 5  # Idle rounds in a row.
FAR = 1e-3  # Above this relative gap, the σ of `OuterLoop` may just be too small.
_PATIENCE_IF_FAR = 60  # Ample for σ to grow to any size that helps.


class OuterLoop:
    """The loop of an engine that works in rounds, and the one rule for stalling.

    A *round* of an augmented Lagrangian method minimises a smoothed objective, updates the
    multipliers, and raises a parameter σ so as to smooth less (newton/hinge.py). A round of
    coordinate descent is some sweeps. Either converges at least linearly until rounding stops it,
    so a round that fails to halve the error is *idle*, and several in a row mean that the engine
    has stalled.

    Iterate over it for the rounds, and `record` the error of each. There is always one round. They
    end when they stall, or at a limit of the run.

    Args:
        patience: How many idle rounds make a stall. Cheap rounds deserve more.
        far: While the least error is above this, a stall takes `_PATIENCE_IF_FAR` rounds.

    Attributes:
        least: The least error so far.
        idle: How many of the last rounds were idle.
    """

    def __init__(self, run: Run, patience: int = _PATIENCE, far: float = FAR) -> None:
        self._run, self._patience, self._far = run, patience, far
        self.least = self._last_halved = math.inf
        self.idle = self._unhalved = 0

    def __iter__(self) -> Iterator[int]:
        for count in itertools.count():
            yield count
            stalled = self.idle >= self._patience or self._unhalved >= _PATIENCE_IF_FAR
            if stalled or self._run.exhausted():
                return

    def record(self, error: float, *, early: bool = False, unfinished: bool = False) -> bool:
        """Note a round's error, and tell whether it is the least.

        Args:
            early: σ is known to be too small yet, so the round is treated as a far one.
            unfinished: Its Newton steps did not converge, which a larger σ will not mend.
        """
        if error < self._last_halved / 2:
            self._last_halved, self.idle, self._unhalved = error, 0, 0
        else:
            self._unhalved += 1
            self.idle += unfinished or not (early or self.least > self._far)
        self.least = min(self.least, error)
        return error == self.least
