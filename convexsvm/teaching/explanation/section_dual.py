"""The section on the dual."""

import numpy as np

from convexsvm.problem.objective import losses
from convexsvm.problem.objective.losses import slope_range
from convexsvm.teaching.explanation.document import Block, Formulas, Heading, Paragraph, listed
from convexsvm.teaching.explanation.numerals import (
    added,
    combination,
    indexed,
    number,
    shortened,
    times,
    vector,
)
from convexsvm.teaching.explanation.statement import Numbers, Statement

_CONJUGATES = {
    losses.Squared: "ℓ*(u) = u + u²/4",
    losses.SquaredHinge: "ℓ*(u) = u + u²/4",
    losses.Exponential: "ℓ*(u) = Tu − Tu log(−Tu)",
    losses.Logistic: "ℓ*(u) = (1 + u) log(1 + u) − u log(−u)",
}


def dual_section(s: Statement) -> list[Block]:
    """Derive the dual, and state it in symbols and with the data's numbers."""
    return [
        Heading("The dual"),
        Paragraph(_derivation(s)),
        Formulas(_general(s)),
        Paragraph("With this data's numbers:"),
        Formulas(_numeric(s)),
    ]


def stationarity(s: Statement) -> str:
    """The condition under which w minimises the Lagrangian."""
    if s.plain:
        return f"{'' if s.textbook else '2'}{s.lam}w = {s.v}"
    return f"{s.v} = 0" if s.unpenalised else f"{s.v} ∈ {s.lam}∂Ω(w)"


def multiplier_range(s: Statement, cost: str) -> str:
    """The bounds on a row's multiplier, given how to write its cost. It may have none."""
    mu = f"{s.mu}ᵢ"
    if not s.curved:
        return f"0 ≤ {mu} ≤ {cost}" if s.ramp else f"{mu} ≥ 0"
    upper, lower = (
        "" if np.isinf(slope) else times(-slope, cost) if slope else "0"
        for slope in slope_range(s.form.loss)
    )
    if lower and upper:
        return f"{lower} ≤ {mu} ≤ {upper}"
    return f"{mu} ≥ {lower}" if lower else f"{mu} ≤ {upper}" if upper else ""


def sign_of_nu(s: Statement) -> list[str]:
    """The condition ν ≥ 0, as a list that is empty if every constraint is an equality."""
    return ["νₖ ≥ 0"] if not s.affine.equality.all() else []


def _derivation(s: Statement) -> str:
    sentences = [
        "For fixed multipliers, the least value of $L$ is a lower bound on the optimum. The dual "
        "looks for the best such bound."
    ]
    if s.own_set:
        sentences += ["Over your set $F$, the least value in $w$ and $b$ has no general formula."]
    else:
        sentences += [f"In $w$, it is least where ${stationarity(s)}$."]
        if not (s.plain or s.unpenalised):
            sentences += ["Here $∂Ω(w)$ is the set of subgradients, or slopes, of $Ω$ at $w$."]
        if s.form.intercept:
            sentences += [f"In $b$, it is bounded below only if ${s.balance} = 0$."]
    if s.ramp:
        sentences += [
            f"In $ξᵢ$, it is bounded below only if $βᵢ = {s.cost} − {s.mu}ᵢ$, so $βᵢ ≥ 0$ puts a "
            f"ceiling on ${s.mu}ᵢ$."
        ]
    if s.curved:
        sentences += ["In $zᵢ$, it brings in the conjugate $ℓ*(u)$, the supremum of $uz − ℓ(z)$."]
    if s.own_penalty and not s.own_set:
        sentences += ["The conjugate $Ω*(v)$ is the supremum of $v·w − Ω(w)$."]
    if s.affine.equality.any() and sign_of_nu(s):
        sentences += ["The condition $νₖ ≥ 0$ is for your inequalities only."]
    return " ".join(sentences)


def _penalty_terms(s: Statement, *, numeric: bool) -> tuple[str, list[str]]:
    """What minimising over w adds to the dual's objective, and to its constraints."""
    penalty = s.problem.penalty
    if s.own_set:
        equality_row = f"−b {s.balance}" if s.form.intercept else ""
        return f"min[{added(s.penalty, '−v·w', equality_row)} : (w, b) ∈ F]", []
    if s.own_penalty:
        lam = number(s.factor) if numeric else s.lam
        return (f"−{lam} Ω*(v/{lam})" if s.lam else "−Ω*(v)"), []
    if s.unpenalised:
        return "", ["v = 0"]
    if s.plain:
        general = "−‖v‖²/(4λ)" if s.lam else "−½‖v‖²" if s.textbook else "−¼‖v‖²"
        return (times(-1 / (2 * s.factor), "‖v‖²") if numeric else general), []
    if not penalty.l2:
        return "", [f"|vⱼ| ≤ {number(s.factor) if numeric else s.lam or 1}"]
    if numeric:
        excess = f"Σⱼ max(0, |vⱼ| − {number(s.factor * penalty.l1)})²"
        return times(-1 / (2 * s.factor * penalty.l2), excess), []
    return f"−Σⱼ max(0, |vⱼ| − {s.lam}ρ)²/(2{s.lam}(1 − ρ))", []


