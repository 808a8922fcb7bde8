"""What a cell of text says: a number, an amount with a unit, a date, or no value."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from convexsvm.files.data.layout import DATE_ORDERS
from convexsvm.files.data.request import FileFaultError, Request, quoted
from convexsvm.numerics.arrays import Mask

DAYS = "days since 1970-01-01"
"""The unit of dates."""
TIME = "days"
"""The unit of times of day, and of durations."""
ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)

_ASCII = str.maketrans("−–－＋．，％’\u00a0\u202f\u2009", "---+.,%'   ")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
_EXPONENT = r"(?:[eE][-+]?\d+|[dD][-+]\d+)?"
_PLAIN = {mark: re.compile(rf"[-+]?(?:\d++[{mark}]?\d*+|[{mark}]\d+){_EXPONENT}") for mark in ".,"}
_FOR_FLOAT = str.maketrans(",dD", ".ee")
# Babel's locales for each decimal mark. India groups digits in its own way.
_LOCALES = {".": ("en", "en_IN"), ",": ("de",)}
_AFFIX = r"[^-+\d\s().,]{1,8}+\.?+"
_AMOUNT = re.compile(
    rf"(?P<signs>[-+(]*) *(?:(?P<before>{_AFFIX}) *)?(?P<inner>[-+(]?) *"
    rf"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?) *(?P<closing>\)|-(?![^\W\d])|) *"
    rf"(?P<after>{_AFFIX})?(?P<last>\)?)"
)
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_UNIT = re.compile(r"%|‰|°|(?!st|nd|rd|th)°?[^\W\d_]{1,6}(/\w+)?")
_CURRENCY_WORDS = ("kr", "Fr", "Rs", "Rp", "zł", "Kč")  # Those that have no sign of their own.
_CODE = re.compile(r"\d+([A-Za-z]|[A-Z]{2})")  # As 1A and 4G are, and 7kg is not.

_YEAR = r"(?:1[6-9]|2[01])\d\d"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
# Only in these dates is the order of the day and the month in doubt.
_IN_ANY_ORDER = re.compile(r"\d\d?[-/.] ?\d\d?[-/.] ?\d\d(?:\d\d)?(?!\d)")
# dateutil finds a date in nearly anything, such as "1-5" or "May", so it is shown only these.
_MOMENT = re.compile(
    rf"(?P<date>\d{{4}}-\d\d-\d\d|{_YEAR}[-/.]\d\d?[-/.]\d\d?|{_YEAR}[-/]\d\d"
    rf"|{_IN_ANY_ORDER.pattern}|(?:[a-z]+,? )?"
    rf"(?:{_DAY}[- /]?{_MONTH}[- /,]*|{_MONTH} {_DAY},? )\d\d(?:\d\d)?|{_MONTH}[- ]\d{{4}})?"
    r"(?:(?:^|T|,? )(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]\.?m\.?)?"
    r"(?P<zone> ?(?:Z|UTC|GMT)| ?[-+]\d\d(?::?\d\d)?)?))?",
    re.IGNORECASE,
)


class Quantity(NamedTuple):
    """A cell's value and its unit, which is empty for a plain number. 5% is (0.05, "%")."""

    value: float
    unit: str


def tidy(cell: str) -> str:
    """The cell without the spaces, invisible marks and single quotes around it."""
    cell = (cell if cell.isascii() else cell.translate(_INVISIBLE)).strip()
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == "'" else cell


def key(text: str, merge: bool = True) -> str:
    """What two spellings of one label or category have in common."""
    if not merge:
        return unicodedata.normalize("NFC", text)
    folded = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    return folded.removesuffix(".") or folded


def name_key(name: str) -> str:
    """What two spellings of one column's name have in common."""
    return re.sub(r"[-_.()\[\]]", "", key(name))


def inert(text: str) -> str:
    """A user's text as a cell that no spreadsheet takes for a formula."""
    is_formula = len(text) > 1 and text[0] in "=+-@＝＋－＠" and not is_number(text)
    return f"'{text}" if is_formula else text


def spelled(value: object, decimal: str = ".") -> str:
    """A typed value as a text file would have it, with no ".0" on a whole number."""
    if isinstance(value, float | np.floating):
        return str(value).removesuffix(".0").replace(".", decimal)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def number(cell: str, decimal: str) -> float | None:
    """The cell's value, correctly rounded, or None if it is not a number with no unit."""
    found = _amount(cell, decimal)
    return None if found is None or found.unit or cell.endswith((")", "-")) else found.value


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return number(cell, ".") is not None or number(cell, ",") is not None


