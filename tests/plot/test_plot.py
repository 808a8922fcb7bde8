"""Each picture is read back from its artists, and held against geometry worked out by hand."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from family_cases import make_case
from helpers import SET_A, SET_B, blobs, moons, quietly
from matplotlib import pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from mpl_toolkits.mplot3d.art3d import Poly3DCollection
from scipy import sparse
from scipy.spatial.distance import cdist, pdist

import convexsvm as cs
from convexsvm import plot

FOUR = np.array([[1.0, 1], [0, 0], [3, 3], [4, 5]]), np.array([-1, -1, 1, 1])
XOR = np.array([[0.0, 0], [1, 1], [0, 1], [1, 0]]), np.array([-1, -1, 1, 1])


@pytest.fixture
def ax():
    figure = Figure(dpi=40)
    FigureCanvasAgg(figure)
    return figure.add_subplot()


def soft(X, y, C=1, **options):
    return cs.solve(cs.SoftSVM(X, y, C=C, **options))


def drawn(ax, label):
    (artist,) = [each for each in ax.get_children() if str(each.get_label()).startswith(label)]
    if hasattr(artist, "get_segments"):
        return artist.get_segments()
    return np.asarray(artist.get_xydata() if artist in ax.lines else artist.get_offsets())


def rows_as_drawn(ax, y):
    points = np.empty((len(y), 2))
    points[y < 0], points[y > 0] = drawn(ax, "-1"), drawn(ax, "1")
    return points


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def near(expected, tol=1e-9):
    return pytest.approx(np.array(expected, dtype=float), abs=tol)


PICTURES = {
    "slack": lambda **where: plot.slack(soft(*SET_B), **where),
    "trace": lambda **where: plot.trace(cs.trace(cs.HardSVM(*FOUR), "smo"), **where),
    "boundary": lambda **to: plot.boundary(soft(*FOUR), **to),
    "hulls": lambda **to: plot.hulls(soft(*FOUR), **to),
    "lifted": lambda **to: plot.lifted(soft(*XOR, C=10, kernel=cs.RBF(1)), **to),
    "probability": lambda **to: plot.probability(soft(*FOUR), **to),
    "influence": lambda **to: plot.influence(cs.influence(soft(*SET_B), SET_B[0][:1]), **to),
    "losses": plot.losses,
    "margins": lambda **to: plot.margins(soft(*SET_B), **to),
    "path": lambda **to: plot.path(cs.path(cs.SoftSVM(*SET_B, C=1), Cs=[0.1, 1]), **to),
    "convergence": lambda **to: plot.convergence(cs.cross_check(soft(*SET_B), max_iter=50), **to),
    "temperature": lambda **to: plot.temperature(*SET_A, [0.1, 1], **to),
    "comparison": lambda **to: plot.comparison(cs.compare(cs.HardSVM(*SET_A)), **to),
}


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"animation"}))
def test_each_draws_on_the_given_axes_with_labels_and_leaves_pyplot_alone(name, ax):
    figures = pyplot.get_fignums()
    ax = ax.figure.add_subplot(projection="3d") if name == "lifted" else ax
    assert PICTURES[name](ax=ax) is ax
    ax.figure.canvas.draw()
    assert all([ax.get_xlabel(), ax.get_ylabel(), ax.get_title(), legend(ax)])
    assert pyplot.get_fignums() == figures


def test_a_new_figure_has_room_for_its_legend():
    pyplot.switch_backend("agg")
    ax = plot.boundary(soft(*blobs(40, 2)))
    ax.figure.canvas.draw()
    box = ax.get_legend().get_window_extent()
    pyplot.close(ax.figure)
    assert ax.figure.bbox.contains(*box.p0)
    assert ax.figure.bbox.contains(*box.p1)
    assert box.y1 <= ax.xaxis.label.get_window_extent().y0


@pytest.mark.parametrize("shift", [0, 1.7e9])
def test_a_linear_boundary_and_its_margins(shift, ax):
    plot.boundary(cs.solve(cs.HardSVM(FOUR[0] + shift, FOUR[1])), ax=ax)

    def levels(name):
        return [(curve - shift).sum(axis=1)[[0, -1]] for curve in drawn(ax, name)]

    assert levels("boundary") == near([[4, 4]], 1e-5)
    assert levels("margins") == near([[2, 2], [6, 6]], 1e-5)
    assert drawn(ax, "support, on the margin (2)") - shift == near([[1, 1], [3, 3]])


def test_slack_is_the_perpendicular_to_the_rows_own_margin(ax):
    plot.boundary(soft(SET_B[0] * [0.6, 0.8], SET_B[1]), ax=ax)
    assert drawn(ax, "slack") == near(np.array([[1, 3], [2, 0]])[..., None] * [0.6, 0.8])
    assert "misclassified (2)" in legend(ax)


def test_one_feature_is_drawn_against_the_score(ax):
    plot.boundary(soft(*SET_B), ax=ax)
    assert drawn(ax, "boundary")[0][:, 0] == near([1.5, 1.5])
    assert drawn(ax, "slack") == near([[[1, -1 / 3], [1, 1]], [[2, 1 / 3], [2, -1]]])


def test_a_kernel_boundary_is_where_the_score_is_zero(ax):
    X, y = moons(60)
    solution = soft(X, y, C=10, kernel=cs.RBF(1))
    plot.boundary(solution, ax=ax)

    def score(points):
        return np.exp(-cdist(points, X, "sqeuclidean")) @ solution.alpha + solution.b

    assert np.abs(score(np.concatenate(drawn(ax, "boundary")))).max() < 5e-3
    starts, ends = np.swapaxes(drawn(ax, "slack, not to scale"), 0, 1)
    assert score(ends) == near(y[cdist(starts, X).argmin(axis=1)], 5e-3)


def test_a_boundary_too_fine_for_the_grid_is_drawn_in_feature_space(ax):
    X, y = moons(200)
    X, y = X[1:], y[1:]  # With uneven classes b is not 0, and it is the score between the rows.
    plot.boundary(soft(X, y, C=10, kernel=cs.RBF(1e6)), ax=ax)
    assert "feature space" in ax.get_xlabel()
    assert (np.sign(rows_as_drawn(ax, y)[:, 0]) == y).all()
    assert max(np.abs(ax.get_xlim())) < 0.2


@pytest.mark.parametrize("kind", ["dense", "sparse", "precomputed"])
def test_a_projection_keeps_every_distance_within_a_plane_that_holds_w(kind, ax):
    flat, y = blobs(30, 2)
    X = flat @ np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2)))[0].T + 3
    data = {"dense": X, "sparse": sparse.csr_array(X), "precomputed": X @ X.T}[kind]
    plot.boundary(soft(data, y, kernel=kind if kind == "precomputed" else "linear"), ax=ax)
    points, in_plane = rows_as_drawn(ax, y), soft(flat, y)
    assert pdist(points) == near(pdist(flat), 1e-6)
    assert points[:, 0] == near((flat @ in_plane.w + in_plane.b) / np.hypot(*in_plane.w), 1e-6)
    assert drawn(ax, "boundary")[0][:, 0] == near([0, 0])
    assert "distance from the boundary" in ax.get_xlabel()


def test_a_kernel_projection_stretches_no_distance(ax):
    X, y = blobs(500, 3)
    plot.boundary(soft(X, y, kernel=cs.RBF(0.1)), ax=ax)
    true = np.sqrt(2 - 2 * np.exp(-0.1 * pdist(X, "sqeuclidean")))
    ratios = pdist(rows_as_drawn(ax, y)) / true
    assert 0.9 < ratios.max() <= 1 + 1e-9


@pytest.mark.parametrize(
    ("X", "kernel"),
    [
        (XOR[0] / 3 + 0.1, "linear"),
        (XOR[0] / 3 + 0.1, cs.Polynomial(1)),
        (XOR[0] @ [[1, 0, 0.3], [0, 1, 0.7]], "linear"),
        ([5, 7, 5, 7], cs.RBF(1)),
    ],
)
def test_no_boundary_is_drawn_where_w_is_zero(X, kernel, ax):
    plot.boundary(soft(X, XOR[1], kernel=kernel), ax=ax)
    assert "w = 0" in ax.get_title()
    assert "boundary" not in legend(ax)


def test_many_rows_are_sampled_and_a_rare_class_survives(ax):
    X = blobs(30_000, 2)[0]
    plot.boundary(soft(X, np.where(X[:, 0] >= np.sort(X[:, 0])[-3], 1, -1)), ax=ax)
    assert len(drawn(ax, "1")) == 3
    assert f"{len(drawn(ax, '-1')) + 3:,} of 30,000 rows" in ax.get_title()
    assert len(drawn(ax, "-1")) < 2200


def test_weightless_rows_a_status_short_of_optimal_and_given_limits_all_show(ax):
    X, y = blobs(40, 2)
    problem = cs.SoftSVM(X, y, C=1, sample_weight=np.arange(40) > 1)
    ax.set(xlim=(-9, 9), ylim=(-5, 5))
    plot.boundary(quietly(problem, solver="subgradient", max_iter=3), ax=ax)
    assert drawn(ax, "weight 0") == near(X[:2])
    assert "iteration_limit" in ax.get_title()
    assert (ax.get_xlim(), ax.get_ylim()) == ((-9, 9), (-5, 5))


@pytest.mark.parametrize("name", ["boundary", "hulls", "margins", "path", "losses"])
def test_a_users_text_stays_text(name, ax):
    names = ["$\\nonsense$", "_hidden"]  # Typesetting the first would raise.
    problem = cs.SoftSVM(pd.DataFrame(FOUR[0], columns=names), np.repeat(names, 2), C=1)
    subjects = {"path": cs.path(problem, Cs=[1]), "losses": dict.fromkeys(names, "hinge")}
    getattr(plot, name)(subjects.get(name, cs.solve(problem)), ax=ax)
    ax.figure.canvas.draw()
    assert set(names) <= set(legend(ax))
    assert name not in ("boundary", "hulls") or [ax.get_xlabel(), ax.get_ylabel()] == names


@pytest.mark.parametrize(
    ("problem", "nearest"),
    [
        (cs.HardSVM(*FOUR), [[1, 1], [3, 3]]),
        (cs.HardSVM([[0, 0], [0, 4], [2, 1]], [-1, -1, 1]), [[0, 1], [2, 1]]),
        (cs.HardSVM([[0, 0], [0, 4], [2, 1]], [-1, -1, 1], penalty="l1"), [[0, 1], [2, 1]]),
        (cs.SoftSVM(*SET_B, C=0.01, sample_weight=[1, 0, 1, 1]), [[2, 0], [3, 0]]),
        (cs.HardSVM([[2, 0], [0, -2]], [1, -1], intercept=False), [[0, 0], [1, 1]]),
        (cs.HardSVM([0, 1], [-1, 1], kernel=cs.RBF(np.log(2))), [[-0.5, 0], [0.5, 0]]),
    ],
)
def test_the_hulls_nearest_points(problem, nearest, ax):
    assert drawn(plot.hulls(problem, ax=ax), "nearest points") == near(nearest)


@pytest.mark.parametrize(
    ("problem", "point"),
    [
        (cs.HardSVM([0, 1, 4], [1, -1, 1]), [1, 0]),
        (cs.HardSVM(*XOR), [0.5, 0.5]),
        (cs.HardSVM(XOR[0] @ [[1, 0, 1], [0, 2, 0]], XOR[1]), [0, 0]),
        (cs.HardSVM([1, 2], [1, -1], intercept=False), [0, 0]),
    ],
)
def test_the_witnesss_point(problem, point, ax):
    assert drawn(plot.hulls(problem, ax=ax), "the witness's point") == near([point])
    assert "not separable" in ax.get_title()


def test_a_witness_in_the_plane_has_four_rows_at_most(ax):
    assert len(drawn(plot.hulls(cs.HardSVM(*moons(40)), ax=ax), "rows of the witness")) <= 4


def test_a_hull_has_the_outer_rows_for_corners(ax):
    plot.hulls(cs.HardSVM([[0, 0], [1, 1], [4, 0], [0, 4], [9, 9]], [0, 0, 0, 0, 1]), ax=ax)
    assert set(map(tuple, ax.patches[0].get_xy())) == {(0, 0), (4, 0), (0, 4)}


@pytest.mark.parametrize(("scaled", "divisor"), [(True, np.log(2)), (False, 1)])
def test_losses_are_scaled_to_bound_the_error(scaled, divisor, ax):
    plot.losses(["logistic", "perceptron", np.abs], scaled=scaled, ax=ax)
    m, values = drawn(ax, "logistic").T
    assert values == near(np.log1p(np.exp(-m)) / divisor)
    assert legend(ax)[2:] == ["perceptron (bounds nothing)", "absolute (bounds nothing)"]


@pytest.mark.parametrize("far", [4, 1e5])
def test_the_histogram_holds_every_rows_weight_on_the_right_side_of_each_edge(far, ax):
    plot.margins(soft([0, 1, 2, 3, far], [-1, 1, -1, 1, 1], sample_weight=[1, 1, 1, 1, 5]), ax=ax)
    lefts, heights = np.array([[bar.get_x(), bar.get_height()] for bar in ax.patches]).T
    assert np.histogram(lefts, [-np.inf, -1e-9, 1 - 1e-9, np.inf], weights=heights)[0] == near(
        [2, 0, 7]
    )
    assert ax.get_xscale() == ("linear" if far == 4 else "symlog")


@pytest.mark.parametrize("grid", [{"Cs": [1, 0.01, 0.1]}, {"exact": True}])
@pytest.mark.parametrize("against", ["C", "lam"])
def test_the_path_of_set_b(grid, against, ax):
    plot.path(cs.path(cs.SoftSVM(*SET_B, C=1), **grid), against=against, ax=ax)
    x, w = drawn(ax, "feature 0").T
    Cs = x if against == "C" else 1 / (8 * x)
    assert (np.diff(Cs) > 0).all()
    assert w == near(np.minimum(2 * Cs, 2 / 3))
    if "exact" in grid:
        assert Cs[0] < 1 / 3 < Cs[-1]
        assert drawn(ax, "breakpoints (1)")[0, 0] == near(1 / 3 if against == "C" else 3 / 8)


@pytest.mark.parametrize(
    ("show", "value"), [("b", -1), ("objective", 13 / 18), ("n_support", 4), (None, 4)]
)
def test_the_paths_other_quantities(show, value, ax):
    problem = cs.SoftSVM(*SET_B, C=1, kernel=cs.Polynomial(1))
    assert plot.path(cs.path(problem, Cs=[1]), show=show, ax=ax).lines[0].get_ydata() == near(
        [value]
    )


@pytest.mark.parametrize("against", ["C", "lam"])
def test_the_exact_path_on_a_linear_axis(against, ax):
    path = cs.path(cs.SoftSVM(*SET_B, C=1), exact=True)
    plot.path(path, against=against, scale="linear", ax=ax)
    x, w = drawn(ax, "feature 0").T
    assert w == near(np.minimum(2 * x if against == "C" else 1 / (4 * x), 2 / 3))
    assert (ax.get_xscale(), ax.get_xlim()[0]) == ("linear", 0)
    assert max(x.min(), np.abs(np.diff(x)).max()) < 0.02 * x.max()
    assert np.isclose(x, 1 / 3 if against == "C" else 3 / 8).any()


@pytest.mark.parametrize("show", ["objective", "error"])
@pytest.mark.parametrize("traced", [False, True])
def test_the_subgradients_bounds_lie_either_side_of_the_optimum(show, traced, ax):
    problem = cs.SoftSVM(*SET_B, C=1)
    if traced:
        run, optimum = cs.trace(problem, "subgradient", convention="textbook", max_iter=20), 26 / 9
        bounds = np.array([[step.primal, step.dual] for step in run.steps]).T
    else:
        run, optimum = quietly(problem, solver="subgradient", max_iter=20), 13 / 18
        bounds = [run.raw.history.objective, run.raw.history.lower_bound]
    plot.convergence(run, show=show, ax=ax)
    upper, lower = (drawn(ax, f"subgradient: {name}")[:, 1] for name in ("primal", "dual"))
    if show == "error":
        upper, lower = optimum + np.nan_to_num(upper), optimum - np.nan_to_num(lower)
    else:
        assert drawn(ax, "exact optimum")[:, 1] == near([optimum] * 2)
    assert [upper, lower] == near(bounds)


def test_the_margin_rises_to_the_largest_as_the_temperature_falls(ax):
    plot.temperature([0, 0, 2], [-1, -1, 1], ax=ax)
    T, margin = drawn(ax, "exponential").T
    cool = T < 1  # There w = 1, and the best b has 2·exp(b/T) = exp(−(2 + b)/T).
    assert cool.sum() > 5
    assert margin[cool] == near(1 - T[cool] * np.log(2) / 2, 1e-3)
    assert drawn(ax, "its lower bound")[:, 1] == near(1 - T * np.log(3))


def test_a_comparison_shows_every_row_even_one_that_failed(ax):
    table = cs.compare(cs.HardSVM(*FOUR), solver="osqp")
    plot.comparison(table, ax=ax)
    assert ax.get_yticklabels()[0].get_text() == "max_margin (osqp)\nfailed"
    assert [text.get_position()[1] for text in ax.texts] == [0]
    gaps = drawn(ax, "as the solver left it")[1:, 0].tolist()
    assert gaps == [max(row.raw_gap, 1e-16) for row in table.rows[1:]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: plot.boundary(cs.HardSVM(*SET_A)), "estimator, not HardSVM"),
        (lambda: plot.boundary(soft(*SET_A), ax=Figure().subplots(2)), "one matplotlib Axes"),
        (lambda: plot.hulls(SET_A), "not tuple"),
        (lambda: plot.losses("hing"), "Unknown loss"),
        (lambda: plot.losses([]), "no loss"),
        (lambda: plot.convergence(soft(*SET_A)), "keeps no history"),
        (lambda: plot.convergence(soft(*SET_A), show="gap"), "show must be one of"),
        (lambda: plot.temperature(*SET_A, [1, 0]), "positive"),
        (lambda: plot.temperature(*SET_A, []), "empty"),
        (lambda: plot.path(cs.path(SIX, Cs=[1]), scale="lin"), "scale must be one of"),
        (lambda: plot.comparison(soft(*SET_A)), "not Solution"),
        (
            lambda: plot.path(cs.path(cs.SoftSVM(*SET_A, C=1, kernel=cs.RBF(1)), Cs=[1]), show="w"),
            "Only the linear kernel",
        ),
    ],
)
def test_bad_input_is_refused_before_a_figure_opens(call, message):
    figures = pyplot.get_fignums()
    with pytest.raises(cs.InputError, match=message):
        call()
    assert pyplot.get_fignums() == figures


def test_without_matplotlib_the_error_says_how_to_install_it():
    code = """
