"""Checks a convexsvm proof file in exact arithmetic. Run it as `python checker.py FILE`.

A proof holds a training problem, a model and multipliers. This program computes from them an upper
and a lower bound on the problem's optimum. If the two are close, the model is optimal, however it
was found. The program needs only Python, and shares no code with the solver.

The problem
    A model has weights w, which are penalised, and free variables u, such as the intercept, which
    are not. An *affine form* e is a linear function of w and u, plus a constant. Each row of the
    data gives a *term*, with a cost cᵢ > 0, a convex loss ℓᵢ that never falls, and one or more
    forms eᵢₖ. Every problem is to minimise

        P = q·u + Σᵢ cᵢ·ℓᵢ(maxₖ eᵢₖ) + l1·‖w‖₁ + l2·‖w‖².

    In the usual SVM, a row has the one form e = 1 − y·(w·φ(x) + b), and ℓ(e) = max(0, e). A
    constraint e ≤ 0 is a term too. Its loss is 0 where it holds, and infinite elsewhere.

The upper bound
    The optimum is at most P at the proof's model.

The lower bound
    The proof gives each form a multiplier aᵢₖ ≥ 0. Let Aᵢ = Σₖ aᵢₖ. The conjugate of a loss is
    ℓ*(t) = sup (t·e − ℓ(e)), so ℓ(e) ≥ t·e − ℓ*(t) for every t and e. With t = Aᵢ/cᵢ,

        cᵢ·ℓᵢ(maxₖ eᵢₖ)  ≥  Aᵢ·maxₖ eᵢₖ − cᵢ·ℓᵢ*(Aᵢ/cᵢ)  ≥  Σₖ aᵢₖ·eᵢₖ − cᵢ·ℓᵢ*(Aᵢ/cᵢ).

    A sum of forms is a form, so write Σᵢₖ aᵢₖ·eᵢₖ = g + v·w + r·u. Then every model has

        P  ≥  g − Σᵢ cᵢ·ℓᵢ*(Aᵢ/cᵢ)  +  (q + r)·u  +  v·w + l1·‖w‖₁ + l2·‖w‖².

    If q + r = 0, then u drops out. What is left is least at a w that can be found one coordinate
    at a time. So the optimum is at least

        D = g − Σᵢ cᵢ·ℓᵢ*(Aᵢ/cᵢ) − Σⱼ max(0, |vⱼ| − l1)² / (4·l2).

    If l2 = 0, the last sum must be 0. A proof may instead be a *witness* that no model is feasible:
    multipliers on constraints alone, with v = 0, r = 0 and g > 0.

What is not proven
    That the file's points and labels are the ones you meant. And for a stored kernel matrix, or a
    polynomial with coef0 < 0, that φ exists. Section 5 tests this. Unless that settles it, the
    findings have a line "Assumed", and hold only if that is true, even with the exit status 0.

Rounding
    Sums and products are exact, in integers and fractions. Exponentials, logarithms and the terms
    cᵢ·ℓᵢ* are rounded, always in the direction that raises P or lowers D.

Contents
    1. What a proof holds               6. Exponentials and logarithms
    2. The bounds and the verdict       7. Sparse vectors
    3. Each kind of problem as terms    8. The findings in words
    4. Inner products                   9. Limits on size and work
    5. Semidefiniteness                10. Reading a file, and the command line

    Begin at `check`, in section 2. No bound depends on sections 8 and 9.

The page proof-format.md of convexsvm's manual defines the file. The exit status is 0 if every
problem is proven solved or infeasible, 3 if the bounds are valid but further apart than --tol, and
2 if the file is refused.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cache, cached_property
from itertools import pairwise
from operator import mul, sub
from typing import NamedTuple, TypeGuard, TypeVar

# A vector maps positions to numbers. A position that is left out holds 0.
Vector = dict[int, Fraction]
Integers = dict[int, int]
Number = TypeVar("Number", int, Fraction)
Bound = Fraction | float  # The only floats among the bounds are inf and −inf.

ZERO = Fraction(0)
TOLERANCE = 1e-9  # The relative gap that counts as optimal, unless the reader gives another.


class RefusedError(Exception):
    """The file is malformed, too large or false."""


def require(condition: bool, complaint: str) -> None:
    """Refuse the file unless the condition holds."""
    if not condition:
        raise RefusedError(complaint)


def is_finite(bound: Bound) -> TypeGuard[Fraction]:
    return not isinstance(bound, float)


# --------------------------------------------------------------------------------------------------
# 1. What a proof holds
# --------------------------------------------------------------------------------------------------


@dataclass(frozen=True, slots=True)
class AffineForm:
    """The function constant + Σᵢ scores[i]·w·φ(xᵢ) + Σⱼ w[j]·wⱼ + Σₖ free[k]·uₖ of a model.

    The number w·φ(xᵢ) is the *score* of row i. With a kernel, a form knows w only by its scores.
    """

    constant: Fraction = ZERO
    scores: Vector = field(default_factory=dict)
    w: Vector = field(default_factory=dict)
    free: Vector = field(default_factory=dict)


class Term(NamedTuple):
    """One term of P: the cost, times the loss of the largest of its forms."""

    cost: Fraction
    shape: str  # Which function ℓ is. `loss_above` lists them.
    forms: dict[int, AffineForm]  # By the positions of their multipliers.


@dataclass(frozen=True)
class Data:
    """The points and the kernel, which all the problems of a file share.

    Point i is rows[i]/denominator. For the kernel "matrix", that is row i of K, up to the diagonal.
    """

    kernel: str  # "linear", "polynomial", "rbf", "laplacian" or "matrix".
    parameters: list[Fraction]  # As many of gamma, coef0 and the degree as the kernel has.
    gamma: Fraction
    coef0: Fraction
    degree: int
    features: int
    rows: list[Integers]
    denominator: int

    @property
    def is_linear(self) -> bool:
        return self.kernel == "linear"

    @property
    def is_always_semidefinite(self) -> bool:
        """Whether this kernel has a feature map φ, whatever the points are."""
        return self.kernel != "matrix" and self.coef0 >= 0


@dataclass(frozen=True)
class Problem:
    """One problem as the file states it. Section 3 turns this statement into q and the terms.

    It uses the n points that `members` lists, and numbers them from 0 as its own rows.

    A model has one *output* f(x) = w·φ(x) + u₀, except that Crammer–Singer has one for each class.
    There, with d features, output k has the weights from position k·d on, the scores from position
    k·n on, and the intercept uₖ.
    """

    data: Data
    kind: str  # One of KINDS.
    parameter: Fraction  # The kind's T, ε or ν.
    classes: tuple[str, ...]
    loss: str  # One of LOSSES.
    l1: Fraction
    l2: Fraction
    has_intercept: bool
    members: list[int]
    labels: list[Fraction]  # Each row's class, counted from 0, or its target in a regression.
    weights: Vector  # A row with no weight has no term.
    constraints: list[AffineForm]  # Each must be at most 0.

    @property
    def n(self) -> int:
        return len(self.members)

    @property
    def n_outputs(self) -> int:
        return len(self.classes) if self.kind == "crammer-singer" else 1

    @property
    def first_constraint(self) -> int:
        """Form k of row i has the position k·n + i. The constraints follow, from this position."""
        return self.n * (2 if LOSSES[self.loss].two_sided else self.n_outputs)

    @cached_property
    def terms(self) -> list[Term]:
        return row_terms(self) + constraint_terms(self)

    @cached_property
    def forms(self) -> dict[int, AffineForm]:
        """The forms of all the terms, by position."""
        return {position: form for term in self.terms for position, form in term.forms.items()}

    @cached_property
    def scored(self) -> set[int]:
        """The positions of the scores that some form depends on."""
        return {i for form in self.forms.values() for i in form.scores}

    def row(self, position: int) -> Integers:
        """The point whose score has this position, in the columns of its output's weights."""
        output, i = divmod(position, self.n)
        row = self.data.rows[self.members[i]]
        if output == 0:
            return row
        return {output * self.data.features + j: x for j, x in row.items()}


