"""Which programs exist, which problems each can take, and the two scales on which they are written.

    convention   soft margin              hard margin   a row's multiplier
    "textbook"   ½‖w‖² + CΣsᵢξᵢ           ½‖w‖²         aᵢ, between 0 and Csᵢ
    "mean"       λ‖w‖² + (1/S)Σsᵢξᵢ       ‖w‖²          μᵢ, between 0 and sᵢ/S

Both give the same model. Multiplying an objective by a number multiplies every multiplier by it, so
one ratio converts them all: 2λ, or 2 for a hard margin. For any penalty it is `Form.scale`.

A `Form`, and `alpha` on a solution, are on the textbook scale. A solution's `objective`,
`multipliers` and certificate are on the mean scale. Nothing here needs CVXPY.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import stored_entries
from convexsvm.problem.form import Form
from convexsvm.problem.losses import defines
from convexsvm.problem.penalties import is_ridge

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


# The programs, which a user names with `form=`


HARD_PROGRAMS = ("max_margin", "min_norm", "alpha", "dual", "hulls")
SOFT_PROGRAMS = ("slack", "hinge", "alpha", "dual")
WITH_ANY_PENALTY = ("slack", "hinge", "min_norm")
"""The programs in w, which take any penalty. The rest are derived for ‖w‖²."""

# Tuning: these estimate a program's memory, and so decide only whether it is refused.
BYTES_PER_ENTRY = 200  # CVXPY and a solver together hold this much per entry of the data.
ENTRIES_PER_ROW = 10  # A row's own variables and constraints take as much as so many entries.


def _refusal(form: Form, name: str) -> str | None:
    """Why the program cannot express the problem, or None if it can."""
    loss = form.loss
    if name not in (HARD_PROGRAMS if form.hard else SOFT_PROGRAMS):
        return f"is for a {'soft' if form.hard else 'hard'} margin"
    has_scores = name in WITH_ANY_PENALTY or (name == "alpha" and not form.linear)
    if form.constraints is not None and not has_scores:
        return "cannot take constraints"
    if name not in WITH_ANY_PENALTY and not is_ridge(form.penalty):
        return 'needs the "l2" penalty'
    if name == "slack" and loss.corner is None:
        return f"needs a loss that is 0 beyond a corner, unlike {loss}"
    needs = ("subgradient", "conjugate_expression") if name == "dual" else ("expression",)
    return None if defines(loss, *needs) else f"needs {loss} to define `{needs[-1]}`"


def forms_for(form: Form) -> list[str]:
    """The names of the programs that can express the problem."""
    names = HARD_PROGRAMS if form.hard else SOFT_PROGRAMS
    return [name for name in names if _refusal(form, name) is None]


def default_form(form: Form) -> str:
    """The program to use when none is named: one in α for a kernel with no constraints."""
    in_w = form.linear or form.constraints is not None
    preferred = ["min_norm", "slack", "hinge"] if in_w else ["dual", "alpha"]
    able = [name for name in preferred if _refusal(form, name) is None]
    return able[0] if able else check_form(form, preferred[-1])


def check_form(form: Form, name: object) -> str:
    """Check a user's `form=`, which is the name of a program, and return it."""
    names = forms_for(form)
    if isinstance(name, str) and name in names:
        return name
    reason = f"Unknown form {name!r}"
    if name in HARD_PROGRAMS + SOFT_PROGRAMS:
        reason = f"The {name!r} form {_refusal(form, str(name))}"
    choices = ", ".join(map(repr, names)) or 'solver="newton", with no form'
    raise InputError(f"{reason}. This problem can use: {choices}.")


def size_refusal(form: Form, name: str, memory: float) -> str | None:
    """Why the program is too large to build, or None if it fits."""
    rows = form.n_samples + form.n_anchors
    if name == "alpha":
        entries = form.n * rows + rows**2
    elif form.linear:
        entries = stored_entries(form.X) + ENTRIES_PER_ROW * form.n
    else:
        entries = (rows if name == "dual" else form.n) * rows
    if entries * BYTES_PER_ENTRY <= memory:
        return None
    return (
        f"the {name!r} form needs about {entries * BYTES_PER_ENTRY / 1e6:,.3g} MB of memory, and "
        f"memory_mb is {memory / 1e6:,g}"
    )
