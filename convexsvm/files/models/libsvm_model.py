"""Writing a model in LIBSVM's text format."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.files.models.archive import PathLike, replacing
from convexsvm.files.models.file_model import FileModel
from convexsvm.kernels.functions import RBF, Constant, Kernel, Linear, Polynomial, Precomputed
from convexsvm.numerics.arrays import Floats, Indices, Matrix
from convexsvm.pipeline.solution import ON_THE_BOUNDARY, Solution
from convexsvm.problem.classifier import Scorer
from convexsvm.problem.points import shifted

_OTHER_KERNEL = "LIBSVM has only the linear, polynomial, RBF and precomputed kernels."


class Functions(NamedTuple):
    """A model on LIBSVM's scale. Only a classifier has `classes`, and `sigmoids` as a `Machine`."""

    svm_type: str
    scorer: Scorer
    intercepts: Floats
    classes: list[Any]
    sigmoids: Floats | None = None


def export_libsvm(model: Any, path: PathLike) -> dict[int, Any]:
    """Write a model that LIBSVM's `svm-predict` reads. Features are numbered from 1.

    The scores are on LIBSVM's scale, as the estimators' are. So those of a `NuSVM`'s solution are
    divided by ρ, and those of a `OneClass`'s are multiplied by ν times the rows' total weight. A
    one-class ρ is then made smaller by one part in 10¹², so that the boundary's rows stay inliers.

    A linear model has w as its only support vector. Probabilities are written too, except those of
    three classes or more from a file of format 2.

    Args:
        model: A `Solution`, or a fitted SVM estimator. Of a `FileModel`, export its `estimator`,
            which takes encoded and scaled rows.
        path: The file. It is replaced only once the new one is complete.

    Returns:
        The label that each of LIBSVM's stands for. LIBSVM has only whole numbers, so other labels
        are written as 0, 1, … in sort order. It is empty for regression and one-class.

    Raises:
        InputError: LIBSVM lacks the kernel, or this way of choosing among several classes, or
            the model is held in a polynomial kernel's monomials.
    """
    svm_type, scorer, intercepts, classes, sigmoids = functions_of(model)
    if len(classes) > 2 and (not model._machine.votes_plainly or model.break_ties):
        raise InputError(
            "LIBSVM chooses among classes by a plain vote of the pairs. A model with a score for "
            "each class, the logistic loss or break_ties would predict differently there."
        )
    if callable(given := getattr(model, "kernel", None)) and not isinstance(given, Kernel):
        raise InputError(_OTHER_KERNEL)  # On objects, it is held as a kernel matrix.
    whole = all(map(_fits_an_int, classes))
    labels = [int(label) for label in classes] if whole else list(range(len(classes)))
    n_classes = len(classes) or 2  # LIBSVM says 2 of a model that has none.
    vectors, weights, sizes = support_vectors(scorer, n_classes)
    lines = [
        f"svm_type {svm_type}",
        *_kernel_lines(scorer.kernel),
        f"nr_class {n_classes}",
        f"total_sv {sum(sizes)}",
        f"rho {_joined(-intercepts)}",
    ]
    if classes:  # In LIBSVM a positive score favours the first label.
        lines.append(f"label {_joined(labels[::-1] if n_classes == 2 else labels)}")
        if sigmoids is not None:
            lines += [f"probA {_joined(sigmoids[0])}", f"probB {_joined(sigmoids[1])}"]
        lines.append(f"nr_sv {_joined(sizes)}")
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in [*lines, "SV"])
        for column, entries in zip(weights.T, _entries(vectors), strict=True):
            file.write(f"{_joined(column)} {entries}\n".encode())
    return dict(zip(labels, classes, strict=True))


def _fits_an_int(label: Any) -> bool:
    return (
        isinstance(label, numbers.Real) and float(label).is_integer() and abs(float(label)) < 2**31
    )


def _joined(values: Any) -> str:
    return " ".join(map(repr, np.asarray(values).tolist()))


def functions_of(model: Any) -> Functions:
    """Those of a solution or a fitted estimator, for a program that sums over support vectors."""
    found = _of_a_solution(model) if isinstance(model, Solution) else _of_an_estimator(model)
    if found.scorer.expansions:
        raise InputError(
            "This model is held as coefficients of monomials, because weights on support vectors, "
            "which are all that LIBSVM has, would lose too many digits. Scale X, or lower C."
        )
    if found.svm_type != "one_class":
        return found
    # LIBSVM's inliers score above 0, and ours include the boundary.
    return found._replace(intercepts=found.intercepts + ON_THE_BOUNDARY * abs(found.intercepts))


