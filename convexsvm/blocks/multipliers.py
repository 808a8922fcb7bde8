"""Rules from which a worker computes its rows' multipliers, so that none is stored or sent."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from convexsvm.engines.general_newton import smoothing
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.numerics.products import margins_at
from convexsvm.problem.form import Form

# Tuning: the certificate would show the harm of a wrong choice.
ON_MARGIN = 1e-6  # A row whose margin is this close to 1 may be free.


class Rule(Protocol):
    """A small description of all the multipliers, which can be sent to every worker."""

    def __call__(self, block: Form) -> Floats:
        """Each row's multiplier, within its bounds."""


@dataclass(frozen=True, eq=False)
class Update:
    """One update a ← a⁺ of the augmented Lagrangian method.

    Attributes:
        theta: Where the Newton steps ended.
        last_step: The step that was then taken in full, or 0. Its effect on a⁺ is predicted.
        width: That over which the hinge's corner was rounded.
    """

    theta: Floats
    last_step: Floats
    width: float


@dataclass(frozen=True, eq=False)
class AfterUpdates:
    """The multipliers that these updates give, starting from a = c/2."""

    updates: tuple[Update, ...] = ()

    def __call__(self, block: Form) -> Floats:
        a = block.costs / 2
        for update in self.updates:
            margins = margins_at(block.X, block.y, update.theta)
            sigmas = block.costs / update.width
            a, curvatures = smoothing.multipliers_and_curvatures(block, margins, a, sigmas)
            if update.last_step.any():
                rates = margins_at(block.X, block.y, update.last_step)
                a = smoothing.after_step(block, a, curvatures, rates)
        return a


def fingerprints(block: Form, rows: Indices) -> Floats:
    """A number that is the same for copies of a row and its label, in whatever block they lie.

    Should different rows share one, the certificate would show the harm.
    """
    weights = np.random.default_rng(0).uniform(1.0, 2.0, block.d)
    weights /= np.maximum(block.column_magnitudes, 1e-300)
    return np.asarray(compensated.row_products(block.X, rows, weights) + np.pi * block.y[rows])


@dataclass(frozen=True, eq=False)
class ByRole:
    """The multipliers that complementarity gives at θ: c if the margin is below 1, and 0 if above.

    A row on the margin has the listed fraction of its cost c.
    """

    theta: Floats
    keys: Floats
    """The fingerprints of the rows on the margin, in ascending order."""
    fractions: Floats

    def __call__(self, block: Form) -> Floats:
        excess = margins_at(block.X, block.y, self.theta) - 1
        fractions = np.where(excess < 0, 1.0, 0.0)
        if len(self.keys):
            rows = np.flatnonzero(np.abs(excess) <= ON_MARGIN)
            keys = fingerprints(block, rows)
            places = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
            listed = self.keys[places] == keys
            fractions[rows[listed]] = self.fractions[places[listed]]
        return np.asarray(fractions * block.costs)


@dataclass(frozen=True, eq=False)
class Balanced:
    """Another rule's multipliers, with those of the class `sign` shrunk so that Σα = 0."""

    rule: Rule
    sign: float
    factor: float

    def __call__(self, block: Form) -> Floats:
        return np.asarray(self.rule(block) * np.where(block.y == self.sign, self.factor, 1.0))
