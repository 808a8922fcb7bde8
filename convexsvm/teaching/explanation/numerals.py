"""Numbers and sums, written for people."""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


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
    short = f"{value + 0.0:.10g}"
    text = short if float(short) == value else f"{value:.6g}"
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
