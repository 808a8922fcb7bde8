"""`convexsvm fit --cv`: the search of `ConvexGridSearchCV`, set up from the flags.

Each fold is prepared as if its training rows were the whole file. So a default candidate is a
multiple of a unit that the rows decide, such as gamma="scale", and it stands for another number in
each fold.
"""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metaestimators import _safe_split

from convexsvm.cli import data, problem
from convexsvm.cli.data import TrainingFile
from convexsvm.cli.fit import by_class
from convexsvm.errors import ConvexSVMError, InputError
from convexsvm.estimators.base import warn
from convexsvm.estimators.folds import Outcome, Split, with_parameters
from convexsvm.estimators.inputs import gamma_value, has_gamma, row_weights
from convexsvm.estimators.scoring import Scoring, wants_probabilities
from convexsvm.estimators.trials import Trials, are_certified, ranks_of, shortcomings_of, splits_of
from convexsvm.files.data.assembly import column_means
from convexsvm.files.data.layout import Dataset, class_labels, feature_places
from convexsvm.files.data.request import listed, quoted
from convexsvm.files.models.file_model import scaled
from convexsvm.numerics.arrays import Floats, Indices, Mask, Matrix, is_dense
from convexsvm.numerics.parallel import Counter, counting, on_terminal
from convexsvm.pipeline.notes import summary


def tune(estimator: Any, options: Namespace, training: TrainingFile) -> dict[str, Any]:
    """Give the estimator its best settings. Returns those, and as "cv" how they were found."""
    name, weights = _metric(options, training)
    if wants_probabilities(get_scorer(name)) and training.classes:
        estimator.set_params(probability=True)
    # Classes go by their places, so that to a metric such as f1 the second is the positive one.
    y = training.positions if training.classes else training.data.y
    model = with_parameters(estimator, {"verbose": False})
    if isinstance(getattr(model, "class_weight", None), dict):
        model.class_weight = dict(enumerate(model.class_weight.values()))
    kind, splits = _splits(options, training, y)
    candidates = _candidates(options, training)
    with counting(on_terminal(), "cross-validation", len(splits) * len(candidates), " fits") as bar:
        metric = name, y, {} if weights is None else {"sample_weight": weights}
        by_split = [_on_split(model, metric, split, options, training, bar) for split in splits]
    outcomes = list(zip(*by_split, strict=True))
    warn(summary(shortcomings_of(outcomes), "problems of --cv"))
    scores = np.array([[each.test_scores for each in row] for row in outcomes])
    means = scores.mean(axis=1)
    best = int(ranks_of(means).argmin())  # A tie goes to the smallest C, then the smallest gamma.
    estimator.set_params(**candidates[best])

    name = "weighted_accuracy" if options.class_weight and not options.scoring else name
    cv = {"folds": options.cv, "splits": kind, "scoring": name, "score": means[best]}
    if name == "neg_mean_squared_error":
        cv["rmse"] = np.sqrt(-means[best])
    if name == "accuracy":
        cv["accuracy"] = means[best]
    if training.classes:
        cv["by_class"] = _held_out_classes(model, best, splits, options, training)
    cv["grid"] = [
        candidate | {"score": each.mean(), "fold_scores": each, "certified": are_certified(row)}
        for candidate, each, row in zip(candidates, scores, outcomes, strict=True)
    ]
    return candidates[best] | {"cv": cv}


def _metric(options: Namespace, training: TrainingFile) -> tuple[str, Floats | None]:
    """The name of the scorer, and the weights that it gives to the rows."""
    if options.scoring is None:
        name = "accuracy" if training.classes else "neg_mean_squared_error"
        return name, problem.row_weights(options, training)
    if options.scoring not in get_scorer_names():
        raise InputError(
            f"There is no --scoring {quoted(options.scoring)}. Use one of scikit-learn's: "
            f"{listed(get_scorer_names(), 100)}."
        )
    return options.scoring, training.data.sample_weight


