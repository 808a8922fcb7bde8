"""A linear or quadratic program as an MPS file, written by HiGHS."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cvxpy as cp
import highspy
import numpy as np
from scipy import sparse

from convexsvm.errors import InputError
from convexsvm.programs.solver_data import SolverData

_SMALLEST_ENTRY = 1e-12  # HiGHS cannot be made to keep a smaller one.
_NEGLIGIBLE = 1e-8  # Beside the largest entry of a column.


def mps_text(form: str, program: Any, constraints: Mapping[str, Any]) -> str:
    """The program as CVXPY rewrites it for a QP solver. `constraints` gives its rows names."""
    try:
        raw, _, inverse = program.get_problem_data(cp.OSQP, canon_backend=cp.SCIPY_CANON_BACKEND)
    except cp.SolverError:
        raise InputError(
            f"MPS holds only linear and quadratic programs, and the {form!r} form of this problem "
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
    for column, name in enumerate(_column_names(program, rewritten)):
        highs.passColName(column, name)
    for row, name in enumerate(_row_names(constraints, rewritten, inverse)):
        highs.passRowName(row, name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{form}.mps")
        highs.writeModel(str(path))
        return path.read_text(encoding="utf-8")


def _refuse_small_columns(data: SolverData) -> None:
    """Raise if what HiGHS drops is more than rounding, beside the rest of its column."""
    for matrix in data.A, data.P:
        entries = sparse.coo_array(abs(matrix))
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
