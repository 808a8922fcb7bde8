"""What "optimal" promises: bounds within `tol` of each other, for a model in public fields."""

import tracemalloc
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import pytest
from helpers import fractions, moons, quietly
from scipy import sparse

import convexsvm as cs
from convexsvm.certificate.judge import rejudged
from convexsvm.certificate.margins import Margins

decimals = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
X, Y = moons(60)
RBF = cs.RBF(0.5)


def apart(solution):
    certificate = solution.certificate
    return (Fraction(certificate.primal) - Fraction(certificate.dual)) / abs(
        Fraction(certificate.primal)
    )


def on_dask():
    dask = pytest.importorskip("dask.array")
    return cs.SoftSVM(dask.from_array(X, chunks=(30, 2)), dask.from_array(Y, chunks=30), C=1)


PROBLEMS = {
    "linear": lambda: cs.SoftSVM(X, Y, C=10),
    "kernel": lambda: cs.SoftSVM(X, Y, C=10, kernel=RBF),
    "hard": lambda: cs.HardSVM(X, Y, kernel=cs.RBF(5.0)),
    "logistic": lambda: cs.SoftSVM(X, Y, C=10, kernel=RBF, loss="logistic"),
    "regression": lambda: cs.RegressionSVM(X, X[:, 0] ** 2, kernel=RBF),
    "nu": lambda: cs.NuSVM(X, Y, nu=0.6, kernel=RBF),
    "one class": lambda: cs.OneClass(X, nu=0.3, kernel=RBF),
    "softmax": lambda: cs.Softmax(X, np.arange(60) % 3, C=1),
    "crammer-singer": lambda: cs.CrammerSinger(X, np.arange(60) % 3, C=1),
    "dask": on_dask,
}


@pytest.mark.parametrize("kind", PROBLEMS)
def test_optimal_means_that_the_published_bounds_are_within_tol(kind):
    problem = PROBLEMS[kind]()
    assert cs.solve(problem).status == "optimal"
    for tol in 1e-9, 1e-12, 1e-14, 3e-15:
        solution = quietly(problem, tol=tol)
        assert (solution.status == "optimal") == (apart(solution) <= tol)
        assert not solution.certificate.probabilistic


def test_large_sums_of_kernel_values_leave_the_bounds_within_tol():
    rows = np.random.default_rng(0).normal(size=(2100, 3))
    labels = rows[:, 0] + np.random.default_rng(1).normal(size=2100) > 0
    for C in 10, 1000:
        solution = cs.solve(cs.SoftSVM(rows, labels, C=C, kernel=cs.RBF(0.02)))
        assert solution.status == "optimal"
        assert apart(solution) <= 1e-9


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "logistic"])
@pytest.mark.parametrize("seed", range(4))
def test_kernel_bounds_hold_however_the_margins_err_within_their_bars(loss, seed):

    solution = cs.solve(cs.SoftSVM(X, Y, C=1, kernel=RBF, loss=loss), tol=1e-12)
    verdict, truth = solution._verdict, solution.certificate
    margins = verdict.margins
    signs = [1, -1, *np.random.default_rng(seed).choice([-1, 1], (2, 60))][seed]
    wrong = Margins(margins.values + 1e-5 * signs, margins.error + 1e-5, margins.resolution)
    bounds = rejudged(solution.problem._form, verdict, verdict.classifier, wrong).certificate
    assert bounds.dual <= truth.primal
    assert bounds.primal >= truth.dual
    # The objective is Σcℓ/(Cn), so an error e in each score moves the dual by ½Σ|α|e/n.
    assert truth.dual - bounds.dual <= 1.01e-5 * np.abs(solution.alpha).sum() / 60


