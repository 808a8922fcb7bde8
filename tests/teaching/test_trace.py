"""Each textbook method takes the steps that were worked out by hand, and reaches known optima."""

import functools
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import SET_A, SET_B, blobs, moons
from scipy import sparse

import convexsvm as cs

METHODS = ["barrier", "admm", "subgradient", "active_set", "smo", "projected_gradient"]
FOUR = [[1, 1], [0, 0], [3, 3], [4, 5]], [-1, -1, 1, 1]
B = cs.SoftSVM(*SET_B, C=1)
TWO = cs.HardSVM([-1, 1], [0, 1], intercept=False)

# Each has a problem, its optimum and its unsigned multipliers.
KNOWN = {
    "soft": (B, 13 / 18, [5 / 9, 1, 1, 5 / 9]),
    "hard": (cs.HardSVM(*FOUR), 1 / 2, [1 / 4, 0, 1 / 4, 0]),
    "sparse": (cs.HardSVM(sparse.csr_array(FOUR[0]), FOUR[1]), 1 / 2, [1 / 4, 0, 1 / 4, 0]),
    # w = 0.6, and each row's loss is 0.4.
    "weights": (
        cs.SoftSVM([-1, 1], [0, 1], C=0.1, sample_weight=[3, 3]),
        (0.18 + 0.24) / 0.6,
        [0.3, 0.3],
    ),
    "rbf": (cs.SoftSVM([0, 1], [0, 1], C=10, kernel=cs.RBF(np.log(2))), 2 / 20, [2, 2]),
    "matrix": (cs.HardSVM([[2, 1], [1, 4]], [0, 1], kernel="precomputed"), 1, [1 / 2, 1 / 2]),
    "wide": (cs.HardSVM(np.eye(2, 60), [0, 1]), 2, [1, 1]),
    "origin": (
        cs.HardSVM([[2, 1], [1, 4]], [0, 1], kernel="precomputed", intercept=False),
        8 / 7,
        [5 / 7, 3 / 7],
    ),
}


@functools.cache
def traced(name, method):
    return cs.trace(KNOWN[name][0], method, max_iter=150)


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, method) for name in KNOWN for method in METHODS if (name, method) != ("origin", "smo")],
)
def test_every_step_brackets_the_optimum_and_the_last_reaches_it(name, method):
    (_, optimum, a), trace = KNOWN[name], traced(name, method)
    assert all(step.dual <= optimum <= step.primal for step in trace.steps)
    assert [step.number for step in trace.steps] == list(range(len(trace.steps)))
    last, slow = trace.steps[-1], method == "subgradient"
    assert trace.status == ("optimal" if last.gap <= 1e-6 else "iteration_limit")
    assert last.gap <= (0.1 if slow else 1e-6)
    assert np.abs(last.alpha) == pytest.approx(a, rel=0.2 if slow else 0, abs=2e-3)


def test_smo_by_hand():
    # Rows 0 and 1 would move by 2/1, but the box stops them at 1. Then w = 1, so b₂ − b₀ is
    # −3 − (−1), and rows 0 and 2 move by 2/2².
    first, second = cs.trace(B, "smo", convention="textbook").steps[1:3]
    assert first.note == "rows 0 and 1 chosen; rows 0 and 1 reach C"
    assert (first.alpha.tolist(), first.coefficients.tolist()) == ([-1, 1, 0, 0], [1])
    assert first.dual == pytest.approx(2 - 1 / 2)
    assert (second.note, second.alpha.tolist()) == ("rows 0 and 2 chosen", [-0.5, 1, -0.5, 0])


def test_the_active_set_method_by_hand():
    assert [step.note for step in traced("hard", "active_set").steps] == [
        "start",
        "row 0 is freed, with the margin 0",
        "row 2 is freed, with the margin -1; to the minimum over rows 0 and 2",
    ]


def test_the_first_of_two_rows_that_reach_C_together_is_held():
    assert traced("soft", "active_set").steps[2].note.endswith("row 0 reaches the upper bound")


