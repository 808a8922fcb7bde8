"""A problem and its evidence as the lines of a proof file. See docs/reference/proof-format.md."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.multiclass.problem import (
    CrammerSinger,
)
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense, stored_entries
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.inputs import shifted, with_anchors
from convexsvm.problem.kernels.functions import RBF, Laplacian, Polynomial, Precomputed
from convexsvm.problem.objective import losses
from convexsvm.problem.objective.penalties import L1, L2, ElasticNet, NoPenalty, Penalty
from convexsvm.problem.points import Points
from convexsvm.problem.svm import (
    Penalised,
    Problem,
    form_of,
    refuse_conditional_kernel,
)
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


@dataclass(frozen=True)
class Evidence:
    """What a file offers as proof for one problem. Each vector is by its positions in the file.

    Attributes:
        claim: "optimal", "bounds", "inseparable" or "infeasible".
        coefficients: Those of w, of β, or of `monomials` if there are any.
        free: The intercepts, then ρ or ε, and then the constraints' auxiliary variables.
        distances: How far each form is below 0 at the model, roughly. This is not written.
    """

    claim: str
    lower: float = np.inf
    upper: float = np.inf
    tolerance: float = 0.0
    multipliers: Mapping[int, Fraction] = field(default_factory=dict)
    coefficients: Mapping[int, Fraction] = field(default_factory=dict)
    free: Mapping[int, Fraction] = field(default_factory=dict)
    monomials: tuple[tuple[int, ...], ...] = ()
    distances: Mapping[int, float] = field(default_factory=dict)


class Kind(NamedTuple):
    """A problem's kind, its T, ε or ν, its loss, and each row's class or value."""

    name: str
    parameter: float
    loss: str
    labels: NDArray[Any]


def provable_form(problem: object) -> Form:
    """The problem's form, or an error that says why the checker cannot take it."""
    form = form_of(problem)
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
        return Fraction(form_of(problem).lam)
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
    limits = None if isinstance(problem, CrammerSinger) else form_of(problem).constraints
    return np.zeros((0, 0)) if limits is None or limits.anchors is None else limits.anchors


def free_places(problem: Problem) -> tuple[Indices, Floats]:
    """For each of the form's free variables, its position in the file, and its sign there."""
    form = form_of(problem)
    places = np.arange(form.n_free) + (1 if form.has_level else 2)
    signs = np.ones(form.n_free)
    places[-1] = isinstance(problem, OneClass)
    if isinstance(problem, NuSVM | OneClass):  # ρ is −r in the one, and −b in the other.
        signs[places == 1] = -1.0
    return places, signs


def inequalities(form: Form) -> list[tuple[int, int]]:
    """The file's constraints, each as a row of `form.affine` and a sign. An equality is two."""
    rows = form.constraints.affine if form.constraints else None
    equality = [] if rows is None else rows.equality.tolist()
    return [(k, sign) for k, both in enumerate(equality) for sign in ((1, -1) if both else (1,))]


def data_lines(problem: Provable, anchors: Matrix | None = None) -> Iterator[str]:
    """The kernel, and the rows followed by these anchors or else the problem's own.

    The user's own kernel is written as its matrix.
    """
    if isinstance(problem, CrammerSinger):
        whole = problem._form
        return _rows_lines("linear", shifted(whole.X, whole.centre))
    form = provable_form(problem)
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
    yield from (f"kernel {kernel}", f"features {X.shape[1]}", f"rows {X.shape[0]}")
    for row in _stored_entries(X):
        yield _line("row", row)


def problem_lines(
    problem: Provable, members: Iterable[int], classes: Iterable[object]
) -> Iterator[str]:
    """The statement of a problem whose rows, and then anchors, are at `members` in the data."""
    kind, parameter, loss, labels = kind_of(problem)
    yield f"kind {kind} {parameter!r}"
    yield f"classes {json.dumps(list(map(str, classes)))}"
    yield f"loss {loss}"
    penalty: Penalty
    if isinstance(problem, CrammerSinger):
        penalty, weights = L2(), problem._weights
        intercept = problem._form.intercept
    else:
        penalty, weights = problem.penalty, getattr(problem, "sample_weight", np.ones(len(labels)))
        intercept = problem.intercept and not isinstance(problem, OneClass)
    scale = exact_lambda(problem) * Fraction(penalty.factor)
    l1, l2 = scale * Fraction(penalty.l1), scale * Fraction(penalty.l2) / 2
    yield from (f"penalty {_number(l1)} {_number(l2)}", f"intercept {'yes' if intercept else 'no'}")
    yield _line("labels", zip(members, chain(labels.tolist(), repeat(0)), strict=False))
    yield _line("weights", _nonzero(weights))
    yield from ["constraints 0"] if isinstance(problem, CrammerSinger) else _constraints(problem)


def kind_of(problem: Provable) -> Kind:
    """Which of the checker's problems this is."""
    if isinstance(problem, CrammerSinger):
        labels = problem._form.targets.argmax(axis=1)
        return Kind("crammer-singer", 1.0, "hinge", labels)
    form = provable_form(problem)
    loss = "hard" if form.hard else _LOSS_NAMES[type(form.loss)]
    if isinstance(problem, RegressionSVM):
        kind = "nu-regression" if problem.nu else "epsilon-regression"
        return Kind(kind, problem.nu or problem._half_width, loss, problem.z)
    if isinstance(problem, OneClass):
        return Kind("one-class", problem.nu, "perceptron", np.zeros(problem.n_samples))
    labels = (problem.signs > 0).astype(int)
    if isinstance(problem, NuSVM):
        return Kind("nu-classification", problem.nu, "perceptron", labels)
    return Kind("classification", temperature(form), loss, labels)


def classes_of(problem: Provable) -> list[Any]:
    """The classes that the file names."""
    return [] if isinstance(problem, RegressionSVM | OneClass) else list(problem.classes.tolist())


def _constraints(problem: Problem) -> Iterator[str]:
    form = form_of(problem)
    affine, (places, signs) = form.affine, free_places(problem)
    first = 0 if form.linear else problem.n_samples  # With a kernel, G acts on the anchors.
    G = [list(row) for row in _stored_entries(affine.G)]
    rows = inequalities(form)
    yield f"constraints {len(rows)}"
    for k, sign in rows:
        yield f"at-most {sign * float(affine.h[k]) + 0.0}"
        yield _line("model", ((first + j, sign * x) for j, x in G[k] if x))
        H = _nonzero(sign * signs * affine.H[k])
        yield _line("free", sorted((int(places[j]), x) for j, x in H))


def evidence_lines(evidence: Evidence) -> Iterator[str]:
    """The claim, the model and the multipliers."""
    yield f"tolerance {float(evidence.tolerance)}"
    yield f"claim {evidence.claim} {float(evidence.lower)} {float(evidence.upper)}"
    yield f"monomials {len(evidence.monomials)}"
    for powers in evidence.monomials:
        yield _line("monomial", ((j, power) for j, power in enumerate(powers) if power))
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
    content = "\n".join([*limited(chain([checker.HEADER], _PREFACE, lines)), ""]).encode()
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
    if p.bit_length() <= 53 and q.bit_count() == 1 and q.bit_length() < 1000:
        return repr(p / q)
    return f"{p:#x}/{q:#x}"
