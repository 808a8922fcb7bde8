"""One column of numbers or text: what is doubtful about it, and the features that it makes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from convexsvm.common.display import counted
from convexsvm.errors import InputError
from convexsvm.files.data.cells import key
from convexsvm.files.data.request import ColumnName, FileFaultError, Request, on_lines, quoted
from convexsvm.files.data.table import Declared, title
from convexsvm.numerics.arrays import Indices, Mask, Matrix

_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|index|row(\W?n[a-z]+)?|row_names?|key|no|nr))\W*$|[a-z]I[dD]$|^Unnamed: \d"
)
# The start of a date, a time, an amount or a measurement such as 120/80.
_MEASURE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? \w+ \d{4}\b|\d+[/:°.']|[$€£¥]")
_COMMON_MARKERS = (-99, -999, -9999, -99999, 999, 9999, 99999)


@dataclass(frozen=True)
class Text:
    """A column as its distinct cells, and each row's place among them: −1 if it is missing."""

    values: list[str]
    codes: Indices

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.codes + 1, minlength=len(self.values) + 1)[1:]

    def per_row(self, entries: Any, gap: Any) -> Any:
        """Spread one entry for each distinct cell over the rows."""
        return np.array([*entries, gap])[self.codes]

    def respelled(self, values: Sequence[str | None]) -> Text:
        """With each distinct cell replaced. None makes it missing."""
        codes, distinct = pd.factorize(np.array(values, object))
        is_same = len(distinct) == len(values)
        return Text(distinct.tolist(), self.codes if is_same else np.append(codes, -1)[self.codes])

    def __getitem__(self, rows: Any) -> Text:
        some = Text(self.values, self.codes[rows])
        pairs = zip(self.values, some.counts.tolist(), strict=True)
        return some.respelled([value if count else None for value, count in pairs])


