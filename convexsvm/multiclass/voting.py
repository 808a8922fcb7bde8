"""From the binary problems' scores to one number for each class."""

import math

import numpy as np

from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.numerics.cholesky import factorise_in_place, solve_lower, solve_upper
from convexsvm.numerics.jit import compiled, vectorised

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


@vectorised
def coupled(log_odds: Floats, n_classes: int) -> Floats:
    """The p that minimises Σ(rⱼᵢpᵢ − rᵢⱼpⱼ)², where rᵢⱼ is P(i | i or j), as LIBSVM defines it.

    Write that as pᵀQp, and add 1 to every entry of Q. On Σp = 1 this changes no minimiser, and it
    makes Q definite. Then p is the solution of Qp = 1, divided by its sum.
    """
    probabilities, Q = np.empty((len(log_odds), n_classes)), np.empty((n_classes, n_classes))
    for row in range(len(log_odds)):
        pair, p = 0, probabilities[row]
        for label in range(n_classes):
            Q[label, label] = p[label] = 1.0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                odds = math.exp(-abs(log_odds[row, pair]))
                likelier, other = 1 / (1 + odds), odds / (1 + odds)
                wins, loses = (likelier, other) if log_odds[row, pair] > 0 else (other, likelier)
                Q[first, first] += loses * loses
                Q[second, second] += wins * wins
                Q[first, second] = 1 - wins * loses
                pair += 1
        factorise_in_place(Q, n_classes)
        solve_lower(Q, n_classes, p)
        solve_upper(Q, n_classes, p)
        total = 0.0
        for label in range(n_classes):
            p[label] = max(p[label], _TINY)
            total += p[label]
        for label in range(n_classes):
            p[label] /= total
    return probabilities
