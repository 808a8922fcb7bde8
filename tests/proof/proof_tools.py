"""Writing, editing and checking proof files in tests."""

import hashlib
import math
import subprocess
import sys
from fractions import Fraction

import convexsvm as cs
from convexsvm.proof import checker
from convexsvm.proof.evidence import feasible_multipliers
from convexsvm.proof.writing import Statement


def proven(result, path, problem=None):
    cs.prove(result, path)
    return cs.verify(path, problem)


def by_hand(path, problem, coefficients=(), free=0, multipliers=(), monomials=(), repair=False):
    """Verify exact points that were worked out on paper, by their positions in the file.

    `free` is b, or a list of all the free variables. With `repair`, the multipliers are first made
    feasible as `prove` makes them.
    """
    multipliers = dict(enumerate(map(Fraction, multipliers)))
    statement = Statement.of(problem)
    if repair:
        multipliers = feasible_multipliers(statement.as_read()[0], multipliers, {})
    evidence = checker.Evidence(
        "bounds",
        -math.inf,
        multipliers=multipliers,
        coefficients=dict(enumerate(map(Fraction, coefficients))),
        free=dict(enumerate(map(Fraction, free if isinstance(free, list) else [free]))),
        monomials=[{j: e for j, e in enumerate(exponents) if e} for exponents in monomials],
    )
    path.write_bytes(statement.with_evidence([evidence]))
    return cs.verify(path, problem)


def holds(path):
    try:
        return cs.verify(path).holds
    except cs.InputError:
        return False


def edit(path, start, new, *, reseal=True):
    """Replace the first line that begins with `start`, and recompute the digest if asked."""
    *lines, digest = path.read_text().splitlines()
    lines[next(i for i, line in enumerate(lines) if line.startswith(start))] = new
    body = "\n".join([*lines, ""]).encode()
    digest = f"sha256 {hashlib.sha256(body).hexdigest()}" if reseal else digest
    path.write_bytes(body + f"{digest}\n".encode())


def run_script(*arguments, script=checker.__file__):
    command = [sys.executable, "-I", "-S", script, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60)
