"""exp, sigmoid and softplus, written so that a loop over them compiles to vector instructions.

The C library's exp takes one number at a time. Here exp(x) = 2ᵏ·exp(r) with |r| ≤ ½ log 2, a
polynomial gives exp(r), and 2ᵏ is written straight into the exponent bits. It is for x ≤ 0. The
error is about 2 units in the last place in float64, and at most 4e-6, relatively, in float32.
The result is 0 below −700 (−40 in float32), and for a NaN.

Sigmoid and softplus start from t = exp(−|x|), which cannot overflow. Their results are within
6 ε, relatively, or else below exp(−700) and given as 0.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import overload

from convexsvm.numerics.arrays import Floats
from convexsvm.numerics.jit import fused, instruction

_LOG2_E = 1 / math.log(2)
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # k·high is exact.
_SERIES_64 = tuple(1 / math.factorial(order) for order in range(12, -1, -1))
_SERIES_32 = tuple(np.float32(1 / math.factorial(order)) for order in range(6, -1, -1))
# Adding these leaves round(x) plus the exponent bias in the lowest bits of the sum.
_ROUNDER_64 = 1.5 * 2.0**52 + 1023
_ROUNDER_32 = np.float32(1.5 * 2.0**23 + 127)


@instruction
def _low_bits_as_exponent(_context: Any, number: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        integer = ir.IntType(number.bitwidth)
        mantissa_bits = integer(52 if number.bitwidth == 64 else 23)
        shifted = builder.shl(builder.bitcast(arguments[0], integer), mantissa_bits)
        return builder.bitcast(shifted, arguments[0].type)

    return number(number), generate


def _exp_64(x: Any) -> Any:
    rounded = x * _LOG2_E + _ROUNDER_64
    twos = rounded - _ROUNDER_64
    rest = (x - twos * _LOG_2_HIGH) - twos * _LOG_2_LOW
    series = _SERIES_64[0]
    for coefficient in _SERIES_64[1:]:
        series = series * rest + coefficient
    value = series * _low_bits_as_exponent(rounded)
    return value if x > -700.0 else 0.0


def _exp_32(x: Any) -> Any:
    rounded = x * np.float32(_LOG2_E) + _ROUNDER_32
    rest = x - (rounded - _ROUNDER_32) * np.float32(1 / _LOG2_E)
    series = _SERIES_32[0]
    for coefficient in _SERIES_32[1:]:
        series = series * rest + coefficient
    value = series * _low_bits_as_exponent(rounded)
    return value if x > np.float32(-40.0) else np.float32(0.0)


def exp(x: Any) -> Any:
    """exp(x) for x ≤ 0, in the precision of x. Compiled code gets the versions above."""
    return np.exp(x)


def _choose_exp(x: Any) -> Any:
    return _exp_64 if x == types.float64 else _exp_32


overload(exp, jit_options={"fastmath": {"contract"}, "forceinline": True})(_choose_exp)


@fused
def exponentiate(tile: Floats, row_terms: Floats, column_terms: Floats, out: Floats) -> None:
    """out[i, j] = exp(tile[i, j] + row_terms[i] + column_terms[j])."""
    for i in range(tile.shape[0]):
        row, target, term = tile[i], out[i], row_terms[i]
        for j in range(len(row)):
            target[j] = exp(row[j] + (term + column_terms[j]))


# log(1 + t) = 2(s + s³/3 + s⁵/5 + …), where s = t/(2 + t) is at most 1/3. The first term is
# taken as t − st, which has less rounding.
_LOG_SERIES = 2 / np.arange(35.0, 2.0, -2.0)


@fused
def _softplus(x: Floats, out: Floats) -> None:
    for i in range(len(x)):
        t = exp(-abs(x[i]))
        s = t / (2.0 + t)
        series = 0.0
        for k in range(len(_LOG_SERIES)):
            series = series * (s * s) + _LOG_SERIES[k]
        out[i] = (t - s * (t - s * s * series)) + (0.0 if x[i] < 0 else x[i])


@fused
def _sigmoid(x: Floats, derivative: bool, out: Floats) -> None:
    for i in range(len(x)):
        t = exp(-abs(x[i]))
        larger = 1.0 / (1.0 + t) if x[i] == x[i] else x[i]  # A NaN stays one.
        # sigmoid(|x|) is `larger`, sigmoid(−|x|) is t·larger, and the derivative is their product.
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
