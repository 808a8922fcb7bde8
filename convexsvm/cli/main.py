"""The command line's arguments and exit statuses. Heavy imports wait until a command runs."""

import argparse
import os
import sys
from collections.abc import Sequence

from convexsvm import __version__
from convexsvm.cli.bundled import DATASETS
from convexsvm.errors import InputError, NotSeparableError

CERTIFIED, BAD_INPUT, INSEPARABLE, NOT_CERTIFIED = 0, 2, 3, 4
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="convexsvm", description="Exact support vector machines, with a proof of optimality."
    )
    parser.add_argument("--version", action="version", version=f"convexsvm {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    compare = commands.add_parser(
        "compare",
        help="solve every form of one problem, and show that they agree",
        description="Solve every form of one problem, each on its own, and show that they agree.",
        epilog="example: convexsvm compare breast-cancer --scale standard --lam 0.01",
    )
    compare.add_argument("data", metavar="DATA", help=f"one of: {', '.join(DATASETS)}")
    compare.add_argument("--classes", metavar="A,B", help="two classes, of data that has more")
    compare.add_argument(
        "--scale",
        choices=["none", "standard", "minmax"],
        default="none",
        help="standard is mean 0 and variance 1, and minmax is [-1, 1] (default: none)",
    )
    margin = compare.add_mutually_exclusive_group()
    margin.add_argument("--C", type=float, help="LIBSVM's C (default: 1)")
    margin.add_argument("--lam", type=float, help="the weight of the penalty, in place of C")
    margin.add_argument("--hard", action="store_true", help="a hard margin")
    compare.add_argument(
        "--kernel", choices=["linear", "rbf", "poly", "laplacian"], default="linear"
    )
    compare.add_argument("--gamma", type=float, help="the kernel's gamma (default: 1 / features)")
    compare.add_argument("--degree", type=int, help="the degree of the poly kernel (default: 3)")
    compare.add_argument("--coef0", type=float, help="the constant of the poly kernel (default: 1)")
    compare.add_argument("--solver", help="CVXPY's solver, such as osqp (default: clarabel)")
    compare.add_argument(
        "--time-limit",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="for each row (default: 60)",
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        from convexsvm.cli.compare import run

        agree = run(options)
        sys.stdout.flush()
    except (InputError, NotSeparableError) as error:
        print(f"convexsvm: {error}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else INSEPARABLE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain of the same pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _CLOSED_PIPE
    return CERTIFIED if agree else NOT_CERTIFIED