import sys
sys.modules["matplotlib"] = None
import convexsvm as cs
try:
    cs.plot
except cs.InputError as error:
    print(isinstance(error, ImportError), error)
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert output.startswith("True")
    assert 'pip install ".[plot]"' in output


# The flattest line within 0.5 of (0, 0) and (4, 4) is 0.75x + 0.5. At x = 2 it predicts 2, which
# misses z = 5 by 2.5 beyond the tube. The other rows hold it there, since they weigh far more.
TUBE = np.array([0.0, 1, 2, 4]), np.array([0.0, 1.2, 5, 4])


def tube(X):
    weights = [1, 1, 0.01, 1]
    return cs.solve(cs.RegressionSVM(X, TUBE[1], C=10, epsilon=0.5, sample_weight=weights))


def test_a_tube_over_one_feature(ax):
    plot.boundary(tube(TUBE[0]), ax=ax)
    for edge, intercept in zip(drawn(ax, "edges of the tube"), [0, 1], strict=True):
        assert edge[:, 1] == near(0.75 * edge[:, 0] + intercept)
    assert drawn(ax, "support, on the tube's edge") == near([[0, 0], [4, 4]])
    assert drawn(ax, "outside the tube") == near([[2, 5]])
    assert drawn(ax, "slack")[0] == near([[2, 5], [2, 2.5]])
    assert ax.get_title() == "3 support vectors, ε = 0.5"


