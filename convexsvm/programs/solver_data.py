"""A program as a solver gets it from CVXPY: the test of whether two are the same, and MPS files.

CVXPY rewrites every program as: minimise ½xᵀPx + c·x subject to b − Ax ∈ a cone. It replaces each
max(0, ·) by a new variable and two inequalities, which turns the hinge program into the slack one.
The two then differ only in the order of their variables and rows.

So the test puts both in a standard order. Each variable and row gets a *colour* from its own
numbers, and then from the colours of those that it touches (Weisfeiler and Leman's refinement).
Sorted by colour, equal programs have equal matrices. Unequal programs never do.

The libraries are imported on first use, since a native solve loads this file and needs none.
"""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convexsvm.errors import InputError
from convexsvm.numerics.arrays import Floats, Matrix

_ROUNDS = 3  # Tuning: with too few, equal programs might be called different.
_ODD = np.uint64(0x9E3779B97F4A7C15)  # Multiplying by it spreads a number's bits.
_KEPT_BITS = 32  # Of a float's 52. Two programs may round the same product differently.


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


# MPS files, which HiGHS writes


_SMALLEST_ENTRY = 1e-12  # HiGHS cannot be made to keep a smaller one.
_NEGLIGIBLE = 1e-8  # Beside the largest entry of a column.


def mps_text(name: str, program: Any, constraints: Mapping[str, Any]) -> str:
    """The program as CVXPY rewrites it for a QP solver. `constraints` gives its rows names."""
    import cvxpy as cp
    import highspy

    try:
        raw, _, inverse = program.get_problem_data(cp.OSQP, canon_backend=cp.SCIPY_CANON_BACKEND)
    except cp.SolverError:
        raise InputError(
            f"MPS holds only linear and quadratic programs, and the {name!r} form of this problem "
            "is neither."
        ) from None
    data = SolverData.of(raw)
    assert data is not None
    _refuse_small_columns(data)
    sense = -1.0 if isinstance(program.objective, cp.Maximize) else 1.0  # CVXPY always minimises.

    highs: Any = highspy.Highs()  # type: ignore[no-untyped-call]
    highs.silent()
    # By default HiGHS drops entries below 1e-9, and takes large ones for mistakes or for infinity.
    highs.setOptionValue("small_matrix_value", _SMALLEST_ENTRY)
    for limit in "large_matrix_value", "infinite_cost", "infinite_bound":
        highs.setOptionValue(limit, np.inf)
    data.pass_to(highs, sense)
    highs.changeObjectiveOffset(sense * float(inverse[-1][cp.settings.OFFSET]))
    if sense < 0:
        highs.changeObjectiveSense(highspy.ObjSense.kMaximize)
    rewritten = raw[cp.settings.PARAM_PROB]
    for column, label in enumerate(_column_names(program, rewritten)):
        highs.passColName(column, label)
    for row, label in enumerate(_row_names(constraints, rewritten, inverse)):
        highs.passRowName(row, label)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.mps")
        highs.writeModel(str(path))
        return path.read_text(encoding="utf-8")


def _refuse_small_columns(data: SolverData) -> None:
    """Raise if what HiGHS drops is more than rounding, beside the rest of its column."""
    for matrix in data.A, data.P:
        entries = abs(matrix).tocoo()
        largest = np.zeros(matrix.shape[1])
        np.maximum.at(largest, entries.col, entries.data)
        dropped = entries.data <= _SMALLEST_ENTRY
        if (entries.data > _NEGLIGIBLE * largest[entries.col])[dropped].any():
            raise InputError(
                f"The MPS writer drops entries below {_SMALLEST_ENTRY:g}, and this program needs "
                "some. Scale X, or lower C."
            )


def _column_names(program: Any, rewritten: Any) -> list[str]:
    """Such as b, w_0 and W_2_0, or t_k for a variable that CVXPY has added."""
    names = [f"t_{column}" for column in range(rewritten.x.size)]
    for variable in program.variables():
        if (first := rewritten.var_id_to_col.get(variable.id)) is not None:
            names[first : first + variable.size] = _entry_names(variable.name(), variable.shape)
    return names


def _row_names(constraints: Mapping[str, Any], rewritten: Any, inverse: list[Any]) -> list[str]:
    """Such as balance and margin_0, or row_k for a constraint that CVXPY has added."""
    named = {each.id: (name, each.shape) for name, each in constraints.items()}
    for step in inverse:  # Each of CVXPY's rewritings may number the constraints anew.
        renumbered = getattr(step, "cons_id_map", {})
        named = {renumbered.get(number, number): each for number, each in named.items()}
    names: list[str] = []
    for each in rewritten.constraints:
        own = list(_entry_names(*named[each.id])) if each.id in named else []
        added = [f"row_{len(names) + k}" for k in range(each.size)]
        names += own if len(own) == each.size else added
    return names


def _entry_names(name: str, shape: tuple[int, ...]) -> Iterator[str]:
    """A name for each entry, in CVXPY's order, which is by columns. MPS allows no spaces."""
    for index in np.ndindex(shape[::-1]):
        yield "_".join([*name.split(), *map(str, index[::-1])])
