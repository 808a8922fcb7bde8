"""Our problems and their evidence as the text of a proof file.

docs/proof-format.md defines the lines. A file states the problem as the user gave it: the
rows are not centred, and λ is not rounded.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.kernels.functions import RBF, Laplacian, Polynomial, Precomputed
from convexsvm.multiclass.problem import CrammerSinger
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, stored_entries
from convexsvm.problem import losses
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import L1, L2, ElasticNet, NoPenalty, Penalty
from convexsvm.problem.points import Points, shifted, with_anchors
from convexsvm.problem.svm import Penalised, Problem, checked_problem, refuse_conditional_kernel
from convexsvm.proof import checker

Provable = Problem | CrammerSinger

_LOSS_NAMES = {
    losses.Hinge: "hinge",
    losses.TMargin: "hinge",
    losses.Perceptron: "perceptron",
    losses.SquaredHinge: "squared_hinge",
    losses.Squared: "squared",
    losses.Logistic: "logistic",
    losses.Exponential: "exponential",
    losses.Shortfall: "epsilon_insensitive",
    losses.SquaredShortfall: "squared_epsilon_insensitive",
}
_LARGEST_MATRIX = 5000  # Rows of a kernel matrix whose triangle could fit in a file.
_LONGEST_ENTRY = 36  # Bytes of a position, a float and their separators.
_PREFACE = (
    "# Training data, a model and multipliers, from which bounds on the optimum follow exactly.",
    "# A decimal stands for the nearest float64, and 0xP/0xQ for a ratio of hexadecimal integers.",
    "# Check it with: convexsvm verify FILE",
)


class _Kind(NamedTuple):
    """A problem's kind, its T, ε or ν, its loss, and each row's class or value."""

    name: str
    parameter: float
    loss: str
    labels: NDArray[Any]


def _provable_form(problem: object) -> Form:
    """The problem's form, or an error that says why the checker cannot take it."""
    form = checked_problem(problem)._form
    refuse_conditional_kernel(form, "A proof")
    if type(form.loss) not in _LOSS_NAMES:
        raise InputError(f"A proof needs a built-in loss, and {form.loss!r} is your own.")
    if type(form.penalty) not in (L1, L2, ElasticNet, NoPenalty):
        raise InputError("A proof needs a built-in penalty, and this one is your own.")
    if form.constraints is not None and form.constraints.affine is None:
        raise InputError(
            "A proof needs constraints that are affine or piecewise linear, and these are not."
        )
    return form


def exact_lambda(problem: Provable) -> Fraction:
    """λ with no rounding, whether the user gave it or C. A problem with neither has 1 or ½."""
    if isinstance(problem, CrammerSinger):
        by_C, factor, weights = problem._given_C, 2.0, problem._weights
    elif isinstance(problem, Penalised) and not isinstance(problem.penalty, NoPenalty):
        by_C, factor = problem._given.C is not None, problem.penalty.factor
        weights = problem.sample_weight
    else:
        return Fraction(problem._form.lam)
    if not by_C:
        return Fraction(problem.lam)
    values, counts = np.unique(weights, return_counts=True)
    total = sum(Fraction(s) * k for s, k in zip(values.tolist(), counts.tolist(), strict=True))
    return 1 / (Fraction(factor) * Fraction(problem.C) * total)


def temperature(form: Form) -> float:
    """T, the unit in which the loss measures a margin."""
    loss = form.loss
    return loss.t if isinstance(loss, losses.TMargin) else getattr(loss, "temperature", 1.0)


def anchors_of(problem: Provable) -> Matrix:
    """The rows at which a kernel's scores are constrained. In a file they follow the others."""
    limits = None if isinstance(problem, CrammerSinger) else problem._form.constraints
    return np.zeros((0, 0)) if limits is None or limits.anchors is None else limits.anchors


def free_places(problem: Problem) -> tuple[Indices, Floats]:
    """For each entry of the form's u, its position in the file, and its sign there.

    A form has any level, then the auxiliary variables, and b last. A file has b, the level, and
    then the auxiliary variables.
    """
    form = problem._form
    places = np.arange(form.n_unpenalised) + (
        checker.LEVEL if form.has_level else checker.LEVEL + 1
    )
    places[-1] = checker.LEVEL if isinstance(problem, OneClass) else checker.INTERCEPT
    signs = np.ones(form.n_unpenalised)
    if isinstance(problem, NuSVM | OneClass):  # ρ is minus the level in one, and −b in the other.
        signs[places == checker.LEVEL] = -1.0
    return places, signs


