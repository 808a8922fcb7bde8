"""Numbers and sums written for people, and a document of them as plain text, HTML or LaTeX.

A document is a list of *blocks*, such as paragraphs and tables, each held in all three formats.
Mathematics is Unicode, and stands between dollar signs in prose and in cells. What a user wrote is
`Quoted`, and is never read as markup.
"""

import html
import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from convexsvm.display import NO_MATHJAX, SYMBOLS, as_latex_text, html_table, short, text_table
from convexsvm.files.data.request import printable
from convexsvm.numerics.arrays import Floats

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_SUBSCRIPT_RUN = re.compile("[₀-₉ᵢⱼₖ]+")
_WIDTH = 96
_FORMULA_FONT = "font-family:'STIX Two Math','Cambria Math',serif;font-size:1.1em"
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,array}
\setlength{\parindent}{0pt}
\setlength{\parskip}{1ex}
\renewcommand{\arraystretch}{1.25}
\sloppy
\begin{document}"""
_ROWS_AT_ONCE = 20  # A LaTeX table that could break across pages would need two passes.


def fraction_text(value: Fraction, most_digits: int) -> str:
    """The fraction, or "≈" and a decimal if it is longer. Python will not print a huge integer."""
    if max(abs(value.numerator), value.denominator) < 10**most_digits:
        return str(value)
    shift = int((value.numerator.bit_length() - value.denominator.bit_length()) * math.log10(2))
    rounded = Decimal(float(value / Fraction(10) ** shift)).scaleb(shift, Context(prec=6))
    return f"≈{rounded.normalize(Context()):g}"


def number(value: Any) -> str:
    """A short fraction or decimal in full, and any other number to six digits."""
    if isinstance(value, Fraction | int):
        return fraction_text(Fraction(value), 10).replace("-", "−")
    in_full = f"{value + 0.0:.10g}"
    text = in_full if float(in_full) == value else f"{value:.6g}"
    return text.replace("inf", "∞").replace("e-0", "e-").replace("e+0", "e+").replace("-", "−")


def residual(value: Any) -> str:
    """Write a residual: exactly if it is exact, and otherwise to two digits."""
    return number(value if isinstance(value, Fraction | int) else float(f"{value:.1e}"))


def indexed(symbol: str, index: Any) -> str:
    """Write a symbol with a number as its subscript."""
    return symbol + str(index).translate(_SUBSCRIPTS)


def raised(base: str, power: int) -> str:
    """Such as "u", "u²" or "u^3"."""
    return base + {1: "", 2: "²"}.get(power, f"^{power}")


def times(coefficient: Any, symbol: str) -> str:
    """Such as "w₀", "−2 w₀" or "(2/3) w₀". With no symbol it is the number alone."""
    size = number(abs(coefficient))
    if symbol:
        size = "" if size == "1" else f"({size}) " if "/" in size or "≈" in size else f"{size} "
    return ("−" if coefficient < 0 else "") + size + symbol


def added(*terms: str) -> str:
    """The sum of terms that carry their own signs. Those that are empty or 0 are left out."""
    return " + ".join(term for term in terms if term not in ("", "0")).replace("+ −", "− ") or "0"


def bracketed(value: Any) -> str:
    """A number that can follow a sign."""
    return f"({number(value)})" if value < 0 else number(value)


def equal(*sides: str) -> str:
    """An equation. A side that is rounded brings its own ≈."""
    return " = ".join(sides).replace("= ≈", "≈ ")


def combination(coefficients: Any, symbol: str | Callable[[int], str], most: int) -> str:
    """Σ coefficients[i]·symbolᵢ without its zeros, and with dots for what exceeds `most` terms."""

    def term(at: int) -> str:
        return times(
            coefficients[at], indexed(symbol, at) if isinstance(symbol, str) else symbol(at)
        )

    used = np.flatnonzero(coefficients).tolist()
    return added(*shortened(used, term, most)) if used else ""


def shortened(items: Sequence[Any], write: Callable[[Any], str], most: int) -> list[str]:
    """Write the items. If there are too many, write the first few, "…" and the last."""
    if len(items) <= most:
        return list(map(write, items))
    return [*map(write, items[: most // 2]), "…", write(items[-1])]


def largest(values: Any, most: int) -> list[int]:
    """The positions of the values that are largest in size, in their own order."""
    return sorted(np.argsort(-np.abs(values), kind="stable")[:most].tolist())


def vector(values: Any, most: int) -> str:
    """Write a vector in parentheses, or a single entry without them."""
    entries = ", ".join(shortened(values, number, most))
    return f"({entries})" if len(values) > 1 else entries


def tidy(value: Any, unit: float = 1.0) -> Any:
    """A float that is rounding beside the unit is shown as 0."""
    return 0.0 if isinstance(value, float) and abs(value) < 1e-13 * unit else value


def without_noise(w: Floats, magnitudes: Floats) -> Floats:
    """A weight that is rounding, beside the others and in every score, is shown as 0."""
    sizes = np.abs(w)
    return np.where((sizes < 1e-14 * sizes.max()) & (sizes * magnitudes < 1e-14), 0.0, w)


class Quoted(str):
    """A label or a name, on one line, with control characters spelt out."""

    def __new__(cls, value: object) -> "Quoted":
        return super().__new__(cls, short(printable(str(value))))


class Block(NamedTuple):
    """A part of a document, in each format."""

    text: str
    latex: str
    html: str


Lines = list[tuple[str, str]]
"""Each has words such as "subject to", and a formula with no dollar signs."""

PAGE_BREAK = Block("-" * _WIDTH, r"\clearpage", '<hr style="break-after:page">')


@dataclass(frozen=True, repr=False)
class Explanation:
    """One explanation in three formats. It prints as text, and shows as HTML in a notebook.

    Attributes:
        text: Plain text, with Unicode mathematics.
        latex: A whole LaTeX document in ASCII, for one pass of pdflatex with geometry, amsmath and
            array. A character that the basic fonts lack appears as its code.
        html: A fragment of HTML that needs no scripts or style sheets.
    """

    text: str
    latex: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def rendered(blocks: Sequence[Block]) -> Explanation:
    """The document that these blocks make."""
    return Explanation(
        text="\n\n".join(block.text for block in blocks),
        latex="\n\n".join([_PREAMBLE, *(block.latex for block in blocks), "\\end{document}\n"]),
        html="\n".join([f"<div {NO_MATHJAX}>", *(block.html for block in blocks), "</div>"]),
    )


def heading(title: str) -> Block:
    """The title of a section."""
    latex = rf"\subsection*{{{as_latex_text(title)}}}"
    return Block(f"{title}\n{'=' * len(title)}", latex, f"<h4>{html.escape(title)}</h4>")


def paragraph(prose: str) -> Block:
    """Prose. One that ends in a colon stays on the page of what it introduces."""
    text = _wrapped(_inline(prose, str, lambda formula: formula.replace(" ", "\xa0")))
    latex = _latex(prose) + (r"\par\nopagebreak" if prose.endswith(":") else "")
    return Block(text, latex, f"<p>{_html(prose)}</p>")


def formulas(lines: Lines) -> Block:
    """Displayed formulas, one to a line. As text, a long one breaks only before a sign."""
    width = max(10, *(len(words) for words, _ in lines))
    text = "\n".join(
        _wrapped(
            re.sub(" (?![+−≥≤=] )", "\xa0", formula),
            first=f"  {words.replace('$', ''):{width}}  ",
            rest=" " * (width + 8),
        )
        for words, formula in lines
    )
    rows = [(words, f"${formula}$") for words, formula in lines]
    return Block(text, _two_columns(0.12, rows), _table_html("ll", (), rows))


def listed(words: str, items: list[str]) -> Lines:
    """Lines of formulas, with the words before the first. Empty ones are left out."""
    return [("" if at else words, formula) for at, formula in enumerate(filter(None, items))]


def table(alignment: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> Block:
    """A table, with "l" or "r" for each column. With no header it lists names and their values."""
    plain = [[_inline(cell, str, str) for cell in row] for row in [header, *rows] if row]
    text = textwrap.indent("\n".join(text_table(alignment, plain)), "  ")
    markup = _table_html(alignment, header, rows)
    if not header:
        return Block(text, _two_columns(0.26, rows), markup)
    top, body = _row_latex(header) + r" \hline", list(map(_row_latex, rows))
    starts = range(0, max(len(rows), 1), _ROWS_AT_ONCE)
    latex = "\n\n".join(_tabular(alignment, [top, *body[at : at + _ROWS_AT_ONCE]]) for at in starts)
    return Block(text, f"{{\\footnotesize\n{latex}}}" if len(header) > 6 else latex, markup)


def from_columns(columns: dict[str, list[str]], *, last: str = "r") -> Block:
    """A table of numbers, whose last column may have another alignment."""
    rows = list(zip(*columns.values(), strict=True))
    return table("r" * (len(columns) - 1) + last, list(columns), rows)


def _inline(text: str, words: Callable[[str], str], formula: Callable[[str], str]) -> str:
    """Render the words and the formulas of a line, each in its own way."""
    parts = [text] if isinstance(text, Quoted) else text.split("$")
    return "".join(formula(part) if at % 2 else words(part) for at, part in enumerate(parts))


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    """Lines break at ordinary spaces, and never at no-break ones."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, first, rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text).replace("\xa0", " ")


