"""`convexsvm fit` and `predict`. Each gathers facts, which are printed as JSON or as a summary."""

import sys
import time
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import convexsvm
from convexsvm.cli import data, output, problem
from convexsvm.cli.data import TrainingFile, reporting
from convexsvm.cli.main import NOT_CERTIFIED, SUCCESS
from convexsvm.cli.output import show
from convexsvm.display import counted, text_table
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.files.data.cells import inert
from convexsvm.files.data.layout import Dataset, Layout, class_labels
from convexsvm.files.data.reader import name_of
from convexsvm.files.data.request import listed, printable
from convexsvm.files.models.file_model import FileModel, load_model, r_squared
from convexsvm.numerics.arrays import Floats, Indices
from convexsvm.pipeline.solution import Solution

_IN_THE_LAYOUT = (
    *("label", "ignore", "sample_weight", "groups", "categorical", "merge", "na_values"),
    *("index_base", "sheet", "arrays"),
)
_MOST_CLASSES = 30  # In the table of recalls.
# Tuning: a regression is held back by its C if its predictions spread over less than this share of
# the values' spread, and if its C is less than this share of the usual one.
_NEARLY_CONSTANT = 0.2
_SMALL_C = 0.05


def fit(options: Namespace) -> int:
    """Train a model, save what was asked for, and report on it."""
    problem.settle_flags(options)
    outputs = [options.output, options.support, options.proof]
    output.check_outputs(outputs, [options.data, options.test])
    training = data.training(options, most=None)
    if options.proof is not None:
        from convexsvm.proof.statement import refuse_too_many_rows

        refuse_too_many_rows(training.X)
    test = None if options.test is None else _test_data(options, training)
    fitted = problem.estimator(options, training)
    with reporting(options, training) as facts:
        began = time.perf_counter()
        try:
            facts |= _train(fitted, options, training)
        except NotSeparableError as error:
            facts |= _prove(error, options, training)
            raise
        seconds = time.perf_counter() - began
        model = FileModel(fitted, training.data.layout, training.shift, training.factor)
        if options.output is not None:
            convexsvm.save(model, options.output)
        if options.support is not None:
            output.write_csv(options.support, support_rows(fitted, training))
        description = problem.describe(facts)
        facts |= _fit_facts(model, options, training, test) | {"seconds": seconds}
        show(options, description, "", *_fit_summary(facts))
        if options.output is not None:
            show(options, f"The model is saved in {options.output}.")
        facts |= _prove(fitted, options, training)
    return SUCCESS if fitted.status_ == "optimal" else NOT_CERTIFIED


def _train(estimator: Any, options: Namespace, training: TrainingFile) -> dict[str, Any]:
    """Fit the estimator. Returns the problem's settings, with what --cv found."""
    found: dict[str, Any] = {}
    if options.cv is not None:
        from convexsvm.cli.cross_validation import tune

        found = tune(estimator, options, training)
        options.probability = getattr(estimator, "probability", False)
    estimator.fit(training.X, training.fitted_labels(), training.data.sample_weight)
    return problem.settings(options, training, getattr(estimator, "C", None)) | found


def _prove(result: Any, options: Namespace, training: TrainingFile) -> dict[str, Any]:
    """Write the file of --proof, if one is asked for. Say what it covers, and return that too."""
    if options.proof is None:
        return {}
    from convexsvm.proof.writing import write_proof

    notes, scaling = [], []
    if training.shift is not None and training.factor is not None:
        notes.append(f"It is about the rows after --scale {options.scale}, as they were rounded.")
        scaling = [
            "Each row is (x - shift) * factor, where x is the row that was read.",
            f"shift: {training.shift.tolist()}",
            f"factor: {training.factor.tolist()}",
        ]
    if options.cv is not None:
        notes.append("It covers the final fit, and not the choice that --cv made.")
    if isinstance(result, NotSeparableError) and len(training.classes) > 2:
        notes.append("It covers the one binary problem that was found to be inseparable.")
    spell: Any = _names(result, training).__getitem__ if training.classes else str
    write_proof(result, options.proof, spell, notes + scaling)
    show(options, " ".join([f"The proof is saved in {options.proof}.", *notes]))
    return {"proof": {"file": options.proof, "notes": notes}}


def _names(result: Any, training: TrainingFile) -> dict[Any, Any]:
    """Each class's label in the data, by the label that it has in the result's problem."""
    labels = class_labels(training.data.layout).tolist()
    evidence = result._evidence if isinstance(result, NotSeparableError) else None
    if evidence is not None and evidence.problem.classes.dtype == bool:  # One against the rest.
        positive = training.positions[evidence.problem.signs.argmax()]
        return {False: "the rest", True: labels[positive]}
    return dict(zip(np.unique(training.fitted_labels()).tolist(), labels, strict=True))


