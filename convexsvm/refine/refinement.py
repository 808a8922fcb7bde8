"""From an engine's candidate to a verdict.

An iterative engine ends near the optimum, and by then it has nearly always found which rows lie on
the margin. *Refinement* takes those rows and solves their optimality (KKT) equations directly,
which gives the optimum to rounding. For the hinge that is the active-set method, started at the
candidate. For other losses and penalties it is a few Newton steps. If rounding the model to
float64 is then all that stands in the way, lattice.py looks for a better rounding.

The certificate steers the work: refinement stops once a point is certified. For the hinge, a
refined point that is not certified is kept only if its proven gap is the smaller.
"""

from __future__ import annotations

from convexsvm.certificate.judge import Judgement
from convexsvm.engines.active_set import engine as active_set
from convexsvm.engines.base import Candidate, Run, Start
from convexsvm.engines.general_newton import engine as general_newton
from convexsvm.engines.standard_form import in_standard_form
from convexsvm.numerics.arrays import is_dense
from convexsvm.problem.form import Form
from convexsvm.refine.lattice import best_rounding
from convexsvm.refine.polish import polish
from convexsvm.refine.recovery import recover
from convexsvm.refine.weightless import on_own_rows, with_stand_ins

_MOST_KERNEL_PASSES = 3  # Tuning. After these, the pipeline resumes the engine.


def refine_and_certify(
    instance: Form, candidate: Candidate, run: Run, *, refine: bool
) -> tuple[Judgement, int]:
    """The verdict on a candidate after refinement, and how many steps the refinement took."""
    stand_in = with_stand_ins(instance)  # The same, unless a row of weight 0 holds a wild value.
    verdict, steps = _best_verdict(stand_in, candidate, run, refine=refine)
    return on_own_rows(instance, stand_in, verdict, run.tol), steps


def _best_verdict(
    instance: Form, candidate: Candidate, run: Run, *, refine: bool
) -> tuple[Judgement, int]:
    # A solver that found no point leaves nothing to refine: that would be replacing it.
    if not refine or not candidate.found or run.stopped_by or not instance.certifiable:
        return _judged(instance, candidate, run), 0
    aside = run.aside()
    if candidate.low is not None:  # Refinement in float64 could only spoil it.
        verdict = _judged(instance, candidate, run)
    elif not instance.is_l2_hinge:
        if not candidate.settled:
            candidate = general_newton.solve(instance, candidate.as_start(), aside)
        verdict = _judged(instance, candidate, run)
    elif instance.linear:
        verdict = _refine_linear(instance, candidate, aside)
    else:
        verdict = _refine_kernel(instance, candidate, aside)
    if not verdict.certificate.proves(run.tol) and not run.out_of_time():
        verdict = best_rounding(instance, verdict, run.tol)
    return verdict, aside.iterations


def _judged(instance: Form, candidate: Candidate, run: Run) -> Judgement:
    """The verdict on a candidate with no refinement. One that lacks multipliers is given some."""
    if candidate.multipliers is None or not candidate.complementary:
        return recover(instance, candidate, run)
    careful = run.seconds_left > 0
    return polish(
        instance,
        candidate.classifier,
        candidate.multipliers,
        run.tol,
        careful=careful,
        low=candidate.low,
    )


def _refined(instance: Form, start: Start, run: Run) -> Judgement | None:
    """The verdict after the active-set method, or None if its matrices would be too large."""
    refined = in_standard_form(active_set.refine, instance, start, run)
    return None if refined is None else _judged(instance, refined, run)


def _refine_linear(instance: Form, candidate: Candidate, run: Run) -> Judgement:
    """The better of the refined and the unrefined point, for the linear hinge.

    Judging takes a pass over the data, so the unrefined point is judged only where it is needed.
    """
    # On wide sparse rows w = Σαx is kept where it can be, since α is the smaller thing to save.
    wide = not is_dense(instance.X) and instance.d > instance.n
    unrefined = None
    if candidate.multipliers is None or not candidate.complementary:
        unrefined = _judged(instance, candidate, run)
    elif candidate.settled and (wide or not active_set.is_cheap(instance, candidate.multipliers)):
        unrefined = _judged(instance, candidate, run)
        if unrefined.certificate.proves(run.tol):
            return unrefined
    refined = _refined(instance, Start.at(unrefined) if unrefined else candidate.as_start(), run)
    if refined and refined.certificate.proves(run.tol):
        return refined
    unrefined = unrefined or _judged(instance, candidate, run)
    return refined if refined and refined.beats(unrefined) else unrefined


def _refine_kernel(instance: Form, candidate: Candidate, run: Run) -> Judgement:
    """The best point after a few passes of refinement, for the hinge with a kernel.

    Each pass solves for the rows near the margin, and the certificate shows any that it missed.
    """
    best = _judged(instance, candidate, run)
    if candidate.settled:
        return best
    for _ in range(_MOST_KERNEL_PASSES):
        refined = _refined(instance, Start.at(best), run)
        assert refined is not None
        if refined.certificate.proves(run.tol):
            return refined
        gaining = refined.proven_gap < best.proven_gap / 2
        if refined.beats(best):
            best = refined
        if not gaining or run.out_of_time():
            break
    return best