@dataclass(frozen=True)
class Evidence:
    """What a file offers as proof for one problem. None of it is taken on trust.

    The coefficients are those of w itself if the kernel is linear. With another kernel they are the
    β of w = Σβᵢφ(xᵢ) or, if any monomials are listed, the factors of those.
    """

    claim: str  # One of CLAIMS.
    claimed_lower: float = math.inf
    claimed_upper: float = math.inf
    writers_tolerance: float = 0.0
    monomials: list[Integers] = field(default_factory=list)  # Each has its features' exponents.
    coefficients: Vector = field(default_factory=dict)
    free: Vector = field(default_factory=dict)
    multipliers: Vector = field(default_factory=dict)


WITNESS_CLAIMS = ("inseparable", "infeasible")  # These say that no model is feasible.
CLAIMS = ("optimal", "bounds", *WITNESS_CLAIMS)


class Outcome(NamedTuple):
    """What was proven of one problem: lower ≤ the optimum ≤ upper, given the assumptions."""

    classes: tuple[str, ...]
    holds: bool
    verdict: str  # The one of CLAIMS that was proven.
    lower: Bound
    upper: Bound
    assumptions: tuple[str, ...]
    finding: str

    def __repr__(self) -> str:
        return "\n  Assumed: ".join([self.finding, *self.assumptions])


# --------------------------------------------------------------------------------------------------
# 2. The bounds and the verdict
# --------------------------------------------------------------------------------------------------


@dataclass(frozen=True)
class Products:
    """All that the bounds need to know of the vectors w and v. Section 4 computes it."""

    scores: Vector
    score_error: Fraction  # Each true score is within this of the one above.
    w_squared: Fraction  # At least ‖w‖².
    v_excess: Fraction  # At least Σⱼ max(0, |vⱼ| − l1)². With l1 = 0, that sum is ‖v‖².
    v_is_zero: bool  # True only if v = 0 is certain.
    v_deficit: Fraction = ZERO  # How far below 0 "‖v‖²" is, if K is not semidefinite.
    assumptions: tuple[str, ...] = ()


def check(problem: Problem, evidence: Evidence, tol: float = TOLERANCE) -> Outcome:
    """Compute both bounds from the data, and say whether they are within `tol` of each other."""
    total = weighted_sum(problem, evidence.multipliers)
    products = inner_products(problem, evidence, total)

    lower: Bound
    upper: Bound
    if evidence.claim in WITNESS_CLAIMS:
        require(is_witness(problem, evidence, total, products), "the witness is false")
        lower = upper = math.inf
        holds = True
        verdict = evidence.claim
        finding = describe_witness(evidence)
    else:
        lower = lower_bound(problem, evidence, total, products)
        upper = upper_bound(problem, evidence, products)
        refuse_contradictions(problem, evidence, products, lower, upper, tol)
        lower = min(lower, upper)  # They can cross only where semidefiniteness is assumed.
        holds = relative_gap(lower, upper) <= Fraction(tol)
        verdict = "optimal" if holds else "bounds"
        finding = describe_bounds(evidence, lower, upper, holds, tol)

    finding = f"{describe_problem(problem)}\n{finding}"
    return Outcome(problem.classes, holds, verdict, lower, upper, products.assumptions, finding)


def weighted_sum(problem: Problem, multipliers: Vector) -> AffineForm:
    """Σ a·e over all the forms. This is the g + v·w + r·u of the lower bound."""
    pairs = [(a, problem.forms[position]) for position, a in multipliers.items()]
    return AffineForm(
        constant=sum((a * form.constant for a, form in pairs), ZERO),
        scores=combination((a, form.scores) for a, form in pairs),
        w=combination((a, form.w) for a, form in pairs),
        free=combination((a, form.free) for a, form in pairs),
    )


def upper_bound(problem: Problem, evidence: Evidence, products: Products) -> Bound:
    """P at the proof's model, rounded up. It is infinite if the model is not feasible."""
    losses = ZERO
    for term in problem.terms:
        # A loss never falls, so an upper bound on its argument gives one on its value.
        largest = max(form_above(form, evidence, products) for form in term.forms.values())
        loss = loss_above(term.shape, largest)
        if not is_finite(loss):
            return math.inf
        losses += term.cost * loss

    l1_norm = sum(abs(x) for x in evidence.coefficients.values())  # l1 is 0 unless these are w.
    penalty = problem.l1 * l1_norm + problem.l2 * products.w_squared
    return dot(free_costs(problem), evidence.free) + losses + penalty


def form_above(form: AffineForm, evidence: Evidence, products: Products) -> Fraction:
    """An upper bound on a form's value at the proof's model."""
    value = form.constant
    for i, factor in form.scores.items():
        value += factor * products.scores[i]
        if products.score_error:
            value += abs(factor) * products.score_error
    return value + dot(form.w, evidence.coefficients) + dot(form.free, evidence.free)


def lower_bound(
    problem: Problem, evidence: Evidence, total: AffineForm, products: Products
) -> Bound:
    """D, rounded down. It is minus infinity if the multipliers are not feasible."""
    q_plus_r = combination([(1, free_costs(problem)), (1, total.free)])
    if any(q_plus_r.values()):
        return -math.inf
    bound = total.constant

    for term in problem.terms:
        A = sum(evidence.multipliers.get(position, 0) for position in term.forms)
        if A == 0:
            continue  # Every loss has the infimum 0, so ℓ*(0) = 0.
        conjugate = conjugate_above(term.shape, A / term.cost)
        if not is_finite(conjugate):
            return -math.inf
        bound -= Fraction(rounded_up(term.cost * conjugate))  # Rounding keeps the sum short.

    if products.v_excess > 0:
        if problem.l2 == 0:
            return -math.inf  # Along some coordinate, v·w + l1·‖w‖₁ falls without end.
        bound -= products.v_excess / (4 * problem.l2)
    return bound


def loss_above(shape: str, e: Fraction) -> Bound:
    """An upper bound on ℓ(e)."""
    match shape:
        case "wall":
            return math.inf if e > 0 else ZERO
        case "ramp":
            return max(e, ZERO)
        case "square":
            return max(e, ZERO) ** 2
        case "exp":
            return math.inf if e > LARGEST_EXPONENT else exp_above(e)
        case "softplus":  # log(1 + exp(e)), arranged so that no exponential is large.
            return max(e, ZERO) + log_above(1 + exp_above(-abs(e)))
    raise ValueError(shape)


def conjugate_above(shape: str, t: Fraction) -> Bound:
    """An upper bound on ℓ*(t), the supremum of t·e − ℓ(e) over all e, for t > 0."""
    match shape:
        case "wall":
            return ZERO
        case "ramp":
            return math.inf if t > 1 else ZERO
        case "square":
            return t**2 / 4
        case "exp":
            return x_log_x_above(t) - t
        case "softplus":
            return math.inf if t > 1 else x_log_x_above(t) + x_log_x_above(1 - t)
    raise ValueError(shape)


