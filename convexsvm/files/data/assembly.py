"""From typed columns to a `Dataset`: which rows stay, their classes, and their features."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from convexsvm.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import DAYS, TIME, key, number, unit_of
from convexsvm.files.data.columns import Column
from convexsvm.files.data.layout import Dataset, Layout, label_array
from convexsvm.files.data.request import (
    ColumnName,
    FileFaultError,
    Remedy,
    Request,
    all_quoted,
    in_each,
    listed,
    on_lines,
    quoted,
)
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense

_LABEL_NAMES = ("label", "labels", "class", "classes", "target", "outcome", "diagnosis")
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|index|row|key|no|nr))\W*$|[a-z]I[dD]$|^Unnamed: \d")
# The start of a date, a time, an amount or a measurement such as 120/80 or 170g.
_MEASURE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? \w+ \d{4}\b|\d+([/:°.']|[a-z]$)|[$€£¥]")


def assemble(
    by_place: dict[int, Column], request: Request, is_label_sure: bool = True, **fields: Any
) -> Dataset:
    """The data in these columns. A training file's layout also gets these `fields`."""
    columns, like = list(by_place.values()), request.like
    features = [column for column in columns if column.role == "feature"]
    others = {column.role: column for column in columns}
    labels = others.get("label")
    if like is not None and labels is not None and labels.gaps.all():
        labels = None
    rival = None if is_label_sure else _possible_label(features, labels)
    keep, gaps = _kept_rows([each for each in columns if each.role != "label"], labels, request)
    for column in () if keep.all() else columns:
        column.cells, column.lines = column.cells[keep], column.lines[keep]
    y, of_labels = _labels(labels, rival) if labels else (None, {})
    in_each(features if like is None else (), _learn)
    X, lines = _stacked(features), features[0].lines
    # A LIBSVM file can have millions of features, whose means are stored only if they are needed.
    has_means = like is None and ("columns" in fields or request.policy == "mean")
    given = ("task", "na_values", "encoding", "sheet", "arrays")
    layout = like or Layout(
        n_features=X.shape[1],
        categories=tuple((at, each.categories) for at, each in by_place.items() if each.categories),
        means=tuple(column_means(X).tolist()) if has_means else None,
        fill_missing=request.policy == "mean",
        drop_missing=request.policy == "drop",
        merge=bool(request.merge),
        skip=int(request.skip),
        **{name: getattr(request, name) for name in given} | of_labels | fields,
    )
    filled = _fill(X, layout, lines[gaps[keep]], request) if (gaps & keep).any() else None
    weights, groups = _weights(others.get("sample_weight")), _groups(others.get("groups"))
    return Dataset(X, y, lines, request.notes, layout, weights, groups, filled, bool(keep.all()))


def _kept_rows(columns: list[Column], labels: Column | None, request: Request) -> tuple[Mask, Mask]:
    """The rows to use, and the rows that have a gap in one of these columns."""
    option, lines = request.option, columns[0].lines
    holes = {column: gaps for column in columns if (gaps := column.gaps).any()}
    gaps = np.logical_or.reduce([np.zeros(len(lines), bool), *holes.values()])
    advice = _advice_on_empty(holes, len(columns), request) if request.like is None else ""
    keep = _rows_of_classes(labels, request) if request.classes else np.ones(len(lines), bool)
    # A test row needs no label to get its prediction, unless the user asks to drop such rows.
    needs_labels = request.like is None or request.missing == "drop"
    unlabelled = keep & labels.gaps if labels and needs_labels else np.zeros_like(keep)
    incomplete = unlabelled | (keep & gaps)
    if request.policy == "error" and incomplete.any():
        rows, shown = np.flatnonzero(incomplete), []
        for row in rows[:5]:
            names = [_gap_name(column, row) for column in holes if holes[column][row]]
            shown.append(
                f"line {lines[row]} ({listed(['the label'] * int(unlabelled[row]) + names, 2)})"
            )
        can_fill = (keep & gaps).any() and (request.like is None or request.like.means)
        raise FileFaultError(
            f"Values are missing in {counted(len(rows), 'row')}: {listed([*shown, *rows[5:]])}. "
            f"Use {option('missing', 'mean')} to fill in the training means, or "
            f"{option('missing', 'drop')} to leave those rows out. If a cell such as NA is a real "
            f"value, list the true markers with {option('na_values')}.{advice}",
            missing="mean" if can_fill else "drop",
        )
    drops = request.policy == "drop"
    if (dropped := incomplete if drops else unlabelled).any():
        count, cause = counted(int(dropped.sum()), "row"), "missing values" if drops else "no label"
        request.note(f"Dropped {count} with {cause}: {on_lines(lines[dropped])}.{advice * drops}")
    if not (keep & ~dropped).any():
        raise InputError(
            f"No row is left: each has a missing value, or is of another class.{advice}"
        )
    return keep & ~dropped, gaps


