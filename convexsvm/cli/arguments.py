"""The commands and their flags. Nothing heavy is imported, so that --help is instant."""

import argparse
from collections.abc import Sequence
from typing import Any

from convexsvm import __version__
from convexsvm.cli import flags

_DATA = (
    "a CSV or other table in text, a workbook, or a LIBSVM, ARFF, Parquet, NumPy or MATLAB file; "
    f"- for standard input; or one of: {', '.join(flags.DATASETS)}"
)
_STATUSES = "exit status: 0 certified, 2 bad input, 3 not separable, 4 not certified"
_MAY_BE_NEGATIVE = (
    *("--classes", "--class-weight", "--na-values", "--coef0"),
    *("--ignore", "--categorical"),
)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the command line into the command and its options."""
    parser = argparse.ArgumentParser(
        prog="convexsvm",
        description="Exact support vector machines, with a proof of optimality.",
        epilog=f"example:\n  convexsvm fit iris --kernel rbf --scale standard\n\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"convexsvm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for add in _fit, _predict, _verify, _compare, _path, _explain, _explore:
        add(commands)
    for add in _lessons, _exercises, _mark:
        add(commands)
    parser.set_defaults(arguments=list(arguments))
    return parser.parse_args(_attach_values(arguments))


def _attach_values(arguments: Sequence[str]) -> list[str]:
    """argparse would take the value of `--classes -1,1` for a flag."""
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in _MAY_BE_NEGATIVE and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _command(commands: Any, name: str, purpose: str, *examples: str) -> argparse.ArgumentParser:
    lines = "".join(f"  convexsvm {name} {example}\n" for example in examples)
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        description=f"{purpose[0].upper()}{purpose[1:]}.",
        usage=f"%(prog)s {_OPERANDS.get(name, 'DATA')} [options]",
        prog=f"convexsvm {name}",
        epilog=f"examples:\n{lines}\n{_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(module="course" if name in _OF_A_COURSE else name)
    if name == "predict":
        parser.add_argument("model", metavar="MODEL", help="from fit -o, or from convexsvm.save")
    if "DATA" in _OPERANDS.get(name, "DATA"):
        optional = "?" if name == "explore" else None
        parser.add_argument("data", metavar="DATA", nargs=optional, help=_DATA)
    return parser


_OPERANDS = {
    "predict": "MODEL DATA",
    "verify": "FILE",
    "explore": "[DATA]",
    "lessons": "FOLDER",
    "exercises": "COUNT FOLDER",
    "mark": "FOLDER ANSWERS",
}
_OF_A_COURSE = ("explore", "lessons", "exercises", "mark")


def _fit(commands: Any) -> None:
    parser = _command(
        commands,
        "fit",
        "train a model, and prove that it is the optimum",
        "iris --kernel rbf --scale standard --cv 5",
        "visits.csv --cv 5 --groups patient --C 0.1,1,10 --scoring roc_auc",
        "penguins.csv --label species --missing drop -o penguins.model",
        "diabetes --regression --kernel rbf --scale standard --C 100 --epsilon 10",
        "readings.csv --one-class --nu 0.05 --scale standard -o normal.model",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="save the model to this file")
    add("--test", metavar="DATA", help="also report the accuracy, error or outliers on these data")
    add("--support", metavar="FILE", help="write each row's alpha, margin, slack and role as CSV")
    add("--proof", metavar="FILE", help="write a proof for verify; it holds the training data")
    flags.add_json(parser)
    flags.add_task(parser)
    problem = flags.add_problem(parser, strength=True)
    problem.add_argument(
        "--multi-class",
        choices=["ovo", "ovr"],
        help="one class against one, or against the rest (default: ovo)",
    )
    problem.add_argument(
        "--probability", action="store_true", help="calibrate the scores, for predict --scores"
    )
    flags.add_tuning(parser)
    flags.add_solving(parser, "for the whole fit, or with --cv for each fit", form=True)
    flags.add_reading(parser)


def _predict(commands: Any) -> None:
    parser = _command(
        commands,
        "predict",
        "predict the labels or values of new rows with a saved model",
        "penguins.model new.csv",
        "a9a.model a9a.t --scores -o predictions.csv",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the predictions here, not to standard output")
    add("--scores", action="store_true", help="write a CSV with each row's line, label and scores")
    flags.add_json(parser)
    flags.add_reading(parser, training=False)


def _verify(commands: Any) -> None:
    parser = _command(
        commands,
        "verify",
        "check a proof file in exact arithmetic",
        "iris.proof",
        "--source > checker.py",
    )
    origin = "from fit --proof, or from convexsvm.prove; - for standard input"
    parser.add_argument("file", metavar="FILE", nargs="?", help=origin)
    parser.add_argument(
        "--tol", type=float, help="the relative gap that counts as optimal (default: 1e-9)"
    )
    parser.add_argument(
        "--max-work",
        type=float,
        metavar="N",
        help="refuse a file that takes more operations to check (default: 1e10)",
    )
    style = parser.add_mutually_exclusive_group()
    style.add_argument(
        "--source", action="store_true", help="print the checker, which needs nothing but Python"
    )
    flags.add_json(style)


def _compare(commands: Any) -> None:
    parser = _command(
        commands,
        "compare",
        "solve every form of one problem, and show that they agree",
        "breast-cancer --scale standard --lam 0.01",
        "iris --classes setosa,versicolor --hard --plot forms.png",
        "breast-cancer --forms slack,dual --solvers clarabel,osqp,highs --repeats 3 -o table.tex",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the table to a .csv, .md or .tex")
    flags.add_plot(parser)
    add("--plot-time", metavar="FILE", help="draw each proven gap against time, likewise")
    add("--mps", metavar="FILE", help="write the one program that --forms names as an MPS file")
    flags.add_json(parser)
    flags.add_task(parser)
    flags.add_problem(parser, strength=True)
    solving = flags.add_solving(parser, "for each row (default: 60)", form=False)
    add = solving.add_argument
    names: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--forms", **names, help="run only these, counting native and subgradient (default: all)")
    add("--solvers", **names, help="CVXPY's solvers, each for each form (default: clarabel)")
    add("--solver", help="one solver, such as osqp, in place of --solvers")
    add("--skip-methods", **names, help="leave out forms, solvers or pairs such as dual/highs")
    add("--repeats", type=int, default=1, metavar="N", help="give the median time of N runs")
    parser.set_defaults(time_limit=60.0)
    flags.add_reading(parser)


def _path(commands: Any) -> None:
    parser = _command(
        commands,
        "path",
        "solve one problem over a range of C",
        "breast-cancer --scale standard --penalty l1 --plot path.png",
        "iris --classes versicolor,virginica --exact",
    )
    flags.add_plot(parser)
    flags.add_json(parser)
    problem = flags.add_problem(parser, strength=False)
    grid = problem.add_mutually_exclusive_group()
    grid.add_argument(
        "--Cs",
        type=flags.numbers,
        metavar="C,C,...",
        help="the grid (default: four points a decade)",
    )
    grid.add_argument(
        "--lams", type=flags.numbers, metavar="L,L,...", help="the grid, as values of lam"
    )
    problem.add_argument("--exact", action="store_true", help="find every breakpoint")
    flags.add_solving(parser, "for the whole path", form=False)
    flags.add_reading(parser)


def _explain(commands: Any) -> None:
    parser = _command(
        commands,
        "explain",
        "work through a problem's program, dual and KKT conditions, with its own numbers",
        "iris --classes setosa,versicolor --hard",
        "homework.csv --C 10 --exact --convention textbook --latex -o answer.tex",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write to this file, not to standard output")
    add(
        "--convention",
        choices=["mean", "textbook"],
        default="mean",
        help="lam |w|^2 + mean loss, or |w|^2 / 2 + C sum of slacks (default: mean)",
    )
    add("--exact", action="store_true", help="work in fractions, with no rounding (up to 500 rows)")
    style = parser.add_mutually_exclusive_group()
    style.add_argument("--latex", action="store_true", help="write a LaTeX document")
    style.add_argument("--html", action="store_true", help="write HTML")
    flags.add_json(style)
    flags.add_problem(parser, strength=True)
    flags.add_solving(parser, "for the solve", form=True)
    flags.add_reading(parser)


def _explore(commands: Any) -> None:
    parser = _command(
        commands,
        "explore",
        "move points by hand, and watch the boundary follow",
        "iris --classes versicolor,virginica --ignore 1,2",
        "--browser",
    )
    add = parser.add_argument
    add("--browser", action="store_true", help="serve it at 127.0.0.1, in place of a window")
    add("--port", type=int, help="the server's port (default: 8988, or a free one near it)")
    flags.add_scale(parser)
    flags.add_reading(parser)


def _lessons(commands: Any) -> None:
    parser = _command(commands, "lessons", "write the lessons as Jupyter notebooks", "notebooks")
    parser.add_argument("folder", metavar="FOLDER", help="where to write them")


def _exercises(commands: Any) -> None:
    parser = _command(
        commands,
        "exercises",
        "set a pencil-and-paper problem for each student, with a worked key",
        "100 week3",
        "30 week4 --points mine.csv --C 0.5",
    )
    add = parser.add_argument
    add("count", metavar="COUNT", type=int, help="how many, up to 1000")
    add("folder", metavar="FOLDER", help="where to write the sheet, the key and an answer table")
    add("--kind", help="hard, soft, kernel or inseparable, or a list of them (default: soft)")
    add("--points", metavar="FILE", help="your own points, of which students get moved copies")
    add("--C", type=float, help="with --points: a soft margin with this C (default: a hard one)")
    add("--label", metavar="COLUMN", help="with --points: the label column (default: the last)")
    add("--seed", type=int, help="whoever knows it can print the key (default: a fresh one)")
    add("--overwrite", action="store_true", help="replace files in FOLDER that differ")


def _mark(commands: Any) -> None:
    parser = _command(
        commands,
        "mark",
        "mark a class's answers to exercises, with feedback",
        "week3 week3/answers.csv -o marks.csv",
    )
    add = parser.add_argument
    add("folder", metavar="FOLDER", help="the folder that the command exercises wrote")
    add("answers", metavar="ANSWERS", help="a CSV file or a workbook; - for standard input")
    add("-o", "--output", metavar="FILE", help="write the marks here, not to standard output")
    add("--overwrite", action="store_true", help="replace FILE even if it differs")
    add("--tol", type=float, help="the relative error allowed (default: that of rounding)")
    add("--encoding", help="that of ANSWERS, if it is not a Unicode one or Windows-1252")


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