def relative_gap(lower: Bound, upper: Bound) -> Bound:
    """(upper − lower)/|upper|. If the upper bound is 0, only a lower bound of 0 is close to it."""
    if not (is_finite(lower) and is_finite(upper)):
        return math.inf
    if upper == 0:
        return ZERO if lower == 0 else math.inf
    return (upper - lower) / abs(upper)


def is_witness(problem: Problem, evidence: Evidence, total: AffineForm, products: Products) -> bool:
    """Whether the multipliers show that no model is feasible, as in Farkas's lemma.

    At a feasible model, every form of a "wall" term is at most 0, and so is any sum of such forms
    with multipliers a ≥ 0. If that sum is a positive constant, there can be no such model.
    """
    allowed = {k for term in problem.terms if term.shape == "wall" for k in term.forms}
    if evidence.claim == "inseparable":  # The rows must conflict with no help from constraints.
        allowed = {k for k in allowed if k < problem.first_constraint}
    uses_only_walls = evidence.multipliers.keys() <= allowed
    is_constant = products.v_is_zero and not any(total.free.values())
    return uses_only_walls and is_constant and total.constant > 0


def refuse_contradictions(
    problem: Problem, evidence: Evidence, products: Products, lower: Bound, upper: Bound, tol: float
) -> None:
    """Refuse bounds that no semidefinite kernel could give, and claims that the bounds disprove."""
    # A matrix that is only assumed to be semidefinite may miss by its rounding errors. Then the
    # bounds may contradict each other, or the claim, by as much as the reader tolerates.
    leeway = ZERO
    if products.assumptions:
        sizes = [abs(bound) for bound in (lower, upper) if is_finite(bound)]
        leeway = Fraction(tol) * max(sizes, default=ZERO)
    highest = upper + leeway if is_finite(upper) else upper
    lowest = lower - leeway if is_finite(lower) else lower

    # A negative ‖v‖² was counted as 0. Taken as it stands, it would lift D by v_deficit/(4·l2),
    # and nothing else can lift D above the objective of w = 0.
    if is_finite(lower):
        require(products.v_deficit <= 4 * problem.l2 * leeway, NOT_SEMIDEFINITE)
    require(lower <= highest, NOT_SEMIDEFINITE)
    require(evidence.claimed_lower <= highest, "the claimed bounds are false")
    require(evidence.claimed_upper >= lowest, "the claimed bounds are false")


# --------------------------------------------------------------------------------------------------
# 3. Each kind of problem as terms
# --------------------------------------------------------------------------------------------------


class Loss(NamedTuple):
    shape: str  # Which function ℓ is. `loss_above` lists them.
    target: int = 0  # In a classification, ℓ is applied to this target less the margin.
    two_sided: bool = False  # Whether to overshoot the target costs as much as to fall short.


CLASSIFICATION_LOSSES = {
    "hard": Loss("wall", target=1),
    "hinge": Loss("ramp", target=1),
    "perceptron": Loss("ramp"),
    "squared_hinge": Loss("square", target=1),
    "squared": Loss("square", target=1, two_sided=True),
    "logistic": Loss("softplus"),
    "exponential": Loss("exp"),
}
REGRESSION_LOSSES = {
    "epsilon_insensitive": Loss("ramp", two_sided=True),
    "squared_epsilon_insensitive": Loss("square", two_sided=True),
}
LOSSES = CLASSIFICATION_LOSSES | REGRESSION_LOSSES


class Kind(NamedTuple):
    symbol: str  # The name of its parameter.
    n_classes: int | None  # None stands for any number from two up.
    losses: Collection[str]


KINDS = {
    "classification": Kind("T", 2, CLASSIFICATION_LOSSES),
    "epsilon-regression": Kind("ε", 0, REGRESSION_LOSSES),
    "nu-regression": Kind("ν", 0, REGRESSION_LOSSES),
    "nu-classification": Kind("ν", 2, ["perceptron"]),
    "one-class": Kind("ν", 0, ["perceptron"]),
    "crammer-singer": Kind("T", None, ["hinge"]),
}

# The positions of two free variables. The *level* is the ρ or ε that a kind with ν solves for.
INTERCEPT = 0
LEVEL = 1


def free_costs(problem: Problem) -> Vector:
    """q, the cost of each free variable."""
    match problem.kind:
        case "nu-regression":  # ν·ε
            return {LEVEL: problem.parameter}
        case "nu-classification":  # −ν·ρ
            return {LEVEL: -problem.parameter}
        case "one-class":  # −ρ
            return {LEVEL: Fraction(-1)}
    return {}


def row_terms(problem: Problem) -> list[Term]:
    """A term for each row with a weight. The costs add up to 1, or in one-class to 1/ν."""
    divisor = sum(problem.weights.values())
    if problem.kind == "one-class":
        divisor *= problem.parameter
    shape = LOSSES[problem.loss].shape

    terms = []
    for i, weight in problem.weights.items():
        if problem.kind == "crammer-singer":
            forms = rival_forms(problem, i)
        else:
            forms = {k * problem.n + i: form for k, form in enumerate(row_forms(problem, i))}
        terms.append(Term(weight / divisor, shape, forms))
    return terms


def row_forms(problem: Problem, i: int) -> list[AffineForm]:
    """By how much row i's output f misses its target, in each direction that counts."""

    def form(constant: Fraction, times_f: Fraction, times_level: int = 0) -> AffineForm:
        free = {INTERCEPT: times_f} if problem.has_intercept else {}
        if times_level:
            free[LEVEL] = Fraction(times_level)
        return AffineForm(constant, scores={i: times_f}, free=free)

    one = Fraction(1)
    z = problem.labels[i]  # The target, in a regression.
    y = one if problem.labels[i] == 1 else -one  # The sign, with two classes.
    match problem.kind:
        case "classification":  # target − y·f/T, and perhaps its negative
            loss = LOSSES[problem.loss]
            target = Fraction(loss.target)
            slope = y / problem.parameter
            if loss.two_sided:
                return [form(target, -slope), form(-target, slope)]
            return [form(target, -slope)]
        case "epsilon-regression":  # z − f − ε and f − z − ε
            epsilon = problem.parameter
            return [form(z - epsilon, -one), form(-z - epsilon, one)]
        case "nu-regression":  # The same, with the level for ε.
            return [form(z, -one, times_level=-1), form(-z, one, times_level=-1)]
        case "nu-classification":  # ρ − y·f
            return [form(ZERO, -y, times_level=1)]
        case "one-class":  # ρ − f
            return [form(ZERO, -one, times_level=1)]
    raise ValueError(problem.kind)


def rival_forms(problem: Problem, i: int) -> dict[int, AffineForm]:
    """Crammer–Singer's forms of row i: 1 + (f_rival − f_own)/T, for each class but its own."""
    n = problem.n
    own = int(problem.labels[i])
    up = 1 / problem.parameter
    down = -up
    one = Fraction(1)

    forms = {}
    for rival in range(problem.n_outputs):
        if rival != own:
            scores = {rival * n + i: up, own * n + i: down}
            free = {rival: up, own: down} if problem.has_intercept else {}
            forms[rival * n + i] = AffineForm(one, scores=scores, free=free)
    return forms


def constraint_terms(problem: Problem) -> list[Term]:
    """A term for each constraint of the file, and in ν-regression one more, for −ε ≤ 0."""
    forms = list(problem.constraints)
    if problem.kind == "nu-regression":
        forms.append(AffineForm(free={LEVEL: Fraction(-1)}))
    return [
        Term(Fraction(1), "wall", {position: form})
        for position, form in enumerate(forms, start=problem.first_constraint)
    ]


