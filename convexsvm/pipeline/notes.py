"""What a user is told about a solution: its notes, and the warning if it is not certified.

Optimal is not the same as useful. A model may have learned nothing from its rows, its kernel may be
in doubt, or X @ w + b in floats may be worse than the model that was certified. Each gets a note.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from convexsvm.certificate import gap
from convexsvm.certificate.gap import Certificate, proven_gap, total_loss
from convexsvm.certificate.judge import Support, Verdict, nowhere_flat
from convexsvm.certificate.margins import measure
from convexsvm.certificate.primal_point import relative_violation
from convexsvm.display import sample
from convexsvm.kernels.functions import RBF, Laplacian
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import EPS, Floats
from convexsvm.numerics.products import product
from convexsvm.pipeline.driver import Status, is_success
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import RawResult
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.family import NuSVM, OneClass, RegressionSVM
from convexsvm.problem.form import Form
from convexsvm.problem.penalties import L2, UserPenalty
from convexsvm.problem.points import shifted
from convexsvm.problem.svm import HardSVM, Problem

NEAR = 1e-4
"""A solver has *reached* the optimum if its own answer has no larger error."""

# Tuning: these decide only whether there is a note.
_NEARLY_ALL = 0.9  # The share of rows that are support vectors.
_FEWEST_ROWS = 20
_ROWS_TRIED = 25
_UNRELATED = 0.05  # Kernel values, which are between 0 and 1.
_ALIKE = 0.99

_CONSTANT = "The model is constant: w = 0, so it predicts the same for every row. "
_REMEDY_FOR_CLASSES = "Try a larger C, another kernel, or weights that balance the classes."
_REMEDY_FOR_VALUES = "Try a larger C, a smaller epsilon, or another kernel."
_ONE_ANSWER = f"The model predicts the same class for every training row. {_REMEDY_FOR_CLASSES}"
_NARROW = (
    "Nearly every row is a support vector, because gamma is too large for the scale of the "
    "features: the model recalls its training rows, and is constant away from them. Standardise "
    "the features, or lower gamma."
)
_WIDE = (
    "Nearly every row is a support vector, because gamma is too small for the scale of the "
    "features: the kernel can hardly tell the rows apart. Standardise the features, or raise gamma."
)
ON_MONOMIALS = (
    "The model is held as coefficients of monomials. Scores rebuilt from alpha would lose too many "
    "digits, so use decision_function."
)


def notes_on(
    form: Form, classifier: Classifier, certificate: Certificate, status: Status
) -> tuple[str, ...]:
    """Plain statements of what is unusual about a solution."""
    notes = list(_on_kernel_defects(form, classifier))
    if nowhere_flat(form):
        notes.append("α is dense by nature: this loss is nowhere flat, so every row pulls on w.")
    if status == "optimal" and certificate.dual == 0:
        if classifier.coefficients.any():
            notes.append("The optimum is 0: this model has no loss, and others may have none too.")
        elif not form.regression:
            notes.append(
                "The optimum is 0, and w = 0 attains it: this loss does not reward any margin."
            )
    return tuple(notes)


def obstacle(form: Form) -> str:
    """Why a problem's dual is not known, as a clause."""
    if form.constraints is not None and form.constraints.obstacle:
        return form.constraints.obstacle
    if isinstance(form.penalty, UserPenalty):
        return "the penalty is a function of your own, whose conjugate is not known"
    return "the loss does not define both `subgradient` and `conjugate`"


class Usefulness(NamedTuple):
    """Whether w = 0 but for rounding, and what to tell the user."""

    constant: bool
    notes: tuple[str, ...]


def usefulness(form: Form, verdict: Verdict, support: Support, b: float) -> Usefulness:
    """Judge an optimal model by its scores on the training rows."""
    notes = _on_gamma(form, support)
    if form.q[-1]:  # One class: every row may well score 0, on the boundary.
        return Usefulness(False, notes)
    scores = _training_scores(form, verdict)
    if form.constraints is None and _is_constant(form, verdict, scores, b):
        remedy = _REMEDY_FOR_VALUES if form.regression else _REMEDY_FOR_CLASSES
        return Usefulness(True, (_CONSTANT + remedy, *notes))
    if not form.regression and (scores.min() > 0 or scores.max() < 0):
        notes = (_ONE_ANSWER, *notes)
    return Usefulness(False, notes)


def _on_kernel_defects(form: Form, classifier: Classifier) -> Iterator[str]:
    """What the bounds assume of the user's kernel, and any change that was made to it."""
    defects = form.defects
    if defects.sampled:
        yield (
            "The bounds assume that the kernel matrix is positive semidefinite"
            f"{' where Σα = 0' if defects.conditional else ''}. It is too large to factorise, and "
            "a search of all its entries found no sign that it is not."
        )
    if defects.raised:
        moved = defects.raised * np.abs(form.merge_copies(classifier.coefficients)).max()
        yield (
            "The rounding of its digits made the kernel matrix indefinite, so "
            f"{defects.raised:.3g} was added to its diagonal. The bounds are for that matrix, on "
            f"which a training row's score differs by at most {moved:.2g}."
        )


