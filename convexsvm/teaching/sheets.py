"""`exercises`: problems for pencil and paper, their sheet and key, and the record for `mark`.

Problems are drawn at random until one has a single answer, in small fractions, and is *even*: every
slip changes its answer, and each typical slip changes all that it can. A slip then costs every
student the same, and none is marked right by luck.
"""

from __future__ import annotations

import itertools
import json
import secrets
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any, overload

import numpy as np

from convexsvm.display import counted
from convexsvm.errors import InputError, NotSeparableError
from convexsvm.files.models.archive import PathLike, as_path
from convexsvm.kernels.functions import Linear, Polynomial, parameters_as_given
from convexsvm.problem import checks
from convexsvm.problem.svm import HardSVM, SoftSVM
from convexsvm.teaching.document import (
    PAGE_BREAK,
    Block,
    Explanation,
    added,
    formulas,
    from_columns,
    heading,
    number,
    paragraph,
    rendered,
    shortened,
    table,
    vector,
)
from convexsvm.teaching.exact import as_fraction, exact_data, over_one_denominator
from convexsvm.teaching.examiner import Examiner
from convexsvm.teaching.explain import blocks_of
from convexsvm.teaching.handouts import OR_OVERWRITE, write_files
from convexsvm.teaching.optima import DUAL_HALF, HALF, RARE, Tolerance, slips_in
from convexsvm.teaching.rational import rational

ASKED = {
    "hard": ("w", "b", "alpha"),
    "soft": ("w", "b", "alpha", "slack"),
    "kernel": ("b", "alpha"),
    "inseparable": ("witness",),
}
"""What each kind of exercise asks for."""

_LARGEST = 36  # For a numerator, and for the denominator of all the entries of one answer.
# For each 2/w, the pairs of C and Σyᵢxᵢ with which `_soft` can be even, in such fractions.
_SOFT = {
    "3/2": [("3/4", "2"), ("3", "1/2"), ("4", "1/2")],
    "5/2": [("3/5", "3/2"), ("4/5", "3/2"), ("6/5", "1")],
    "3": [("3/4", "1"), ("5/6", "1"), ("7/9", "1"), ("5/4", "1")],
    "7/2": [("5/7", "3/2")],
    "9/2": [("7/9", "1")],
    "5": [("3/5", "1")],
    "6": [("1/2", "1"), ("5/9", "1")],
}
_CLEARLY = Tolerance(0.012, decimals=True)  # An answer further off is wrong even when rounded.
_MOST_ROWS, _MOST_FEATURES = 20, 5
_TRIES = 40  # How many moved copies of a lecturer's points are drawn, to choose one from.
_MOST_EXERCISES = 1000  # There are only a few thousand small problems of some kinds.
_RECORD = "exercises.json"
LARGEST_MB = 5  # For a record or a table of answers: several times what the most exercises take.
_MEANINGS = {
    "w": "the weights $w$",
    "b": "the intercept $b$",
    "alpha": "the multiplier $aᵢ ≥ 0$ of each row's margin constraint, in the table's order",
    "slack": "each row's slack $ξᵢ$, in the table's order",
    "witness": "each row's weight $uᵢ$, in the table's order",
}
_HOW_TO_ANSWER = (
    "Hand in the exercise's number with your answers. Write each answer in square brackets, as in "
    "[2/3] or [1/2, 0, -1], so that no spreadsheet takes it for a date. Use fractions, or decimals "
    "with three significant digits."
)

SVM = HardSVM | SoftSVM
Generator = np.random.Generator
Questions = dict[int, tuple[str, SVM]]
"""The kind and the problem of each exercise, by its number."""


@dataclass(frozen=True, eq=False)
class Exercise:
    """One student's problem.

    Attributes:
        number: Its place on the sheet, from 1.
        kind: "hard", "soft", "kernel" or "inseparable".
        problem: A `HardSVM` or a `SoftSVM`.
        answers: The right answers, as Fractions, by their names in `check`. Only your own points
            can have others too.
    """

    number: int
    kind: str
    problem: SVM
    answers: Mapping[str, Any]


