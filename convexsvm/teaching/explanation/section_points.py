"""The sections on the rows' roles, and on their multipliers as prices."""

import numpy as np
from numpy.typing import NDArray

from convexsvm.common.display import counted
from convexsvm.problem.kernels.functions import Precomputed
from convexsvm.teaching.explanation.document import Block, Heading, Paragraph, Table, from_columns
from convexsvm.teaching.explanation.findings import Findings
from convexsvm.teaching.explanation.numerals import (
    added,
    indexed,
    largest,
    number,
    tidy,
    vector,
)
from convexsvm.teaching.explanation.section_optimum import own_room
from convexsvm.teaching.explanation.section_program import own_constraint
from convexsvm.teaching.explanation.statement import Numbers, Statement

_WIDEST_POINT = 20  # Longer coordinates would push the table off the page.
_ROLES = [
    "weight 0",
    "on the margin",
    "misclassified",
    "on the boundary",
    "inside the margin",
    "beyond the margin",
    "correct",
]


def roles_of(s: Statement, found: Findings) -> NDArray[np.intp]:
    """Each row's position in the list of roles: the first that fits."""
    has_margin = bool(s.form.loss.corner)
    at_zero = found.margins == 0 if s.exact else np.abs(found.margins) <= 1e-12 * s.corner
    if s.corner == 0:
        at_zero = found.on_margin
    tests = [
        s.form.costs == 0,
        found.on_margin & has_margin,
        (found.margins < 0) & ~at_zero,
        at_zero,
        found.violators & has_margin,
        np.full(s.form.n, has_margin),
    ]
    return np.select(tests, range(len(tests)), len(tests))


def representatives(groups: NDArray[np.intp], importance: Numbers, most: int) -> list[int]:
    """The most important rows of each group in turn, up to a total of `most`."""
    ranked = np.argsort(-importance, kind="stable")
    members = [ranked[groups[ranked] == group][:most].tolist() for group in np.unique(groups)]
    turns = sorted((turn, row) for rows in members for turn, row in enumerate(rows))
    return sorted(row for _, row in turns[:most])


def rows_to_show(s: Statement, found: Findings, most: int) -> list[int]:
    """At most so many rows: some of each role and class, and that with the largest multiplier."""
    sizes = np.abs(found.multipliers)
    groups = 2 * roles_of(s, found) + np.where(s.form.y > 0, 1, 0)  # By role, then by class.
    rows = representatives(groups, sizes, most)
    dearest = int(np.argmax(sizes))
    return rows if dearest in rows else sorted([*rows[:-1], dearest])


def row_columns(s: Statement, rows: list[int]) -> dict[str, list[str]]:
    """The columns that say which rows these are."""
    columns = {"row": list(map(str, rows))}
    if s.form.d <= 2 and not isinstance(s.form.kernel, Precomputed):
        points = [f"${vector(s.row(i), 2)}$" for i in rows]
        columns |= {"$x$": points} if max(map(len, points)) <= _WIDEST_POINT else {}
    return columns | {"$y$": ["$+1$" if s.signs[i] > 0 else "$−1$" for i in rows]}


def points_section(s: Statement, found: Findings, rows: list[int]) -> list[Block]:
    """Tabulate these rows, each with its role in the solution."""

    def cells(values: Numbers) -> list[str]:
        return [f"${number(value)}$" for value in values]

    def tidied(values: Numbers) -> list[str]:
        return [f"${number(tidy(value, s.corner or 1))}$" for value in values[rows]]

    loss = s.form.loss
    roles = roles_of(s, found)
    columns = row_columns(s, rows)
    if s.weights is not None:
        columns["weight"] = cells(s.weights[rows])
    columns["margin"] = tidied(found.margins)
    if loss.corner is not None and not s.form.hard:
        columns["slack"] = tidied(found.slack)
    if s.curved:
        columns["loss"] = cells(loss.value(found.margins[rows]))
    columns[f"multiplier ${s.mu}$"] = cells(found.multipliers[rows])
    columns["role"] = [
        _ROLES[roles[i]] + (", support" if found.multipliers[i] else "") for i in rows
    ]
    table = from_columns(columns, last="l")
    return [Heading("The points"), Paragraph(_census(s, found, roles, len(rows))), table]


