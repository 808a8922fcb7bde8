"""Every command but `fit` and `predict`.

Each imports what only it needs, since some need an extra, and `verify` starts without pandas.
"""

import math
import sys
from argparse import Namespace
from fractions import Fraction
from pathlib import Path
from typing import Any

import convexsvm
from convexsvm.cli import output
from convexsvm.cli.main import INSEPARABLE, NOT_CERTIFIED, SUCCESS
from convexsvm.cli.output import as_json, show
from convexsvm.display import counted
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.files.data.request import listed, printable, quoted
from convexsvm.numerics.parallel import on_terminal, stopwatch
from convexsvm.problem import checks

_TABLE_WRITERS = {".csv": "to_csv", ".md": "to_markdown", ".tex": "to_latex"}
_EXIT_STATUSES = {
    "optimal": SUCCESS,
    "inseparable": INSEPARABLE,
    "infeasible": INSEPARABLE,
    "bounds": NOT_CERTIFIED,
}


def compare(options: Namespace) -> int:
    """Solve every form of one problem."""
    from convexsvm.analysis.compare import record_of
    from convexsvm.cli import data, problem

    checks.count("--repeats", options.repeats)
    outputs = [options.output, options.mps, options.plot, options.plot_time]
    output.check_plot(options.plot)
    output.check_plot(options.plot_time, "--plot-time")
    writer = options.output and _TABLE_WRITERS.get(Path(options.output).suffix.lower())
    if options.output is not None and not writer:
        raise InputError(f"-o needs a name that ends in {', '.join(_TABLE_WRITERS)}.")
    if options.mps is not None and len(options.forms or ()) != 1:
        raise InputError("--mps writes one program. Name it, as in --forms slack.")
    training, posed, settings = _posed(options, outputs)
    program = options.mps and convexsvm.formulate(posed, options.forms[0].lower()).to_mps()
    with data.reporting(options, training) as facts:
        facts |= settings
        show(options, problem.describe(settings))
        with stopwatch(f"solving each form, for up to {options.time_limit:g} s"):
            comparison = convexsvm.compare(
                posed,
                forms=options.forms,
                solvers=options.solvers,
                solver=options.solver,
                skip=options.skip_methods or (),
                repeats=options.repeats,
                tol=options.tol,
                time_limit=options.time_limit,
            )
        facts |= {"agree": comparison.agree, "rows": list(map(record_of, comparison.rows))}
        show(options, "", str(comparison))
        table = writer and getattr(comparison, writer)()
        for name, text in (options.output, table), (options.mps, program):
            if text:
                with output.text_file(name) as file:
                    file.write(text)
        if options.plot is not None:
            with output.picture(options.plot) as ax:
                convexsvm.plot.comparison(comparison, ax=ax)
        if options.plot_time is not None:
            with output.picture(options.plot_time) as ax:
                convexsvm.plot.comparison(comparison, show="time", ax=ax)
    return SUCCESS if comparison.agree else NOT_CERTIFIED


def _posed(options: Namespace, outputs: list[str | None]) -> tuple[Any, Any, dict[str, Any]]:
    """The data, the problem that the flags pose on them, and its settings."""
    from convexsvm.cli import data, problem

    problem.settle_flags(options)
    output.check_outputs(outputs, [options.data])
    training = data.training(options)
    has_C = options.command != "path" and (options.nu is None or options.task == "regression")
    posed = problem.pose(options, training)
    C = problem.strength(options, training) if has_C else None
    return training, posed, problem.settings(options, training, C)


def path(options: Namespace) -> int:
    """Solve one problem over a range of C."""
    from convexsvm.cli import data, problem

    output.check_plot(options.plot)
    training, posed, settings = _posed(options, [options.plot])
    with data.reporting(options, training) as facts:
        show(options, problem.describe(settings))
        result = convexsvm.path(
            posed,
            lams=options.lams,
            Cs=options.Cs,
            exact=options.exact,
            tol=options.tol,
            time_limit=options.time_limit,
            progress=on_terminal(),
        )
        facts |= settings | _path_facts(result, training.data.lines)
        if options.plot is not None:
            with output.picture(options.plot) as ax:
                convexsvm.plot.path(result, against="C" if options.Cs else "lam", ax=ax)
        show(options, "", str(result))
        if result.breakpoints and not isinstance(result.solutions, tuple):
            show(
                options, "Rows count from 0. --json gives every breakpoint, with the file's lines."
            )
    return SUCCESS if result.status == "complete" else NOT_CERTIFIED


