"""Measure the tables of the manual's page "Slack or hinge?".

python examples/slack_or_hinge/study.py --write      scikit-learn's data sets; rewrites the page
python examples/slack_or_hinge/study.py DATA_FOLDER  also two large sets from the benchmark's folder
python examples/slack_or_hinge/study.py --quick      a few rows of each, to see that it runs
"""

import argparse
import os
import platform
import re
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import scale

import convexsvm as cs

EXAMPLES = Path(__file__).resolve().parent.parent
PAGE = EXAMPLES.parent / "docs" / "slack-or-hinge.md"
SOLVERS = ["clarabel", "osqp", "scs", "highs"]
METHODS = ["hinge", "alpha", "dual", "native", "subgradient"]
LARGE_SETS = ["magic04", "a9a"]

Table = Iterator[list[str]]


def bundled(most_rows: int | None) -> dict[str, tuple[Any, Any]]:
    """scikit-learn's data sets, with their rows shuffled so that the first n are a sample."""
    cancer, malignant = datasets.load_breast_cancer(return_X_y=True)
    pixels, digit = datasets.load_digits(return_X_y=True)
    wine, grower = datasets.load_wine(return_X_y=True)
    sets = {
        "cancer": (scale(cancer), malignant),
        "cancer, unscaled": (cancer, malignant),
        "digits": (pixels / 16, digit % 2),
        "diabetes": datasets.load_diabetes(return_X_y=True),
        "wine": (scale(wine), grower),
    }
    for name, (X, y) in sets.items():
        rows = np.random.default_rng(0).permutation(len(y))[:most_rows]
        sets[name] = X[rows], y[rows]
    return sets


def large(folder: Path) -> dict[str, tuple[Any, Any]]:
    """Public data sets, as the benchmark prepares them."""
    sys.path.append(str(EXAMPLES / "benchmark"))
    import suites

    return {name: suites.load(suites.Case("linear", name, 1), folder) for name in LARGE_SETS}


def programs(sets: dict[str, Any]) -> Table:
    """What the solver gets from the slack form and from the hinge form."""
    cancer = sets["cancer"]
    problems = {
        "hinge loss": cs.SoftSVM(*cancer, C=1),
        "ℓ₁ penalty": cs.SoftSVM(*cancer, C=1, penalty="l1"),
        "with w ≥ 0": cs.SoftSVM(*cancer, C=1, constraints=lambda v: [v.w >= 0]),
        "squared hinge": cs.SoftSVM(*cancer, C=1, loss="squared_hinge"),
        "ν-SVM": cs.NuSVM(*cancer, nu=0.5),
        "regression (diabetes)": cs.RegressionSVM(*sets["diabetes"], C=100),
        "Crammer–Singer (wine)": cs.CrammerSinger(*sets["wine"], C=1),
    }
    yield ["problem", "slack, written", "hinge, written", "slack, sent", "hinge, sent", "same data"]
    for name, problem in problems.items():
        rows = cs.compare(problem, forms=["slack", "hinge"], solver="clarabel").rows
        written = [f"{row.n_variables}, {row.n_constraints}" for row in rows]
        sent = [f"{row.solver_variables}, {row.solver_constraints}" for row in rows]
        yield [name, *written, *sent, "yes" if rows[1].same_program_as else "no"]


def solvers(sets: dict[str, Any], limits: dict[str, Any]) -> Table:
    """Each solver's iterations, on each form."""
    yield ["data", "C", "form", *SOLVERS]
    for name, C in ("cancer", 1), ("cancer", 1000), ("cancer, unscaled", 1):
        problem = cs.SoftSVM(*sets[name], C=C)
        for form in "slack", "hinge", "dual":
            table = cs.compare(problem, forms=[form], solvers=SOLVERS, **limits | {"repeats": 1})
            yield [name, str(C), form, *(failure(row) or str(row.iterations) for row in table.rows)]


def methods(sets: dict[str, Any], limits: dict[str, Any]) -> Table:
    """The whole time of each method, as a multiple of the slack form's on Clarabel."""
    cases = [("digits", 400, "linear", 1), ("digits", 400, "linear", 1000)]
    cases += [("digits", None, "linear", 1), ("digits", 400, "RBF", 1)]
    cases += [(name, None, "linear", 1) for name in LARGE_SETS if name in sets]
    yield ["data", "rows", "kernel", "C", *METHODS]
    for name, n, kernel, C in cases:
        X, y = (part[:n] for part in sets[name])
        problem = cs.SoftSVM(X, y, C=C, kernel=cs.RBF(0.1) if kernel == "RBF" else "linear")
        slack, *others = cs.compare(problem, solver="clarabel", memory_mb=500, **limits).rows
        cells = [failure(row) or multiple(row, slack) for row in others]
        yield [name, str(len(y)), kernel, str(C), *cells]


def failure(row: cs.ComparisonRow) -> str | None:
    """Why the method did not reach the optimum, or None if it did."""
    if row.solution is None:
        return "too large" if "memory" in str(row.message) else "failed"
    if row.solution.status == "time_limit":
        return "out of time"
    return None if row.reached else "missed"


def multiple(row: cs.ComparisonRow, unit: cs.ComparisonRow) -> str:
    """One row's time over another's, to two digits."""
    if failure(unit):
        return "reached"  # There is no time to compare it with.
    return f"{float(f'{row.time / unit.time:.2g}'):g}"


def markdown(table: Table) -> str:
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def conditions(limits: dict[str, Any]) -> str:
    """The machine and the versions, in a sentence."""
    packages = ["cvxpy", "clarabel", "osqp", "scs", "highspy"]
    return (
        f"Each time is the median of {limits['repeats']} runs, with a limit of "
        f"{limits['time_limit']} s on each. The machine has {os.cpu_count()} {platform.machine()} "
        f"cores.\nThe versions are {', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def rewritten(page: str, parts: dict[str, str]) -> str:
    """The page with each part put between its two comments."""
    for name, text in parts.items():
        before, _, after = re.split(rf"<!-- (?:end of )?{name} -->", page)
        page = f"{before}<!-- {name} -->\n\n{text}\n\n<!-- end of {name} -->{after}"
    return page


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path, help="holds a9a.svm.xz and magic04.csv")
    purpose = parser.add_mutually_exclusive_group()
    purpose.add_argument("--write", action="store_true", help="put the tables in the manual")
    purpose.add_argument("--quick", action="store_true", help="use 40 rows, and a short time limit")
    options = parser.parse_args(arguments)
    sets = bundled(40 if options.quick else None)
    try:
        sets |= large(options.folder) if options.folder else {}
    except FileNotFoundError as error:
        parser.error(f"there is no file {error.filename}")
    repeats, seconds = (1, 0.1) if options.quick else (3, 10)
    limits = {"repeats": repeats, "time_limit": seconds}
    tables = programs(sets), solvers(sets, limits), methods(sets, limits)
    parts = {"conditions": conditions(limits)}
    for name, table in zip(("programs", "solvers", "methods"), tables, strict=True):
        parts[name] = markdown(table)
        print(parts[name], end="\n\n", flush=True)
    print(parts["conditions"])
    if options.write:
        PAGE.write_text(rewritten(PAGE.read_text(encoding="utf-8"), parts), encoding="utf-8")


if __name__ == "__main__":
    main()
