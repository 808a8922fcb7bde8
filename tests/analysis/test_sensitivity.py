"""Derivatives against central differences, against fractions, and where they do not exist."""

import warnings
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

import convexsvm as cs

N = 30
SMOOTH = ("logistic", "squared_hinge", "squared")
KINDS = ("hard", "hinge", "t_margin", "regression", *SMOOTH)
KERNELS = {
    "linear": lambda gamma: "linear",
    "sparse": lambda gamma: "linear",
    "wide": lambda gamma: "linear",
    "rbf": cs.RBF,
    "laplacian": cs.Laplacian,
    "polynomial": lambda gamma: cs.Polynomial(3, 0.5),
}
LIMITS = {
    "none": None,
    "affine": lambda f, t: [f[:2] >= np.array([1.5, -9]) - t[:2], f[2] == f[3] + 0.5 + t[2]],
    "lifted": lambda f, t: [
        cp.abs(f[:2] - f[2:]) <= np.array([0.1, 50]) + t[:2],
        cp.norm1(f) <= 2 + t[2],
    ],
    "slack": lambda f, t: [f[:2] <= 99 + t[:2], cp.norm1(f) <= 999 + t[2]],
}


class Case:
    """A seeded problem, whose scores are a function of the entries of `at`."""

    def __init__(self, kind, kernel, limit="none", seed=0):
        self.kind, self.kernel, self.limit = kind, kernel, LIMITS[limit]
        self.rng = rng = np.random.default_rng(seed)
        X, self.new, self.anchors = (rng.normal(size=(n, 3)) for n in (N, 3, 4))
        self.z = X[:, 0] + X[:, 1] ** 2 / 2 + rng.normal(0, 0.5, N)
        self.y = np.where(self.z > 0.4, 1, -1)
        if kind == "hard":
            X[:, 0] += 2 * self.y
        self.intercept = seed % 3 != 2
        self.at = {"X": X, "C": 1.3, "sample_weight": rng.uniform(0.5, 2, N), "gamma": 0.4}
        self.at["constraints"] = np.zeros(3)

    def layout(self, X):
        if self.kernel == "wide":
            return sparse.hstack([X, sparse.csr_array((len(X), 10**6))], "csr")
        return sparse.csr_array(X) if self.kernel == "sparse" else X

    def solve(self, **changes):
        at = self.at | changes
        X = self.layout(at["X"])
        options = {"kernel": KERNELS[self.kernel](at["gamma"]), "intercept": self.intercept}
        if self.limit:
            anchors = self.layout(self.anchors)
            options["constraints"] = lambda v: self.limit(v.f(anchors), at["constraints"])
        if self.kind == "hard":
            return cs.solve(cs.HardSVM(X, self.y, **options))
        options |= {"C": at["C"], "sample_weight": at["sample_weight"]}
        if self.kind in ("regression", "squared"):
            loss = "squared" if self.kind == "squared" else "epsilon_insensitive"
            return cs.solve(cs.RegressionSVM(X, self.z, loss=loss, **options))
        loss = cs.TMargin(3) if self.kind == "t_margin" else self.kind
        return cs.solve(cs.SoftSVM(X, self.y, loss=loss, **options))

    def check(self, found, names, read=None):
        """Compare each derivative with a central difference along a random direction."""
        read = read or (lambda solution: solution.decision_function(self.layout(self.new)))
        # A smooth loss with constraints has scores good to 1e-8, which a difference magnifies.
        length, error = (1e-4, 1e-4) if self.limit and self.kind in SMOOTH else (1e-5, 1e-6)
        for name in names:
            direction = self.rng.normal(size=np.shape(self.at[name]))
            ahead, behind = (
                read(self.solve(**{name: self.at[name] + step * direction}))
                for step in (length, -length)
            )
            derivative = getattr(found, name)
            if name == "constraints":
                derivative = np.concatenate([derivative[0], derivative[1][..., None]], axis=-1)
            along = np.tensordot(derivative, direction, direction.ndim)
            np.testing.assert_allclose(
                along, (ahead - behind) / (2 * length), 1e-5, error, True, name
            )

    @property
    def names(self):
        names = [] if self.kind == "hard" else ["C", "sample_weight"]
        names += ["X"] * (self.kernel not in ("laplacian", "wide"))
        return (
            names
            + ["gamma"] * (self.kernel in ("rbf", "laplacian"))
            + ["constraints"] * bool(self.limit)
        )


