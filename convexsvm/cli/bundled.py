"""scikit-learn's small data sets, read from its own files.

Importing `sklearn.datasets` for them would take longer than reading and fitting one.
"""

import io
from importlib import resources

import numpy as np
import pandas as pd

_OF_A_NUCLEUS = (
    *("radius", "texture", "perimeter", "area", "smoothness", "compactness", "concavity"),
    *("concave points", "symmetry", "fractal dimension"),
)
_FEATURES = {
    "iris": [f"{part} {size} (cm)" for part in ("sepal", "petal") for size in ("length", "width")],
    "breast-cancer": [
        form.format(name) for form in ("mean {}", "{} error", "worst {}") for name in _OF_A_NUCLEUS
    ],
    "wine": [
        *("alcohol", "malic_acid", "ash", "alcalinity_of_ash", "magnesium", "total_phenols"),
        *("flavanoids", "nonflavanoid_phenols", "proanthocyanins", "color_intensity", "hue"),
        *("od280/od315_of_diluted_wines", "proline"),
    ],
    "digits": [f"pixel_{row}_{column}" for row in range(8) for column in range(8)],
    "diabetes": ["age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6"],
}
_FILES = {"iris": "iris.csv", "breast-cancer": "breast_cancer.csv", "wine": "wine_data.csv"}


def as_file(name: str) -> io.StringIO:
    """The data set as an open CSV file, so that every option applies to it."""
    folder = resources.files("sklearn") / "datasets" / "data"
    if name == "diabetes":
        X = np.loadtxt(str(folder / "diabetes_data_raw.csv.gz"))
        label = {"target": np.loadtxt(str(folder / "diabetes_target.csv.gz"))}
    elif name == "digits":
        table = np.loadtxt(str(folder / "digits.csv.gz"), delimiter=",")
        X, label = table[:, :-1], {"class": table[:, -1].astype(int)}
    else:
        heading, *lines = (folder / _FILES[name]).read_text().splitlines()
        table, classes = np.loadtxt(lines, delimiter=","), np.array(heading.split(",")[2:])
        X, label = table[:, :-1], {"class": classes[table[:, -1].astype(int)]}
    file = io.StringIO(pd.DataFrame(X, columns=_FEATURES[name]).assign(**label).to_csv(index=False))
    file.name = name
    return file
