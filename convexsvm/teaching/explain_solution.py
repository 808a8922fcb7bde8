"""The second half of an explanation: the answer's derivation, the solution, and its check.

Each function writes one section, from the problem's `Statement` and the solution's `Findings`. A
phrase multiplied by a condition is that phrase if it holds, and otherwise empty.
"""

import itertools
import math
from typing import Any

import numpy as np

from convexsvm.display import counted
from convexsvm.kernels.functions import Polynomial, Precomputed
from convexsvm.kernels.monomials import orderings
from convexsvm.numerics.arrays import Indices
from convexsvm.problem.losses import defines, gap_terms, weighted
from convexsvm.teaching.document import (
    Block,
    Quoted,
    added,
    bracketed,
    combination,
    equal,
    formulas,
    from_columns,
    heading,
    indexed,
    largest,
    listed,
    number,
    paragraph,
    raised,
    residual,
    shortened,
    table,
    tidy,
    times,
    vector,
)
from convexsvm.teaching.statement import Findings, InNumbers, Numbers, Statement

_MOST_MONOMIALS = 300
_WIDEST_POINT = 20  # Longer coordinates would push the table off the page.
_VERDICTS = {
    "exact": "This is the optimum, in exact arithmetic: the objective equals the dual's bound.",
    "optimal": "The status is optimal: the duality gap is within the tolerance.",
    "uncertified": "The status is uncertified: the solver finished, but no dual bound can be "
    "computed for this problem, so nothing here is proven.",
}
_PRIMAL, _DUAL, _SLACKNESS = "primal feasibility", "dual feasibility", "complementary slackness"

_Condition = tuple[str, str, Any]
"""A name, what it says, and its violations, which are None if they cannot be measured."""


def derivation_section(s: Statement, found: Findings) -> list[Block]:
    """The active set, its equations, α, and then the model.

    The equations are linear only for a hinge or a hard margin with the ℓ₂ penalty. They hold only
    at the optimum, and the user's own constraints would add others.
    """
    if not (found.optimal and s.ridge and s.corner) or s.curved or s.form.constraints:
        return []
    mu = found.multipliers
    # The sets O, F and B hold the rows whose multiplier is 0, free, or held at its ceiling.
    at_ceiling = (mu != 0) & (s.has_slack and (found.violators | (s.costs - mu <= 1e-12 * mu)))
    free, held = np.flatnonzero((mu != 0) & ~at_ceiling), np.flatnonzero(at_ceiling)
    return [
        heading("Deriving the answer"),
        *_active_set(s, free, held),
        *_equations(s, found.alpha, free, held),
        *_model(s, found, free),
    ]


def _active_set(s: Statement, free: Indices, held: Indices) -> list[Block]:
    def members(rows: Indices) -> str:
        names = ", ".join(shortened(rows.tolist(), str, s.max_terms)).replace("…", "$…$")
        return names + f" ({len(rows):,} in all)" * (len(rows) > s.max_terms) or "none"

    mu = f"{s.mu}ᵢ"
    zero = np.setdiff1d(np.flatnonzero(s.form.costs), np.union1d(free, held))
    sets = [("$O$", f"${mu} = 0$", f"$mᵢ ≥ {s.target}$", members(zero))]
    sets += [
        ("$F$", f"$0 < {mu}{f' < {s.cost}' * s.has_slack}$", f"$mᵢ = {s.target}$", members(free))
    ]
    sets += [("$B$", f"${mu} = {s.cost}$", f"$mᵢ ≤ {s.target}$", members(held))] * s.has_slack
    text = (
        "The KKT conditions sort the rows into sets. Finding those is the hard part, which an "
        "active-set method does by correcting one guess after another. Here they are:"
    )
    return [paragraph(text), table("llll", ("set", "multiplier", "margin", "rows"), sets)]


def _values(s: Statement, alpha: Numbers, rows: Indices) -> list[str]:
    def value(row: int) -> str:
        return equal(indexed("α", row), number(alpha[row]))

    return shortened(rows.tolist(), value, s.max_terms)


