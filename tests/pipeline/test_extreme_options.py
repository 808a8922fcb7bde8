"""Options past what a float can hold, and pandas' missing values, are bad input."""

from decimal import Decimal
from fractions import Fraction

import pandas as pd
import pytest
from helpers import SET_A

import convexsvm as cs

SOFT = cs.SoftSVM(*SET_A, C=1)
OPTIONS = {
    "C": lambda x: cs.SoftSVM(*SET_A, C=x),
    "lam": lambda x: cs.SoftSVM(*SET_A, lam=x),
    "sample_weight": lambda x: cs.SoftSVM(*SET_A, C=1, sample_weight=[1, 1, 1, x]),
    "gamma": cs.RBF,
    "degree": cs.Polynomial,
    "l1_ratio": cs.ElasticNet,
    "t": cs.TMargin,
    "temperature": cs.Exponential,
    "smoothing": lambda x: cs.Softmax(*SET_A, C=1, smoothing=x),
    "tol": lambda x: cs.solve(SOFT, tol=x),
    "max_iter": lambda x: cs.solve(SOFT, max_iter=x),
    "memory_mb": lambda x: cs.solve(SOFT, memory_mb=x),
}
EXTREMES = {
    "huge": 10**400,
    "unprintable": -(10**5000),
    "fraction": Fraction(10**400, 3),
    "signalling": Decimal("sNaN"),
}


@pytest.mark.parametrize("kind", EXTREMES)
@pytest.mark.parametrize("name", OPTIONS)
def test_a_number_that_is_no_float(name, kind):
    with pytest.raises(cs.InputError, match=name):
        OPTIONS[name](EXTREMES[kind])


@pytest.mark.parametrize("loss", [cs.Exponential, cs.TMargin])
@pytest.mark.parametrize("unit", [1e200, 1e-200])
def test_a_loss_parameter_out_of_range(loss, unit):
    with pytest.raises(cs.InputError, match="between 1e-50 and 1e50"):
        loss(unit)


@pytest.mark.parametrize("wrap", [pd.array, pd.Series])
@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_a_missing_value_in_a_nullable_array(name, dtype, wrap):
    given = {"X": SET_A[0], "y": SET_A[1], name: wrap([0, 1, None, 1], dtype=dtype)}
    with pytest.raises(cs.InputError, match=f"{name} .*row 2"):
        cs.SoftSVM(**given, C=1)
