"""Proof files that are altered, too large or about another problem, and the script itself."""

import ast
import math
import re
import sys
import time
from fractions import Fraction as F

import cvxpy as cp
import numpy as np
import pytest
from helpers import ROOT, SET_A, SET_B
from proof_tools import by_hand, edit, holds, proven, run_script

import convexsvm as cs
from convexsvm.proof import checker
from convexsvm.proof.verification import checker_source

PROBLEM = cs.SoftSVM(*SET_B, C=1)


@pytest.fixture
def path(tmp_path):
    cs.prove(cs.solve(PROBLEM), tmp_path / "proof.txt")
    return tmp_path / "proof.txt"


def test_the_checker_stands_alone():
    source = checker_source()
    nodes = list(ast.walk(ast.parse(source)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name.split(".")[0] for name in modules} <= sys.stdlib_module_names
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    assert not (names | modules) & {"eval", "exec", "compile", "__import__", "pickle", "importlib"}


def test_the_script_and_its_exit_status(path):
    script = path.with_name("checker.py")
    script.write_text(checker_source(), encoding="utf-8")
    done = run_script(path, script=script)
    assert (done.returncode, done.stdout) == (0, f"{cs.verify(path)}\n")
    assert "proven optimal within 1e-09" in done.stdout
    edit(path, "free", "free 0:-3.0")
    assert run_script(path).returncode == 3
    edit(path, "free", "free 0:-1.0", reseal=False)
    for arguments in ([path], [path.with_name("absent")], [path, "--tol", "nan"]):
        done = run_script(*arguments)
        assert (done.returncode, done.stdout) == (2, "")
        assert done.stderr.startswith("Refused: ")


def test_the_example_on_the_format_page(path):
    page = (ROOT / "docs" / "proof-format.md").read_text(encoding="utf-8")
    path.write_text(re.search("```text\n(convexsvm-proof.*?)```", page, re.S)[1])
    result = cs.verify(path, PROBLEM)
    assert result.lower == result.upper == F(13, 18)


@pytest.mark.parametrize(
    ("start", "new"),
    [
        ("row 0:3", "row 0:3.001"),
        ("loss", "loss squared_hinge"),
        ("kind", "kind classification 1.001"),
        ("kind", "kind crammer-singer 1.0"),
        ("loss", "loss hard"),
        ("penalty", "penalty 0.0 0.1251"),
        ("penalty", "penalty 0.001 0.125"),
        ("intercept", "intercept no"),
        ("labels", "labels 0:0 1:0 2:1 3:1"),
        ("weights", "weights 0:1.0 1:1.001 2:1.0 3:1.0"),
        ("constraints", "constraints 1\nat-most 0.5\nmodel 0:1.0\nfree"),
        ("kernel", "kernel rbf 1.0"),
        ("free", "free 0:-1.001"),
        ("coefficients", "coefficients 0:0.667"),
        ("multipliers", "multipliers 0:0.14 1:0.25 2:0.25 3:0.14"),
        ("multipliers", "multipliers 0:0.25 1:0.6 2:0.6 3:0.25"),
        ("claim", "claim optimal 0.73 0.73"),
        ("claim", "claim optimal 0.72 0.72"),
        ("claim", "claim optimal nan nan"),
        ("claim", "claim inseparable inf inf"),
    ],
)
def test_an_altered_proof_fails_even_with_a_fresh_digest(path, start, new):
    assert holds(path)
    edit(path, start, new, reseal=False)
    with pytest.raises(cs.InputError, match="digest"):
        cs.verify(path)
    edit(path, "#", "# Resealed.")
    assert not holds(path)


@pytest.mark.parametrize(
    ("start", "new"),
    [
        ("convexsvm", "convexsvm-proof 2"),
        ("kernel", "kernel rbf -1.0"),
        ("kernel", "kernel polynomial 1.0 1.0 2.5"),
        ("kernel", "kernel polynomial 1.0 1.0 1e300"),
        ("kernel", "kernel polynomial 1.0 1.0 1000000"),
        ("rows", "rows 9999999999"),
        ("row 0:3", "row 0:1e999999999999"),
        ("row 0:3", "row 0:nan"),
        ("row 0:3", "row 1:3.0"),
        ("row 0:3", "row 0:3.0 0:3.0"),
        ("row 0:3", "row 0:print(3)"),
        ("problems", "problems 0"),
        ("problems", "problems 2"),
        ("classes", "classes " + "[" * 10**5),
        ("classes", "classes 2"),
        ("classes", 'classes ["a"]'),
        ("kind", "kind classification 0.0"),
        ("kind", "kind clustering 1.0"),
        ("loss", "loss epsilon_insensitive"),
        ("penalty", "penalty 0.0 -0.125"),
        ("penalty", "penalty 0.0 0x1/0x0"),
        ("labels", "labels 0:0 1:1 2:0 4:1"),
        ("labels", "labels 0:0 1:1 2:0 3:2"),
        ("labels", "labels 0:0 1:1 2:0 3:0.5"),
        ("weights", "weights"),
        ("weights", "weights 0:-1.0 1:1.0"),
        ("free", "free 0:0x1/0x" + "f" * 70000),
        ("coefficients", "coefficients -1:1.0"),
        ("multipliers", f"multipliers 0:0x1/{3**99999:#x} 1:0x1/{5**99999:#x}"),
        ("multipliers", "multipliers\nmultipliers"),
        ("multipliers", "multipliers 0:-0.25 1:-0.25"),
        ("multipliers", "multipliers 4:0.25"),
    ],
    ids=lambda text: text[:30],
)
def test_a_malformed_or_excessive_file_is_refused_quickly(path, start, new):
    edit(path, start, new)
    began = time.process_time()
    with pytest.raises(cs.InputError, match="refused"):
        cs.verify(path)
    assert time.process_time() - began < 2


def test_every_truncation_is_refused(path):
    content = path.read_bytes()
    for length in range(len(content) - 1):
        with pytest.raises(checker.RefusedError):
            checker.read(content[:length])


def test_the_limits_on_size_and_work(path, monkeypatch):
    n = 30000
    edit(path, "kernel", "kernel rbf 1.0")
    edit(path, "rows", f"rows {n}" + "\nrow 0:1.0" * (n - 4))
    for keyword, value in [("labels", 1), ("weights", 1.0), ("multipliers", 1.0)]:
        edit(path, keyword, " ".join([keyword, *(f"{i}:{value}" for i in range(n))]))
    with pytest.raises(cs.InputError, match="operations"):
        cs.verify(path)
    before = path.read_bytes()
    monkeypatch.setattr(checker, "MOST_BYTES", 300)
    with pytest.raises(cs.InputError, match="longer than 300 bytes"):
        cs.verify(path)
    with pytest.raises(cs.InputError, match="limit of 300 bytes"):
        cs.prove(cs.solve(PROBLEM), path)
    assert path.read_bytes() == before


def test_the_reader_sets_the_limit_on_work(path):
    with pytest.raises(cs.InputError, match="raise max_work"):
        cs.verify(path, max_work=1000)
    refused = run_script(path, "--max-work", "1000")
    assert refused.returncode == 2
    assert "raise --max-work" in refused.stderr
    assert cs.verify(path, max_work=math.inf).holds


def test_a_proof_past_the_default_limit_is_written_and_can_be_checked(path):
    """K = [[0, 0], [0, 1]] at any degree. The hard margin has f(0) = −1, f(1) = 1 and ‖w‖² = 4."""
    kernel = cs.Polynomial(5000, gamma=1, coef0=0)
    cs.prove(cs.solve(cs.HardSVM([0, 1], [-1, 1], kernel=kernel)), path)
    with pytest.raises(cs.InputError, match="operations"):
        cs.verify(path)
    proof = cs.verify(path, max_work=1e12)
    assert proof.holds
    assert proof.lower <= 4 <= proof.upper


def test_the_reader_chooses_the_tolerance(path):
    """At w = −50 and b = −1 the losses are 0, 52, 0 and 152, so P = 51 + 50²/8. And D = 0."""
    edit(path, "tolerance", "tolerance 1.0")
    edit(path, "claim", "claim optimal -inf inf")
    edit(path, "coefficients", "coefficients 0:-50.0")
    edit(path, "free", "free 0:-1.0")
    edit(path, "multipliers", "multipliers")
    proof = cs.verify(path)
    assert (proof.holds, proof.lower, proof.upper) == (False, 0, 363.5)
    assert "NOT proven optimal within 1e-09" in str(proof)
    assert "writer aimed only for 1." in str(proof)
    assert not cs.verify(path, tol=0.999)
    assert cs.verify(path, tol=1)
    assert run_script(path).returncode == 3
    assert run_script(path, "--tol", "1").returncode == 0


def test_a_stricter_writer_does_not_bind_the_reader(path):
    edit(path, "tolerance", "tolerance 0.0")
    assert cs.verify(path)
    assert not cs.verify(path, tol=0)  # No float is 2/3.


@pytest.mark.parametrize(
    "option", [{"tol": -1}, {"tol": math.nan}, {"tol": math.inf}, {"max_work": math.nan}], ids=str
)
def test_a_meaningless_limit_is_refused(path, option):
    with pytest.raises(cs.InputError, match=f"^{next(iter(option))} must be"):
        cs.verify(path, **option)


@pytest.mark.parametrize(("off_diagonal", "weight"), [(10030.0, 1.0), (10000.5, 3.0)])
def test_a_lower_bound_above_the_objective_of_no_model_is_refused(path, off_diagonal, weight):
    """Each K is within 1/256 of semidefinite. With the weight 1, D = 8.5 and w = 0 scores 1.

    With the weight 3, D = 1/2 + 1/32. Then w = 0 scores 1 at b = 0, but 1/2 at b = 1.
    """
    K = np.diag([1e4, 1e4])
    problem = cs.SoftSVM(K, [0, 1], lam=0.5, kernel="precomputed", sample_weight=[1, weight])
    a = 1 / (1 + weight)
    by_hand(path, problem, [-a, a], multipliers=[a, a])
    edit(path, "row 1:", f"row 0:{off_diagonal} 1:10000.0")
    with pytest.raises(cs.InputError, match="not positive semidefinite"):
        cs.verify(path)


@pytest.mark.parametrize("loss", ["logistic", "exponential"])
def test_huge_margins_take_no_time(path, loss):
    problem = cs.SoftSVM(*SET_A, lam=1, loss=loss)
    right = by_hand(path, problem, [10**300], -2 * 10**300)
    assert 10**600 < right.upper < 10**600 + F(1, 10**600)
    wrong = by_hand(path, problem, [-(10**300)], 2 * 10**300)
    assert wrong.upper == math.inf if loss == "exponential" else wrong.upper > 10**600 + 10**300


@pytest.mark.parametrize("kernel", ["linear", cs.RBF(1), cs.Polynomial(3)])
def test_a_row_of_weight_zero_counts_for_nothing(path, kernel):
    problem = cs.SoftSVM(
        [[9], *SET_B[0]], [1, *SET_B[1]], C=1, kernel=kernel, sample_weight=[0, 1, 1, 1, 1]
    )
    before = proven(cs.solve(problem), path)
    edit(path, "row 0:9", "row 0:1e300")
    assert before.holds
    assert cs.verify(path) == before


@pytest.mark.parametrize("other_row", [1, 1e9])
def test_an_indefinite_matrix_is_refused(path, other_row):
    by_hand(path, cs.SoftSVM(np.diag([1, 1, other_row]), [0, 1, 1], C=1, kernel="precomputed"))
    edit(path, "row 1:", "row 0:3.0 1:1.0")
    with pytest.raises(cs.InputError, match="not positive semidefinite"):
        cs.verify(path)


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b" \t\n"])
def test_line_endings_and_a_byte_order_mark_change_nothing(path, ending):
    before = cs.verify(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", ending))
    assert cs.verify(path, PROBLEM) == before


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (cs.SoftSVM(SET_B[0] / 2, SET_B[1], C=1), "data"),
        (cs.SoftSVM(np.hstack([SET_B[0], 0 * SET_B[0]]), SET_B[1], C=1), "data"),
        (cs.SoftSVM(SET_B[0], -SET_B[1], C=1), "labels"),
        (cs.SoftSVM(SET_B[0], list("abab"), C=1), "labels"),
        (cs.SoftSVM(*SET_B, lam=0.125, sample_weight=[1, 2, 1, 1]), "weights"),
        (cs.SoftSVM(*SET_B, C=1, loss=cs.TMargin(2)), "loss"),
        (cs.SoftSVM(*SET_B, C=math.nextafter(1, 2)), "penalty or strength"),
        (cs.SoftSVM(*SET_B, C=1, kernel=cs.RBF(1)), "kernel"),
        (cs.SoftSVM(*SET_B, C=1, intercept=False), "intercept"),
        (cs.SoftSVM(*SET_B, C=1, constraints=lambda v: [v.w >= 0]), "constraints"),
    ],
)
def test_another_problem_is_told_apart(path, other, cause):
    with pytest.raises(cs.InputError, match=f"differs in: {cause}\\.$"):
        cs.verify(path, other)