def test_a_tube_over_more_features_is_drawn_against_the_predictions(ax):
    plot.boundary(tube(np.outer(TUBE[0], [0.6, 0.8])), ax=ax)
    assert drawn(ax, "in the tube") == near([[0.5, 0], [1.25, 1.2], [3.5, 4]])
    for edge, side in zip(drawn(ax, "edges of the tube"), [-0.5, 0.5], strict=True):
        assert edge[:, 1] - edge[:, 0] == near([side, side])


def test_residuals_on_the_edge_are_counted_inside_the_tube(ax):
    plot.margins(tube(TUBE[0]), ax=ax)
    outside, inside = ([bar for bar in bars if bar.get_height()] for bars in ax.containers)
    assert [bar.get_height() for bar in outside] == [0.01]
    assert outside[0].get_center()[0] == pytest.approx(3, abs=outside[0].get_width())
    assert sum(bar.get_height() for bar in inside) == 3
    assert ax.get_title() == "1 outside, 2 on the tube's edge, 1 inside"


def test_a_nu_svm_has_its_margins_at_rho(ax):
    # The nearest rows, (1, 1) and (3, 3), each get α = ν/2. So w = ν(1, 1) and ρ = 2ν.
    plot.boundary(cs.solve(cs.NuSVM(*FOUR, nu=0.25)), ax=ax)
    margins = drawn(ax, "margins, f = ±0.5")
    assert [curve.sum(axis=1) for curve in margins] == [near([2, 2]), near([6, 6])]
    assert ax.get_title() == "2 support vectors, ρ = 0.5, ρ/‖w‖ = 1.41"