def posed(X: Any, y: Any, C: Any = None, coef0: Any = None) -> SVM:
    """A soft margin if there is a C, and the kernel (x·x′ + coef0)² if there is a coef0."""
    kernel = Linear() if coef0 is None else Polynomial(2, coef0=coef0)
    return HardSVM(X, y, kernel=kernel) if C is None else SoftSVM(X, y, C=C, kernel=kernel)


def _numbers_of(problem: SVM) -> dict[str, Any]:
    """The arguments of `posed` that give this problem, as Fractions."""
    data, kernel = exact_data(problem), problem.kernel
    coef0 = as_fraction(parameters_as_given(kernel)[1]) if isinstance(kernel, Polynomial) else None
    C = None if data.costs is None else data.costs[0]
    return {"X": data.X, "y": data.y.astype(int), "C": C, "coef0": coef0}


def _solved(problem: SVM) -> tuple[Exercise, bool]:
    """The exercise on this problem, with no number yet, and whether it has just one answer."""
    try:
        exact = rational(problem)
    except NotSeparableError as error:
        # The floats are those of exact weights, whose denominators are small on a sheet.
        witness = tuple(Fraction(u).limit_denominator(10**7) for u in error.witness)
        return Exercise(0, "inseparable", problem, MappingProxyType({"witness": witness})), True
    form = problem._form
    kind = "soft" if not form.hard else "hard" if form.linear else "kernel"
    answers = {name: getattr(exact, name) for name in ASKED[kind]}
    answers["alpha"] = tuple(map(abs, exact.alpha))
    unique = not exact.notes and exact.b_interval[0] == exact.b_interval[1]
    return Exercise(0, kind, problem, MappingProxyType(answers)), unique


def _spared(exercise: Exercise) -> Iterator[tuple[str, frozenset[str], bool]]:
    """Each slip, the answers that it *spares*, or leaves right, and whether it is typical.

    Of the slips that have the same words only the first is typical, and none of the rare ones is.
    """
    if exercise.kind == "inseparable":
        return
    examiner = Examiner(exercise.problem, "textbook", _CLEARLY)
    truth = float(exercise.answers["b"])
    seen = set(RARE)
    for words, optima, _ in slips_in(exercise.problem):
        spared: frozenset[str] = frozenset()
        if optima:
            b = np.clip(truth, *optima.intercepts)  # Where there is a choice, take the luckiest.
            if words == DUAL_HALF:  # Each support vector gives another b.
                choices = (optima.signs - optima.scores)[optima.multipliers > 0]
                b = choices[np.abs(choices - truth).argmin()]
            alpha = optima.multipliers * optima.ratios[0]
            found = {"w": optima.w, "b": b, "alpha": alpha, "slack": optima.slack}
            spared = frozenset(
                name for name in exercise.answers if examiner.is_right(name, found[name])
            )
        yield words, spared, words not in seen
        seen.add(words)


def _spared_by_typical_slips(exercise: Exercise) -> list[tuple[str, frozenset[str]]]:
    return [(words, spared) for words, spared, typical in _spared(exercise) if typical]


def _is_even(exercise: Exercise) -> bool:
    for words, spared, typical in _spared(exercise):
        # In a hard margin, leaving out the ½ can only double the multipliers.
        can_change = {"alpha"} if words == HALF and exercise.kind != "soft" else spared
        if (typical and spared & can_change) or spared == set(exercise.answers):
            return False
    return True


def _is_small(name: str, answer: Any) -> bool:
    """Whether it is in small fractions, yet is large enough to round to two decimals."""
    entries = np.atleast_1d(np.array(answer, object))
    longest = max(*(abs(entry.numerator) for entry in entries), over_one_denominator(entries)[1])
    return longest <= _LARGEST and (name == "b" or max(abs(entries)) >= Fraction(1, 10))


def _points_of(problem: SVM) -> frozenset[Any]:
    return frozenset(zip(map(tuple, problem.X.tolist()), problem.signs.tolist(), strict=True))


def _at_random(kind: str, generator: Generator, taken: set[Any]) -> Iterator[Exercise]:
    """Even exercises, whose points are not among those `taken`, to which it adds them."""
    verdicts: dict[Any, bool] = {}  # By shape. On a large sheet of the kind "kernel" many recur.
    while True:
        problem = _DRAW[kind](generator)
        if problem is None or (points := _points_of(problem)) in taken:
            continue
        if (shape := _shape_of(problem)) not in verdicts:
            verdicts[shape] = _suits(problem, kind)
        if verdicts[shape]:
            taken.add(points)
            yield _solved(problem)[0]


