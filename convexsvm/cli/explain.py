"""`convexsvm explain`."""

import sys
from argparse import Namespace

from convexsvm.api import solve
from convexsvm.cli import data, output, problem, status
from convexsvm.common.parallel import on_terminal
from convexsvm.errors import NotSeparableError
from convexsvm.teaching.explain import explain
from convexsvm.teaching.rational import rational


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    problem.settle_flags(options)
    destination = None if options.output == "-" else options.output
    output.check_outputs([destination], [options.data])
    training = data.training(options)
    posed = problem.pose(options, training)
    settings = problem.settings(options, training, problem.strength(options, training))
    facts = training.facts() | settings
    if not options.json:
        is_document = destination is None and (options.latex or options.html)
        summary = [*training.summary(), problem.describe(settings), ""]
        print(*summary, sep="\n", file=sys.stderr if is_document else sys.stdout)
    try:
        solution = solve(
            posed,
            form=options.form,
            solver=options.solver,
            tol=options.tol,
            time_limit=options.time_limit,
            progress=on_terminal(),
        )
        fractions = rational(solution) if options.exact else None
    except NotSeparableError as error:
        # The error alone has no rows, and the witness is explained by them.
        explanation = explain(posed, convention=options.convention)
        outcome = status.INSEPARABLE
        facts |= problem.witness_facts(error, training)
    else:
        explanation = explain(fractions or solution, convention=options.convention)
        # `rational` pivots on to the optimum from any start, and verifies it.
        facts["status"] = "optimal" if options.exact else solution.status
        outcome = status.SUCCESS if facts["status"] == "optimal" else status.NOT_CERTIFIED
    formats = {name: getattr(explanation, name) for name in ("text", "latex", "html")}
    style = "latex" if options.latex else "html" if options.html else "text"
    with output.text_file(destination) as file:
        print(output.as_json(facts | formats) if options.json else formats[style], file=file)
    return outcome