def test_a_one_class_boundary_cuts_off_the_rows_nearest_the_origin(ax):
    # Each α is at most 1/(νn) = 2/3, so w = (2/3)(1, 1) + (1/3)(2, 2), and (2, 2) scores 0.
    solution = cs.solve(cs.OneClass([[1, 1], [2, 2], [3, 4], [5, 3]], nu=0.375))
    plot.boundary(solution, ax=ax)
    assert drawn(ax, "boundary")[0].sum(axis=1) == near([4, 4])
    assert drawn(ax, "outliers") == near([[1, 1]])
    assert drawn(ax, "slack")[0] == near([[1, 1], [2, 2]])
    title = plot.margins(solution, ax=Figure().add_subplot()).get_title()
    assert title == "1 outside, 1 on the boundary, 2 inside"


@pytest.mark.parametrize("kind", ["squared nu regression", "nu", "one class"])
@pytest.mark.parametrize(("kernel", "limit"), [("sparse", "none"), ("precomputed", "fair")])
def test_every_kind_shows_each_weighted_row_once(kind, kernel, limit, ax):
    solution = cs.solve(make_case(kind, kernel, limit, seed=1, solve=False).problem)
    weights = solution.problem.sample_weight
    plot.boundary(solution, ax=ax)
    assert sum(len(drawn(ax, name)) for name in legend(ax)[:2]) == np.count_nonzero(weights)
    bars = plot.margins(solution, ax=Figure().add_subplot()).patches
    assert sum(bar.get_height() for bar in bars) == pytest.approx(weights.sum())