def _shape_of(problem: SVM) -> tuple[Any, ...]:
    """All that the dual sees of a problem, which its mirror images share."""
    form = problem._form
    K, signs = problem.kernel(problem.X, problem.X), np.outer(form.y, form.y)
    order = np.lexsort(np.sort(K * signs, axis=0))
    return (form.costs[0], *K[order][:, order].flat, *signs[order[0], order])


def _suits(problem: SVM, kind: str) -> bool:
    """Whether it has just one answer, in small fractions, and is even."""
    exercise, unique = _solved(problem)
    small = all(itertools.starmap(_is_small, exercise.answers.items()))
    return unique and exercise.kind == kind and small and _is_even(exercise)


def _points(generator: Generator, n: int, d: int, least: int, most: int) -> Any:
    """Distinct points with whole coordinates."""
    side = most - least + 1
    cells = generator.choice(side**d, n, replace=False)
    return least + np.column_stack(np.unravel_index(cells, (side,) * d))


def _hard(generator: Generator) -> SVM:
    """Five points in the plane, which a line separates."""
    X = _points(generator, 5, 2, -2, 5)
    order = np.argsort(np.argsort(X @ generator.normal(size=2)))
    return posed(X, np.where(order < generator.integers(2, 4), -1, 1))


def _soft(generator: Generator) -> SVM | None:
    """Five points on a line: in each class one on the margin and one short of it, and one beyond.

    If the first two lie g apart, then w = 2/g. Their multipliers are below C if 2/g < C·Σyᵢxᵢ, with
    the sum over all four. Halving C changes w if that fails at C/2. Only three whole g allow this
    in small fractions, so the points may lie at halves too.
    """
    written = generator.choice(list(_SOFT))
    gap, C, total = map(Fraction, [written, *generator.choice(_SOFT[written])])

    def length(most: Fraction | int) -> Fraction:
        """A positive one up to this, in whole units, or in halves if the gap has them."""
        return Fraction(int(generator.integers(int(most * gap.denominator))) + 1, gap.denominator)

    # The margins are at 0 and g. The two rows with slack lie so that Σyᵢxᵢ is the total.
    short, side = length(2 * gap - total), int(generator.choice([-1, 1]))
    x = np.array([0, short, short + total - gap, gap, (side > 0) * gap + side * length(5)])
    y = np.array([-1, -1, 1, 1, side])
    if len(set(x)) < 5:
        return None
    shift = length(7) if generator.integers(2) else -gap - length(7)  # So that b matters.
    x = int(generator.choice([-1, 1])) * (x + shift)
    return posed(np.sort(x), y[np.argsort(x)], C=C)


def _tangled(generator: Generator, most: int, coef0: int | None = None) -> SVM | None:
    """Four points in the plane that no line separates.

    There are weights with Σuᵢxᵢ = 0 and Σuᵢ = 0. By Radon's theorem their signs are such labels.
    """
    X = _points(generator, 4, 2, -2, most)
    rows = np.column_stack([X, np.ones(4)])
    u = np.array([(-1) ** i * round(np.linalg.det(np.delete(rows, i, 0))) for i in range(4)])
    y = np.where(u > 0, 1, -1) * generator.choice([-1, 1])
    return posed(X, y, coef0=coef0) if (u.all() if coef0 is None else u.any()) else None


_DRAW: dict[str, Callable[[Generator], SVM | None]] = {
    "hard": _hard,
    "soft": _soft,
    "kernel": lambda generator: _tangled(generator, 2, int(generator.integers(3))),
    "inseparable": lambda generator: _tangled(generator, 5),
}


