"""What `convexsvm fit` tells of a fitted model."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.cli import problem, quality
from convexsvm.cli.data import Training
from convexsvm.common.display import text_table
from convexsvm.files.data.cells import inert
from convexsvm.files.data.layout import Dataset
from convexsvm.files.data.request import printable
from convexsvm.files.models.file_model import FileModel
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.solution import Solution

_REMEDIES = {"Standardise the features": "--scale standard"}
_MOST_CLASSES = 30  # In the table of recalls.
# Tuning: a regression is held back by its C if its predictions spread over less than this share of
# the values' spread, and if its C is less than this share of the usual one.
_NEARLY_CONSTANT = 0.2
_SMALL_C = 0.05


def _problems(estimator: Any, training: Training) -> Iterator[tuple[list[Any], Indices, Solution]]:
    """Each problem's two classes, if any, its rows and its solution. None stands for the rest."""
    labels = np.unique(training.fitted_labels()).tolist() if training.classes else []
    names = dict(zip(labels, training.classes, strict=True))
    for solution, rows, classes in estimator._parts()[2]:
        yield [names.get(each) for each in classes or ()], rows, solution


def _solution_facts(solution: Solution) -> dict[str, Any]:
    levels = {
        name: getattr(solution, name) for name in ("rho", "epsilon") if hasattr(solution, name)
    }
    margin = {} if "epsilon" in levels else {"margin": solution.geometric_margin}
    return {
        "status": solution.status,
        "objective": solution.objective,
        "relative_gap": solution.certificate.relative_gap,
        **margin,
        **levels,
        "b": solution.b,
        "n_support": len(solution.support),
        "n_on_margin": len(solution.support.on_margin),
        "n_violators": len(solution.support.violators),
        "solver": solution.raw.solver,
        "solution_notes": solution.notes,
    }


def facts(
    model: FileModel, options: Namespace, training: Training, test: Dataset | None
) -> dict[str, Any]:
    """Gather what is reported of a fit, in the form that --json prints."""
    estimator = model.estimator
    if len(training.classes) <= 2:
        found = _solution_facts(estimator.solutions_[0])
    else:
        each = [
            {"classes": names, **_solution_facts(solution)}
            for names, _, solution in _problems(estimator, training)
        ]
        found = {
            "status": estimator.status_,
            "relative_gap": max(one["relative_gap"] for one in each),
            "n_support": len(estimator.support_),
            "multi_class": estimator.multi_class,
            "problems": each,
        }
    predicted = model.predict(training.data)
    measured = quality.measure(training.data, predicted)
    if training.classes:
        errors = measured["n_samples"] - measured["n_correct"]
        found |= {"n_errors": errors, "training_error": errors / measured["n_samples"]}
        found["by_class"] = measured["by_class"]
    else:
        found["training"] = measured
    if options.task == "regression":
        found["solution_notes"] += _on_small_C(estimator.C, predicted, options, training)
    if test is not None:
        found["test"] = quality.measure(test, model.predict(test)) | {"notes": test.notes}
    return found


def _on_small_C(
    C: float, predicted: Floats, options: Namespace, training: Training
) -> tuple[str, ...]:
    """A note if a regression is nearly constant because its C does not suit the values' units."""
    spread, usual = np.std(np.asarray(training.data.y)), problem.unit_of_C(options, training)
    if not (np.std(predicted) < _NEARLY_CONSTANT * spread and _SMALL_C * usual > C):
        return ()
    return (
        f"The model is nearly constant, because C = {C:.3g} is too small for the target's units: "
        f"the predictions have a standard deviation of {np.std(predicted):.3g}, and the values one "
        f"of {spread:.3g}. Try --C {float(f'{usual:.1g}'):g}, or let --cv 5 choose it.",
    )