def test_kinds_that_a_picture_cannot_show_are_refused(ax):
    for problem in [cs.RegressionSVM(*TUBE), cs.OneClass(FOUR[0])]:
        with pytest.raises(cs.InputError, match="Hulls need two classes"):
            plot.hulls(problem, ax=ax)
    several = cs.solve(cs.CrammerSinger(FOUR[0], [0, 1, 2, 2], C=1))
    for draw in [plot.margins, plot.hulls]:
        with pytest.raises(cs.InputError, match="two classes"):
            draw(several, ax=ax)


def test_labels_are_the_rows_and_multipliers_of_the_explanation(ax):
    plot.boundary(soft(*SET_B), labels="textbook", ax=ax)
    assert [text.get_text() for text in ax.texts][:2] == ["0: a = 0.556", "1: a = 1"]
    ax.clear()
    plot.boundary(cs.solve(cs.HardSVM(*FOUR)), labels=True, ax=ax)
    labels = {text.get_text(): list(text.xy) for text in ax.texts}
    assert labels == {"0: μ = 0.5": [1, 1], "1": [0, 0], "2: μ = 0.5": [3, 3], "3": [4, 5]}
    ax.clear()
    plot.boundary(soft([1, 1, 3], [-1, -1, 1]), ax=ax)
    assert "α is not unique" in ax.get_title()


