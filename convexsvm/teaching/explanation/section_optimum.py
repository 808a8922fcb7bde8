"""The sections on the solution and its KKT conditions."""

import math
from typing import Any

import numpy as np

from convexsvm.problem.objective.losses import defines, gap_terms, weighted
from convexsvm.teaching.explanation.document import Block, Heading, Paragraph, Quoted, Table
from convexsvm.teaching.explanation.findings import Findings
from convexsvm.teaching.explanation.numerals import (
    added,
    indexed,
    largest,
    number,
    residual,
    tidy,
    vector,
    without_noise,
)
from convexsvm.teaching.explanation.section_dual import multiplier_range, sign_of_nu, stationarity
from convexsvm.teaching.explanation.statement import Numbers, Statement

_Condition = tuple[str, str, Any]
"""A name, what it says, and the residual, which is None if it cannot be measured."""


def solution_section(s: Statement, found: Findings) -> list[Block]:
    """State the model that was found, and its objective."""
    values = found.coefficients
    facts = []
    names = s.problem.feature_names if s.form.linear else None
    if s.form.linear and not s.exact:
        values = without_noise(values, s.form.column_magnitudes)
    if names is None:
        facts.append(("$w$" if s.form.linear else "$α$", f"${vector(values, s.max_terms)}$"))
    low, high = (number(tidy(end)) for end in found.b_interval)
    if s.form.intercept:
        interval = f", the middle of the best interval $[{low}, {high}]$" if low != high else ""
        facts.append(("$b$", f"${number(tidy(found.b))}${interval}"))
    if math.isfinite(found.geometric_margin):
        facts.append(("geometric margin $1/‖w‖$", f"${number(found.geometric_margin)}$"))
    facts.append(("objective", f"${number(found.objective)}$"))
    if found.lower_bound != -math.inf:
        facts.append(("lower bound from the dual", f"${number(found.lower_bound)}$"))
        facts.append(("duality gap", f"${residual(found.gap)}$"))
    blocks: list[Block] = [Heading("The solution"), Paragraph(_verdict(s, found))]
    if names is not None:
        blocks += _named_weights(s, values, names)
    return [*blocks, Table("ll", (), facts)]


def _named_weights(s: Statement, w: Numbers, names: tuple[Any, ...]) -> list[Block]:
    shown = largest(w, s.max_rows)
    rows = [(f"${indexed('w', j)}$", Quoted(names[j]), f"${number(w[j])}$") for j in shown]
    lead = [Paragraph(f"Of the {len(w):,} weights, these {len(shown)} are largest in size:")]
    return [*(lead if len(shown) < len(w) else []), Table("llr", ("", "feature", "weight"), rows)]


def _verdict(s: Statement, found: Findings) -> str:
    if found.status == "exact":
        claim = "This is the optimum, in exact arithmetic: the objective equals the dual's bound."
        return " ".join([claim, *found.notes])
    if found.optimal:
        sentences = ["The status is optimal: the duality gap is within the tolerance."]
    elif found.status == "uncertified":
        sentences = [
            "The status is uncertified: the solver finished, but no dual bound can be computed "
            "for this problem, so nothing here is proven."
        ]
    else:
        sentences = [
            f"The status is {found.status}: this model is not proven optimal. The numbers below "
            "are those of the point at which the solver stopped."
        ]
        if s.form.hard and found.margins.min() < 1:
            sentences += ["It has margins below 1, so its objective is not an upper bound."]
    if s.form.defects.sampled:
        sentences += ["The bound assumes a semidefinite kernel, which was too large to check."]
    return " ".join([*sentences, *found.notes])


def conditions_section(s: Statement, found: Findings) -> list[Block]:
    """List each KKT condition with its residual at the solution."""
    conditions = [*_stationarity(s, found), *_of_rows(s, found), *_of_own(s, found)]
    order = ["stationarity", "primal", "dual", "complementary"]
    conditions.sort(key=lambda condition: order.index(condition[0].split()[0]))
    rows = [
        (name, says, "not measured" if size is None else f"${residual(size)}$")
        for name, says, size in conditions
    ]
    text = (
        "The program is convex, so a point that meets all of these conditions is optimal. A "
        "residual is the largest violation over the rows, or for $w$ the length of the violation."
    )
    if s.ramp:
        slack = added(s.target if s.corner else "", "−mᵢ")
        text += (
            f" Here $ξᵢ = max(0, {slack})$ and $βᵢ = {s.cost} − {s.mu}ᵢ$, so the rows' feasibility "
            "and stationarity in $ξᵢ$ hold by construction."
        )
    if s.curved:
        text += " Here $zᵢ = mᵢ$. The rows' constraints are equalities, so they are always tight."
    return [
        Heading("The KKT conditions"),
        Paragraph(text),
        Table("llr", ("condition", "statement", "residual"), rows),
    ]


