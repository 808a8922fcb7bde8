"""Reading the problems of a fitted estimator, for the tools that also take a problem."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from convexsvm.batch.solutions import Solutions
from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats


def solved_by(model: object, what: str) -> Solutions | None:
    """A fitted estimator's solutions, for a tool (`what`). None if this is no estimator."""
    if not hasattr(model, "get_params"):
        return None
    solved: Solutions | None = getattr(model, "_solved", None)
    if solved is not None:
        return solved
    if hasattr(model, "steps") or hasattr(model, "param_grid"):
        part = "pipeline[-1]" if hasattr(model, "steps") else "search.best_estimator_"
        raise InputError(f"{what} takes the SVM itself, which is {part}.")
    if hasattr(model, "solutions_"):
        raise InputError(
            f"{what} needs SVMs with one score each, and their training rows in memory. A model "
            "that was loaded, unpickled or fitted on Dask has none, so fit it again."
        )
    raise InputError(f"{what} takes a fitted convexsvm estimator, and {model!r:.80} is not one.")


def with_scores(model: Any, scores: Floats, X: Any) -> Any:
    """A copy of a fitted estimator that predicts for this very X, and from these scores.

    They have a column for each binary problem, and are those of the problems' own solutions.
    """
    machine, twin = model._machine, copy.copy(model)
    scores = -scores if machine.by_pairs else scores
    scores = scores if machine.scales is None else machine.scales * scores

    def known(rows: Any, then: Callable[[Floats], Any] = np.asarray) -> Any:
        if rows is not X:
            raise InputError(
                "With leave-one-out, the scorer must predict on the very X that it is given, "
                "since each row has a model of its own. Select from the predictions instead."
            )
        return then(scores.copy())

    twin._scores = known
    return twin
