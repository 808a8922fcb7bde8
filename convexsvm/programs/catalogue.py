"""Which forms exist, and which problems each can take. This does not need CVXPY."""

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import stored_entries
from convexsvm.problem.form import Form
from convexsvm.problem.losses import defines
from convexsvm.problem.penalties import is_ridge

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