@pytest.mark.parametrize("method", ["active_set", "smo", "subgradient", "admm"])
def test_rounding_breaks_no_tie(method):
    # Small integers tie often. A rotation changes their inner products only by rounding.
    rng = np.random.default_rng(0)
    rotation = np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])
    for _ in range(12):
        X, y = rng.integers(-2, 3, (8, 2)), np.arange(8) % 2
        traces = [cs.trace(cs.SoftSVM(Z, y, C=1), method, max_iter=12) for Z in (X, X @ rotation)]
        plain, rotated = ([step.note for step in trace.steps] for trace in traces)
        assert plain == rotated


def test_the_subgradient_method_by_hand():
    # All rows push first. Then w = 2, and only rows 0 and 2 have margins below 1.
    steps = traced("soft", "subgradient").steps[1:3]
    assert [(*step.coefficients, step.b) for step in steps] == [(2, 0), (0, -1)]
    assert steps[1].note == "pushed by rows 0 and 2"


def test_admm_ends_with_the_support_vectors_constraints_tight():
    assert traced("hard", "admm").steps[-1].note == "margin constraint held tight for rows 0 and 2"


def test_projected_gradient_by_hand():
    # Q has the one eigenvalue 0² + 1² + 2² + 3², and the first step is balanced as it is.
    assert np.abs(traced("soft", "projected_gradient").steps[1].alpha) == pytest.approx(
        [1 / 14] * 4
    )


@pytest.mark.parametrize("method", ["active_set", "smo", "projected_gradient"])
def test_methods_on_the_dual_stay_feasible_and_never_lose_ground(method):
    problem = cs.SoftSVM(*moons(30), C=3, kernel=cs.RBF(1))
    steps = cs.trace(problem, method, max_iter=60).steps
    a = problem.signs * np.array([step.alpha for step in steps])
    assert (a.min(), a.max()) == (0, 3)
    assert a @ problem.signs == pytest.approx(0, abs=1e-12)
    assert np.diff([step.dual for step in steps]).min() > -1e-12


def test_the_central_path_by_hand():
    # With the one constraint w ≥ 1 twice, t·w = 2/(w − 1), and the gap is 2/t on the book's scale.
    trace = cs.trace(TWO, "barrier", convention="textbook", mu=3, tol=1e-3)
    for power, step in enumerate(trace.steps[2:]):
        t = 3**power
        w = (1 + np.sqrt(1 + 8 / t)) / 2
        assert (step.details["t"], step.coefficients[0]) == pytest.approx((t, w))
        assert (step.primal, step.dual) == pytest.approx((w**2 / 2, w**2 / 2 - 2 / t))
    assert len(trace.steps) > 6


@pytest.mark.parametrize("rho", [1, 4])
def test_admm_by_hand(rho):
    # The first step minimises ½w² + ρ(w − 1)², and both copies stay at 1.
    step = cs.trace(TWO, "admm", rho=rho).steps[1]
    w = 2 * rho / (1 + 2 * rho)
    assert [*step.coefficients, step.alpha[1]] == pytest.approx([w, rho * (1 - w)])
    assert list(step.details.values()) == pytest.approx([np.sqrt(2) * (1 - w), 0])


@pytest.mark.parametrize(
    ("convention", "row"),
    [
        ("textbook", "step a primal dual: 1 1 1 0 0 3.5 1.5"),
        ("mean", "step μ primal dual: 1 0.25 0.25 0 0 0.875 0.375"),
    ],
)
def test_a_table_is_on_one_scale(convention, row):
    # At a = (1, 1, 0, 0), w = 1. The dual is 2 − ½, and with b = −3/2 the slacks sum to 3.
    _, header, _, first, *_ = cs.trace(B, "smo", convention=convention).table().splitlines()
    assert f"{' '.join(header.split()[:4])}: {' '.join(first.split()[:7])}" == row


