"""The pipeline for small problems, many at a time: engine, polish and certificate, all compiled.

On a few hundred rows the interpreter takes ten times as long as the arithmetic. So the members of
a batch (problem/terms.py) go through each stage together. One that ends uncertified is left to
driver.py, which starts from the point that was reached here.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from convexsvm.certificate import gap
from convexsvm.certificate.dual_point import feasible_dual
from convexsvm.certificate.judge import Verdict
from convexsvm.certificate.margins import Margins
from convexsvm.certificate.members import measure_linear, write_excesses
from convexsvm.certificate.sums import Bounded
from convexsvm.engines import coordinate
from convexsvm.engines.base import Attempt, BinaryAttempt, Candidate, Run
from convexsvm.engines.newton import hinge_engine, loops
from convexsvm.engines.polish import polish_members, tidied
from convexsvm.engines.selection import is_large_and_sparse
from convexsvm.engines.smo import engine as smo
from convexsvm.engines.smo import members as smo_members
from convexsvm.kernels.sources import kernel_source, room_for_features
from convexsvm.numerics.arrays import (
    EPS,
    Floats,
    Indices,
    aligned,
    flat_rows,
    stored_entries,
    to_dense,
)
from convexsvm.numerics.parallel import SILENT, Counter
from convexsvm.numerics.threads import parallel_map, thread_count
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.warm_start import WarmStart, starting_point
from convexsvm.problem.classifier import Classifier
from convexsvm.problem.form import Form
from convexsvm.problem.losses import Hinge, Shortfall
from convexsvm.problem.terms import FIGURES, Iterates, Terms

# Tuning: beyond these, the driver's engines are the faster ones.
_MOST_POINTS = 3000  # For SMO.
_MOST_FEATURES = 128  # For Newton's method.
_MOST_ENTRIES = 1_000_000  # In a member's rows. With the hinge, `_MOST_POINTS` is the limit.
_ROWS_PER_FEATURE = 30  # With more, Newton's method is faster than SMO on the hinge.
_LARGE_COST = 1e6  # c‖x‖². Beyond it SMO's w = Σαx loses digits, so Newton's method goes first
_FEW_FEATURES = 32  # if its steps are this cheap.
_STEPS_BEFORE_NEWTON = 1500  # With one more for each row, they take as long as Newton's method.
_MOST_WEIGHTS = 20_000_000  # In the w of all the members.

_ENTRIES_PER_PIECE = 20_000  # Tuning: a thread is worth waking for rows with so many numbers.
_MOST_PIECES = 16
_NEAR = 0.1  # Tuning: the relative gap within which the next engine starts where the last ended.

_ENGINES = smo.ENGINE, hinge_engine.ENGINE, coordinate.ENGINE
_SMO, _NEWTON, _SWEEPS = range(3)

Solver = Callable[[Indices], int]
"""Solves and measures the first of some members, and returns how many."""


def takes(form: Form, options: Options) -> bool:
    """Whether problems of this kind, solved with these options, can be members at all."""
    defects = form.defects
    hinge = form.is_l2_hinge and type(form.loss) in (Hinge, Shortfall)
    return (
        options.by_default
        and options.as_member
        and options.refine is not False
        and (hinge or form.is_l2_squared_hinge)
        and not form.hard
        and form.constraints is None
        and form.filled_columns is None  # restating.py drops the empty columns.
        and not (defects.sampled or defects.indefiniteness or defects.conditional)
    )


def is_small(form: Form, n_rows: int) -> bool:
    """Whether a member with so many of the form's rows is worth a try here."""
    narrow = form.linear and form.d <= _MOST_FEATURES and not form.is_l2_hinge
    if n_rows <= _MOST_POINTS or (narrow and n_rows * form.d <= _MOST_ENTRIES):
        return True
    return _suits_sweeps(form) and not form.is_l2_hinge


