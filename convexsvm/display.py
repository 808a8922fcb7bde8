"""Showing results: counts and names in messages, and tables as text, Markdown, LaTeX and HTML.

A user's text stays text in each. A table's `alignment` has an "l" or an "r" for each column.
"""

import html
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Indices

_LONGEST_NAME = 40


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, as in "1 row" and "1,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def short(name: object) -> str:
    """Put a user's label on one line, cut to a length that suits a table or a picture."""
    text = " ".join(str(name).split())
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"


def sample(rows: Indices, most: int) -> Indices:
    """Choose at most this many of the rows at random, and the same ones every time."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


# Any text as LaTeX in pure ASCII, with none of it taken for a command


_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu µmu νnu ξxi "
    "πpi ρrho σsigma τtau υupsilon φvarphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΠPi "
    "ΦPhi ΨPsi ΩOmega"
)
_OPERATORS = "Σsum ℓell ‖Vert ≥ge ≤le ≠ne ≈approx ∈in ∂partial ∞infty ·cdot ×times …dots ±pm"
SYMBOLS = {entry[0]: f"\\{entry[1:]} " for entry in f"{_GREEK} {_OPERATORS}".split()} | {
    "−": "-",
    "′": "'",
    "²": "^{2}",
    "ᵀ": r"^{\top}",
    "*": "^{*}",
    "½": r"\tfrac{1}{2}",
    "¼": r"\tfrac{1}{4}",
}
_SPECIALS = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r'\texttt{"}',
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "æ": r"\ae{}",
    "Σ": r"$\Sigma$",
    # Alone, these would join a neighbour, or be read as an option of the row before.
    **{char: f"{{{char}}}" for char in "[]*`"},
    "-": "-{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def _character(char: str) -> str:
    if char in _SPECIALS or char.isascii():
        return _SPECIALS.get(char, char)
    if char in SYMBOLS:
        return f"${SYMBOLS[char]}$"
    parts = unicodedata.normalize("NFD", char)
    if parts[0].isascii() and parts[0].isalpha() and parts[1:] in _ACCENTS:
        return f"\\{_ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"(U+{ord(char):04X})"  # The basic fonts do not have it.


def as_latex_text(text: str) -> str:
    """What LaTeX typesets as this very text."""
    return re.sub(r"-\{\}(?!-)", "-", "".join(map(_character, text)))


# Tables


# Without this class, Jupyter and Sphinx would typeset what stands between dollar signs.
NO_MATHJAX = 'class="tex2jax_ignore mathjax_ignore"'
_CELL_STYLES = {
    "l": ' style="text-align:left;padding:0.15em 0.6em"',
    "r": ' style="text-align:right;padding:0.15em 0.6em"',
}


def text_table(alignment: str, rows: Sequence[Sequence[str]]) -> list[str]:
    """Pad the cells so that they stand in columns, and return one line for each row."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, side: str, width: int) -> str:
        padding = " " * (width - _width(cell))
        return cell + padding if side == "l" else padding + cell

    return ["  ".join(map(padded, row, alignment, widths)).rstrip() for row in rows]


def _width(text: str) -> int:
    """The number of terminal columns that the text takes."""
    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(unicodedata.combining(char) > 0 for char in text)


def as_markdown(text: str) -> str:
    """The text on one line, with none of it taken for markup."""
    return re.sub(r"([\\`*\[\]<|$&~]|\b_|_\b|^#)", r"\\\1", " ".join(text.split()))


def markdown_table(alignment: str, rows: Sequence[Sequence[str]]) -> str:
    """Write a table as GitHub reads it. The first row is the header."""
    header, *body = ([as_markdown(cell) for cell in row] for row in rows)
    rule = ["---" if side == "l" else "---:" for side in alignment]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])


def latex_table(alignment: str, rows: Sequence[Sequence[str]]) -> str:
    """Write a `tabular`. The first row is the header."""
    header, *body = (" & ".join(map(as_latex_text, row)) + r" \\" for row in rows)
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", header, r"\hline", *body, r"\end{tabular}"]
    )


def _escaped(value: object) -> str:
    return html.escape(str(value))


def html_table(
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    caption: str = "",
    *,
    alignment: str = "",
    named_rows: bool = False,
    attributes: str = NO_MATHJAX,
    render: Callable[[Any], str] = _escaped,
) -> str:
    """Write an HTML table. An empty header or caption is left out.

    Args:
        alignment: By default the page that shows the table aligns its cells.
        named_rows: Whether the first cell of each row is a heading.
        attributes: The HTML attributes of the table element.
        render: Turns a cell into HTML. The default escapes it, so that a user's text stays text.
    """

    def row_html(cells: Sequence[object], n_headings: int) -> str:
        parts = []
        for column, cell in enumerate(cells):
            tag = "th" if column < n_headings else "td"
            style = _CELL_STYLES[alignment[column]] if alignment else ""
            parts.append(f"<{tag}{style}>{render(cell)}</{tag}>")
        return f"<tr>{''.join(parts)}</tr>"

    title = f"<caption>{_escaped(caption)}</caption>" if caption else ""
    head = f"<thead>{row_html(header, len(header))}</thead>" if header else ""
    body = "".join(row_html(row, 1 if named_rows else 0) for row in rows)
    return f"<table {attributes}>{title}{head}<tbody>{body}</tbody></table>"


def html_facts(caption: str, facts: Iterable[tuple[str, object]]) -> str:
    """Write an HTML table with one name and its value in each row."""
    return html_table((), facts, caption, named_rows=True)


Destination = str | os.PathLike[str] | None


def written(text: str, path: Destination) -> str:
    """The text, once it has been written to `path` as UTF-8, unless that is None."""
    if not isinstance(path, str | os.PathLike | None):
        raise InputError(f"path must be a file's name, not {type(path).__name__}.")
    if path is not None:
        Path(path).write_text(text, encoding="utf-8", newline="")
    return text