def _on_own_points(problem: object, generator: Generator, taken: set[Any]) -> Iterator[Exercise]:
    """The lecturer's problem itself, and then moved copies of it.

    A move shifts and mirrors the points, and may swap the classes, so it keeps the difficulty. Of
    several moves, the first is taken that gives new points on which each slip costs the same.
    """
    numbers = _own_numbers(problem)
    exercise, _ = _solved(posed(**numbers))
    as_on_the_original = _spared_by_typical_slips(exercise)

    def moved(reach: int) -> SVM:
        d = numbers["X"].shape[1]
        X = numbers["X"][:, generator.permutation(d)] * generator.choice([-1, 1], d).astype(object)
        if numbers["coef0"] is None:  # A shift would change a polynomial kernel's problem.
            X = X + generator.integers(-reach, reach + 1, d).astype(object)
        return posed(**numbers | {"X": X, "y": numbers["y"] * generator.choice([-1, 1])})

    def is_alike(copy: SVM) -> bool:
        return _spared_by_typical_slips(_solved(copy)[0]) == as_on_the_original

    for made in itertools.count():
        taken.add(_points_of(exercise.problem))
        yield exercise
        reach = 3 + int(made ** (1 / numbers["X"].shape[1]))
        copies = [moved(reach) for _ in range(_TRIES)]
        new = [copy for copy in copies if _points_of(copy) not in taken]
        exercise, _ = _solved(next(filter(is_alike, new), (new or copies)[0]))


def _own_numbers(problem: object) -> dict[str, Any]:
    """The numbers of a lecturer's problem. One that a sheet cannot state is refused."""
    if not isinstance(problem, HardSVM | SoftSVM):
        raise InputError(f"points must be a HardSVM or a SoftSVM, not {type(problem).__name__}.")
    if problem.n_samples > _MOST_ROWS or problem.n_features > _MOST_FEATURES:
        raise InputError(
            f"An exercise has at most {_MOST_ROWS} points of {_MOST_FEATURES} features, not "
            f"{problem.n_samples:,} of {problem.n_features:,}."
        )
    form, kernel = problem._form, problem.kernel
    quadratic = (
        form.hard and isinstance(kernel, Polynomial) and (kernel.degree, kernel.gamma) == (2, 1)
    )
    weighted = isinstance(problem, SoftSVM) and (problem.sample_weight != 1).any()
    if weighted or not form.intercept or not (form.linear or quadratic):
        raise InputError(
            "An exercise has an intercept and no weights. Its kernel is linear, or for a hard "
            f"margin Polynomial(2) with gamma=1. That does not fit {problem!r}."
        )
    return _numbers_of(problem)


