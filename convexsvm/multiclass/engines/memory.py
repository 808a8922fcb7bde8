"""The memory that a solve needs before any preconditioner, in bytes.

It is counted in copies of Θ, and in arrays with a number for each row and class.
"""

from convexsvm.engines.base import Run
from convexsvm.multiclass.problem import MulticlassForm

ALWAYS_ALLOWED = 5e6  # The workspace that no budget covers.


def newton_memory(form: MulticlassForm) -> float:
    """What Newton steps on Θ hold at once."""
    return _memory(form, thetas=12, scores=14)


def least_memory(form: MulticlassForm) -> float:
    """What the result and its certificate hold at once. Coordinate descent needs no more."""
    return _memory(form, thetas=1, scores=9)


def fits(needed: float, run: Run) -> bool:
    """Whether the budget allows so many bytes."""
    return needed <= max(run.memory, ALWAYS_ALLOWED)


def _memory(form: MulticlassForm, *, thetas: int, scores: int) -> float:
    size, classes = form.shape
    return 8.0 * classes * (thetas * size + scores * len(form.shares))