def _lowered(run: re.Match[str]) -> str:
    """Subscripts as ordinary characters."""
    return unicodedata.normalize("NFKC", run[0])


def _html(text: str) -> str:
    return _inline(text, html.escape, _formula_html)


def _formula_html(formula: str) -> str:
    marked = _SUBSCRIPT_RUN.sub(lambda run: f"<sub>{_lowered(run)}</sub>", html.escape(formula))
    return f'<span style="{_FORMULA_FONT}">{marked}</span>'


def _table_html(alignment: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    style = 'style="margin:0.8em 1.5em"'
    return html_table(header, rows, alignment=alignment, attributes=style, render=_html)


def _latex(text: str) -> str:
    return _inline(text, as_latex_text, _formula_latex)


def _formula_latex(text: str) -> str:
    """Respell, in turn: 1e−5, powers, functions, subscripts, spaces, long lists, and symbols."""
    text = re.sub(r"(?<=\d)e\+?(−?\d+)", r"{×}10^{\1}", text)
    text = re.sub(r"\^(\d+)", r"^{\1}", text)
    text = re.sub(r"(?<![a-z])(max|min|exp|log)(?![a-z])", r"\\\1", text)
    text = _SUBSCRIPT_RUN.sub(lambda run: f"_{{{_lowered(run)}}}", text)
    text = re.sub(r"(?<=\d) (?=[^-+−=≥≤<>])", r"\\,", text).replace(",  ", r",\quad ")
    text = text.replace(", ", r",\allowbreak ") if text.count(", ") > 2 else text
    return f"${''.join(SYMBOLS.get(char, char) for char in text)}$"


def _two_columns(first: float, rows: Sequence[Sequence[str]]) -> str:
    """A LaTeX table for each row. Its columns are paragraphs, so a long formula can break."""
    column = r">{{\raggedright\arraybackslash}}p{{{:.2f}\linewidth}}"
    columns = column.format(first) + column.format(0.90 - first)
    return "\\\\\n".join(_tabular(columns, [_row_latex(row)]) for row in rows)


def _row_latex(cells: Sequence[str]) -> str:
    return " & ".join(map(_latex, cells)) + r" \\"


def _tabular(columns: str, lines: Sequence[str]) -> str:
    begin = f"\\hspace*{{1em}}\\begin{{tabular}}[t]{{{columns}}}"
    return "\n".join([begin, *lines, r"\end{tabular}"])
