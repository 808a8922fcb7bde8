"""The groups of flags that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from typing import Any

DATASETS = ("breast-cancer", "iris", "wine", "digits", "diabetes")
_LOSSES = ["hinge", "squared_hinge", "logistic", "exponential", "squared", "perceptron"]
READING = (
    *("task", "label", "ignore", "classes", "missing", "categorical", "merge", "na_values"),
    *("format", "encoding", "delimiter", "decimal", "header", "skip", "index_base", "max_mb"),
    *("dates", "sample_weight", "groups", "sheet", "arrays"),
)


def numbers(text: str) -> list[float]:
    """The value of a flag that takes one number or several."""
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a number, or a list such as 0.1,1,10") from None


def add_json(parser: Any) -> None:
    """Add --json."""
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_plot(parser: ArgumentParser) -> None:
    """Add --plot."""
    parser.add_argument("--plot", metavar="FILE", help="draw the result to a .png, .svg or .pdf")


def add_scale(parser: Any) -> None:
    """Add --scale."""
    parser.add_argument(
        "--scale",
        choices=["none", "standard", "minmax", "maxabs"],
        default="none",
        help="standard is mean 0 and variance 1, minmax is the range [-1, 1], and maxabs divides "
        "by the largest magnitude (default: none)",
    )


def add_task(parser: ArgumentParser) -> None:
    """Add the flags that choose a problem other than a hard or a soft margin."""
    group = parser.add_argument_group("the task (default: classification)")
    task = group.add_mutually_exclusive_group()
    for name, purpose in [
        ("regression", "predict the numbers in the label column"),
        ("one_class", "find outliers, with no need of labels; the default kernel is then rbf"),
    ]:
        flag = f"--{name.replace('_', '-')}"
        task.add_argument(flag, dest="task", action="store_const", const=name, help=purpose)
    tube = group.add_mutually_exclusive_group()
    tube.add_argument(
        "--epsilon", type=numbers, help="the largest error that a regression ignores (default: 0.1)"
    )
    tube.add_argument(
        "--nu",
        type=float,
        help="the largest share of rows that may be outliers (default: 0.5); or that may be inside "
        "a classifier's margin, in place of --C; or outside a regression's tube, in place of "
        "--epsilon",
    )


def add_problem(parser: ArgumentParser, *, strength: bool) -> Any:
    """Add the group of flags that pose the problem, and return it."""
    parser.set_defaults(task=None, nu=None, epsilon=None, multi_class=None, cv=None)
    parser.set_defaults(probability=False)
    group = parser.add_argument_group("the problem")
    if strength:
        margin = group.add_mutually_exclusive_group()
        margin.add_argument("--C", type=numbers, help="LIBSVM's C (default: 1)")
        margin.add_argument("--lam", type=float, help="the weight of the penalty, in place of C")
        margin.add_argument("--hard", action="store_true", help="a hard margin")
    else:
        parser.set_defaults(C=None, lam=None, hard=False)
    add = group.add_argument
    kernels = ["linear", "rbf", "poly", "laplacian", "precomputed"]
    add("--kernel", choices=kernels, help="(default: linear)")
    add("--gamma", type=numbers, help="the kernel's gamma (default: 1 / features)")
    add("--degree", type=int, help="the degree of the poly kernel (default: 3)")
    add("--coef0", type=float, help="the constant of the poly kernel (default: 1)")
    add("--loss", choices=_LOSSES, help="(default: hinge)")
    penalties = ["l2", "l1", "elastic_net", *(["none"] if strength else [])]
    add("--penalty", choices=penalties, default="l2", help="(default: l2)")
    add("--l1-ratio", type=float, metavar="R", help="the l1 share of elastic_net (default: 0.5)")
    add(
        "--class-weight",
        action="append",
        metavar="A=W,B=W",
        help="what to multiply each class's losses by (default: 1), or balanced",
    )
    add("--sample-weight", metavar="COLUMN", help="the column that holds each row's weight")
    add_scale(group)
    return group


def add_tuning(parser: ArgumentParser) -> None:
    """Add --cv, and the flags that go with it."""
    group = parser.add_argument_group("tuning")
    group.add_argument(
        "--cv",
        type=int,
        metavar="K",
        help="choose C and gamma by K-fold cross-validation; --C, --gamma and --epsilon may then "
        "be lists such as 1,10,100",
    )
    group.add_argument(
        "--scoring",
        metavar="NAME",
        help="a scikit-learn scorer, such as roc_auc, f1_macro or r2 (default: the accuracy, "
        "weighted by --class-weight, or the squared error)",
    )
    folds = group.add_mutually_exclusive_group().add_argument
    folds("--groups", metavar="COLUMN", help="keep rows with one value of this column in one fold")
    folds("--time-series", action="store_true", help="test each fold on rows later in the file")


def add_solving(parser: ArgumentParser, time_is: str, *, form: bool) -> Any:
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


def add_reading(parser: ArgumentParser, *, training: bool = True) -> None:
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
