"""The hyperplane to return when a hard-margin solve stops before any separates the classes.

Every such hyperplane has an infinite objective, so the certificate cannot choose among them.
"""

from __future__ import annotations

import numpy as np

from convexsvm.certificate.judge import Verdict, rejudged
from convexsvm.certificate.margins import measure
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

_ROWS_PER_CLASS = 32  # Tuning: the time has run out, so a class's mean comes from a sample.


def errors_of(form: Form, verdict: Verdict) -> int:
    """How many rows the classifier fails to put on their own side. With w = 0 it is all."""
    if not verdict.classifier.coefficients.any():
        return len(verdict.margins.values)
    return int(np.count_nonzero(~(verdict.margins.values[form.training] > 0)))


def with_hyperplane(form: Form, verdict: Verdict, best: Verdict) -> Verdict:
    """The verdict's lower bound, with the classifier of `best`, or a first guess if that is 0."""
    classifier, margins = best.classifier, best.margins
    if not classifier.coefficients.any():
        classifier = _between_means(form)
        margins = measure(form, classifier)
    if classifier is verdict.classifier:
        return verdict
    return rejudged(form, verdict, classifier, margins)


def _between_means(form: Form) -> Classifier:
    """The hyperplane halfway between the two classes' means."""
    alpha = np.zeros(form.n)
    for sign in (1.0, -1.0):
        rows = np.flatnonzero(form.y[form.training] == sign)
        sample = rows[:: 1 + len(rows) // _ROWS_PER_CLASS]
        alpha[sample] = sign / max(len(sample), 1)
    rows = np.flatnonzero(alpha)
    scores = Classifier.from_alpha(form, alpha, 0.0).scores(form, form.X[rows])
    middle = float(np.abs(alpha[rows]) @ scores) / 2 if form.intercept else 0.0
    return Classifier.from_alpha(form, alpha, -middle)
