"""From an engine's candidate to a verdict.

An iterative engine ends near the optimum, and by then it has nearly always found which rows lie on
the margin. *Refinement* takes those rows and solves their optimality (KKT) equations directly,
which gives the optimum to rounding. For the hinge that is the active-set method, started at the
candidate. For other losses and penalties it is a few Newton steps.

The certificate steers the work: refinement stops once a point is certified. For the hinge, a
refined point that is not certified is kept only if its proven gap is the smaller.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from convexsvm.certificate.judge import Verdict
from convexsvm.engines import active_set
from convexsvm.engines.base import Candidate, Run
from convexsvm.engines.general_newton import engine as general_newton
from convexsvm.engines.polish import polish
from convexsvm.engines.recovery import recover
from convexsvm.engines.standard_form import in_standard_form
from convexsvm.numerics.arrays import is_dense
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form

_MOST_KERNEL_PASSES = 3  # Tuning. After these, the driver resumes the engine.


def certify(form: Form, candidate: Candidate, run: Run) -> Verdict:
    """Judge a candidate with no refinement. One that lacks multipliers is given some."""
    if candidate.multipliers is None or not candidate.complementary:
        return recover(form, candidate, run)
    model, careful = candidate.classifier, run.seconds_left > 0
    return polish(form, model, candidate.multipliers, run.tol, careful=careful, low=candidate.low)


def refine(form: Form, candidate: Candidate, run: Run) -> tuple[Verdict, int]:
    """Refine a candidate and judge it. Also returns how many steps the refinement took.

    With a kernel, each pass solves for the rows near the margin, and the certificate shows any
    that it missed.
    """
    run = run.aside()
    # Refinement in float64 could only spoil a point that has more digits.
    if candidate.low is not None or (candidate.settled and not form.linear):
        return certify(form, candidate, run), 0
    if not form.is_l2_hinge:
        model = candidate.classifier
        if candidate.settled and form.linear and form.smooth and candidate.multipliers is not None:
            # One more Newton step costs far less than judging in higher precision.
            quick = polish(form, model, candidate.multipliers, run.tol, careful=False)
            if quick.certificate.proves(run.tol):
                return quick, 0
            candidate = Candidate.at(quick)
        if not candidate.settled:
            candidate = constant_without_loss(form) or general_newton.solve(form, candidate, run)
        return certify(form, candidate, run), run.iterations

    best = certify(form, candidate, run) if _is_judged_first(form, candidate) else None
    if best and candidate.settled and best.certificate.proves(run.tol):
        return best, 0
    for _ in range(1 if form.linear else _MOST_KERNEL_PASSES):
        start = Candidate.at(best) if best else candidate
        solved = in_standard_form(active_set.refine, form, start, run)
        if solved is None:  # Its matrices would be too large.
            break
        refined = certify(form, solved, run)
        if refined.certificate.proves(run.tol):
            return refined, run.iterations
        best = best or certify(form, candidate, run)
        gaining = refined.proven_gap < best.proven_gap / 2
        best = refined if refined.beats(best) else best
        if not gaining or run.out_of_time():
            break
    return best or certify(form, candidate, run), run.iterations


def constant_without_loss(form: Form) -> Candidate | None:
    """An optimum with w = 0 and no loss, as for a constant target or a wide tube, if there is one.

    An engine would only tend to it, and no other model is relatively near to an objective of 0.
    """
    if form.constraints is not None or not form.certifiable or form.least_loss:
        return None
    if form.least_free[form.q != 0].any():  # The objective can be negative.
        return None
    if form.plain_margins and form.loss.value(np.zeros(1)).any():  # Every margin would be 0.
        return None
    counted = form.costs > 0
    low, high = (sign * form.goals[counted & (form.y == sign)] for sign in (1, -1))
    offset = float(low.max() + high.min()) / 2 if form.regression and form.intercept else 0.0
    if form.loss.value(-form.goals_from(offset)[counted]).any():
        return None
    constant = replace(Classifier.zero(form), offset=offset)
    return Candidate(constant, np.zeros(form.n + len(form.affine)), settled=True)


def _is_judged_first(form: Form, candidate: Candidate) -> bool:
    """Whether to judge a point before it is refined, which takes a pass over the data."""
    if not form.linear or candidate.multipliers is None or not candidate.complementary:
        return True  # Refinement needs its margins, or its multipliers.
    # On wide sparse rows w = Σαx is kept where it can be, since α is the smaller thing to save.
    wide = not is_dense(form.X) and form.d > form.n
    return candidate.settled and (wide or not active_set.is_cheap(form, candidate.multipliers))