def _of_a_solution(solution: Solution) -> Functions:
    svm_type, factor = solution._details.svm_type, solution._details.libsvm_factor
    classes = solution.classes.tolist() if svm_type.endswith("svc") else []
    scorer = solution._scorer
    scorer = replace(scorer, coefficients=factor * scorer.coefficients)
    return Functions(svm_type, scorer, np.array([factor * solution.b]), classes)


def _of_an_estimator(model: Any) -> Functions:
    from convexsvm.estimators.base import BaseSVM

    if not isinstance(model, BaseSVM):
        hint = " Export its estimator, which takes encoded and scaled rows."
        raise InputError(
            f"export_libsvm takes a Solution or an SVM estimator, not {type(model).__name__}."
            + (hint if isinstance(model, FileModel) else "")
        )
    machine = model._machine
    classes = model.classes_.tolist() if hasattr(model, "classes_") else []
    sigmoids = None if machine.calibrates_votes else machine.sigmoids
    if machine.logistic:
        sigmoids = np.outer([-1.0, 0.0], np.ones(len(machine.intercepts)))
    return Functions(model._svm_type, machine.scorer, machine.intercepts, classes, sigmoids)


def _kernel_lines(kernel: Kernel) -> list[str]:
    match kernel:
        case Linear():
            return ["kernel_type linear"]
        case Precomputed():
            return ["kernel_type precomputed"]
        case Constant(value=value):
            return ["kernel_type polynomial", "degree 1", "gamma 0", f"coef0 {value!r}"]
        case RBF(gamma=gamma):
            return ["kernel_type rbf", f"gamma {gamma!r}"]
        case Polynomial(degree=degree, gamma=gamma, coef0=coef0):
            return [
                "kernel_type polynomial",
                f"degree {degree}",
                f"gamma {gamma!r}",
                f"coef0 {coef0!r}",
            ]
    raise InputError(_OTHER_KERNEL)


def support_vectors(scorer: Scorer, n_classes: int) -> tuple[Matrix, Floats, list[int]]:
    """The vectors class by class, their weights in LIBSVM's layout, and how many each class has."""
    if scorer.landmarks is None:  # Each w is itself the one vector of its pair, and loses no digit.
        pairs = np.arange(len(scorer.offsets))
        return scorer.coefficients, *_under_first_classes(pairs, np.ones(len(pairs)), n_classes)
    vectors = shifted(scorer.landmarks, scorer.centre)
    if scorer.class_sizes is not None:
        return vectors, scorer.coefficients, list(scorer.class_sizes)
    if n_classes > 2:  # The rows that constraints score are in no class, so each pair has copies.
        pairs, rows = np.nonzero(scorer.coefficients)
        weights = scorer.coefficients[pairs, rows]
        return vectors[rows], *_under_first_classes(pairs, weights, n_classes)
    negative = scorer.coefficients[0] < 0
    order = np.argsort(negative, kind="stable")
    return (
        vectors[order],
        scorer.coefficients[:, order],
        np.bincount(negative, minlength=2).tolist(),
    )


def _under_first_classes(
    pairs: Indices, weights: Floats, n_classes: int
) -> tuple[Floats, list[int]]:
    """The layout of vectors that each have a weight in one pair. `pairs` is in ascending order."""
    firsts, seconds = (side[pairs] for side in np.triu_indices(n_classes, 1))
    table = np.where(np.arange(n_classes - 1)[:, None] == seconds - 1, weights, 0.0)
    return table, np.bincount(firsts, minlength=n_classes).tolist()


def _entries(vectors: Matrix) -> Iterator[str]:
    if vectors.ndim == 1:  # The row numbers of a precomputed kernel.
        yield from (f"0:{row + 1}" for row in vectors.tolist())
        return
    rows = sparse.csr_array(vectors)
    for start, stop in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        pairs = zip(rows.indices[start:stop].tolist(), rows.data[start:stop].tolist(), strict=True)
        yield " ".join(f"{column + 1}:{value!r}" for column, value in pairs)
