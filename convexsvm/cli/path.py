"""`convexsvm path`."""

from argparse import Namespace
from typing import Any

import convexsvm
from convexsvm.analysis.path import Path, path
from convexsvm.cli import data, output, problem, status
from convexsvm.cli.report import reporting, show
from convexsvm.common.parallel import on_terminal
from convexsvm.numerics.arrays import Indices
from convexsvm.problem.svm import SoftSVM


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    problem.settle_flags(options)
    output.check_outputs([options.plot], [options.data])
    output.check_plot(options.plot)
    training = data.training(options)
    posed = problem.pose(options, training)
    settings = problem.settings(options, training, None)
    assert isinstance(posed, SoftSVM)
    with reporting(options, training) as facts:
        show(options, problem.describe(settings))
        result = path(
            posed,
            lams=options.lams,
            Cs=options.Cs,
            exact=options.exact,
            tol=options.tol,
            time_limit=options.time_limit,
            progress=on_terminal(),
        )
        facts |= settings | _facts(result, training.data.lines)
        if options.plot is not None:
            with output.picture(options.plot) as ax:
                convexsvm.plot.path(result, against="C" if options.Cs else "lam", ax=ax)
        show(options, "", str(result))
        if result.breakpoints and not isinstance(result.solutions, tuple):
            show(
                options, "Rows count from 0. --json gives every breakpoint, with the file's lines."
            )
    return status.SUCCESS if result.status == "complete" else status.NOT_CERTIFIED


def _facts(result: Path, lines: Indices) -> dict[str, Any]:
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
