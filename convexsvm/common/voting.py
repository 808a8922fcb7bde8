"""From the binary problems' scores to one number for each class."""

import math

import numpy as np

from convexsvm.numerics.arrays import Floats, Mask, slices
from convexsvm.numerics.jit import compiled

_TINY = np.finfo(float).tiny  # A probability has a logarithm.


@compiled
def votes(first_wins: Mask, n_classes: int) -> Floats:
    """How many pairs each class wins."""
    counts = np.zeros((len(first_wins), n_classes))
    for row in range(len(first_wins)):
        pair = 0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                counts[row, first if first_wins[row, pair] else second] += 1
                pair += 1
    return counts


@compiled
def votes_with_ties_broken(scores: Floats, n_classes: int) -> Floats:
    """SVC's "ovr" shape: the summed scores add less than a third of a vote.

    As in SVC, a score of 0 counts for the first class here, though in a plain vote it does not.
    """
    merits = np.zeros((len(scores), n_classes))
    for row in range(len(scores)):
        pair, sums = 0, np.zeros(n_classes)
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                score = scores[row, pair]
                merits[row, first if score >= 0 else second] += 1
                sums[first] += score
                sums[second] -= score
                pair += 1
        for label in range(n_classes):
            merits[row, label] += sums[label] / (3 * (abs(sums[label]) + 1))
    return merits


def coupled(log_odds: Floats, n_classes: int) -> Floats:
    """The p that minimises Σ(rⱼᵢpᵢ − rᵢⱼpⱼ)², where rᵢⱼ is P(i | i or j), as LIBSVM defines it."""
    probabilities = np.empty((len(log_odds), n_classes))
    for part in slices(len(log_odds), 1 + 2**20 // n_classes**2):
        forms = _coupling_forms(log_odds[part], n_classes)
        probabilities[part] = np.linalg.solve(forms, np.ones((n_classes, 1)))[..., 0]
    probabilities = np.maximum(probabilities, _TINY)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))


@compiled
def _coupling_forms(log_odds: Floats, n_classes: int) -> Floats:
    """Each row's sum of squares as a matrix, with 1 added to every entry.

    On Σp = 1 that changes no minimiser, and it makes the matrix definite.
    """
    forms = np.ones((len(log_odds), n_classes, n_classes))
    for row in range(len(log_odds)):
        pair = 0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                odds = math.exp(-abs(log_odds[row, pair]))
                likelier, other = 1 / (1 + odds), odds / (1 + odds)
                wins, loses = (likelier, other) if log_odds[row, pair] > 0 else (other, likelier)
                forms[row, first, first] += loses * loses
                forms[row, second, second] += wins * wins
                forms[row, first, second] = forms[row, second, first] = 1 - wins * loses
                pair += 1
    return forms