SIX = cs.SoftSVM([[0, 0], [1, 1], [3, 2], [2, 2], [3, 3], [4, 2]], [-1, -1, -1, 1, 1, 1], C=1)


def test_a_rational_solution_is_written_in_fractions(ax):
    exact = cs.rational(cs.SoftSVM(*SET_B, C=1))
    plot.boundary(exact, labels="textbook", ax=ax)
    assert [text.get_text() for text in ax.texts][:2] == ["0: a = 5/9", "1: a = 1"]
    assert ax.get_title() == "4 support vectors, w = 2/3, b = -1"
    ax.clear()
    plot.boundary(exact, labels="mean", ax=ax)
    assert [text.get_text() for text in ax.texts][:2] == ["0: μ = 5/36", "1: μ = 1/4"]
    ax.clear()
    plot.boundary(cs.rational(cs.HardSVM(*XOR, kernel=cs.Polynomial(2))), ax=ax)
    assert ax.get_title() == "4 support vectors, b = -1"


@pytest.mark.parametrize("solve", [cs.solve, cs.rational])
def test_the_legend_counts_the_roles_as_the_explanation_does(solve, ax):
    # With w = (½, ½) and b = −2, the margins are 2, 1, −½, 0, 1 and 1.
    plot.boundary(solve(SIX), ax=ax)
    assert "1 misclassified, 1 on the boundary, 3 on the margin" in cs.explain(solve(SIX)).text
    assert [entry for entry in legend(ax) if entry.endswith(")")] == [
        *("support, on the margin (2)", "on the margin, not support (1)"),
        *("misclassified (1)", "on the boundary (1)"),
    ]


def test_the_perceptrons_rows_of_margin_0_are_on_the_boundary_as_in_the_explanation(ax):
    # With w = 1 the loss is max(0, b) + 2·max(0, −1 − b) + max(0, 2 + b), which is least at −1.
    options = {"loss": "perceptron", "sample_weight": [1, 2, 1], "penalty": None}
    solution = cs.solve(
        cs.SoftSVM([0, 1, 2], [0, 1, 0], constraints=lambda v: [v.w == 1], **options)
    )
    plot.boundary(solution, ax=ax)
    assert drawn(ax, "on the boundary (1)") == near([[1, 0]])
    assert "1 misclassified, 1 on the boundary" in cs.explain(solution).text


