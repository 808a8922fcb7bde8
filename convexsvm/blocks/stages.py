"""The driver's steps for a problem on Dask, and a result whose arrays over the rows are lazy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from convexsvm.blocks import engine as newton
from convexsvm.blocks import partitions
from convexsvm.blocks.certificate import BlockVerdict, judge_on_blocks
from convexsvm.blocks.rounds import AfterUpdates, Rounds, Rule
from convexsvm.blocks.rows import BlockRows
from convexsvm.certificate.judge import Support, Verdict, find_support, nowhere_flat
from convexsvm.certificate.margins import measure
from convexsvm.engines.base import Engine, Run
from convexsvm.errors import InputError
from convexsvm.numerics import compensated
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.driver import Task, award_status, drive
from convexsvm.pipeline.notes import added_losses, margins_in_floats, notes_on, notes_on_rise
from convexsvm.pipeline.options import Options
from convexsvm.pipeline.solution import Details, RawResult, Solution, on_dask
from convexsvm.problem.classifier import Classifier, Scorer
from convexsvm.problem.form import Form
from convexsvm.problem.svm import Problem


def solve_on_dask(problem: Problem, options: Options, warm_start: object, run: Run) -> Solution:
    """Solve and certify a problem on Dask, and build the result."""
    rows = problem._blocks
    assert rows is not None
    if options.threads is not None:
        raise InputError("On Dask rows, its scheduler has the threads. Leave out threads.")
    solver = "newton" if options.solver is None else str(options.solver).lower()
    if options.form is not None or solver != "newton":
        raise InputError(
            'Only solver="newton" runs on Dask, with no form. The others need the rows in memory.'
        )
    if not run.holds_newton_matrices(rows.header.d):
        raise InputError(f"The Newton matrices of {rows.header.d} features need more memory_mb.")
    rounds = Rounds(rows, run)
    task = _DaskTask(rounds, options, warm_start)
    verdict = drive(task).verdict
    opinion = "converged" if verdict.certificate.proves(run.tol) else task.reason_to_stop
    return _build_solution(problem, rounds, verdict, opinion)


class _DaskTask(Task[BlockVerdict, BlockVerdict]):
    """The one engine refines and judges as it goes, since that decides when it stops."""

    reason_to_stop = "stopped"

    def __init__(self, rounds: Rounds, options: Options, warm_start: object) -> None:
        def solve(rounds: Rounds, start: Classifier | None, run: Run) -> BlockVerdict:
            return newton.solve(rounds, start, finish_in_memory=options.refine is not False)

        self.form = rounds
        self.engines = [Engine("newton", solve)]
        self.start = _starting_point(rounds.header, warm_start)
        self.run = rounds.run

    def certify(self, engine: Engine, candidate: BlockVerdict) -> tuple[BlockVerdict, int]:
        return candidate, 0

    def zero(self, status: str) -> tuple[BlockVerdict, BlockVerdict]:
        self.reason_to_stop = status
        rounds = self.form
        verdict = judge_on_blocks(rounds, Classifier.zero(rounds.header), AfterUpdates())
        return verdict, verdict


def _starting_point(header: Form, previous: object) -> Classifier | None:
    """A previous solution as a classifier on this problem's centred rows."""
    if previous is None:
        return None
    if not isinstance(previous, Solution) or np.shape(getattr(previous, "w", ())) != (header.d,):
        raise InputError(f"warm_start must be a linear Solution with {header.d} features.")
    offset = compensated.dot(header.centre, previous.w, previous.b) if header.intercept else 0.0
    return Classifier(previous.w.copy(), offset)


def _alpha(rule: Rule, block: Form) -> Floats:
    return np.asarray(block.y * rule(block) + 0.0)  # Adding 0 turns −0 into 0.


def _margins(classifier: Classifier, block: Form) -> Floats:
    return measure(block, classifier).values


def _rows_in_role(verdict: BlockVerdict, role: str, block: Form, start: int) -> Indices:
    """The block's part of the list that is the attribute `role` of a `Support`."""
    margins = measure(block, verdict.classifier)
    a = verdict.multipliers(block)
    support = find_support(
        block, Verdict(verdict.classifier, margins, a, None, verdict.certificate)
    )
    return np.asarray(start + getattr(support, role))


@dataclass(frozen=True, eq=False)
class _LazySupport(Support):
    """A `Support` whose lists are lazy arrays, of lengths that Dask does not know."""

    _length: int

    def __len__(self) -> int:
        return self._length


def _lazy_support(rows: BlockRows, verdict: BlockVerdict) -> Support:
    def listed(role: str) -> Any:
        parts = rows.tasks(partial(_rows_in_role, verdict, role), numbered=True)
        return partitions.joined(parts, [math.nan] * len(parts), np.zeros(0, np.intp))

    lists = listed("indices"), listed("on_margin"), listed("violators")
    return _LazySupport(*lists, nowhere_flat(rows.header), verdict.n_support)


def _added_losses(classifier: Classifier, block: Form) -> Floats:
    margins = _margins(classifier, block)
    return added_losses(block, margins, margins_in_floats(block, classifier, margins))


def _plain_model_notes(rounds: Rounds, verdict: BlockVerdict) -> tuple[str, ...]:
    """As in memory. It takes a round, but only if a centre makes b a rounded number."""
    if not rounds.header.centre.any():
        return ()
    work = partial(_added_losses, verdict.classifier)
    rises: Floats = rounds.total(work, partial(reduce, np.add))
    rise = rounds.header.scale * float(rises.max()) / verdict.certificate.primal
    return notes_on_rise(rise, rounds.run.tol)


def _build_solution(
    problem: Problem, rounds: Rounds, verdict: BlockVerdict, opinion: str
) -> Solution:
    """A `Solution` whose arrays with an entry for each row are lazy."""
    rows = rounds.rows
    run = rounds.run
    classifier = verdict.classifier
    status = award_status(verdict.certificate, run, opinion)
    b = classifier.intercept(rows.header)
    norm = float(np.linalg.norm(classifier.coefficients))
    variables = {"w": classifier.coefficients.copy(), "b": b}
    notes = notes_on(rows.header, classifier, verdict.certificate, status)
    if status == "optimal":
        notes += _plain_model_notes(rounds, verdict)
    seconds = run.seconds_used
    scorer = Scorer.of(rows.header, classifier, problem.feature_names)
    return Solution(
        problem=on_dask(lambda: problem),
        status=status,
        objective=verdict.certificate.primal,
        b=b,
        b_interval=(b - verdict.offset_range, b + verdict.offset_range),
        geometric_margin=1 / norm if norm else math.inf,
        alpha=on_dask(lambda: rows.per_row(partial(_alpha, verdict.multipliers)), "alpha"),
        margins=on_dask(lambda: rows.per_row(partial(_margins, classifier)), "margins"),
        constraint_multipliers=(),
        support=on_dask(lambda: _lazy_support(rows, verdict), "support"),
        certificate=verdict.certificate,
        raw=RawResult(
            "newton", None, opinion, run.iterations, seconds, variables, rounds=rounds.count
        ),
        refinement_steps=0,
        time=seconds,
        _details=Details(problem.classes, rows.n, verdict.n_support, notes, scorer=scorer),
    )
