"""What the counterparts of LIBSVM's estimators share: a kernel, and support vectors."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from convexsvm.common import checks
from convexsvm.errors import InputError
from convexsvm.estimators import settings
from convexsvm.estimators.base import BaseSVM, machine_of
from convexsvm.estimators.posing import ModelConstraints
from convexsvm.estimators.row_blocks import in_row_blocks
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, read_only
from convexsvm.pipeline.options import Options
from convexsvm.problem.inputs import shifted
from convexsvm.problem.kernels.functions import Kernel, Linear, Precomputed


@dataclass(kw_only=True, eq=False, repr=False)
class KernelSVM(BaseSVM):
    """An estimator with a kernel. A function on objects is solved as its precomputed matrix."""

    kernel: Any = "rbf"
    degree: int = 3
    coef0: float = 0.0
    cache_size: float = 200

    def _training_rows(self, X: Any) -> Any:
        """X, or its kernel matrix if it holds objects that only the kernel function can read."""
        self._objects = None
        if not settings.is_function(self.kernel) or settings.holds_numbers(X):
            return X
        self._objects = _Objects(copy.copy(X), settings.frozen(self.kernel))
        return self._objects.kernel_values(X)

    def _kernel(self, gamma: float | None) -> Kernel:
        if self._objects:
            return Precomputed()
        return settings.kernel_object(self.kernel, gamma, self.degree, self.coef0)

    def _gamma_and_kernel(self, X: Matrix, weights: Floats) -> tuple[float | None, Kernel]:
        """For an estimator that is given its gamma, as all are but the cross-validated one."""
        self._check_kernel_parameters()
        has_gamma = settings.has_gamma(self.kernel)
        gamma = settings.gamma_value(self.gamma, X, weights) if has_gamma else None
        return gamma, self._kernel(gamma)

    def _check_kernel_parameters(self) -> None:
        settings.check_gamma(self.gamma)
        if isinstance(self.kernel, Kernel) and self.gamma != "scale":
            raise InputError(f"{self.kernel!r} has its own settings. Leave out gamma.")
        if self.shrinking not in (False, True):
            raise InputError(f"shrinking must be True or False, not {self.shrinking!r}.")

    def _constraints(self, X: Matrix, scale: float = 1.0) -> ModelConstraints | None:
        constraints = ModelConstraints.of(self, X, scale=scale)
        if constraints and self._objects:
            return replace(constraints, read=self._objects.kernel_values)
        return constraints

    def _options(self, kernel: Kernel) -> Options:
        memory = checks.number("cache_size", self.cache_size)
        if isinstance(kernel, Linear):  # cache_size is about kernel values, and this stores none.
            memory = max(memory, Options.memory_mb)
        return self._solving(settings.iteration_cap(self.max_iter), memory)

    def _describe(self, X: Matrix, gamma: float | None) -> None:
        """Set the fitted attributes that are about the rows and the kernel."""
        self.gamma_ = gamma
        self.shape_fit_ = X.shape
        if self._objects:
            self.shape_fit_ = getattr(self._objects.rows, "shape", X.shape[:1])
            del self.n_features_in_

    def _scores(self, X: Any, then: Callable[[Floats], Any] = np.asarray) -> NDArray[Any]:
        objects = getattr(self, "_objects", None)
        if not objects:
            return super()._scores(X, then)
        require_sequence(X)
        scorer = machine_of(self).scorer
        return in_row_blocks(
            lambda part: then(scorer.scores(objects.kernel_values(part))), X, scorer
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel in ("precomputed", Precomputed())
        return tags

    def _whole_numbers(self, name: str) -> Any:
        values = machine_of(self).per_row(name)
        return values if checks.is_lazy(values) else values.astype(np.int32)

    @property
    def support_(self) -> Any:
        """The support vectors' row numbers. A classifier's go class by class."""
        return self._whole_numbers("support")

    @property
    def n_support_(self) -> Any:
        """How many support vectors there are, in each class if there are classes."""
        return self._whole_numbers("class_sizes")

    @property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` names. It is empty for a precomputed kernel."""
        machine = machine_of(self)
        scorer = machine.functions
        if isinstance(scorer.kernel, Precomputed):
            return np.empty((0, 0))
        if scorer.landmarks is not None:  # The rows that constraints score come after these.
            rows = scorer.landmarks[: len(machine.per_row("support"))]
        elif self._solved is not None:
            rows = self._solved.batch.form.X[machine.support]
        else:
            return machine.per_row("support_vectors")
        return self._like_the_rows(shifted(rows, scorer.centre))

    @property
    def dual_coef_(self) -> Matrix:
        """Signed α, in scikit-learn's layout. One-against-rest has a row for each class."""
        return self._like_the_rows(machine_of(self).per_row("dual_coefficients"))

    @property
    def coef_(self) -> Matrix:
        """Each problem's w as a row, for the linear kernel."""
        if machine_of(self).scorer.landmarks is not None:
            raise AttributeError("coef_ is only available with the linear kernel.")
        return self._like_the_rows(self._machine.scorer.coefficients)

    @property
    def intercept_(self) -> Floats:
        """Each problem's b."""
        return read_only(machine_of(self).intercepts)


@dataclass(frozen=True, eq=False)
class _Objects:
    """Training rows that are not numbers, such as strings, and the kernel function on them."""

    rows: Any
    function: Any
    kept: Mask | None = None
    """Which of the training rows these are, if not all."""

    def only(self, rows: Indices) -> _Objects:
        """Keep these training rows. The kernel values against the others will be given as 0."""
        if self.kept is not None or len(rows) == len(self.rows):
            return self
        kept = np.zeros(len(self.rows), bool)
        kept[rows] = True
        return _Objects(_safe_indexing(self.rows, np.flatnonzero(kept)), self.function, kept)

    def kernel_values(self, X: Any) -> Any:
        """Shape (len(X), training rows)."""
        require_sequence(X)
        if self.kept is None:
            return self._against_rows(X)
        values = np.zeros((len(X), len(self.kept)))
        if self.kept.any():
            values[:, self.kept] = self._against_rows(X)
        return values

    def _against_rows(self, X: Any) -> Any:
        values = self.function(X, self.rows)
        values = values.toarray() if hasattr(values, "toarray") else np.array(values)
        if values.shape != (len(X), len(self.rows)):
            raise InputError(
                f"The kernel function returned shape {values.shape} for {len(X)} and "
                f"{len(self.rows)} objects. It must return k(a, b) for every pair of them."
            )
        checks.finite(values, "The kernel function's result")
        return values


def require_sequence(X: Any) -> None:
    """Refuse an X of objects that has no rows to count."""
    if not hasattr(X, "__len__") or isinstance(X, str | bytes):
        raise InputError(f"X must be a sequence with an entry for each row, not {X!r:.60}.")
