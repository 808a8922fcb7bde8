"""`convexsvm fit`."""

import time
from argparse import Namespace
from typing import Any

import numpy as np

import convexsvm
from convexsvm.cli import data, fit_results, output, problem, status
from convexsvm.cli.data import Training
from convexsvm.cli.report import reporting, show
from convexsvm.errors import InputError, NotSeparableError, evidence_of
from convexsvm.files.data.layout import Dataset, class_labels
from convexsvm.files.models.file_model import FileModel

_IN_THE_LAYOUT = (
    *("label", "ignore", "sample_weight", "groups", "categorical", "merge", "na_values"),
    *("index_base", "sheet", "arrays"),
)


def run(options: Namespace) -> int:
    """Run the command, and return its exit status."""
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
            facts |= _fit(fitted, options, training)
        except NotSeparableError as error:
            facts |= _prove(error, options, training)
            raise
        seconds = time.perf_counter() - began
        model = FileModel(fitted, training.data.layout, training.shift, training.factor)
        if options.output is not None:
            convexsvm.save(model, options.output)
        if options.support is not None:
            output.write_csv(options.support, fit_results.support_rows(fitted, training))
        description = problem.describe(facts)
        facts |= fit_results.facts(model, options, training, test) | {"seconds": seconds}
        show(options, description, "", *fit_results.summary(facts))
        if options.output is not None:
            show(options, f"The model is saved in {options.output}.")
        facts |= _prove(fitted, options, training)
    return status.SUCCESS if fitted.status_ == "optimal" else status.NOT_CERTIFIED


def _fit(estimator: Any, options: Namespace, training: Training) -> dict[str, Any]:
    """Fit the estimator. Returns the problem's settings, with what --cv found."""
    found: dict[str, Any] = {}
    if options.cv is not None:
        from convexsvm.cli.cross_validation import tune

        found = tune(estimator, options, training)
        options.probability = getattr(estimator, "probability", False)
    estimator.fit(training.X, training.fitted_labels(), training.data.sample_weight)
    return problem.settings(options, training, getattr(estimator, "C", None)) | found


def _prove(result: Any, options: Namespace, training: Training) -> dict[str, Any]:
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
    name_of: Any = _names(result, training).__getitem__ if training.classes else str
    write_proof(result, options.proof, name_of, notes + scaling)
    show(options, " ".join([f"The proof is saved in {options.proof}.", *notes]))
    return {"proof": {"file": options.proof, "notes": notes}}


def _names(result: Any, training: Training) -> dict[Any, Any]:
    """Each class's label in the data, by the label that it has in the result's problem."""
    labels = class_labels(training.data.layout).tolist()
    evidence = evidence_of(result)
    if evidence is not None and evidence.problem.classes.dtype == bool:  # One against the rest.
        return {
            False: "the rest",
            True: labels[training.positions[evidence.problem.signs.argmax()]],
        }
    return dict(zip(np.unique(training.fitted_labels()).tolist(), labels, strict=True))


def _test_data(options: Namespace, training: Training) -> Dataset:
    given = data.reading_options(options)
    given = {name: value for name, value in given.items() if name not in _IN_THE_LAYOUT}
    if options.task == "one_class":  # The other classes are what it is to detect.
        given.pop("classes", None)
    test = data.load(options.test, given, like=training.data.layout)
    if test.y is None and options.task != "one_class":
        message = f"--test needs labels for all the rows of {options.test!r}. Use predict."
        raise InputError(" ".join([message, *test.notes]))
    return test