def _worst(violations: Numbers) -> Any:
    return max(violations.max(), 0)


def _stationarity(s: Statement, found: Findings) -> list[_Condition]:
    if s.own_set:
        return [("stationarity in $w$, $b$", "$(w, b)$ minimises $L$ over $F$", None)]
    conditions = [("stationarity in $w$", f"${stationarity(s)}$", found.stationarity)]
    if s.form.intercept:
        excess: Any = s.signs @ found.multipliers
        if s.affine.g.any():
            excess = None if found.nu is None else excess - s.affine.g @ found.nu
        size = None if excess is None else abs(excess)
        conditions.append(("stationarity in $b$", f"${s.balance} = 0$", size))
    return conditions


def _of_rows(s: Statement, found: Findings) -> list[_Condition]:
    if s.curved:
        return _of_curved_loss(s, found)
    mu = found.multipliers
    symbol = f"{s.mu}ᵢ"
    xi = found.slack if s.ramp else 0
    room = found.margins - s.corner + xi
    written = added("mᵢ", f"−{s.target}" if s.corner else "", "ξᵢ" if s.ramp else "")
    conditions = [
        ("primal feasibility", f"${written} ≥ 0$", _worst(-room)),
        ("dual feasibility", f"${symbol} ≥ 0$", _worst(-mu)),
        ("complementary slackness", f"${symbol}({written}) = 0$", _worst(np.abs(mu * room))),
    ]
    if s.ramp:
        beta = s.costs - mu
        conditions += [
            ("stationarity in $ξᵢ$", f"${symbol} + βᵢ = {s.cost}$", 0),  # This defines β.
            ("primal feasibility", "$ξᵢ ≥ 0$", _worst(-found.slack)),
            ("dual feasibility", "$βᵢ ≥ 0$", _worst(-beta)),
            ("complementary slackness", "$βᵢξᵢ = 0$", _worst(np.abs(beta * xi))),
        ]
    return conditions


def _of_curved_loss(s: Statement, found: Findings) -> list[_Condition]:
    loss = s.form.loss
    mu = found.multipliers
    name = "stationarity in $zᵢ$"
    if s.form.smooth:
        size = _worst(np.abs(mu + weighted(loss.subgradient(found.margins), s.costs)))
        conditions = [(name, f"${s.mu}ᵢ = −cᵢℓ′(mᵢ)$", size)]
    elif defines(loss, "subgradient", "conjugate"):
        # At a kink any slope will do, which is what equality in Fenchel and Young's bound says.
        size = _worst(gap_terms(loss, found.margins, mu, s.costs)[0])
        conditions = [(name, f"$cᵢℓ(mᵢ) + cᵢℓ*(−{s.mu}ᵢ/cᵢ) + {s.mu}ᵢmᵢ = 0$", size)]
    else:
        conditions = [(name, f"$−{s.mu}ᵢ/cᵢ$ is a slope of $ℓ$ at $mᵢ$", None)]
    if bounds := multiplier_range(s, "cᵢ"):
        lower, upper = (s.factor * bound for bound in s.form.multiplier_range)
        size = _worst(np.maximum(lower - mu, mu - upper))
        conditions.append(("dual feasibility", f"${bounds}$", size))
    return conditions


def own_room(s: Statement, found: Findings) -> Numbers:
    """The slack h − Gw − gb in each of the user's own constraints."""
    return np.asarray(s.affine.h - s.affine.G @ found.coefficients - s.affine.g * found.b)


def _of_own(s: Statement, found: Findings) -> list[_Condition]:
    constraints = s.form.constraints
    if s.own_set and constraints is not None:
        size = constraints.violation(found.coefficients, found.b)
        return [("primal feasibility", "those of yours that are in $w$ and $b$ alone", size)]
    if not s.affine:
        return []
    room = own_room(s, found)
    equality = s.affine.equality
    nu = found.nu
    size = _worst(np.where(equality, np.abs(room), -room))
    conditions = [("primal feasibility", "your constraints hold", size)]
    if sign_of_nu(s):
        negative = None if nu is None else _worst(-nu[~equality])
        products = None if nu is None else _worst(np.abs(nu * room)[~equality])
        conditions += [
            ("dual feasibility", "$νₖ ≥ 0$ for an inequality", negative),
            ("complementary slackness", "$νₖ = 0$ unless constraint $k$ is tight", products),
        ]
    return conditions
