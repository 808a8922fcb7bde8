"""`verify`: the standalone checker, called from Python."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from importlib import resources
from typing import Any, BinaryIO

from convexsvm.common import checks
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.models.atomic import PathLike, as_path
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
            _require_same(parts, problem)
        return Verification(tuple(checker.check(part, tol) for part in parts))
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
    terms = list(bounds)
    infinite = [term for term in terms if isinstance(term, float)]
    return max(infinite) if infinite else sum(terms, Fraction(0))


def _require_same(parts: list[checker.Part], subject: object) -> None:
    # Imported here, so that checking a file alone does not load the solvers.
    from convexsvm.proof.writing import stated_problems

    problems = stated_problems(subject)
    if len(parts) != len(problems):
        raise InputError(
            f"The proof is of {counted(len(parts), 'problem')}, and not of the "
            f"{len(problems)} that it was compared with."
        )
    for own, part in zip(problems, parts, strict=True):
        if different := ", ".join(_differences(own, part)):
            raise InputError(f"The proof is of another problem. It differs in: {different}.")


def _differences(own: checker.Part, part: checker.Part) -> list[str]:
    if own.kind != part.kind:
        return [f"kind, which is {part.kind} and not {own.kind}"]
    expected, found = _terms(own), _terms(part)
    different = [name for name in expected if expected[name] != found[name]]
    return different if _same_rows(own, part) else ["data", *different]


def _terms(part: checker.Part) -> dict[str, object]:
    """All but the kind and the rows that defines a problem, by the name that an error gives it."""
    of_loss = part.symbol == "T"
    return {
        "labels": (part.classes, part.labels),
        "weights": part.weights,
        "loss": (part.loss, of_loss and part.parameter),
        "epsilon or nu": of_loss or part.parameter,
        "penalty or strength": (part.l1, part.l2),
        "kernel": (part.data.kernel, part.data.parameters),
        "intercept": part.intercept,
        "constraints": part.constraints,
    }


def _same_rows(first: checker.Part, second: checker.Part) -> bool:
    """Whether the rows are equal. An estimator's file may store others that it leaves out."""

    def row(part: checker.Part, i: int, unit: int) -> dict[int, int]:
        values = part.row(i)
        if part.data.kernel == "matrix":
            values = {j: values[k] for j, k in enumerate(part.members) if k in values}
        return {j: unit * value for j, value in values.items()}

    def shape(part: checker.Part) -> tuple[int, int]:
        return part.n, part.n if part.data.kernel == "matrix" else part.data.features

    return shape(first) == shape(second) and all(
        row(first, i, second.data.unit) == row(second, i, first.data.unit) for i in range(first.n)
    )
