"""Keeping rows of weight 0 from affecting a solve.

Such a row has no part in the objective. But engines and error bounds take their scales from all the
rows, so a huge value in it can spoil both. Each such row is therefore replaced by a copy of a row
that counts. The objective is the same function as before, so the same certificate holds, and every
row keeps its position.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import Margins, measure
from convexsvm.engines.polish import polish
from convexsvm.kernels.functions import Precomputed
from convexsvm.numerics.arrays import column_magnitudes, take_rows
from convexsvm.problem.form import Form

_HARMLESS = 100  # Tuning: a factor by which weightless rows may exceed the others' sizes.


def with_stand_ins(form: Form) -> Form:
    """The form with its weightless rows replaced, or itself if they are harmless.

    A stored kernel matrix is always kept. The solves that share it read only the rows that count.
    So are the rows of a kernel problem with constraints, whose anchors have no weight either.
    """
    counts = form.costs > 0
    if counts.all() or form.points.stored_gram or form.n_anchors:
        return form
    rows = np.flatnonzero(counts)
    if isinstance(form.kernel, Precomputed):
        sizes = np.abs(form.diagonal).max(keepdims=True)
        usual = np.abs(form.diagonal[rows]).max(keepdims=True)
    else:
        sizes = form.column_magnitudes
        usual = column_magnitudes(take_rows(form.X, rows))
    if (sizes <= _HARMLESS * np.where(usual > 0, usual, usual.max())).all():
        return form
    sources = np.where(counts, np.arange(form.n), rows[0])
    return replace(form, points=form.points.take(sources))


def on_own_rows(form: Form, stand_in: Form, verdict: Verdict, tol: float) -> Verdict:
    """A verdict on `stand_in`, with the margins that the form's weightless rows have."""
    if stand_in is form:
        return verdict
    counts = form.costs > 0
    beta = verdict.classifier.coefficients
    if not form.linear and beta[~counts].any():  # These belong to the row that was copied.
        merged = np.where(counts, beta, 0.0)
        merged[np.argmax(counts)] += beta[~counts].sum()
        classifier = replace(verdict.classifier, coefficients=merged)
        verdict = polish(stand_in, classifier, verdict.multipliers, tol)
    judged, own = verdict.margins, measure(form, verdict.classifier)
    margins = Margins(
        np.where(counts, judged.values, own.values),
        np.where(counts, judged.error, own.error),
        np.where(counts, judged.resolution, own.resolution),
    )
    return replace(verdict, margins=margins)