def _conjugate_terms(s: Statement) -> str:
    return f"−Σᵢ cᵢℓ*(−{s.mu}ᵢ/cᵢ)" if s.curved else ""


def _has_balance(s: Statement) -> bool:
    return s.form.intercept and not s.own_set


def _general(s: Statement) -> list[tuple[str, str]]:
    gain = {"0": "", "1": f"Σᵢ {s.mu}ᵢ", "t": f"t Σᵢ {s.mu}ᵢ"}[s.target] if not s.curved else ""
    term, limits = _penalty_terms(s, numeric=False)
    constraints = [multiplier_range(s, "cᵢ" if s.curved else s.cost), *sign_of_nu(s), *limits]
    if _has_balance(s):
        constraints.append(f"{s.balance} = 0")
    meanings = [f"v = {s.v}"]
    if s.curved:
        meanings += [f"cᵢ = {s.cost}", _CONJUGATES.get(type(s.form.loss), "")]
    return [
        ("maximise", added(gain, _conjugate_terms(s), term, "−h·ν" if s.affine else "")),
        *listed("subject to", list(filter(None, constraints))),
        *listed("where", list(filter(None, meanings))),
    ]


def _sum(s: Statement, of_rows: Numbers, of_own: Numbers) -> str:
    parts = [(of_rows, s.mu), (of_own, "ν")]
    return added(*(combination(values, symbol, s.max_terms) for values, symbol in parts))


def _numeric(s: Statement) -> list[tuple[str, str]]:
    n = s.form.n
    own = s.affine
    gains = np.full(n, 0 if s.curved else s.corner)
    gain = _sum(s, gains, -own.h) if gains.any() or own.h.any() else ""
    term, limits = _penalty_terms(s, numeric=True)
    constraints = [*_boxes(s), *sign_of_nu(s), *limits]
    if _has_balance(s):
        constraints.append(f"{_sum(s, s.signs, -own.g)} = 0")
    meanings = _components(s)
    if s.curved and s.weights is None:
        meanings += [f"cᵢ = {number(s.costs[0])}"]
    elif s.curved:
        meanings += [f"c = {vector(s.costs, s.max_terms)}"]
    return [
        ("maximise", added(_conjugate_terms(s), gain, term)),
        *listed("subject to", list(filter(None, constraints))),
        *listed("where", meanings),
    ]


def _boxes(s: Statement) -> list[str]:
    if s.curved:
        weightless = np.flatnonzero(s.costs == 0).tolist()
        zeros = shortened(weightless, lambda i: f"{indexed(s.mu, i)} = 0", s.max_terms)
        return [multiplier_range(s, "cᵢ"), ",  ".join(zeros)]
    if s.weights is None:
        return [multiplier_range(s, number(s.costs[0]))]

    def box(row: int) -> str:
        return f"0 ≤ {indexed(s.mu, row)} ≤ {number(s.costs[row])}"

    return shortened(range(s.form.n), box, s.max_terms)


def _components(s: Statement) -> list[str]:
    """v in terms of the multipliers. A kernel gives only its norm."""
    if s.form.linear:
        return shortened(
            range(s.form.d),
            lambda j: f"{indexed('v', j)} = {_sum(s, s.signs * s.column(j), -s.affine.G[:, j])}",
            s.max_terms,
        )
    n = s.form.n
    general = f"‖v‖² = Σᵢ Σⱼ {s.mu}ᵢ{s.mu}ⱼyᵢyⱼKᵢⱼ"
    if n > min(s.max_terms, 20):
        return [general]
    i, j = np.triu_indices(n)
    products = (s.kernel_rows(list(range(n))) * np.outer(s.signs, s.signs))[i, j]

    def pair(at: int) -> str:
        return indexed(s.mu, i[at]) + ("²" if i[at] == j[at] else indexed(s.mu, j[at]))

    return [f"{general} = {added(combination(np.where(i == j, 1, 2) * products, pair, n * n))}"]
