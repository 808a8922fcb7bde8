"""The two scales on which an objective and its multipliers are written, and the way between them.

    convention   soft margin              hard margin   a row's multiplier
    "textbook"   ½‖w‖² + CΣsᵢξᵢ           ½‖w‖²         aᵢ, between 0 and Csᵢ
    "mean"       λ‖w‖² + (1/S)Σsᵢξᵢ       ‖w‖²          μᵢ, between 0 and sᵢ/S

Both give the same model. Multiplying an objective by a number multiplies every multiplier by it, so
one ratio converts them all: 2λ, or 2 for a hard margin. For any penalty it is `Form.scale`.

A `Form`, and `alpha` on a solution, are on the textbook scale. A solution's `objective`,
`multipliers` and certificate are on the mean scale.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from convexsvm.errors import InputError

Convention = Literal["mean", "textbook"]
CONVENTIONS: tuple[Convention, ...] = ("textbook", "mean")


def checked_convention(convention: object) -> Convention:
    """A user's `convention=`, or an `InputError` that lists the choices."""
    for known in CONVENTIONS:
        if isinstance(convention, str) and convention == known:
            return known
    raise InputError(f'convention must be "mean" or "textbook", not {convention!r}.')


@dataclass(frozen=True)
class Scale:
    """A convention, for one problem.

    Attributes:
        convention: Its name, which is checked here.
        ratio: The mean objective divided by the textbook one. A `Fraction` keeps everything exact.
    """

    convention: Convention
    ratio: Any

    def __post_init__(self) -> None:
        checked_convention(self.convention)

    @property
    def textbook(self) -> bool:
        return self.convention == "textbook"

    @property
    def multiplier(self) -> str:
        """The letter of a row's multiplier."""
        return "a" if self.textbook else "μ"

    def from_textbook(self, value: Any) -> Any:
        """An objective, a cost or a multiplier of the textbook scale, on this one."""
        return value if self.textbook else value * self.ratio

    def from_mean(self, value: Any) -> Any:
        """One of the mean scale, on this one."""
        return value / self.ratio if self.textbook else value

    def to_textbook(self, value: Any) -> Any:
        """One of this scale, on the textbook's."""
        return value if self.textbook else value / self.ratio
