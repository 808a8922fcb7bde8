"""A problem as the engines and the certificate see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from convexsvm.model.constraints import AffineRows, Constraints
from convexsvm.model.gram import Gram
from convexsvm.model.kernels import Kernel, Linear
from convexsvm.model.losses import Hinge, Loss
from convexsvm.model.penalties import L2, Penalty
from convexsvm.numerics.arrays import Floats, Indices, Matrix, column_magnitudes
from convexsvm.numerics.duplicates import first_copies


@dataclass(frozen=True, eq=False)
class Instance:
    """minimise ½‖w‖² + Σ costs[i]·ℓ(mᵢ), on LIBSVM's scale.

    The user's objective is 2·lam times this. A hard margin has infinite costs and lam = 1.
    """

    X: Matrix
    """The user's rows less `centre`, with no rounding."""
    centre: Floats
    y: Floats
    costs: Floats
    lam: float
    intercept: bool
    kernel: Kernel = field(default_factory=Linear)
    loss: Loss = field(default_factory=Hinge)
    penalty: Penalty = field(default_factory=L2)
    constraints: Constraints | None = None
    assumes_psd: bool = False

    @property
    def n(self) -> int:
        return len(self.y)

    @property
    def d(self) -> int:
        return int(self.X.shape[1])

    @property
    def hard(self) -> bool:
        return bool(self.costs[0] == np.inf)

    @property
    def linear(self) -> bool:
        return isinstance(self.kernel, Linear)

    @property
    def certifiable(self) -> bool:
        return self.constraints is None or self.constraints.affine is not None

    @cached_property
    def affine(self) -> AffineRows:
        """The user's constraints, if they are all affine, and otherwise no rows."""
        rows = self.constraints.affine if self.constraints else None
        return AffineRows.none(self.d) if rows is None else rows

    @cached_property
    def column_magnitudes(self) -> Floats:
        return column_magnitudes(self.X)

    @cached_property
    def diagonal(self) -> Floats:
        return self.kernel.diagonal(self.X)

    def gram(self) -> Gram:
        return self.kernel.gram(self.X, self.kernel.landmarks(self.X))

    def full_gram(self) -> Floats:
        """The whole kernel matrix, exactly symmetric."""
        everything = np.arange(self.n)
        K = self.gram().block(everything, everything)
        return np.asarray((K + K.T) / 2)

    @cached_property
    def originals(self) -> Indices:
        """For each row, the one row that stands for all rows with the same features."""
        return first_copies(self.X)

    def merge_copies(self, weights: Floats) -> Floats:
        """Weights on rows, with those of copies moved onto their original."""
        return np.bincount(self.originals, weights, self.n)