def _suits_sweeps(form: Form) -> bool:
    """Whether coordinate descent is the first choice, and needs no intercept or level."""
    if not form.linear or form.intercept or form.has_level:
        return False
    return is_large_and_sparse(form) and stored_entries(form.X) <= _MOST_ENTRIES


def _engines_for(form: Form, terms: Terms, lengths: Indices) -> list[int]:
    """The engines to try, in order."""
    if form.linear and is_large_and_sparse(form):
        # SMO's matrix pays for itself only if members share it. The hinge's sweeps are slower.
        shared = len(lengths) > 1
        quick = terms.squared or not (shared or form.regression)
        able = _suits_sweeps(form) and terms.n_unpenalised == 0 and terms.series == 1
        return [_SWEEPS] * (able and quick) + [_SMO] * shared
    if not _suits_newton(form, terms):
        return [_SMO]
    is_tall = terms.squared or lengths[0] > _ROWS_PER_FEATURE * form.d
    is_cheap = form.d <= _FEW_FEATURES
    if is_tall or (is_cheap and terms.costs.max() * form.lengths.max() ** 2 > _LARGE_COST):
        return [_NEWTON]  # Where that fails, the rounding is to blame, and SMO would crawl.
    return [_SMO, _NEWTON]


def _suits_newton(form: Form, terms: Terms) -> bool:
    return form.linear and form.d <= _MOST_FEATURES and not (terms.offset_cost or terms.level_cost)


def terms_of(
    form: Form,
    starts: Indices,
    rows: Indices,
    y: Floats,
    costs: Floats,
    level_cost: float | None = None,
) -> Terms:
    """Members on a form's points, which otherwise have its loss and its unpenalised variables.

    Each member of a regression has all of its terms. A row's two must have the same number in
    `rows`, since SMO keeps room for one point a row. `level_cost` makes the members ν-SVMs.
    """
    goals = np.empty(len(y))
    goals[:] = 0.0 if level_cost else form.corner
    if form.exact_goals:
        goals.reshape(len(starts) - 1, -1)[:] += form.goals[form.training]
    level_cost = level_cost or float(form.q[0]) * form.has_level
    return Terms(
        starts,
        rows,
        y,
        costs,
        goals,
        squared=not form.is_l2_hinge,
        n_unpenalised=2 if level_cost else int(form.intercept),
        offset_cost=float(form.q[-1]),
        level_cost=level_cost,
        least_level=float(form.least_u[0]),
    )


def holds_weights(form: Form, count: int) -> bool:
    """Whether there is room for the w of so many linear members."""
    return count * form.d <= _MOST_WEIGHTS


def zeros(form: Form, terms: Terms, *, with_w: bool = True) -> Iterates:
    """The point 0 of each member. Their w are left out if they would take too much memory."""
    count = len(terms.starts) - 1
    width = form.d if with_w and form.linear and holds_weights(form, count) else 0
    a, products, errors, sizes = np.zeros((4, len(terms.y)))
    return Iterates(a, np.zeros((count, width)), products, errors, sizes, np.zeros(count, FIGURES))


