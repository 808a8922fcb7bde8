"""Which forms exist, and which problems each can take. This does not need CVXPY."""

from convexsvm.errors import InputError
from convexsvm.model.instance import Instance
from convexsvm.numerics.arrays import stored_entries

HARD_FORMS = ("max_margin", "min_norm", "alpha", "dual", "hulls")
SOFT_FORMS = ("slack", "hinge", "alpha", "dual")
_WITH_CONSTRAINTS = ("slack", "hinge", "min_norm")
_BYTES_PER_ENTRY = 200  # CVXPY and a solver together hold this much per entry of the data.


def forms_for(instance: Instance) -> list[str]:
    forms = HARD_FORMS if instance.hard else SOFT_FORMS
    return [form for form in forms if instance.constraints is None or form in _WITH_CONSTRAINTS]


def default_form(instance: Instance) -> str:
    if not instance.linear:
        return "dual"
    return "min_norm" if instance.hard else "slack"


def check_form(instance: Instance, form: object) -> str:
    forms = forms_for(instance)
    if isinstance(form, str) and form in forms:
        return form
    if form in (HARD_FORMS if instance.hard else SOFT_FORMS):
        reason = f"The {form!r} form cannot take constraints"
    elif form in HARD_FORMS + SOFT_FORMS:
        reason = f"The {form!r} form is for a {'soft' if instance.hard else 'hard'} margin"
    else:
        reason = f"Unknown form {form!r}"
    raise InputError(f"{reason}. This problem can use: {', '.join(map(repr, forms))}.")


def size_refusal(instance: Instance, form: str, memory: float) -> str | None:
    """Why the form is too large to build, or None if it fits."""
    if form == "alpha":
        entries = 2 * instance.n**2
    else:
        entries = stored_entries(instance.X) + 10 * instance.n if instance.linear else instance.n**2
    if entries * _BYTES_PER_ENTRY <= memory:
        return None
    return (
        f"the {form!r} form needs about {entries * _BYTES_PER_ENTRY / 1e6:,.3g} MB of memory, and "
        f"memory_mb is {memory / 1e6:,g}"
    )
