"""`as_sklearn`: a fitted model as scikit-learn's own classes.

scikit-learn has no public way to give `SVC` a model, so this sets the private attributes that its
`fit` does. skl2onnx and skops read the same ones.
"""

from __future__ import annotations

import io
import pickle
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.validation import check_is_fitted

from convexsvm.errors import InputError
from convexsvm.estimators.base import BaseSVM
from convexsvm.estimators.linear import SoftmaxClassifier
from convexsvm.files.models.libsvm_model import Functions, functions_of, support_vectors
from convexsvm.kernels.functions import (
    RBF,
    Constant,
    Kernel,
    Laplacian,
    Linear,
    Polynomial,
    Precomputed,
    UserKernel,
)
from convexsvm.numerics.arrays import Floats, Matrix, to_dense

_WITH_KERNEL = {
    "c_svc": svm.SVC,
    "nu_svc": svm.NuSVC,
    "epsilon_svr": svm.SVR,
    "nu_svr": svm.NuSVR,
    "one_class": svm.OneClassSVM,
}
# The parameters that mean the same on both sides. The kernel's are read from the fitted model.
_SHARED = (
    *("C", "nu", "epsilon", "class_weight", "decision_function_shape", "break_ties"),
    *("fit_intercept", "cache_size", "random_state"),
)
_LINEAR_CHOICES = {
    "loss": ("hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"),
    "penalty": ("l1", "l2"),
    "multi_class": ("ovr", "crammer_singer"),
}


def as_sklearn(model: Any) -> Any:
    """A copy of a fitted model that is made of scikit-learn's classes, and needs no convexsvm.

    It predicts as the model does, to rounding error. It has no certificate, and fitting it again
    runs scikit-learn's solver, without any constraints.

    - Each estimator becomes its namesake, and `multi_class="ovr"` a `OneVsRestClassifier`. Softmax
      or a linear logistic model becomes a `LogisticRegression`, whose scores are ours over the
      temperature.
    - SVC stops its coupling of probabilities early, so those agree to about 0.01.
    - With the linear kernel each w is the one support vector, and `support_` numbers the copy's own
      vectors. A one-class ρ is as in `export_libsvm`.
    - A Laplacian kernel or a function becomes a callable kernel, which ONNX cannot hold.

    Args:
        model: An estimator of this package, or one of scikit-learn's that holds some, such as a
            `Pipeline`. One of our searches becomes its best estimator.

    Raises:
        InputError: scikit-learn cannot express the model: the logistic loss between pairs of three
            classes or more, their probabilities from a file of format 2, this package's feature
            maps, or a model that is held in monomials.
    """
    if not hasattr(model, "get_params") or isinstance(model, type):
        hint = " Convert its estimator, which takes encoded and scaled rows."
        raise InputError(
            f"as_sklearn takes a fitted estimator or Pipeline, not {type(model).__name__}."
            + (hint if hasattr(model, "layout") else "")
        )
    check_is_fitted(model)
    # Pickling reaches every object inside the model, and lets some be replaced on the way.
    replacements: list[Any] = []

    class Writer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            is_code = isinstance(part, type | FunctionType)
            if not (is_code or _is_ours(part)):
                return None
            replacements.append(_code(part) if is_code else _converted(part))
            return len(replacements) - 1

    class Reader(pickle.Unpickler):
        def persistent_load(self, place: Any) -> Any:
            return replacements[place]

    written = io.BytesIO()
    Writer(written).dump(model)
    written.seek(0)
    return Reader(written).load()


def _is_ours(part: Any) -> bool:
    """Whether a class, a function or an object's class comes from this package."""
    kinds = part.__mro__ if isinstance(part, type) else (part, *type(part).__mro__)
    return any(str(getattr(kind, "__module__", "")).startswith("convexsvm.") for kind in kinds)


def _code(part: Any) -> Any:
    """A function or a class is shared with the copy, unless it is ours."""
    if _is_ours(part):
        raise InputError(f"scikit-learn has nothing like {part.__name__}.")
    return part


