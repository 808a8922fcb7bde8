"""From the text of the label column to classes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import DAYS, TIME, key, number, unit_of
from convexsvm.files.data.columns import Column
from convexsvm.files.data.layout import Layout, label_array
from convexsvm.files.data.request import (
    ColumnName,
    FileFaultError,
    Remedy,
    all_quoted,
    listed,
    on_lines,
    quoted,
)
from convexsvm.numerics.arrays import Mask

_LARGEST_EXACT = 2**53


def _value(cell: str, labels: Column) -> float | None:
    value = number(cell, labels.decimal)
    return value + 0.0 if value is not None and abs(value) < _LARGEST_EXACT else None


def _identity(cell: str, labels: Column, merge: bool) -> float | str:
    """What two spellings of one class have in common, where some labels may be text."""
    value = _value(cell, labels) if merge else None
    return key(cell, merge) if value is None else value


def _keys(labels: Column) -> list[Any]:
    """What identifies each distinct cell's class. Declared text keeps 1.1 apart from 1.10."""
    cells, merge = labels.cells.values, labels.request.merges
    values = [_value(cell, labels) for cell in cells]
    is_exact = labels.declared == "text" or (labels.declared and not merge)
    if None not in values and (len(set(values)) == len(values) or not is_exact):
        return values
    return [key(cell, merge) if is_exact else _identity(cell, labels, merge) for cell in cells]


def remove_placeholder(labels: Column, like: Layout) -> None:
    """Make a gap wherever a test file's cell only stands for an unknown label.

    That is the only word among numbers, or an unseen class that all the rows have.
    """
    cells = labels.cells.values
    stand_ins = []
    if like.task == "regression" or like.class_values is not None:
        stand_ins = [cell for cell in cells if unit_of(cell) is None]
    if like.classes and len(cells) == 1 and len(labels.lines) > 1:
        merge = like.merge or like.class_values is not None
        known = {*(like.class_values or (_identity(name, labels, merge) for name in like.classes))}
        stand_ins = [] if _identity(cells[0], labels, merge) in known else cells
    if len(stand_ins) == 1:
        labels.request.note(f"Took {quoted(stand_ins[0])} to stand for an unknown label.")
        labels.cells = labels.cells.respelled([None if c in stand_ins else c for c in cells])


def chosen_rows(labels: Column) -> Mask:
    """The rows of the classes that the user picked, and those with no label."""
    request, cells = labels.request, labels.cells.values
    present = _keys(labels)
    by_number = any(isinstance(each, float) for each in present)
    wanted = {
        _identity(name.strip(), labels, True)
        if by_number
        else key(name.strip(), request.merges): name
        for name in request.classes
    }
    absent = [name for each, name in wanted.items() if each not in present]
    if absent and request.like is None:
        raise InputError(
            f"There is no class {quoted(absent[0])}. Give {request.option('classes')} some of: "
            f"{all_quoted(sorted(cells))}."
        )
    chosen: Mask = labels.cells.per_row([each in wanted for each in present], True)
    if not chosen.all():
        request.note(f"Left out {counted(int((~chosen).sum()), 'row')} of other classes.")
    return chosen


def learn_classes(labels: Column, rival: ColumnName | None) -> tuple[NDArray[Any], dict[str, Any]]:
    """y, and the layout's fields that describe it. `rival` is a column that may be the label."""
    request, text = labels.request, labels.cells
    keys = _keys(labels)
    numeric = all(isinstance(each, float) for each in keys)
    spelled = labels.spellings(keys)
    y = label_array(keys if numeric else [spelled[each] for each in keys])[text.codes]
    if request.task == "one_class":  # The model never sees them, so nothing in them is a mistake.
        return y, {}
    order = sorted(spelled, key=lambda each: each if numeric else spelled[each])
    if labels.declared != "categories":
        _question_classes(labels, keys, rival)
    classes = tuple(spelled[each] for each in order)
    return y, {"classes": classes, "class_values": tuple(order) if numeric else None}


def _question_classes(labels: Column, keys: list[Any], rival: ColumnName | None) -> None:
    option, text = labels.request.option, labels.cells
    as_classes = option("categorical", labels.name)
    places = {each: place for place, each in enumerate(dict.fromkeys(keys))}
    positions = [places[each] for each in keys]
    counts = text.counts
    sizes = np.bincount(positions, counts)
    n, k = len(labels.lines), len(sizes)
    thin = k > 10 and (k > n / 2 or (k > 2 * math.sqrt(n) and np.median(sizes) < 10))
    if thin or (k > min(10, max(2, n / 2)) and any(type(c) is float and c % 1 for c in keys)):
        verdict, advice = "like row identifiers", "Name"
        remedy: Remedy = {"ignore": (labels.name,)}
        units = list(map(unit_of, text.values))
        if units[0] in (DAYS, TIME) and labels.request.label is None:  # They make a good feature.
            verdict, remedy = "like dates", {"label": -2}
        elif 4 * counts[[unit is None for unit in units]].sum() <= n:
            verdict, remedy = "continuous", {"task": "regression"}
            advice = f"To predict numbers, use {option('task', 'regression')}. Or name"
        raise FileFaultError(
            f"The label column, {labels.name!r}, looks {verdict}: it has {k:,} different values in "
            f"{n:,} rows, and a classifier needs classes. {advice} another column with "
            f"{option('label', rival)}, or keep these as classes with {as_classes}.",
            **(remedy if rival is None else {"label": rival}),
        )
    is_text = [number(cell, labels.decimal) is None for cell in text.values]
    if not labels.declared and 0 < counts[is_text].sum() <= n / 4:
        cell, lines = labels.first(is_text)
        raise FileFaultError(
            f"Line {lines[0]} has the label {quoted(cell)}, but nearly all labels are numbers. "
            f"Correct it, or take every label as text with {as_classes}.",
            categorical=(labels.name,),
        )
    for row in np.flatnonzero(text.per_row(sizes[positions] == 1, False)) if k > 2 else ():
        lone = f"{quoted(text.values[text.codes[row]])} (line {labels.lines[row]})"
        labels.request.note("Only one row has the label ", lone, ".")


def match_classes(labels: Column, like: Layout) -> NDArray[Any]:
    """y in the training file's terms. A label that training never saw stays as it is."""
    request, cells = labels.request, labels.cells.values
    keys: list[Any]
    known: dict[Any, Any]
    if like.class_values is None:
        keys = [_identity(cell, labels, like.merge) for cell in cells]
        known = {_identity(name, labels, like.merge): name for name in like.classes}
        pairs = zip(cells, keys, strict=True)
        entries = [cell if cell in like.classes else known.get(each, cell) for cell, each in pairs]
        for cell, entry in zip(cells, entries, strict=True):
            if cell != entry:
                merged = f"{quoted(cell)} = {quoted(entry)}"
                request.note("Merged labels with those of training: ", merged, ".")
    else:
        entries = keys = [_value(cell, labels) for cell in cells]
        known = dict.fromkeys(like.class_values)
        if None in keys:
            cell, lines = labels.first([each is None for each in keys])
            raise InputError(
                f"Line {lines[0]} has the label {quoted(cell)}, but the training labels are "
                f"numbers: {listed(like.classes)}. Correct it, or leave the labels out with "
                f"{request.option('ignore', labels.name)}."
            )
    if any(new := [each not in known for each in keys]):
        names = [quoted(cell) for cell, is_new in zip(cells, new, strict=True) if is_new]
        request.note(
            f"Training saw no label {listed(names)}, so no prediction can be right on "
            f"{on_lines(labels.first(new)[1])}."
        )
    return np.asarray(label_array(entries)[labels.cells.codes])