@pytest.mark.parametrize("kind", [cs.ConvexSVC, cs.ConvexLinearSVC, cs.ConvexSVR])
def test_verify_takes_an_estimator(path, kind):
    X, y = np.arange(6.0)[:, None], [0, 1, 0, 2, 1, 2]
    model = kind().fit(X, y)
    assert proven(model, path, model).holds
    with pytest.raises(cs.InputError, match="differs in: penalty or strength"):
        cs.verify(path, kind(C=2).fit(X, y))
    with pytest.raises(cs.InputError, match="not fitted"):
        cs.verify(path, kind())


def test_every_problem_of_an_estimator_is_compared(path):
    X, y = np.arange(6.0)[:, None], [0, 1, 0, 2, 1, 2]
    cs.prove(cs.ConvexSVC(gamma=1).fit(X, y), path)
    X[-1] = 9  # The first pair of classes lacks this row.
    with pytest.raises(cs.InputError, match="differs in: data"):
        cs.verify(path, cs.ConvexSVC(gamma=1).fit(X, y))
    with pytest.raises(cs.InputError, match="of 3 problems, and not of the 1"):
        cs.verify(path, PROBLEM)


def test_verify_takes_a_solution_or_an_error(path):
    assert cs.verify(path, cs.solve(PROBLEM)).holds
    with pytest.raises(cs.NotSeparableError) as caught:
        cs.solve(cs.HardSVM(*SET_B))
    with pytest.raises(cs.InputError, match="another problem"):
        cs.verify(path, caught.value)
    assert proven(caught.value, path, caught.value).holds