def _equations(s: Statement, alpha: Numbers, free: Indices, held: Indices) -> list[Block]:
    """Those of the free rows, with the known α moved to the right side, and their solution."""
    form = s.form
    definition = "yᵢaᵢ" if s.scale.textbook else "yᵢμᵢ/2" if form.hard else "yᵢμᵢ/(2λ)"
    text = f"Write $αᵢ = {definition}$, so that $w = Σⱼ αⱼ{s.phi.replace('ᵢ', 'ⱼ')}$."
    if len(held):
        values = ", ".join(f"${value}$" for value in _values(s, alpha, held))
        text += f" The rows of $B$ are on their ceiling: {values}."
    if len(free) == 0:
        return [paragraph(f"{text} No row is in $F$, so all of $α$ is known.")]
    product = "(xᵢ·xⱼ)" if form.linear else "Kᵢⱼ"
    score = added(f"Σⱼ {product}αⱼ", "b" * form.intercept)
    text += f" Each row of $F$ is on the margin, so ${score} = {'t' * (s.target == 't')}yᵢ$."
    text += " Stationarity in $b$ adds $Σⱼ αⱼ = 0$." * form.intercept
    count = counted(len(free) + form.intercept, "linear equation")
    solution = formulas(listed("", _values(s, alpha, free)))
    if len(free) > s.max_rows:
        return [paragraph(f"{text} That makes {count} in as many unknowns, solved by:"), solution]

    K, unknowns = s.kernel_rows(free.tolist()), [indexed("α", j) for j in free]
    left, right = K[:, free], s.corner * s.signs[free] - K[:, held] @ alpha[held]
    if form.intercept:
        left = np.pad(left, (0, 1), constant_values=1)
        left[-1, -1], right, unknowns = 0, np.append(right, -alpha[held].sum()), [*unknowns, "b"]
    names = [*(f"row {i}" for i in free), "balance"]
    sums = [combination(row, unknowns.__getitem__, s.max_terms) or "0" for row in left]
    equations = map(equal, sums, [number(tidy(side)) for side in right])
    return [
        paragraph(f"{text} With what is known on the right, that makes {count}:"),
        formulas(list(zip(names, equations, strict=False))),
        paragraph("They are solved by these values, which lie within their bounds:"),
        solution,
    ]


def _model(s: Statement, found: Findings, free: Indices) -> list[Block]:
    form, alpha = s.form, found.alpha
    lines, text = [], "That gives the score $f(u)$ at any point $u$."
    if form.linear:

        def term(row: int) -> str:
            if form.d > 1:
                return times(alpha[row], vector(s.row(row), s.max_terms))
            return f"{number(alpha[row])} × {bracketed(s.row(row)[0])}"

        terms = added(*shortened(np.flatnonzero(alpha).tolist(), term, s.max_terms))
        lines = [equal("w", terms, vector(found.coefficients, s.max_terms))]
        text = "Then $w$ is a sum of rows."
    if form.intercept and len(free):
        row, b = int(free[0]), found.b
        target = s.corner * s.signs[row]
        product = f"w·{indexed('x', row)}" if form.linear else f"w·φ({indexed('x', row)})"
        numbers = f"{number(target)} − {bracketed(tidy(target - b))}"
        symbols = f"{'t' * (s.target == 't')}{indexed('y', row)} − {product}"
        lines.append(equal("b", symbols, numbers, number(tidy(b))))
        text += " Any row of $F$ gives $b$."
    elif form.intercept:
        low, high = (number(tidy(end)) for end in found.b_interval)
        lines.append(f"{low} ≤ b ≤ {high}")
        text += " No equation gives $b$, so the margins of $O$ and $B$ only bound it."
    if not form.linear:
        text += " Here $k(xⱼ, u) = φ(xⱼ)·φ(u)$."
        lines += _score(s, found)
    check = "The sets were right if the other rows' margins suit them, which is checked below."
    return [paragraph(text), formulas(listed("", lines)), paragraph(check)]


