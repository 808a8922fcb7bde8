"""The package's errors and its one warning."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convexsvm.numerics.arrays import Floats


class ConvexSVMError(Exception):
    """The base of every error that convexsvm raises."""


class InputError(ConvexSVMError, ValueError):
    """Data or options that do not make a valid request."""


@dataclass(frozen=True)
class Evidence:
    """The exact proof behind an error that says that no model is feasible.

    Attributes:
        multipliers: Fractions by position, for the rows and then the constraints, that cancel.
        problem: The problem that they are for, once the solve has attached it.
    """

    multipliers: dict[int, Fraction]
    problem: Any = None


class _InfeasibleError(ConvexSVMError):
    _evidence: Evidence | None = None


class InfeasibleConstraintsError(_InfeasibleError):
    """No model meets the user's constraints. For affine ones this is proven exactly."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self.args  # The evidence holds the problem, which may not pickle.


class NotAttainedError(ConvexSVMError):
    """The objective keeps falling as w grows, so no model is optimal.

    It rests on an exact test, which is not made under your own penalty or under constraints that
    are not affine.
    """


class NoTrainingDataError(ConvexSVMError, AttributeError):
    """A model that was loaded from a file was asked for something that needs its training rows."""


class NotSeparableError(_InfeasibleError):
    """A hard margin was asked of classes that no hyperplane separates.

    It is raised only after an exact test in fractions:

    - For the linear kernel, or a polynomial with up to 2,000 monomials, the classes' weighted means
      must be equal in every feature.
    - For an RBF or Laplacian kernel, one point must have both labels.
    - For a precomputed or callable one, the squared distance between the means must not be
      positive. Each eigenvalue of the witness rows' matrix must be rounding error or else above
      10⁻⁶ of the largest. `margin_bound` must be below 10⁻⁴, and below 10⁻⁴ of the points' spread.

    Attributes:
        witness: One weight u ≥ 0 per row, with Σuᵢyᵢφ(xᵢ) = 0 to rounding. The weights sum to 1
            within each class, or over all rows if there is no intercept.
            It is the rounding of weights that cancel exactly, which `prove` writes out.
        margin_bound: No margin exceeds this. It is 0, except for a precomputed or callable kernel,
            whose own rounding can hide a margin this small.
    """

    def __init__(self, witness: Floats, margin_bound: float, classes: str = "The classes") -> None:
        finding = "have no margin that the kernel matrix's rounding leaves visible"
        super().__init__(
            f"{classes} {finding if margin_bound else 'are not separable'}: "
            f"a witness on {int((witness > 0).sum())} rows proves "
            f"that no margin exceeds {margin_bound:.3g}. Use a soft margin, or a richer kernel."
        )
        self.witness = witness
        self.margin_bound = margin_bound
        self._classes = classes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.witness, self.margin_bound, self._classes)


class ConvergenceWarning(UserWarning):
    """A solve ended without a proof of optimality."""


class MissingExtraError(InputError, ImportError):
    """A library is missing, and the message says how to install it."""


def require(extra: str, module: str, purpose: str) -> Any:
    """Import a module that the extra installs. `purpose` is what needs it, such as "Drawing"."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise MissingExtraError(
            f"{purpose} needs {package}. Run: pip install {package}, or in your clone of "
            f'convexsvm: pip install ".[{extra}]"'
        ) from None
