"""The commands for a course. Each imports only what it needs, since some need an extra."""

import sys
from argparse import Namespace
from typing import Any

from convexsvm.cli import status
from convexsvm.common.display import counted
from convexsvm.errors import InputError


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    commands = {"explore": _explore, "lessons": _lessons, "exercises": _exercises, "mark": _mark}
    commands[options.command](options)
    return status.SUCCESS


def _explore(options: Namespace) -> None:
    from convexsvm.cli import data
    from convexsvm.teaching.explorer import explore

    place = {"browser": options.browser, "port": options.port}
    if options.data is None:
        if data.reading_options(options) or options.scale != "none":
            raise InputError("These options are for DATA. Give some, or leave them out.")
        explore(**place)
    else:
        training = data.training(options, least=1)
        print(*training.summary(), sep="\n", flush=True)
        explore(training.X, training.labels(), training.data.feature_names, **place)


def _lessons(options: Namespace) -> None:
    from convexsvm.teaching.handouts import write_lessons

    print(*write_lessons(options.folder), sep="\n")


def _exercises(options: Namespace) -> None:
    from convexsvm.teaching.sheets import exercises

    kinds = None if options.kind is None else [each.strip() for each in options.kind.split(",")]
    if options.points is not None:
        sheet = exercises(options.count, options.seed, points=_own_problems(options, kinds))
        for kind, exercise in zip(kinds or (), sheet, strict=False):
            if kind != exercise.kind:
                raise InputError(f"These points make the kind {exercise.kind}, and not {kind}.")
    elif options.C is not None or options.label is not None:
        raise InputError("--C and --label are for --points. Give some, or leave them out.")
    else:
        sheet = exercises(options.count, options.seed, kind=kinds)
    print(*sheet.save(options.folder, overwrite=options.overwrite), sep="\n")


def _own_problems(options: Namespace, kinds: list[str] | None) -> list[Any]:
    """A problem of each kind on the points of a file."""
    from convexsvm.files.data.reader import read_data
    from convexsvm.files.data.request import listed, quoted
    from convexsvm.teaching.sheets import ASKED, posed

    kinds = kinds or ["hard" if options.C is None else "soft"]
    if not set(kinds) <= set(ASKED):
        raise InputError(f"--kind must be one or more of {', '.join(ASKED)}, not {options.kind!r}.")
    if ("soft" in kinds) != (options.C is not None):
        raise InputError("With --points, the kind soft needs --C, and no other kind takes it.")
    try:
        data = read_data(options.points, label=options.label)
        problem = posed(data.X, data.y)
    except InputError as error:  # The reader's own remedies are options that this command lacks.
        raise InputError(
            f"{error}\n--points takes whole columns of numbers, and two classes in the last column "
            "or in that of --label."
        ) from None
    features = listed(data.feature_names or [counted(problem.n_features, "feature")], 10)
    negative, positive = map(quoted, map(str, problem.classes))
    print(f"{problem.n_samples} points, of {features}. {negative} is −1, and {positive} is +1.")
    print(*(f"note: {note}\n" for note in data.notes), sep="", end="")
    extras = {"soft": {"C": options.C}, "kernel": {"coef0": 1}}
    return [posed(data.X, data.y, **extras.get(kind, {})) for kind in kinds]


def _mark(options: Namespace) -> None:
    from convexsvm.cli.output import check_outputs
    from convexsvm.files.data.request import listed, printable
    from convexsvm.teaching.marking import as_csv, mark
    from convexsvm.teaching.sheets import questions_of, record_in

    destination = None if options.output == "-" else options.output
    if options.overwrite and destination is None:
        raise InputError("--overwrite is for the file of --output. Give one, or leave it out.")
    check_outputs([destination], [options.answers, str(record_in(options.folder))])
    marks = mark(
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
