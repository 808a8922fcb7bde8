"""From a table's columns to a `Dataset`, whatever format they came in."""

from dataclasses import replace
from typing import Protocol

import numpy as np

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data import dialect
from convexsvm.files.data.body import find_body
from convexsvm.files.data.cells import Text, gaps_in, n_values
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.faults import in_each
from convexsvm.files.data.features import Column, are_row_names, stacked
from convexsvm.files.data.heading import Heading, find_heading
from convexsvm.files.data.labels import Labels, chosen_rows, read_labels
from convexsvm.files.data.layout import Layout, feature_places
from convexsvm.files.data.missing import column_means, fill_gaps, kept_rows
from convexsvm.files.data.request import ColumnName, Request, listed
from convexsvm.files.data.roles import Columns, Roles, matching_roles, training_roles
from convexsvm.numerics.arrays import Floats, Indices, Mask

Cells = dict[int, Floats | Text]
Categories = dict[int, tuple[str, ...]]


class Rows(Protocol):
    """What is below a table's heading."""

    @property
    def lines(self) -> Indices:
        """The line on which each row starts."""

    @property
    def delimiter(self) -> str | None:
        """What is between the cells, if they are text."""

    def decimal(self, places: list[int], request: Request) -> str:
        """The decimal mark of these columns."""

    def parse(self, places: list[int], as_text: set[int], decimal: str, request: Request) -> Cells:
        """Each column as numbers with NaN in its gaps, if it plainly has them, or else text."""


def read_text_table(text: list[str], request: Request) -> Dataset:
    """Read the lines of a CSV, TSV or whitespace-separated table. They are used up."""
    delimiter = dialect.find_delimiter(text, request)
    dialect.close_up(text, delimiter, request)
    heading = find_heading(text, delimiter, request)
    body = find_body(text, heading, delimiter, request)
    text.clear()
    return read_table(heading, body, request)


def read_table(heading: Heading, rows: Rows, request: Request) -> Dataset:
    """Give each column its role, parse it, choose the rows, and encode the categories."""
    request.refuse("a table", "index_base")
    like = request.like
    columns = Columns(heading)
    roles = matching_roles(columns, like, request) if like else training_roles(columns, request)
    decimal = rows.decimal(sorted({*roles.used} - roles.categorical), request)
    cells, labels, weights = _parse(rows, decimal, columns, roles, request)
    keep, gaps = _rows_to_keep(cells, labels, weights, columns, rows.lines, request)
    lines = rows.lines[keep]
    if not keep.all():
        cells = {place: _take(each, keep) for place, each in cells.items()}
    y, of_labels = read_labels(labels, keep, request)
    if like is None:
        categories = _learn_categories(cells, columns, roles, lines, request)
    else:
        known = dict(like.categories)
        pairs = zip(cells, feature_places(like), strict=False)
        categories = {here: known[there] for here, there in pairs if there in known}
    X = stacked(
        [
            Column(place, columns, lines, request).one_hot(each, categories[place])
            if isinstance(each, Text)
            else each
            for place, each in cells.items()
        ]
    )
    layout = like or replace(
        Layout(n_features=X.shape[1], **of_labels, **request.stored()),
        columns=tuple(columns.names),
        header=columns.header,
        label=roles.label,
        ignored=tuple(sorted(set(range(len(columns.names))) - {roles.label, *cells})),
        categories=tuple(categories.items()),
        means=tuple(column_means(X).tolist()),
        serial_numbers=_serial_numbers(X.shape, request) if request.precomputed else None,
        delimiter=rows.delimiter,
        decimal="," if decimal == "," else request.decimal,
    )
    filled = fill_gaps(X, layout.means, rows.lines[keep & gaps], request)
    weights = None if weights is None else weights[keep]
    groups = None
    if request.groups is not None:
        place = columns.find(request.groups, "groups", request)
        text = rows.parse([place], {place}, decimal, request)[place]
        assert isinstance(text, Text)
        groups = text.take(keep).codes
        if (groups < 0).any():
            raise InputError(f"The group is missing on line {lines[groups < 0][0]}.")
    return Dataset(X, y, lines, tuple(request.notes), layout, weights, groups, filled)


