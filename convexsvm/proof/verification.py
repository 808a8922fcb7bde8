"""`verify`: the standalone checker, called from Python."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from importlib import resources
from typing import Any, BinaryIO

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.files.models.archive import PathLike, as_path
from convexsvm.problem import checks
from convexsvm.proof import checker


@dataclass(frozen=True, repr=False)
class Verification:
    """What a proof file shows. Printing it says so in words.

    Attributes:
        parts: One for each problem, with its own `classes`, `holds`, `lower`, `upper` and
            `assumptions`.
    """

    parts: tuple[checker.Outcome, ...]

    @property
    def holds(self) -> bool:
        """Whether every problem is solved within `tol`, or has no feasible model."""
        return all(part.holds for part in self.parts)

    @property
    def lower(self) -> Fraction | float:
        """A lower bound on the optimum, or on the sum of several. Infinite if none is feasible."""
        return _total(part.lower for part in self.parts)

    @property
    def upper(self) -> Fraction | float:
        """An upper bound on the same. It is infinite if the file has no feasible model."""
        return _total(part.upper for part in self.parts)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the bounds rest on and the checker could not establish."""
        return tuple(dict.fromkeys(each for part in self.parts for each in part.assumptions))

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        return "\n".join(map(str, self.parts))


def verify(
    path: PathLike,
    problem: Any = None,
    tol: float = checker.TOLERANCE,
    *,
    max_work: float = checker.MOST_WORK,
) -> Verification:
    """Check a file from `prove` in exact arithmetic. Nothing in the file is executed.

    Args:
        path: The proof file.
        problem: If given, the file must be about this very problem. Whatever `prove` takes, such
            as a fitted estimator, stands for its problems. The model checked is the file's own.
        tol: The relative gap that counts as optimal, whatever tolerance the file states.
        max_work: The most operations to spend, which also limits memory. Raise it for a large
            proof that you trust. `math.inf` lifts the limit.

    Returns:
        A result with `holds`, the bounds `lower` and `upper` as Fractions, `assumptions`, and
        `parts` for an estimator's pairs of classes. Printing it says in words what was proven.

    Raises:
        InputError: The file is malformed, altered, too large or about another problem.
    """
    with as_path(path).open("rb") as file:
        return verify_stream(file, str(path), problem, tol, max_work)


def verify_stream(
    file: BinaryIO, name: str, problem: Any, tol: float, max_work: float
) -> Verification:
    """Check an open file as `verify` does. An error calls it by this name."""
    tol = checks.number("tol", tol, positive=False)
    if tol < 0:
        raise InputError(f"tol must be at least 0, not {tol:g}.")
    if max_work != math.inf:
        max_work = checks.number("max_work", max_work)
    content = file.read(checker.MOST_BYTES + 1)
    try:
        parts = checker.read(content, max_work)
        if problem is not None:
            _require_same([stated for stated, _ in parts], problem)
        outcomes = [checker.check(stated, evidence, tol) for stated, evidence in parts]
        return Verification(tuple(outcomes))
    except checker.TooMuchWorkError as error:
        raise InputError(
            f"{name} is refused as a proof: {error}. If you trust the file, raise max_work."
        ) from None
    except checker.RefusedError as error:
        raise InputError(f"{name} is refused as a proof: {error}.") from None


def checker_source() -> str:
    """The text of the standalone checker, which runs with nothing but Python."""
    return resources.files("convexsvm.proof").joinpath("checker.py").read_text(encoding="utf-8")


def _total(bounds: Iterable[Fraction | float]) -> Fraction | float:
    """The sum of the bounds. If any is infinite it is too, and +inf outweighs −inf."""
    terms = list(bounds)
    infinite = [term for term in terms if isinstance(term, float)]
    return max(infinite) if infinite else sum(terms, Fraction(0))


def _require_same(in_file: list[checker.Problem], subject: object) -> None:
    """Raise unless the file states the problems that `prove` would state for the subject."""
    # Imported here, so that checking a file alone does not load the solvers.
    from convexsvm.proof.writing import stated_problems

    expected = stated_problems(subject)
    if len(in_file) != len(expected):
        raise InputError(
            f"The proof is of {counted(len(in_file), 'problem')}, and not of the "
            f"{len(expected)} that it was compared with."
        )
    for found, wanted in zip(in_file, expected, strict=True):
        if differences := ", ".join(_differences(found, wanted)):
            raise InputError(f"The proof is of another problem. It differs in: {differences}.")


def _differences(found: checker.Problem, wanted: checker.Problem) -> list[str]:
    """The names of all that differs between two problems."""
    if found.kind != wanted.kind:
        return [f"kind, which is {found.kind} and not {wanted.kind}"]
    agrees = {
        "data": _same_rows(found, wanted),
        "labels": (found.classes, found.labels) == (wanted.classes, wanted.labels),
        "weights": found.weights == wanted.weights,
        "loss": found.loss == wanted.loss,
        "epsilon or nu": True,
        "penalty or strength": (found.l1, found.l2) == (wanted.l1, wanted.l2),
        "kernel": found.data.kernel == wanted.data.kernel
        and found.data.parameters == wanted.data.parameters,
        "intercept": found.has_intercept == wanted.has_intercept,
        "constraints": found.constraints == wanted.constraints,
    }
    if found.parameter != wanted.parameter:  # To the user, T is a part of the loss.
        agrees["loss" if checker.KINDS[found.kind].symbol == "T" else "epsilon or nu"] = False
    return [name for name, same in agrees.items() if not same]


def _same_rows(first: checker.Problem, second: checker.Problem) -> bool:
    """Whether the rows are equal. An estimator's file may store others that it leaves out."""

    def shape(problem: checker.Problem) -> tuple[int, int]:
        return problem.n, problem.n if problem.data.kernel == "matrix" else problem.data.features

    def row_times(problem: checker.Problem, i: int, factor: int) -> checker.Integers:
        row = problem.row(i)
        if problem.data.kernel == "matrix":  # Its columns are the problem's own rows.
            row = {j: row[k] for j, k in enumerate(problem.members) if k in row}
        return {j: factor * x for j, x in row.items()}

    # Each side is multiplied by the other's denominator.
    return shape(first) == shape(second) and all(
        row_times(first, i, second.data.denominator) == row_times(second, i, first.data.denominator)
        for i in range(first.n)
    )