def is_plain(cell: str, decimal: str) -> bool:
    """Whether the cell is a number with no unit, brackets or marks between its thousands."""
    return bool(_PLAIN[decimal].fullmatch(cell.translate(_ASCII)))


def quantity(cell: str, decimal: str, order: str) -> Quantity | None:
    """The number, amount or date in the cell, if any. `order` is a date's, such as "dmy"."""
    return _amount(cell, decimal) or _moment(cell, order)


def unit_of(cell: str) -> str | None:
    """The cell's unit under any convention, or None if it holds no quantity."""
    found = quantity(cell, ".", "dmy") or quantity(cell, ",", "mdy") or _moment(cell, "ymd")
    return found.unit if found else None


def is_quantity(cell: str) -> bool:
    """Whether the cell holds a quantity, and is no name such as 1A or the season 2001-02."""
    season = re.fullmatch(r"(\d{4})[-/](\d\d)", cell)
    is_season = season and (int(season[1]) + 1) % 100 == int(season[2])
    return not (is_season or _CODE.fullmatch(cell)) and unit_of(cell) is not None


def _amount(cell: str, decimal: str) -> Quantity | None:
    """Such as 1e3, 1.234,5, $1,500.00, 2,5 % or 3 kg. Accountants write −1 as (1) or 1-."""
    cell = tidy(cell if cell.isascii() else cell.translate(_ASCII))
    if _PLAIN[decimal].fullmatch(cell):
        return Quantity(float(cell.translate(_FOR_FLOAT)), "")
    if cell.endswith("-") and is_currency(unit := cell[:-1].strip()):  # Excel's way to write $0.
        return Quantity(0.0, unit)
    parts = _AMOUNT.fullmatch(cell) if len(cell) < 40 else None
    if parts is None:
        return None
    sign = _SIGNS.get("".join(parts.group("signs", "inner", "closing", "last")))
    before, after = parts["before"], parts["after"]
    unit = before or after or ""
    is_known = not unit or (not before and _UNIT.fullmatch(unit)) or is_currency(unit)
    is_code = before and cell.replace("-", "").isalnum()  # As TOP10 is.
    if sign is None or (before and after) or is_code or not is_known:
        return None
    from babel.numbers import NumberFormatError, parse_decimal

    digits = re.sub("[ ']", "," if decimal == "." else ".", parts["digits"])
    for locale in _LOCALES[decimal]:
        try:
            value = parse_decimal(digits, locale, strict=True)
        except (NumberFormatError, ArithmeticError):
            continue
        return Quantity(sign * float(value.scaleb(-2) if unit == "%" else value), unit)
    return None


@lru_cache(maxsize=1024)
def is_currency(unit: str) -> bool:
    """Whether this is a currency's sign or code, such as €, R$ or CHF."""
    if re.fullmatch("[A-Z]{3}", unit):
        from babel import numbers

        return numbers.is_currency(unit)
    has_sign = "Sc" in map(unicodedata.category, unit[-1:])
    is_sign = has_sign and re.fullmatch(r"[^\W\d]{0,3}", unit[:-1]) is not None
    return is_sign or unit.removesuffix(".") in _CURRENCY_WORDS


def _moment(cell: str, order: str) -> Quantity | None:
    """A date, a time of day or both, in days. Each part recurs, so each is parsed on its own."""
    parts = _MOMENT.fullmatch(tidy(cell)) if len(cell) < 60 else None
    if parts is None or not parts[0]:
        return None
    date, time = (_since_origin(part or "0:00", order) for part in parts.group("date", "time"))
    if date is None or time is None:
        return None
    return Quantity((date + time) / timedelta(1), DAYS if parts["date"] else TIME)


def doubt_in_dates(cells: list[str], days: list[float]) -> tuple[str, str] | None:
    """A cell whose century or time zone cannot be known, and why."""
    years = np.array(days).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    zoned = {}
    for cell, year in zip(cells, years.tolist(), strict=True):
        if 2040 <= year <= 2068 and not re.search(r"20[3-6]\d", cell):
            return cell, f"could be in {year - 100} or in {year}. Write years with four digits"
        if (parts := _MOMENT.fullmatch(cell)) and parts["time"]:
            zoned[bool(parts["zone"])] = cell
    if len(zoned) < 2:
        return None
    return zoned[False], f"has no time zone, unlike {quoted(zoned[True])}. Give all one, or none"


