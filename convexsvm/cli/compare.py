"""`convexsvm compare`."""

from argparse import Namespace
from pathlib import Path

import convexsvm
from convexsvm.analysis.compare import Comparison, compare, record_of
from convexsvm.cli import data, output, problem, status
from convexsvm.cli.report import reporting, show
from convexsvm.common import checks
from convexsvm.common.parallel import stopwatch
from convexsvm.errors import InputError

_FORMATS = {".csv": Comparison.to_csv, ".md": Comparison.to_markdown, ".tex": Comparison.to_latex}


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    problem.settle_flags(options)
    checks.count("--repeats", options.repeats)
    _check_files(options)
    training = data.training(options)
    posed = problem.pose(options, training)
    has_c = options.nu is None or options.task == "regression"
    C = problem.strength(options, training) if has_c else None
    settings = problem.settings(options, training, C)
    program = options.mps and convexsvm.formulate(posed, options.forms[0].lower()).to_mps()
    with reporting(options, training) as facts:
        facts |= settings
        show(options, problem.describe(settings))
        with stopwatch(f"solving each form, for up to {options.time_limit:g} s"):
            comparison = compare(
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
        _write_files(options, comparison, program)
    return status.SUCCESS if comparison.agree else status.NOT_CERTIFIED


def _check_files(options: Namespace) -> None:
    """Refuse, before any work is done, what could not be written afterwards."""
    outputs = [options.output, options.mps, options.plot, options.plot_time]
    output.check_outputs(outputs, [options.data])
    output.check_plot(options.plot)
    output.check_plot(options.plot_time, "--plot-time")
    if options.output is not None and Path(options.output).suffix.lower() not in _FORMATS:
        raise InputError(f"-o needs a name that ends in {', '.join(_FORMATS)}.")
    if options.mps is not None and len(options.forms or ()) != 1:
        raise InputError("--mps writes one program. Name it, as in --forms slack.")


def _write_files(options: Namespace, comparison: Comparison, program: str | None) -> None:
    table = options.output and _FORMATS[Path(options.output).suffix.lower()](comparison)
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
