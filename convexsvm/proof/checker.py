"""Checks a convexsvm proof file in exact arithmetic. Run it as `python checker.py FILE`.

A *form* is an affine function of a model: of w, its scores w·φ(xᵢ), and unpenalised variables u.
Every problem is to minimise P = q·u + Σ cᵢ·ℓᵢ(the largest of term i's forms) + l1·‖w‖₁ + l2·‖w‖²,
where each ℓᵢ is convex and never falls. A constraint, form ≤ 0, is a term whose ℓ is 0 or infinite.

The optimum is at most P at any model. Now give each form a multiplier a ≥ 0, with the sum Aᵢ in
term i. If q·u + Σ a·form comes to k + v·w, with no u left in it, then the optimum is at least
D = k − Σ cᵢ·ℓᵢ*(Aᵢ/cᵢ) − Σ (|vⱼ| − l1)₊²/(4·l2). P is rounded up and D down.

convexsvm's reference/proof-format.md has the format and the reasons. The exit status is 0 if all is
proven, 3 if the bounds are valid but further apart than --tol, and 2 if the file is refused.
"""

import argparse
import hashlib
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import MAX_EMAX, MIN_EMIN, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from fractions import Fraction
from functools import cache
from itertools import pairwise, repeat
from operator import add, mul, sub
from typing import Any, NamedTuple

HEADER = "convexsvm-proof 1"
KERNEL_PARAMETERS = {"linear": 0, "matrix": 0, "rbf": 1, "laplacian": 1, "polynomial": 3}
CLAIMS = ("optimal", "bounds", "inseparable", "infeasible")
ASSUMPTION = "The kernel matrix is positive semidefinite."
NOT_SEMIDEFINITE = "the kernel matrix is not positive semidefinite"
LOSSES = {  # ℓ of the shortfall, target − margin; the target; and whether an excess counts too.
    "hard": ("wall", 1, False),
    "hinge": ("ramp", 1, False),
    "perceptron": ("ramp", 0, False),
    "squared_hinge": ("square", 1, False),
    "squared": ("square", 1, True),
    "logistic": ("softplus", 0, False),
    "exponential": ("exp", 0, False),
    "epsilon_insensitive": ("ramp", 0, True),
    "squared_epsilon_insensitive": ("square", 0, True),
}
KINDS = {  # The parameter; how many classes; the losses; and the sign of ρ or ε in a shortfall.
    "classification": ("T", 2, list(LOSSES)[:-2], 0),
    "epsilon-regression": ("ε", 0, list(LOSSES)[-2:], 0),
    "nu-regression": ("ν", 0, list(LOSSES)[-2:], -1),
    "nu-classification": ("ν", 2, ["perceptron"], 1),
    "one-class": ("ν", 0, ["perceptron"], 1),
    "crammer-singer": ("T", None, ["hinge"], 0),
}

TOLERANCE = 1e-9  # The relative gap that counts as optimal, unless the reader gives another.

# Limits: a file beyond any of them is refused before the bounds are computed.
MOST_BYTES = 2**28
MOST_BITS = 2**18  # In a numerator, a denominator or a vector's common denominator.
MOST_WORK = 1e10  # Products of two 256-bit words. The reader of a proof can raise it.
WORK_PER_BYTE = 5  # The limit on work also limits memory, by default to 2 GB.
BYTES_PER_FIELD, BYTES_PER_LINE, BYTES_PER_FORM = 150, 250, 1000  # As Python holds them, roughly.
MOST_ELIMINATED = 48  # Rows of a matrix that are tested for semidefiniteness.

# Correctness:
BITS = 200  # A kernel's exponentials are in units of 1/ONE,
ONE = 1 << BITS
ERROR = 1 << 40  # and are within this many units of the truth.
UPWARD = Context(50, ROUND_CEILING)  # For losses. `decimal` rounds exp and ln to the nearest.
LARGEST_EXPONENT = 2048

Row = dict[int, int]
Vector = dict[int, Fraction]
Form = dict[tuple[str, int], Any]  # The factors of ("w", j), ("f", i) for a score, ("u", k), and
CONSTANT = ("1", 0)
Bound = Any  # A Fraction or an integer, or an infinite float.


class RefusedError(Exception):
    """The file is malformed, too large or false."""