def _gap_name(column: Column, row: int) -> str:
    if not column.is_sparse:
        return column.title
    entries = column.cells[[row]]
    return f"index {int(column.name) + entries.indices[np.isnan(entries.data)][0]}"


def _advice_on_empty(holes: dict[Column, Mask], n_columns: int, request: Request) -> str:
    """Refuse an empty feature, and advise on those that are empty in most rows."""
    shares = {column: gaps.mean() for column, gaps in holes.items() if column.role == "feature"}
    in_each([column for column, share in shares.items() if share == 1], _learn)
    mostly_empty = [f"{each.title} ({share:.0%})" for each, share in shares.items() if share > 0.5]
    if not 0 < len(mostly_empty) < n_columns:
        return ""
    return (
        f" Most rows are empty in {listed(mostly_empty)}. Fill in such a column or leave it out "
        f"with {request.option('ignore')}, rather than drop those rows."
    )


def _weights(column: Column | None) -> Floats | None:
    if column is not None and not (valid := column.cells >= 0).all():
        raise InputError(
            f"The weights in {column.title} must be numbers, 0 or more, but are not on "
            f"{on_lines(column.lines[~valid])}."
        )
    return None if column is None else np.array(column.cells)


def _groups(column: Column | None) -> Indices | None:
    if column is None:
        return None
    if (gaps := column.gaps).any():
        raise InputError(f"The {column.title} gives no group on {on_lines(column.lines[gaps])}.")
    keys = [key(cell, bool(column.request.merge)) for cell in column.cells.values]
    return np.asarray(pd.factorize(column.cells.respelled(keys).codes)[0])


# The labels


def _possible_label(features: list[Column], labels: Column | None) -> ColumnName | None:
    """A feature that may be the true label, where the user has named none."""
    request = features[0].request
    named = [column for column in features if key(str(column.name)) in _LABEL_NAMES]
    doubted = named[:1] if labels and key(str(labels.name)) not in _LABEL_NAMES else []
    if labels is None and len(features) > 1 and features[-1].has_few_values:
        doubted = features[-1:]
    for column in doubted:
        option = request.option("label", column.name)
        request.note(f"The {column.title} is a feature. If it is a label, name it with {option}.")
    if isinstance(features[0].name, int):  # A file with no header often has the label first.
        return next((each.name for each in features[:2] if 2 <= each.n_values <= 3), None)
    return next((each.name for each in named if each.has_few_values), None)


def _class_keys(labels: Column) -> list[Any]:
    """What identifies each distinct cell's class. Declared text keeps 1.1 apart from 1.10."""
    cells, merge = labels.cells.values, bool(labels.request.merge)
    values = [labels.class_key(cell, True) for cell in cells]
    is_exact = labels.declared == "text" or (labels.declared and not merge)
    if all(isinstance(each, float) for each in values) and not (
        is_exact and len(set(values)) < len(values)
    ):
        return values
    return [key(cell, merge) if is_exact else labels.class_key(cell, merge) for cell in cells]


