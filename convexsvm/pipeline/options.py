"""The options of a solve, checked once."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from convexsvm.engines.base import Run
from convexsvm.engines.selection import takes_warm_start
from convexsvm.errors import InputError
from convexsvm.numerics.parallel import gap_reporter
from convexsvm.numerics.threads import using_threads
from convexsvm.problem import checks


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `solve`, where they are documented, and three that only the package sets.

    Attributes:
        from_rows: Make a linear model's w exactly Σαᵢxᵢ if that certifies too, so that a file need
            hold only α.
        as_member: Whether a small problem first goes through small.py. False once that has failed.
        deadline: When a whole series of solves must end. It is by the wall clock, which other
            processes share.
    """

    form: str | None = None
    solver: Any = None
    tol: float = 1e-9
    time_limit: float | None = None
    max_iter: int | None = None
    refine: bool | None = None
    progress: bool = False
    memory_mb: float = 2000
    threads: int | None = None
    from_rows: bool = False
    as_member: bool = True
    deadline: float = math.inf

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"tol": checks.number("tol", self.tol)}
        if checked["tol"] >= 1:
            raise InputError(f"tol is a relative gap, so it must be below 1, not {self.tol}.")
        if self.time_limit is not None and self.time_limit != math.inf:
            checked["time_limit"] = checks.number("time_limit", self.time_limit)
        checked["memory_mb"] = checks.number("memory_mb", self.memory_mb)
        checked["progress"] = checks.flag("progress", self.progress)
        if self.max_iter is not None:
            checked["max_iter"] = checks.count("max_iter", self.max_iter)
        if self.refine is not None:
            checked["refine"] = checks.flag("refine", self.refine)
        if self.threads is not None:
            checked["threads"] = checks.count("threads", self.threads)
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def by_default(self) -> bool:
        """Whether the choice of method is ours. A named form or solver is never replaced."""
        return self.form is None and self.solver is None

    @property
    def takes_warm_start(self) -> bool:
        """Whether the form and solver leave room for an engine that can use a warm start."""
        return self.form is None and (self.solver is None or takes_warm_start(self.solver))

    def started(self) -> Options:
        """These options, with one time limit for all the solves. An earlier deadline is kept."""
        if self.time_limit is None:
            return self
        deadline = time.time() + self.time_limit
        return replace(self, deadline=min(deadline, self.deadline))

    def new_run(self) -> Run:
        """The limits of one solve that begins now."""
        seconds = min(self.time_limit or math.inf, self.deadline - time.time())
        return Run(self.tol, 1e6 * self.memory_mb, time.perf_counter() + seconds, self.max_iter)

    @contextmanager
    def running(self) -> Iterator[Run]:
        """A new `Run`, with its threads and its progress bar."""
        run = self.new_run()
        with using_threads(self.threads), gap_reporter(self.progress, run.tol) as run.report:
            yield run