class TooMuchWorkError(RefusedError):
    """The file may be sound, but the reader must allow more work to find out."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise RefusedError(complaint)


@cache
def exp_table(head: int) -> int:
    """ONE·exp(−head/2⁴⁰), within 2 units."""
    return int(ONE * Fraction(Context(70).exp(Decimal(-head / 2**40))))  # The quotient is exact.


def exp_fixed(x: int) -> int:
    """ONE·exp(−x/ONE) for x ≥ 0, within 2³⁶ units. Four factors come from the table, and leave
    r < 2⁻⁴⁰, where the cubic Taylor polynomial's remainder is under r⁴/24, or 2³⁶/1.5 units."""
    head = x >> (BITS - 40)
    if head >> 48:
        return 0  # exp(−256) is less than a unit.
    r = x - (head << (BITS - 40))
    square = r * r >> BITS
    value = ONE - r + (square >> 1) - (square * r >> BITS) // 6
    for mask in (0xFFF, 0xFFF << 12, 0xFFF << 24, 0xFFF << 36):
        value = value * exp_table(head & mask) >> BITS
    return value


def rounded_up(x: Fraction | int) -> Decimal:
    return UPWARD.divide(x.numerator, x.denominator)


def exp_above(x: Bound) -> Fraction:
    return Fraction(UPWARD.next_plus(UPWARD.exp(rounded_up(max(x, -LARGEST_EXPONENT)))))


def log_above(x: Fraction) -> Fraction:
    near_one = abs(x.numerator - x.denominator) << 80 < x.denominator  # Then x − 1 is tighter.
    return x - 1 if near_one else Fraction(UPWARD.next_plus(UPWARD.ln(rounded_up(x))))


def loss_above(loss: str, e: Bound) -> Bound:
    """An upper bound on ℓ(e)."""
    if loss == "wall":
        return math.inf if e > 0 else 0
    if loss == "exp":
        return math.inf if e > LARGEST_EXPONENT else exp_above(e)
    if loss == "softplus":  # log(1 + exp(e))
        return max(e, 0) + log_above(1 + exp_above(-abs(e)))
    return max(e, 0) ** 2 if loss == "square" else max(e, 0)


def conjugate_above(loss: str, t: Fraction) -> Bound:
    """An upper bound on ℓ*(t), the supremum of t·e − ℓ(e), for t > 0."""
    if loss in ("ramp", "softplus") and t > 1:
        return math.inf
    if loss == "exp":
        return t * log_above(t) - t
    if loss == "softplus":
        return sum(share * log_above(share) for share in (t, 1 - t) if share)
    return t**2 / 4 if loss == "square" else 0


def words(numbers: Iterable[Fraction | int]) -> int:
    """The length of the longest numerator or denominator, in words of 256 bits."""
    return 1 + max([0, *(abs(x.numerator) | x.denominator for x in numbers)]).bit_length() // 256


