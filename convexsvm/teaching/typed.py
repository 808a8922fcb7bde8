"""Reading an answer as a student gives it: numbers, typed text, or output pasted from Python.

Text such as "w = (2/3; −½)", "[0, 2/9, C, C]" or "array([0.5, 1. ])" is respelt as a Python
expression. That is parsed, and `_value` works out its arithmetic. Nothing in it is run.
"""

from __future__ import annotations

import ast
import re
import unicodedata
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from convexsvm.errors import InputError
from convexsvm.files.data.request import quoted
from convexsvm.numerics.arrays import Floats
from convexsvm.problem import checks

Symbols = Mapping[str, float]
"""The constants that an answer may name, in lower case."""

_LONGEST = 2_000
_LONGEST_ENTRY = 40  # As in "np.float64(-0.12345678901234567e-100), ".
_DECIMAL = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_ENTRY_NAME = re.compile(r"\b[^\W\d]+(\d{1,4}) ?[=≈]")  # As in "a1 = 0, a2 = 1".
_SPELLINGS = [
    (r"[−–—]", "-"),
    (r"[⁄∕÷]", "/"),
    (r"[·×]|\\cdot", "*"),
    (r", ?(?:dtype=[\w.]+|shape=\([\d, ]*\))", ""),
    (r"\b(?:np\.|numpy\.|math\.)|\b(?:array|matrix|tensor|u?int\d+|float\d*)(?=\()", ""),
    (r"fraction\((-?\d+), ?(\d+)\)", r"(\1/\2)"),
    (r"\\(?:left|right)|(?<=\d)\.\.\.(?![\d.])", ""),  # The dots are those of 0.666...
    (r"\\[dt]?frac ?(\d)(\d)", r"(\1/\2)"),
    (r"\\[dt]?frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))"),
    (r"(?<=[])}>])\.$", ""),  # A sentence's full stop.
    (r"^(?:'|\$?[\w\\*]* ?[=≈])|(?<=[])])(?:\^?t|')$|\$", ""),  # A name, or a transpose.
    (r"^<(.*)>$|^⟨(.*)⟩$", r"(\1\2)"),
    (r"[\[{] ?|\( ", "("),
    (r" ?[])}]", ")"),
    (r"(?:\\?sqrt|√) ?", "√"),
    (r" ?([/*^]) ?", r"\1"),
    (r"([\w).]) ([-+]) ", r"\1\2"),  # "1 - 2" is one number, and "1 -2" is two.
    (r"([-+]) ", r"\1"),
]
_AS_PYTHON = [
    (rf"(?<![\w.]){_DECIMAL}", lambda found: found[0] if "." in found[0] else _float(found[0])),
    (rf"({_DECIMAL})√({_DECIMAL})", r"(\1*√\2)"),  # So 1/2√2 divides by both.
    (rf"√({_DECIMAL}|c\b)", r"√(\1)"),
    (r"(?<=[\d.)])(?=[(√]|(?!e[-+]?\d)[a-z])|(?<=\bc)(?=[(√])", "*"),  # As in 2C.
    (r"√", "sqrt"),
    (r"\^", "**"),
    (r"[ ,;]+", ","),
]
_OPERATIONS: dict[Any, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_FUNCTIONS = {"sqrt": np.sqrt, "log": np.log, "ln": np.log, "exp": np.exp}


def is_blank(answer: Any) -> bool:
    """Whether an answer, or any entry of it, is `...`, or text that stands for no answer."""
    if isinstance(answer, np.ndarray) and answer.dtype == object:
        answer = answer.ravel().tolist()
    if isinstance(answer, str):
        return answer.strip().lower() in ("", "...", "…", "-", "–", "—", "n/a")
    nested = isinstance(answer, list | tuple | set)
    return any(map(is_blank, answer)) if nested else answer is ...


def numbers_in(answer: Any, count: int | None, symbols: Symbols | None = None) -> Floats:
    """The numbers of an answer, which may be text, a CVXPY expression, or a list of either."""
    if isinstance(answer, str):
        answer = np.array(typed_numbers(answer, count, symbols))
    elif hasattr(answer, "is_dcp"):
        if (answer := answer.value) is None:
            raise InputError("It is a CVXPY expression that has no value yet.")
    elif isinstance(answer, np.ndarray) and answer.dtype.kind in "OU":
        answer = answer.ravel().tolist()
    if isinstance(answer, list | tuple | set | frozenset | range):
        return np.concatenate([np.zeros(0), *(numbers_in(part, 1, symbols) for part in answer)])
    if np.asarray(answer).dtype == bool:
        raise InputError("It must hold numbers, and not True or False.")
    return checks.finite(answer, "It").ravel(order="F")


def typed_numbers(text: str, count: int | None, symbols: Symbols | None = None) -> list[float]:
    """The numbers in the text, of which there should be `count`, if that is known.

    "0,5" is two numbers or one, and so are "1 1/2" and "5/9 C". The count decides.
    """
    if len(text) > (longest := max(_LONGEST, _LONGEST_ENTRY * (count or 0))):
        raise InputError(f"It has more than {longest:,} characters.")
    plain = _in_one_spelling(text)
    with_decimal_commas = re.sub(r"(?<=\d),(?=\d)", ".", plain)
    with_mixed_numbers = re.sub(r"(?<![\d./])(\d+) (\d+)/(\d+)(?![\d./])", _mixed, plain)
    with_multiples = re.sub(r"(?<=[\d)]) (?=c\b)", "*", plain)
    spellings = plain, with_decimal_commas, with_mixed_numbers, with_multiples
    readings = [_numbers(each, symbols or {}) for each in spellings]
    readable = [reading for reading in readings if reading is not None]
    if not readable:
        raise InputError(f"{quoted(text)} is not a number such as 2/3, or a list such as (1, 0.5).")
    return next((reading for reading in readable if len(reading) == count), readable[0])


def _in_one_spelling(text: str) -> str:
    """The text in lower case, with round brackets, and with spaces only between entries."""
    text = re.sub(r"(\d*) ?([¼-¾⅐-⅞])", _vulgar, text.replace("ᵀ", ""))
    text = re.sub("[⁻²³¹⁰⁴-⁹]+", r"^\g<0>", text)  # Normalising alone would turn 2² into 22.
    text = " ".join(unicodedata.normalize("NFKC", text).lower().split())
    subscripts = [int(each) for each in _ENTRY_NAME.findall(text)]
    if subscripts[:1] in ([0], [1]) and all(b == a + 1 for a, b in pairwise(subscripts)):
        text = _ENTRY_NAME.sub("", text)  # In any other order the names matter, so they stay.
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text).strip()
    return text