def inequalities(form: Form) -> list[tuple[int, int]]:
    """The file's constraints, each as a row of `form.affine` and a sign. An equality is two."""
    affine = form.constraints.affine if form.constraints else None  # The user's rows alone.
    rows = []
    for k, is_equality in enumerate([] if affine is None else affine.equality):
        rows += [(k, 1), (k, -1)] if is_equality else [(k, 1)]
    return rows


def data_lines(problem: Provable, anchors: Matrix | None = None) -> Iterator[str]:
    """The kernel, and the rows followed by these anchors or else the problem's own.

    The user's own kernel is written as its matrix.
    """
    if isinstance(problem, CrammerSinger):
        whole = problem._form
        return _rows_lines("linear", shifted(whole.X, whole.centre))
    form = _provable_form(problem)
    kernel, n = form.kernel, problem.n_samples
    anchors = anchors_of(problem) if anchors is None else anchors
    X, rows = with_anchors(problem.X, anchors, kernel, n)
    if form.linear:
        return _rows_lines("linear", X)
    if type(kernel) is RBF or type(kernel) is Laplacian:
        return _rows_lines(f"{type(kernel).__name__.lower()} {kernel.gamma!r}", X)
    if type(kernel) is Polynomial:
        return _rows_lines(f"polynomial {kernel.gamma!r} {kernel.coef0!r} {kernel.degree}", X)
    if len(rows) > _LARGEST_MATRIX:
        raise InputError(f"A proof holds the kernel matrix, of at most {_LARGEST_MATRIX:,} rows.")
    if isinstance(kernel, Precomputed):
        K = (np.tril(X) + np.tril(X, -1).T)[np.ix_(rows, rows)]
    else:
        K = Points(X, np.zeros(X.shape[1]), kernel).gram().block(rows, rows)
        K = (K + K.T) / 2
    return _rows_lines("matrix", np.tril(K))


def _rows_lines(kernel: str, X: Matrix) -> Iterator[str]:
    yield f"kernel {kernel}"
    yield f"features {X.shape[1]}"
    yield f"rows {X.shape[0]}"
    for row in _stored_entries(X):
        yield _line("row", row)


def problem_lines(
    problem: Provable, members: Iterable[int], classes: Iterable[object]
) -> Iterator[str]:
    """The statement of a problem whose rows, and then anchors, are at `members` in the data."""
    kind = _kind_of(problem)
    penalty: Penalty
    if isinstance(problem, CrammerSinger):
        penalty, weights = L2(), problem._weights
        intercept = problem._form.intercept
    else:
        penalty = problem.penalty
        weights = getattr(problem, "sample_weight", np.ones(problem.n_samples))
        intercept = problem.intercept and not isinstance(problem, OneClass)
    strength = exact_lambda(problem) * Fraction(penalty.factor)
    l1 = strength * Fraction(penalty.l1)
    l2 = strength * Fraction(penalty.l2) / 2
    labels = chain(kind.labels.tolist(), repeat(0))  # An anchor has no weight, so any label does.

    yield f"kind {kind.name} {kind.parameter!r}"
    yield f"classes {json.dumps([str(name) for name in classes])}"
    yield f"loss {kind.loss}"
    yield f"penalty {_number(l1)} {_number(l2)}"
    yield f"intercept {'yes' if intercept else 'no'}"
    yield _line("labels", zip(members, labels, strict=False))
    yield _line("weights", _nonzero(weights))
    if isinstance(problem, CrammerSinger):
        yield "constraints 0"
    else:
        yield from _constraint_lines(problem)