class Exercises(Sequence[Exercise]):
    """What `exercises` returns: a sequence of `Exercise`, with its sheet and key."""

    def __init__(self, each: Sequence[Exercise], seed: int | None = None) -> None:
        self._each = tuple(each)
        self._seed = seed  # A slice has none, since its key would give away all the others.

    def __len__(self) -> int:
        return len(self._each)

    @overload
    def __getitem__(self, index: int) -> Exercise: ...
    @overload
    def __getitem__(self, index: slice) -> Exercises: ...
    def __getitem__(self, index: int | slice) -> Exercise | Exercises:
        return Exercises(self._each[index]) if isinstance(index, slice) else self._each[index]

    def __repr__(self) -> str:
        kinds = dict.fromkeys(each.kind for each in self)
        return f"<{counted(len(self), 'exercise')}: {', '.join(kinds)}>"

    @cached_property
    def questions(self) -> Explanation:
        """The question sheet, with a page for each exercise, as `.text`, `.latex` and `.html`."""
        return rendered(_question_sheet(self))

    @cached_property
    def key(self) -> Explanation:
        """The seed, the answers, and each exercise worked through. A slice's has no seed."""
        return rendered(_worked_key(self, self._seed))

    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the sheet, the key, a blank table of answers, and the record that `mark` reads.

        Returns:
            The files.

        Raises:
            InputError: One of them exists and differs, and `overwrite` is not set. Nothing is then
                written.
        """
        asked = dict.fromkeys(name for each in self for name in ASKED[each.kind])
        blank = [["student", "exercise", *asked]]
        blank += [["", str(each.number), *[""] * len(asked)] for each in self]
        files = {}
        for name, document in ("questions", self.questions), ("key", self.key):
            files[f"{name}.tex"] = document.latex
            files[f"{name}.html"] = (
                f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n'
                f"<title>{name.title()}</title>\n{document.html}\n</html>\n"
            )
        files["answers.csv"] = "".join(",".join(row) + "\n" for row in blank)
        records = ",\n".join(json.dumps(_record_of(each)) for each in self)
        files[_RECORD] = f"[\n{records}\n]\n"
        overwrite = checks.flag("overwrite", overwrite)
        return write_files(folder, files, overwrite=overwrite, remedy=OR_OVERWRITE)


def exercises(
    count: int,
    seed: int | None = None,
    *,
    kind: str | Sequence[str] | None = None,
    points: SVM | Sequence[SVM] | None = None,
) -> Exercises:
    """Set pencil-and-paper problems, no two of which have the same points.

    Each has four or five points at whole or half numbers, and just one answer, in fractions whose
    numerators and common denominator are at most 36. Every slip that `check` names changes that
    answer. All but the unsquared norm and the labels 0 and 1 are *typical*, and cost the same on
    all exercises of one kind.

    Args:
        count: How many, up to 1,000. A larger count keeps the earlier ones.
        seed: A whole number. Anyone who knows it can print the key. The default is a fresh one,
            which the key records.
        kind: "soft", which is the default, "hard", "kernel" or "inseparable", or a list of them to
            take in turn.
        points: In place of a kind, your own `HardSVM` or `SoftSVM`, or a list of them to take in
            turn, of up to 20 points and 5 features. Each is set as it is, and after that as shifted
            and mirrored copies. A kernel's points are not shifted, so their copies soon repeat.

    Warns:
        UserWarning: On some of your own points, a typical slip changes no answer.
    """
    if checks.count("count", count) > _MOST_EXERCISES:
        raise InputError(f"count must be at most {_MOST_EXERCISES:,}, not {count:,}.")
    seed = secrets.randbits(63) if seed is None else checks.count("seed", seed, least=0)
    generator = np.random.default_rng(seed)
    taken: set[Any] = set()
    if points is None:
        kinds = _as_list("soft" if kind is None else kind)
        if not kinds or not all(isinstance(each, str) and each in ASKED for each in kinds):
            raise InputError(f"kind must be one or more of {', '.join(ASKED)}, not {kind!r}.")
        sources = [_at_random(each, generator, taken) for each in kinds]
    elif kind is not None or not _as_list(points):
        raise InputError("Give either kind or points, which must hold at least one problem.")
    else:
        sources = [_on_own_points(each, generator, taken) for each in _as_list(points)]
    turns = zip(range(1, count + 1), itertools.cycle(sources))
    sheet = Exercises([replace(next(source), number=at) for at, source in turns], seed)
    if points is not None:
        _warn_of_harmless_slips(sheet)
    return sheet


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _warn_of_harmless_slips(sheet: Exercises) -> None:
    numbers = defaultdict(list)
    for exercise in sheet:
        for words, spared in _spared_by_typical_slips(exercise):
            if spared == set(exercise.answers):
                numbers[words].append(exercise.number)
    for words, each in numbers.items():
        some = ", ".join(shortened(each, str, 10))
        where = "every exercise" if len(each) == len(sheet) else f"exercise {some}"
        warnings.warn(f"On {where}, a student gets full marks even if {words}.", stacklevel=3)


def _record_of(exercise: Exercise) -> dict[str, Any]:
    """The problem without its answers. A seed would not do, since a later version may differ."""
    numbers = {
        name: None if value is None else np.array(value, object).astype(str).tolist()
        for name, value in _numbers_of(exercise.problem).items()
    }
    return {"number": exercise.number, "kind": exercise.kind} | numbers


def _read_numbers(written: Any) -> Any:
    """A record's numbers, which may be text such as "5/6", as Fractions."""
    if isinstance(written, list):
        return list(map(_read_numbers, written))
    return None if written is None else Fraction(str(written))


def record_in(folder: PathLike) -> Path:
    """The file that holds the problems of saved exercises."""
    return as_path(folder) / _RECORD


