"""A program as a solver gets it from CVXPY, and the test of whether two such are the same.

CVXPY rewrites every program as: minimise ½xᵀPx + c·x subject to b − Ax ∈ a cone. It replaces each
max(0, ·) by a new variable and two inequalities, which turns the hinge form into the slack form.
The two then differ only in the order of their variables and rows.

So the test puts both in a standard order. Each variable and row gets a *colour* from its own
numbers, and then from the colours of those that it touches (Weisfeiler and Leman's refinement).
Sorted by colour, equal programs have equal matrices. Unequal programs never do.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.numerics.arrays import Floats, Matrix

_ROUNDS = 3  # Tuning: with too few, equal programs might be called different.
_ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it spreads a number's bits.
_KEPT_BITS = 32  # Of a float's 52. Two forms may round the same product differently.


@dataclass(frozen=True, eq=False)
class SolverData:
    """minimise ½xᵀPx + c·x subject to b − Ax ∈ a cone.

    Attributes:
        n_equalities: The first so many entries of b − Ax are 0.
        n_inequalities: The next so many are at least 0. The rest lie in curved cones.
        cones: CVXPY's description of them all.
        bounds: Shape (2, len(c)): the bounds on x, for a solver that takes them apart from A.
    """

    P: Matrix
    c: Floats
    A: Matrix
    b: Floats
    n_equalities: int
    n_inequalities: int
    cones: str
    bounds: Floats

    @classmethod
    def of(cls, data: dict[str, Any]) -> SolverData | None:
        """From `cvxpy.Problem.get_problem_data`, or None for a solver with a layout of its own."""
        from scipy import sparse

        c, cones = data.get("q", data.get("c")), data.get("dims")
        names = [("A", "b"), ("F", "G") if "F" in data else ("G", "h")]
        blocks = [(data[A], data[b]) for A, b in names if data.get(A) is not None]
        if c is None or not hasattr(cones, "zero") or any(A.shape[1] != len(c) for A, _ in blocks):
            return None
        blocks.append((sparse.csr_array((0, len(c))), np.zeros(0)))
        bounds = [
            np.full(len(c), none) if data.get(name) is None else data[name]
            for name, none in (("lower_bounds", -np.inf), ("upper_bounds", np.inf))
        ]
        return cls(
            sparse.csr_array(data.get("P", (len(c), len(c)))),
            c,
            sparse.vstack([sparse.csr_array(A) for A, _ in blocks], format="csr"),
            np.concatenate([b for _, b in blocks]),
            cones.zero,  # type: ignore[union-attr]
            cones.nonneg,  # type: ignore[union-attr]
            str(cones),
            np.array(bounds),
        )

    @property
    def usable(self) -> bool:
        """Whether there is no NaN, and no infinity except in b and the bounds."""
        finite = all(np.isfinite(part).all() for part in (self.P.data, self.c, self.A.data))
        return finite and not (np.isnan(self.b).any() or np.isnan(self.bounds).any())

    def pass_to(self, highs: Any, sense: float = 1.0) -> None:
        """Give an empty `highspy.Highs` this program, with its objective times `sense`.

        Raises:
            ValueError: HiGHS refuses some of the numbers.
        """
        import highspy
        from scipy import sparse

        A, P = self.A, sparse.csc_array(sparse.tril(sense * self.P))
        n_rows, n_columns = A.shape
        lower = np.where(np.arange(n_rows) < self.n_equalities, self.b, -np.inf)
        triangular = highspy.HessianFormat.kTriangular
        statuses = [
            highs.addVars(n_columns, *self.bounds),
            highs.changeColsCost(n_columns, np.arange(n_columns), sense * self.c),
            highs.addRows(n_rows, lower, self.b, A.nnz, A.indptr, A.indices, A.data),
            highs.passHessian(n_columns, P.nnz, triangular, P.indptr, P.indices, P.data),
        ]
        if highspy.HighsStatus.kError in statuses:
            raise ValueError("HiGHS refuses some of the program's numbers")

    def fingerprint(self) -> str:
        """A hash of the data in standard order, to about ten digits."""
        from scipy import sparse

        graph = sparse.block_array([[self.P, self.A.T], [self.A, None]], format="csr")
        graph.eliminate_zeros()
        # Rows of one linear kind can change places. Those of a curved cone cannot.
        rows = np.arange(len(self.b))
        curved = rows >= self.n_equalities + self.n_inequalities
        kinds = np.where(curved, rows + 2, rows >= self.n_equalities)
        of_rows = [self.b, kinds, np.full(len(rows), np.nan)]
        labels = _bits(np.hstack([np.vstack([self.c, self.bounds]), of_rows]))

        colours = _mixed(_mixed(_mixed(labels[0]) + labels[1]) + labels[2])
        owners = np.repeat(np.arange(len(colours)), np.diff(graph.indptr))
        edges = _mixed(_bits(graph.data))
        for _ in range(_ROUNDS):
            totals = _mixed(colours)
            np.add.at(totals, owners, _mixed(edges + colours[graph.indices]))
            colours = totals

        order = np.argsort(colours, kind="stable")
        graph = graph[order][:, order].sorted_indices()
        digest = hashlib.sha256(self.cones.encode())
        for part in labels[:, order], graph.indptr, graph.indices, _bits(graph.data):
            digest.update(part.astype(np.uint64).tobytes())
        return digest.hexdigest()


def _bits(values: Floats) -> NDArray[np.uint64]:
    """Each float, rounded to its leading bits, as an integer. −0 is 0."""
    dropped = 52 - _KEPT_BITS
    return ((values + 0.0).view(np.uint64) + np.uint64(2 ** (dropped - 1))) >> np.uint64(dropped)


def _mixed(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A hash of each number. Sums of these are exact, and so do not depend on their order."""
    numbers = (numbers ^ (numbers >> np.uint64(29))) * _ODD
    return numbers ^ (numbers >> np.uint64(32))
