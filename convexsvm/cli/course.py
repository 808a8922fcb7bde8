"""The commands for a course. Each imports only what it needs, since some need an extra."""

import sys
from argparse import Namespace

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
    from convexsvm.teaching.explorer.explore import explore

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
    from convexsvm.teaching.exercises.sheet import exercises

    kinds = None if options.kind is None else [each.strip() for each in options.kind.split(",")]
    sheet = exercises(options.count, options.seed, kind=kinds)
    print(*sheet.save(options.folder, overwrite=options.overwrite), sep="\n")


def _mark(options: Namespace) -> None:
    from convexsvm.cli.output import check_outputs
    from convexsvm.files.data.request import listed, printable
    from convexsvm.teaching.exercises.marking import as_csv, mark
    from convexsvm.teaching.exercises.sheet import questions_of, record_in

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
        f"{marked['out_of'].sum()} answers are right."
    ]
    if absent := sorted(set(questions_of(options.folder)) - set(marked["exercise"])):
        summary.append(f"No row for exercise {listed(absent, 20)}.")
    summary += [printable(review) for review in marks["review"] if review]
    print(*summary, sep="\n", file=sys.stdout if destination else sys.stderr)