def _parse(
    rows: Rows, decimal: str, columns: Columns, roles: Roles, request: Request
) -> tuple[Cells, Labels | None, Floats | None]:
    """The features' cells, the labels and the weights."""
    as_text = roles.categorical | ({roles.label} if roles.label is not None else set())
    cells = rows.parse(roles.used, as_text, decimal, request)

    def column(place: int) -> Column:
        return Column(place, columns, rows.lines, request)

    weights = None
    if roles.weight is not None:
        weights = column(roles.weight).weights(cells[roles.weight], decimal)
    features = in_each(
        roles.features,
        lambda at: cells[at] if at in as_text else column(at).numbers_or_text(cells[at], decimal),
    )
    rival = None
    if request.like is None:
        features = _without_padding(features, columns, roles, request)
        if request.label is None:
            rival = _possible_label(features, columns, roles, rows.lines, request)
    if roles.label is None:
        return features, None, weights
    text = cells[roles.label]
    assert isinstance(text, Text)
    name, declared = columns.name(roles.label), roles.label in roles.categorical
    labels = Labels.of(text, rows.lines, name, decimal, request, declared=declared, rival=rival)
    return features, labels, weights


def _take(cells: Floats | Text, rows: Mask) -> Floats | Text:
    return cells.take(rows) if isinstance(cells, Text) else cells[rows]


def _without_padding(cells: Cells, columns: Columns, roles: Roles, request: Request) -> Cells:
    """The features, less the columns with no name that are empty or only name the rows."""
    if empty := [
        place for place in cells if place in columns.unnamed and gaps_in(cells[place]).all()
    ]:
        request.notes.append(f"Left out the empty column {listed([n + 1 for n in empty])}.")
    for place in empty:
        del cells[place]
    may_name_rows = columns.header and 0 in (columns.unnamed & set(cells)) - roles.categorical
    if may_name_rows and are_row_names(cells[0]):
        del cells[0]
        request.notes.append("Left out column 1, which has no name and holds row identifiers.")
    if not cells:
        raise InputError("It has no column to use as a feature.")
    return cells


def _possible_label(
    cells: Cells, columns: Columns, roles: Roles, lines: Indices, request: Request
) -> ColumnName | None:
    """A feature that may be the true label, where the user has named none."""

    def column(place: int) -> Column:
        return Column(place, columns, lines, request)

    named = [place for place in cells if column(place).is_named_as_a_label]
    if roles.label is None:
        last = max(cells)
        if len(cells) > 1 and (last in named or column(last).has_few_values(cells[last])):
            column(last).question_as_a_label()
        return None
    if named and not column(roles.label).is_named_as_a_label:
        column(named[0]).question_as_a_label()
    if columns.header:
        fitting = [place for place in named if column(place).has_few_values(cells[place])]
    else:  # Such a file often has the label first, or after an identifier.
        fitting = [place for place in list(cells)[:2] if 2 <= n_values(cells[place]) <= 3]
    return columns.name(fitting[0]) if fitting and columns.heading.label is None else None


def _rows_to_keep(
    cells: Cells,
    labels: Labels | None,
    weights: Floats | None,
    columns: Columns,
    lines: Indices,
    request: Request,
) -> tuple[Mask, Mask]:
    """The rows to use, and those that lack a value."""
    chosen = chosen_rows(labels, len(lines), request)
    holes = {place: gaps for place in cells if (gaps := gaps_in(cells[place])).any()}
    if request.like is None:
        spare = len(holes) < len(cells) or any(
            2 * each.sum() <= len(lines) for each in holes.values()
        )
        in_each(
            holes,
            lambda at: Column(at, columns, lines, request).question_gaps(holes[at][chosen], spare),
        )
    gaps = np.zeros(len(lines), bool) if weights is None else np.isnan(weights)
    for each in holes.values():
        gaps |= each

    def places(row: int) -> list[str]:
        return [columns.title(place) for place, each in holes.items() if each[row]]

    return kept_rows(lines, chosen, gaps, places, labels, request), gaps


def _serial_numbers(shape: tuple[int, ...], request: Request) -> tuple[int, ...]:
    if shape[0] != shape[1]:
        raise InputError(
            f"With {request.option('precomputed', True)}, a table needs a column of kernel values "
            f"for each row that is used, but it has {shape[1]:,} for {counted(shape[0], 'row')}."
        )
    return tuple(range(1, shape[0] + 1))


def _learn_categories(
    cells: Cells, columns: Columns, roles: Roles, lines: Indices, request: Request
) -> Categories:
    def learn(place: int) -> tuple[str, ...]:
        column, each = Column(place, columns, lines, request), cells[place]
        column.question_gaps(gaps_in(each), spare=False)
        if not isinstance(each, Text):
            column.question_numbers(each)
            return ()
        if place not in roles.categorical:
            column.question_text(each)
        return column.learn_categories(each)

    categories = {place: names for place, names in in_each(cells, learn).items() if names}
    if categories:
        sizes = [
            f"{columns.title(at)} ({counted(len(names), 'value')})"
            for at, names in categories.items()
        ]
        request.notes.append(f"One-hot encoded {listed(sizes, 20)}.")
    return categories
