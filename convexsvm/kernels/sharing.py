"""Letting many solves on the same rows read one kernel matrix."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from convexsvm.common import checks
from convexsvm.kernels.sources import whole_matrix
from convexsvm.numerics.arrays import Indices
from convexsvm.numerics.threads import using_threads
from convexsvm.problem.svm import AnyProblem, on_points


@contextmanager
def sharing_kernel(
    problem: AnyProblem,
    memory_mb: float,
    deadline: float = math.inf,
    classes: Indices | None = None,
) -> Iterator[AnyProblem]:
    """Yield a copy of the problem. Until the block ends, it and its restatements share K.

    Nothing is stored for the linear kernel, or where K would take over half of the memory, or
    of the time until the deadline, which is by `time.time`. `classes` are as in `whole_matrix`.
    """
    memory = 1e6 * checks.number("memory_mb", memory_mb)
    form = problem._form
    if form.linear or form.points.stored_gram:
        yield problem
        return
    with using_threads():
        n_distinct = np.count_nonzero(np.bincount(form.originals))
        points = copy.copy(form.points)
        if 8.0 * n_distinct**2 <= memory / 2:
            with suppress(TimeoutError):
                halfway = (time.time() + deadline) / 2
                points.stored_gram = whole_matrix(form.points, halfway, classes)
    try:
        yield on_points(problem, points)
    finally:
        points.stored_gram = None