def integer_rows(rows: Sequence[Mapping[int, Fraction | float]]) -> tuple[list[Row], int]:
    """The rows times their common denominator, and that denominator."""
    ratios, unit = {x: x.as_integer_ratio() for x in {x for r in rows for x in r.values()}}, 1
    for q in {q for _, q in ratios.values()}:
        unit = math.lcm(unit, q)
        require(unit.bit_length() <= MOST_BITS, "a common denominator is too long")
    require(len(ratios) * unit.bit_length() <= 8 * MOST_BYTES, "a vector is too large")
    whole = {x: p * (unit // q) for x, (p, q) in ratios.items()}
    return [{j: whole[x] for j, x in row.items() if x} for row in rows], unit


def dot(a: Mapping[Any, Any], b: Mapping[Any, Any]) -> Any:
    return sum(map(mul, map(a.get, b, repeat(0)), b.values()))


def combination(pairs: Iterable[tuple[Any, Mapping[Any, Any]]]) -> dict[Any, Any]:
    """Σ factor·vector, with its zeros left out."""
    total: dict[Any, Any] = defaultdict(int)
    for factor, vector in pairs:
        for key, x in vector.items():
            total[key] += factor * x
    return {key: x for key, x in total.items() if x}


def factors(letter: str, form: Form) -> Vector:
    return {k: x for (name, k), x in form.items() if name == letter}


def named(letter: str, vector: Vector) -> Form:
    return {(letter, k): x for k, x in vector.items()}


def exact(text: str) -> Fraction:
    return Fraction(float(text))  # A decimal stands for the nearest float64.


def number(text: str) -> Fraction:
    if not re.fullmatch("-?0x[0-9a-f]+/0x[0-9a-f]+", text):
        return exact(text)
    p, q = (int(side, 16) for side in text.split("/"))
    require(q and (abs(p) | q).bit_length() <= MOST_BITS, "a fraction is too long, or is over 0")
    return Fraction(p, q)


def shown(x: Bound, rounding: str | None = None, digits: int = 15) -> str:
    context = Context(digits, rounding, MIN_EMIN, MAX_EMAX)
    return f"{x if isinstance(x, float) else context.divide(*x.as_integer_ratio()):g}"


class Reader:
    """Reads a file's lines in order, and adds up the work and memory that checking will take."""

    def __init__(self, content: bytes, max_work: float) -> None:
        require(len(content) <= MOST_BYTES, f"it is longer than {MOST_BYTES:,} bytes")
        self.max_work = max_work
        self.position = self.work = self.memory = 0
        n_lines = content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n")
        n_fields = content.count(b" ") + content.count(b",")
        self.spend(memory=BYTES_PER_LINE * n_lines + BYTES_PER_FIELD * n_fields)
        content = b"\n".join(map(bytes.rstrip, content.removeprefix(b"\xef\xbb\xbf").splitlines()))
        require(content.startswith(f"{HEADER}\n".encode()), f'its first line is not "{HEADER}"')
        body, _, last = content.rstrip(b"\n").rpartition(b"\n")
        digest = hashlib.sha256(body + b"\n").hexdigest()
        require(last == f"sha256 {digest}".encode(), "it is truncated or altered: the digest fails")
        self.lines = (body + b"\n" + last).decode("ascii", "replace").split("\n")

    def take(self, keyword: str) -> list[str]:
        self.position += 1
        while self.lines[self.position].startswith("#"):
            self.position += 1
        first, *fields = self.lines[self.position].split(" ")
        require(first == keyword, f'"{keyword}" was expected')
        return fields

    def count(self, keyword: str) -> int:
        require(re.fullmatch("[0-9]{1,10}", text := " ".join(self.take(keyword))), "not a count")
        return int(text)

    def entries(self, keyword: str, length: float, parse: Callable[[str], Any]) -> dict[int, Any]:
        """Fields position:value, whose positions must rise and stay below the length."""
        pairs = [(int(k), text) for k, text in map(str.split, self.take(keyword), repeat(":"))]
        rising = all(i < j for i, j in pairwise([-1, *(k for k, _ in pairs), length]))
        require(rising, "positions are out of order or out of range")
        return {k: parse(text) for k, text in pairs}

    def spend(self, work: int = 0, memory: int = 0) -> None:
        """Counts work and bytes before they are used, and refuses the file if they are too many."""
        self.work += work
        self.memory += memory
        needed = max(self.work, WORK_PER_BYTE * self.memory)
        if needed > self.max_work:
            raise TooMuchWorkError(
                f"checking it counts as at least {shown(needed, ROUND_CEILING, 2)} operations, "
                f"and the limit is {self.max_work:g}"
            )


class Data:
    """The kernel and the points rows[i]/unit. For "matrix", the rows are K's lower triangle."""

    def __init__(self, reader: Reader) -> None:
        self.kernel, *texts = reader.take("kernel")
        require(KERNEL_PARAMETERS.get(self.kernel) == len(texts), "the kernel is unknown")
        self.parameters = list(map(exact, texts))
        self.gamma, self.coef0, degree = [*self.parameters, *[Fraction(1)] * 3][:3]
        self.degree, self.linear = int(degree), self.kernel == "linear"
        require(self.gamma > 0 and degree == self.degree > 0, "gamma or the degree is invalid")
        self.semidefinite = self.kernel != "matrix" and self.coef0 >= 0
        self.features, n = reader.count("features"), reader.count("rows")
        widths = range(1, n + 1) if self.kernel == "matrix" else repeat(self.features, n)
        self.rows, self.unit = integer_rows([reader.entries("row", d, float) for d in widths])


class Problem:
    """One problem. A term is c, ℓ, and its forms by the positions of their multipliers.

    It numbers its own n rows, which `members` lists. Only Crammer–Singer has several outputs: the
    k-th has weights from k·d on, scores from k·n on and the intercept uₖ. With ν, u₁ is ρ or ε.
    """

    def __init__(self, reader: Reader, data: Data) -> None:
        self.data, (self.kind, text) = data, reader.take("kind")
        self.parameter, (self.symbol, count, losses, self.r) = exact(text), KINDS[self.kind]
        require(self.parameter > 0 or (self.symbol == "ε" and not self.parameter), "bad parameter")
        self.classes = tuple(map(str, json.loads(" ".join(reader.take("classes")))))
        (self.loss,), (self.l1, self.l2) = reader.take("loss"), map(number, reader.take("penalty"))
        counted = len(self.classes) > 1 if count is None else len(self.classes) == count
        require(self.loss in losses and counted, "the loss or the classes do not suit the kind")
        require(min(self.l1, self.l2) >= 0, "the penalty is negative")
        require(data.linear or (self.l1 == 0 < self.l2 and count is not None), "it takes no kernel")
        self.intercept = ("no", "yes").index(" ".join(reader.take("intercept")))
        labels = reader.entries("labels", len(data.rows), int if self.classes else exact)
        self.members, self.labels, self.n = list(labels), list(labels.values()), len(labels)
        require(count == 0 or all(0 <= y < len(self.classes) for y in self.labels), "no such class")
        require(len(self.classes) <= max(self.n, 2), "there are more classes than rows")
        self.weights = reader.entries("weights", self.n, exact)
        require(min(self.weights.values(), default=0) > 0, "a weight is not positive")
        self.outputs = len(self.classes) if count is None else 1
        n_forms = self.n * (2 if LOSSES[self.loss][2] else self.outputs)
        reader.spend(work=1000 * self.n * self.outputs, memory=BYTES_PER_FORM * n_forms)
        self.length = data.features * self.outputs if data.linear else self.n
        self.constraints = [self.constraint(reader) for _ in range(reader.count("constraints"))]

        (loss, _, two_sided), nu = LOSSES[self.loss], self.parameter
        self.S = sum(self.weights.values()) * (nu if self.kind == "one-class" else 1)
        self.q: Form = {("u", 1): -self.r * (1 if self.kind == "one-class" else nu)}
        self.terms = [(s / self.S, loss, self.shortfalls(i)) for i, s in self.weights.items()]
        self.first_constraint = self.n * (2 if two_sided else self.outputs)
        tube: list[Form] = [{("u", 1): -1}] if self.kind == "nu-regression" else []  # ε ≥ 0
        for position, form in enumerate(self.constraints + tube, self.first_constraint):
            self.terms.append((Fraction(1), "wall", {position: form}))
        self.forms = {k: form for _, _, forms in self.terms for k, form in forms.items()}
        self.scored = {i for form in self.forms.values() for i in factors("f", form)}

    def constraint(self, reader: Reader) -> Form:
        (h,) = map(exact, reader.take("at-most"))
        G = named("w" if self.data.linear else "f", reader.entries("model", self.length, exact))
        return G | named("u", reader.entries("free", math.inf, exact)) | {CONSTANT: -h}

    def shortfalls(self, i: int) -> dict[int, Form]:
        """Row i's forms: by how much its margin misses the target, in each way that counts."""
        label, (_, target, two_sided) = self.labels[i], LOSSES[self.loss]
        scale = 1 / self.parameter if self.symbol == "T" else 1

        def f(k: int, factor: Fraction | int) -> Form:
            return {("f", k * self.n + i): factor} | ({("u", k): factor} if self.intercept else {})

        if self.kind == "crammer-singer":
            rivals = (k for k in range(self.outputs) if k != label)
            return {k * self.n + i: f(k, scale) | f(label, -scale) | {CONSTANT: 1} for k in rivals}
        y = 2 * label - 1 if self.classes else 1
        target = label if self.kind.endswith("regression") else target
        epsilon = self.parameter if self.symbol == "ε" else 0
        r = {("u", 1): self.r} if self.r else {}
        return {
            k * self.n + i: f(0, -side * y * scale) | r | {CONSTANT: side * target - epsilon}
            for k, side in enumerate((1, -1) if two_sided else (1,))
        }

    def row(self, position: int) -> Row:
        """The point whose product with w is the score at this position."""
        k, i = divmod(position, self.n)
        row = self.data.rows[self.members[i]]
        return {k * self.data.features + j: x for j, x in row.items()} if k else row

    def __str__(self) -> str:
        kernel = " ".join([self.data.kernel, *(f"{float(x):.15g}" for x in self.data.parameters)])
        classes = f" of {' and '.join(map(repr, self.classes))}" if self.classes else ""
        slope = 0 if self.loss == "hard" else (self.l1 + 2 * self.l2) * self.S
        numbers = 1 / slope if slope else math.inf, self.parameter, self.l1, self.l2
        C, parameter, l1, l2 = (f"{float(shown(x)):.15g}" for x in numbers)
        return (
            f"{self.kind.capitalize()}{classes} on {len(self.weights)} rows, with "
            f"{f'C = {C} and ' if self.r < 1 else ''}{self.symbol} = {parameter}.\n  Kernel: "
            f"{kernel}. Loss: {self.loss}. Penalty: {l1}·‖w‖₁ + {l2}·‖w‖². Intercept: "
            f"{('no', 'yes')[self.intercept]}. Constraints: {len(self.constraints)}."
        )


class Part(Problem):
    """A problem with its evidence: a claim, a model and multipliers."""

    def __init__(self, reader: Reader, data: Data) -> None:
        super().__init__(reader, data)
        (self.writers_tolerance,) = map(exact, reader.take("tolerance"))
        self.claim, lower, upper = reader.take("claim")
        self.low, self.high = float(lower), float(upper)
        require(self.claim in CLAIMS and self.writers_tolerance >= 0, "the claim is malformed")
        count = reader.count("monomials")
        self.monomials = [reader.entries("monomial", data.features, int) for _ in range(count)]
        self.coefficients: Vector = reader.entries("coefficients", count or self.length, number)
        self.beta = {} if data.linear or count else self.coefficients
        self.free: Vector = reader.entries("free", math.inf, number)
        require(self.intercept or min(self.free, default=math.inf) >= self.outputs, "b must be 0")
        self.multipliers: Vector = reader.entries("multipliers", math.inf, number)
        require(self.multipliers.keys() <= self.forms.keys(), "a multiplier has no form")
        require(min(self.multipliers.values(), default=0) >= 0, "a multiplier is negative")
        self.used = sorted(self.scored | self.beta.keys())
        reader.spend(work=self.work())

    def work(self) -> int:
        """An estimate of how many products of two words the bounds will take."""
        data, rows = self.data, [self.data.rows[self.members[i % self.n]] for i in self.used]
        numbers: list[Fraction | int] = [self.l1, self.l2, self.parameter]
        for vector in (self.coefficients, self.free, self.multipliers, self.weights):
            (whole,), unit = integer_rows([vector])
            numbers += [unit, *whole.values()]
        short = words([data.unit, *(max(map(abs, row.values()), default=0) for row in rows)])
        long, short = words(numbers), short + words(data.parameters) - 1
        entry = short * data.degree  # The words in an entry of K.
        stored = 0 if data.kernel == "matrix" else sum(map(len, rows))
        work = (sum(map(len, self.forms.values())) + len(numbers) + 500) * (entry + long + 8) ** 2
        work += (stored + len(rows) * sum(map(len, self.monomials))) * entry * (short + long)
        if not data.linear:
            support = {i for k in self.multipliers for i in factors("f", self.forms[k])}
            column = stored * short**2 + len(rows) * (entry * (entry + long) + 40)
            work += len(support | self.beta.keys()) * column // 2
        eliminated = 0 if data.semidefinite else min(len(rows), MOST_ELIMINATED)
        return work + eliminated**5 * entry**2 // 100


def read(content: bytes, max_work: float = MOST_WORK) -> list[Part]:
    """The problems of a proof file, checked for their form and size only."""
    reader = Reader(content, max_work)
    try:
        data = Data(reader)
        parts = [Part(reader, data) for _ in range(reader.count("problems"))]
        reader.take("sha256")
        require(parts and reader.position == len(reader.lines) - 1, "the problems are miscounted")
    except TooMuchWorkError:
        raise
    except (RefusedError, ValueError, TypeError, OverflowError, LookupError, RuntimeError) as error:
        cause = error if isinstance(error, RefusedError) else "a field is missing or malformed"
        raise RefusedError(f"by line {reader.position + 1}, {cause}") from None
    return parts


def kernel_of(part: Part) -> tuple[Callable[[int, int], int], int, int]:
    """A function k, a unit and an error, such that |k(i, j) − unit·Kᵢⱼ| ≤ error."""
    data, rows = part.data, list(map(part.row, range(part.n)))
    if data.kernel == "matrix":
        return lambda i, j: rows[max(i, j)].get(part.members[min(i, j)], 0), data.unit, 0
    (p, q), (r, s) = data.gamma.as_integer_ratio(), data.coef0.as_integer_ratio()
    q *= data.unit if data.kernel == "laplacian" else data.unit**2
    dense = len(part.used) * data.features <= 4 * sum(len(rows[i]) for i in part.used)
    lists = {i: [rows[i].get(j, 0) for j in range(data.features)] for i in part.used if dense}
    squares, polynomial = {i: dot(rows[i], rows[i]) for i in part.used}, data.kernel == "polynomial"

    def entry(i: int, j: int) -> int:
        columns = () if dense else rows[i].keys() | rows[j].keys()
        a, b = (lists[k] if dense else [rows[k].get(c, 0) for c in columns] for k in (i, j))
        if polynomial:
            return int((p * s * sum(map(mul, a, b)) + r * q) ** data.degree)
        if data.kernel == "rbf":
            distance = squares[i] + squares[j] - 2 * sum(map(mul, a, b))
        else:
            distance = sum(map(abs, map(sub, a, b)))
        return exp_fixed(p * distance << BITS >> (q.bit_length() - 1))  # q is a power of two.

    return (entry, (q * s) ** data.degree, 0) if polynomial else (entry, ONE, ERROR)


def is_semidefinite(matrix: list[list[int]], shifts: Iterable[int]) -> bool:
    """Whether a lower triangle, with shifts added to its diagonal, is semidefinite (Bareiss)."""
    rows = [[*row[:-1], row[-1] + shift] for row, shift in zip(matrix, shifts, strict=False)]
    previous = 1
    while rows:
        *last, pivot = rows.pop()
        if pivot < 0 or (pivot == 0 and any(last)):
            return False
        if pivot:
            for i, row in enumerate(rows):
                row[:] = [(pivot * x - last[i] * last[j]) // previous for j, x in enumerate(row)]
            previous = pivot
    return True


def assumptions_of(part: Part, squares: list[tuple[Row, int]]) -> tuple[str, ...]:
    """Tests a kernel that need not be semidefinite on a sample of rows, and on each (z, zᵀKz)."""
    kernel, sample = kernel_of(part)[0], part.used[:: math.ceil(len(part.used) / MOST_ELIMINATED)]
    matrix = [[kernel(i, j) for j in sample if j <= i] for i in sample]
    slack = {i: abs(kernel(i, i)) >> 8 for i in part.used}  # More than float32's rounding.
    if is_semidefinite(matrix, repeat(0)) and all(square >= 0 for _, square in squares):
        return () if sample == part.used else (f"{ASSUMPTION} It is too large to test in full.",)
    nearly = all(square + sum(slack[i] * x * x for i, x in z.items()) >= 0 for z, square in squares)
    require(nearly and is_semidefinite(matrix, map(slack.__getitem__, sample)), NOT_SEMIDEFINITE)
    return (f"{ASSUMPTION} As stored it is not quite, by an amount that rounding could explain.",)


def explicit_v(part: Problem, total: Form) -> Vector:
    """The factor of w in a form, for the linear kernel."""
    (alpha,), unit = integer_rows([factors("f", total)])
    of_rows = combination((a, part.row(i)) for i, a in alpha.items())
    return combination([(Fraction(1, unit * part.data.unit), of_rows), (1, factors("w", total))])


class Products:
    """The inner products in feature space that the bounds need, given the form Σ a·form.

    w·φ(xᵢ) is within `error` of scores[i], and `norm` is at least ‖w‖². `excess` is at least
    Σ (|vⱼ| − l1)₊², and `cancels` says whether v is certainly 0. An indefinite kernel can make
    ‖v‖² negative. Then `excess` is 0, and `deficit` is −‖v‖².
    """

    def __init__(self, part: Part, total: Form) -> None:
        self.assumptions: tuple[str, ...] = ()
        self.error = self.norm = self.excess = self.deficit = Fraction(0)
        if part.data.linear:
            ((w,), unit), v = integer_rows([part.coefficients]), explicit_v(part, total)
            self.norm, self.cancels = Fraction(dot(w, w), unit**2), not v
            unit *= part.data.unit
            self.scores = {i: Fraction(dot(w, part.row(i)), unit) for i in part.used}
            self.excess += sum((abs(x) - part.l1) ** 2 for x in v.values() if abs(x) > part.l1)
        else:
            self.use_kernel(part, total)
        if part.monomials:
            self.use_monomials(part)

    def use_kernel(self, part: Part, total: Form) -> None:
        (alpha,), alpha_unit = integer_rows([factors("f", total)])
        (beta,), beta_unit = integer_rows([part.beta])
        (kernel, unit, error), support = kernel_of(part), sorted(beta.keys() | alpha.keys())
        betas, alphas = ([each.get(i, 0) for i in support] for each in (beta, alpha))
        sums, quadratic = list[int](), 0
        for k, i in enumerate(support):  # Each entry below the diagonal is used twice.
            row = [kernel(i, j) for j in support[: k + 1]]
            sums = [*map(add, sums, map(mul, row, repeat(betas[k]))), sum(map(mul, row, betas))]
            quadratic += alphas[k] * (2 * sum(map(mul, row, alphas)) - row[k] * alphas[k])
        scores = dict(zip(support, sums, strict=True))
        for i in part.scored - scores.keys():
            scores[i] = sum(value * kernel(i, j) for j, value in beta.items())
        self.scores = {i: Fraction(score, unit * beta_unit) for i, score in scores.items()}
        alpha_sum, beta_sum = sum(map(abs, alphas)), sum(map(abs, betas))
        self.error = Fraction(error * beta_sum, unit * beta_unit)
        w_squared = Fraction(dot(scores, beta) + error * beta_sum**2, unit * beta_unit**2)
        v_squared = Fraction(quadratic + error * alpha_sum**2, unit * alpha_unit**2)
        self.norm = max(w_squared, Fraction(0))
        self.excess = max(v_squared, Fraction(0))
        self.deficit = self.excess - v_squared
        # The kernels with an error are those in which distinct points are linearly independent.
        on_points = combination((a, {tuple(part.row(i).items()): 1}) for i, a in alpha.items())
        self.cancels = not on_points if error else quadratic <= 0
        if not part.data.semidefinite:
            self.assumptions = assumptions_of(part, [(alpha, quadratic), (beta, dot(scores, beta))])

    def use_monomials(self, part: Part) -> None:
        """For w·φ(x) = Σθ·x^e, ‖w‖² = Σθ²/κ, where the kernel is Σκ·x^e·x′^e."""
        data, distinct = part.data, {tuple(powers.items()) for powers in part.monomials}
        require(data.kernel == "polynomial" and data.semidefinite, "the kernel has no monomials")
        require(len(distinct) == len(part.monomials), "a monomial is repeated")
        (thetas,), unit = integer_rows([part.coefficients])
        scores = dict.fromkeys(part.scored, 0)
        for k, theta in thetas.items():
            powers = part.monomials[k]
            rest = data.degree - sum(powers.values())
            valid = min([rest, *powers.values()]) >= 0 and 0 not in powers.values()
            require(valid and data.coef0**rest, "a monomial is not one of the kernel's")
            repeats = math.prod(map(math.factorial, [rest, *powers.values()]))
            kappa = data.gamma ** (data.degree - rest) * data.coef0**rest
            self.norm += theta**2 / (kappa * (math.factorial(data.degree) // repeats) * unit**2)
            for i in scores:
                value = math.prod(part.row(i).get(j, 0) ** power for j, power in powers.items())
                scores[i] += theta * value * data.unit**rest
        self.scores = {i: Fraction(x, unit * data.unit**data.degree) for i, x in scores.items()}


def upper_bound(part: Part, products: Products) -> Bound:
    """P at the model, rounded up. It is infinite if the model is not feasible."""
    model = named("w", part.coefficients) | named("f", products.scores) | named("u", part.free)
    model[CONSTANT] = 1

    def above(form: Form) -> Any:
        doubt = products.error and products.error * sum(map(abs, factors("f", form).values()))
        return dot(model, form) + doubt

    losses = [loss_above(loss, max(map(above, forms.values()))) for _, loss, forms in part.terms]
    if math.inf in losses:
        return math.inf
    penalty = part.l1 * sum(map(abs, part.coefficients.values())) + part.l2 * products.norm
    return above(part.q) + sum(map(mul, (cost for cost, _, _ in part.terms), losses)) + penalty


def lower_bound(part: Part, products: Products, total: Form) -> Bound:
    """D, rounded down. It is minus infinity if the multipliers are not feasible."""
    unbalanced = factors("u", combination([(1, part.q), (1, total)]))
    sums = [(c, loss, sum(part.multipliers.get(k, 0) for k in ks)) for c, loss, ks in part.terms]
    conjugates = [(c, conjugate_above(loss, A / c)) for c, loss, A in sums if A]
    if unbalanced or (products.excess and not part.l2) or any(x == math.inf for _, x in conjugates):
        return -math.inf
    of_terms = sum(Fraction(rounded_up(c * x)) for c, x in conjugates)  # Rounding keeps it short.
    of_penalty = products.excess / (4 * part.l2) if part.l2 else Fraction(0)
    return total.get(CONSTANT, 0) - of_terms - of_penalty


def is_witness(part: Part, products: Products, total: Form) -> bool:
    """Whether forms that must be at most 0 add up to a positive constant (Farkas's lemma)."""
    walls = {k for _, loss, forms in part.terms if loss == "wall" for k in forms}
    allowed = {k for k in walls if part.claim == "infeasible" or k < part.first_constraint}
    constant = products.cancels and not factors("u", total)
    return part.multipliers.keys() <= allowed and constant and total.get(CONSTANT, 0) > 0


class Outcome(NamedTuple):
    """What was proven of one problem: lower ≤ the optimum ≤ upper, given the assumptions."""

    classes: tuple[str, ...]
    holds: bool
    verdict: str  # The one of CLAIMS that was proven.
    lower: Bound
    upper: Bound
    assumptions: tuple[str, ...]
    finding: str

    def __repr__(self) -> str:
        return "\n  Assumed: ".join([self.finding, *self.assumptions])


def refuse_contradictions(
    part: Part, products: Products, lower: Bound, upper: Bound, tol: float
) -> None:
    """Refuses bounds that no semidefinite kernel could give, and claims that they disprove."""
    give = Fraction(0)
    if products.assumptions:  # The matrix may be semidefinite only to rounding.
        sizes = [abs(bound) for bound in (lower, upper) if abs(bound) != math.inf]
        give = Fraction(tol) * max(sizes, default=0)
    # Without its term in v, D is at most the objective of w = 0, whatever the intercept. So only
    # a negative ‖v‖² can lift D above that objective, and it adds deficit/(4·l2).
    if lower != -math.inf:
        require(products.deficit <= 4 * part.l2 * give, NOT_SEMIDEFINITE)
    highest = upper if upper == math.inf else upper + give
    lowest = lower if lower == -math.inf else lower - give
    require(lower <= highest, NOT_SEMIDEFINITE)
    require(part.low <= highest and part.high >= lowest, "the claimed bounds are false")


def check(part: Part, tol: float = TOLERANCE) -> Outcome:
    """Recomputes both bounds from the data. The file's own claims are used only to refuse it."""
    total = combination((a, part.forms[k]) for k, a in part.multipliers.items())
    products = Products(part, total)
    assumed = products.assumptions
    if part.claim in ("inseparable", "infeasible"):
        require(is_witness(part, products, total), "the witness is false")
        unmet = "separates the classes" if part.claim == "inseparable" else "meets every constraint"
        finding = f"{part}\n  It is proven {part.claim}. No model {unmet}."
        return Outcome(part.classes, True, part.claim, math.inf, math.inf, assumed, finding)
    lower, upper = lower_bound(part, products, total), upper_bound(part, products)
    refuse_contradictions(part, products, lower, upper, tol)
    lower = min(lower, upper)  # They can cross only where semidefiniteness is assumed.
    finite = upper != math.inf and lower != -math.inf
    holds = finite and upper - lower <= Fraction(tol) * abs(upper)
    gap = (upper - lower) / abs(upper) if finite and upper else Fraction(0) if holds else math.inf
    verdict, opening = ("optimal", "proven") if holds else ("bounds", "NOT proven")
    finding = f"{part}\n  The model is {opening} optimal within {tol:g}.\n  The "
    finding += f"optimum lies between {shown(lower, ROUND_FLOOR)} and {shown(upper, ROUND_CEILING)}"
    finding += f".\n  The relative gap is at most {shown(gap, ROUND_CEILING, 2)}."
    if not holds and part.writers_tolerance > tol:
        finding += f" The file's writer aimed only for {float(part.writers_tolerance):g}."
    return Outcome(part.classes, holds, verdict, lower, upper, assumed, finding)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description="Check a convexsvm proof in exact arithmetic.")
    parser.add_argument("file", help="the proof")
    parser.add_argument(
        "--tol",
        type=float,
        default=TOLERANCE,
        help="the relative gap that counts as optimal (default: %(default)g)",
    )
    parser.add_argument(
        "--max-work",
        type=float,
        default=MOST_WORK,
        help="refuse a file that takes more operations to check (default: %(default)g)",
    )
    options = parser.parse_args(arguments)
    try:
        require(0 <= options.tol < math.inf, "--tol must be finite, and at least 0")
        require(options.max_work > 0, "--max-work must be positive")
        with open(options.file, "rb") as file:
            parts = read(file.read(MOST_BYTES + 1), options.max_work)
        outcomes = [check(part, options.tol) for part in parts]
    except TooMuchWorkError as error:
        print(f"Refused: {error}. If you trust the file, raise --max-work.", file=sys.stderr)
        return 2
    except (RefusedError, OSError) as error:
        print(f"Refused: {error}.", file=sys.stderr)
        return 2
    sys.stdout.buffer.write("".join(f"{each}\n" for each in outcomes).encode())
    return 0 if all(each.holds for each in outcomes) else 3


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