def test_the_legend_keeps_what_the_user_drew_before(ax):
    ax.plot([0, 1], [0, 1], label="mine")
    assert legend(plot.losses("hinge", ax=ax)) == ["mine", "0-1 loss", "hinge"]


@pytest.mark.parametrize(
    ("problem", "size"), [(SIX, (3.5, 3)), (SIX, (8, 6)), (cs.SoftSVM(*blobs(30, 2), C=1), (6, 5))]
)
def test_no_label_covers_another_or_a_point(problem, size, ax):
    plot.boundary(cs.solve(problem), labels="textbook", ax=ax)
    ax.figure.set(size_inches=size, dpi=100)
    ax.figure.canvas.draw()
    boxes = [Text.get_window_extent(label) for label in ax.texts]
    assert len(boxes) == problem.n_samples
    for box in boxes:
        assert (box.count_overlaps(boxes), ax.bbox.count_contains(box.corners())) == (1, 4)
        assert box.count_contains(ax.transData.transform(problem.X)) == 0


def test_a_rival_with_its_violations_and_test_rows(ax):
    test = [[2, 0], [9, 9], [1, 4]], [-1, 1, 1]
    plot.boundary(cs.solve(cs.HardSVM(*FOUR)), rival=([1, 0], -1.5), test=test, ax=ax)
    assert drawn(ax, "rival, clear by 0.5")[0][:, 0] == near([1.5, 1.5])
    assert drawn(ax, "its violations (1)") == near([[1, 1]])
    assert drawn(ax, "test: 0 of 1 wrong, rival 1") == near([[2, 0]])
    assert drawn(ax, "test: 0 of 2 wrong, rival 1") == near([[9, 9], [1, 4]])
    assert ax.get_xlim()[1] > 9
    ax.clear()
    plot.boundary(soft(*SET_B), rival=(2, -1), test=([5], [1]), ax=ax)
    assert drawn(ax, "rival, 1 misclassified")[0][:, 0] == near([0.5, 0.5])
    assert drawn(ax, "test: 0 of 1") == near([[5, 7 / 3]])
    assert not any("0 of 0" in entry.get_text() for entry in ax.get_legend().get_texts())


def test_of_many_weights_the_six_largest_are_named(ax):
    # Two opposite rows make w a multiple of one of them.
    x = np.array([1.0, 9, 2, 8, 7, 6, 5, 4])
    plot.path(cs.path(cs.SoftSVM([-x, x], [-1, 1], C=1), Cs=[1, 2]), ax=ax)
    assert legend(ax) == [*(f"feature {j}" for j in (1, 3, 4, 5, 6, 7)), "2 more"]
    assert [curve[0, 1] for curve in drawn(ax, "2 more")] == near(x[[2, 0]] / (x @ x))


@pytest.mark.parametrize(
    ("problem", "title"),
    [
        (SIX, "2 incorrect, 0 marginal, 4 confident"),  # The margins are 2, 1, −½, 0, 1 and 1.
        (cs.SoftSVM([0, 2], [-1, 1], C=0.1), "0 incorrect, 2 marginal, 0 confident"),
        (cs.NuSVM(*FOUR, nu=0.25), "0 incorrect, 0 marginal, 4 confident"),
    ],
)
def test_the_histogram_counts_the_rows_on_each_side_of_its_lines(problem, title, ax):
    assert plot.margins(cs.solve(problem), ax=ax).get_title() == title


def test_multipliers_along_the_path(ax):
    plot.path(cs.path(cs.SoftSVM(*SET_B, C=1), exact=True), show="alpha", against="C", ax=ax)
    C, a = drawn(ax, "row 0").T
    assert a == near(np.minimum(C, (2 / 3 + C) / 3))  # From w = 3a − C = 2/3.
    assert drawn(ax, "row 1") == near(drawn(ax, "upper bound"))