# --------------------------------------------------------------------------------------------------
# 4. Inner products
#
# Nearly all the time is spent here. Integers are far quicker than fractions, so each vector is put
# over one denominator, the sums are taken over the numerators, and the division comes last.
# --------------------------------------------------------------------------------------------------


def inner_products(problem: Problem, evidence: Evidence, total: AffineForm) -> Products:
    """The products of the model's w, and of the v in `total`, the weighted sum of the forms."""
    if problem.data.is_linear:
        products = linear_products(problem, evidence.coefficients, total)
    else:
        products = kernel_products(problem, beta_of(problem, evidence), total.scores)
    if evidence.monomials:  # Then there is no β, and only what was found of v stands.
        scores, w_squared = monomial_products(problem, evidence)
        products = replace(products, scores=scores, w_squared=w_squared)
    return products


def beta_of(problem: Problem, evidence: Evidence) -> Vector:
    """The β of w = Σβᵢφ(xᵢ). It is empty if the model is given in another way."""
    return {} if problem.data.is_linear or evidence.monomials else evidence.coefficients


def rows_in_use(problem: Problem, beta: Vector) -> list[int]:
    """The positions of the rows that are scored, or that the model is made from."""
    return sorted(problem.scored | beta.keys())


def linear_products(problem: Problem, w: Vector, total: AffineForm) -> Products:
    """The products for the linear kernel, where w and v can be written out. All are exact."""
    numerators, denominator = as_integers(w)
    scores = {
        i: Fraction(dot(problem.row(i), numerators), denominator * problem.data.denominator)
        for i in problem.scored
    }
    v = explicit_v(problem, total)
    return Products(
        scores=scores,
        score_error=ZERO,
        w_squared=Fraction(dot(numerators, numerators), denominator**2),
        v_excess=sum((max(ZERO, abs(x) - problem.l1) ** 2 for x in v.values()), ZERO),
        v_is_zero=not any(v.values()),
    )


def explicit_v(problem: Problem, total: AffineForm) -> Vector:
    """The whole factor of w in a form, for the linear kernel: Σᵢ scores[i]·xᵢ, plus its own `w`."""
    numerators, denominator = as_integers(total.scores)
    sum_of_rows = combination((a, problem.row(i)) for i, a in numerators.items())
    denominator *= problem.data.denominator
    of_scores = {j: Fraction(x, denominator) for j, x in sum_of_rows.items()}
    return combination([(1, of_scores), (1, total.w)])


def kernel_products(problem: Problem, beta: Vector, alpha: Vector) -> Products:
    """The products for w = Σβᵢφ(xᵢ) and v = Σαᵢφ(xᵢ), from the kernel's matrix K.

    The scores are Kβ, ‖w‖² is βᵀKβ, and ‖v‖² is αᵀKα. If each entry of K is wrong by at most δ,
    then a score is wrong by at most δ·Σ|βᵢ|, and βᵀKβ by at most δ·(Σ|βᵢ|)².
    """
    rows = rows_in_use(problem, beta)
    kernel = kernel_of(problem, rows)
    a, a_denominator = as_integers(alpha)
    b, b_denominator = as_integers(beta)

    Ka, Kb = kernel_times(kernel, a, b)
    for i in problem.scored - Kb.keys():
        Kb[i] = sum(kernel.entry(i, j) * x for j, x in b.items())
    aKa = dot(a, Ka)
    bKb = dot(b, Kb)

    a_size = sum(abs(x) for x in a.values())
    b_size = sum(abs(x) for x in b.values())
    v_squared = Fraction(aKa + kernel.error * a_size**2, kernel.denominator * a_denominator**2)
    w_squared = Fraction(bKb + kernel.error * b_size**2, kernel.denominator * b_denominator**2)

    assumptions: tuple[str, ...] = ()
    if not problem.data.is_always_semidefinite:
        assumptions = semidefiniteness_assumed(kernel, rows, [(a, aKa), (b, bKb)])
    score_denominator = kernel.denominator * b_denominator
    return Products(
        scores={i: Fraction(score, score_denominator) for i, score in Kb.items()},
        score_error=Fraction(kernel.error * b_size, score_denominator),
        w_squared=max(w_squared, ZERO),
        v_excess=max(v_squared, ZERO),
        v_is_zero=aKa <= 0 if kernel.error == 0 else cancels_at_each_point(problem, a),
        v_deficit=max(-v_squared, ZERO),
        assumptions=assumptions,
    )


def kernel_times(kernel: Kernel, a: Integers, b: Integers) -> tuple[Integers, Integers]:
    """Ka and Kb, on the rows where a or b has an entry. Kᵢⱼ is computed once, and serves as Kⱼᵢ."""
    support = [(i, a.get(i, 0), b.get(i, 0)) for i in sorted(a.keys() | b.keys())]
    Ka, Kb = {}, {}
    for count, (i, a_i, b_i) in enumerate(support):
        diagonal = kernel.entry(i, i)
        Ka[i] = diagonal * a_i
        Kb[i] = diagonal * b_i
        for j, a_j, b_j in support[:count]:
            entry = kernel.entry(i, j)
            Ka[i] += entry * a_j
            Kb[i] += entry * b_j
            Ka[j] += entry * a_i
            Kb[j] += entry * b_i
    return Ka, Kb


def cancels_at_each_point(problem: Problem, alpha: Integers) -> bool:
    """Whether Σαᵢφ(xᵢ) = 0 for an RBF or Laplacian kernel, whose entries are not known exactly.

    These kernels map distinct points to linearly independent vectors. So the sum is 0 just when
    the αᵢ add up to 0 over the copies of each point.
    """
    sums: dict[tuple[tuple[int, int], ...], int] = defaultdict(int)
    for i, a in alpha.items():
        point = tuple(problem.row(i).items())
        sums[point] += a
    return not any(sums.values())


class Kernel(NamedTuple):
    """The kernel's matrix in integers: entry(i, j) is within `error` of denominator·Kᵢⱼ."""

    entry: Callable[[int, int], int]
    denominator: int
    error: int


def kernel_of(problem: Problem, rows: Iterable[int]) -> Kernel:
    """The matrix of any kernel but the linear one, on these rows."""
    data = problem.data
    points = {i: problem.row(i) for i in rows}
    if data.kernel == "matrix":

        def stored_entry(i: int, j: int) -> int:
            return points[max(i, j)].get(problem.members[min(i, j)], 0)

        return Kernel(stored_entry, data.denominator, error=0)

    geometry = Geometry(points, data.features)
    if data.kernel == "polynomial":
        return polynomial_kernel(geometry, data)
    if data.kernel == "rbf":
        return exponential_kernel(geometry.squared_distance, data.gamma / data.denominator**2)
    return exponential_kernel(geometry.l1_distance, data.gamma / data.denominator)


def polynomial_kernel(geometry: Geometry, data: Data) -> Kernel:
    """Kᵢⱼ = (γ·xᵢ·xⱼ + coef0)^degree, exactly."""
    # The base is (slope·(the product of the integer rows) + offset)/denominator.
    gamma_denominator = data.gamma.denominator * data.denominator**2
    slope = data.gamma.numerator * data.coef0.denominator
    offset = data.coef0.numerator * gamma_denominator
    denominator = gamma_denominator * data.coef0.denominator

    def entry(i: int, j: int) -> int:
        base = slope * geometry.inner_product(i, j) + offset
        return int(base**data.degree)

    return Kernel(entry, denominator**data.degree, error=0)