def _splits(options: Namespace, training: TrainingFile, y: Any) -> tuple[str, list[Split]]:
    """What kind of folds the flags ask for, and those folds."""
    count, groups, n = options.cv, training.data.groups, len(y)
    if options.time_series:
        kind, splitter = "time_series", model_selection.TimeSeriesSplit(count)
        most, of = n - 1, "rows after the first, but there are"
    elif groups is not None:
        by_group = model_selection.StratifiedGroupKFold, model_selection.GroupKFold
        kind, splitter = "groups", by_group[not training.classes](count)
        most, of = len(np.unique(groups)), "groups, but there are"
    elif training.classes:
        kind, splitter = "stratified", model_selection.StratifiedKFold(count)
        most, of = n, ""
    else:  # Files come sorted.
        kind, splitter = "shuffled", model_selection.KFold(count, shuffle=True, random_state=0)
        most, of = n, "rows, but there are"
    if training.classes and not options.time_series and (largest := np.bincount(y).max()) <= most:
        most, of = largest, "rows in some class, but the largest has"
    if count > most:
        raise InputError(f"--cv {count} needs that many {of} {most}. Use fewer folds.")

    splits = splits_of(splitter, training.X, y, groups=groups)
    weights = row_weights(training.data.sample_weight, n)
    for train, test in splits:
        if not (weights[train].any() and weights[test].any()):
            side = "test" if weights[train].any() else "training"
            raise InputError(f"Every {side} row of one fold has the weight 0. Leave such rows out.")
        if training.classes and len(known := np.unique(y[train][weights[train] > 0])) < 2:
            raise InputError(
                "--cv needs two classes in each fold, but one would train only on "
                f"{quoted(training.classes[known[0]])}. Use other folds, or leave out --cv."
            )
    return kind, splits


def _on_split(
    model: Any,
    metric: tuple[str, Any, dict[str, Floats]],
    split: Split,
    options: Namespace,
    training: TrainingFile,
    counter: Counter,
) -> list[Outcome]:
    """Each candidate's outcome. `metric` has the scorer's name, its labels and its keywords."""
    fold, (name, y, keywords) = _fold(options, training, split.training(len(metric[1]))), metric
    scoring = Scoring(name, get_scorer(name), fold.X, y, keywords)
    weights = {"sample_weight": fold.data.sample_weight}
    trials = Trials(model, [split], weights, scoring, counter=counter)
    try:
        return [outcome for (outcome,) in trials.run(_candidates(options, fold))]
    except (ValueError, TypeError, AttributeError) as error:
        if isinstance(error, ConvexSVMError) or options.scoring is None:
            raise
        raise InputError(f"--scoring {name} cannot score these data: {error}") from None


def _held_out_classes(
    model: Any, best: int, splits: list[Split], options: Namespace, training: TrainingFile
) -> list[dict[str, Any]]:
    """Each class's recall and precision, on the rows that the best candidate's fits held out."""
    y, predicted = training.positions, []
    for split in splits:
        train = split.training(len(y))
        fold = _fold(options, training, train)
        own = with_parameters(model, _candidates(options, fold)[best] | {"probability": False})
        weights = np.asarray(fold.data.sample_weight)[train]
        own._fit_or_restore(*_safe_split(own, fold.X, y, train), weights)  # The search has warned.
        predicted.append(own.predict(_safe_split(own, fold.X, y, split.test, train)[0]))
    layout, tested = training.data.layout, np.concatenate([split.test for split in splits])
    labels = class_labels(layout)
    return by_class(layout, labels[y[tested]], labels[np.concatenate(predicted)])


def _fold(options: Namespace, training: TrainingFile, rows: Indices) -> TrainingFile:
    """All the rows, encoded, filled in and scaled by what only these show. No other has weight."""
    n = training.X.shape[0]
    weights = row_weights(training.data.sample_weight, n) * np.bincount(rows, minlength=n)
    X = _filled_in(training.data, rows)
    known = _known_columns(training.data, X[rows])
    X = X if known.all() or not known.any() else X[:, known]
    shift, factor, _ = data.scaling(X[rows], options)
    weighted = replace(training.data, sample_weight=weights)
    return TrainingFile(training.name, weighted, scaled(X, shift, factor), shift, factor)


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


def _candidates(options: Namespace, training: TrainingFile) -> list[dict[str, float]]:
    """The settings to try on the rows that have weight, in ascending order."""
    grid = dict(options.grid)
    if options.lam is not None:
        grid["C"] = [problem.strength(options, training)]
    elif "C" not in grid:
        multiples = np.geomspace(0.01, 1000, 10) if training.classes else np.geomspace(0.01, 100, 9)
        grid["C"] = (problem.unit_of_C(options, training) * multiples).tolist()
    if "gamma" not in grid and has_gamma(options.kernel):
        weights = row_weights(training.data.sample_weight, training.X.shape[0])
        scale = gamma_value("scale", training.X, weights)
        grid["gamma"] = (scale * np.geomspace(0.1, 10, 5)).tolist()
    return list(model_selection.ParameterGrid(grid))
