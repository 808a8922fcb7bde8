"""The data sets that come with scikit-learn, by name."""

from typing import Any

from convexsvm.errors import InputError

DATASETS = ("breast-cancer", "iris", "wine", "digits")


def load(name: str) -> tuple[Any, Any]:
    """The rows, and their class names as text."""
    if name not in DATASETS:
        raise InputError(f"Unknown data {name!r}. Choose from: {', '.join(DATASETS)}.")
    from sklearn import datasets

    data = getattr(datasets, f"load_{name.replace('-', '_')}")()
    return data.data, data.target_names.astype(str)[data.target]
