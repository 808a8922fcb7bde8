"""The outer loop of the engines that work in rounds, and their one rule for stalling.

A *round* of an augmented Lagrangian method minimises the smoothed objective and then updates the
multipliers. One of coordinate descent is some sweeps. Either converges at least linearly until
rounding stops it, so a round that fails to halve the error is *idle*, and several in a row mean
that the engine has stalled. The driver applies the same rule to whole runs of an engine.
"""

import itertools
import math
from collections.abc import Iterator

from convexsvm.engines.base import Run

# Tuning: the certificate judges wherever the rounds end.
_PATIENCE = 5  # Idle rounds in a row.
FAR = 1e-3  # While the relative gap is above it, σ may just be too small.
_PATIENCE_IF_FAR = 60  # Ample for σ to grow to any size that helps.


class OuterLoop:
    """Iterate over it for the rounds, and `record` the error of each.

    There is always one round. They end when they stall, or at a limit of the run.

    Args:
        patience: How many idle rounds make a stall. Cheap rounds deserve more.
        far: While the least error is above this, a stall takes many more.

    Attributes:
        least: The least error so far.
        idle: How many of the last rounds were idle.
    """

    def __init__(self, run: Run, patience: int = _PATIENCE, far: float = FAR) -> None:
        self._run, self._patience, self._far = run, patience, far
        self.least = self._last_halved = math.inf
        self.idle = self._unhalved = 0

    def __iter__(self) -> Iterator[int]:
        for count in itertools.count():
            yield count
            stalled = self.idle >= self._patience or self._unhalved >= _PATIENCE_IF_FAR
            if stalled or self._run.exhausted():
                return

    def record(self, error: float, *, early: bool = False, unfinished: bool = False) -> bool:
        """Note a round's error, and tell whether it is the least.

        Args:
            early: σ is known to be too small yet, so the round is treated as a far one.
            unfinished: Its Newton steps did not converge, which a larger σ will not mend.
        """
        if error < self._last_halved / 2:
            self._last_halved, self.idle, self._unhalved = error, 0, 0
        else:
            self._unhalved += 1
            self.idle += unfinished or not (early or self.least > self._far)
        self.least = min(self.least, error)
        return error == self.least