def summary(facts: dict[str, Any]) -> list[str]:
    """Write the result of `facts` as lines of text."""
    n = facts["n_samples"]
    problems = facts.get("problems")
    rows = {"status": facts["status"]}
    if problems is None:
        rows["objective"] = f"{facts['objective']:.12g}"
        rows["relative gap"] = f"{facts['relative_gap']:.1e}"
        rows |= {
            name: f"{facts[name]:.6g}" for name in ("margin", "rho", "epsilon") if name in facts
        }
        if facts.get("margin") == np.inf:
            rows["margin"] = "none, since the model is constant"
    else:
        split = "one against one" if facts["multi_class"] == "ovo" else "one against the rest"
        proven = sum(one["status"] == "optimal" for one in problems)
        rows["binary problems"] = f"{len(problems):,}, {split}, of which {proven:,} are optimal"
        rows["objective"] = _span([one["objective"] for one in problems])
        rows["relative gap"] = f"{facts['relative_gap']:.1e} at most"
        shown = [name for name in ("margin", "rho") if name in problems[0]]
        rows |= {name: _span([one[name] for one in problems]) for name in shown}
    rows["support vectors"] = f"{facts['n_support']:,} of {n:,}"
    if "training" in facts:
        name, figures = quality.describe(facts["training"])
        rows[name if name == "outliers" else f"training {name}"] = figures
    else:
        rows["training error"] = f"{facts['training_error']:.2%} ({facts['n_errors']:,} of {n:,})"
    if cv := facts.get("cv"):
        name, figure = "cv score", f"{cv['scoring']} {cv['score']:.6g}"
        if "rmse" in cv:
            name, figure = "cv error", f"RMSE {cv['rmse']:.6g}"
        elif cv["scoring"] in ("accuracy", "weighted_accuracy"):
            weighted = ", with the class weights," * (cv["scoring"] != "accuracy")
            name, figure = "cv accuracy", f"{cv['score']:.2%}{weighted}"
        kind = {"groups": " of whole groups", "time_series": " in time order"}.get(cv["splits"], "")
        choice = f", the best of {len(cv['grid'])} settings" * (len(cv["grid"]) > 1)
        rows[name] = f"{figure} over {cv['folds']} folds{kind}{choice}"
    notes = _notes(problems or [facts])
    if "test" in facts:
        name, figures = quality.describe(facts["test"])
        rows[f"test {name}"] = figures
        notes += [f"note on the test file: {note}" for note in facts["test"]["notes"]]
    return [f"{name:<17}{value}" for name, value in rows.items()] + notes + _classes(facts)


def _classes(facts: dict[str, Any]) -> list[str]:
    """A table of each class's recall and precision: in training, in --cv and in --test."""
    if "by_class" not in facts:
        return []
    sources = {"training": facts} | {name: facts[name] for name in ("cv", "test") if name in facts}
    table = [["class", *(each for name in sources for each in (f"{name} recall", "precision"))]]
    for figures in zip(*(source["by_class"] for source in sources.values()), strict=True):
        shares = (each[name] for each in figures for name in ("recall", "precision"))
        cells = ("-" if np.isnan(share) else f"{share:.1%}" for share in shares)
        table.append([printable(figures[0]["label"]), *cells])
    lines = text_table("l" + "rr" * len(sources), table[: _MOST_CLASSES + 1])
    more = ["--json has the other classes."] * (len(table) > _MOST_CLASSES + 1)
    return ["", *lines, *more]


def _notes(problems: list[dict[str, Any]]) -> list[str]:
    """Each of the solutions' notes once, with the flags for its remedy."""
    counts = Counter(note for each in problems for note in each["solution_notes"])
    lines = []
    for note, count in counts.items():
        share = f" on {count:,} of the binary problems" if len(problems) > 1 else ""
        for remedy, flag in _REMEDIES.items():
            note = note.replace(remedy, f"{remedy} ({flag})")
        lines.append(f"note{share}: {note}")
    return lines


def _span(values: list[float]) -> str:
    return f"{min(values):.6g} to {max(values):.6g}"


def support_rows(estimator: Any, training: Training) -> Iterator[list[object]]:
    """The rows of --support. With several classes, a row is there once for each of its problems."""
    several = len(training.classes) > 2
    labels = _spelled_labels(training)
    yield [
        "line",
        "label",
        "alpha",
        "margin",
        "slack",
        "role",
        *(["negative", "positive"] if several else []),
    ]
    for names, rows, solution in _problems(estimator, training):
        roles = np.full(len(rows), "outside" if training.classes else "inside", dtype=object)
        roles[solution.support.on_margin] = "on_margin"
        roles[solution.support.violators] = "violator"
        sides = [inert(name or "") for name in names] * several
        columns = training.data.lines[rows], labels[rows], solution.alpha
        table = (each.tolist() for each in (*columns, solution.margins, solution.slack, roles))
        yield from ([*values, *sides] for values in zip(*table, strict=True))


def _spelled_labels(training: Training) -> NDArray[Any]:
    """Each row's label as a cell, which is empty if the file has none."""
    if training.classes:
        return np.array(list(map(inert, training.classes)), object)[training.positions]
    y = training.data.y
    cells = [""] * training.X.shape[0] if y is None else [inert(str(each)) for each in y.tolist()]
    return np.array(cells, object)
