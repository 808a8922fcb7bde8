"""`prove`: from a solution, an error or a fitted estimator to a proof file.

1. State the problems as text (statement.py), and have the checker read them back.
2. Make each result's evidence exact for the problem as it was read (evidence.py).
3. Write both, once the checker has found the whole file to be within its limits.

*Evidence* is a model and its multipliers, or a witness that there is no solution. *Anchors* are the
rows at which constraints score a kernel model. A file lists them after the training rows, and each
problem names its `members`: the numbers of its own rows and anchors in that list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from convexsvm.errors import InfeasibleConstraintsError, InputError, NotSeparableError
from convexsvm.files.models.archive import PathLike, as_path, replacing
from convexsvm.kernels.functions import Precomputed
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.multiclass.solution import CrammerSingerSolution, SoftmaxSolution
from convexsvm.numerics.arrays import Indices, stack_rows
from convexsvm.pipeline.solution import Solution
from convexsvm.problem.svm import Problem
from convexsvm.proof import checker, statement
from convexsvm.proof.evidence import Result, exact_evidence, kernel_equalities
from convexsvm.proof.statement import Provable

_NO_SOFTMAX = "A proof file covers every kind of SVM, and not softmax."

Namer = Callable[[Any], object]
"""Gives the name by which a file calls a class."""


class Statement(NamedTuple):
    """The lines of a proof file that state its data, and those that state each of its problems."""

    data: list[str]
    problems: list[list[str]]

    @classmethod
    def of(cls, problem: Provable, name_of: Namer = str) -> Statement:
        """The statement of one problem."""
        data = list(statement.limited(statement.data_lines(problem)))
        members = range(problem.n_samples + statement.anchors_of(problem).shape[0])
        classes = map(name_of, statement.classes_of(problem))
        return cls(data, [list(statement.problem_lines(problem, members, classes))])

    def with_evidence(
        self, evidence: Sequence[checker.Evidence], comments: Iterable[str] = ()
    ) -> bytes:
        """The content of a whole file, given the evidence for each problem."""
        lines = [*(f"# {comment}" for comment in comments), *self.data]
        lines.append(f"problems {len(self.problems)}")
        for problem_lines, its_evidence in zip(self.problems, evidence, strict=True):
            lines += problem_lines
            lines += statement.evidence_lines(its_evidence)
        return statement.sealed(lines)

    def as_read(self) -> list[checker.Problem]:
        """The problems as the checker reads them."""
        no_evidence = [checker.Evidence("bounds")] * len(self.problems)
        return [problem for problem, _ in checker.read(self.with_evidence(no_evidence), math.inf)]


def prove(result: Any, path: PathLike) -> None:
    """Write a file from which anyone can check a result, with or without this package.

    The file holds the training data. It is written whole or not at all.

    Args:
        result: A solution, a `NotSeparableError`, an `InfeasibleConstraintsError` or a fitted
            estimator. A solution that is not optimal gives a proof of its bounds. Of a
            cross-validation, the final fit is proven, and not the choice of C.
        path: Where to write.

    Raises:
        InputError: The problem has your own loss or penalty, constraints that are not piecewise
            linear, an equality on an RBF or Laplacian kernel's scores, or rows on Dask. Or it is a
            softmax, or the file would be too large.
        NoTrainingDataError: The model was loaded from a file.
    """
    write_proof(result, path)


def write_proof(
    result: Any, path: PathLike, name_of: Namer = str, comments: Iterable[str] = ()
) -> None:
    """Write the file of `prove`, with these comments. `name_of` gives each class its name."""
    path = as_path(path)
    text, results = _statement_and_results(result, name_of)
    try:
        evidence = list(map(_writable_evidence, text.as_read(), results))
        content = text.with_evidence(evidence, comments)
        checker.read(content, math.inf)  # The limit on work is for the proof's reader to set.
    except checker.RefusedError as error:
        raise InputError(f"No proof was written, since it would be refused: {error}.") from None
    with replacing(path) as file:
        file.write(content)


def stated_problems(subject: object) -> list[checker.Problem]:
    """A problem, or those of anything that `prove` takes, as the checker reads them."""
    if isinstance(subject, Problem | CrammerSinger):
        return Statement.of(subject).as_read()
    return _statement_and_results(subject, str)[0].as_read()


def _writable_evidence(stated: checker.Problem, result: Result) -> checker.Evidence:
    """The exact evidence, unless its model would need numbers that are not fractions."""
    evidence = exact_evidence(stated, result)
    has_exponentials = stated.data.kernel in ("rbf", "laplacian") and evidence.coefficients
    if has_exponentials and any(form.scores for form in kernel_equalities(stated)):
        raise InputError(
            "A proof needs a model that meets every constraint exactly, and with this kernel no "
            "model that can be written down meets an equality on the scores. Allow a little room, "
            "as in cp.abs(g @ v.f(rows)) <= 1e-6."
        )
    return evidence


def _statement_and_results(subject: object, name_of: Namer) -> tuple[Statement, Sequence[Result]]:
    """What a file about the subject states, and the result for each of its problems."""
    if isinstance(subject, Solution | CrammerSingerSolution):
        return Statement.of(subject.problem, name_of), [subject]
    if isinstance(subject, NotSeparableError | InfeasibleConstraintsError):
        witness = subject._evidence
        if witness is None:
            raise InputError(
                f"This {type(subject).__name__} holds no exact witness to make a proof of."
            )
        return Statement.of(witness.problem, name_of), [witness]
    if isinstance(subject, SoftmaxSolution):
        raise InputError(_NO_SOFTMAX)
    return _of_estimator(subject, name_of)


def _of_estimator(model: object, name_of: Namer) -> tuple[Statement, Sequence[Result]]:
    """An estimator's file holds the rows once, and then each problem of its fit."""
    # Imported here, so that proving a solution does not load scikit-learn.
    from convexsvm.estimators.base import BaseSVM
    from convexsvm.estimators.linear import SoftmaxClassifier

    if isinstance(model, SoftmaxClassifier):
        raise InputError(_NO_SOFTMAX)
    if not isinstance(model, BaseSVM):
        raise InputError(
            "A proof is of a solution, a NotSeparableError, an InfeasibleConstraintsError or a "
            f"fitted SVM estimator, not {type(model).__name__}."
        )
    if not hasattr(model, "solutions_"):
        raise InputError(
            f"This {type(model).__name__} is not fitted, so there is nothing to prove."
        )
    whole, _, fitted = model._parts()
    problems, solutions = [], []
    anchor_sets: list[Any] = []  # A problem with the same anchors as the one before shares them.
    end = whole.n_samples  # How many rows and anchors the file has so far.
    for solution, rows, classes in fitted:
        anchors = _anchors_among(whole, solution.problem, rows)
        last = anchor_sets[-1] if anchor_sets else None
        if last is None or anchors.shape != last.shape or abs(anchors - last).sum():
            anchor_sets.append(anchors)
            end += anchors.shape[0]
        members = chain(rows.tolist(), range(end - anchors.shape[0], end))
        labels = classes or statement.classes_of(solution.problem)
        names = ["the rest" if label is None else name_of(label) for label in labels]
        problems.append(list(statement.problem_lines(solution.problem, members, names)))
        solutions.append(solution)
    data = list(statement.limited(statement.data_lines(whole, stack_rows(anchor_sets))))
    return Statement(data, problems), solutions


def _anchors_among(whole: Problem, part: Problem, rows: Indices) -> Any:
    """The anchors of a problem on some rows of the whole, as rows that could follow the whole's."""
    anchors = statement.anchors_of(part)
    if not (anchors.shape[0] and isinstance(whole.kernel, Precomputed)):
        return anchors
    # The part's anchors are rows of its own submatrix of K. The file needs those rows of all of K.
    form = part._form
    return whole.X[rows[form.points.landmarks[form.anchors]]]