def _training_scores(form: Form, verdict: Verdict) -> Floats:
    """f(x) for each term that has a cost."""
    margins = verdict.margins.values + form.goals - verdict.classifier.level(form)
    return np.asarray((form.y * margins)[form.costs > 0])


def _is_constant(form: Form, verdict: Verdict, scores: Floats, b: float) -> bool:
    """Whether the scores differ by no more than the rounding of the sums that make them."""
    size = float(np.abs(form.goals).max()) if form.regression else 1.0
    spread = np.ptp(scores)
    if spread > 1e-10 * max(size, abs(b)):
        return False
    terms = np.abs(verdict.multipliers[: form.n]).sum() * np.abs(form.diagonal).max()
    own_size = size if form.regression else 0.0
    return bool(spread <= 1e-14 * max(terms, abs(b), own_size))


def _on_gamma(form: Form, support: Support) -> tuple[str, ...]:
    """A note if nearly all rows are support vectors, and the kernel's values show why."""
    if not isinstance(form.kernel, RBF | Laplacian):
        return ()
    rows = np.flatnonzero(form.costs[: form.n_samples])
    if len(rows) < _FEWEST_ROWS or len(support) < _NEARLY_ALL * len(rows):
        return ()
    values = form.gram().block(sample(rows, _ROWS_TRIED), rows)
    # A row and its copies have the value 1, whatever gamma is.
    nearest = np.where(values < 1 - 1e-6, values, 0.0).max(axis=1)
    if np.median(values) > _ALIKE:
        # A thin tube or a large ν makes every row a support vector with any gamma.
        return (_WIDE,) if form.plain_margins else ()
    return (_NARROW,) if np.median(nearest) < _UNRELATED else ()


def plain_model_notes(
    form: Form, verdict: Verdict, objective: float, tol: float
) -> tuple[str, ...]:
    """A note if rounding b, or the products, would raise a linear model's objective by over tol."""
    if not objective:
        return ()
    w, margins = verdict.classifier.coefficients, verdict.margins.values

    # This first-order bound spares an ordinary solve the pass over the data.
    shift = float(np.abs(form.centre[form.points.moved] * w[form.points.moved]).sum())
    reach = verdict.margins.resolution + 2 * EPS * shift
    slopes = np.abs(verdict.multipliers[: form.n])
    if form.loss.corner is not None and not form.hard:
        slopes = np.where(np.abs(margins - form.corner) <= reach, form.costs, slopes)
    if form.scale * float(slopes @ reach) <= tol * abs(objective):
        return ()
    moved = margins_in_floats(form, verdict.classifier, margins)
    if form.hard:  # The model must grow until it is feasible again.
        return notes_on_rise(2 * (1 - float(moved.min())), tol)
    rise = float(added_losses(form, margins, moved).max())
    return notes_on_rise(form.scale * rise / abs(objective), tol)


def margins_in_floats(form: Form, classifier: Classifier, margins: Floats) -> Floats:
    """The margins of X @ w + b in two rows: computed in floats, and exactly from the rounded b."""
    w, b = classifier.coefficients, classifier.intercept(form)
    centre = np.append(form.centre, -1.0)
    error_in_b = compensated.dot(centre, np.append(w, classifier.offset), b)
    scores = product(shifted(form.X, form.centre), w) + b
    return np.array([classifier.margins_from(form, scores), margins + form.y * error_in_b])


def added_losses(form: Form, margins: Floats, moved: Floats) -> Floats:
    """How much Σcᵢℓ(mᵢ) rises when the margins move to each row of `moved`."""
    with np.errstate(all="ignore"):
        losses = np.array([total_loss(form, each) for each in moved])
        return np.asarray(losses - total_loss(form, margins))


def notes_on_rise(rise: float, tol: float, w: str = "w") -> tuple[str, ...]:
    """The note for a relative rise in the objective, if that is over tol. `w` is its name."""
    if not rise > tol:
        return ()
    return (
        f"Rounding in X @ {w} + b raises the objective by {rise:.0e}, relatively. The certified "
        f"model is (X - centre) @ {w} + offset, in exact arithmetic.",
    )


def loss_at_zero(form: Form) -> float:
    """The largest loss of the model f = 0. It sets the scale beside an optimum of 0."""
    return float(form.loss(Classifier.zero(form).margins(form)).max())


class OwnAnswer(NamedTuple):
    """The model that a solver returned, before anything was done to it.

    Attributes:
        objective: The model's, whether or not it is feasible.
        infeasibility: The most by which it breaks a hard margin or, relatively, a constraint.
        at_zero: As `loss_at_zero` gives it.
    """

    objective: float
    infeasibility: float = 0.0
    at_zero: float = 1.0

    @classmethod
    def of(cls, form: Form, classifier: Classifier) -> OwnAnswer:
        """The facts about this classifier."""
        margins = measure(form, classifier)
        return cls(
            gap.objective(form, classifier, margins),
            relative_violation(form, classifier, margins),
            loss_at_zero(form),
        )

    def error(self, bounds: Certificate) -> float:
        """Its objective's relative distance from the farther bound, or else its infeasibility."""
        distance = max(self.objective - bounds.dual, bounds.primal - self.objective)
        size = abs(bounds.dual) or self.at_zero or 1.0
        return max(distance / size, self.infeasibility)

    def notes(self, solver: str, bounds: Certificate) -> tuple[str, ...]:
        """A note, if refinement took this answer to the bounds from far away."""
        error = self.error(bounds)
        if error <= NEAR:
            return ()
        fact = f"{solver}'s own answer had a relative error of {error:.1e}"
        return (f"{fact}, so refinement did the real work.",)


