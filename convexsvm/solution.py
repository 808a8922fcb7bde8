"""The result of a solve."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from convexsvm.certificate.gap import Certificate
from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.support import Support
from convexsvm.engines.subgradient import History
from convexsvm.errors import InputError
from convexsvm.model import checks
from convexsvm.model.centring import shifted
from convexsvm.model.kernels import Precomputed
from convexsvm.model.problems import Problem, instance_of
from convexsvm.numerics.arrays import Floats, Matrix, is_dense, read_only, slices, to_dense
from convexsvm.numerics.threads import using_threads

Status = Literal["optimal", "inaccurate", "time_limit", "iteration_limit", "uncertified"]


@dataclass(frozen=True, eq=False)
class RawResult:
    """What the engine returned, before extraction and refinement.

    Attributes:
        solver: The engine, or CVXPY's solver.
        form: The form that was solved, or None for a native engine.
        status: The solver's own opinion. It has no bearing on the solution's status.
        iterations: As the solver counts them.
        time: Seconds in the solver, with the building of its program.
        variables: The solver's variables by name, in the user's units.
        history: The subgradient method's progress. None for other solvers.
    """

    solver: str
    form: str | None
    status: str
    iterations: int
    time: float
    variables: Mapping[str, Any] = field(repr=False)
    history: History | None = field(default=None, repr=False)


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """A model, its multipliers and the proof of how good they are.

    Attributes:
        problem: What was solved.
        status: "optimal" only if the certificate proves a relative gap of `tol` or less.
        objective: P for a soft margin, and ‖w‖² for a hard one.
        b: The intercept: the middle of `b_interval`.
        b_interval: Every b in it is optimal. It is one point unless no α is inside its box.
        geometric_margin: 1/‖w‖.
        alpha: Shape (n,). Signed, dual-feasible, and exactly 0 off the support.
        margins: Shape (n,). yᵢf(xᵢ).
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
    _verdict: Judgement

    @property
    def w(self) -> Floats:
        """Shape (d,). Only the linear kernel has it."""
        if not instance_of(self.problem).linear:
            raise AttributeError("Only the linear kernel has an explicit w. Use alpha instead.")
        return read_only(self._verdict.classifier.coefficients)

    @property
    def slack(self) -> Floats:
        """Shape (n,). max(0, 1 − margin)."""
        return np.asarray(np.maximum(1 - self.margins, 0.0))

    @property
    def multipliers(self) -> Floats:
        """Shape (n,). Those of the margin constraints in the `slack` or `min_norm` form."""
        return np.asarray(2 * instance_of(self.problem).lam * np.abs(self.alpha))

    def decision_function(self, X: Any) -> Floats:
        """f(x) for each row. A precomputed kernel takes its values against the training rows."""
        instance, classifier = instance_of(self.problem), self._verdict.classifier
        with using_threads():
            rows = self._rows_to_score(X)
            # Centring can fill the columns of a sparse matrix, so it goes a part at a time.
            step = rows.shape[0] if is_dense(rows) or not instance.centre.any() else 4096
            parts = [
                classifier.scores(instance, shifted(rows[part], -instance.centre, in_place=True))
                for part in slices(rows.shape[0], max(step, 1))
            ]
        return np.concatenate([np.zeros(0), *parts])

    def predict(self, X: Any) -> NDArray[Any]:
        """The predicted labels. A score of exactly 0 goes to the first class."""
        return self.problem.classes[(self.decision_function(X) > 0).astype(np.intp)]

    def _rows_to_score(self, X: Any) -> Matrix:
        names, expected = checks.column_names(X), self.problem.feature_names
        if names is not None and expected is not None and names != expected:
            missing = [name for name in expected if name not in names]
            extra = [name for name in names if name not in expected]
            if missing or extra or not len(set(names)) == len(names) == len(expected):
                raise InputError(
                    f"The features are not those of the training data. Missing columns: {missing}; "
                    f"unexpected columns: {extra}."
                )
            X = X[list(expected)]
        rows, width = checks.matrix(X), self.problem.n_features
        precomputed = isinstance(self.problem.kernel, Precomputed)
        if rows.shape[1] != width:
            unit = "kernel values, one per training row," if precomputed else "features"
            hint = " Pass one sample as [x]." if np.ndim(X) == 1 else ""
            raise InputError(
                f"The model needs {width} {unit} in each row, but X has {rows.shape[1]}.{hint}"
            )
        return to_dense(rows) if precomputed else rows

    def __repr__(self) -> str:
        gap = self.certificate.relative_gap
        return (
            f"Solution(status={self.status!r}, objective={self.objective:.12g}, "
            f"relative_gap={gap if math.isinf(gap) else format(gap, '.1e')}, "
            f"support_vectors={len(self.support)}, solver={self.raw.solver!r})"
        )
