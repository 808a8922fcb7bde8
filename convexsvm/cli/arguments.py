"""The commands and their flags. Nothing heavy is imported, so that --help is instant."""

import textwrap
from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Sequence
from typing import Any

from convexsvm import __version__

DATASETS = ("breast-cancer", "iris", "wine", "digits", "diabetes")
_LOSSES = ["hinge", "squared_hinge", "logistic", "exponential", "squared", "perceptron"]
READING = (
    *("task", "label", "ignore", "classes", "missing", "categorical", "merge", "na_values"),
    *("format", "encoding", "delimiter", "decimal", "header", "skip", "index_base", "max_mb"),
    *("dates", "sample_weight", "groups", "sheet", "arrays"),
)
_DATA = (
    "a CSV or other table in text, a workbook, or a LIBSVM, ARFF, Parquet, NumPy or MATLAB file; "
    f"- for standard input; or one of: {', '.join(DATASETS)}"
)
_STATUSES = "exit status: 0 certified, 2 bad input, 3 not separable, 4 not certified"
_MAY_BE_NEGATIVE = (
    *("--classes", "--class-weight", "--na-values", "--coef0"),
    *("--ignore", "--categorical"),
)


def parse(arguments: Sequence[str]) -> Namespace:
    """Parse the command line into the command and its options."""
    parser = ArgumentParser(
        prog="convexsvm",
        description="Exact support vector machines, with a proof of optimality.",
        epilog=f"example:\n  convexsvm fit iris --kernel rbf --scale standard\n\n{_STATUSES}",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"convexsvm {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for_data = _fit, _predict, _verify, _compare, _path
    for_teaching = _explain, _explore, _lessons, _exercises, _mark
    for add in (*for_data, *for_teaching):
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


def _command(
    commands: Any, usage: str, purpose: str, *examples: str, details: str = ""
) -> ArgumentParser:
    """Add a command. `usage` is its name and its operands."""
    name = usage.split()[0]
    lines = "".join(f"  convexsvm {name} {example}\n" for example in examples)
    parser: ArgumentParser = commands.add_parser(
        name,
        help=purpose,
        description=textwrap.fill(f"{purpose[0].upper()}{purpose[1:]}. {details}", 79),
        usage=f"convexsvm {usage} [options]",
        prog=f"convexsvm {name}",
        epilog=f"examples:\n{lines}\n{_STATUSES}",
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    if "MODEL" in usage:
        parser.add_argument("model", metavar="MODEL", help="from fit -o, or from convexsvm.save")
    if "DATA" in usage:
        parser.add_argument("data", metavar="DATA", nargs="?" if "[" in usage else None, help=_DATA)
    return parser


def _fit(commands: Any) -> None:
    parser = _command(
        commands,
        "fit DATA",
        "train a model, and prove that it is the optimum",
        "iris --kernel rbf --scale standard --cv 5",
        "visits.csv --cv 5 --groups patient --C 0.1,1,10 --scoring roc_auc",
        "penguins.csv --label species --missing drop -o penguins.model",
        "diabetes --regression --kernel rbf --scale standard --C 100 --epsilon 10",
        "readings.csv --one-class --nu 0.05 --scale standard -o normal.model",
        details="The objective, rho, b and --support are on the problem's scale, and the scores of "
        "predict are on LIBSVM's. Reported errors count each row once, whatever its weight.",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="MODEL", help="save the model to this file")
    add("--test", metavar="DATA", help="also report the accuracy, error or outliers on these data")
    add(
        "--support",
        metavar="FILE",
        help="write a CSV of each row's line, label, alpha, margin, slack and role (violator, "
        "on_margin, outside the margin, or inside the tube or region); with several "
        "classes, a row is there for each negative and positive class",
    )
    add("--proof", metavar="FILE", help="write a proof for verify; it holds the training data")
    _add_json(parser)
    _add_task(parser)
    problem = _add_problem(parser, strength=True)
    problem.add_argument(
        "--multi-class",
        choices=["ovo", "ovr"],
        help="one class against one, or against the rest (default: ovo)",
    )
    problem.add_argument(
        "--probability", action="store_true", help="calibrate the scores, for predict --scores"
    )
    _add_tuning(parser)
    _add_solving(parser, "for the whole fit, or with --cv for each fit", form=True)
    _add_reading(parser)


def _predict(commands: Any) -> None:
    parser = _command(
        commands,
        "predict MODEL DATA",
        "predict the labels or values of new rows with a saved model",
        "penguins.model new.csv",
        "a9a.model a9a.t --scores -o predictions.csv",
        details="An outlier is -1. A summary goes to standard error, or with -o to standard "
        "output.",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the predictions here, not to standard output")
    add(
        "--scores",
        action="store_true",
        help="write a CSV with each row's line, label and scores. A positive score means the "
        "second of two classes, or no outlier. Of more classes, each gets its score "
        "against the rest, or its votes plus a fraction from the summed scores. A "
        "regression has none",
    )
    _add_json(parser)
    _add_reading(parser, training=False)


def _verify(commands: Any) -> None:
    parser = _command(
        commands,
        "verify FILE",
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
    _add_json(style)


def _compare(commands: Any) -> None:
    parser = _command(
        commands,
        "compare DATA",
        "solve every form of one problem, and show that they agree",
        "breast-cancer --scale standard --lam 0.01",
        "iris --classes setosa,versicolor --hard --plot forms.png",
        "breast-cancer --forms slack,dual --solvers clarabel,osqp,highs --repeats 3 -o table.tex",
    )
    add = parser.add_argument
    add("-o", "--output", metavar="FILE", help="write the table to a .csv, .md or .tex")
    _add_plot(parser)
    add("--plot-time", metavar="FILE", help="draw each proven gap against time, likewise")
    add("--mps", metavar="FILE", help="write the one program that --forms names as an MPS file")
    _add_json(parser)
    _add_task(parser)
    _add_problem(parser, strength=True)
    solving = _add_solving(parser, "for each row (default: 60)", form=False)
    add = solving.add_argument
    names: dict[str, Any] = {"type": _names, "action": "extend", "metavar": "A,B"}
    add("--forms", **names, help="run only these, counting native and subgradient (default: all)")
    add("--solvers", **names, help="CVXPY's solvers, each for each form (default: clarabel)")
    add("--solver", help="one solver, such as osqp, in place of --solvers")
    add("--skip-methods", **names, help="leave out forms, solvers or pairs such as dual/highs")
    add("--repeats", type=int, default=1, metavar="N", help="give the median time of N runs")
    parser.set_defaults(time_limit=60.0)
    _add_reading(parser)


def _path(commands: Any) -> None:
    parser = _command(
        commands,
        "path DATA",
        "solve one problem over a range of C",
        "breast-cancer --scale standard --penalty l1 --plot path.png",
        "iris --classes versicolor,virginica --exact",
    )
    _add_plot(parser)
    _add_json(parser)
    problem = _add_problem(parser, strength=False)
    grid = problem.add_mutually_exclusive_group()
    grid.add_argument(
        "--Cs",
        type=_numbers,
        metavar="C,C,...",
        help="the grid (default: four points a decade)",
    )
    grid.add_argument("--lams", type=_numbers, metavar="L,L,...", help="the grid, as values of lam")
    problem.add_argument("--exact", action="store_true", help="find every breakpoint")
    _add_solving(parser, "for the whole path", form=False)
    _add_reading(parser)


def _explain(commands: Any) -> None:
    parser = _command(
        commands,
        "explain DATA",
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
    _add_json(style)
    _add_problem(parser, strength=True)
    _add_solving(parser, "for the solve", form=True)
    _add_reading(parser)


def _explore(commands: Any) -> None:
    parser = _command(
        commands,
        "explore [DATA]",
        "move points by hand, and watch the boundary follow",
        "iris --classes versicolor,virginica --ignore 1,2",
        "--browser",
    )
    add = parser.add_argument
    add("--browser", action="store_true", help="serve it at 127.0.0.1, in place of a window")
    add("--port", type=int, help="the server's port (default: 8988, or a free one near it)")
    _add_scale(parser)
    _add_reading(parser)


def _lessons(commands: Any) -> None:
    parser = _command(
        commands, "lessons FOLDER", "write the lessons as Jupyter notebooks", "notebooks"
    )
    parser.add_argument("folder", metavar="FOLDER", help="where to write them")


def _exercises(commands: Any) -> None:
    parser = _command(
        commands,
        "exercises COUNT FOLDER",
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
        "mark FOLDER ANSWERS",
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


# The flags that several commands share


def _numbers(text: str) -> list[float]:
    """The value of a flag that takes one number or several."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or a list such as 0.1,1,10") from None


def _add_json(parser: Any) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_plot(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="draw the result to a .png, .svg or .pdf")


def _add_scale(parser: Any) -> None:
    parser.add_argument(
        "--scale",
        choices=["none", "standard", "minmax", "maxabs"],
        default="none",
        help="standard is mean 0 and variance 1, minmax is the range [-1, 1], and maxabs divides "
        "by the largest magnitude. Large sparse data are not shifted, unless a poly kernel or a "
        "linear one-class model needs it (default: none)",
    )


def _add_task(parser: ArgumentParser) -> None:
    """Add the flags that choose a problem other than a hard or a soft margin."""
    group = parser.add_argument_group("the task (default: classification)")
    task = group.add_mutually_exclusive_group()
    for name, purpose in [
        ("regression", "predict the numbers in the label column"),
        (
            "one_class",
            "find outliers, in all the columns but that of --label, for whose values "
            "they are counted; the default kernel is then rbf",
        ),
    ]:
        flag = f"--{name.replace('_', '-')}"
        task.add_argument(flag, dest="task", action="store_const", const=name, help=purpose)
    tube = group.add_mutually_exclusive_group()
    tube.add_argument(
        "--epsilon",
        type=_numbers,
        help="the largest error that a regression ignores (default: 0.1)",
    )
    tube.add_argument(
        "--nu",
        type=float,
        help="the largest share of rows that may be outliers (default: 0.5); or that may be inside "
        "a classifier's margin, in place of --C; or outside a regression's tube, in place of "
        "--epsilon",
    )


def _add_problem(parser: ArgumentParser, *, strength: bool) -> Any:
    """Add the group of flags that pose the problem, and return it."""
    parser.set_defaults(task=None, nu=None, epsilon=None, multi_class=None, cv=None)
    parser.set_defaults(probability=False)
    group = parser.add_argument_group("the problem")
    if strength:
        margin = group.add_mutually_exclusive_group()
        margin.add_argument("--C", type=_numbers, help="LIBSVM's C (default: 1)")
        margin.add_argument(
            "--lam",
            type=float,
            help="the weight of the penalty; it gives C, by the rows' total "
            "weight, for every pair of classes",
        )
        margin.add_argument("--hard", action="store_true", help="a hard margin")
    else:
        parser.set_defaults(C=None, lam=None, hard=False)
    add = group.add_argument
    kernels = ["linear", "rbf", "poly", "laplacian", "precomputed"]
    add("--kernel", choices=kernels, help="precomputed reads kernel values (default: linear)")
    add("--gamma", type=_numbers, help="the kernel's gamma (default: 1 / features)")
    add("--degree", type=int, help="the degree of the poly kernel (default: 3)")
    add("--coef0", type=float, help="the constant of the poly kernel (default: 1)")
    add("--loss", choices=_LOSSES, help="of each row's margin (default: hinge)")
    penalties = ["l2", "l1", "elastic_net", *(["none"] if strength else [])]
    add("--penalty", choices=penalties, default="l2", help="on w (default: l2)")
    add("--l1-ratio", type=float, metavar="R", help="the l1 share of elastic_net (default: 0.5)")
    add(
        "--class-weight",
        action="append",
        metavar="A=W,B=W",
        help="what to multiply each class's losses by (default: 1), or balanced",
    )
    add("--sample-weight", metavar="COLUMN", help="the column that holds each row's weight")
    _add_scale(group)
    return group


def _add_tuning(parser: ArgumentParser) -> None:
    """Add --cv, and the flags that go with it."""
    group = parser.add_argument_group("tuning")
    group.add_argument(
        "--cv",
        type=int,
        metavar="K",
        help="choose among ten C (nine in a regression) and five gamma by K stratified or shuffled "
        "folds; a tie goes to the smallest C. --C, --gamma and --epsilon may be lists such as 1,10",
    )
    group.add_argument(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn scorer, such as roc_auc, f1 or r2; the second class is positive, and "
        "one of probabilities implies --probability (default: the accuracy, weighted by "
        "--class-weight, or the squared error)",
    )
    folds = group.add_mutually_exclusive_group().add_argument
    folds("--groups", metavar="COLUMN", help="keep rows with one value of this column in one fold")
    folds("--time-series", action="store_true", help="test each fold on rows later in the file")


def _add_solving(parser: ArgumentParser, time_is: str, *, form: bool) -> Any:
    """Add the group of flags that say how to solve, and return it."""
    group = parser.add_argument_group("solving")
    add = group.add_argument
    if form:
        forms = ["slack", "hinge", "alpha", "dual", "max_margin", "min_norm", "hulls"]
        add("--form", choices=forms, help="solve this very program, through CVXPY")
        engines = "newton, smo, coordinate, active_set, subgradient"
        add("--solver", help=f"{engines}, or one of CVXPY's such as osqp")
    add("--tol", type=float, default=1e-9, help="the relative gap to prove (default: 1e-9)")
    add("--time-limit", type=float, metavar="SECONDS", help=time_is)
    return group


def _add_reading(parser: ArgumentParser, *, training: bool = True) -> None:
    """A flag that is left out is None, so that the reader's own default applies."""
    add = parser.add_argument_group("rows and columns (by name, or by number from 1)").add_argument
    several: dict[str, Any] = {"action": "append", "metavar": "A,B"}
    label = "the last" if training else "as in training"
    add("--label", metavar="COLUMN", help=f"the label column (default: {label})")
    add("--ignore", **several, help="columns to leave out")
    add("--classes", **several, help="use only the rows of these classes")
    add(
        "--missing",
        choices=["error", "drop", "mean"],
        help="stop at a missing value, drop its row, or fill in the training mean "
        f"(default: {'error' if training else 'as in training'})",
    )
    usual = "usual, which is NA, NaN, ? and the like"
    add("--na-values", **several, help=f"the cells that mean no value (default: {usual})")
    if training:
        add("--categorical", **several, help="columns of categories, whatever they look like")
        merging = (
            "whether to merge text that differs only in case or spacing (default: in a table in "
            "text and in a workbook)"
        )
        add("--merge", action=BooleanOptionalAction, help=merging)
    add = parser.add_argument_group("the file (found from its content, if it can be)").add_argument
    add("--format", choices=["table", "libsvm"], help="the kind of text file")
    add("--encoding", help="such as utf-8 or cp1251")
    add("--delimiter", metavar="MARK", help="one character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    add("--dates", choices=["dmy", "mdy", "ymd"], help="the order of a date such as 01/02/03")
    add("--header", action=BooleanOptionalAction, help="whether the first row holds names")
    add("--skip", type=int, metavar="N", help="lines to pass over at the top")
    add("--index-base", type=int, choices=[0, 1], help="the index of the first LIBSVM feature")
    add("--sheet", metavar="NAME", help="the sheet of a workbook (default: the largest visible)")
    add("--arrays", **several, help="the arrays of an npz or mat file, with the labels last")
    add("--max-mb", type=float, metavar="MB", help="the most to read (default: 2000)")