_NEARLY_ZERO = 1e-20  # An objective that is what is left of an exact fit.
_FAR = 1e5  # Values this many spreads from 0 leave their residuals five digits fewer.


class AnySolution(Protocol):
    """What the results of an SVM and of a softmax problem have in common."""

    @property
    def problem(self) -> object: ...
    @property
    def status(self) -> Status: ...
    @property
    def certificate(self) -> Certificate: ...
    @property
    def raw(self) -> RawResult: ...


def shortcoming(solution: AnySolution, options: Options) -> str | None:
    """Why a solution is not certified and what might help, or None if the solve succeeded."""
    if is_success(solution.status):
        return None
    ending = f"{solution.raw.solver} ended with the status {solution.status!r}"
    return f"{ending}: {_facts(solution, options.tol)}. {_remedy(solution, options)}"


def summary(shortcomings: list[str | None], what: str) -> str | None:
    """One warning for a series of solves, or None if all of them succeeded."""
    reasons = [reason for reason in shortcomings if reason]
    if len(shortcomings) == 1 or not reasons:
        return reasons[0] if reasons else None
    count = f"{len(reasons)} of {len(shortcomings)} {what}"
    return f"{count} are not certified. In the first, {reasons[0]}"


def _facts(solution: AnySolution, tol: float) -> str:
    certificate = solution.certificate
    if math.isfinite(certificate.relative_gap):
        gap = certificate.relative_gap
        if gap > tol:
            error = certificate.rounding_error / (abs(certificate.primal) or 1.0)
            return f"the relative gap is {gap:.2g} ± {error:.1g}, above {tol:g}"
        return (
            f"the relative gap is {gap:.2g}, but rounding leaves the bounds "
            f"{proven_gap(certificate):.2g} apart, which is above {tol:g}"
        )
    opinion = f"the solver says {solution.raw.status!r}"
    if math.isfinite(certificate.primal):
        return opinion
    facts = f"no feasible point is proven ({opinion})"
    problem = solution.problem
    if isinstance(problem, HardSVM) and problem.penalty == L2() and certificate.dual > 0:
        facts += f", and no margin exceeds {certificate.dual**-0.5:.2g}"
    return facts


def _remedy(solution: AnySolution, options: Options) -> str:
    problem = solution.problem
    if solution.status == "time_limit":
        return "Raise time_limit."
    if solution.status == "iteration_limit":
        return "Raise max_iter."
    if isinstance(problem, Problem) and problem._header.defects.indefiniteness:
        return "The kernel matrix is semidefinite only to float32. Use float64, or raise tol."
    if isinstance(problem, HardSVM) and problem._header.defects.raised:
        return "The kernel matrix's rounding may hide the margin. Give it more digits."
    constrained = isinstance(problem, Problem) and problem._header.constraints
    by_chosen_program = solution.raw.form is not None and not options.by_default
    if constrained and math.isinf(solution.certificate.primal) and not by_chosen_program:
        return "The constraints may conflict, or leave less room than rounding needs. Loosen them."
    if isinstance(problem, NuSVM | OneClass) and math.isfinite(solution.certificate.primal):
        return "The margin may be 0, or too small for float64 to resolve. Scale X, or raise nu."
    if solution.certificate.dual == 0 and solution.certificate.primal < _NEARLY_ZERO:
        return "The optimum may be 0, and only a model with no loss at all is relatively near that."
    if isinstance(problem, RegressionSVM) and (level := _far_level(problem)):
        return (
            f"The values to predict lie near {level:.6g} and vary so little that float64 rounds "
            "their residuals. Subtract their median, and add it back to the predictions."
        )
    if math.isinf(solution.certificate.dual):
        return "Scale X, or try another solver."
    if by_chosen_program:
        return "Try solve(problem), with refinement and with no form or solver."
    if isinstance(problem, HardSVM) and not problem.kernel.known_semidefinite:
        return "The kernel matrix's rounding may hide the margin. Standardise X, or use a soft one."
    if isinstance(problem, HardSVM):
        return "The margin may be too small for float64 to resolve. Scale X, or use a soft margin."
    return "This may be the limit of float64. Scale X, lower C, or raise tol."


def _far_level(problem: RegressionSVM) -> float | None:
    """The median of z, if it is large beside their spread and the intercept could absorb it."""
    form = problem._header
    median = float(np.median(problem.z[problem.sample_weight > 0]))
    return median if form.intercept and abs(median) > _FAR * form.margin_unit else None