def check_case(*arguments):
    case = Case(*arguments)
    case.check(cs.sensitivity(case.solve(), case.layout(case.new)), case.names)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_every_derivative_is_the_central_difference(kind, kernel):
    check_case(kind, kernel)


@pytest.mark.parametrize("kind", ["hinge", "logistic"])
@pytest.mark.parametrize("kernel", ["sparse", "rbf"])
def test_so_it_is_with_constraints(kind, kernel):
    check_case(kind, kernel, "affine", 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kernel", ["linear", "rbf", "laplacian", "polynomial"])
@pytest.mark.parametrize(("seed", "limit"), list(enumerate(LIMITS, start=2)))
def test_so_it_is_for_every_combination(kind, kernel, limit, seed):
    if (kind, kernel) == ("hard", "linear") and limit in ("affine", "lifted"):
        limit = "slack"  # The others leave no feasible model.
    check_case(kind, kernel, limit, seed)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["hinge", "logistic"])
def test_so_it_is_for_wide_sparse_rows(kind):
    check_case(kind, "wide")


@pytest.mark.parametrize("kind", ["hinge", "squared"])
def test_w_and_b_far_from_the_origin(kind):
    case = Case(kind, "linear")
    case.at["X"] = case.at["X"] + [0, 0, 300]
    found = cs.sensitivity(case.solve())
    case.check(found.w, case.names, lambda solution: solution.w)
    case.check(found.b, case.names, lambda solution: solution.b)
    assert (found.w.X.shape, found.b.X.shape, found.X.shape) == ((3, N, 3), (N, 3), (N, N, 3))


