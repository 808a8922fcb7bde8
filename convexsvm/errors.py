"""The package's errors and its one warning."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convexsvm.numerics.arrays import Floats


class ConvexSVMError(Exception):
    """The base of every error that convexsvm raises."""


class InputError(ConvexSVMError, ValueError):
    """Data or options that do not make a valid request."""


class InfeasibleConstraintsError(ConvexSVMError):
    """No model meets the user's constraints."""


class NotAttainedError(ConvexSVMError):
    """The objective keeps falling as w grows, so no model is optimal."""


class NoTrainingDataError(ConvexSVMError, AttributeError):
    """A model that was loaded from a file was asked for something that needs its training rows."""


class NotSeparableError(ConvexSVMError):
    """A hard margin was asked of classes that no hyperplane separates.

    Attributes:
        witness: One weight u ≥ 0 per row, with Σuᵢyᵢφ(xᵢ) = 0 to rounding. The weights sum to 1
            within each class, or over all rows if there is no intercept.
        margin_bound: What the witness proves in floating point: no margin exceeds this.
    """

    def __init__(self, witness: Floats, margin_bound: float, classes: str = "The classes") -> None:
        super().__init__(
            f"{classes} are not separable: a witness on {int((witness > 0).sum())} rows proves "
            f"that no margin exceeds {margin_bound:.3g}. Use a soft margin, or a richer kernel."
        )
        self.witness = witness
        self.margin_bound = margin_bound
        self._classes = classes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.witness, self.margin_bound, self._classes)


class ConvergenceWarning(UserWarning):
    """A solve ended without a proof of optimality."""