def questions_of(sheet: Exercises | PathLike) -> Questions:
    """The problems of some exercises, or of the folder that they were saved in."""
    if isinstance(sheet, Exercises):
        return {each.number: (each.kind, each.problem) for each in sheet}
    file = record_in(sheet)
    if not file.is_file():
        raise InputError(f"There is no {str(file)!r}. Give the folder that holds the exercises.")
    questions = {}
    try:
        if file.stat().st_size > LARGEST_MB * 10**6:
            raise ValueError("it is too large")
        for each in json.loads(file.read_bytes()):
            if each["kind"] not in ASKED:
                raise ValueError("a kind is unknown")
            X, C, coef0 = (_read_numbers(each[name]) for name in ("X", "C", "coef0"))
            problem = posed(X, list(map(int, each["y"])), C, coef0)
            questions[checks.count("number", each["number"])] = each["kind"], problem
    except (ValueError, KeyError, TypeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"{str(file)!r} is not a record of exercises: {error}") from None
    return questions


def _question_sheet(exercises: Sequence[Exercise]) -> list[Block]:
    """A page for each exercise, which can be handed out alone."""
    blocks: list[Block] = []
    for exercise in exercises:
        wanted = [(name, _MEANINGS[name]) for name in ASKED[exercise.kind]]
        blocks += [PAGE_BREAK, *_question(exercise)]
        blocks += [table("ll", ("answer", "meaning"), wanted), paragraph(_HOW_TO_ANSWER)]
    return blocks[1:]


def _worked_key(exercises: Sequence[Exercise], seed: int | None) -> list[Block]:
    """A list of all the answers, and then each exercise with its working."""
    rows = [(f"{each.number}, {each.kind}", ",  ".join(_answers(each))) for each in exercises]
    blocks = [heading("Answers"), formulas(rows)]
    if seed is not None:
        blocks.insert(1, paragraph(f"The seed is {seed}. Whoever knows it can print this key."))
    for exercise in exercises:
        answers = paragraph(f"The answers: ${'$; $'.join(_answers(exercise))}$.")
        problem = exercise.problem
        solved = problem if exercise.kind == "inseparable" else rational(problem)
        working = blocks_of(solved, "textbook", rows=sys.maxsize, terms=sys.maxsize)
        blocks += [PAGE_BREAK, *_question(exercise), answers, *working]
    return blocks


def _answers(exercise: Exercise) -> list[str]:
    symbols = {"alpha": "a", "slack": "ξ", "witness": "u"}
    return [
        f"{symbols.get(name, name)} = {_written(answer)}"
        for name, answer in exercise.answers.items()
    ]


def _written(values: Any) -> str:
    return vector(np.atleast_1d(np.array(values, object)), sys.maxsize)


def _question(exercise: Exercise) -> list[Block]:
    given = _numbers_of(exercise.problem)
    points = {
        "row $i$": [str(row) for row in range(len(given["y"]))],
        "$xᵢ$": [f"${_written(row)}$" for row in given["X"]],
        "$yᵢ$": ["$+1$" if sign > 0 else "$−1$" for sign in given["y"]],
    }
    task = _task(exercise.kind, given["C"], given["coef0"])
    return [heading(f"Exercise {exercise.number}"), *task, from_columns(points)]


def _task(kind: str, C: Fraction | None, coef0: Fraction | None) -> list[Block]:
    point = "xᵢ" if coef0 is None else "φ(xᵢ)"
    inner = added("x·x′", number(coef0) if coef0 else "")
    kernel = "" if coef0 is None else f"Use the kernel $φ(x)·φ(x′) = ({inner})²$. "
    if kind == "inseparable":
        lead = (
            f"{kernel}Prove that no hyperplane separates these classes. Find weights $uᵢ ≥ 0$ that "
            f"sum to 1 within each class, and give both the same weighted mean of the ${point}$."
        )
        return [paragraph(lead)]
    objective, constraints = "½‖w‖²", f"yᵢ(w·{point} + b) ≥ 1"
    lead = "Find the boundary with the widest margin, and the multipliers of this program."
    if kind == "soft":
        lead = f"Solve this soft-margin program for $C = {number(C)}$, and find its multipliers."
        objective, constraints = f"{objective} + C Σᵢ ξᵢ", f"{constraints} − ξᵢ,  ξᵢ ≥ 0"
    elif kind == "kernel":
        lead = f"{kernel}Write down the kernel matrix, solve this program's dual, and find $b$."
    return [paragraph(lead), formulas([("minimise", objective), ("subject to", constraints)])]