def _rows_of_classes(labels: Column | None, request: Request) -> Mask:
    """The rows whose label is missing, or is one of the classes that the user picks."""
    if labels is None:
        raise InputError(f"It has no labels for {request.option('classes')} to pick by.")
    present, wanted = _class_keys(labels), set()
    by_number = any(isinstance(each, float) for each in present)
    for name in map(str.strip, request.classes):
        each = labels.class_key(name, True) if by_number else key(name, bool(request.merge))
        wanted.add(each)
        if each not in present and request.like is None:
            raise InputError(
                f"There is no class {quoted(name)}. Give {request.option('classes')} some of: "
                f"{all_quoted(sorted(labels.cells.values))}."
            )
    chosen: Mask = labels.cells.per_row([each in wanted for each in present], True)
    if not chosen.all():
        request.note(f"Left out {counted(int((~chosen).sum()), 'row')} of other classes.")
    return chosen


def _labels(labels: Column, rival: ColumnName | None) -> tuple[NDArray[Any] | None, dict[str, Any]]:
    """y, and the fields of a new layout that describe it."""
    request = labels.request
    if (gaps := labels.gaps).any():  # Only a test file keeps such rows.
        request.note(
            f"The label is missing on {on_lines(labels.lines[gaps])}, so no label is used. To "
            f"score the other rows, use {request.option('missing', 'drop')}."
        )
        return None, {}
    if request.task == "regression":
        if labels.is_text:
            raise InputError(
                f"Regression needs numbers in the label column, {labels.name!r}. Take it out of "
                f"{request.option('categorical')}."
            )
        return np.array(labels.cells), {}
    if request.like is not None and request.task == "classification":
        return label_array(_as_trained(labels, request.like)).take(labels.cells.codes), {}
    keys = _class_keys(labels)
    spelled, numeric = _spellings(labels, keys), all(isinstance(each, float) for each in keys)
    y = label_array(keys if numeric else [spelled[each] for each in keys]).take(labels.cells.codes)
    if request.task == "one_class":  # The model never sees them, so nothing in them is a mistake.
        return y, {}
    if labels.declared != "categories":
        _question_classes(labels, keys, rival)
    order = sorted(spelled, key=lambda each: each if numeric else spelled[each])
    classes = tuple(spelled[each] for each in order)
    return y, {"classes": classes, "class_values": tuple(order) if numeric else None}


def _question_classes(labels: Column, keys: list[Any], rival: ColumnName | None) -> None:
    """Refuse labels that are too many to be classes, or that are numbers with a slip among them."""
    option, text = labels.request.option, labels.cells
    as_classes = option("categorical", labels.name)
    n, k = len(labels.lines), len(set(keys))
    is_thin = k > 10 and (k > n / 2 or (k > 2 * math.sqrt(n) and np.median(text.counts) < 10))
    if is_thin or (k > min(10, max(2, n / 2)) and any(type(c) is float and c % 1 for c in keys)):
        verdict, advice = "like row identifiers", "Name"
        remedy: Remedy = {"ignore": (labels.name,)}
        units = list(map(unit_of, text.values))
        if units[0] in (DAYS, TIME) and labels.request.label is None:  # They make a good feature.
            verdict, remedy = "like dates", {"label": -2}
        elif 4 * text.counts[[unit is None for unit in units]].sum() <= n:
            verdict, remedy = "continuous", {"task": "regression"}
            advice = f"To predict numbers, use {option('task', 'regression')}. Or name"
        raise FileFaultError(
            f"The label column, {labels.name!r}, looks {verdict}: it has {k:,} different values in "
            f"{n:,} rows, and a classifier needs classes. {advice} another column with "
            f"{option('label', rival)}, or keep these as classes with {as_classes}.",
            **(remedy if rival is None else {"label": rival}),
        )
    is_word = [number(cell, labels.decimal) is None for cell in text.values]
    are_mixed = not labels.declared and len(set(is_word)) == 2
    if are_mixed and text.counts[is_word].sum() <= n / 4:
        cell, lines = labels.first(is_word)
        raise FileFaultError(
            f"Line {lines[0]} has the label {quoted(cell)}, but nearly all labels are numbers. "
            f"Correct it, or take every label as text with {as_classes}.",
            categorical=(labels.name,),
        )