def exponential_kernel(distance: Callable[[int, int], int], rate: Fraction) -> Kernel:
    """Kᵢⱼ = exp(−rate·distance(i, j)), in fixed point."""
    numerator, denominator = (rate * ONE).as_integer_ratio()

    def entry(i: int, j: int) -> int:
        return exp_fixed(numerator * distance(i, j) // denominator)

    return Kernel(entry, ONE, ERROR)


class Geometry:
    """Inner products and distances between points whose coordinates are integers."""

    def __init__(self, points: dict[int, Integers], features: int) -> None:
        self.points = points
        self.squares = {i: dot(point, point) for i, point in points.items()}
        # Where at least a quarter of the entries are not 0, lists are quicker than dictionaries.
        self.is_dense = 4 * sum(map(len, points.values())) >= len(points) * features
        self.lists = {}
        if self.is_dense:
            for i, point in points.items():
                self.lists[i] = [point.get(column, 0) for column in range(features)]

    def inner_product(self, i: int, j: int) -> int:
        if self.is_dense:
            return int(sum(map(mul, self.lists[i], self.lists[j])))
        return dot(self.points[i], self.points[j])

    def squared_distance(self, i: int, j: int) -> int:
        return self.squares[i] + self.squares[j] - 2 * self.inner_product(i, j)

    def l1_distance(self, i: int, j: int) -> int:
        if self.is_dense:
            return sum(map(abs, map(sub, self.lists[i], self.lists[j])))
        first, second = self.points[i], self.points[j]
        columns = first.keys() | second.keys()
        return sum(abs(first.get(column, 0) - second.get(column, 0)) for column in columns)


def monomial_products(problem: Problem, evidence: Evidence) -> tuple[Vector, Fraction]:
    """The scores and ‖w‖² of a polynomial kernel's model that is given as Σθₘ·m(x), exactly.

    Multiplied out, the kernel is Σκₘ·m(x)·m(x′) over monomials m. So φ(x) has the coordinates
    √κₘ·m(x), w has the coordinates θₘ/√κₘ, and ‖w‖² = Σθₘ²/κₘ.
    """
    data = problem.data
    has_monomials = data.kernel == "polynomial" and data.is_always_semidefinite
    require(has_monomials, "the kernel has no monomials")
    distinct = {tuple(exponents.items()) for exponents in evidence.monomials}
    require(len(distinct) == len(evidence.monomials), "a monomial is repeated")

    thetas, denominator = as_integers(evidence.coefficients)
    w_squared = ZERO
    sums = dict.fromkeys(problem.scored, 0)
    for position, theta in thetas.items():
        exponents = evidence.monomials[position]
        w_squared += theta**2 / kappa(data, exponents)
        # This factor puts monomials of every degree over one denominator.
        padding = data.denominator ** (data.degree - sum(exponents.values()))
        for i in sums:
            row = problem.row(i)
            monomial = math.prod(row.get(j, 0) ** exponent for j, exponent in exponents.items())
            sums[i] += theta * monomial * padding

    score_denominator = denominator * data.denominator**data.degree
    scores = {i: Fraction(total, score_denominator) for i, total in sums.items()}
    return scores, w_squared / denominator**2


def kappa(data: Data, exponents: Integers) -> Fraction:
    """The factor κ > 0 of m(x)·m(x′) in (γ·x·x′ + coef0)^degree, by the multinomial theorem."""
    of_gamma = sum(exponents.values())
    of_coef0 = data.degree - of_gamma
    complaint = "a monomial is not one of the kernel's"
    require(all(exponent > 0 for exponent in exponents.values()), complaint)
    require(of_coef0 == 0 or (of_coef0 > 0 and data.coef0 > 0), complaint)

    repeats = math.prod(math.factorial(count) for count in [of_coef0, *exponents.values()])
    arrangements = math.factorial(data.degree) // repeats
    return arrangements * data.gamma**of_gamma * data.coef0**of_coef0


# --------------------------------------------------------------------------------------------------
# 5. Semidefiniteness
#
# The bounds need a feature map φ, which exists only if K is positive semidefinite. For a stored
# matrix, or a polynomial with coef0 < 0, that is tested. What the tests leave open is reported.
# --------------------------------------------------------------------------------------------------

MOST_ELIMINATED = 48  # Exact elimination is slow, so it gets at most this many rows.
ASSUMPTION = "The kernel matrix is positive semidefinite."
NOT_SEMIDEFINITE = "the kernel matrix is not positive semidefinite"


def semidefiniteness_assumed(
    kernel: Kernel, rows: list[int], squares: list[tuple[Integers, int]]
) -> tuple[str, ...]:
    """What must be assumed of K on these rows. The file is refused if K is clearly indefinite.

    There are two tests: elimination on evenly spaced rows, and the sign of zᵀKz for each pair
    (z, zᵀKz) in `squares`.
    """
    sample = rows[:: math.ceil(len(rows) / MOST_ELIMINATED)]

    def passes(added_to_diagonal: Integers) -> bool:
        for z, square in squares:
            if square + sum(added_to_diagonal[i] * x**2 for i, x in z.items()) < 0:
                return False
        triangle = [[kernel.entry(i, j) for j in sample if j <= i] for i in sample]
        for i, row in zip(sample, triangle, strict=True):
            row[-1] += added_to_diagonal[i]
        return is_semidefinite(triangle)

    if passes(dict.fromkeys(rows, 0)):
        return () if sample == rows else (f"{ASSUMPTION} It is too large to test in full.",)

    # A matrix of low rank that was computed in floating point usually misses by a little. A 256th
    # of the diagonal is more than even float32's rounding would need.
    require(passes({i: abs(kernel.entry(i, i)) // 256 for i in rows}), NOT_SEMIDEFINITE)
    return (f"{ASSUMPTION} As stored it is not quite, by an amount that rounding could explain.",)


def is_semidefinite(triangle: list[list[int]]) -> bool:
    """Whether the symmetric matrix with this lower triangle is positive semidefinite.

    Call the last diagonal entry the pivot. If it is positive, the matrix is semidefinite just when
    what is left after eliminating the last row and column is. Bareiss's method keeps that remainder
    in integers: it multiplies by the pivot, and divides by the previous one, which goes exactly.
    """
    rows = [list(row) for row in triangle]
    previous_pivot = 1
    while rows:
        *last_row, pivot = rows.pop()
        if pivot < 0:
            return False
        if pivot == 0:  # In a semidefinite matrix, the rest of that row must be 0 too.
            if any(last_row):
                return False
            continue
        for i, row in enumerate(rows):
            for j in range(i + 1):
                row[j] = (pivot * row[j] - last_row[i] * last_row[j]) // previous_pivot
        previous_pivot = pivot
    return True


# --------------------------------------------------------------------------------------------------
# 6. Exponentials and logarithms
# --------------------------------------------------------------------------------------------------

# A loss needs a few of these for each row, and gets them from `decimal`, to 50 digits. Division in
# this context rounds up. Its exp and ln round to the nearest, so the next number up is a bound.
UPWARD = Context(prec=50, rounding=ROUND_CEILING)
LARGEST_EXPONENT = Fraction(2048)


def rounded_up(x: Fraction) -> Decimal:
    return UPWARD.divide(x.numerator, x.denominator)


def exp_above(x: Fraction) -> Fraction:
    """An upper bound on exp(x)."""
    x = max(x, -LARGEST_EXPONENT)  # A smaller result would be a needlessly long fraction.
    nearest = UPWARD.exp(rounded_up(x))
    return Fraction(UPWARD.next_plus(nearest))


def log_above(x: Fraction) -> Fraction:
    """An upper bound on log(x), for x > 0."""
    if abs(x - 1) * 2**80 < 1:
        return x - 1  # This is always a bound, and so close to 1 it is the tighter one.
    nearest = UPWARD.ln(rounded_up(x))
    return Fraction(UPWARD.next_plus(nearest))


def x_log_x_above(x: Fraction) -> Fraction:
    """An upper bound on x·log(x), for x ≥ 0. At 0 the limit is 0."""
    return x * log_above(x) if x > 0 else ZERO


# A kernel needs an exponential for each pair of rows, and `decimal` is too slow for that. These are
# in fixed point: the integer x stands for x/ONE, and 1/ONE is called a unit.
BITS = 200
ONE = 1 << BITS
ERROR = 2**40  # In units. It covers the error of `exp_fixed`, and the rounding of its argument.

STEP_BITS = 40  # The table's arguments are multiples of a step, which is 2⁻⁴⁰.
DIGIT_MASKS = (0xFFF, 0xFFF << 12, 0xFFF << 24, 0xFFF << 36)  # The four 12-bit digits of 48 bits.


def exp_fixed(x: int) -> int:
    """exp(−x) in fixed point, for x ≥ 0, within 2³⁶ units.

    Split x into a whole number of steps and a rest r < 2⁻⁴⁰. Then exp(−r) is 1 − r + r²/2 − r³/6
    to within r⁴/24, which is under ⅔·2³⁶ units. The number of steps is a sum of four digits, and a
    table has the exponential of each. No factor is above 1, so multiplying enlarges no error, and
    the table and the roundings add under 20 units in all.
    """
    steps = x >> (BITS - STEP_BITS)
    if steps >= 2**48:
        return 0  # Here x ≥ 256, and exp(−256) is less than a unit.
    r = x - (steps << (BITS - STEP_BITS))
    r_squared = (r * r) >> BITS
    r_cubed = (r_squared * r) >> BITS
    value = ONE - r + r_squared // 2 - r_cubed // 6
    for mask in DIGIT_MASKS:
        value = (value * exp_of_steps(steps & mask)) >> BITS
    return value


@cache
def exp_of_steps(steps: int) -> int:
    """The table: exp(−steps/2⁴⁰) in fixed point, within 2 units."""
    exponent = Decimal(-steps / 2**STEP_BITS)  # This float is exact, as steps < 2⁴⁸.
    return int(ONE * Fraction(Context(prec=70).exp(exponent)))


# --------------------------------------------------------------------------------------------------
# 7. Sparse vectors
# --------------------------------------------------------------------------------------------------


def dot(a: Mapping[int, Number], b: Mapping[int, Number]) -> Number | int:
    """The inner product. Its time goes with the length of a."""
    return sum(x * b[j] for j, x in a.items() if j in b)


def combination(pairs: Iterable[tuple[Number | int, Mapping[int, Number]]]) -> dict[int, Number]:
    """Σ factor·vector over the pairs (factor, vector), with its zeros left out."""
    total: dict[int, Number] = {}
    for factor, vector in pairs:
        for j, x in vector.items():
            total[j] = total.get(j, 0) + factor * x
    return {j: x for j, x in total.items() if x != 0}


def as_integers(vector: Vector) -> tuple[Integers, int]:
    """A vector's numerators over their least common denominator, and that denominator."""
    (numerators,), denominator = as_integer_rows([vector])
    return numerators, denominator


def as_integer_rows(rows: Sequence[Mapping[int, Fraction | float]]) -> tuple[list[Integers], int]:
    """The same for several vectors, over one denominator. Zeros are left out."""
    values = {x for row in rows for x in row.values()}  # Data repeat their values a great deal.
    ratios = {x: x.as_integer_ratio() for x in values}

    common = 1
    for denominator in {denominator for _, denominator in ratios.values()}:
        common = math.lcm(common, denominator)
        require(common.bit_length() <= MOST_BITS, "a common denominator is too long")
    require(len(values) * common.bit_length() <= 8 * MOST_BYTES, "a vector is too large")

    numerators = {x: p * (common // q) for x, (p, q) in ratios.items()}
    return [{j: numerators[x] for j, x in row.items() if x} for row in rows], common


# --------------------------------------------------------------------------------------------------
# 8. The findings in words
# --------------------------------------------------------------------------------------------------


def describe_problem(problem: Problem) -> str:
    """Which problem was checked, so that the reader can see that it is the one that was meant."""
    title = problem.kind.capitalize()
    if problem.classes:
        title += " of " + " and ".join(repr(name) for name in problem.classes)
    settings = f"{KINDS[problem.kind].symbol} = {roughly(problem.parameter)}"
    if problem.kind not in ("nu-classification", "one-class"):
        settings = f"C = {roughly(equivalent_C(problem))} and {settings}"
    kernel = " ".join([problem.data.kernel, *(f"{float(x):.15g}" for x in problem.data.parameters)])
    return (
        f"{title} on {len(problem.weights)} rows, with {settings}.\n"
        f"  Kernel: {kernel}. Loss: {problem.loss}. "
        f"Penalty: {roughly(problem.l1)}·‖w‖₁ + {roughly(problem.l2)}·‖w‖². "
        f"Intercept: {'yes' if problem.has_intercept else 'no'}. "
        f"Constraints: {len(problem.constraints)}."
    )


def equivalent_C(problem: Problem) -> Bound:
    """The C with which LIBSVM or scikit-learn would state this problem."""
    strength = problem.l1 + 2 * problem.l2
    if problem.loss == "hard" or strength == 0:
        return math.inf
    return 1 / (strength * sum(problem.weights.values()))


def describe_witness(evidence: Evidence) -> str:
    if evidence.claim == "inseparable":
        return "  It is proven inseparable. No model separates the classes."
    return "  It is proven infeasible. No model meets every constraint."


def describe_bounds(evidence: Evidence, lower: Bound, upper: Bound, holds: bool, tol: float) -> str:
    """The verdict, the bounds and the gap. Each figure is rounded so that it is still true."""
    at_least = in_digits(lower, 15, ROUND_FLOOR)
    at_most = in_digits(upper, 15, ROUND_CEILING)
    gap = in_digits(relative_gap(lower, upper), 2, ROUND_CEILING)
    text = (
        f"  The model is {'proven' if holds else 'NOT proven'} optimal within {tol:g}.\n"
        f"  The optimum lies between {at_least} and {at_most}.\n"
        f"  The relative gap is at most {gap}."
    )
    if not holds and evidence.writers_tolerance > tol:
        text += f" The file's writer aimed only for {evidence.writers_tolerance:g}."
    return text


def in_digits(x: Fraction | int | float, digits: int, rounding: str | None = None) -> str:
    """x to so many significant digits, however far it is beyond the range of a float."""
    if isinstance(x, float):  # It is inf or −inf.
        return f"{x:g}"
    context = Context(prec=digits, rounding=rounding, Emin=MIN_EMIN, Emax=MAX_EMAX)
    return f"{context.divide(x.numerator, x.denominator):g}"


def roughly(x: Bound) -> str:
    """x to 15 digits, written as a float would be, with no trailing zeros."""
    return f"{float(in_digits(x, 15)):.15g}"


# --------------------------------------------------------------------------------------------------
# 9. Limits on size and work
#
# A short file can ask for an endless computation. So what each part will cost is estimated while it
# is read, and a file that is past a limit is refused. No bound depends on these estimates.
# --------------------------------------------------------------------------------------------------

MOST_BYTES = 2**28
MOST_BITS = 2**18  # In a numerator, a denominator or a vector's common denominator.
MOST_WORK = 1e10  # Products of two words. The reader of a proof can raise it.
WORD_BITS = 256
WORK_PER_BYTE = 5  # The limit on work also limits memory, by default to 2 GB.

# What Python needs to hold each of these, roughly.
BYTES_PER_FIELD = 150
BYTES_PER_LINE = 250
BYTES_PER_FORM = 1000


class TooMuchWorkError(RefusedError):
    """The file may be sound, but the reader must allow more work to find out."""


@dataclass
class Budget:
    """The work and the memory that a file has asked for so far."""

    max_work: float
    work: int = 0
    memory: int = 0

    def spend(self, work: int = 0, memory: int = 0) -> None:
        """Count work and bytes before they are used, and refuse the file if they are too many."""
        self.work += work
        self.memory += memory
        needed = max(self.work, WORK_PER_BYTE * self.memory)
        if needed > self.max_work:
            raise TooMuchWorkError(
                f"checking it counts as at least {in_digits(needed, 2, ROUND_CEILING)} operations, "
                f"and the limit is {self.max_work:g}"
            )


def memory_to_read(content: bytes) -> int:
    """The bytes that a file will fill once it is split into lines and fields."""
    n_lines = content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
    n_fields = content.count(b" ") + content.count(b",")
    return BYTES_PER_LINE * n_lines + BYTES_PER_FIELD * n_fields


def work_to_check(problem: Problem, evidence: Evidence) -> int:
    """An estimate of the products of two words that `check` will take.

    To multiply numbers of p and q words takes p·q of them. The constants 8, 40 and 500 stand for
    the interpreter's own work on an operation, on an entry of K, and on a problem.
    """
    data = problem.data
    beta = beta_of(problem, evidence)
    rows = [data.rows[problem.members[i % problem.n]] for i in rows_in_use(problem, beta)]
    n_stored = 0 if data.kernel == "matrix" else sum(len(row) for row in rows)

    numbers: list[Fraction | int] = [problem.l1, problem.l2, problem.parameter]
    for vector in (evidence.coefficients, evidence.free, evidence.multipliers, problem.weights):
        numerators, denominator = as_integers(vector)
        numbers += [denominator, *numerators.values()]

    # The lengths in words of one of those numbers, of a coordinate, and of an entry of K.
    number_words = words(numbers)
    largest_coordinates = [max(map(abs, row.values()), default=0) for row in rows]
    data_words = words([data.denominator, *largest_coordinates]) + words(data.parameters) - 1
    entry_words = data_words * data.degree

    # The bounds: one operation on fractions for each number in the forms and in the evidence.
    n_operations = len(numbers) + 500
    n_operations += sum(len(e.scores) + len(e.w) + len(e.free) for e in problem.forms.values())
    n_operations += len(problem.forms) - (problem.kind == "nu-regression")  # −ε has no constant.
    work = n_operations * (entry_words + number_words + 8) ** 2

    # One pass over the rows, and one more for each factor of each monomial.
    n_factors = sum(len(exponents) for exponents in evidence.monomials)
    work += (n_stored + len(rows) * n_factors) * entry_words * (data_words + number_words)

    # A column of K for each row with an α or a β. Symmetry saves half.
    if not data.is_linear:
        support = {i for k in evidence.multipliers for i in problem.forms[k].scores} | beta.keys()
        per_entry = entry_words * (entry_words + number_words) + 40
        per_column = n_stored * data_words**2 + len(rows) * per_entry
        work += len(support) * per_column // 2

    # Eliminating m rows takes some m³ products, of numbers that grow to m entries' length.
    if not data.is_always_semidefinite:
        work += min(len(rows), MOST_ELIMINATED) ** 5 * entry_words**2 // 100
    return work


def words(numbers: Iterable[Fraction | int]) -> int:
    """The length in words of the longest numerator or denominator."""
    return 1 + max((bits(x.numerator, x.denominator) for x in numbers), default=0) // WORD_BITS


def bits(numerator: int, denominator: int) -> int:
    """The length in bits of the longer of the two."""
    return max(numerator.bit_length(), denominator.bit_length())


# --------------------------------------------------------------------------------------------------
# 10. Reading a file, and the command line
# --------------------------------------------------------------------------------------------------

HEADER = "convexsvm-proof 1"
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
N_KERNEL_PARAMETERS = {"linear": 0, "matrix": 0, "rbf": 1, "laplacian": 1, "polynomial": 3}

Value = TypeVar("Value")


def read(content: bytes, max_work: float = MOST_WORK) -> list[tuple[Problem, Evidence]]:
    """Each problem of a proof file with its evidence, checked for syntax and size only."""
    require(len(content) <= MOST_BYTES, f"it is longer than {MOST_BYTES:,} bytes")
    budget = Budget(max_work)
    budget.spend(memory=memory_to_read(content))
    reader = Reader(undamaged_lines(content))
    try:
        data = read_data(reader)
        parts = []
        for _ in range(reader.count("problems")):
            problem = read_problem(reader, data, budget)
            evidence = read_evidence(reader, problem)
            budget.spend(work=work_to_check(problem, evidence))
            parts.append((problem, evidence))
        reader.fields("sha256")
        require(len(parts) > 0 and reader.is_finished, "the problems are miscounted")
        return parts
    except TooMuchWorkError:
        raise
    except RefusedError as error:
        cause = str(error)
    except (ValueError, TypeError, OverflowError, LookupError, RecursionError):
        cause = "a field is missing or malformed"
    raise RefusedError(f"by line {reader.position + 1}, {cause}")


def undamaged_lines(content: bytes) -> list[str]:
    """The file's lines, provided that the first is the header and the last is the others' digest.

    What an editor may change unasked does not count: a byte order mark, the kind of line ending,
    and blanks at the end of a line or of the file.
    """
    content = content.removeprefix(BYTE_ORDER_MARK)
    content = b"\n".join(line.rstrip() for line in content.splitlines())
    require(content.startswith(f"{HEADER}\n".encode()), f'its first line is not "{HEADER}"')

    content = content.rstrip(b"\n")
    body, _, last_line = content.rpartition(b"\n")
    digest = hashlib.sha256(body + b"\n").hexdigest()
    is_intact = last_line == f"sha256 {digest}".encode()
    require(is_intact, "it is truncated or altered: the digest fails")
    return content.decode("ascii", "replace").split("\n")


class Reader:
    """Hands out a file's lines in order. Each is a keyword and its fields, separated by spaces."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.position = 0  # The line that was read last. The header has been read already.

    @property
    def is_finished(self) -> bool:
        return self.position == len(self.lines) - 1

    def fields(self, keyword: str) -> list[str]:
        """The fields of the next line that is not a comment. It must start with this keyword."""
        self.position += 1
        while self.lines[self.position].startswith("#"):
            self.position += 1
        first, *fields = self.lines[self.position].split(" ")
        require(first == keyword, f'"{keyword}" was expected')
        return fields

    def text(self, keyword: str) -> str:
        """All of the next line that follows its keyword."""
        return " ".join(self.fields(keyword))

    def count(self, keyword: str) -> int:
        """The count that is the next line's only field."""
        text = self.text(keyword)
        require(re.fullmatch("[0-9]{1,10}", text) is not None, "not a count")
        return int(text)

    def vector(
        self, keyword: str, parse: Callable[[str], Value], length: float = math.inf
    ) -> dict[int, Value]:
        """The next line's fields position:value. The positions must rise, from 0 to length − 1."""
        positions, texts = [], []
        for entry in self.fields(keyword):
            position, text = entry.split(":")
            positions.append(int(position))
            texts.append(text)
        in_order = all(i < j for i, j in pairwise([-1, *positions, length]))
        require(in_order, "positions are out of order or out of range")
        return dict(zip(positions, map(parse, texts), strict=True))


def parse_float(text: str) -> Fraction:
    """The exact value of the float64 that is nearest to a decimal. It must be finite."""
    return Fraction(float(text))


def parse_number(text: str) -> Fraction:
    """A float, or a ratio of hexadecimal integers such as -0x2/0x3."""
    if not re.fullmatch("-?0x[0-9a-f]+/0x[0-9a-f]+", text):
        return parse_float(text)
    numerator, denominator = (int(side, 16) for side in text.split("/"))
    is_valid = denominator != 0 and bits(numerator, denominator) <= MOST_BITS
    require(is_valid, "a fraction is too long, or is over 0")
    return Fraction(numerator, denominator)


def parse_class(text: str) -> Fraction:
    """The position of a class, which is a whole number."""
    return Fraction(int(text))


def read_data(reader: Reader) -> Data:
    """The lines from `kernel` to the last `row`."""
    kernel, *texts = reader.fields("kernel")
    require(N_KERNEL_PARAMETERS.get(kernel) == len(texts), "the kernel is unknown")
    parameters = [parse_float(text) for text in texts]
    gamma, coef0, degree = parameters + [Fraction(1)] * (3 - len(parameters))  # The rest are 1.
    require(gamma > 0 and degree > 0 and degree.denominator == 1, "gamma or the degree is invalid")

    features = reader.count("features")
    points = []
    for i in range(reader.count("rows")):
        length = i + 1 if kernel == "matrix" else features
        points.append(reader.vector("row", float, length))
    rows, denominator = as_integer_rows(points)  # This fails on an infinity or a NaN.
    return Data(kernel, parameters, gamma, coef0, int(degree), features, rows, denominator)


def read_problem(reader: Reader, data: Data, budget: Budget) -> Problem:
    """The lines from `kind` to the last constraint."""
    kind, text = reader.fields("kind")
    parameter = parse_float(text)
    symbol, n_classes, losses = KINDS[kind]
    require(parameter >= 0 if symbol == "ε" else parameter > 0, "bad parameter")

    classes = tuple(str(name) for name in json.loads(reader.text("classes")))
    loss_fields = reader.fields("loss")
    penalty_fields = reader.fields("penalty")
    (loss,) = loss_fields
    l1, l2 = map(parse_number, penalty_fields)
    classes_suit = len(classes) >= 2 if n_classes is None else len(classes) == n_classes
    require(loss in losses and classes_suit, "the loss or the classes do not suit the kind")
    require(l1 >= 0 and l2 >= 0, "the penalty is negative")
    if not data.is_linear:
        require(l1 == 0 and l2 > 0 and kind != "crammer-singer", "it takes no kernel")
    has_intercept = {"no": False, "yes": True}[reader.text("intercept")]

    labels = reader.vector("labels", parse_class if classes else parse_float, len(data.rows))
    if classes:
        require(all(0 <= label < len(classes) for label in labels.values()), "no such class")
    require(len(classes) <= max(len(labels), 2), "there are more classes than rows")
    weights = reader.vector("weights", parse_float, len(labels))
    require(min(weights.values(), default=0) > 0, "a weight is not positive")

    problem = Problem(
        data=data,
        kind=kind,
        parameter=parameter,
        classes=classes,
        loss=loss,
        l1=l1,
        l2=l2,
        has_intercept=has_intercept,
        members=list(labels.keys()),
        labels=list(labels.values()),
        weights=weights,
        constraints=[],
    )
    # The rows' forms have not been made yet. With many classes, they can far outweigh the file.
    budget.spend(
        work=1000 * problem.n * problem.n_outputs, memory=BYTES_PER_FORM * problem.first_constraint
    )
    constraints = [read_constraint(reader, problem) for _ in range(reader.count("constraints"))]
    return replace(problem, constraints=constraints)


def n_coefficients(problem: Problem) -> int:
    """The length of w if the kernel is linear, and otherwise that of β and of the scores."""
    return problem.data.features * problem.n_outputs if problem.data.is_linear else problem.n


def read_constraint(reader: Reader, problem: Problem) -> AffineForm:
    """The three lines of G·w + H·u ≤ h. With a kernel, G multiplies the scores in place of w."""
    (h,) = map(parse_float, reader.fields("at-most"))
    G = reader.vector("model", parse_float, n_coefficients(problem))
    H = reader.vector("free", parse_float)
    if problem.data.is_linear:
        return AffineForm(-h, w=G, free=H)
    return AffineForm(-h, scores=G, free=H)


def read_evidence(reader: Reader, problem: Problem) -> Evidence:
    """The lines from `tolerance` to `multipliers`."""
    (tolerance,) = map(parse_float, reader.fields("tolerance"))
    claim, *bounds = reader.fields("claim")
    lower, upper = map(float, bounds)
    require(claim in CLAIMS and tolerance >= 0, "the claim is malformed")

    n_monomials = reader.count("monomials")
    monomials = [reader.vector("monomial", int, problem.data.features) for _ in range(n_monomials)]
    length = n_monomials if monomials else n_coefficients(problem)
    coefficients = reader.vector("coefficients", parse_number, length)
    free = reader.vector("free", parse_number)
    if not problem.has_intercept:  # The intercepts are the first free variables.
        require(all(position >= problem.n_outputs for position in free), "b must be 0")

    multipliers = reader.vector("multipliers", parse_number)
    require(multipliers.keys() <= problem.forms.keys(), "a multiplier has no form")
    require(all(a >= 0 for a in multipliers.values()), "a multiplier is negative")
    return Evidence(
        claim, lower, upper, float(tolerance), monomials, coefficients, free, multipliers
    )


def main(arguments: list[str]) -> int:
    """Check the file that the arguments name, print the findings, and return the exit status."""
    parser = argparse.ArgumentParser(description="Check a convexsvm proof in exact arithmetic.")
    parser.add_argument("file", help="the proof")
    parser.add_argument(
        "--tol",
        type=float,
        default=TOLERANCE,
        help="the relative gap that counts as optimal (default: %(default)g)",
    )
    parser.add_argument(
        "--max-work",
        type=float,
        default=MOST_WORK,
        help="refuse a file that takes more operations to check (default: %(default)g)",
    )
    options = parser.parse_args(arguments)

    try:
        require(0 <= options.tol < math.inf, "--tol must be finite, and at least 0")
        require(options.max_work > 0, "--max-work must be positive")
        with open(options.file, "rb") as file:
            content = file.read(MOST_BYTES + 1)  # One byte more shows that it is too long.
        parts = read(content, options.max_work)
        outcomes = [check(problem, evidence, options.tol) for problem, evidence in parts]
    except TooMuchWorkError as error:
        print(f"Refused: {error}. If you trust the file, raise --max-work.", file=sys.stderr)
        return 2
    except (RefusedError, OSError) as error:
        print(f"Refused: {error}.", file=sys.stderr)
        return 2

    report = "".join(f"{outcome}\n" for outcome in outcomes)
    sys.stdout.buffer.write(report.encode())  # UTF-8, even where the locale has no ‖ or ε.
    return 0 if all(outcome.holds for outcome in outcomes) else 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