def _vulgar(found: re.Match[str]) -> str:
    """½ and 1½ as decimals. In "1 ½" the fraction stays a word of its own."""
    if " " in found[0]:
        return f"{found[1]} {unicodedata.normalize('NFKC', found[2])}"
    return repr(float(found[1] or 0) + unicodedata.numeric(found[2]))


def _mixed(found: re.Match[str]) -> str:
    whole, top, bottom = map(float, found.groups())
    return repr(whole + top / bottom) if top < bottom else found[0]


def _float(word: str) -> str:
    """Python takes no whole number with a leading 0."""
    return word if "e" in word else f"{word}.0"


def _numbers(text: str, symbols: Symbols) -> list[float] | None:
    """None unless the text is arithmetic."""
    if re.search(r"[^-+*/^√(),;. 0-9a-z]", text):
        return None
    for pattern, replacement in _AS_PYTHON:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    try:
        with np.errstate(all="raise", under="ignore"):
            return list(_value(ast.parse(f"[{text}]", mode="eval").body, symbols).tolist())
    except (SyntaxError, ValueError, ArithmeticError, RecursionError, MemoryError):
        return None


def _value(node: ast.expr, symbols: Symbols) -> Floats:
    """An expression's numbers. Arithmetic acts on each, as in (5, 9, 9, 5)/9."""
    match node:
        case ast.Constant(value=float(number)):
            return np.array([number])
        case ast.Name(id=name) if name in symbols:
            return np.array([symbols[name]])
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return np.concatenate([np.zeros(0), *(_value(part, symbols) for part in parts)])
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATIONS:
            return np.asarray(_OPERATIONS[type(sign)](_value(operand, symbols)))
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATIONS:
            sides = _value(left, symbols), _value(right, symbols)
            return np.asarray(_OPERATIONS[type(sign)](*sides))
        case ast.Call(func=ast.Name(id=name), args=[argument]) if name in _FUNCTIONS:
            return np.asarray(_FUNCTIONS[name](_value(argument, symbols)))
    raise ValueError("It is not arithmetic.")
