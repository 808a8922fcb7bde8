"""How a model's predictions for a file compare with the file's labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.files.data.layout import Dataset, Layout, class_labels
from convexsvm.files.data.request import listed, printable
from convexsvm.files.models.file_model import r_squared


def measure(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    """The figures that suit the data's task. Those that need labels are None without them."""
    measures = {"classification": _accuracy, "regression": _errors, "one_class": _outliers}
    return {"n_samples": len(predicted), **measures[dataset.layout.task](dataset, predicted)}


def _accuracy(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    if dataset.y is None:
        return {"accuracy": None, "n_correct": None, "by_class": None}
    right = predicted == dataset.y
    classes = by_class(dataset.layout, dataset.y, predicted)
    return {"accuracy": float(right.mean()), "n_correct": int(right.sum()), "by_class": classes}


def by_class(layout: Layout, y: NDArray[Any], predicted: NDArray[Any]) -> list[dict[str, Any]]:
    """Each class's recall and precision. Each is NaN where it would be 0 out of 0."""
    figures = []
    for name, label in zip(layout.classes, class_labels(layout), strict=True):
        own, claimed = y == label, predicted == label
        size, n_claimed, found = (int(each.sum()) for each in (own, claimed, own & claimed))
        shares = {"recall": found / (size or np.nan), "precision": found / (n_claimed or np.nan)}
        figures.append({"label": name, "n_samples": size, **shares})
    return figures


def _errors(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    if (z := dataset.y) is None:
        return {"rmse": None, "mae": None, "r2": None}
    errors = np.abs(z - predicted)
    return {
        "rmse": np.sqrt(np.mean(errors**2)),
        "mae": errors.mean(),
        "r2": r_squared(z, predicted),
    }


def _outliers(dataset: Dataset, predicted: NDArray[Any]) -> dict[str, Any]:
    """No label is taken to mean an outlier, since files differ in that. Each gets its count."""
    outlying, y = predicted < 0, dataset.y
    if y is None:
        return {"n_outliers": int(outlying.sum()), "by_label": None}
    labels, places, sizes = np.unique(y, return_inverse=True, return_counts=True)
    counts = np.bincount(places[outlying], minlength=len(labels))
    by_label = [
        {"label": str(label), "n_samples": size, "n_outliers": count}
        for label, size, count in zip(labels.tolist(), sizes, counts, strict=True)
    ]
    return {"n_outliers": int(outlying.sum()), "by_label": by_label}


def describe(facts: dict[str, Any]) -> tuple[str, str]:
    """What the result of `measure` is called, and its figures as text."""
    if "accuracy" in facts:
        counts = f"{facts['n_correct']:,} of {facts['n_samples']:,}"
        return "accuracy", f"{facts['accuracy']:.3%} ({counts})"
    if "rmse" in facts:
        r2 = "undefined" if np.isnan(facts["r2"]) else f"{facts['r2']:.4f}"
        return "error", f"RMSE {facts['rmse']:.6g}, MAE {facts['mae']:.6g}, R² {r2}"
    text = f"{facts['n_outliers'] / facts['n_samples']:.2%} ({_count(facts)})"
    each = [f"{printable(one['label'])} ({_count(one)})" for one in facts["by_label"] or ()]
    return "outliers", text + (f", by label: {listed(each)}" if len(each) > 1 else "")


def _count(facts: dict[str, Any]) -> str:
    return f"{facts['n_outliers']:,} of {facts['n_samples']:,}"
