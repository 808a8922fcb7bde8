"""Which rows stay, and what stands in for a missing value."""

from collections.abc import Callable

import numpy as np

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.faults import FileFaultError
from convexsvm.files.data.labels import Labels
from convexsvm.files.data.request import Request, listed, on_lines
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense


def kept_rows(
    lines: Indices,
    keep: Mask,
    gaps: Mask,
    places: Callable[[int], list[str]],
    labels: Labels | None,
    request: Request,
) -> Mask:
    """The rows to use, of those in `keep`. `gaps` lack a feature, and `places` names which."""
    needs_labels = request.like is None or request.missing == "drop"
    unlabelled = keep & (labels.text.gaps if labels is not None and needs_labels else False)
    incomplete = unlabelled | (keep & gaps)
    if request.missing == "error" and incomplete.any():
        rows = np.flatnonzero(incomplete)
        shown = []
        for row in rows[:5]:
            lacking = ["the label", *places(row)] if unlabelled[row] else places(row)
            shown.append(f"line {lines[row]} ({listed(lacking, 2)})")
        # Every row of a test file should get its prediction.
        drops = 10 * len(rows) <= keep.sum() if request.like is None else not request.like.means
        complaint = _complaint(len(rows), shown, request)
        raise FileFaultError(complaint, missing="drop" if drops else "mean")
    dropped = incomplete if request.missing == "drop" else unlabelled
    if dropped.any():
        cause = "missing values" if request.missing == "drop" else "no label"
        count = counted(int(dropped.sum()), "row")
        request.notes.append(f"Dropped {count} with {cause}: {on_lines(lines[dropped])}.")
    if not (keep & ~dropped).any():
        finding = "No row is left: each has a missing value, or is of another class."
        raise InputError(" ".join([finding, *request.notes]))  # They name any mostly empty column.
    return keep & ~dropped


def _complaint(count: int, shown: list[str], request: Request) -> str:
    more = f" and {count - len(shown):,} more" if count > len(shown) else ""
    return (
        f"Values are missing in {counted(count, 'row')}: {', '.join(shown)}{more}. Use "
        f"{request.option('missing', 'drop')} to leave those rows out, or "
        f"{request.option('missing', 'mean')} to fill in the training means. If a cell such as NA "
        f"is a real value, list the true markers with {request.option('na_values')}."
    )


def column_means(X: Matrix) -> Floats:
    """The mean of what is present in each column, and 0 if nothing is."""
    if is_dense(X):
        present = ~np.isnan(X)
        sums = X.sum(axis=0, where=present)
        counts = present.sum(axis=0)
    else:
        gaps = np.isnan(X.data)
        sums = np.bincount(X.indices[~gaps], X.data[~gaps], X.shape[1])
        counts = X.shape[0] - np.bincount(X.indices[gaps], minlength=X.shape[1])
    return np.asarray(sums / np.maximum(counts, 1))


def fill_gaps(
    X: Matrix, means: tuple[float, ...] | None, lines: Indices, request: Request
) -> tuple[Indices, ...] | None:
    """Replace each NaN by its column's mean, in place. Returns their rows and columns, if any."""
    if len(lines) == 0:
        return None
    if means is None:
        raise InputError(
            f"The model stores no means to fill {on_lines(lines)} with. Use "
            f"{request.option('missing', 'drop')}, or train with "
            f"{request.option('missing', 'mean')}."
        )
    if is_dense(X):
        places = np.nonzero(np.isnan(X))
        X[places] = np.array(means)[places[1]]
    else:
        gaps = np.isnan(X.data)
        places = X.tocoo().row[gaps], X.indices[gaps]
        X.data[gaps] = np.array(means)[places[1]]
    request.notes.append(
        f"Filled missing values with the training means in {counted(len(lines), 'row')}: "
        f"{on_lines(lines)}."
    )
    return places
