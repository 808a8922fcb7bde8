"""From the binary problems' scores to one number for each class."""

import numpy as np
from scipy import sparse
from scipy.special import expit

from convexsvm.numerics.arrays import Floats, Mask, slices
from convexsvm.numerics.jit import compiled


def _tally(values: Floats, n_classes: int) -> Floats:
    """Add each pair's value to its first class, and take it from its second."""
    sides = np.column_stack(np.triu_indices(n_classes, 1))
    pairs = values.shape[1]
    entries = np.tile([1.0, -1.0], pairs), sides.ravel(), 2 * np.arange(pairs + 1)
    return np.asarray(values @ sparse.csr_array(entries, (pairs, n_classes)))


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


def votes_with_ties_broken(scores: Floats, n_classes: int) -> Floats:
    """SVC's "ovr" shape: the summed scores add less than a third of a vote.

    As in SVC, a score of 0 counts for the first class here, though in a plain vote it does not.
    """
    confidence = _tally(scores, n_classes)
    return np.asarray(votes(scores >= 0, n_classes) + confidence / (3 * (np.abs(confidence) + 1)))


def coupled(log_odds: Floats, n_classes: int) -> Floats:
    """The p that minimises Σ(rⱼᵢpᵢ − rᵢⱼpⱼ)², where rᵢⱼ is P(i | i or j), as LIBSVM defines it."""
    first, second = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    probabilities = np.empty((len(log_odds), n_classes))
    for part in slices(len(log_odds), 1 + 2**20 // n_classes**2):
        r = np.zeros((part.stop - part.start, n_classes, n_classes))
        r[:, first, second] = expit(log_odds[part])
        r[:, second, first] = expit(-log_odds[part])
        form = -r * r.transpose(0, 2, 1)
        form[:, diagonal, diagonal] = np.square(r).sum(axis=1)
        # On Σp = 1, adding 1 to every entry changes no minimiser, and it makes the form definite.
        probabilities[part] = np.linalg.solve(form + 1, np.ones((n_classes, 1)))[..., 0]
    probabilities = np.maximum(probabilities, np.finfo(float).tiny)
    return np.asarray(probabilities / probabilities.sum(axis=1, keepdims=True))