def _census(s: Statement, found: Findings, roles: NDArray[np.intp], shown: int) -> str:
    counts = zip(np.bincount(roles, minlength=len(_ROLES)), _ROLES, strict=True)
    census = ", ".join(f"{count:,} {role}" for count, role in counts if count)
    support = counted(int(np.count_nonzero(found.multipliers)), "support vector")
    sentences = [
        f"The rows: {census.replace('weight', 'of weight')}.",
        f"A support vector is a row whose multiplier is not 0, and this model has {support}.",
    ]
    if not s.curved:
        short = f", and one with $mᵢ < {s.target}$ has ${s.mu}ᵢ = {s.cost}$" if s.ramp else ""
        sentences += [
            f"By complementary slackness, at the optimum a row with $mᵢ > {s.target}$ has "
            f"${s.mu}ᵢ = 0${short}."
        ]
    if shown < s.form.n:
        sentences += [f"The table has {shown} of the {s.form.n:,} rows, from each role in turn."]
    return " ".join(sentences)


def prices_section(s: Statement, found: Findings) -> list[Block]:
    """Explain the multipliers as shadow prices of the margin constraints."""
    mu = f"{s.mu}ᵢ"
    row = int(np.argmax(np.abs(found.multipliers)))
    change = "$mᵢ = zᵢ + ε$, which takes $ε$ from the margin that its loss sees"
    if not s.curved:
        change = f"$mᵢ ≥ {added(s.target if s.corner else '', 'ε', '−ξᵢ' if s.ramp else '')}$"
    sentences = [
        f"A multiplier is the shadow price of its constraint. Change the constraint of row $i$ to "
        f"{change}, and solve again. The new optimum is at least the old one plus ${mu}ε$, and for "
        f"a small $ε$ it is about that"
        + ("." if s.form.smooth else ", provided that the multipliers are unique.")
    ]
    if not found.optimal:
        sentences += ["That is true of the optimal multipliers, and these are only estimates."]
    if found.multipliers[row]:
        price = f"{indexed(s.mu, row)} = {number(found.multipliers[row])}".replace("= ≈", "≈ ")
        sentences += [f"The largest in size is that of row {row}: ${price}$."]
    if not np.all(found.multipliers != 0):
        same = "" if s.form.hard or s.unpenalised else " at the same $C$"
        sentences += [f"Remove a row whose price is 0, and this model is still optimal{same}."]
    if s.ramp:
        sentences += [f"No price exceeds ${s.cost}$, since slack can be bought at that price."]
    if s.own_set:
        sentences += [
            "The prices of your own constraints, in the mean convention, are in "
            "solution.constraint_multipliers."
        ]
    blocks: list[Block] = [Heading("Multipliers as shadow prices"), Paragraph(" ".join(sentences))]
    return blocks + _own_prices(s, found)


def _own_prices(s: Statement, found: Findings) -> list[Block]:
    if not s.affine or found.nu is None:
        return []
    room = own_room(s, found)
    nu = found.nu
    sizes = np.abs(s.affine.G) @ np.abs(found.coefficients) + np.abs(s.affine.h)
    shown = largest(nu, s.max_rows)
    rows = [
        (
            str(k),
            f"${own_constraint(s, k)}$",
            f"${number(tidy(room[k], sizes[k]))}$",
            f"${number(nu[k])}$",
        )
        for k in shown
    ]
    text = (
        "Likewise, adding $ε$ to the right side of your constraint $k$ saves at most $νₖε$, and "
        "about that much if the multipliers are unique."
    )
    if len(shown) < len(nu):
        text += f" These are the {len(shown)} largest prices of {len(nu):,}."
    return [Paragraph(text), Table("rlrr", ("$k$", "constraint", "room", "price $ν$"), rows)]