def _score(s: Statement, found: Findings) -> list[str]:
    """f(u) by the kernel and, for a polynomial one, in the features of u."""
    kernel, alpha, b = s.form.kernel, found.alpha, number(tidy(found.b))
    by_kernel = added(combination(alpha, lambda j: f"k({indexed('x', j)}, u)", s.max_terms), b)
    if type(kernel) is not Polynomial:
        return [f"f(u) = {by_kernel}"]
    gamma, coef0 = s.polynomial()

    def power(row: int) -> str:
        base = added(combination(gamma * s.row(row), "u", s.max_terms), number(coef0))
        return raised(f"({base})", kernel.degree)

    lines = [by_kernel, added(combination(alpha, power, s.max_terms), b)]
    return [f"f(u) = {line}" for line in [*lines, _expanded(s, found, kernel.degree)] if line]


def _expanded(s: Statement, found: Findings, degree: int) -> str:
    """Σαⱼ(γ·xⱼ·u + c)ᵖ + b as a sum of monomials in u, or nothing if those are too many.

    Each term of (γxⱼ₀u₀ + γxⱼ₁u₁ + … + c)ᵖ takes p of those factors, in any of their orderings.
    """
    d, alpha, (gamma, coef0) = s.form.d, found.alpha, s.polynomial()
    if math.comb(d + degree, degree) > _MOST_MONOMIALS:
        return ""
    support = np.flatnonzero(alpha)
    factors = np.array([[*gamma * s.row(j), coef0] for j in support.tolist()]).reshape(-1, d + 1)
    choices = map(list, itertools.combinations_with_replacement(range(d + 1), degree))
    names, coefficients = [], []
    for chosen in sorted(choices, key=lambda chosen: chosen.count(d)):  # The highest degree first.
        powers = tuple(map(chosen.count, range(d)))
        terms = orderings(chosen) * alpha[support] * factors[:, chosen].prod(axis=1)
        value, size = terms.sum(), np.abs(terms).sum()
        if found.monomials:  # Then the sum over α would cancel.
            value, size = found.monomials.get(powers, 0.0), 0.0
        coefficients.append(tidy(value + (0 if any(powers) else found.b), size))
        names.append(" ".join(raised(indexed("u", i), p) for i, p in enumerate(powers) if p))
    return combination(np.array(coefficients), names.__getitem__, s.max_terms) or "0"


def cells(values: Any, unit: Any = 0) -> list[str]:
    """A column of numbers. Those that are rounding beside the unit are shown as 0."""
    return [f"${number(tidy(value, unit))}$" for value in values]


def solution_section(s: Statement, found: Findings) -> list[Block]:
    """State the model that was found, and its objective."""
    text = _VERDICTS.get(found.status) or (
        f"The status is {found.status}: this model is not proven optimal. The numbers below are "
        "those of the point at which the solver stopped."
    )
    if s.form.hard and found.status not in _VERDICTS and found.margins.min() < 1:
        text += " It has margins below 1, so its objective is not an upper bound."
    if s.form.defects.sampled:
        text += " The bound assumes a semidefinite kernel, which was too large to check."
    blocks = [heading("The solution"), paragraph(" ".join([text, *found.notes]))]

    facts, w = [], found.coefficients
    if s.form.linear and (names := s.problem.feature_names) is not None:
        shown = largest(w, s.max_rows)
        if len(shown) < len(w):
            blocks += [paragraph(f"Of the {len(w):,} weights, these are largest in size:")]
        rows = [(f"${indexed('w', j)}$", Quoted(names[j]), f"${number(w[j])}$") for j in shown]
        blocks.append(table("llr", ("", "feature", "weight"), rows))
    else:
        facts.append(("$w$" if s.form.linear else "$α$", f"${vector(w, s.max_terms)}$"))
    if s.form.intercept:
        low, high = (number(tidy(end)) for end in found.b_interval)
        interval = f", the middle of the best interval $[{low}, {high}]$" if low != high else ""
        facts.append(("$b$", f"${number(tidy(found.b))}${interval}"))
    if math.isfinite(found.geometric_margin):
        facts.append(("geometric margin $1/‖w‖$", f"${number(found.geometric_margin)}$"))
    facts.append(("objective", f"${number(found.objective)}$"))
    if found.lower_bound != -math.inf:
        facts.append(("lower bound from the dual", f"${number(found.lower_bound)}$"))
        facts.append(("duality gap", f"${residual(found.gap)}$"))
    return [*blocks, table("ll", (), facts)]