@pytest.mark.parametrize("convention", ["textbook", "mean"])
@pytest.mark.parametrize("name", ["soft", "hard", "weights", "rbf"])
def test_the_barriers_gap_is_m_over_t(name, convention):
    problem = KNOWN[name][0]
    m = problem.n_samples * (1 if name == "hard" else 2)
    steps = cs.trace(problem, "barrier", convention=convention, tol=1e-4).steps[2:]
    assert len(steps) > 2
    for step in steps:
        gap = m / step.details["t"]
        assert (step.primal - step.dual, step.details["m/t"]) == pytest.approx((gap, gap), rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_the_scales_differ_by_one_factor(method):
    mean, book = (cs.trace(B, method, convention=c, max_iter=3) for c in ("mean", "textbook"))
    for one, two in zip(mean.steps, book.steps, strict=True):  # The factor is C·n = 4.
        assert 4 * np.array([one.primal, one.dual, *one.multipliers]) == pytest.approx(
            [two.primal, two.dual, *np.abs(two.alpha)]
        )


@pytest.mark.parametrize(("convention", "unit"), [("textbook", 1), ("mean", 1 / 4)])
def test_a_step_of_ones_own_size_from_ones_own_start(convention, unit):
    # At w = 1 and b = −1 the margins are (1, 0, −1, 2), so rows 1 and 2 push, and the
    # subgradient is (1, 0) − (1, 1) + (2, 1) = (2, 0).
    options = {"convention": convention, "max_iter": 2}
    steps = cs.trace(B, "subgradient", start=(1, -1), step=0.1 / unit, **options).steps
    assert [(*step.coefficients, step.b) for step in steps[:2]] == [(1, -1), (0.8, -1)]
    # At a = ½ everywhere w = 1, and the dual's gradient is 1 − yx = (1, 0, 3, −2). A tenth of it
    # gives y·a = −0.6, so the projection adds 0.15y.
    start, sizes = [unit / 2] * 4, {1: 0.1 * unit, 2: 1e-30}
    steps = cs.trace(B, "projected_gradient", start=start, step=sizes.get, **options).steps
    for step in steps[1:]:
        assert step.multipliers / unit == pytest.approx([0.45, 0.65, 0.65, 0.45])


@pytest.mark.parametrize("method", ["barrier", "admm", "active_set", "smo", "projected_gradient"])
@pytest.mark.parametrize("name", ["soft", "hard", "rbf", "wide"])
def test_any_start_is_step_0_and_leads_to_the_optimum(name, method):
    problem, _, a = KNOWN[name]
    start = np.full(problem.n_samples, 0.3)
    if method in ("barrier", "admm"):
        start = (-3 * traced(name, "smo").steps[-1].coefficients, 2.0)
    trace = cs.trace(problem, method, convention="textbook", start=start)
    first = trace.steps[0]
    own = [*first.coefficients, first.b] if isinstance(start, tuple) else first.multipliers
    assert own == pytest.approx(np.hstack(start))
    assert (trace.status, trace.steps[-1].multipliers) == ("optimal", pytest.approx(a, abs=2e-3))


def test_a_step_size_that_diverges_ends_the_record():
    trace = cs.trace(B, "subgradient", convention="textbook", step=5)  # w is multiplied by −4.
    assert (trace.name, trace.status) == ("subgradient, step=5", "inaccurate")
    assert trace.steps[20].primal > 4**30


def test_the_steps_are_those_of_the_rows_as_given():
    step = cs.trace(cs.SoftSVM([100, 102], [0, 1], C=1), "smo").steps[-1]
    assert (*step.coefficients, step.b) == (1, -101)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_where_floats_give_out_the_record_ends_with_valid_bounds(method, unit):
    trace = cs.trace(cs.SoftSVM(SET_B[0] * unit, SET_B[1], C=1), method, max_iter=5)
    optimum = 1 if unit < 1 else 2 / 3  # The penalty forbids any slope, or costs nothing.
    assert all(step.dual <= optimum <= step.primal for step in trace.steps)
    assert (trace.status == "optimal") == (trace.steps[-1].gap <= 1e-6)


def test_the_table():
    trace = traced("soft", "subgradient")
    caption, header, *rows = str(trace).splitlines()
    assert caption == "subgradient: iteration_limit after 150 steps, on the mean scale"
    assert header.split() == [
        "step",
        "w",
        "b",
        "primal",
        "dual",
        "primal",
        "−",
        "dual",
        "what",
        "happened",
    ]
    assert [row.split()[0] for row in rows] == [
        *map(str, range(15)),
        "…",
        *map(str, range(146, 151)),
    ]
    assert rows[2].split()[:5] == ["2", "0", "-1", "1", "0.375"]
    assert len(trace.table(max_rows=None).splitlines()) == 2 + 151
    cells = [
        [cell.text for cell in row]
        for row in ElementTree.fromstring(trace._repr_html_()).iter("tr")
    ]
    assert (len(cells), cells[3][-1]) == (22, "pushed by rows 0 and 2")


@pytest.mark.parametrize(
    ("problem", "method", "options", "message"),
    [
        (B, "newton", {}, "method must be one of 'barrier'"),
        (B, "smo", {"rho": 1}, 'rho is an option of "admm"'),
        (B, "barrier", {"mu": 1}, "mu must be above 1"),
        (B, "admm", {"rho": 0}, "rho must be positive"),
        (B, "smo", {"convention": "book"}, "convention must be"),
        (B, "smo", {"step": 0.1}, 'step is an option of "subgradient" and "projected_gradient"'),
        (B, "subgradient", {"step": -1}, "step must be positive"),
        (B, "subgradient", {"step": lambda k: 2 - k}, "step must be positive"),
        (B, "smo", {"start": [1, 1, 0, 0]}, "feasible multipliers on the mean scale"),
        (B, "smo", {"start": [0.1, 0, 0, 0]}, "same sum in both classes"),
        (B, "smo", {"start": [-0.1, -0.1, 0, 0]}, "each from 0"),
        (B, "smo", {"start": (1, 0)}, "4 entries"),
        (B, "admm", {"start": [0, 0, 0, 0]}, "the pair"),
        (B, "admm", {"start": ([1, 2], 0)}, "start's w"),
        (TWO, "admm", {"start": (1, 1)}, "b must be 0"),
        (TWO, "subgradient", {"start": (1, 0)}, "takes no start"),
        (KNOWN["wide"][0], "admm", {"start": (np.ones(60), 0)}, "combination of the rows"),
        (cs.SoftSVM(*SET_A, C=1, loss=cs.TMargin(2)), "admm", {}, "takes the hinge"),
        (B, "smo", {"max_iter": 0}, "max_iter must be"),
        (B, "smo", {"tol": 2}, "must be below 1"),
        (cs.SoftSVM(*SET_A, C=1, intercept=False), "smo", {}, "comes from the intercept"),
        (cs.SoftSVM(*SET_A, C=1, loss="logistic"), "admm", {}, "takes the hinge"),
        (cs.HardSVM(*SET_A, penalty="l1"), "admm", {}, "takes the hinge"),
        (cs.HardSVM(*SET_A, constraints=lambda v: [v.w >= 2]), "admm", {}, "no constraints"),
        (cs.SoftSVM(*SET_A, C=1, sample_weight=[1, 1, 0, 1]), "smo", {}, "Row 2 has the weight 0"),
        (cs.SoftSVM(*blobs(501, 2), C=1), "smo", {}, "at most 500 rows"),
        (cs.NuSVM(*SET_A), "smo", {}, "not NuSVM"),
    ],
)
def test_refusals(problem, method, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.trace(problem, method, **options)


def test_inseparable_data_have_a_witness_and_no_trace():
    with pytest.raises(cs.NotSeparableError):
        cs.trace(cs.HardSVM(*SET_B), "barrier")