class OwnLoss(cs.Hinge):
    pass


def on_dask():
    array = pytest.importorskip("dask.array")
    return cs.solve(cs.SoftSVM(array.from_array(SET_B[0]), array.from_array(SET_B[1]), C=1))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: cs.solve(cs.SoftSVM(*SET_B, C=1, loss=OwnLoss())), "built-in loss"),
        (lambda: cs.solve(cs.SoftSVM(*SET_B, C=1, penalty=cp.norm2)), "built-in penalty"),
        (
            lambda: cs.solve(cs.HardSVM(*SET_A, constraints=lambda v: [cp.exp(v.w) <= 99])),
            "piecewise linear",
        ),
        (lambda: cs.solve(cs.Softmax(*SET_B, lam=1)), "softmax"),
        (cs.SoftmaxClassifier, "softmax"),
        (cs.ConvexSVC, "not fitted"),
        (on_dask, "Dask"),
        (cs.InfeasibleConstraintsError, "no exact witness"),
        (lambda: PROBLEM, "not SoftSVM"),
    ],
)
def test_what_cannot_be_proven_says_why(path, make, cause):
    result = make()
    with pytest.raises(cs.InputError, match=cause):
        cs.prove(result, path)


def test_a_loaded_model_has_no_rows_to_prove(path):
    for model in (cs.solve(PROBLEM), cs.ConvexSVC().fit(*SET_B)):
        cs.save(model, path)
        with pytest.raises(cs.NoTrainingDataError, match="saved model"):
            cs.prove(cs.load(path), path)
