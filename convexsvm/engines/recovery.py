"""Multipliers for a classifier that came with none, or with none that are exactly 0.

Problem
    The certificate needs multipliers. Given w and b, which stay as they are, find those that prove
    the smallest gap. With the symbols of engines/base.py, the KKT conditions ask for aᵢ = 0 where
    mᵢ > 1, aᵢ = cᵢ where mᵢ < 1, and w = Σaᵢyᵢφ(xᵢ). But in an approximate solution no margin is
    exactly 1, so the rows within a *band* around it are taken to be on the margin.

Steps
    1. Begin with a band that holds only the rows whose margins are 1 to nine digits.
    2. Hold the rows outside the band at 0 or at their cost. Maximise the dual over the rows inside
       it, by the active-set method.
    3. Have the classifier judged with those multipliers.
    4. Make the band ten times as wide, and go to 2. The best verdict is the result.

Stopping rule
    The gap is proved, or the multipliers are feasible and their mismatch with w adds no more to the
    gap than the margins' own errors do.

This is for the hinge with the ℓ₂ penalty. Other problems take their multipliers from Newton's
method. The band is a heuristic with no outside source, and the certificate checks what it gives.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import active_set_engine
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.newton import general
from convexsvm.engines.polish import polish
from convexsvm.engines.smo.dual import KernelDual
from convexsvm.engines.smo.finish import Finish, capacity, rounding_of
from convexsvm.engines.standard_form import StandardForm, Standardised
from convexsvm.numerics.arrays import Floats, Mask
from convexsvm.problem.form import Form
from convexsvm.problem.losses import defines, is_ramp, weighted

# Tuning: the judge checks whatever comes of these. Widths are distances from the margin.
_FIRST_BAND = 1e-9
_WIDEST_BAND = 10
_WIDENING = 10
_SAME_MULTIPLIERS = 1e-9  # If polishing changes them by less than this share, they were feasible.
_DIFFERENCE_STEP = 1e-6  # For the slope of a loss that defines none.


def recover(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """The verdict on the candidate's own classifier, with the best multipliers found for it."""
    if not form.certifiable:
        return polish(
            form, candidate.classifier, _uncertified_multipliers(form, candidate), run.tol
        )
    if not form.is_l2_hinge:
        return _recover_by_newton(form, candidate, run)
    hint = candidate.multipliers
    hint = np.zeros(form.n + len(form.affine)) if hint is None else hint
    given = polish(form, candidate.classifier, hint, run.tol, careful=False)
    standardised = Standardised(form)
    standard = standardised.form
    point = standardised.start(Candidate.at(given))
    assert point is not None
    assert point.margins is not None
    assert point.multipliers is not None
    excess = point.margins.values - standard.goals
    excess[standard.n_terms :] = 0.0  # The constraints are always in the band.
    outside = np.where((excess < 0) & np.isfinite(standard.costs), standard.costs, 0.0)
    distances = np.abs(excess)

    best = None
    inside = outside if candidate.multipliers is None else point.multipliers
    band = np.zeros(len(excess), bool)
    width = _FIRST_BAND
    while width < _WIDEST_BAND:
        wider = distances <= width
        if best is None or wider.sum() > band.sum():
            band = wider
            start = Candidate(point.classifier, np.where(band, inside, outside))
            multipliers = standardised.multipliers(_fit_band(standard, start, band, run.aside()))
            verdict = polish(form, candidate.classifier, multipliers, run.tol)
            best = verdict if verdict.beats(best) else best
            unexplained = form.scale / 2 * verdict.certificate.stationarity**2
            explained = unexplained <= verdict.certificate.complementarity
            balanced = np.allclose(verdict.multipliers, multipliers, rtol=_SAME_MULTIPLIERS, atol=0)
            if verdict.certificate.proves(run.tol) or (explained and balanced) or run.out_of_time():
                break
        width *= _WIDENING
    assert best is not None
    return best


def _recover_by_newton(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """The verdict with the multipliers that Newton's method reaches from the candidate."""
    stopped = run.out_of_time()
    found = candidate if stopped else general.solve(form, candidate, run.aside())
    nothing = np.zeros(form.n + len(form.affine))
    multipliers = nothing if found.multipliers is None else found.multipliers
    return polish(form, candidate.classifier, multipliers, run.tol, careful=not stopped)


def _uncertified_multipliers(form: Form, candidate: Candidate) -> Floats:
    """Multipliers to report for a problem that has no certificate. They prove nothing."""
    a = candidate.multipliers
    loss = form.loss
    margins = candidate.classifier.margins(form)
    if a is None or form.smooth:
        if not defines(loss, "subgradient"):  # A central difference stands in for it.
            h = _DIFFERENCE_STEP
            slopes = (loss.value(margins + h) - loss.value(margins - h)) / (2 * h)
            return -weighted(slopes, form.costs)
        return -weighted(loss.subgradient(margins), form.costs)
    # A multiplier goes to its bound if it is nearer to that than its row is to the corner.
    a, rest = np.split(a, [form.n])
    excess = margins - form.corner
    upper = form.multiplier_range[1]
    bound = np.where((excess < 0) & np.isfinite(upper), upper, 0.0)
    pinned = (excess > 0) | is_ramp(loss)
    nearer = np.abs(a - bound) < a.max() * np.abs(excess) / form.margin_unit
    return np.append(np.where(pinned & nearer, bound, a), rest)


def _fit_band(form: StandardForm, start: Candidate, band: Mask, run: Run) -> Floats:
    """Step 2: the multipliers with those in the band optimised, or the start's if too many are."""
    a = start.multipliers
    assert a is not None
    if form.linear:
        size = int(band.sum())
        if not active_set_engine.face_fits(form, size, run):
            return a
        box = replace(
            form.dual_set, lower=np.where(band, 0.0, a), upper=np.where(band, form.costs, a)
        )
        limit = active_set_engine.refinement_limit(form, size)
        multipliers = active_set_engine.solve_linear(form, start, run, limit, box).multipliers
        assert multipliers is not None
        return multipliers
    chosen = np.flatnonzero(band & (form.costs > 0))
    if not 0 < len(chosen) <= capacity(run):
        return a
    bounds = np.minimum(form.y * form.costs, 0.0), np.maximum(form.y * form.costs, 0.0)
    dual = KernelDual.at(form, np.arange(form.n), *bounds, form.y * a, start.classifier.u)
    part = dual.part_with_gradient(chosen, form.gram(), dual.at_zero())
    Finish(form.gram(), part, run, rounding_of(dual, measured=False)).solve()
    dual.alpha[chosen] = part.alpha
    return np.abs(dual.alpha)