def _converted(model: Any) -> Any:
    if hasattr(model, "best_estimator_"):
        return as_sklearn(model.best_estimator_)
    if not isinstance(model, BaseSVM):
        raise InputError(f"scikit-learn has nothing like {type(model).__name__}.")
    if not hasattr(model, "status_"):  # Such as the pattern that a search or a bagging clones.
        return _unfitted(model)
    if isinstance(model, SoftmaxClassifier):
        W, b = model.coef_ / model.solution_._temperature, model.intercept_
        b = b / model.solution_._temperature
        if len(W) == 2:
            W, b = np.diff(W, axis=0), np.diff(b)
        return _described(_linear(_unfitted(model), W, b), model)
    functions = functions_of(model)
    if model._machine.calibrates_votes:
        raise InputError(
            "This model's probabilities come from a sigmoid of each class's votes, which "
            "scikit-learn lacks. Fit it again."
        )
    if len(functions.classes) <= 2 or model._machine.votes_plainly:
        return _described(_one_model(model, functions), model)
    if model._machine.by_pairs:
        raise InputError(
            "With the logistic loss the likeliest class wins, and SVC's pairs can only vote. Use "
            'multi_class="ovr".'
        )
    if hasattr(model, "kernel") or model._machine.logistic:
        return _against_the_rest(model, functions)
    return _described(_one_model(model, functions), model)


def _unfitted(model: Any, kind: type | None = None) -> Any:
    """An object of this class or of the namesake, with the parameters that carry over."""
    own = model.get_params(deep=False)
    if isinstance(model, SoftmaxClassifier):
        kind = LogisticRegression
    elif kind is None:
        linear = svm.LinearSVC if model._svm_type == "c_svc" else svm.LinearSVR
        kind = _WITH_KERNEL[model._svm_type] if "kernel" in own else linear
    shared = {name: own[name] for name in _SHARED if name in own}
    shared |= {name: own[name] for name, known in _LINEAR_CHOICES.items() if own.get(name) in known}
    if isinstance(own.get("kernel"), str):
        shared |= {
            name: own[name] for name in ("kernel", "degree", "gamma", "coef0") if name in own
        }
    if np.isfinite(own.get("intercept_scaling", np.inf)):
        shared["intercept_scaling"] = own["intercept_scaling"]
    if kind is LogisticRegression:
        shared.pop("penalty", None)
    theirs = kind()
    return theirs.set_params(**{name: shared[name] for name in shared.keys() & vars(theirs)})


def _described(theirs: Any, model: Any) -> Any:
    for name in ("classes_", "class_weight_", "feature_names_in_", "n_features_in_", "n_iter_"):
        if hasattr(model, name):
            value = getattr(model, name)
            setattr(theirs, name, value.copy() if isinstance(value, np.ndarray) else value)
    return theirs


def _one_model(model: Any, functions: Functions) -> Any:
    """The one scikit-learn estimator that scores by these functions."""
    w, b = functions.scorer.coefficients, functions.intercepts
    if model._machine.logistic and functions.scorer.landmarks is None:
        return _linear(_unfitted(model, LogisticRegression), w, b)
    if not hasattr(model, "kernel"):
        return _linear(_unfitted(model), w if functions.classes else w[0], b)
    return _with_kernel(model, functions)


def _linear(theirs: Any, w: Matrix, b: Floats) -> Any:
    theirs.coef_, theirs.intercept_ = np.array(to_dense(w)), np.array(b)
    return theirs


def _against_the_rest(model: Any, functions: Functions) -> Any:
    def of_class(k: int) -> Any:
        sigmoids = None if functions.sigmoids is None else functions.sigmoids[:, [k]]
        scorer, intercepts = functions.scorer.function(k), functions.intercepts[[k]]
        binary = _one_model(model, Functions("c_svc", scorer, intercepts, [0, 1], sigmoids))
        binary = _described(binary, model).set_params(class_weight=None)
        binary.classes_, binary.class_weight_ = np.arange(2), np.ones(2)
        return binary

    each = [of_class(k) for k in range(len(functions.classes))]
    theirs = OneVsRestClassifier(type(each[0])(**each[0].get_params(deep=False)))
    theirs.estimators_ = each
    theirs.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(model.classes_)
    return _described(theirs, model)


