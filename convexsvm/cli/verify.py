"""`convexsvm verify`."""

import math
import sys
from argparse import Namespace
from fractions import Fraction
from typing import Any

from convexsvm.cli import status
from convexsvm.cli.output import as_json
from convexsvm.errors import InputError
from convexsvm.proof.checker import MOST_WORK, TOLERANCE, Outcome
from convexsvm.proof.verification import Verification, checker_source, verify, verify_stream

_EXIT_STATUSES = {
    "optimal": status.SUCCESS,
    "inseparable": status.INSEPARABLE,
    "infeasible": status.INSEPARABLE,
    "bounds": status.NOT_CERTIFIED,
}


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
    if options.source == (options.file is not None):
        raise InputError("Give either a proof FILE or --source.")
    if options.source:
        if options.tol is not None or options.max_work is not None:
            raise InputError("--source takes no --tol or --max-work. Give them to the checker.")
        sys.stdout.write(checker_source())
        return status.SUCCESS
    tol = TOLERANCE if options.tol is None else options.tol
    max_work = MOST_WORK if options.max_work is None else options.max_work
    if options.file == "-":
        result = verify_stream(sys.stdin.buffer, "Standard input", None, tol, max_work)
    else:
        result = verify(options.file, tol=tol, max_work=max_work)
    verdict = max((part.verdict for part in result.parts), key=_EXIT_STATUSES.__getitem__)
    problems = [{"classes": part.classes, **_facts(part.verdict, part)} for part in result.parts]
    print(as_json({**_facts(verdict, result), "problems": problems}) if options.json else result)
    return _EXIT_STATUSES[verdict]


def _facts(verdict: str, result: Verification | Outcome) -> dict[str, Any]:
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
