"""A ν-regression whose best tube has no width.

Its multipliers must add up to q. What the fit does not need is put on both terms of some rows,
where it cancels. Which rows is arbitrary, so the dual is singular, and twice the size it needs.

Steps
    1. Drop the level. That is regression with ε = 0, in which each row is one variable.
    2. Solve that. If its Σ|α| comes to more than q, the tube has a width after all.
    3. Put the rest of q on both terms of the first rows that have room.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.standard_form import StandardForm
from convexsvm.numerics.arrays import Floats
from convexsvm.problem.form import FreeVariables

# Tuning: signs that a ν-regression has ε = 0.
_UNSPENT = 1e-9  # This share of its total is not needed, and its ε is as small,
_CROWDED = 0.2  # or this share of the rows is free,
_MANY = 300  # which is at least so many.

_MANY_ROWS = 1500  # Tuning: with more, the way back from step 2 needs that start.


def with_no_tube(
    solve: Callable[..., Candidate], form: StandardForm, point: Candidate, run: Run
) -> Candidate | None:
    """The optimum by engine.py's `solve`, if the point suggests ε = 0 and that proves right."""
    if not (form.n_pairs and form.n == form.n_terms and form.q[0] and len(form.q) == 2):
        return None
    if point.multipliers is None or form.ridge is not None:
        return None

    def netted(alpha: Floats) -> Floats:
        return np.asarray(np.maximum(form.y * np.tile(alpha.reshape(2, -1).sum(axis=0), 2), 0.0))

    model, a = point.classifier, netted(form.y * point.multipliers)
    crowded = np.count_nonzero(form.dual_set.interior(a)) > max(_CROWDED * form.n_pairs, _MANY)
    if a.sum() >= (1 - _UNSPENT) * form.q[0] or not (crowded or model.extra[0] < _UNSPENT):
        return None
    margins = point.margins and replace(point.margins, values=point.margins.values - model.extra[0])
    if margins is not None and not form.linear:  # They are those of the model's coefficients.
        a = netted(model.coefficients)
    flat = replace(form, free=FreeVariables(form.F[:, 1:].copy(), form.q[1:]))  # Step 1.
    start = Candidate(flat.classifier(a, model.free[1:]), a, margins=margins)
    found = solve(flat, start, run, most_total=float(form.q[0]))  # Step 2.
    assert found.multipliers is not None
    a, model = found.multipliers, found.classifier.with_free(np.append(0.0, found.classifier.free))
    unspent = (form.q[0] - math.fsum(a)) / 2
    if unspent < 0:  # Scaled down, it is a start in which no row has both terms.
        start = Candidate(model, a * (form.q[0] / a.sum()))
        return solve(form, start, run) if len(a) > 2 * _MANY_ROWS else None
    room = (form.costs - a).reshape(2, -1).min(axis=0)  # Step 3.
    a = a + np.tile(np.clip(unspent - (np.cumsum(room) - room), 0.0, room), 2)
    return replace(found, classifier=model, multipliers=np.minimum(a, form.costs))