def _path_facts(result: convexsvm.Path, lines: Any) -> dict[str, Any]:
    names = ("lam", "C", "objective", "b", "n_support")
    columns = result.lams, result.Cs, result.objectives, result.b, result.n_support
    points = [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]
    if isinstance(result.solutions, tuple):  # Otherwise each would have to be solved for.
        for point, solution in zip(points, result.solutions, strict=True):
            point |= {"status": solution.status, "relative_gap": solution.certificate.relative_gap}
    breakpoints = result.breakpoints and [
        {
            "lam": each.lam,
            "C": each.C,
            "entering_lines": lines[list(each.entering)],
            "leaving_lines": lines[list(each.leaving)],
        }
        for each in result.breakpoints
    ]
    return {"status": result.status, "points": points, "breakpoints": breakpoints}


def explain(options: Namespace) -> int:
    """Solve one problem, and show the working."""
    from convexsvm.cli import data, problem

    destination = None if options.output == "-" else options.output
    training, posed, settings = _posed(options, [destination])
    facts = training.facts() | settings
    if not options.json:
        is_document = destination is None and (options.latex or options.html)
        summary = [*training.summary(), problem.describe(settings), ""]
        print(*summary, sep="\n", file=sys.stderr if is_document else sys.stdout)
    try:
        solution = convexsvm.solve(
            posed,
            form=options.form,
            solver=options.solver,
            tol=options.tol,
            time_limit=options.time_limit,
            progress=on_terminal(),
        )
        fractions = convexsvm.rational(solution) if options.exact else None
    except NotSeparableError as error:
        # The error alone has no rows, and the witness is explained by them.
        explanation = convexsvm.explain(posed, convention=options.convention)
        outcome = INSEPARABLE
        facts |= data.witness_facts(error, training)
    else:
        explanation = convexsvm.explain(fractions or solution, convention=options.convention)
        # `rational` pivots on to the optimum from any start, and verifies it.
        facts["status"] = "optimal" if options.exact else solution.status
        outcome = SUCCESS if facts["status"] == "optimal" else NOT_CERTIFIED
    formats = {name: getattr(explanation, name) for name in ("text", "latex", "html")}
    style = "latex" if options.latex else "html" if options.html else "text"
    with output.text_file(destination) as file:
        print(output.as_json(facts | formats) if options.json else formats[style], file=file)
    return outcome


def verify(options: Namespace) -> int:
    """Check a proof file, or print the checker."""
    from convexsvm.proof import checker, verification

    if options.source == (options.file is not None):
        raise InputError("Give either a proof FILE or --source.")
    if options.source:
        if options.tol is not None or options.max_work is not None:
            raise InputError("--source takes no --tol or --max-work. Give them to the checker.")
        sys.stdout.write(verification.checker_source())
        return SUCCESS
    tol = checker.TOLERANCE if options.tol is None else options.tol
    max_work = checker.MOST_WORK if options.max_work is None else options.max_work
    if options.file == "-":
        result = verification.verify_stream(sys.stdin.buffer, "Standard input", None, tol, max_work)
    else:
        result = verification.verify(options.file, tol=tol, max_work=max_work)
    verdict = max((part.verdict for part in result.parts), key=_EXIT_STATUSES.__getitem__)
    problems = [
        {"classes": part.classes, **_proof_facts(part.verdict, part)} for part in result.parts
    ]
    print(
        as_json({**_proof_facts(verdict, result), "problems": problems}) if options.json else result
    )
    return _EXIT_STATUSES[verdict]


def _proof_facts(verdict: str, result: Any) -> dict[str, Any]:
    return {
        "status": verdict,
        "holds": result.holds,
        "lower": _rounded(result.lower, upward=False),
        "upper": _rounded(result.upper, upward=True),
        "assumptions": result.assumptions,
    }


def _rounded(bound: Fraction | float, *, upward: bool) -> float:
    """The nearest float that is still a bound."""
    if isinstance(bound, float):  # It is infinite.
        return bound
    largest = Fraction(sys.float_info.max)
    nearest = float(max(min(bound, largest), -largest))
    inside = nearest < bound if upward else nearest > bound
    return math.nextafter(nearest, math.inf if upward else -math.inf) if inside else nearest


