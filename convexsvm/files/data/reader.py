"""`read_data`: one way in for every kind of data file."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from convexsvm.errors import InputError
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.faults import with_every_fault
from convexsvm.files.data.layout import Layout, Task
from convexsvm.files.data.request import ColumnName, Request, printable
from convexsvm.files.data.source import Source, content_of, name_of
from convexsvm.files.formats.recognition import read_any


def read_data(
    path: Source,
    *,
    task: Task | None = None,
    label: ColumnName | None = None,
    ignore: ColumnName | Sequence[ColumnName] = (),
    sample_weight: ColumnName | None = None,
    groups: ColumnName | None = None,
    missing: Literal["error", "drop", "mean"] = "error",
    like: Dataset | Layout | None = None,
    classes: Sequence[str | float] = (),
    categorical: ColumnName | Sequence[ColumnName] = (),
    na_values: str | Sequence[str] | None = None,
    merge: bool | None = None,
    format: Literal["table", "libsvm"] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    header: bool | None = None,
    skip: int = 0,
    index_base: Literal[0, 1] | None = None,
    sheet: str | None = None,
    arrays: str | Sequence[str] = (),
    precomputed: bool = False,
    max_mb: float = 2000,
) -> Dataset:
    """Read a table in text, a workbook, or a LIBSVM, ARFF, Parquet, NumPy or MATLAB file.

    The options from `format` to `arrays` are found from the file. Where it is ambiguous, the
    error names the one to give. A column is given by its name, or by its number from 1.

    Args:
        path: A file's name, "-" for standard input, or an open file.
        task: "classification", whose labels are classes; "regression", whose labels are numbers;
            or "one_class", which needs none. The default is that of `like`, or else the first.
        label: The label column. The default is the last one that is not ignored. For "one_class"
            it is none, unless `classes` is given.
        ignore: Columns to leave out.
        sample_weight: The column that holds the training rows' weights.
        groups: The column that says which rows belong together, for cross-validation.
        missing: Whether a missing value is an error, drops its row, or becomes the training mean.
        like: The training data or their layout. This file then gets the same features, and need
            have no labels.
        classes: Keep only the rows of these classes.
        categorical: Columns whose cells are categories, or classes, whatever they look like.
        na_values: The cells that count as missing besides an empty one, in place of NA, N/A, #N/A,
            <NA>, NaN, null and ?. The word "usual" stands for those.
        merge: False keeps apart labels and categories that differ only in case or spacing.
        format: "table" or "libsvm".
        encoding: Any that Python knows.
        delimiter: One character, "tab", or "space" for any run of white space.
        decimal: The decimal mark. The other mark may then separate thousands.
        header: Whether the table's first row holds the columns' names.
        skip: The number of lines to pass over at the top.
        index_base: The index of a LIBSVM file's first feature.
        sheet: The name of a workbook's sheet. The default is the largest.
        arrays: The arrays of a NumPy or MATLAB file to set side by side, with the labels last.
        precomputed: Whether the file holds kernel values. X has a column for each training row.
        max_mb: The most to read, in megabytes after decompression. Raising it also raises
            the limit on a LIBSVM index, in proportion.

    Returns:
        The rows and labels, with notes on all that was skipped, merged, encoded or filled in.

    Raises:
        InputError: The file cannot be read, is malformed or ambiguous, or is past a limit. It
            lists the faults of all the columns.
    """
    layout = like.layout if isinstance(like, Dataset) else like
    if not isinstance(layout, Layout | None):
        raise InputError(f"like must be a Dataset or a Layout, not {type(like).__name__}.")
    request = Request(
        task=task,
        label=label,
        ignore=ignore,
        sample_weight=sample_weight,
        groups=groups,
        missing=missing,
        like=layout,
        classes=classes,
        categorical=categorical,
        na_values=na_values,
        merge=merge,
        format=format,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip=skip,
        index_base=index_base,
        sheet=sheet,
        arrays=arrays,
        precomputed=precomputed,
        max_mb=max_mb,
    )
    return read(path, request)


def read(source: Source, request: Request) -> Dataset:
    """Read a file of any format. Any error starts with the file's name."""
    name = name_of(source)
    try:
        return with_every_fault(partial(read_any, content_of(source, request)), request)
    except InputError as error:
        error.args = (f"{printable(name)}: {error}",)
        raise error.with_traceback(None) from None
