"""Explicit feature maps, as transformers. For polynomials, scikit-learn has its own."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from convexsvm.errors import InputError
from convexsvm.kernels.functions import UserKernel
from convexsvm.kernels.gram import FunctionGram, Gram
from convexsvm.numerics.arrays import Floats, Matrix, to_dense
from convexsvm.problem import checks


class _FixedMap(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A map that learns nothing from the data, so `fit` is optional."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check X and note its columns. Nothing is learnt."""
        self._map(validate_data(self, X, dtype=np.float64, accept_sparse="csr"))
        return self

    def transform(self, X: Any) -> Floats:
        """φ(X)."""
        return self._map(validate_data(self, X, dtype=np.float64, accept_sparse="csr", reset=False))

    def _map(self, X: Matrix) -> Floats:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        return tags


class SinusoidFeatures(_FixedMap):
    """x ↦ (cos ω·x, sin ω·x) for each frequency ω, in radians per unit. All cosines come first.

    Args:
        frequencies: Shape (k, d) for k vectors ω, which gives 2k features. Shape (k,) applies each
            number to each column of X on its own, which gives 2kd.
    """

    def __init__(self, frequencies: Any = (1.0,)) -> None:
        self.frequencies = frequencies

    def _map(self, X: Matrix) -> Floats:
        frequencies = to_dense(checks.matrix(self.frequencies, "frequencies"))
        if np.ndim(self.frequencies) == 1:
            phases = (to_dense(X)[:, :, None] * frequencies[:, 0]).reshape(X.shape[0], -1)
        elif frequencies.shape[1] == X.shape[1]:
            phases = X @ frequencies.T
        else:
            raise InputError(
                f"The frequencies have {frequencies.shape[1]} columns, but X has {X.shape[1]}."
            )
        return np.hstack([np.cos(phases), np.sin(phases)])


class ReLUFeatures(_FixedMap):
    """Layers x ↦ max(0, Wx + c), one after another.

    Args:
        weights: Each layer's W, of shape (outputs, inputs).
        biases: Each layer's c, of shape (outputs,).
    """

    def __init__(self, weights: Any, biases: Any) -> None:
        self.weights, self.biases = weights, biases

    @classmethod
    def from_mlp(cls, network: Any) -> Self:
        """The hidden layers of a fitted `MLPClassifier` or `MLPRegressor`."""
        check_is_fitted(network)
        if network.activation != "relu":
            raise InputError(f"The network's activation is {network.activation!r}, not 'relu'.")
        return cls(
            [W.T.copy() for W in network.coefs_[:-1]], [c.copy() for c in network.intercepts_[:-1]]
        )

    def _map(self, X: Matrix) -> Floats:
        if len(self.weights) != len(self.biases) or any(np.ndim(W) != 2 for W in self.weights):
            raise InputError(
                "weights and biases must be lists, with a matrix and a vector per layer."
            )
        for layer, (given, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            W = checks.matrix(given, f"weights[{layer}]")
            if W.shape[1] != X.shape[1]:
                raise InputError(f"Layer {layer} takes {W.shape[1]} inputs, but gets {X.shape[1]}.")
            X = np.maximum(X @ W.T + checks.vector(bias, f"biases[{layer}]", len(W), "output"), 0.0)
        return to_dense(X)


@dataclass(frozen=True)
class _MapKernel(UserKernel):
    """Here `function` is the map φ."""

    @property
    def known_semidefinite(self) -> bool:
        return True

    def features(self, X: Matrix) -> Matrix:
        transform: Callable[..., Any] = self.function
        return checks.matrix(transform(X.copy()), "The feature map's result")

    def evaluate(self, A: Matrix, B: Matrix) -> Floats:
        return to_dense(self.features(A) @ self.features(B).T)

    def gram(self, A: Matrix, B: Matrix) -> Gram:
        if 0 in (A.shape[0], B.shape[0]):
            return super().gram(A, B)
        left, right = self.features(A), self.features(B)
        return FunctionGram(left, right, lambda a, b: to_dense(a @ b.T))


def feature_kernel(feature_map: Any) -> UserKernel:
    """The kernel φ(x)·φ(x′) of a fitted transformer, or of a function from rows to features."""
    if hasattr(feature_map, "transform"):
        return _MapKernel(copy.deepcopy(feature_map).transform)
    if not callable(feature_map):
        raise InputError("A feature map must be a fitted transformer or a function.")
    return _MapKernel(feature_map)
