"""The subgradient method, which shares no step with the other engines and so can check them.

Problem
    minimise (penalty(w) + q·u + Σ cᵢ·ℓ(mᵢ))/Σc, as `Form` states it. For a hard margin,
    minimise ½‖w‖² − min mᵢ instead, whose solution is a multiple of the hard margin's.

Symbols
    mᵢ, cᵢ and aᵢ are those of `engines.base`, and t counts the steps.
    μ    the strong convexity that the ℓ₂ penalty gives, which is l2/Σc (or 1 for a hard margin)
    gᵢ   −yᵢcᵢℓ′(mᵢ)/Σc, so that −Σgᵢφ(xᵢ) is a subgradient of the loss term
    sⱼ   the data's mean square along coordinate j. If the memory allows, the coordinates are the
         data's principal axes (spaces.py)
    δ    the damping, which grows like √t and later faster (0 for a hard margin)

Steps
    1. From w = 0, find a subgradient on every row or on a random batch (oracles.py).
    2. Move against it, with step length 1/(μ(t + 1)/2 + δ·sⱼ) in coordinate j (iterate.py).
       b and any level are further coordinates, with no penalty. A smooth loss adds its curvature
       to δ.
    3. At checkpoints about a fifth apart, average over the latter half of the steps so far. The
       mean w, with the best b and the best scale, is the model, and gives an upper bound. The mean
       of yᵢgᵢ·Σc is a multiplier aᵢ, and these give a lower bound.

Stopping rule
    The certificate judges each checkpoint. Stop when it proves the tolerance, or at `max_iter`
    steps (30,000 by default). The error falls only like 1/t, so the limit usually comes first.

Source
    Shalev-Shwartz, Singer and Srebro, "Pegasos: primal estimated sub-gradient solver for SVM", ICML
    2007. Rakhlin, Shamir and Sridharan, arXiv:1109.5647, show that averaging only the last part of
    the run (*suffix averaging*) gives the rate 1/t for a strongly convex objective.

Differs
    There is no projection step. The damping is ours: without it, the steps are far too long in a
    direction in which the data vary widely. So are the dual point and the hard margin.
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from convexsvm.certificate.free_variables import completed
from convexsvm.certificate.judge import Verdict
from convexsvm.common import checks
from convexsvm.engines.base import Candidate, Engine, Run
from convexsvm.engines.subgradient.iterate import Iterate
from convexsvm.engines.subgradient.oracles import STEEPEST
from convexsvm.engines.subgradient.spaces import Space, space_for
from convexsvm.numerics.arrays import Floats, Indices, read_only
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.refine.polish import unpolished

DEFAULT_STEPS = 30_000

# Tuning: the certificate judges whatever comes of these.
_CHECKPOINTS_PER_DOUBLING = 4
_SCALE_RANGE = (0.25, 4.0)  # The best factor on the mean (w, b) is sought in here.
_BISECTIONS = 50


@dataclass(frozen=True)
class Subgradient:
    """The subgradient method, for `solve(problem, solver=Subgradient(...))`.

    Args:
        batch_size: Rows drawn at random for each step. None uses every row.
        seed: Seeds those draws.
    """

    batch_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            checks.count("batch_size", self.batch_size)
        checks.count("seed", self.seed, least=0)


@dataclass(frozen=True, eq=False)
class History:
    """The subgradient method's progress, at steps about a fifth apart.

    Attributes:
        iteration: The step.
        objective: The objective of the averaged iterate. It is infinite for a hard margin until
            that separates the classes.
        lower_bound: The dual objective of the averaged subgradients.
        seconds: Since the solve began.
    """

    iteration: Indices
    objective: Floats
    lower_bound: Floats
    seconds: Floats = field(default_factory=lambda: np.zeros(0))


def _solve(settings: Subgradient, form: Form, run: Run) -> Candidate:
    space = space_for(form, run.memory)
    last_step = run.max_iter or DEFAULT_STEPS
    iterate = Iterate(form, space, settings.batch_size, settings.seed, last_step)
    # The oldest sums in the window are from half as many steps as the newest.
    window = deque([iterate.sums()], maxlen=_CHECKPOINTS_PER_DOUBLING + 1)
    best: Verdict | None = None
    history = []
    for checkpoint in _checkpoints(last_step):
        iterate.step()
        while iterate.steps < checkpoint and not run.out_of_time():
            iterate.step()
        window.append(iterate.sums())
        theta, a = iterate.averages(window[0], window[-1])
        verdict = _assess(form, space, theta, a)
        certificate = verdict.certificate
        history.append((iterate.steps, certificate.primal, certificate.dual, run.seconds_used))
        run.report(certificate.relative_gap)
        proven = certificate.proves(run.tol)
        if best is None or proven or certificate.primal <= best.certificate.primal:
            best = verdict
        if proven or run.out_of_time():
            break
    else:
        run.stopped_by = "iteration_limit"
    run.iterations += iterate.steps
    assert best is not None
    columns = (read_only(np.array(column)) for column in zip(*history, strict=True))
    status = run.stopped_by or "converged"
    return Candidate(best.classifier, best.multipliers, status, history=History(*columns))


def _checkpoints(last_step: int) -> list[int]:
    """The steps after which the averages are judged: a geometric sequence that ends at the last."""
    count = _CHECKPOINTS_PER_DOUBLING * last_step.bit_length() + 1
    ratios = (2 ** (k / _CHECKPOINTS_PER_DOUBLING) for k in range(count))
    return sorted({math.ceil(last_step / ratio) for ratio in ratios})


def _assess(form: Form, space: Space, theta: Floats, a: Floats) -> Verdict:
    """Give the averaged iterate its best b and its best scale, and have it judged."""
    coefficients = space.coefficients(theta)
    classifier = completed(form, coefficients, None, None)
    if not form.regression:  # There the targets fix the scale.
        classifier = classifier.scaled(_best_scale(form, classifier))
    if form.hard:  # Here Σa = 1, and the best multiple of a is a/‖Σαφ(x)‖².
        normal = Classifier.from_alpha(form, form.y * a, 0.0)
        square = float((form.y * a) @ normal.scores(form, form.X))
        a = a / square if square > 1e-100 else a
    return unpolished(form, classifier, a)


def _best_scale(form: Form, classifier: Classifier) -> float:
    """The factor on the model that gives the lowest objective, by bisection on its subgradient."""
    scores = classifier.scores(form, form.X)
    margins = classifier.margins_from(form, scores)
    if form.hard:
        return 1 / float(margins.min()) if margins.min() > 1e-100 else 1.0
    w = classifier.coefficients
    squared_norm = w @ (w if form.linear else scores - classifier.offset)
    linear_part = form.penalty.l1 * np.abs(w).sum() + form.q @ classifier.free
    low, high = _SCALE_RANGE
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        slopes = np.maximum(form.loss.subgradient(middle * margins), STEEPEST)
        slope = (form.costs * margins) @ slopes + linear_part
        slope += form.penalty.l2 * middle * squared_norm
        if slope < 0:
            low = middle
        else:
            high = middle
    return high


def _refusal(form: Form, run: Run) -> str | None:
    if form.constraints:
        return "it cannot take constraints"
    if not form.certifiable:
        return "it needs the loss's `subgradient` and `conjugate`, and a built-in penalty"
    if form.hard and not form.is_l2_hinge:
        return 'it takes a hard margin only with the "l2" penalty'
    return None


def engine(settings: Subgradient) -> Engine:
    """The method with these settings, as the pipeline calls it. It ignores any start."""
    return Engine(
        "subgradient",
        lambda form, start, run: _solve(settings, form, run),
        _refusal,
        refinable=False,
    )