def conditions_section(s: Statement, found: Findings) -> list[Block]:
    """List each KKT condition with its residual at the solution."""
    conditions = [*_of_the_model(s, found), *_of_the_rows(s, found)]
    order = {_PRIMAL: 1, _DUAL: 2, _SLACKNESS: 3}
    rows = [
        (name, says, "not measured" if size is None else f"${residual(max(np.max(size), 0))}$")
        for name, says, size in sorted(conditions, key=lambda each: order.get(each[0], 0))
    ]
    text = (
        "The program is convex, so a point that meets all of these conditions is optimal. A "
        "residual is the largest violation over the rows, or for $w$ the length of the violation."
    )
    if s.has_slack:
        text += (
            f" Here $ξᵢ = max(0, {s.shortfall})$ and $βᵢ = {s.cost} − {s.mu}ᵢ$, so the rows' "
            "feasibility and stationarity in $ξᵢ$ hold by construction."
        )
    elif s.curved:
        text += " Here $zᵢ = mᵢ$. The rows' constraints are equalities, so they are always tight."
    header = "condition", "statement", "residual"
    return [heading("The KKT conditions"), paragraph(text), table("llr", header, rows)]


def _own_room(s: Statement, found: Findings) -> Numbers:
    """h − Gw − gb, for each of the user's own constraints."""
    return np.asarray(s.affine.h - s.affine.G @ found.coefficients - s.affine.g * found.b)


def _of_the_model(s: Statement, found: Findings) -> list[_Condition]:
    """Stationarity in w and b, and the conditions on the user's own constraints."""
    if s.own_set and s.form.constraints:
        size = s.form.constraints.violation(found.coefficients, float(found.b))
        return [
            ("stationarity in $w$, $b$", "$(w, b)$ minimises $L$ over $F$", None),
            (_PRIMAL, "those of yours that are in $w$ and $b$ alone", size),
        ]
    nu, equality = found.nu, s.affine.equality
    conditions = [("stationarity in $w$", f"${s.stationarity}$", found.stationarity)]
    if s.form.intercept:
        total = s.signs @ found.multipliers
        imbalance = abs(total)
        if s.affine.g.any():
            imbalance = None if nu is None else abs(total - s.affine.g @ nu)
        conditions.append(("stationarity in $b$", f"${s.balance} = 0$", imbalance))
    if s.affine:
        room = _own_room(s, found)
        conditions.append((_PRIMAL, "your constraints hold", np.where(equality, abs(room), -room)))
    if not equality.all():
        sizes = [None] * 2 if nu is None else [-nu[~equality], np.abs(nu * room)[~equality]]
        conditions.append((_DUAL, "$νₖ ≥ 0$ for an inequality", sizes[0]))
        conditions.append((_SLACKNESS, "$νₖ = 0$ unless constraint $k$ is tight", sizes[1]))
    return conditions


def _of_the_rows(s: Statement, found: Findings) -> list[_Condition]:
    if s.curved:
        return _of_a_curved_loss(s, found)
    mu, symbol = found.multipliers, f"{s.mu}ᵢ"
    room = found.margins - s.corner + (found.slack if s.has_slack else 0)
    written = added("mᵢ", f"−{s.target}" if s.corner else "", "ξᵢ" * s.has_slack)
    conditions = [
        (_PRIMAL, f"${written} ≥ 0$", -room),
        (_DUAL, f"${symbol} ≥ 0$", -mu),
        (_SLACKNESS, f"${symbol}({written}) = 0$", np.abs(mu * room)),
    ]
    if s.has_slack:
        conditions += [
            ("stationarity in $ξᵢ$", f"${symbol} + βᵢ = {s.cost}$", 0 * mu),  # This defines β.
            (_PRIMAL, "$ξᵢ ≥ 0$", -found.slack),
            (_DUAL, "$βᵢ ≥ 0$", mu - s.costs),
            (_SLACKNESS, "$βᵢξᵢ = 0$", np.abs((s.costs - mu) * found.slack)),
        ]
    return conditions


