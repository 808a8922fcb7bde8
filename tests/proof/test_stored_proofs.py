"""The files in format-1/ were written by an earlier version, and must always check.

Each optimum is derived where its problem is posed, in test_proof_bounds.py or test_proof_family.py.
"""

import math
from fractions import Fraction as F
from pathlib import Path

import pytest

import convexsvm as cs

FOLDER = Path(__file__).with_name("format-1")
OPTIMA = {
    "hinge": F(13, 18),
    "l1": F(1, 4),
    "constrained": 4,
    "matrix": F(1, 40),
    "polynomial": F(1, 2),
    "rbf": 2 / (1 - math.exp(-0.5 * 5)),  # Two points, at a squared distance of 5.
    "regression": F(1, 60),
    "squared": F(1, 2),
    "nu-regression": F(7, 16),
    "no-tube": F(1, 8),
    "nu": F(-1, 2),
    "one-class": F(-8, 9),
    "crammer-singer": F(1, 3),
    "inseparable": math.inf,
}


@pytest.mark.parametrize("name", OPTIMA)
def test_a_stored_proof_holds_around_the_known_optimum(name):
    proof = cs.verify(FOLDER / f"{name}.proof")
    assert proof.holds
    assert proof.assumptions == ()
    optimum = OPTIMA[name]
    rounding = 1e-15 if isinstance(optimum, float) else 0
    assert proof.lower - rounding <= optimum <= proof.upper + rounding