def _as_trained(labels: Column, like: Layout) -> list[Any]:
    """Each distinct cell in training's terms. One that training never saw stays as it is."""
    request, cells = labels.request, labels.cells.values
    trained: tuple[Any, ...] = like.class_values or like.classes
    entries: list[Any] = [labels.class_key(c, like.merge or bool(like.class_values)) for c in cells]
    if like.class_values is None:
        known = {labels.class_key(name, like.merge): name for name in like.classes}
        pairs = zip(cells, entries, strict=True)
        entries = [cell if cell in like.classes else known.get(each, cell) for cell, each in pairs]
        for cell, entry in zip(cells, entries, strict=True):
            if cell != entry:
                request.note("Merged spellings: ", f"{quoted(entry)} = {quoted(cell)}", ".")
    elif any(is_word := [isinstance(each, str) for each in entries]):
        cell, lines = labels.first(is_word)
        raise InputError(
            f"Line {lines[0]} has the label {quoted(cell)}, but the training labels are numbers: "
            f"{listed(like.classes)}. Correct it, or use {request.option('ignore', labels.name)}."
        )
    if any(is_new := [each not in trained for each in entries]):
        names = all_quoted(cell for cell, new in zip(cells, is_new, strict=True) if new)
        lines = labels.first(is_new)[1]
        request.note(
            f"Training saw no label {names}, so no prediction is right on {on_lines(lines)}."
        )
    return entries


def _spellings(column: Column, keys: list[Any]) -> dict[Any, str]:
    """The commonest spelling for each key of the distinct cells. Notes those that it merges."""
    request, text = column.request, column.cells
    if len(set(keys)) == len(keys):
        return dict(zip(keys, text.values, strict=True))
    groups: dict[Any, list[str]] = {}
    for place in sorted(pd.unique(text.codes[text.codes >= 0]), key=lambda at: -text.counts[at]):
        groups.setdefault(keys[place], []).append(text.values[place])
    for each, group in groups.items():
        if len(group) > 1:
            can_part = isinstance(each, str) and bool(request.merge)
            advice = f" {request.option('merge', False)} keeps them apart." * can_part
            merged = " = ".join(map(quoted, group[:5]))
            request.note("Merged spellings: ", f"{merged} in {column.title}", f".{advice}")
    return {each: group[0] for each, group in groups.items()}


# The features


def _learn(column: Column) -> None:
    """Question a training feature, and find its categories if it is text."""
    request = column.request
    if column.is_sparse:
        return
    if column.gaps.all():
        raise column.useless(f"Every value is missing in {column.title}.")
    if column.is_text:
        _question_text(column)
        keys = [key(cell, bool(request.merge)) for cell in column.cells.values]
        column.categories = tuple(name for _, name in sorted(_spellings(column, keys).items()))
        size = counted(len(column.categories), "value")
        request.note("One-hot encoded ", f"{column.title} ({size})", ".")
    if column.can_go and _seems_to_name_the_rows(column):
        advice = f". To leave a column out, use {request.option('ignore')}."
        request.note("These features look like row identifiers: ", column.title, advice)


def _question_text(column: Column) -> None:
    """Refuse text that would mean little as categories."""
    values, option = column.cells.values, column.request.option
    n = np.count_nonzero(~column.gaps)
    if column.declared == "categories" or n < 10 or 2 * len(values) <= n:
        return
    cell, lines = column.first([True] * len(values))
    example = f"such as {quoted(cell)} on line {lines[0]}"
    n_spaces = np.median([value.count(" ") for value in values])
    if n_spaces < 6 and all(map(_MEASURE.match, values[:20])):
        raise FileFaultError(
            f"The {column.title} holds dates or numbers in a form that is not understood, "
            f"{example}. Write them as 2024-03-01T06:00+01:00, or one plain number to a column. "
            f"If they only name the rows, use {option('ignore', column.name)}."
        )
    if n_spaces >= 3:
        raise column.useless(
            f"The {column.title} holds free text, {example}. Free text must first be turned into "
            "features, as scikit-learn's TfidfVectorizer does."
        )
    if len(values) > 0.9 * n:
        raise column.useless(
            f"The {column.title} looks like row identifiers, {example}.",
            f" To encode its {len(values):,} values, use {option('categorical', column.name)}.",
        )


