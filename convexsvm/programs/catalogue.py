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


HARD_FORMS = ("max_margin", "min_norm", "alpha", "dual", "hulls")
SOFT_FORMS = ("slack", "hinge", "alpha", "dual")
FORMS_WITH_ANY_PENALTY = ("slack", "hinge", "min_norm")
"""The forms in w, which take any penalty. The rest are derived for ‖w‖²."""

# Tuning: these estimate a program's memory, and so decide only whether it is refused.
BYTES_PER_ENTRY = 200  # CVXPY and a solver together hold this much per entry of the data.
ENTRIES_PER_ROW = 10  # A row's own variables and constraints take as much as so many entries.


def _refusal(posed: Form, form: str) -> str | None:
    """Why the form cannot express the problem, or None if it can."""
    loss = posed.loss
    if form not in (HARD_FORMS if posed.hard else SOFT_FORMS):
        return f"is for a {'soft' if posed.hard else 'hard'} margin"
    has_scores = form in FORMS_WITH_ANY_PENALTY or (form == "alpha" and not posed.linear)
    if posed.constraints is not None and not has_scores:
        return "cannot take constraints"
    if form not in FORMS_WITH_ANY_PENALTY and not is_ridge(posed.penalty):
        return 'needs the "l2" penalty'
    if form == "slack" and loss.corner is None:
        return f"needs a loss that is 0 beyond a corner, unlike {loss}"
    needs = ("subgradient", "conjugate_expression") if form == "dual" else ("expression",)
    return None if defines(loss, *needs) else f"needs {loss} to define `{needs[-1]}`"


def forms_for(posed: Form) -> list[str]:
    """The names of the forms that can express the problem."""
    forms = HARD_FORMS if posed.hard else SOFT_FORMS
    return [form for form in forms if _refusal(posed, form) is None]


def default_form(posed: Form) -> str:
    """The form to use when none is named: one in α for a kernel with no constraints."""
    in_w = posed.linear or posed.constraints is not None
    preferred = ["min_norm", "slack", "hinge"] if in_w else ["dual", "alpha"]
    able = [form for form in preferred if _refusal(posed, form) is None]
    return able[0] if able else check_form(posed, preferred[-1])


def check_form(posed: Form, form: object) -> str:
    """Return the form's name, or raise `InputError` with the forms that the problem can use."""
    forms = forms_for(posed)
    if isinstance(form, str) and form in forms:
        return form
    reason = f"Unknown form {form!r}"
    if form in HARD_FORMS + SOFT_FORMS:
        reason = f"The {form!r} form {_refusal(posed, str(form))}"
    choices = ", ".join(map(repr, forms)) or 'solver="newton", with no form'
    raise InputError(f"{reason}. This problem can use: {choices}.")


def size_refusal(posed: Form, form: str, memory: float) -> str | None:
    """Why the form is too large to build, or None if it fits."""
    rows = posed.n_samples + posed.n_anchors
    if form == "alpha":
        entries = posed.n * rows + rows**2
    elif posed.linear:
        entries = stored_entries(posed.X) + ENTRIES_PER_ROW * posed.n
    else:
        entries = (rows if form == "dual" else posed.n) * rows
    if entries * BYTES_PER_ENTRY <= memory:
        return None
    return (
        f"the {form!r} form needs about {entries * BYTES_PER_ENTRY / 1e6:,.3g} MB of memory, and "
        f"memory_mb is {memory / 1e6:,g}"
    )