def _of_a_curved_loss(s: Statement, found: Findings) -> list[_Condition]:
    loss, mu = s.form.loss, found.multipliers
    says, size = f"$−{s.mu}ᵢ/cᵢ$ is a slope of $ℓ$ at $mᵢ$", None
    if s.form.smooth:
        says = f"${s.mu}ᵢ = −cᵢℓ′(mᵢ)$"
        size = np.abs(mu + weighted(loss.subgradient(found.margins), s.costs))
    elif defines(loss, "subgradient", "conjugate"):
        # At a kink any slope will do, which is what equality in Fenchel and Young's bound says.
        says = f"$cᵢℓ(mᵢ) + cᵢℓ*(−{s.mu}ᵢ/cᵢ) + {s.mu}ᵢmᵢ = 0$"
        size = gap_terms(loss, found.margins, mu, s.costs)
    conditions = [("stationarity in $zᵢ$", says, size)]
    if bounds := s.multiplier_range():
        lower, upper = (s.factor * bound for bound in s.form.multiplier_range)
        conditions.append((_DUAL, f"${bounds}$", np.maximum(lower - mu, mu - upper)))
    return conditions


def representatives(groups: Numbers, importance: Numbers, most: int) -> list[int]:
    """The most important rows of each group in turn, up to a total of `most`."""
    ranked = np.argsort(-importance, kind="stable")
    members = [ranked[groups[ranked] == group][:most] for group in dict.fromkeys(groups[ranked])]
    in_turns = itertools.chain(*itertools.zip_longest(*members))
    return sorted([int(row) for row in in_turns if row is not None][:most])


def _rows_to_show(s: Statement, found: Findings, most: int) -> list[int]:
    """Some rows of each role and class. That with the largest multiplier is always one."""
    groups = np.char.add(found.roles, np.where(s.form.y > 0, "+", "−"))
    return representatives(groups, np.abs(found.multipliers), most)


def row_columns(s: Statement, rows: list[int]) -> dict[str, list[str]]:
    """The columns that say which rows these are."""
    columns = {"row": list(map(str, rows))}
    if s.form.d <= 2 and not isinstance(s.form.kernel, Precomputed):
        points = [f"${vector(s.row(i), 2)}$" for i in rows]
        columns |= {"$x$": points} if max(map(len, points)) <= _WIDEST_POINT else {}
    return columns | {"$y$": ["$+1$" if s.signs[i] > 0 else "$−1$" for i in rows]}


def floors_table(s: Statement, found: Findings) -> list[Block]:
    """For some rows of each role, which of its two floors the slack rests on."""
    rows = _rows_to_show(s, found, min(s.max_rows, s.max_terms))
    floors = np.where(found.margins[rows] < s.corner, f"$ξᵢ ≥ {s.shortfall}$", "$ξᵢ ≥ 0$")
    columns = {
        "row": list(map(str, rows)),
        "$mᵢ$": cells(found.margins[rows], s.corner or 1),
        f"${s.shortfall}$": cells(s.corner - found.margins[rows], s.corner or 1),
        "least $ξᵢ$": cells(found.slack[rows], s.corner or 1),
        "tight": np.where(found.on_margin[rows], "both", floors).tolist(),
    }
    text = "The two forms therefore have one optimum. At the model found below:"
    return [paragraph(text), from_columns(columns, last="l")]