def exact_slope(pose, step):
    """Of w and b, in fractions."""
    here, there = (cs.rational(pose(Fraction(t))) for t in (0, step))
    return [
        float((b - a) / step) for a, b in zip([*here.w, here.b], [*there.w, there.b], strict=True)
    ]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(s, marks=pytest.mark.slow) for s in range(2, 6))]
)
@pytest.mark.parametrize("side", [1, -1])
def test_on_a_grid_every_number_is_both_one_sided_slopes_in_fractions(seed, side):
    """Small whole numbers give ties, copies and dependent rows. A NaN claims nothing."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (7, 2)).astype(object), np.array([0, 1, 0, 1, 0, 1, 1])
    C, step = Fraction(int(rng.integers(1, 9)), 2), Fraction(side, 10**15)
    found = cs.sensitivity(cs.solve(cs.SoftSVM(X, y, C=C)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* are NaN", RuntimeWarning)
        values = {
            name: np.concatenate([getattr(found.w, name), getattr(found.b, name)[None]])
            for name in ("C", "sample_weight", "X")
        }
    slopes = [(values["C"], exact_slope(lambda t: cs.SoftSVM(X, y, C=C + t), step))]
    for row, unit in enumerate(np.eye(7, dtype=int).astype(object)):
        weighted = exact_slope(
            lambda t, e=unit: cs.SoftSVM(X, y, C=C, sample_weight=1 + t * e), step
        )
        moved = exact_slope(lambda t, e=unit: cs.SoftSVM(X + t * np.outer(e, [1, 2]), y, C=C), step)
        slopes += [
            (values["sample_weight"][:, row], weighted),
            (values["X"][:, row] @ [1, 2], moved),
        ]
    found, expected = np.array(slopes).transpose(1, 0, 2)
    known = ~np.isnan(found)
    assert known.any() == (seed not in (0, 5))  # In those, no row is free to hold b.
    np.testing.assert_allclose(found[known], expected[known], atol=1e-9)


def test_known_derivatives():
    # For the hard margin between a < c, w = 2/(c − a) and b = −(a + c)/(c − a).
    hard = cs.sensitivity(cs.solve(cs.HardSVM([0, 1, 3, 6], [0, 0, 1, 1])))
    assert hard.w.X.ravel() == pytest.approx([0, 1 / 2, -1 / 2, 0])
    assert hard.b.X.ravel() == pytest.approx([0, -3 / 2, 1 / 2, 0])
    # With no b, and both rows inside the margin, w = C(s₀ + 2s₁) until 2w = 1.
    soft = cs.sensitivity(cs.solve(cs.SoftSVM([-1, 2], [0, 1], C=0.1, intercept=False)), [5])
    assert (soft.C.item(), *soft.sample_weight[0]) == pytest.approx((15, 0.5, 1))
    assert soft.C_range == pytest.approx((0, 1 / 6))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("seed", range(3))
def test_the_range_of_C_runs_between_breakpoints_of_the_exact_path(kernel, seed):
    case = Case("hinge", kernel, seed=seed)
    case.at["sample_weight"] = np.ones(N)  # So that b has an interval at times.
    ends = [
        0,
        *(point.C for point in cs.path(case.solve().problem, exact=True).breakpoints),
        np.inf,
    ]
    for C in np.geomspace(0.011, 1e4, 8):
        place = np.searchsorted(ends, C)
        found = cs.sensitivity(case.solve(C=C)).C_range
        assert found == pytest.approx(ends[place - 1 : place + 1], rel=1e-7)


@pytest.mark.parametrize("kind", ["hinge", "regression"])
def test_with_constraints_the_scores_are_linear_in_the_range_of_C_and_no_further(kind):
    case = Case(kind, "rbf", "affine", 1)
    solution = case.solve()
    found = cs.sensitivity(solution, case.new)
    for end in found.C_range:
        errors = [
            case.solve(C=C).decision_function(case.new)
            - solution.decision_function(case.new)
            - (C - 1.3) * found.C
            for C in (end, end + (end - 1.3) / 20)
        ]
        assert np.abs(errors[0]).max() < 1e-9 < 1e-7 < np.abs(errors[1]).max()


@pytest.mark.parametrize("kernel", ["linear", cs.Polynomial(1, 1.0)])
def test_dependent_rows_share_their_load_to_the_end_of_the_range_of_C(kernel):
    # w = (1, 0) needs a total multiplier of 1/2 on each side, and the three rows there can hold 3C.
    X = [[side, height] for side in (-1, 1) for height in (0, 1, 3)]
    problem = cs.SoftSVM(X, [0, 0, 0, 1, 1, 1], C=1, kernel=kernel)
    assert cs.sensitivity(cs.solve(problem)).C_range == pytest.approx((1 / 6, np.inf))


@pytest.mark.parametrize("seed", range(6))
def test_on_a_grid_w_is_linear_in_the_range_of_C_and_no_further_in_fractions(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (11, 2)), np.arange(11) % 2
    solution = cs.solve(cs.SoftSVM(X, y, C=0.7))
    found = cs.sensitivity(solution)

    def error(C):
        w = np.array(cs.rational(cs.SoftSVM(X, y, C=Fraction(C))).w, float)
        return np.abs(w - solution.w - (C - 0.7) * found.w.C).max()

    for end, beyond in zip(found.C_range, (0.99, 1.01), strict=True):
        assert error(np.clip(end, 1e-3, 1e3)) < 1e-9
        assert not 1e-9 < end < np.inf or error(end * beyond) > 1e-6


def test_a_row_at_the_squared_hinges_corner_is_found_in_a_solution_that_is_slightly_off():
    # The optimum is f = 1, so rows 1 and 5 are at the corner. The solver leaves row 1 off by 4e-8.
    problem = cs.SoftSVM(
        [1, 2, 2, 1, 0, 1],
        [0, 1, 0, 0, 0, 1],
        C=10,
        loss="squared_hinge",
        sample_weight=[1, 1, 1, 1, 1, 1.37],
        constraints=lambda v: [v.f([1]) == 1],
    )
    with pytest.warns(RuntimeWarning, match="row 1"):
        assert np.isnan(cs.sensitivity(cs.solve(problem), [3]).sample_weight[0, 2])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_copies_on_the_margin_act_as_one_row_of_their_total_weight(kernel):
    case = Case("hinge", kernel)
    single = case.solve()
    margin = single.support.on_margin
    rows = np.append(np.arange(N), margin)
    weights = (case.at["sample_weight"] / np.bincount(rows))[rows]
    case.y = case.y[rows]
    found = cs.sensitivity(case.solve(X=case.at["X"][rows], sample_weight=weights), case.new)
    expected = cs.sensitivity(single, case.new)
    for name in ["C", "C_range"] + ["gamma"] * (kernel == "rbf"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-9)
    np.testing.assert_allclose(found.sample_weight, expected.sample_weight[:, rows], atol=1e-9)
    with pytest.warns(RuntimeWarning, match=f"as copies are: row {margin[0]}, "):
        moved = found.X
    wanted = np.where(np.isin(rows, margin)[:, None], np.nan, expected.X[:, rows])
    np.testing.assert_allclose(moved, wanted, atol=1e-9)


def test_a_breakpoint_has_no_derivative_in_C():
    found = cs.sensitivity(cs.solve(cs.SoftSVM([-1, 2], [0, 1], C=1 / 6, intercept=False)), [5])
    with pytest.warns(RuntimeWarning, match="also at a bound of the multiplier: row 1"):
        assert np.isnan(found.C).all()
    assert found.C_range == (1 / 6, 1 / 6)


def test_a_b_that_is_not_unique_has_no_derivative_but_w_has():
    found = cs.sensitivity(cs.solve(cs.SoftSVM([-1, 2], [0, 1], C=0.1)), [5])
    with pytest.warns(RuntimeWarning, match="b, so it is not unique"):
        assert np.isnan(found.C).all()
    assert (found.w.C.item(), *found.C_range) == pytest.approx((3, 0, 2 / 9))


def test_a_constraint_that_just_touches_has_no_derivative():
    problem = cs.HardSVM([[-1, 0], [1, 0]], [0, 1], constraints=lambda v: [v.w >= 0])
    with pytest.warns(RuntimeWarning, match="multiplier: constraint 0"):
        (found,) = cs.sensitivity(cs.solve(problem), [[1, 1]]).constraints
    np.testing.assert_array_equal(found, [[0, np.nan]])


def test_a_weight_of_zero_has_its_derivative_from_the_right():
    case = Case("hinge", "rbf")
    weights = np.where(np.arange(N) < 10, 0, case.at["sample_weight"])
    here, there = (case.solve(sample_weight=weights + t) for t in (0, 1e-7))
    slope = (there.decision_function(case.new) - here.decision_function(case.new)) / 1e-7
    np.testing.assert_allclose(cs.sensitivity(here, case.new).sample_weight.sum(1), slope, 1e-5)


def test_a_kernel_matrix_gives_the_kernels_derivatives():
    case = Case("hinge", "rbf")
    X, weights = case.at["X"], case.at["sample_weight"]
    K = rbf_kernel(np.vstack([X, case.new]), X, gamma=0.4)
    problem = cs.SoftSVM(K[:N], case.y, C=1.3, kernel="precomputed", sample_weight=weights)
    found = cs.sensitivity(cs.solve(problem), K[N:])
    case.check(found, ["C", "sample_weight"])
    assert not any(hasattr(found, name) for name in ("X", "gamma", "w", "b"))


def test_what_cannot_be_differentiated_is_refused():
    case = Case("hinge", "linear")
    X, y = case.at["X"], case.y
    for solution, options, message in [
        (cs.solve(cs.NuSVM(X, y, nu=0.7)), {}, "no nu"),
        (cs.solve(cs.SoftSVM(X, y, C=1, penalty="l1")), {}, '"l2" penalty'),
        (cs.solve(cs.SoftSVM(X, y, C=1), solver="subgradient", tol=0.1), {}, "not exact"),
        (
            cs.solve(cs.SoftSVM(X, y, C=1, constraints=lambda v: [cp.norm2(v.w) <= 1])),
            {},
            "optimal",
        ),
        (cs.ConvexSVC().fit(X, y), {}, "solutions_"),
        (case.solve(), {"rows": X[:, :2]}, "3 features"),
        (case.solve(), {"memory_mb": 1e-5}, "memory_mb"),
    ]:
        with pytest.raises(cs.InputError, match=message):
            cs.sensitivity(solution, **options)
    hard = cs.sensitivity(Case("hard", "linear").solve())
    assert not any(hasattr(hard, name) for name in ("C", "C_range", "sample_weight"))
    assert not hasattr(cs.sensitivity(Case("logistic", "linear").solve()), "C_range")
