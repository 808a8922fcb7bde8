"""The logistic function and its integral, in vector instructions.

NumPy has those for exp and log only on some processors. Everything here starts from t = exp(−|x|),
which cannot overflow. The results are within 6 ε, relatively, or else below exp(−700) and given
as 0.
"""

from typing import Any

import numpy as np

from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.exponential import exp
from convexsvm.numerics.jit import fused

# log(1 + t) = 2(s + s³/3 + s⁵/5 + …), where s = t/(2 + t) is at most 1/3. The first term is
# taken as t − st, which has less rounding.
_SERIES = 2 / np.arange(35.0, 2.0, -2.0)


@fused
def _softplus(x: Floats, out: Floats) -> None:
    for i in range(len(x)):
        t = exp(-abs(x[i]))
        s = t / (2.0 + t)
        series = 0.0
        for k in range(len(_SERIES)):
            series = series * (s * s) + _SERIES[k]
        out[i] = (t - s * (t - s * s * series)) + (0.0 if x[i] < 0 else x[i])


@fused
def _sigmoid(x: Floats, derivative: bool, out: Floats) -> None:
    for i in range(len(x)):
        t = exp(-abs(x[i]))
        larger = 1.0 / (1.0 + t) if x[i] == x[i] else x[i]  # A NaN stays one.
        out[i] = larger * (t * larger if derivative else t if x[i] < 0 else 1.0)


def _on_each_entry(loop: Any, x: Floats, *options: bool) -> Floats:
    out = np.empty(np.shape(x))
    loop(np.require(x, float, ["C", "W"]).reshape(-1), *options, out.reshape(-1))
    return out


def softplus(x: Floats) -> Floats:
    """log(1 + exp(x))."""
    return _on_each_entry(_softplus, x)


def sigmoid(x: Floats) -> Floats:
    """1/(1 + exp(−x)), which is the derivative of `softplus`."""
    return _on_each_entry(_sigmoid, x, False)


def sigmoid_derivative(x: Floats) -> Floats:
    """sigmoid(x)·sigmoid(−x)."""
    return _on_each_entry(_sigmoid, x, True)
