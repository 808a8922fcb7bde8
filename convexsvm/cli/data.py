"""Reading the DATA of a command, and saying what was read."""

import csv
import io
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from convexsvm.cli.arguments import DATASETS, READING
from convexsvm.cli.output import as_json, show
from convexsvm.display import counted
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.files.data.layout import Dataset, Layout, class_labels
from convexsvm.files.data.reader import name_of, read
from convexsvm.files.data.request import (
    FileFaultError,
    Remedy,
    Request,
    listed,
    on_lines,
    printable,
    quoted,
)
from convexsvm.files.data.text_table import csv_line
from convexsvm.files.models.file_model import find_scaling, scaled
from convexsvm.numerics.arrays import Floats, Indices, Matrix, is_dense


def split_list(values: list[str]) -> list[str]:
    """The entries of a flag that takes A,B and may be repeated. Quotes keep a comma in an entry."""
    return next(csv.reader([",".join(values)], skipinitialspace=True))


def reading_options(options: Namespace) -> dict[str, Any]:
    """The options of `read_data` that the flags give."""
    given: dict[str, Any] = {name: getattr(options, name, None) for name in READING}
    for name in ("classes", "na_values", "arrays"):
        if given[name] is not None:
            given[name] = split_list(given[name])
    if getattr(options, "kernel", None) == "precomputed":
        given["precomputed"] = True
    return {name: value for name, value in given.items() if value is not None}


def load(
    name: str, given: dict[str, Any], like: Layout | None = None, most: int | None = None
) -> Dataset:
    """Read a data file, or the bundled data set of that name if there is no such file.

    No remedy is proposed that would leave one class, or more than `most`.
    """
    request = Request(**given, like=like, flags=True)
    if name in DATASETS and not os.path.isfile(name):
        if request.task == "one_class" and like is None and not (request.label or request.ignore):
            request.label = -1
        return read(_bundled_file(name), request, most)
    if name != "-" and not os.path.exists(os.path.expanduser(name)):
        raise InputError(f"There is no file {name!r}. The bundled data are: {', '.join(DATASETS)}.")
    return read(name, request, most)


def load_advising(
    options: Namespace, given: dict[str, Any], like: Layout | None = None, most: int | None = None
) -> Dataset:
    """Read DATA. If flags would get past its faults, the error has the whole command as a note."""
    try:
        return load(options.data, given, like, most)
    except FileFaultError as fault:
        command = shlex.join(["convexsvm", *options.arguments, *_flags_for(fault.remedy, given)])
        if fault.remedy and _suits(fault.remedy, options) and command.isprintable():
            fault.add_note(f"This command can read the file, if its choices are yours:\n{command}")
        raise


def _flags_for(remedy: Remedy, given: dict[str, Any]) -> Iterator[str]:
    for name, value in remedy.items():
        flag = f"--{name.replace('_', '-')}"
        if name == "task":
            yield f"--{value}"
        elif name == "precomputed":
            yield from ("--kernel", name)
        elif name == "header":
            yield "--header" if value else "--no-header"
        elif not isinstance(value, tuple):
            yield from (flag, str(value))
        elif name in ("ignore", "categorical"):  # A name with a comma needs a flag to itself.
            names = [str(each) for each in value if each not in given.get(name, ())]
            for group in names if "," in "".join(names) else [",".join(names)]:
                yield from (flag, group)
        else:
            entries = csv_line([each for each in value if each not in given.get(name, ())])
            yield from [f"{flag}={entries}"] if entries.startswith("--") else (flag, entries)


def _suits(remedy: Remedy, options: Namespace) -> bool:
    """Whether a remedy that changes the problem goes with the command and its other flags."""
    typed = {argument.partition("=")[0] for argument in options.arguments}
    if "task" in remedy:
        of_classes = {"--hard", "--loss", "--penalty", "--multi-class", "--class-weight"}
        of_classes |= {"--classes", "--probability", "--scoring"}
        return options.command == "fit" and not typed & of_classes
    if "precomputed" in remedy:
        return options.command != "explore" and not typed & {"--kernel", "--scale", "--penalty"}
    return True