class _FixedCentury(parser.parserinfo):  # type: ignore[misc]
    """By default, the century of a year of two digits would depend on today's date."""

    def convertyear(self, year: int, century_specified: bool = False) -> int:
        return year if year > 99 or century_specified else year + (1900 if year > 68 else 2000)


_DATE_PARSER = parser.parser(_FixedCentury())


@lru_cache(maxsize=2**17)
def _since_origin(text: str, order: str) -> timedelta | None:
    fields = re.findall(r"\d+", text) if _IN_ANY_ORDER.fullmatch(text) else None
    first = {"dayfirst": bool(fields) and order == "dmy", "yearfirst": order == "ymd"}
    try:
        moment = _DATE_PARSER.parse("/".join(fields or [text]), default=ORIGIN, **first)
        since: timedelta = moment - ORIGIN
    except (ValueError, OverflowError):
        return None
    # dateutil takes the order only as a hint.
    found = {"d": moment.day, "m": moment.month, "y": moment.year}
    pairs = zip(order, fields or (), strict=False)
    return since if all(int(n) in (found[name], found[name] % 100) for name, n in pairs) else None


def find_date_order(cells: Iterable[str], request: Request) -> str | None:
    """The user's order, training's, or that which these cells show. None if none is needed."""
    if given := request.dates or request.remembered("dates"):
        return str(given)
    dates = list(dict.fromkeys(found[0] for found in map(_IN_ANY_ORDER.match, cells) if found))
    if not dates:
        return None
    # 1/13/2024 says nothing of 02.03.2024, which may have come from another country.
    for mark in "-/.":
        if alike := [date for date in dates if mark in date]:
            _only_order(alike, request)
    return _only_order(dates, request)


def _only_order(dates: list[str], request: Request) -> str:
    """The order that fits most of these dates, or an error if another would read one otherwise."""
    readings = {order: [_since_origin(date, order) for date in dates] for order in DATE_ORDERS}
    fewest = min(days.count(None) for days in readings.values())
    fitting = [order for order in DATE_ORDERS if readings[order].count(None) == fewest]
    for date in dates:
        days = {order: day for order in fitting if (day := _since_origin(date, order)) is not None}
        if len(set(days.values())) > 1:
            choices = (
                f"{(ORIGIN + days[o]).date()} with {request.option('dates', o)}" for o in days
            )
            # The likeliest order is that in which the dates lie closest together.
            spans = {o: np.ptp([d.days for d in readings[o] if d is not None]) for o in days}
            raise FileFaultError(
                f"Day and month cannot be told apart: {quoted(date)} is {', or '.join(choices)}.",
                dates=min(spans, key=spans.__getitem__),
            )
    return fitting[0]


def find_decimal(cells: Iterable[str], delimiter: str | None, request: Request) -> str | None:
    """The user's decimal mark, that which these cells show, or training's under this delimiter."""
    if request.decimal is not None:
        return request.decimal
    readings = ((_amount(c, "."), _amount(c, ",")) for c in cells if "," in c or "." in c)
    shown = ("." if point else "," for point, comma in readings if bool(point) != bool(comma))
    if votes := list(islice(shown, 15)):
        return max(".,", key=votes.count)
    is_alike = (request.remembered("delimiter") or ",") == (delimiter or ",")
    return request.remembered("decimal") if is_alike else None


def may_group(delimiter: str | None, request: Request) -> bool:
    """Whether 1.234 could be over a thousand. Spreadsheets that write it so split at no comma."""
    is_unknown = request.like is None or request.like.decimal == ","
    return delimiter == ";" or (delimiter in ("\t", "|") and is_unknown)


def marker_test(request: Request, decimal: str = ".") -> Callable[[str], bool]:
    """Whether a tidy cell stands for no value. The marker -999 covers -999.00 and -9.99e2 too."""
    words = {tidy(marker).casefold() for marker in request.markers}
    numbers = _marker_numbers(request)
    return lambda cell: (
        cell.casefold() in words or bool(numbers and number(cell, decimal) in numbers)
    )


def marked_missing(values: NDArray[Any], request: Request) -> Mask:
    """Which numbers are markers. In float32, the marker is rounded as the numbers were."""
    with np.errstate(over="ignore"):
        kind = values.dtype if values.dtype.kind == "f" else float
        return np.isin(values, np.array(_marker_numbers(request), kind))


def _marker_numbers(request: Request) -> list[float]:
    markers = request.na_values or ()
    numbers = (number(each, "," if number(each, ".") is None else ".") for each in markers)
    infinite = [float(each) for each in markers if re.fullmatch("(?i)[-+]?inf(inity)?", each)]
    return [value for value in numbers if value is not None] + infinite