def _test_data(options: Namespace, training: TrainingFile) -> Dataset:
    given = data.reading_options(options)
    given = {name: value for name, value in given.items() if name not in _IN_THE_LAYOUT}
    if options.task == "one_class":  # The other classes are what it is to detect.
        given.pop("classes", None)
    test = data.load(options.test, given, like=training.data.layout)
    if test.y is None and options.task != "one_class":
        message = f"--test needs labels for all the rows of {options.test!r}. Use predict."
        raise InputError(" ".join([message, *test.notes]))
    return test


def _problems(
    estimator: Any, training: TrainingFile
) -> Iterator[tuple[list[Any], Indices, Solution]]:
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


def _fit_facts(
    model: FileModel, options: Namespace, training: TrainingFile, test: Dataset | None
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
    measured = _measure(training.data, predicted)
    if training.classes:
        errors = measured["n_samples"] - measured["n_correct"]
        found |= {"n_errors": errors, "training_error": errors / measured["n_samples"]}
        found["by_class"] = measured["by_class"]
    else:
        found["training"] = measured
    if options.task == "regression":
        found["solution_notes"] += _on_small_C(estimator.C, predicted, options, training)
    if test is not None:
        found["test"] = _measure(test, model.predict(test)) | {"notes": test.notes}
    return found


def _on_small_C(
    C: float, predicted: Floats, options: Namespace, training: TrainingFile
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


def _fit_summary(facts: dict[str, Any]) -> list[str]:
    """Write the result of `_fit_facts` as lines of text."""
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
        name, figures = _described(facts["training"])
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
        name, figures = _described(facts["test"])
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
        remedy = "Standardise the features"
        lines.append(f"note{share}: {note}".replace(remedy, f"{remedy} (--scale standard)"))
    return lines


def _span(values: list[float]) -> str:
    return f"{min(values):.6g} to {max(values):.6g}"


def support_rows(estimator: Any, training: TrainingFile) -> Iterator[list[object]]:
    """The rows of --support. With several classes, a row is there once for each of its problems."""
    several = len(training.classes) > 2
    labels = _spelled_labels(training)
    titles = ["line", "label", "alpha", "margin", "slack", "role"]
    yield [*titles, *["negative", "positive"] * several]
    for names, rows, solution in _problems(estimator, training):
        roles = np.full(len(rows), "outside" if training.classes else "inside", dtype=object)
        roles[solution.support.on_margin] = "on_margin"
        roles[solution.support.violators] = "violator"
        sides = [inert(name or "") for name in names] * several
        columns = training.data.lines[rows], labels[rows], solution.alpha
        table = (each.tolist() for each in (*columns, solution.margins, solution.slack, roles))
        yield from ([*values, *sides] for values in zip(*table, strict=True))


def _spelled_labels(training: TrainingFile) -> NDArray[Any]:
    """Each row's label as a cell, which is empty if the file has none."""
    if training.classes:
        return np.array(list(map(inert, training.classes)), object)[training.positions]
    y = training.data.y
    cells = [""] * training.X.shape[0] if y is None else [inert(str(each)) for each in y.tolist()]
    return np.array(cells, object)


# Predicting


def predict(options: Namespace) -> None:
    """Write a saved model's predictions, and a summary of them."""
    destination = None if options.output == "-" else options.output
    output.check_outputs([destination], [options.model, options.data])
    if options.model == "-":
        raise InputError("MODEL must be a file. Only DATA can come from standard input.")
    model = load_model(options.model)
    if model.estimator.status_ != "optimal":
        warnings.warn(
            f"The model is not certified: its status is {model.estimator.status_!r}.", stacklevel=1
        )
    if options.scores and model.layout.task == "regression":
        raise InputError(
            "A regression model has no scores but its predictions. Leave out --scores."
        )
    given = data.reading_options(options)
    dataset = data.load_advising(options, given, like=model.layout)
    predicted = model.predict(dataset)
    predictions = _as_spelled(predicted, model.layout)
    scores = model.decision_function(dataset) if options.scores else None
    has_probabilities = options.scores and hasattr(model.estimator, "predict_proba")
    probabilities = model.predict_proba(dataset) if has_probabilities else None
    figures = {"scores": scores, "probabilities": probabilities}
    figures = {name: table for name, table in figures.items() if table is not None}
    facts = _measure(dataset, predicted)
    if destination is not None or not options.json:
        # If rows may be left out, their order no longer tells which is which.
        numbered = options.scores or options.missing == "drop" or "classes" in given
        shown = printable if destination is None and sys.stdout.isatty() else str
        rows = _prediction_rows(
            dataset, predictions, figures, numbered or not dataset._is_whole, shown
        )
        output.write_csv(destination, rows)
    if options.json:
        facts |= {"classes": model.layout.classes} if model.layout.classes else {}
        facts |= {"task": model.layout.task, "notes": dataset.notes, "lines": dataset.lines}
        facts["predictions"] = predictions
        print(output.as_json(facts | figures))
    else:
        sys.stdout.flush()
        summary = _predict_summary(name_of(options.data), dataset, facts)
        print(*summary, sep="\n", file=sys.stderr if destination is None else sys.stdout)


def _as_spelled(predicted: NDArray[Any], layout: Layout) -> list[Any]:
    """Classes as the training file spelled them. Other predictions stay numbers."""
    if not layout.classes:
        return list(predicted.tolist())
    return [layout.classes[place] for place in np.searchsorted(class_labels(layout), predicted)]


def _prediction_rows(
    dataset: Dataset,
    predictions: list[Any],
    figures: dict[str, Any],
    numbered: bool,
    shown: Callable[[str], str],
) -> Iterator[list[object]]:
    """`figures` are any scores and probabilities, and `shown` spells a class for the output."""
    classes = dataset.layout.classes
    as_text = {name: inert(shown(name)) for name in classes}
    cells = [as_text.get(each, each) for each in predictions]
    if not numbered:
        yield from ([cell] for cell in cells)
        return
    titles = ["line", "prediction"]
    for name, values in figures.items():
        word = "score" if name == "scores" else "probability"
        titles += [word] if values.ndim == 1 else [f"{word} {shown(each)}" for each in classes]
    yield list(titles)
    table = np.column_stack([np.empty((len(cells), 0)), *figures.values()])
    for line, cell, values in zip(dataset.lines.tolist(), cells, table, strict=True):
        yield [line, cell, *values.tolist()]


def _predict_summary(name: str, dataset: Dataset, facts: dict[str, Any]) -> list[str]:
    outcome = "no labels"
    if dataset.y is not None or dataset.layout.task == "one_class":
        title, figures = _described(facts)
        outcome = figures if dataset.layout.task == "regression" else f"{title} {figures}"
    notes = [f"note: {note}" for note in dataset.notes]
    return [f"{printable(name)}: {counted(facts['n_samples'], 'row')}, {outcome}", *notes]


# How predictions compare with a file's labels


def _measure(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    """The figures that suit the data's task. Those that need labels are None without them."""
    measures = {"classification": _accuracy, "regression": _errors, "one_class": _outliers}
    return {"n_samples": len(predicted), **measures[dataset.layout.task](dataset, predicted)}


def _accuracy(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    if dataset.y is None:
        return {"accuracy": None, "n_correct": None, "by_class": None}
    right = predicted == dataset.y
    classes = by_class(dataset.layout, dataset.y, predicted)
    return {"accuracy": float(right.mean()), "n_correct": int(right.sum()), "by_class": classes}


def by_class(layout: Layout, y: NDArray[Any], predicted: NDArray[Any]) -> list[dict[str, Any]]:
    """Each class's recall and precision. Each is NaN where it would be 0 out of 0."""
    figures = []
    for name, label in zip(layout.classes, class_labels(layout), strict=True):
        own, claimed = y == label, predicted == label
        size, n_claimed, found = (int(each.sum()) for each in (own, claimed, own & claimed))
        shares = {"recall": found / (size or np.nan), "precision": found / (n_claimed or np.nan)}
        figures.append({"label": name, "n_samples": size, **shares})
    return figures


def _errors(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    if (z := dataset.y) is None:
        return {"rmse": None, "mae": None, "r2": None}
    errors = np.abs(z - predicted)
    return {
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": errors.mean(),
        "r2": r_squared(z, predicted),
    }


def _outliers(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    """No label is taken to mean an outlier, since files differ in that. Each gets its count."""
    outlying, y = predicted < 0, dataset.y
    if y is None:
        return {"n_outliers": int(outlying.sum()), "by_label": None}
    labels, places, sizes = np.unique(y, return_inverse=True, return_counts=True)
    counts = np.bincount(places[outlying], minlength=len(labels))
    by_label = [
        {"label": str(label), "n_samples": size, "n_outliers": count}
        for label, size, count in zip(labels.tolist(), sizes, counts, strict=True)
    ]
    return {"n_outliers": int(outlying.sum()), "by_label": by_label}


def _described(facts: dict[str, Any]) -> tuple[str, str]:
    """What the result of `_measure` is called, and its figures as text."""
    if "accuracy" in facts:
        counts = f"{facts['n_correct']:,} of {facts['n_samples']:,}"
        return "accuracy", f"{facts['accuracy']:.3%} ({counts})"
    if "rmse" in facts:
        r2 = "undefined" if np.isnan(facts["r2"]) else f"{facts['r2']:.4f}"
        return "error", f"RMSE {facts['rmse']:.6g}, MAE {facts['mae']:.6g}, R² {r2}"
    text = f"{facts['n_outliers'] / facts['n_samples']:.2%} ({_count(facts)})"
    each = [f"{printable(one['label'])} ({_count(one)})" for one in facts["by_label"] or ()]
    return "outliers", text + (f", by label: {listed(each)}" if len(each) > 1 else "")


def _count(facts: dict[str, Any]) -> str:
    return f"{facts['n_outliers']:,} of {facts['n_samples']:,}"
