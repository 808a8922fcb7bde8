"""The files in format-3/ have what is new in that format, and must always open as they do now."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from scipy.special import expit

import convexsvm as cs


def stored(name):
    return cs.load(ROOT / "tests" / "format-3" / f"{name}.svm")


@pytest.mark.parametrize(
    ("name", "rows", "scores", "status"),
    [
        # coef_ = (2, −1) and intercept_ = ½ were assigned.
        ("assigned", [[0, 0], [1, 5]], [0.5, -2.5], "uncertified"),
        # z = (1, 2, 7) at degree 0 and ε = 0: the median.
        ("constant", [[0], [9]], [2, 2], "optimal"),
        # x = (−1, 1), hard, with a score of at least 3 at the second: w = 2 and b = 1.
        ("constrained", [[0], [2]], [1, 5], "optimal"),
        # z = (1, 5) after 0 and 2 seconds.
        ("durations", pd.DataFrame({"t": np.array([500, 3000], "m8[ms]")}), [2, 7], "optimal"),
    ],
)
def test_an_estimator_opens(name, rows, scores, status):
    model = stored(name)
    np.testing.assert_allclose(getattr(model, "decision_function", model.predict)(rows), scores)
    assert model.status_ == status


def test_the_sigmoids_are_of_the_pairs():
    """There is a row for each class, at x = 0, 2 and 4. Each pair's targets are ¼ and ¾."""
    ab, ac, bc = expit(np.log(3) * np.array([0.5, 0.75, 2.5]))  # At x = ½.
    errors = np.array([[1 - ab, -ab, 0], [1 - ac, 0, -ac], [0, 1 - bc, -bc]])
    p = np.linalg.solve(errors.T @ errors, np.ones(3))
    np.testing.assert_allclose(stored("calibrated").predict_proba([[0.5]]), [p / p.sum()])


def test_a_table_keeps_its_dates_and_amounts(tmp_path):
    """The fit is z = days since 13 January 1970 + 2·(dollars − 1), with the day written first."""
    (tmp_path / "new.csv").write_text("day,price\n01/02/1970,$2.50\n")
    assert stored("table").predict(tmp_path / "new.csv") == pytest.approx([19 + 3])