def _with_kernel(model: Any, functions: Functions) -> Any:
    """A model of LIBSVM's, in which a positive score favours the first of two classes."""
    scorer, n_classes = functions.scorer, len(functions.classes)
    sign = -1.0 if n_classes == 2 else 1.0
    vectors, weights, sizes = support_vectors(
        replace(scorer, coefficients=sign * scorer.coefficients), n_classes or 2
    )
    if len(weights.T) == 0:  # LIBSVM needs one, though its weight is 0.
        first = np.zeros(1, int) if vectors.ndim == 1 else np.zeros((1, vectors.shape[1]))
        vectors, weights, sizes = first, np.zeros((len(weights), 1)), [1, *sizes[1:]]
    count = vectors.shape[0]

    theirs = _unfitted(model).set_params(**_kernel_parameters(model, scorer.kernel))
    theirs._gamma = getattr(scorer.kernel, "gamma", 0.0)
    theirs._sparse = False
    theirs.support_, theirs.support_vectors_ = np.arange(count), np.empty((0, 0))
    theirs.shape_fit_ = tuple(model.shape_fit_)
    if model._objects:
        objects = model._objects.only(vectors)
        theirs.support_ = vectors if objects.kept is None else objects.kept.cumsum()[vectors] - 1
        theirs._BaseLibSVM__Xfit, theirs.shape_fit_ = objects.rows, (len(objects.rows),)
    elif callable(theirs.kernel):
        theirs._BaseLibSVM__Xfit, theirs.shape_fit_ = vectors.copy(), vectors.shape
    elif vectors.ndim == 1:
        theirs.support_ = vectors
    elif model._machine.sparse_rows:
        theirs._sparse, theirs.support_vectors_ = True, _sparse(vectors)
    else:
        theirs.support_vectors_ = np.array(to_dense(vectors), order="C")
    theirs.support_ = theirs.support_.astype(np.int32)
    theirs._n_support = np.array(sizes if n_classes else [count, count], np.int32)

    weights = np.array(weights, order="C")
    theirs._dual_coef_ = _sparse(weights, with_zeros=True) if theirs._sparse else weights
    theirs._intercept_ = sign * functions.intercepts
    theirs.dual_coef_, theirs.intercept_ = sign * theirs._dual_coef_, functions.intercepts.copy()
    if functions.svm_type == "one_class":
        theirs.offset_ = -theirs.intercept_
    theirs.fit_status_ = model.fit_status_

    theirs._effective_probability = functions.sigmoids is not None
    theirs._probA, theirs._probB = np.empty(0), np.empty(0)
    if functions.sigmoids is not None:
        theirs.probability = True
        theirs._probA, theirs._probB = functions.sigmoids[0].copy(), sign * functions.sigmoids[1]
    return theirs


def _kernel_parameters(model: Any, kernel: Kernel) -> dict[str, Any]:
    match kernel:
        case Linear():
            return {"kernel": "linear"}
        case RBF(gamma=gamma):
            return {"kernel": "rbf", "gamma": gamma}
        case Polynomial(degree=degree, gamma=gamma, coef0=coef0):
            return {"kernel": "poly", "degree": degree, "gamma": gamma, "coef0": coef0}
        case Constant(value=value):
            return {"kernel": "poly", "degree": 1, "gamma": 0.0, "coef0": value}
        case Laplacian(gamma=gamma):
            return {"kernel": partial(laplacian_kernel, gamma=gamma)}
        case Precomputed() if not model._objects:
            return {"kernel": "precomputed"}
    function = kernel.function if type(kernel) is UserKernel else model.kernel
    if _is_ours(function) or _is_ours(getattr(function, "__self__", None)):
        raise InputError(f"scikit-learn has nothing like the kernel {model.kernel!r}.")
    return {"kernel": function}


def _sparse(values: Matrix, *, with_zeros: bool = False) -> Matrix:
    """As LIBSVM's sparse code reads it: with 32-bit indices, and every weight stored."""
    matrix = sparse.csr_matrix(np.ones(values.shape) if with_zeros else values).sorted_indices()
    data = values.ravel() if with_zeros else matrix.data
    indices, starts = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return sparse.csr_matrix((data, indices, starts), matrix.shape)
