"""Optimal is not the same as useful.

These are the notes on a model that has learned nothing from its rows, or whose kernel is in doubt.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convexsvm.certificate.judge import Judgement
from convexsvm.certificate.support import Support
from convexsvm.common.display import sample
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.kernels.functions import RBF, Laplacian

# Tuning: these decide only whether there is a note.
_NEARLY_ALL = 0.9  # The share of rows that are support vectors.
_FEWEST_ROWS = 20
_ROWS_TRIED = 25
_UNRELATED = 0.05  # Kernel values, which are between 0 and 1.
_ALIKE = 0.99

_CONSTANT = "The model is constant: w = 0, so it predicts the same for every row. "
_REMEDY_FOR_CLASSES = "Try a larger C, another kernel, or weights that balance the classes."
_REMEDY_FOR_VALUES = "Try a larger C, a smaller epsilon, or another kernel."
_ONE_ANSWER = f"The model predicts the same class for every training row. {_REMEDY_FOR_CLASSES}"
_NARROW = (
    "Nearly every row is a support vector, because gamma is too large for the scale of the "
    "features: the model recalls its training rows, and is constant away from them. Standardise "
    "the features, or lower gamma."
)
_WIDE = (
    "Nearly every row is a support vector, because gamma is too small for the scale of the "
    "features: the kernel can hardly tell the rows apart. Standardise the features, or raise gamma."
)


class Usefulness(NamedTuple):
    """Whether w = 0 but for rounding, and what to tell the user."""

    constant: bool
    notes: tuple[str, ...]


def usefulness(instance: Form, verdict: Judgement, support: Support, b: float) -> Usefulness:
    """Judge an optimal model by its scores on the training rows."""
    notes = _on_gamma(instance, support)
    if instance.offset_cost:  # One class: every row may well score 0, on the boundary.
        return Usefulness(False, notes)
    scores = _training_scores(instance, verdict)
    if instance.constraints is None and _is_constant(instance, verdict, scores, b):
        remedy = _REMEDY_FOR_VALUES if instance.regression else _REMEDY_FOR_CLASSES
        return Usefulness(True, (_CONSTANT + remedy, *notes))
    if not instance.regression and (scores.min() > 0 or scores.max() < 0):
        notes = (_ONE_ANSWER, *notes)
    return Usefulness(False, notes)


def on_kernel_defects(instance: Form, classifier: Classifier) -> Iterator[str]:
    """What the bounds assume of the user's kernel, and any change that was made to it."""
    defects = instance.defects
    if defects.sampled:
        yield (
            "The bounds assume that the kernel matrix is positive semidefinite"
            f"{' where Σα = 0' if defects.conditional else ''}. It is too large to factorise, and "
            "a search of all its entries found no sign that it is not."
        )
    if defects.raised:
        moved = defects.raised * np.abs(instance.merge_copies(classifier.coefficients)).max()
        yield (
            "The rounding of its digits made the kernel matrix indefinite, so "
            f"{defects.raised:.3g} was added to its diagonal. The bounds are for that matrix, on "
            f"which a training row's score differs by at most {moved:.2g}."
        )


def _training_scores(instance: Form, verdict: Judgement) -> Floats:
    """f(x) for each term that has a cost."""
    margins = verdict.margins.values + instance.shifts
    if instance.has_level:
        margins = margins - verdict.classifier.level(instance)
    return np.asarray((instance.y * margins)[instance.costs > 0])


def _is_constant(instance: Form, verdict: Judgement, scores: Floats, b: float) -> bool:
    """Whether the scores differ by no more than the rounding of the sums that make them."""
    size = 1.0 if instance.targets is None else float(np.abs(instance.targets).max())
    spread = np.ptp(scores)
    if spread > 1e-10 * max(size, abs(b)):
        return False
    terms = np.abs(verdict.multipliers[: instance.n]).sum() * np.abs(instance.diagonal).max()
    own_size = size if instance.regression else 0.0
    return bool(spread <= 1e-14 * max(terms, abs(b), own_size))


def _on_gamma(instance: Form, support: Support) -> tuple[str, ...]:
    """A note if nearly all rows are support vectors, and the kernel's values show why."""
    if not isinstance(instance.kernel, RBF | Laplacian):
        return ()
    rows = np.flatnonzero(instance.costs[: instance.n_samples])
    if len(rows) < _FEWEST_ROWS or len(support) < _NEARLY_ALL * len(rows):
        return ()
    values = instance.gram().block(sample(rows, _ROWS_TRIED), rows)
    # A row and its copies have the value 1, whatever gamma is.
    nearest = np.where(values < 1 - 1e-6, values, 0.0).max(axis=1)
    if np.median(values) > _ALIKE:
        # A thin tube or a large ν makes every row a support vector with any gamma.
        return (_WIDE,) if not (instance.regression or instance.exact_costs) else ()
    return (_NARROW,) if np.median(nearest) < _UNRELATED else ()
