"""Where the solution has no derivative, and how far C can move before it meets such a place.

A random force on the rows of the margin serves as a probe. If all are free and independent, their
multipliers take it up completely, and nothing is left. Whatever is left shows the trouble:

- An undecided row that does not depend on the free ones moves the model.
- Rows that depend on each other, such as copies, keep a part of the force among them. So do rows
  that are too nearly dependent for float64.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.numerics.interrupts import linprog
from convexsvm.what_if.response import Linearised, Response

_PROBES = 3

# Correctness: what counts as left over.
LEFT_OVER = 1e-4  # Of a probe's force. It is also about the least accuracy of any derivative.
NEGLIGIBLE = 1e-10  # Of a score, beside the terms that make it up.


class Kinks:
    """What the probes found.

    Attributes:
        left: Shape (probes, rows): the force that remains on each row.
        moves: Whether the model itself moved.
        reaching: The rows whose force would move an undecided row off the margin.
        unbalancing: The rows whose force would move u in a direction that no free row resists.
        pinned: Whether undecided rows alone hold u in some direction.
    """

    def __init__(self, system: Linearised) -> None:
        roles = system.roles
        self.unbalancing: Mask = np.abs(system.F @ system.loose).sum(axis=1) > NEGLIGIBLE
        unheld = roles.undecided & self.unbalancing
        self.pinned = not _can_all_rise((roles.clearing[:, None] * system.F @ system.loose)[unheld])

        tested = roles.undecided & ~unheld
        forces = np.random.default_rng(0).normal(size=(_PROBES, len(tested)))
        response = system.respond_to_rows(forces * (roles.free | tested))
        self.left = response.multipliers
        self.moves = bool(tested.any()) and _moves(system, response, tested)
        effects = np.abs(response.scores).max(axis=0)
        self.reaching: Mask = self.moves & (effects > NEGLIGIBLE * effects[tested].max(initial=0.0))


def _moves(system: Linearised, response: Response, tested: Mask) -> bool:
    """Whether a probe moved the model by more than rounding."""
    forces = (system.roles.free | tested) + np.abs(response.multipliers).max(axis=0)
    sizes = system.lengths * (system.lengths @ forces) + np.abs(response.free).max()
    moved = (np.abs(response.scores) > NEGLIGIBLE * sizes)[:, tested].any()
    if system.form.linear:  # Features of very different sizes are each judged on their own.
        sizes = forces.sum() * system.form.column_magnitudes
        moved |= (np.abs(response.points) > NEGLIGIBLE * sizes)[:, sizes > 0].any()
    return bool(moved)


def _can_all_rise(rates: Floats) -> bool:
    """Whether some z has rates @ z > 0, which takes all those rows off the margin."""
    if len(rates) == 0:
        return True
    ones = np.ones(len(rates))
    return bool(linprog(0 * rates[0], -rates, -ones, bounds=(None, None)).success)


def remains(left: Floats) -> Mask:
    """For each column of the probes' forces, whether any is left."""
    return np.asarray((np.abs(left) > LEFT_OVER).any(axis=0))


def range_of_C(system: Linearised, kinks: Kinks, response: Response) -> tuple[float, float]:
    """The least and the greatest multiple of C at which no row of the hinge has crossed the margin.

    `response` is that to a doubling of C. No held row may cross, and no multiplier may leave its
    bounds. Those are linear inequalities in the growth of C and in what is not unique: the loose
    part of u, and a shift of α among dependent rows. So the ends come from a linear program. If
    all is unique, it is the ratio test of the simplex method.
    """
    roles, unit, held = system.roles, system.form.margin_unit, system.roles.held

    def of_copies(values: Floats) -> Floats:
        return np.bincount(roles.copies, values)[rows]

    rows = np.unique(roles.copies[roles.free | roles.undecided])
    dependent = remains(np.array([of_copies(each) for each in kinks.left]))
    # The probes leave out an undecided row that is unbalancing, so any row may then be dependent.
    dependent |= roles.undecided[rows] | kinks.unbalancing[roles.undecided].any()
    shifts = sparse.diags_array(roles.signs[rows], format="csc")[:, np.flatnonzero(dependent)]
    a, slopes = of_copies(roles.a), of_copies(roles.signs * response.multipliers[0])
    scale = np.abs(roles.a).max() or 1.0

    # Each inequality is room + rate·growth + others·(loose part, shift) ≥ 0.
    rooms = [np.abs(roles.excess[held]) / unit]
    rates = [(roles.clearing * response.scores[0])[held] / unit]
    blocks = [[sparse.csr_array((roles.clearing[:, None] * system.F @ system.loose)[held]), None]]
    for sign, bound in ((1.0, of_copies(roles.lower)), (-1.0, of_copies(roles.upper))):
        finite = np.flatnonzero(np.isfinite(bound))
        rooms.append(sign * (a - bound)[finite] / scale)
        rates.append(sign * (slopes - bound)[finite] / scale)  # A bound grows as C does.
        blocks.append([None, sign * shifts[finite]])
    room, rate = np.concatenate(rooms).clip(0), np.concatenate(rates)
    rate[np.abs(rate) < NEGLIGIBLE] = 0.0
    others = sparse.block_array(blocks)
    balances = np.pad(system.balances(rows[dependent]), [(0, 0), (1 + system.loose.shape[1], 0)])

    def furthest(column: Floats) -> float:
        """The greatest t ≤ 1 for which room + column·t + others·z ≥ 0 can hold."""
        result = linprog(
            np.append(-1.0, np.zeros(others.shape[1])),
            -sparse.hstack([sparse.csr_array(column[:, None]), others]),
            room,
            balances,
            np.zeros(len(balances)),
            bounds=[(0, 1)] + [(None, None)] * others.shape[1],
            options={"primal_feasibility_tolerance": NEGLIGIBLE},
        )
        return float(result.x[0])

    # The multiple is 1 − t on the way down, and 1/(1 − t) on the way up, so that t is bounded.
    low, inverse = 1 - furthest(-rate), 1 - furthest(rate - room)
    return low, 1 / inverse if inverse > NEGLIGIBLE else math.inf
