"""From a table to a `Dataset`: which rows stay, their features, and what fills their gaps."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import key
from convexsvm.files.data.column_types import typed_columns
from convexsvm.files.data.columns import Column
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.labels import (
    chosen_rows,
    learn_classes,
    match_classes,
)
from convexsvm.files.data.layout import Layout
from convexsvm.files.data.request import (
    ColumnName,
    FileFaultError,
    Request,
    in_each,
    listed,
    on_lines,
)
from convexsvm.files.data.table import Table, matching_roles, training_roles
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense, slices

_ROWS_AT_A_TIME = 4096  # So few stay in the cache while they are filled by columns.
_LABEL_NAMES = ("label", "labels", "class", "classes", "target", "outcome", "diagnosis")


def read_table(table: Table, request: Request) -> Dataset:
    """Give each column its role and its type, choose the rows, and encode the categories."""
    request.refuse("a table", "index_base")
    like = request.like
    if request.merge is None:
        request.merge = table.delimiter is not None
    roles = matching_roles(table, like, request) if like else training_roles(table, request)
    columns, conventions = typed_columns(table, roles, request)
    features = [column for column in columns.values() if column.is_feature]
    labels, weights, groups = (
        None if place is None else columns[place]
        for place in (roles.label, roles.weight, roles.group)
    )
    lines = features[0].lines
    rival = None if like or request.label is not None else _possible_label(features, labels, table)
    if like and labels and labels.gaps.all():
        labels = None

    holes = {each.title: each.gaps for each in filter(None, [*features, weights, groups])}
    holes = {title: gaps for title, gaps in holes.items() if gaps.any()}
    gaps = np.logical_or.reduce([np.zeros(len(lines), bool), *holes.values()])
    advice = "" if like else _advice_on_empty(features, request)

    def places(row: int) -> list[str]:
        return [title for title in holes if holes[title][row]]

    keep = kept_rows(lines, gaps, places, labels, request, advice)
    if not keep.all():
        for column in columns.values():
            column.cells, column.lines = column.cells[keep], lines[keep]

    y, of_labels = read_labels(labels, rival)
    if like is None:
        in_each(features, Column.learn)
    X = _stacked(features)
    layout = like or Layout(
        n_features=X.shape[1],
        columns=tuple(table.names),
        header=table.header,
        label=roles.label,
        ignored=tuple(sorted(set(range(len(table.names))) - {roles.label, *roles.features})),
        categories=tuple((at, each.categories) for at, each in columns.items() if each.categories),
        units=tuple((at, each.unit) for at, each in columns.items() if each.unit),
        means=tuple(column_means(X).tolist()),
        serial_numbers=_serial_numbers(X.shape, request) if request.precomputed else None,
        delimiter=table.delimiter,
        **conventions,
        **of_labels,
        **stored_options(request),
    )
    data = filled_dataset(X, y, layout, lines, keep, gaps, request)
    return replace(data, sample_weight=_weights(weights), groups=_groups(groups))


def _possible_label(
    features: list[Column], labels: Column | None, table: Table
) -> ColumnName | None:
    """A feature that may be the true label, where the user has named none."""
    request, last = features[0].request, features[-1]
    named = [column for column in features if key(str(column.name)) in _LABEL_NAMES]
    doubted = named[:1] if labels and key(str(labels.name)) not in _LABEL_NAMES else []
    if labels is None and len(features) > 1 and (last in named or last.has_few_values):
        doubted = [last]
    for column in doubted:
        option = request.option("label", column.name)
        request.note(
            f"The {column.title} is used as a feature. If it is a label, name it with {option}."
        )
    if table.header:
        fitting = [column for column in named if column.has_few_values]
    else:  # Such a file often has the label first, or after an identifier.
        fitting = [column for column in features[:2] if 2 <= column.n_values <= 3]
    return fitting[0].name if fitting and table.label is None else None


def _advice_on_empty(features: list[Column], request: Request) -> str:
    """Refuse an empty column, and advise on those that are empty in most rows."""
    shares = {column: np.count_nonzero(column.gaps) / len(column.lines) for column in features}
    in_each([column for column in features if shares[column] == 1], Column.learn)
    mostly_empty = [f"{each.title} ({share:.0%})" for each, share in shares.items() if share > 0.5]
    if not 0 < len(mostly_empty) < len(features):
        return ""
    return (
        f"Most rows are empty in {listed(mostly_empty)}. Fill in such a column or leave it out "
        f"with {request.option('ignore')}, rather than drop those rows."
    )


def kept_rows(
    lines: Indices,
    gaps: Mask,
    places: Callable[[int], list[str]],
    labels: Column | None,
    request: Request,
    advice: str = "",
) -> Mask:
    """The rows to use. `gaps` are those that lack a feature, and `places` says which it lacks."""
    option = request.option
    if request.classes and labels is None:
        raise InputError(f"It has no labels for {option('classes')} to pick by.")
    keep = chosen_rows(labels) if labels and request.classes else np.ones(len(lines), bool)
    # A test row needs no label to get its prediction, unless the user asks to drop such rows.
    needs_labels = request.like is None or request.missing == "drop"
    unlabelled = keep & (labels.gaps if labels and needs_labels else False)
    incomplete = unlabelled | (keep & gaps)
    if request.policy == "error" and incomplete.any():
        rows = np.flatnonzero(incomplete)
        shown = [
            f"line {lines[row]} ({listed(['the label'] * int(unlabelled[row]) + places(row), 2)})"
            for row in rows[:5]
        ]
        can_fill = (keep & gaps).any() and (request.like is None or request.like.means)
        count, where = counted(len(rows), "row"), listed([*shown, *rows[5:]])
        raise FileFaultError(
            f"Values are missing in {count}: {where}. Use "
            f"{option('missing', 'mean')} to fill in the training means, or "
            f"{option('missing', 'drop')} to leave those rows out. If a cell such as NA is a real "
            f"value, list the true markers with {option('na_values')}. {advice}".rstrip(),
            missing="mean" if can_fill else "drop",
        )
    dropped = incomplete if request.policy == "drop" else unlabelled
    if dropped.any():
        cause = "missing values" if request.policy == "drop" else "no label"
        count = counted(int(dropped.sum()), "row")
        finding = f"Dropped {count} with {cause}: {on_lines(lines[dropped])}."
        request.note(f"{finding} {advice}".rstrip() if request.policy == "drop" else finding)
    if not (keep & ~dropped).any():
        finding = "No row is left: each has a missing value, or is of another class."
        raise InputError(f"{finding} {advice}".rstrip())
    return keep & ~dropped


def read_labels(
    labels: Column | None, rival: ColumnName | None = None
) -> tuple[NDArray[Any] | None, dict[str, Any]]:
    """y, and the fields of a new layout that describe it."""
    if labels is None:
        return None, {}
    request = labels.request
    if labels.gaps.any():  # Only a test file keeps such rows.
        request.note(
            f"The label is missing on {on_lines(labels.lines[labels.gaps])}, so no label is "
            f"used. To score the other rows, use {request.option('missing', 'drop')}."
        )
        return None, {}
    if request.task == "regression":
        labels.note_any_marker()
        return np.array(labels.cells), {}
    if request.like and request.task == "classification":
        return match_classes(labels, request.like), {}
    return learn_classes(labels, rival)


def _weights(column: Column | None) -> Floats | None:
    if column is None:
        return None
    if not (valid := column.cells >= 0).all():
        raise InputError(
            f"The weights in {column.title} must be numbers, 0 or more, but are not on "
            f"{on_lines(column.lines[~valid])}."
        )
    return np.array(column.cells)


def _groups(column: Column | None) -> Indices | None:
    if column is None:
        return None
    if column.gaps.any():
        raise InputError(
            f"The {column.title} gives no group on {on_lines(column.lines[column.gaps])}."
        )
    keys = [key(cell, column.request.merges) for cell in column.cells.values]
    return np.asarray(column.cells.respelled(keys).codes)


def _stacked(features: list[Column]) -> Matrix:
    """The features side by side: sparse if the file is, or if nearly all would be zeros."""
    width = sum(len(column.categories) or 1 for column in features)
    if width > 200 + 10 * len(features) or any(each.is_sparse for each in features):
        return sparse.hstack([column.features(dense=False) for column in features], format="csr")
    blocks = [column.features(dense=True) for column in features]
    X = np.empty((len(blocks[0]), width))
    for rows in slices(len(X), _ROWS_AT_A_TIME):
        np.concatenate([block[rows] for block in blocks], axis=1, out=X[rows])
    return X


def _serial_numbers(shape: tuple[int, ...], request: Request) -> tuple[int, ...]:
    if shape[0] != shape[1]:
        raise InputError(
            f"With {request.option('precomputed', True)}, a table needs a column of kernel values "
            f"for each row that is used, but it has {shape[1]:,} for {counted(shape[0], 'row')}."
        )
    return tuple(range(1, shape[0] + 1))


def stored_options(request: Request) -> dict[str, Any]:
    """The fields of a new layout that the options decide."""
    as_given = {
        name: getattr(request, name)
        for name in ("task", "na_values", "encoding", "sheet", "arrays")
    }
    missing = {"fill_missing": request.policy == "mean", "drop_missing": request.policy == "drop"}
    return as_given | missing | {"merge": request.merges, "skip": int(request.skip)}


def column_means(X: Matrix) -> Floats:
    """The mean of what is present in each column, and 0 if nothing is."""
    if not is_dense(X):
        gaps = np.isnan(X.data)
        sums = np.bincount(X.indices[~gaps], X.data[~gaps], X.shape[1])
        counts = X.shape[0] - np.bincount(X.indices[gaps], minlength=X.shape[1])
        return np.asarray(sums / np.maximum(counts, 1))
    means = np.einsum("ij->j", X) / len(X)  # It is quicker than `mean` on narrow rows.
    holed = X[:, np.isnan(means)]
    means[np.isnan(means)] = np.nansum(holed, axis=0) / np.maximum((holed == holed).sum(axis=0), 1)
    return np.asarray(means)


def filled_dataset(
    X: Matrix, y: Any, layout: Layout, lines: Indices, keep: Mask, gaps: Mask, request: Request
) -> Dataset:
    """The kept rows, with each NaN of X replaced by its column's mean. `lines` are the file's."""
    places = None
    if len(filled := lines[keep & gaps]):
        if layout.means is None:
            raise InputError(
                f"The model stores no means to fill {on_lines(filled)} with. Use "
                f"{request.option('missing', 'drop')}, or train with "
                f"{request.option('missing', 'mean')}."
            )
        values = X if is_dense(X) else X.data
        holes = np.isnan(values)
        places = np.nonzero(holes) if is_dense(X) else (X.tocoo().row[holes], X.indices[holes])
        values[holes] = np.array(layout.means)[places[1]]
        request.note(
            f"Filled missing values with the training means in {counted(len(filled), 'row')}: "
            f"{on_lines(filled)}."
        )
    return Dataset(
        X, y, lines[keep], request.notes, layout, _filled=places, _is_whole=bool(keep.all())
    )
