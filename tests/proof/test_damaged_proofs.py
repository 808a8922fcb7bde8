"""A damaged proof with a fresh digest is refused, or else its bounds are still true."""

import hashlib

import numpy as np
import pytest
from damage import damaged_text, within_megabytes
from helpers import SET_B
from proof_tools import edit

import convexsvm as cs

X, Y = SET_B
TRIALS = 150
MEGABYTES = 400  # Reading sets aside 268, for the longest file, and touches only what it needs.
PROBLEMS = {
    "linear": lambda: cs.SoftSVM(X, Y, C=1, constraints=lambda v: [v.w <= 0.5]),
    "logistic": lambda: cs.SoftSVM(X, Y, C=1, loss="logistic", penalty="l1"),
    "rbf": lambda: cs.HardSVM(X, Y, kernel=cs.RBF(1)),
    "monomials": lambda: cs.HardSVM([1e6, 1e6 + 1], [0, 1], kernel=cs.Polynomial(2)),
    "matrix": lambda: cs.NuSVM(np.eye(4) + 1, Y, nu=0.5, kernel="precomputed"),
    "regression": lambda: cs.RegressionSVM(X, [0, 1, 3, 2], C=1, nu=0.5),
    "crammer-singer": lambda: cs.CrammerSinger(X, [0, 1, 2, 1], C=1),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_damage_is_refused_or_leaves_true_bounds(name, tmp_path):
    path, rng = tmp_path / "proof", np.random.default_rng(0)
    solution = cs.solve(PROBLEMS[name]())
    cs.prove(solution, path)
    lines = [line for line in path.read_text().splitlines(True)[:-1] if line[0] != "#"]
    body = "".join(lines)
    statement = body[: body.index("tolerance")]
    refused = checked = 0
    for _ in range(TRIALS):
        text = damaged_text(body, rng)
        path.write_text(f"{text}sha256 {hashlib.sha256(text.encode()).hexdigest()}\n")
        try:
            proof = cs.verify(path, max_work=1e8)
        except cs.InputError:
            refused += 1
            continue
        if text.startswith(statement):  # Only the evidence differs, so the optimum is the same.
            checked += 1
            assert proof.lower <= solution.certificate.primal
            assert proof.upper >= solution.certificate.dual
    assert refused > 10
    assert checked > 0


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "cause"),
    [(4, 2_000_000, "more classes than rows"), (3000, 3000, "operations")],
)
def test_a_multitude_of_classes_is_refused_before_it_fills_memory(
    n_rows, n_classes, cause, tmp_path
):
    path = tmp_path / "proof"
    cs.prove(cs.solve(PROBLEMS["crammer-singer"]()), path)
    edit(path, "rows", f"rows {n_rows}" + "\nrow" * (n_rows - 4))
    edit(path, "classes", "classes [" + ",".join(['""'] * n_classes) + "]")
    for keyword in ("labels", "weights"):
        edit(path, keyword, " ".join([keyword, *(f"{i}:1" for i in range(n_rows))]))
    with within_megabytes(MEGABYTES), pytest.raises(cs.InputError, match=cause):
        cs.verify(path)


def test_a_multitude_of_lines_is_refused_before_they_are_split(tmp_path):
    path = tmp_path / "proof"
    path.write_bytes(b"convexsvm-proof 1\n" + b"row\n" * 9_000_000)
    with within_megabytes(MEGABYTES), pytest.raises(cs.InputError, match="operations"):
        cs.verify(path)
