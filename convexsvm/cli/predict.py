"""`convexsvm predict`."""

import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.cli import data, output, quality, status
from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import inert
from convexsvm.files.data.layout import Dataset, Layout, class_labels
from convexsvm.files.data.reader import name_of
from convexsvm.files.data.request import printable
from convexsvm.files.models.file_model import load_model


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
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
    facts = quality.measure(dataset, predicted)
    if destination is not None or not options.json:
        # If rows may be left out, their order no longer tells which is which.
        numbered = options.scores or options.missing == "drop" or "classes" in given
        shown = printable if destination is None and sys.stdout.isatty() else str
        rows = _rows(dataset, predictions, figures, numbered or not dataset._is_whole, shown)
        output.write_csv(destination, rows)
    if options.json:
        facts |= {"classes": model.layout.classes} if model.layout.classes else {}
        facts |= {"task": model.layout.task, "notes": dataset.notes, "lines": dataset.lines}
        facts["predictions"] = predictions
        print(output.as_json(facts | figures))
    else:
        sys.stdout.flush()
        summary = _summary(name_of(options.data), dataset, facts)
        print(*summary, sep="\n", file=sys.stderr if destination is None else sys.stdout)
    return status.SUCCESS


def _as_spelled(predicted: NDArray[Any], layout: Layout) -> list[Any]:
    """Classes as the training file spelled them. Other predictions stay numbers."""
    if not layout.classes:
        return list(predicted.tolist())
    return [layout.classes[place] for place in np.searchsorted(class_labels(layout), predicted)]


def _rows(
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


def _summary(name: str, dataset: Dataset, facts: dict[str, Any]) -> list[str]:
    outcome = "no labels"
    if dataset.y is not None or dataset.layout.task == "one_class":
        title, figures = quality.describe(facts)
        outcome = figures if dataset.layout.task == "regression" else f"{title} {figures}"
    notes = [f"note: {note}" for note in dataset.notes]
    return [f"{printable(name)}: {counted(facts['n_samples'], 'row')}, {outcome}", *notes]