@dataclass(frozen=True)
class TrainingFile:
    """The training data, with their scaled rows."""

    name: str
    data: Dataset
    X: Matrix
    shift: Floats | None
    factor: Floats | None

    @property
    def classes(self) -> tuple[str, ...]:
        return self.data.layout.classes

    @cached_property
    def positions(self) -> Indices:
        """Each row's place among the classes."""
        return np.searchsorted(class_labels(self.data.layout), np.asarray(self.data.y))

    def named_rows(self) -> Any:
        names = self.data.feature_names
        distinct = names is not None and len(set(names)) == len(names)
        return pd.DataFrame(self.X, columns=names) if distinct and is_dense(self.X) else self.X

    def labels(self) -> NDArray[Any]:
        """As they were spelled, unless text would sort them otherwise."""
        spelled = sorted(self.classes) == list(self.classes)
        names = np.array(self.classes) if spelled else class_labels(self.data.layout)
        return names[self.positions]

    def fitted_labels(self) -> Any:
        """For an estimator. scikit-learn takes no fraction for a class, so those go by places."""
        y = self.data.y
        return self.positions if self.classes and y is not None and y.dtype.kind == "f" else y

    def facts(self) -> dict[str, Any]:
        classes = {}
        if self.classes:
            classes = {"classes": self.classes, "class_sizes": np.bincount(self.positions)}
        return {
            "task": self.data.layout.task,
            "n_samples": self.X.shape[0],
            "n_features": self.X.shape[1],
            "label": self.data.label_name,
            **classes,
            "notes": self.data.notes,
        }

    def summary(self) -> list[str]:
        n, d = self.X.shape
        label, layout = self.data.label_name, self.data.layout
        size = f"{counted(n, 'row')}, {counted(d, 'feature')}"
        source = "sparse rows"
        if layout.columns:
            source = "no label" if label is None else f"label: {printable(label)}"
            source += "" if layout.header else " (no header)"
        return [
            f"{printable(self.name)}: {size}, {source}",
            self._task(),
            *(f"note: {note}" for note in self.data.notes),
        ]

    def _task(self) -> str:
        y = self.data.y
        if self.data.layout.task == "one_class":
            return "one class" + ("" if y is None else ": the fit does not use the labels")
        assert y is not None
        if self.data.layout.task == "regression":
            span = f"from {y.min():.6g} to {y.max():.6g}"
            return f"regression: values {span}, with standard deviation {y.std():.6g}"
        sizes = np.bincount(self.positions)
        names = [f"{printable(name)} ({k:,})" for name, k in zip(self.classes, sizes, strict=True)]
        classes = " against ".join(names) if len(names) == 2 else listed(names, 10)
        return f"{len(names)} {'classes' if len(names) > 1 else 'class'}: {classes}"


def scaling(X: Matrix, options: Namespace) -> tuple[Floats | None, Floats | None, tuple[str, ...]]:
    """The shift and the factor that --scale gives these rows, and any notes."""
    kernel = getattr(options, "kernel", None)
    # A linear one-class model separates the rows from the origin.
    shift_matters = kernel == "poly" or (kernel == "linear" and options.task == "one_class")
    return find_scaling(X, options.scale, shift_matters=shift_matters)


def training(options: Namespace, *, least: int = 2, most: int | None = 2) -> TrainingFile:
    """Read and scale the data. A classifier's must have from `least` to `most` classes."""
    data = load_advising(options, reading_options(options), most=most)
    classes = [quoted(name) for name in data.layout.classes]
    if 0 < len(classes) < least:
        raise InputError(
            f"Training needs two classes, but every row has the label {classes[0]}. "
            f"Check {'--classes' if options.classes else '--label'}, or use fit --one-class."
        )
    if most is not None and len(classes) > most:
        raise InputError(f"Pick two classes with --classes A,B, from: {listed(classes, 20)}.")
    shift, factor, notes = scaling(data.X, options)
    data = replace(data, notes=data.notes + notes)
    return TrainingFile(name_of(options.data), data, scaled(data.X, shift, factor), shift, factor)


def _bundled_file(name: str) -> io.StringIO:
    """One of scikit-learn's data sets as an open CSV file, so that every option applies to it."""
    from sklearn import datasets

    if name == "diabetes":
        table = datasets.load_diabetes(as_frame=True, scaled=False).frame
    else:
        bundle = getattr(datasets, f"load_{name.replace('-', '_')}")(as_frame=True)
        table = bundle.data.assign(**{"class": bundle.target_names[bundle.target]})
    file = io.StringIO(table.to_csv(index=False))
    file.name = name
    return file


@contextmanager
def reporting(options: Namespace, training: TrainingFile) -> Iterator[dict[str, Any]]:
    """Say what was read. Yield the facts that --json prints at the end, for a command to add to."""
    facts = training.facts()
    show(options, *training.summary())
    try:
        yield facts
    except NotSeparableError as error:
        facts |= witness_facts(error, training)
        if options.json:
            print(as_json(facts))
        elif "witness" in facts:
            print(f"The classes' convex hulls meet: see {on_lines(facts['witness']['lines'])}.")
        raise
    if options.json:
        print(as_json(facts))


def witness_facts(error: NotSeparableError, training: TrainingFile) -> dict[str, Any]:
    """Gather what is reported of inseparable data: the margin's bound and the witness."""
    facts: dict[str, Any] = {"status": "inseparable", "margin_bound": error.margin_bound}
    if len(error.witness) == training.X.shape[0]:
        rows = np.flatnonzero(error.witness)
        facts["witness"] = {"lines": training.data.lines[rows], "weights": error.witness[rows]}
    return facts
