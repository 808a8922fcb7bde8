"""Seeded damage to files, and what a reader may do about it."""

import re
import tracemalloc
from contextlib import contextmanager

COUNTS = [0, 1, 2, 3, -1, -2, 255, 10**5, 2 * 10**9, 2**31, 2**40, 2**63, 10**30]
WORDS = [*map(str, COUNTS), "", "nan", "inf", "-inf", "1e308", "-1e308", "5e-324", "0.5", "x"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damaged_bytes(content, rng):
    """The content cut short, or with a bit flipped, or with four bytes set to an extreme count."""
    place = int(rng.integers(len(content)))
    match rng.integers(5):
        case 0:
            return content[:place]
        case 1 | 2:
            new = bytes([content[place] ^ 1 << rng.integers(8)])
        case _:
            place -= place % 4
            new = (pick(rng, COUNTS) % 2**32).to_bytes(4, "little")
    return content[:place] + new + content[place + len(new) :]


def damaged_text(text, rng):
    """The text with a number replaced, or a line left out, repeated or emptied of its fields."""
    if rng.integers(4):
        start, end = pick(rng, list(re.finditer(r"-?\d[\w.+/-]*", text))).span()
        return text[:start] + pick(rng, WORDS) + text[end:]
    lines = text.splitlines(keepends=True)
    place = rng.integers(len(lines))
    lines[place] = pick(rng, ["", 2 * lines[place], lines[place].split(" ")[0].strip() + "\n"])
    return "".join(lines)


@contextmanager
def within_megabytes(most):
    """Fails if Python and NumPy together ever ask for more than this, touched or not."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < most * 1e6
    finally:
        tracemalloc.stop()