def solve_members(
    form: Form,
    terms: Terms,
    found: Iterates,
    run: Run,
    counter: Counter = SILENT,
    *,
    from_rows: bool = False,
) -> None:
    """Solve and certify, from `found` and into it, each member that is small enough.

    `from_rows` is as in `Options`.
    """
    if form.linear and not found.w.size:
        return
    lengths = terms.starts[1:] - terms.starts[:-1]
    certified = found.figures["certified"]
    for engine in _engines_for(form, terms, lengths):
        members = ((lengths <= _most_terms(engine, form, terms, run)) & ~certified).nonzero()[0]
        if len(members) == 0:
            continue
        own_lengths = lengths[members].tolist()  # On a few numbers, Python is the quicker.
        solvers = partial(_by_smo, from_rows=from_rows), _by_newton, _by_sweeps
        solve = solvers[engine](form, terms, found, own_lengths, run)
        if solve is None:
            continue
        found.figures["engine"][members] = engine
        task = partial(_solve_and_certify, solve, terms, found, max(own_lengths), run, counter)
        entries = sum(own_lengths) * (8 + min(form.d, 100))
        count = min(len(members) // terms.series, entries // _ENTRIES_PER_PIECE, _MOST_PIECES)
        if count > 1 and thread_count() > 1:  # A series stays in one piece.
            pieces = np.array_split(members.reshape(-1, terms.series), count)
            parallel_map(task, [piece.ravel() for piece in pieces])
        else:
            task(members)
        if np.count_nonzero(certified) == len(certified):
            return
        terms = terms._replace(series=1)  # Each of those that are left has a point of its own now.


def _solve_and_certify(
    solve: Solver,
    terms: Terms,
    found: Iterates,
    longest: int,
    run: Run,
    counter: Counter,
    members: Indices,
) -> None:
    """One thread's share of the members, in calls that are short enough to heed the time limit."""
    workspace = np.empty((2, longest))
    while len(members) and not run.out_of_time():
        done = solve(members)
        polish_members(terms, found, members[:done], run.tol, workspace)
        counter.add(int(np.count_nonzero(found.figures["certified"][members[:done]])))
        members = members[done:]


def _most_terms(engine: int, form: Form, terms: Terms, run: Run) -> int:
    """The length of the longest member that an engine takes."""
    terms_per_point = form.terms_per_row
    if engine == _SMO:  # It may need three square matrices: its cache, K and a factor.
        return min(_MOST_POINTS, math.isqrt(int(run.memory) // 24)) * terms_per_point
    if engine == _SWEEPS:
        return form.n if terms.squared else _MOST_POINTS * terms_per_point
    if not _suits_newton(form, terms):
        return 0
    return _MOST_ENTRIES // form.d if terms.squared else _MOST_POINTS * terms_per_point


def _by_smo(
    form: Form, terms: Terms, found: Iterates, lengths: list[int], run: Run, *, from_rows: bool
) -> Solver | None:
    """SMO for members of these lengths, unless their kernel values take too much room or time."""
    halves = form.terms_per_row
    widths = [length // halves for length in lengths]
    source, places = kernel_source(form.points, form.defects, widths, run.memory, run.seconds_left)
    if source is None:
        return None
    merged, width = terms._replace(points=places[terms.points]), max(widths)
    steps = run.iterations_left
    if _most_terms(_NEWTON, form, terms, run) >= max(lengths):
        steps = min(steps, _STEPS_BEFORE_NEWTON + width)

    def solve(members: Indices) -> int:
        memory = aligned(width + 2, width + 8 - width % 8), room_for_features(source, width)
        done = smo_members.solve_members(source, merged, found, members, steps, *memory)
        for k in members[:done] if from_rows else ():  # Each sum is rounded only once.
            part = slice(terms.starts[k], terms.starts[k + 1])
            alpha = np.bincount(terms.points[part], terms.y[part] * found.a[part], form.n)
            found.w[k] = Classifier.from_alpha(form, alpha, 0.0).coefficients
        if form.linear:
            rows = flat_rows(form.X)
            measure_linear(*rows, form.lengths, terms, found, members[:done], not from_rows)
        return done

    return solve


def _by_newton(form: Form, terms: Terms, found: Iterates, lengths: list[int], run: Run) -> Solver:
    """Newton's method for linear members."""
    X, row_lengths = to_dense(form.X), form.lengths

    def solve(members: Indices) -> int:
        done = loops.solve_members(X, terms, found, members, run.iterations_left)
        measure_linear(*flat_rows(form.X), row_lengths, terms, found, members[:done], False)
        return done

    return solve


def _by_sweeps(form: Form, terms: Terms, found: Iterates, lengths: list[int], run: Run) -> Solver:
    """Coordinate descent for linear members, one at a call."""
    problem = *flat_rows(form.X), form.lengths, terms, found
    wanted = math.sqrt(run.tol / coordinate.SPARE) if terms.squared else run.tol / 10

    def solve(members: Indices) -> int:
        k = members[0]
        if found.a[terms.starts[k] : terms.starts[k + 1]].any():
            measure_linear(*problem, members[:1], True)
        else:
            found.w[k] = 0.0
        coordinate.solve_member(*problem, k, wanted * form.margin_unit, run.iterations_left)
        measure_linear(*problem, members[:1], False)
        return 1

    return solve


def is_near(found: Iterates) -> Floats:
    """Whether each member's point is worth starting from. With a kernel, any of SMO's is."""
    if not found.w.size:
        return np.asarray(found.figures["growth"] != 0)
    primal, dual = found.figures["primal"], found.figures["dual"]
    with np.errstate(all="ignore"):
        return np.asarray(primal - dual < _NEAR * np.abs(primal))


def start_of(form: Form, terms: Terms, found: Iterates, k: int) -> Candidate:
    """Member k's point, on its own form."""
    figures, part = found.figures[k], slice(terms.starts[k], terms.starts[k + 1])
    a = found.a[part].copy()
    coefficients = figures["growth"] * (found.w[k] if form.linear else terms.y[part] * a)
    level = np.array([figures["level"]] * form.has_level, float)
    classifier = tidied(form, Classifier(coefficients, float(figures["offset"]), level))
    # As a rule a linear member has failed only by its rounding, which polishing mends.
    return Candidate(classifier, a, settled=form.linear)


def attempt_of(form: Form, terms: Terms, found: Iterates, k: int, seconds: float) -> BinaryAttempt:
    """A certified member's answer and its certificate, on its own form."""
    point, figures = start_of(form, terms, found, k), found.figures[k]
    classifier, a = point.classifier, point.multipliers
    assert a is not None
    excess, errors = measured = np.empty((2, len(a)))
    write_excesses(terms, found, k, measured)
    values = excess + form.corner
    sizes = found.sizes[terms.starts[k] : terms.starts[k + 1]] + np.abs(classifier.u).sum()
    margins = Margins(values, errors + EPS * np.abs(values), EPS * sizes)
    facts = replace(
        gap.without_bounds(math.inf),
        stationarity=float(figures["stationarity"]),
        dual_infeasibility=float(figures["imbalance"]),
    )
    objective = Bounded(float(figures["primal"]), 0.0)
    terms_of_gap = Bounded(float(figures["gap"]), float(figures["gap_error"]))
    certificate = gap.on_scale(
        facts, form.scale, objective, terms_of_gap, float(figures["dual"]), terms_of_gap.value
    )
    dual = feasible_dual(form, a, None)
    verdict = Verdict(classifier, margins, a, dual, certificate, float(figures["offset_range"]))
    engine, steps = _ENGINES[figures["engine"]], int(figures["steps"])
    return Attempt(
        engine, Candidate(classifier, a), steps, seconds, verdict, int(figures["pivots"])
    )


def solve_alone(form: Form, warm_start: WarmStart, run: Run) -> BinaryAttempt | WarmStart:
    """A problem as a batch of one: its certified answer, or else the best point to start from."""
    if not is_small(form, form.n_samples):
        return warm_start
    terms = terms_of(form, np.array([0, form.n]), form.sources, form.y, form.costs)
    found = zeros(form, terms)
    start = starting_point(form, warm_start, smo.ENGINE)
    if start is not None and start.multipliers is not None:
        found.a[:] = start.multipliers
        if found.w.size:
            found.w[0] = start.classifier.coefficients
            found.figures["offset"] = start.classifier.offset
    solve_members(form, terms, found, run)
    if found.figures["certified"][0]:
        run.report(0.0)
        return attempt_of(form, terms, found, 0, run.seconds_used)
    return start_of(form, terms, found, 0) if is_near(found)[0] else warm_start
