"""`prove`: from a solution, an error or a fitted estimator to a proof file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from convexsvm.errors import InfeasibleConstraintsError, InputError, NotSeparableError
from convexsvm.files.models.atomic import PathLike, as_path, replacing
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.multiclass.solution import CrammerSingerSolution, SoftmaxSolution
from convexsvm.numerics.arrays import stack_rows
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.problem.svm import Problem
from convexsvm.proof import checker, points, statement
from convexsvm.proof.equalities import meeting_equalities, refuse_inexact_equalities
from convexsvm.proof.feasibility import feasible_multipliers, is_scalable
from convexsvm.proof.statement import Evidence, Provable
from convexsvm.solution.result import Solution

_NO_SOFTMAX = "A proof file covers every kind of SVM, and not softmax."
_NO_EVIDENCE = Evidence("bounds")


class _Part(NamedTuple):
    problem: list[str]  # The lines that state it.
    evidence: Evidence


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
    result: Any,
    path: PathLike,
    name_of: Callable[[Any], object] = str,
    comments: Iterable[str] = (),
) -> None:
    """Write the file of `prove`, with these comments, and with each class called `name_of` it."""
    path = as_path(path)
    lines, parts = _parts_of(result, name_of)
    data = list(statement.limited(lines))
    # The points are made feasible for the problems as the checker itself reads them.
    models = [part._replace(evidence=replace(part.evidence, multipliers={})) for part in parts]
    stated = _read(_content(data, models))
    for problem in stated:
        refuse_inexact_equalities(problem)
    parts = [
        part._replace(evidence=made_feasible(problem, part.evidence))
        for part, problem in zip(parts, stated, strict=True)
    ]
    content = _content(chain((f"# {comment}" for comment in comments), data), parts)
    _read(content)
    with replacing(path) as file:
        file.write(content)


def single_proof(problem: Provable, evidence: Evidence) -> bytes:
    """The content of a proof file for one problem, with the evidence just as it is."""
    return _content(statement.data_lines(problem), [_single_part(problem, evidence, str)])


def as_stated(problem: Provable, evidence: Evidence = _NO_EVIDENCE) -> checker.Part:
    """The problem as the checker reads it from a proof file."""
    return checker.read(single_proof(problem, evidence), math.inf)[0]


def stated_problems(subject: object) -> list[checker.Part]:
    """A problem, or those of anything that `prove` takes, as the checker reads them."""
    if isinstance(subject, Problem | CrammerSinger):
        return [as_stated(subject)]
    lines, parts = _parts_of(subject, str)
    bare = [part._replace(evidence=_NO_EVIDENCE) for part in parts]
    return checker.read(_content(lines, bare), math.inf)


def _content(data: Iterable[str], parts: list[_Part]) -> bytes:
    lines = (chain(part.problem, statement.evidence_lines(part.evidence)) for part in parts)
    return statement.sealed(chain(data, [f"problems {len(parts)}"], *lines))


def _read(content: bytes) -> list[checker.Part]:
    """This computes no bound. The limit on work is for a proof's reader to set."""
    try:
        return checker.read(content, math.inf)
    except checker.RefusedError as error:
        raise InputError(f"No proof was written, since it would be refused: {error}.") from None


def made_feasible(problem: checker.Part, evidence: Evidence) -> Evidence:
    """The evidence with no rounding left in its feasibility. `problem` holds its model."""
    if evidence.claim in ("inseparable", "infeasible"):  # A witness is exact already.
        return evidence
    useless = is_scalable(problem) and evidence.lower <= 0  # Multipliers of 0 do as well.
    proposed = {} if useless else evidence.multipliers
    multipliers = feasible_multipliers(problem, proposed, evidence.distances)
    return replace(meeting_equalities(problem, evidence), multipliers=multipliers)


def _parts_of(
    result: object, name_of: Callable[[Any], object]
) -> tuple[Iterator[str], list[_Part]]:
    """The lines of the data, and each problem that the file is about."""
    problem: Provable
    if isinstance(result, Solution | CrammerSingerSolution):
        problem, evidence = result.problem, points.evidence_of_solution(result)
    elif isinstance(result, NotSeparableError | InfeasibleConstraintsError):
        problem, evidence = points.evidence_of_error(result)
    elif isinstance(result, SoftmaxSolution):
        raise InputError(_NO_SOFTMAX)
    else:
        return _parts_of_estimator(result, name_of)
    return statement.data_lines(problem), [_single_part(problem, evidence, name_of)]


def _single_part(problem: Provable, evidence: Evidence, name_of: Callable[[Any], object]) -> _Part:
    members = range(problem.n_samples + statement.anchors_of(problem).shape[0])
    classes = map(name_of, statement.classes_of(problem))
    return _Part(list(statement.problem_lines(problem, members, classes)), evidence)


def _parts_of_estimator(
    model: object, name_of: Callable[[Any], object]
) -> tuple[Iterator[str], list[_Part]]:
    # Imported here, so that proving a solution does not load scikit-learn.
    from convexsvm.estimators.base import BaseSVM, parts_of
    from convexsvm.estimators.softmax import SoftmaxClassifier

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
    whole, _, fitted = parts_of(model)
    blocks: list[Any] = []  # The problems' anchors. Each set that differs has its own lines.
    parts, end = [], whole.n_samples
    for solution, rows, classes in fitted:
        own = statement.anchors_of(solution.problem)
        if isinstance(whole.kernel, Precomputed) and own.shape[0]:  # A pair has only its columns.
            form = solution.problem._form
            own = whole.X[rows[form.points.landmarks[form.anchors]]]
        if not blocks or own.shape != blocks[-1].shape or abs(own - blocks[-1]).sum():
            blocks.append(own)
            end += own.shape[0]
        members = chain(rows.tolist(), range(end - own.shape[0], end))
        labels = classes or statement.classes_of(solution.problem)
        names = ["the rest" if label is None else name_of(label) for label in labels]
        lines = list(statement.problem_lines(solution.problem, members, names))
        parts.append(_Part(lines, points.evidence_of_solution(solution)))
    return statement.data_lines(whole, stack_rows(blocks)), parts