@dataclass(eq=False)
class Column:
    """A column on its way from the file's cells to numbers or categories.

    Attributes:
        cells: At first as in `Rows`. Then floats with NaN in the gaps, `Text`, or a sparse matrix.
        declared: What the file or the user says that it holds, if that is not numbers.
        can_go: Whether it is a training feature, and not the only one.
        unit: That of its numbers.
        categories: Those of its text, in the order of their features.
    """

    name: ColumnName
    cells: Any
    lines: Indices
    decimal: str
    request: Request
    declared: Declared | None = None
    is_feature: bool = False
    can_go: bool = False
    unit: str = ""
    categories: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return title(self.name)

    @property
    def is_text(self) -> bool:
        return isinstance(self.cells, Text)

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.cells, sparse.csr_array)

    @property
    def gaps(self) -> Mask:
        if self.is_sparse:
            return np.zeros(len(self.lines), bool)
        return np.asarray(self.cells.codes < 0 if self.is_text else np.isnan(self.cells))

    @property
    def n_values(self) -> int:
        if self.is_sparse:
            return len(self.lines)
        return len(self.cells.values if self.is_text else pd.unique(self.cells))

    @property
    def has_few_values(self) -> bool:
        """Whether the cells recur as classes do."""
        n = len(self.lines)
        return self.n_values <= (min(30, n / 2) if self.is_text else min(10, n / 3))

    @property
    def names_the_rows(self) -> bool:
        """Whether each row has a word or a whole number of its own."""
        is_whole = self.is_text or bool((self.cells == np.round(self.cells)).all())
        return is_whole and self.n_values == len(self.lines)

    def first(self, chosen: Sequence[bool]) -> tuple[str, Indices]:
        """Of the chosen distinct cells, the one that comes first, and the lines of them all."""
        rows = np.flatnonzero(self.cells.per_row(chosen, False))
        return self.cells.values[self.cells.codes[rows[0]]], self.lines[rows]

    def useless(self, finding: str, advice: str = "") -> FileFaultError:
        """The fault of a column that a model cannot use as it is."""
        if not self.can_go:
            return FileFaultError(finding + advice)
        ignore = self.request.option("ignore", self.name)
        return FileFaultError(f"{finding} Leave it out with {ignore}.{advice}", ignore=(self.name,))

    def learn(self) -> None:
        """Question a training feature, and find its categories if it is text."""
        if self.gaps.all():
            raise self.useless(f"Every value is missing in {self.title}.")
        if self.is_text:
            self._question_text()
            keys = [key(cell, self.request.merges) for cell in self.cells.values]
            self.categories = tuple(name for _, name in sorted(self.spellings(keys).items()))
            size = counted(len(self.categories), "value")
            self.request.note("One-hot encoded ", f"{self.title} ({size})", ".")
        elif not self.is_sparse:
            self.note_any_marker()
        if self.can_go and self._seems_to_name_the_rows():
            advice = f". To leave a column out, use {self.request.option('ignore')}."
            self.request.note("These features look like row identifiers: ", self.title, advice)

    def _question_text(self) -> None:
        """Refuse text that would mean little as categories."""
        values, n = self.cells.values, np.count_nonzero(~self.gaps)
        if self.declared == "categories" or n < 10 or 2 * len(values) <= n:
            return
        example = f"such as {quoted(values[0])} on line {self.lines[np.argmin(self.gaps)]}"
        n_spaces = np.median([value.count(" ") for value in values])
        if n_spaces < 6 and all(map(_MEASURE.match, values[:20])):
            raise FileFaultError(
                f"The {self.title} holds dates or numbers in a form that is not understood, "
                f"{example}. Write them as 2024-03-01T06:00+01:00, or one number to a column. If "
                f"they only name the rows, use {self.request.option('ignore', self.name)}."
            )
        if n_spaces >= 3:
            raise self.useless(
                f"The {self.title} holds free text, {example}. Free text must first be turned "
                "into features, as scikit-learn's TfidfVectorizer does."
            )
        if len(values) > 0.9 * n:
            raise self.useless(
                f"The {self.title} looks like row identifiers, {example}. It has {len(values):,} "
                "different values.",
                f" To encode it as it is, use {self.request.option('categorical', self.name)}.",
            )

    def _seems_to_name_the_rows(self) -> bool:
        """Row numbers are in order with any gaps, or in any order with few."""
        n = len(self.lines)
        if self.is_text:
            return n > 3 and self.declared != "categories" and self.names_the_rows
        if self.is_sparse or self.unit:
            return False
        first = replace(self, cells=self.cells[:100], lines=self.lines[:100])
        if not first.names_the_rows:
            return False
        is_ordered = len(set(np.sign(np.diff(first.cells)))) == 1
        counts = n >= 10 and (is_ordered or np.ptp(self.cells) < 2 * n)
        return bool(counts or _IDENTIFIER.search(str(self.name))) and self.names_the_rows

    def note_any_marker(self) -> None:
        """Point out a whole number that lies far beyond the others, as markers such as −200 do."""
        for extreme in np.fmin.reduce(self.cells), np.fmax.reduce(self.cells):
            is_common = extreme in _COMMON_MARKERS
            if not (is_common or (extreme <= -9 and extreme.is_integer())):
                continue
            others = self.cells[np.abs(self.cells - extreme) > 0]
            recurs = np.count_nonzero(self.cells == extreme) > 1
            if (is_common or recurs) and len(others) > 1 and (others / extreme < 0.4).all():
                marker = f"{extreme:.15g}"
                self.request.note(
                    f"{marker} lies far beyond the other values in ",
                    self.title,
                    f". If it marks a missing value, use {self.request.option_for_marker(marker)} "
                    f"with {self.request.option('missing', 'mean')}.",
                )

    def spellings(self, keys: list[Any]) -> dict[Any, str]:
        """The commonest spelling for each key of the distinct cells. Notes those that it merges."""
        request, values = self.request, self.cells.values
        groups: dict[Any, list[str]] = {}
        for place in np.argsort(-self.cells.counts, kind="stable"):
            groups.setdefault(keys[place], []).append(values[place])
        for each, group in groups.items():
            if len(group) > 1:
                can_part = isinstance(each, str) and request.merges
                advice = f" {request.option('merge', False)} keeps them apart." * can_part
                merged = " = ".join(map(quoted, group[:5]))
                request.note("Merged spellings: ", f"{merged} in {self.title}", f".{advice}")
        if self.declared == "text" and len(set(map(key, values))) < len(groups):
            advice = f". {request.option('merge', True)} merges them."
            request.note("Some values differ only in case or spacing in ", self.title, advice)
        return {each: group[0] for each, group in groups.items()}

    def features(self, dense: bool) -> Matrix:
        """The column's part of X. Text has a 1 under each row's category, or NaN under them all."""
        if not self.is_text:
            block = self.cells if self.is_sparse else self.cells[:, None]
            return block if dense else sparse.csr_array(block)
        request, width = self.request, len(self.categories)
        known = {key(name, request.merges): place for place, name in enumerate(self.categories)}
        places = [known.get(key(cell, request.merges), width) for cell in self.cells.values]
        if width in places:
            cell, lines = self.first([place == width for place in places])
            unseen = f"{quoted(cell)} in {self.title} ({on_lines(lines)})"
            request.note("Categories that training never saw count as none: ", unseen, ".")
        if 40 * (n_gaps := int(self.gaps.sum())) * width > 1e6 * request.max_mb:
            raise InputError(
                f"The {self.title} has too many categories to fill in {n_gaps:,} rows. Use "
                f"{request.option('missing', 'drop')}."
            )
        unseen_and_missing = sparse.csr_array(np.outer([0, np.nan], np.ones(width)))
        rows = sparse.vstack([sparse.eye_array(width), unseen_and_missing], format="csr")
        rows = rows[[*places, width + 1]]  # For each distinct cell, and last for a gap.
        return rows.toarray().take(self.cells.codes, 0) if dense else rows[self.cells.codes]
