"""The record of a textbook method's steps, and its table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.common.tables import html_table, text_table
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.svm import Problem, form_of
from convexsvm.solution.status import Status

_MOST_ROWS = 20
_MOST_ENTRIES = 6  # A longer iterate would push the notes off the screen.
_ON_THE_DUAL = ("active_set", "smo", "projected_gradient")


@dataclass(frozen=True, eq=False)
class Step:
    """Where one step has led. The bounds are the certificate's: dual ≤ optimum ≤ primal.

    Attributes:
        number: Its place in `Trace.steps`. Step 0 is the model w = 0.
        note: What happened, in words.
        coefficients: w for the linear kernel. Otherwise the βⱼ of w = Σβⱼφ(xⱼ).
        b: The intercept. A method for the dual has none of its own, so it is the best one for w.
        alpha: Each row's multiplier times its label, as in `Solution.alpha`.
        primal: The model's objective. A hard-margin model is first scaled until it is feasible,
            and this is infinite if it does not separate the classes.
        dual: The dual objective, once `alpha` has been moved into the dual's feasible set.
        gap: The relative gap that these two prove.
        details: The method's own measures, such as the barrier's "t".
    """

    number: int
    note: str
    coefficients: Floats
    b: float
    alpha: Floats
    primal: float
    dual: float
    gap: float
    details: Mapping[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Every step of one method on one problem. It prints as a table.

    Attributes:
        problem: What was solved.
        method: The method's name.
        steps: All of them, from step 0.
        status: "optimal" if the last step's gap is within the tolerance, "iteration_limit" if the
            steps ran out, and "inaccurate" if the method could go no further in floating point.
    """

    problem: Problem
    method: str
    steps: tuple[Step, ...]
    status: Status

    def table(self, max_rows: int | None = _MOST_ROWS) -> str:
        """The steps as text. With over `max_rows`, those in the middle are left out."""
        header, *rows = self._cells(max_rows)
        lines = text_table("r" * (len(header) - 1) + "l", [header, *rows])
        return "\n".join([self._caption(), *lines])

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        header, *rows = self._cells(_MOST_ROWS)
        return html_table(header, rows, self._caption(), alignment="r" * (len(header) - 1) + "l")

    def _caption(self) -> str:
        return f"{self.method}: {self.status} after {counted(len(self.steps) - 1, 'step')}"

    def _cells(self, max_rows: int | None) -> list[list[str]]:
        """The header, and then the rows."""
        count = len(self.steps)
        most = count if max_rows is None else checks.count("max_rows", max_rows, least=2)
        tail = max(most // 4, 1)
        shown = self.steps if count <= most else self.steps[: most - tail] + self.steps[-tail:]
        header = list(self._numbers(self.steps[-1]))
        rows = []
        for step in shown:
            numbers = self._numbers(step)
            rows.append([*(numbers.get(name, "") for name in header), step.note])
        if count > most:
            rows.insert(most - tail, ["…", *[""] * len(header)])
        return [[*header, "what happened"], *rows]

    def _numbers(self, step: Step) -> dict[str, str]:
        def written(values: Floats) -> str:
            return " ".join(f"{value + 0.0:.3g}" for value in values.round(12))

        cells = {"step": str(step.number)}
        if self.method in _ON_THE_DUAL:
            if len(step.alpha) <= _MOST_ENTRIES:
                cells["a"] = written(self.problem.signs * step.alpha)
        elif form_of(self.problem).linear and len(step.coefficients) <= _MOST_ENTRIES // 2:
            cells |= {"w": written(step.coefficients), "b": f"{round(step.b, 12) + 0.0:.3g}"}
        cells |= {"primal": f"{step.primal:.7g}", "dual": f"{step.dual:.7g}"}
        cells["gap"] = f"{step.gap:.1e}"
        return cells | {name: f"{value:.3g}" for name, value in step.details.items()}