def _seems_to_name_the_rows(column: Column) -> bool:
    """Row numbers are in order with any gaps, or in any order with few."""
    n = len(column.lines)
    if column.is_text:
        return n > 3 and column.declared != "categories" and column.names_the_rows
    first = replace(column, cells=column.cells[:100], lines=column.lines[:100])
    if column.unit or not first.names_the_rows:
        return False
    is_ordered = len(set(np.sign(np.diff(first.cells)))) == 1
    counts = n >= 10 and (is_ordered or np.ptp(column.cells) < 2 * n)
    return bool(counts or _IDENTIFIER.search(str(column.name))) and column.names_the_rows


def _encoding(column: Column) -> sparse.csr_array:
    """A row of features for each distinct cell, and last one for a gap, which is all NaN."""
    request, width, merge = column.request, len(column.categories), bool(column.request.merge)
    known = {key(name, merge): place for place, name in enumerate(column.categories)}
    places = [known.get(key(cell, merge), width) for cell in column.cells.values]
    if width in places:
        cell, lines = column.first([place == width for place in places])
        unseen = f"{quoted(cell)} in {column.title} ({on_lines(lines)})"
        request.note("Categories that training never saw count as none: ", unseen, ".")
    if 40 * np.count_nonzero(column.gaps) * width > 1e6 * request.max_mb:
        drop = request.option("missing", "drop")
        raise InputError(f"The {column.title} has too many categories to fill in. Use {drop}.")
    unseen_and_missing = sparse.csr_array(np.outer([0, np.nan], np.ones(width)))
    rows = sparse.vstack([sparse.eye_array(width), unseen_and_missing], format="csr")
    return rows[[*places, width + 1]]


def _stacked(features: list[Column]) -> Matrix:
    """The features side by side: sparse if the file is, or if nearly all would be zeros."""
    encodings = {column: _encoding(column) for column in features if column.is_text}
    n, width = len(features[0].lines), sum(len(column.categories) or 1 for column in features)
    if width > 200 + 10 * len(features) or any(each.is_sparse for each in features):
        blocks = [
            encodings[each][each.cells.codes] if each.is_text else each.cells.reshape(n, -1)
            for each in features
        ]
        return sparse.hstack(list(map(sparse.csr_array, blocks)), format="csr")
    by_feature = [
        encodings[each].T.toarray().take(each.cells.codes, 1) if each.is_text else each.cells
        for each in features
    ]
    return np.vstack(by_feature).T  # It stays in the order of its columns, as in pandas.


def column_means(X: Matrix) -> Floats:
    """The mean of what is present in each column, and 0 if nothing is."""
    if not is_dense(X):
        gaps = np.isnan(X.data)
        sums = np.bincount(X.indices[~gaps], X.data[~gaps], X.shape[1])
        counts = X.shape[0] - np.bincount(X.indices[gaps], minlength=X.shape[1])
        return np.asarray(sums / np.maximum(counts, 1))
    means = X.mean(axis=0)
    holed = X[:, np.isnan(means)]
    means[np.isnan(means)] = np.nansum(holed, axis=0) / np.maximum((holed == holed).sum(axis=0), 1)
    return np.asarray(means)


def _fill(X: Matrix, layout: Layout, lines: Indices, request: Request) -> tuple[Indices, ...]:
    """Replace each NaN, on these lines, by its column's mean. Returns their rows and columns."""
    if layout.means is None:
        raise InputError(
            f"The model stores no means to fill {on_lines(lines)} with. Use "
            f"{request.option('missing', 'drop')}, or train with the mean filled in."
        )
    values = X if is_dense(X) else X.data
    holes = np.isnan(values)
    places = np.nonzero(holes) if is_dense(X) else (X.tocoo().row[holes], X.indices[holes])
    values[holes] = np.array(layout.means)[places[1]]
    count = counted(len(lines), "row")
    request.note(f"Filled missing values with the training means in {count}: {on_lines(lines)}.")
    return places
