"""`convexsvm fit --cv`: choosing C and gamma.

Each fold is prepared as if its training rows were the whole file. So a candidate is a multiple of
a unit that the rows decide, such as gamma="scale", and it stands for another number in each fold.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid, StratifiedKFold

import convexsvm
from convexsvm.cli import data, problem
from convexsvm.cli.data import Training
from convexsvm.common.progress import counting, on_terminal
from convexsvm.errors import InputError
from convexsvm.estimators.settings import gamma_value, has_gamma, row_weights
from convexsvm.files.data.dataset import Dataset
from convexsvm.files.data.layout import feature_places
from convexsvm.files.data.missing import column_means
from convexsvm.files.data.request import quoted
from convexsvm.files.models.file_model import scaled
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense

Split = tuple[Indices, Indices]


def best_settings(
    estimator: Any, y: Any, options: Namespace, training: Training
) -> tuple[dict[str, float], dict[str, float]]:
    """The best C and gamma for all the rows, and their mean score over the folds, by its name."""
    splits = _splits(options, training)
    scores = []
    with counting(on_terminal(), "cross-validation", len(splits)) as count:
        for split in splits:
            fold = _fold(options, training, split[0])
            search = _search(estimator, _grid(options, fold), split, options)
            search.fit(fold.X, y, sample_weight=training.data.sample_weight)
            scores.append(search.cv_results_["mean_test_score"])
            count()
    means = np.mean(scores, axis=0)
    # Means that differ only by rounding tie. The smallest C wins, and then the smallest gamma.
    best = int(np.argmax(np.isclose(means, means.max(), rtol=1e-12, atol=0)))
    mean = float(means[best])
    score = {"rmse": (-mean) ** 0.5} if options.task == "regression" else {"accuracy": mean}
    chosen = list(ParameterGrid(_grid(options, training)))[best]
    return {name: float(value) for name, value in chosen.items()}, score


def _splits(options: Namespace, training: Training) -> list[Split]:
    n = training.X.shape[0]
    if options.task == "regression":
        if options.cv > n:
            raise InputError(f"--cv {options.cv} needs that many rows, but there are {n}.")
        folds = KFold(options.cv, shuffle=True, random_state=0)  # Files come sorted.
        return list(folds.split(training.X))
    sizes = np.bincount(training.positions)
    if options.cv > sizes.max():
        raise InputError(
            f"--cv {options.cv} needs that many rows in some class, but the largest has "
            f"{sizes.max()}. Use fewer folds, or leave out --cv."
        )
    if np.count_nonzero(sizes > 1) < 2:
        raise InputError(
            f"--cv needs two classes in each fold, but {quoted(training.classes[sizes.argmin()])} "
            "has one row. Leave out --cv."
        )
    return list(StratifiedKFold(options.cv).split(training.X, training.positions))


def _fold(options: Namespace, training: Training, rows: Indices) -> Training:
    """All the rows, encoded, filled in and scaled by what only these show. No other has weight."""
    n = training.X.shape[0]
    weights = row_weights(training.data.sample_weight, n) * np.bincount(rows, minlength=n)
    if not weights.any():
        raise InputError("Every training row of one fold has the weight 0. Leave such rows out.")
    X = _filled_in(training.data, rows)
    known = _known_columns(training.data, X[rows])
    X = X if known.all() or not known.any() else X[:, known]
    shift, factor, _ = data.scaling(X[rows], options)
    weighted = replace(training.data, sample_weight=weights)
    return Training(training.name, weighted, scaled(X, shift, factor), shift, factor)


def _filled_in(dataset: Dataset, rows: Indices) -> Matrix:
    """X, with these rows' means in place of the missing values."""
    gaps = dataset._filled
    if gaps is None:
        return dataset.X
    X = dataset.X.copy()
    X[gaps] = np.nan
    X[gaps] = column_means(X[rows])[gaps[1]]
    return X


def _known_columns(dataset: Dataset, X: Matrix) -> Mask:
    """The columns that a file of only these rows would have."""
    layout = dataset.layout
    used = np.asarray((X != 0).sum(axis=0)).ravel() > 0
    if layout.categories:
        categories = dict(layout.categories)
        places = feature_places(layout)
        widths = [len(categories[place]) if place in categories else 1 for place in places]
        return np.asarray(used | np.repeat([place not in categories for place in places], widths))
    if layout.index_base is not None and not is_dense(X):  # A LIBSVM file ends at its last index.
        return np.arange(len(used)) <= int(X.indices.max(initial=0))
    return np.ones(len(used), bool)


def _grid(options: Namespace, training: Training) -> dict[str, Floats]:
    """The values of C and gamma to try on the rows that have weight, in ascending order."""
    weights = row_weights(training.data.sample_weight, training.X.shape[0])
    scale = gamma_value("scale", training.X, weights)
    unit = scale if options.kernel == "linear" else 1.0
    if (options.C, options.lam) != (None, None):
        grid = {"C": np.array([problem.strength(options, training)])}
    elif options.task == "regression":  # C bounds each α, so it has the units of z.
        z = np.asarray(training.data.y)
        spread = np.sqrt(np.cov(z, aweights=weights, ddof=0)) if np.ptp(z[weights > 0]) else 1.0
        grid = {"C": unit * spread * np.geomspace(0.01, 100, 9)}
    else:
        grid = {"C": unit * np.geomspace(0.01, 1000, 10)}
    if options.gamma is not None:
        grid["gamma"] = np.array([options.gamma])
    elif has_gamma(options.kernel):
        grid["gamma"] = scale * np.geomspace(0.1, 10, 5)
    return grid


def _search(estimator: Any, grid: dict[str, Floats], split: Split, options: Namespace) -> Any:
    """A search of the grid on one split. Both kinds list their scores as `ParameterGrid` does."""
    parameters = estimator.get_params(deep=False) | {"verbose": False}
    if options.task == "regression":
        return GridSearchCV(
            type(estimator)(**parameters),
            grid,
            scoring="neg_mean_squared_error",
            cv=[split],
            refit=False,
            error_score="raise",
        )
    search = convexsvm.ConvexSVCCV(Cs=grid["C"], gammas=grid.get("gamma"), cv=[split])
    shared = parameters.keys() & search.get_params().keys() - {"cache_size"}
    return search.set_params(**{name: parameters[name] for name in shared})