def points_section(s: Statement, found: Findings) -> list[Block]:
    """Tabulate some rows, each with its role in the solution."""
    rows, roles, mu = _rows_to_show(s, found, s.max_rows), found.roles, found.multipliers
    columns = row_columns(s, rows)
    if s.weights is not None:
        columns["weight"] = cells(s.weights[rows])
    columns["margin"] = cells(found.margins[rows], s.corner or 1)
    if s.form.loss.corner is not None and not s.form.hard:
        columns["slack"] = cells(found.slack[rows], s.corner or 1)
    if s.curved:
        columns["loss"] = cells(s.form.loss.value(found.margins[rows]))
    columns[f"multiplier ${s.mu}$"] = cells(mu[rows])
    columns["role"] = [f"{roles[i]}, support" if mu[i] else str(roles[i]) for i in rows]

    counts = zip(*np.unique(roles, return_counts=True), strict=True)
    census = ", ".join(f"{count:,} {role}" for role, count in counts)
    support = counted(int(np.count_nonzero(mu)), "support vector")
    text = (
        f"The rows: {census.replace('weight', 'of weight')}. A support vector is a row whose "
        f"multiplier is not 0, and this model has {support}."
    )
    if not s.curved:
        text += f" By complementary slackness, at the optimum a row with $mᵢ > {s.target}$ has "
        text += f"${s.mu}ᵢ = 0$"
        text += (
            f", and one with $mᵢ < {s.target}$ has ${s.mu}ᵢ = {s.cost}$." if s.has_slack else "."
        )
    if len(rows) < s.form.n:
        text += f" The table has {len(rows)} of the {s.form.n:,} rows, from each role in turn."
    return [heading("The points"), paragraph(text), from_columns(columns, last="l")]


def prices_section(s: Statement, found: Findings) -> list[Block]:
    """Explain the multipliers as shadow prices of the constraints."""
    mu = found.multipliers
    change = f"$mᵢ ≥ {added(s.target, 'ε', '−ξᵢ' * s.has_slack)}$"
    if s.curved:
        change = "$mᵢ = zᵢ + ε$, which takes $ε$ from the margin that its loss sees"
    text = (
        f"A multiplier is the shadow price of its constraint. Change the constraint of row $i$ to "
        f"{change}, and solve again. The new optimum is at least the old one plus ${s.mu}ᵢε$, and "
        "for a small $ε$ it is about that"
    )
    text += "." if s.form.smooth else ", provided that the multipliers are unique."
    if not found.optimal:
        text += " That is true of the optimal multipliers, and these are only estimates."
    if mu[row := int(np.argmax(np.abs(mu)))]:
        price = equal(indexed(s.mu, row), number(mu[row]))
        text += f" The largest in size is that of row {row}: ${price}$."
    if (mu == 0).any():
        same = "" if s.form.hard or s.unpenalised else " at the same $C$"
        text += f" Remove a row whose price is 0, and this model is still optimal{same}."
    text += f" No price exceeds ${s.cost}$, since slack can be bought at that price." * s.has_slack
    if s.own_set:
        text += " Yours have prices too: solution.constraint_multipliers, in the mean convention."
    blocks = [heading("Multipliers as shadow prices"), paragraph(text)]
    if not s.affine or found.nu is None:
        return blocks
    shown = largest(found.nu, s.max_rows)
    sizes = np.abs(s.affine.G) @ np.abs(found.coefficients) + np.abs(s.affine.h)
    constraints = map(InNumbers(s).constraint, shown)
    columns = {
        "$k$": list(map(str, shown)),
        "constraint": [f"${own.left} {own.relation} {own.right}$" for own in constraints],
        "room": cells(map(tidy, _own_room(s, found)[shown], sizes[shown])),
        "price $ν$": cells(found.nu[shown]),
    }
    text = (
        "Likewise, adding $ε$ to the right side of your constraint $k$ saves at most $νₖε$, and "
        "about that much if the multipliers are unique."
    )
    text += f" These are the largest of {len(sizes):,} prices." * (len(shown) < len(sizes))
    return [*blocks, paragraph(text), from_columns(columns)]