def biased(ones, n, weight):
    """A problem whose first rows share many equal entries, and its objective in fifty digits."""
    gamma, few, own, C = 1.1830508474576272 / ones, 4, round(0.224 * ones**0.5), 100
    shared = sparse.vstack(
        [sparse.csr_array(np.ones((few, ones))), sparse.csr_array((n - few, ones))]
    )
    rows = sparse.hstack([shared, float(own) * sparse.eye_array(n)], format="csr")
    y = np.where(np.arange(n) < few, 1, -1)
    weights = np.where(y > 0, weight, 1.0)

    def objective(solution):
        with localcontext(prec=50):
            within = (-Decimal(gamma) * 2 * own**2).exp()
            between = (-Decimal(gamma) * (2 * own**2 + ones)).exp()
            a = decimals(solution.coefficients)
            first, rest = a[:few].sum(), a[few:].sum()
            same, other = np.where(y > 0, first, rest), np.where(y > 0, rest, first)
            f = within * (same - a) + a + between * other
            losses = np.maximum(1 - decimals(y) * (f + Decimal(solution.offset)), 0)
            return (decimals(weights) @ losses + f @ a / (2 * C)) / decimals(weights).sum()

    return cs.SoftSVM(rows, y, C=C, kernel=cs.RBF(gamma), sample_weight=weights), objective


@pytest.mark.parametrize("weight", [3.5e-3, 1e-3])
@pytest.mark.parametrize(
    ("ones", "n"), [(40_000, 200), pytest.param(1_000_000, 2004, marks=pytest.mark.slow)]
)
def test_roundings_that_all_go_one_way_do_not_break_the_bounds(ones, n, weight):
    problem, objective = biased(ones, n, weight)
    solution = cs.solve(problem)
    assert solution.status == "optimal"
    assert solution.certificate.dual <= objective(solution) <= solution.certificate.primal
    assert apart(solution) <= 1e-9


def test_the_precise_pass_keeps_sparse_rows_sparse():
    rows = biased(40_000, 400, 1.0)[0].X
    RBF.precise(rows[:2], rows[:2])  # Compiling takes memory too.
    tracemalloc.start()
    RBF.precise(rows[:64], rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows.shape[0] * rows.shape[1] / 8  # An eighth of the dense rows.


STAMPS, THIRDS = 1.7e9 + 1.1 * np.arange(30)[:, None], np.arange(30) // 10


def scores_of(solution):
    W, rows = fractions(solution.W), fractions(STAMPS) - fractions(solution.centre)
    return rows @ W.T + fractions(solution.offset), (W * W).sum()


def test_the_certified_crammer_singer_model_can_be_read_from_public_fields(tmp_path):
    solution = cs.solve(cs.CrammerSinger(STAMPS, THIRDS, C=1e6))
    scores, square = scores_of(solution)
    violations = scores - scores[np.arange(30), THIRDS, None] + (THIRDS[:, None] != np.arange(3))
    objective = (violations.max(axis=1).sum() + square / (2 * 10**6)) / 30
    assert solution.status == "optimal"
    assert solution.certificate.dual <= objective <= solution.certificate.primal
    assert "(X - centre) @ W.T + offset" in solution.notes[0]
    cs.save(solution, tmp_path / "model.svm")
    assert (scores_of(cs.load(tmp_path / "model.svm"))[0] == scores).all()


def test_the_certified_softmax_model_can_be_read_from_public_fields():
    solution = cs.solve(cs.Softmax(STAMPS, THIRDS, C=1e6))
    with localcontext(prec=50):
        as_decimal = np.vectorize(lambda q: Decimal(q.numerator) / q.denominator, otypes=[object])
        scores, square = map(as_decimal, scores_of(solution))
        totals = np.vectorize(Decimal.exp)(scores - scores[np.arange(30), THIRDS, None]).sum(axis=1)
        objective = (sum(total.ln() for total in totals) + square / (2 * 10**6)) / 30
    assert solution.status == "optimal"
    assert solution.certificate.dual <= objective <= solution.certificate.primal
    assert "(X - centre) @ W.T + offset" in solution.notes[0]


@pytest.mark.parametrize("kind", [cs.Softmax, cs.CrammerSinger])
def test_a_centre_that_costs_nothing_gets_no_note(kind):
    solution = cs.solve(kind(STAMPS - 1.7e9 + 1000, THIRDS, C=1))
    assert solution.centre.any()
    assert solution.notes == ()
