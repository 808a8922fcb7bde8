"""The score of a polynomial kernel's model, multiplied out."""

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from convexsvm.problem.kernels.functions import Polynomial
from convexsvm.teaching.explanation.findings import Findings
from convexsvm.teaching.explanation.numerals import combination, indexed, raised, tidy
from convexsvm.teaching.explanation.statement import Numbers, Statement

_MOST_MONOMIALS = 300


def expanded(s: Statement, found: Findings, alpha: Numbers, gamma: Any, coef0: Any) -> str:
    """Σαⱼ(γ·xⱼ·u + c)ᵖ + b as a sum of monomials in u, or nothing if those are too many.

    By the multinomial theorem, the monomial with the exponents e, whose total is k, has the
    coefficient p!/((p − k)!·Πeᵢ!)·γᵏ·c^(p − k)·Σⱼαⱼxⱼ^e.
    """
    kernel, d = s.form.kernel, s.form.d
    assert isinstance(kernel, Polynomial)
    degree = kernel.degree
    if math.comb(d + degree, degree) > _MOST_MONOMIALS:
        return ""
    support = np.flatnonzero(alpha)
    X = np.array([s.row(j) for j in support.tolist()]).reshape(len(support), d)
    names, coefficients = [], []
    for total in range(degree, -1, -1):
        for factors in itertools.combinations_with_replacement(range(d), total):
            powers = Counter(factors)
            repeats = math.prod(map(math.factorial, [degree - total, *powers.values()]))
            weight = math.factorial(degree) // repeats * gamma**total * coef0 ** (degree - total)
            terms = weight * alpha[support] * X[:, list(factors)].prod(axis=1)
            value, size = terms.sum(), np.abs(terms).sum()
            if found.monomials is not None:  # Then the sum over α would cancel.
                value, size = found.monomials.get(tuple(powers[i] for i in range(d)), 0.0), 0.0
            coefficients.append(tidy(value + (0 if total else found.b), size))
            names.append(" ".join(raised(indexed("u", i), power) for i, power in powers.items()))
    return combination(np.array(coefficients), names.__getitem__, s.max_terms) or "0"