def test_the_lifted_plane_is_the_models(ax, monkeypatch):
    polygons, set_verts = [], Poly3DCollection.set_verts  # Matplotlib has no way to read them.

    def recorded(self, verts, *others):
        polygons.extend(verts)
        set_verts(self, verts, *others)

    monkeypatch.setattr(Poly3DCollection, "set_verts", recorded)
    tilted = cs.solve(cs.HardSVM([[0, 0, 0], [2, 2, 2]], [-1, 1]))
    plot.lifted(tilted, ax=ax.figure.add_subplot(projection="3d"))
    assert polygons[0].sum(axis=1) == near([3] * 6)
    sides = np.linalg.norm(polygons[0] - np.roll(polygons[0], 1, axis=0), axis=1)
    assert sides == near([sides[0]] * 6)  # A regular hexagon, with its corners in order.
    # With (x·x′)², φ has the feature x₀², along which the rows are at 0 and 4.
    level = cs.solve(cs.HardSVM([[0, 0], [2, 0]], [-1, 1], kernel=cs.Polynomial(2, coef0=0)))
    plot.lifted(level, ax=ax.figure.add_subplot(projection="3d"))
    assert polygons[1][:, 2] == near([2] * 4)


def test_the_probability_of_the_logistic_loss(ax):
    plot.probability(soft([-1, 1], [-1, 1], C=2 * np.log(3), loss="logistic"), ax=ax)  # w = log 3
    x, p = drawn(ax, "σ(f)").T
    assert p == near(1 / (1 + 3.0**-x), 1e-4)
    assert ax.get_title() == "The probability of class 1"
    assert "no probability" in plot.probability(soft(*FOUR), ax=ax).get_title()


THREE = pd.DataFrame({"u": [0.0, 1, 4, 5, 8, 9], "v": [0.0, 3] * 3}), np.repeat(list("abc"), 2)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: cs.solve(cs.Softmax(X, y, C=100)),
        lambda X, y: cs.solve(cs.CrammerSinger(X, y, C=100)),
        cs.SoftmaxClassifier(C=100).fit,
        cs.ConvexSVC(kernel="linear", C=100).fit,
        cs.ConvexSVC(multi_class="ovr", C=100).fit,
        cs.ConvexLinearSVC(C=100, multi_class="crammer_singer").fit,
    ],
)
def test_several_classes_each_lie_in_their_own_region(fit, ax):
    plot.boundary(fit(*THREE), ax=ax)
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    regions = image.get_array()
    for place, label in enumerate("abc"):
        assert drawn(ax, label) == near(THREE[0][THREE[1] == label])
        cells = (drawn(ax, label) - [left, bottom]) / [right - left, top - bottom] * len(regions)
        assert [regions[int(y), int(x)] for x, y in cells] == [place] * 2
    assert (ax.get_xlabel(), ax.get_title()) == ("u", "3 classes, 0 rows misclassified")


def test_estimators_of_two_classes_and_other_libraries(ax):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    names = np.where(FOUR[1] > 0, "yes", "no")
    plot.boundary(cs.ConvexSVC(kernel="linear").fit(FOUR[0], names), ax=ax)
    assert drawn(ax, "boundary")[0].sum(axis=1) == near([4, 4])
    assert drawn(ax, "yes") == near(FOUR[0][2:])
    ax.clear()
    plot.boundary(cs.ConvexLinearSVC().fit(FOUR[0], names), ax=ax)
    assert drawn(ax, "yes") == near(FOUR[0][2:])
    for d in 1, 5:
        X, y = blobs(30, d)
        pipeline = make_pipeline(StandardScaler(), cs.ConvexSVC()).fit(X, y)
        title = plot.boundary(pipeline, data=(X, y), ax=ax.figure.add_subplot()).get_title()
        assert title.startswith(f"2 classes, {(pipeline.predict(X) != y).sum()} row")
    with pytest.raises(cs.InputError, match="data="):
        plot.boundary(pipeline, ax=ax)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.boundary(soft(*FOUR), rival=[1, 2, 3], ax=ax), "pair"),
        (lambda ax: plot.boundary(soft(*FOUR), rival=(1, 2), ax=ax), "2 entries"),
        (lambda ax: plot.boundary(soft(*FOUR), test=([[0, 0]], [7]), ax=ax), "unknown label"),
        (lambda ax: plot.boundary(soft(*FOUR), test=([0], [1]), ax=ax), "2 columns"),
        (lambda ax: plot.boundary(soft(*FOUR), labels="all", ax=ax), "labels must be"),
        (lambda ax: plot.boundary(soft(*FOUR), labels=True, data=FOUR, ax=ax), "one score"),
        (lambda ax: plot.boundary(soft(*blobs(9, 3)), rival=([1] * 3, 0), ax=ax), "two features"),
        (lambda ax: plot.lifted(soft(*FOUR), ax=ax), "three features"),
        (lambda ax: plot.lifted(soft(*blobs(9, 3)), ax=ax), "projection="),
    ],
)
def test_what_cannot_be_added_or_lifted_says_why(draw, message, ax):
    with pytest.raises(cs.InputError, match=message):
        draw(ax)