def explore(options: Namespace) -> None:
    """Open the explorer, on any data."""
    from convexsvm.cli import data

    place = {"browser": options.browser, "port": options.port}
    if options.data is None:
        if data.reading_options(options) or options.scale != "none":
            raise InputError("These options are for DATA. Give some, or leave them out.")
        convexsvm.explore(**place)
    else:
        training = data.training(options, least=1)
        print(*training.summary(), sep="\n", flush=True)
        convexsvm.explore(training.X, training.labels(), training.data.feature_names, **place)


def lessons(options: Namespace) -> None:
    """Write the lessons as notebooks."""
    from convexsvm.teaching.handouts import write_lessons

    print(*write_lessons(options.folder), sep="\n")


def exercises(options: Namespace) -> None:
    """Write a sheet of exercises and its key."""
    kinds = None if options.kind is None else [each.strip() for each in options.kind.split(",")]
    if options.points is not None:
        sheet = convexsvm.exercises(
            options.count, options.seed, points=_own_problems(options, kinds)
        )
        for kind, exercise in zip(kinds or (), sheet, strict=False):
            if kind != exercise.kind:
                raise InputError(f"These points make the kind {exercise.kind}, and not {kind}.")
    elif options.C is not None or options.label is not None:
        raise InputError("--C and --label are for --points. Give some, or leave them out.")
    else:
        sheet = convexsvm.exercises(options.count, options.seed, kind=kinds)
    print(*sheet.save(options.folder, overwrite=options.overwrite), sep="\n")


def _own_problems(options: Namespace, kinds: list[str] | None) -> list[Any]:
    """A problem of each kind on the points of a file."""
    from convexsvm.teaching.sheets import ASKED, posed

    kinds = kinds or ["hard" if options.C is None else "soft"]
    if not set(kinds) <= set(ASKED):
        raise InputError(f"--kind must be one or more of {', '.join(ASKED)}, not {options.kind!r}.")
    if ("soft" in kinds) != (options.C is not None):
        raise InputError("With --points, the kind soft needs --C, and no other kind takes it.")
    try:
        points = convexsvm.read_data(options.points, label=options.label)
        hard = posed(points.X, points.y)
    except InputError as error:  # The reader's own remedies are options that this command lacks.
        raise InputError(
            f"{error}\n--points takes whole columns of numbers, and two classes in the last column "
            "or in that of --label."
        ) from None
    features = listed(points.feature_names or [counted(hard.n_features, "feature")], 10)
    negative, positive = map(quoted, map(str, hard.classes))
    print(f"{hard.n_samples} points, of {features}. {negative} is −1, and {positive} is +1.")
    print(*(f"note: {note}\n" for note in points.notes), sep="", end="")
    extras = {"soft": {"C": options.C}, "kernel": {"coef0": 1}}
    return [posed(points.X, points.y, **extras.get(kind, {})) for kind in kinds]


def mark(options: Namespace) -> None:
    """Mark a class's answers."""
    from convexsvm.teaching.marking import as_csv
    from convexsvm.teaching.sheets import questions_of, record_in

    destination = None if options.output == "-" else options.output
    if options.overwrite and destination is None:
        raise InputError("--overwrite is for the file of --output. Give one, or leave it out.")
    output.check_outputs([destination], [options.answers, str(record_in(options.folder))])
    marks = convexsvm.mark(
        options.folder,
        options.answers,
        destination,
        tol=options.tol,
        encoding=options.encoding,
        overwrite=options.overwrite,
    )
    if destination is None:
        print(as_csv(marks), end="", flush=True)
    marked = marks.dropna(subset="mark")
    summary = [
        f"{counted(len(marked), 'row')} marked: {marked['mark'].sum()} of "
        f"{marked['out_of'].sum()} marks."
    ]
    if absent := sorted(set(questions_of(options.folder)) - set(marks["exercise"].dropna())):
        summary.append(f"No row for exercise {listed(absent, 20)}.")
    summary += [printable(review) for review in marks["review"] if review]
    print(*summary, sep="\n", file=sys.stdout if destination else sys.stderr)