def _kind_of(problem: Provable) -> _Kind:
    """Which of the checker's problems this is."""
    if isinstance(problem, CrammerSinger):
        return _Kind("crammer-singer", 1.0, "hinge", problem._form.targets.argmax(axis=1))
    form = _provable_form(problem)
    loss = "hard" if form.hard else _LOSS_NAMES[type(form.loss)]
    if isinstance(problem, RegressionSVM):
        if problem.nu:
            return _Kind("nu-regression", problem.nu, loss, problem.z)
        return _Kind("epsilon-regression", problem._half_width, loss, problem.z)
    if isinstance(problem, OneClass):
        return _Kind("one-class", problem.nu, "perceptron", np.zeros(problem.n_samples))
    labels = (problem.signs > 0).astype(int)
    if isinstance(problem, NuSVM):
        return _Kind("nu-classification", problem.nu, "perceptron", labels)
    return _Kind("classification", temperature(form), loss, labels)


def classes_of(problem: Provable) -> list[Any]:
    """The classes that the file names."""
    return [] if isinstance(problem, RegressionSVM | OneClass) else list(problem.classes.tolist())


def _constraint_lines(problem: Problem) -> Iterator[str]:
    form = problem._form
    affine = form.affine
    places, signs = free_places(problem)
    first = 0 if form.linear else problem.n_samples  # With a kernel, G acts on the anchors.
    G = [list(row) for row in _stored_entries(affine.G)]
    rows = inequalities(form)
    yield f"constraints {len(rows)}"
    for k, sign in rows:
        yield f"at-most {sign * float(affine.h[k]) + 0.0}"  # Adding 0 turns −0.0 into 0.0.
        yield _line("model", ((first + j, sign * x) for j, x in G[k] if x))
        H = _nonzero(sign * signs * affine.H[k])
        yield _line("free", sorted((int(places[j]), x) for j, x in H))


def evidence_lines(evidence: checker.Evidence) -> Iterator[str]:
    """The claim, the model and the multipliers."""
    yield f"tolerance {float(evidence.writers_tolerance)}"
    yield f"claim {evidence.claim} {float(evidence.claimed_lower)} {float(evidence.claimed_upper)}"
    yield f"monomials {len(evidence.monomials)}"
    for exponents in evidence.monomials:
        yield _line("monomial", exponents.items())
    for keyword, values in (
        ("coefficients", evidence.coefficients),
        ("free", evidence.free),
        ("multipliers", evidence.multipliers),
    ):
        yield _line(keyword, ((k, _number(values[k])) for k in sorted(values) if values[k]))


def refuse_too_many_rows(X: Matrix) -> None:
    """Refuse, before they are solved, rows that alone would not fit in a file."""
    if _LONGEST_ENTRY * (stored_entries(X) + X.shape[0]) > checker.MOST_BYTES:
        sealed(_line("row", row) for row in _stored_entries(X))


def limited(lines: Iterable[str]) -> Iterator[str]:
    """The same lines, or an error as soon as they would not fit in a file."""
    size = 100  # The digest needs room too.
    for line in lines:
        size += len(line.encode()) + 1
        if size > checker.MOST_BYTES:
            raise InputError(f"The proof would pass the limit of {checker.MOST_BYTES:,} bytes.")
        yield line


def sealed(lines: Iterable[str]) -> bytes:
    """A whole file: the header, these lines, and the digest of both."""
    lines = limited(chain([checker.HEADER], _PREFACE, lines))
    content = "".join(f"{line}\n" for line in lines).encode()
    return content + f"sha256 {hashlib.sha256(content).hexdigest()}\n".encode()


def _line(start: str, entries: Iterable[tuple[int, object]]) -> str:
    return " ".join([start, *(f"{position}:{value}" for position, value in entries)])


def _nonzero(values: Floats) -> Iterable[tuple[int, float]]:
    positions = np.flatnonzero(values)
    return zip(positions.tolist(), values[positions].tolist(), strict=True)


def _stored_entries(X: Matrix) -> Iterator[Iterable[tuple[int, float]]]:
    if is_dense(X):
        yield from map(_nonzero, X)
        return
    X = X.tocsr().sorted_indices()
    for start, stop in zip(X.indptr[:-1], X.indptr[1:], strict=True):
        yield zip(X.indices[start:stop].tolist(), X.data[start:stop].tolist(), strict=True)


def _number(x: Fraction) -> str:
    """A decimal if x is a float64, and otherwise a ratio, in hexadecimal to allow any length."""
    p, q = int(x.numerator), int(x.denominator)
    if p.bit_length() <= 53 and q.bit_count() == 1 and q.bit_length() < 1000:  # q is a power of 2.
        return repr(p / q)
    return f"{p:#x}/{q:#x}"
